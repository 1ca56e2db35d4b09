"""A seeded family of random control-affine plants, for judging defaults."""

from functools import partial
from math import cos, tanh

import numpy as np

from gp_envs.checks import Array
from gp_envs.jit import compiled
from gp_envs.plants.base import Plant
from gp_envs.references import RandomSteps
from gp_envs.spec import LoopSpec


@compiled
def _advance(lags: Array, shape: Array, units: Array, x: Array, u: Array, p: Array) -> None:
    gain, bend, shift, ripple, phase, bias = shape
    y_middle, y_half, u_middle, u_half = units
    for i in range(len(x)):
        linear, mixed = bias, shift
        for lag in range(x.shape[1]):
            past = (x[i, lag] - y_middle) / y_half
            linear += lags[0, lag] * past
            mixed += lags[1, lag] * past
        newest = (x[i, 0] - y_middle) / y_half
        push = p[i, 0] * gain * (1 + ripple * cos(2 * newest + phase)) * (u[i, 0] - u_middle)
        for lag in range(x.shape[1] - 1, 0, -1):
            x[i, lag] = x[i, lag - 1]
        x[i, 0] = y_middle + y_half * (linear + bend * tanh(mixed) + push / u_half)


def random_plant(seed: int, *, steps: int = 200) -> Plant:
    """One member: first to third order, either sign of gain, in arbitrary units.

    In half-ranges the gain is 0.3 to 5 and varies with y by up to 40%, and the process noise is
    0.01 to 0.04. The linear part of one member in four has a pole between 1 and 1.15.
    """
    rng = np.random.default_rng(seed)
    order = int(rng.integers(1, 4))
    poles = rng.uniform(-0.5, 0.6, order)
    poles[0] = rng.uniform(1.0, 1.15) if rng.random() < 0.25 else rng.uniform(0.2, 0.95)
    gain = np.exp(rng.uniform(np.log(0.3), np.log(5)))
    authority = min(gain, 1.0)  # a weak actuator must still be able to hold the plant
    shape = [
        gain * rng.choice([-1, 1]),
        authority * rng.uniform(-0.3, 0.3),
        rng.uniform(-1, 1),
        rng.uniform(0, 0.4),
        rng.uniform(0, 2 * np.pi),
        authority * rng.uniform(-0.1, 0.1),
    ]
    lags = np.array([-np.poly(poles)[1:], rng.uniform(-2.5, 2.5, order) / np.sqrt(order)])
    y_half, u_half = 10 ** rng.uniform(-2, 3, 2)
    y_middle, u_middle = rng.uniform(-5, 5, 2) * (y_half, u_half)
    spec = LoopSpec(
        (u_middle - u_half, u_middle + u_half),
        (y_middle - y_half, y_middle + y_half),
        y_lags=order,
        noise_std=y_half * rng.uniform(0.01, 0.04),
    )
    units = np.array([y_middle, y_half, u_middle, u_half])
    return Plant(
        spec=spec,
        advance=partial(_advance, lags, np.array(shape), units),
        start=[y_middle] * order,
        rest_input=u_middle,
        reference=RandomSteps(y_middle - y_half / 2, y_middle + y_half / 2, steps),
        parameters={"gain": 1.0},
        process_noise=True,
    )
