"""Single-input plants from the literature. `gain` multiplies the input's effect in each."""

from math import cos, pi, sin, tanh

from gp_envs.checks import Array
from gp_envs.jit import compiled, inlined
from gp_envs.plants.base import Plant
from gp_envs.plants.integrate import integrate
from gp_envs.references import RandomSteps, Sine, Square, Steps
from gp_envs.spec import LoopSpec

_SQUARE_THEN_SINE = Square(period=20, steps=30) + Sine(period=30, steps=30)
_LAG_DT = 0.5


@compiled
def _affine(x: Array, u: Array, p: Array) -> None:
    for i in range(len(x)):
        y, gain, feedback = x[i, 0], p[i, 0], p[i, 1]
        x[i, 0] = feedback * y / (1 + y * y) + gain * (2 + cos(y)) * u[i, 0]


def affine() -> Plant:
    """GPAffine-v0: Prüher & Král (2015), eq. 33.

    Dynamics: y+ = 1.5 y / (1 + y^2) + (2 + cos y) u + e.
    Noise: process, variance 0.0025.
    Task: 30 samples of a square wave, then 30 of a sine.
    """
    return Plant(
        spec=LoopSpec((-2, 2), (-2, 2), noise_std=0.05),
        advance=_affine,
        start=[0.0],
        reference=_SQUARE_THEN_SINE,
        parameters={"gain": 1.0, "feedback": 1.5},
        process_noise=True,
    )


@compiled
def _saturating(x: Array, u: Array, p: Array) -> None:
    for i in range(len(x)):
        gain, feedback = p[i, 0], p[i, 1]
        x[i, 0] = feedback * tanh(x[i, 0]) + gain * sin(u[i, 0])


def saturating() -> Plant:
    """GPTanh-v0: Gregorčič & Lightbody (2002), eq. 11.

    Dynamics: y+ = 0.95 tanh y + sin u + e, so the inverse has two solutions or none.
    Noise: process, variance 0.01.
    Task: 200 samples of 0.1 s, steps within the reachable range.
    """
    return Plant(
        spec=LoopSpec((-pi, pi), (-2, 2), dt=0.1, noise_std=0.1),
        advance=_saturating,
        start=[0.0],
        reference=Steps([0.5, 1.2, 0.4, -0.4, -1.2, -0.6, 0.2, 1.0], hold=25),
        parameters={"gain": 1.0, "feedback": 0.95},
        process_noise=True,
    )


@inlined
def _lag_rates(x: Array, u: Array, p: Array, out: Array) -> None:
    y, gain, lag = x[0], p[0], p[1]
    out[0] = (gain * (0.5 + 1.5 / (1 + y * y / 4)) * u[0] - y) / (lag + tanh(y))


@compiled
def _lag(x: Array, u: Array, p: Array) -> None:
    integrate(_lag_rates, x, u, p, _LAG_DT)


def lag() -> Plant:
    """GPLag-v0: Gregorčič & Lightbody (2002), eq. 14, with K and tau of our choosing.

    Dynamics: tau(y) dy/dt = K(y) u - y; K = 0.5 + 1.5 / (1 + y^2 / 4); tau = 2 + tanh y.
    Noise: measurement, variance 1e-4.
    Task: 200 samples of 0.5 s; steps near zero, then 3.5 from 60 s to 80 s.
    """
    return Plant(
        spec=LoopSpec((-4, 4), (-4, 4), dt=_LAG_DT, noise_std=0.01),
        advance=_lag,
        start=[0.0],
        reference=Steps([0.5, 1, -0.5, -1, 0.5, 1.2], hold=20) + Steps([3.5, 0.5], hold=40),
        parameters={"gain": 1.0, "lag": 2.0},
    )


@compiled
def _second_order(x: Array, u: Array, p: Array) -> None:
    for i in range(len(x)):
        y, before, gain, feedback = x[i, 0], x[i, 1], p[i, 0], p[i, 1]
        coupling = feedback * y * before / (1 + y * y + before * before)
        x[i, 0] = coupling + 0.35 * sin(y + before) + gain * 1.2 * u[i, 0]
        x[i, 1] = y


def second_order() -> Plant:
    """GPSecondOrder-v0: two lags of the output, coupled nonlinearly.

    Dynamics: y+ = 1.5 y y- / (1 + y^2 + y-^2) + 0.35 sin(y + y-) + 1.2 u + e.
    Noise: process, variance 0.0025.
    Task: 100 samples of a square wave, then 100 of a sine.
    """
    return Plant(
        spec=LoopSpec((-2, 2), (-2, 2), y_lags=2, noise_std=0.05),
        advance=_second_order,
        start=[0.0, 0.0],
        reference=Square(period=40, steps=100) + Sine(period=50, steps=100),
        parameters={"gain": 1.0, "feedback": 1.5},
        process_noise=True,
    )


@compiled
def _cubic(x: Array, u: Array, p: Array) -> None:
    for i in range(len(x)):
        y, gain, feedback = x[i, 0], p[i, 0], p[i, 1]
        x[i, 0] = feedback * y / (1 + y * y) + gain * u[i, 0] ** 3


def cubic() -> Plant:
    """GPCubic-v0: Narendra & Parthasarathy (1990). Not affine in u.

    Dynamics: y+ = y / (1 + y^2) + u^3 + e.
    Noise: process, variance 0.0025.
    Task: 200 samples of random steps in [-2, 2].
    """
    return Plant(
        spec=LoopSpec((-1.5, 1.5), (-3, 3), noise_std=0.05),
        advance=_cubic,
        start=[0.0],
        reference=RandomSteps(-2, 2, steps=200),
        parameters={"gain": 1.0, "feedback": 1.0},
        process_noise=True,
    )
