"""Environments from a user's own equations, python-control system or Gymnasium environment.

Every function takes the loop's `LoopSpec`, or the ranges for one, and the options of `Task`.
Without `reference=`, the task is 200 samples of random steps in the middle half of `y_range`.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from gp_envs.checks import Array, numbers, whole
from gp_envs.env import TrackingEnv
from gp_envs.plants.base import Plant
from gp_envs.references import RandomSteps
from gp_envs.spec import LoopSpec

_LOOKAHEAD = 20


def default_reference(spec: LoopSpec, steps: int = 200) -> RandomSteps:
    middle, half = spec.y_scale[:, list(spec.tracked)]
    return RandomSteps(middle - half / 2, middle + half / 2, steps, hold=(25, 50))


def _plain(values: Array) -> Any:
    return values[0] if len(values) == 1 else values.copy()


def _sized(name: str, value: Any, size: int) -> Array:
    values = numbers(name, value).ravel()
    if len(values) != size:
        raise ValueError(f"{name} must give {size} values, got {len(values)}")
    return values


@dataclass(frozen=True)
class _Equations:
    """A user's functions as a plant's `advance`. A state is the outputs, then x if they differ."""

    function: Callable[..., Any]
    output: Callable[..., Any] | None
    names: tuple[str, ...]
    spec: LoopSpec
    continuous: bool

    def state(self, x: Array) -> Array:
        if self.output is None:
            return x
        return np.concatenate([_sized("output", self.output(_plain(x)), self.spec.n_y), x])

    def __call__(self, states: Array, inputs: Array, parameters: Array) -> None:
        skip = 0 if self.output is None else self.spec.n_y
        for state, u, p in zip(states, inputs, parameters, strict=True):
            try:
                x = self._next(state[skip:], _plain(u), dict(zip(self.names, p, strict=True)))
            except OverflowError:
                x = np.full_like(state[skip:], np.inf)
            state[:] = self.state(x) if np.isfinite(x).all() else np.nan

    def _next(self, x: Array, u: Any, parameters: dict[str, float]) -> Array:
        def evaluate(_: float, at: Array) -> Array:
            return _sized(
                "the plant's function", self.function(_plain(at), u, **parameters), len(x)
            )

        if not self.continuous:
            return evaluate(0.0, x)
        if not np.isfinite(x).all():
            return x
        from scipy.integrate import solve_ivp

        # LSODA switches to an implicit method when the equations are stiff.
        tolerance = 1e-11 * min(1.0, self.spec.y_scale[1].min())
        solved = solve_ivp(evaluate, (0, self.spec.dt), x, "LSODA", rtol=1e-8, atol=tolerance)
        return solved.y[:, -1] if solved.success else np.full_like(x, np.nan)


def _from_equations(
    function: Callable[..., Any],
    spec: LoopSpec,
    x0: Any,
    output: Callable[..., Any] | None,
    continuous: bool,
    options: dict[str, Any],
) -> TrackingEnv:
    x = np.zeros(spec.n_y) if x0 is None else numbers("x0", x0).ravel()
    if not np.isfinite(x).all() or (output is None and len(x) < spec.n_y):
        raise ValueError(f"x0 must be finite and start with the {spec.n_y} outputs, got {x0!r}")
    parameters: Mapping[str, Any] = options.get("parameters") or {}
    equations = _Equations(function, output, tuple(parameters), spec, continuous)
    plant = Plant(
        spec=spec,
        advance=equations,
        start=equations.state(x),
        reference=default_reference(spec),
        parameters=dict.fromkeys(parameters, 0.0),  # the task's signals replace these values
        process_noise=not continuous and output is None,
        lookahead=1 if len(x) == spec.n_u == 1 else _LOOKAHEAD,
    )
    return TrackingEnv(plant, **options)


def from_function(
    step: Callable[..., Any],
    spec: LoopSpec,
    *,
    x0: Any = None,
    output: Callable[..., Any] | None = None,
    **options: Any,
) -> TrackingEnv:
    """A difference equation x+ = step(x, u, **parameters). Single values come as plain numbers.

    The outputs are `output(x)`, with measurement noise, or else the first entries of x, with
    process noise.
    """
    return _from_equations(step, spec, x0, output, False, options)


def from_ode(
    rates: Callable[..., Any],
    spec: LoopSpec,
    *,
    x0: Any = None,
    output: Callable[..., Any] | None = None,
    **options: Any,
) -> TrackingEnv:
    """dx/dt = rates(x, u, **parameters), stiff or not, with u held for `spec.dt`.

    The outputs are `output(x)` or the first entries of x. Noise is measurement noise.
    """
    return _from_equations(rates, spec, x0, output, True, options)


def from_control(system: Any, spec: LoopSpec, *, x0: Any = None, **options: Any) -> TrackingEnv:
    """A python-control system without direct feedthrough: linear or not, continuous or discrete."""
    if hasattr(system, "to_ss"):
        system = system.to_ss()
    if (system.ninputs, system.noutputs) != (spec.n_u, spec.n_y):
        raise ValueError(
            f"the spec has {spec.n_u} inputs and {spec.n_y} outputs, "
            f"the system {system.ninputs} and {system.noutputs}"
        )
    continuous = system.isctime()
    if not continuous and system.dt is not True and not np.isclose(system.dt, spec.dt):
        raise ValueError(f"the spec has dt = {spec.dt}, the system {system.dt}")
    x = np.zeros(system.nstates) if x0 is None else _sized("x0", x0, system.nstates)
    if not np.array_equal(*(system.output(0, x, np.array(end)) for end in spec.u_range)):
        raise ValueError("the system has direct feedthrough, but u[k] may act only from y[k+1] on")
    if continuous and hasattr(system, "sample"):
        system, continuous = system.sample(spec.dt), False  # exact for a linear system
    adapter = _ControlSystem(system)
    return _from_equations(adapter.dynamics, spec, x, adapter.output, continuous, options)


@dataclass(frozen=True)
class _ControlSystem:
    system: Any

    def dynamics(self, x: Any, u: Any) -> Any:
        return self.system.dynamics(0, np.atleast_1d(x), np.atleast_1d(u))

    def output(self, x: Any) -> Any:
        return self.system.output(0, np.atleast_1d(x), np.zeros(self.system.ninputs))


class _Copies:
    """A copy of a foreign environment a lane. A state is the outputs, then the copy's key."""

    def __init__(self, env: gym.Env[Any, Any], output: Any, n_y: int) -> None:
        self._env, self._output, self._n_y = env, output, n_y
        self._copies: dict[int, gym.Env[Any, Any]] = {}

    def _read(self, obs: Any) -> Array:
        value = self._output(obs) if callable(self._output) else np.asarray(obs)[self._output]
        return _sized("output", value, self._n_y)

    def restart(self, state: Array, rng: np.random.Generator) -> None:
        key = int(state[-1]) or len(self._copies) + 1
        if key not in self._copies:
            self._copies[key] = copy.deepcopy(self._env)
        obs, _ = self._copies[key].reset(seed=int(rng.integers(2**31)))
        state[:] = *self._read(obs), key

    def advance(self, states: Array, inputs: Array, parameters: Array) -> None:
        space = self._env.action_space
        for state, u in zip(states, inputs, strict=True):
            if np.isfinite(state).all():
                action = u.astype(space.dtype).reshape(space.shape or ())
                obs, _, terminated, _, _ = self._copies[int(state[-1])].step(action)
                state[:-1] = np.nan if terminated else self._read(obs)


def from_gymnasium(
    env: gym.Env[Any, Any],
    *,
    output: int | Sequence[int] | Callable[[Any], Any],
    y_range: Any,
    dt: float = 1.0,
    y_lags: int = 2,
    u_lags: int = 1,
    **options: Any,
) -> TrackingEnv:
    """Track entries of another environment's observation, or a function of it.

    Its reward and time limit are ignored, and its termination counts as divergence.
    """
    space = env.action_space
    if not isinstance(space, gym.spaces.Box):
        raise ValueError(f"the environment needs continuous actions (a Box), got {space}")
    if not callable(output):
        size = gym.spaces.flatdim(env.observation_space)
        output = [whole("output", i, -size, size - 1) for i in np.atleast_1d(output).tolist()]
    spec = LoopSpec((space.low.ravel(), space.high.ravel()), y_range, dt, y_lags, u_lags)
    copies = _Copies(env, output, spec.n_y)
    plant = Plant(
        spec=spec,
        advance=copies.advance,
        start=np.zeros(spec.n_y + 1),
        restart=copies.restart,
        reference=default_reference(spec),
        lookahead=0,
    )
    return TrackingEnv(plant, **options)
