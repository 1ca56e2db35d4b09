"""Plants from difference and differential equations written in Python."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gp_envs.checks import Array, numbers, sized
from gp_envs.custom import ode
from gp_envs.env import TrackingEnv
from gp_envs.plants.base import Plant
from gp_envs.references import default_disturbances, default_reference
from gp_envs.spec import LoopSpec

_LOOKAHEAD = 20  # the oracle's horizon where one step is not enough, as on the built-in plants


class Equations(Protocol):
    """dx/dt or x+ = dynamics(t, x, u, parameters), and y = output(t, x, u, parameters).

    `output` is given the input that led to x, or None at the start.
    """

    def dynamics(self, t: float, x: Array, u: Array, parameters: dict[str, float]) -> Any: ...

    def output(self, t: float, x: Array, u: Array | None, parameters: dict[str, float]) -> Any: ...


@dataclass(frozen=True)
class Simulation:
    """Equations as a plant. A state is the outputs, x if it differs, and the sample's number.

    Attributes:
        names: The parameters that the task sets.
        has_output: Whether the outputs are a function of x, and not its first entries.
        clocked: Whether time matters. If not, it is left out of the state.
    """

    equations: Equations
    spec: LoopSpec
    x0: Array
    names: tuple[str, ...]
    continuous: bool
    has_output: bool = True
    clocked: bool = False

    def environment(self, options: dict[str, Any]) -> TrackingEnv:
        if not np.isfinite(self.x0).all():
            raise ValueError(f"x0 must be finite, got {self.x0}")
        plant = Plant(
            spec=self.spec,
            advance=self.advance,
            start=self._state(0, self.x0, None, {}),
            first_outputs=self._first_outputs if self.has_output and self.names else None,
            reference=default_reference(self.spec),
            # The task's signals replace these.
            parameters=dict.fromkeys(self.names, 0.0) | default_disturbances(self.spec),
            process_noise=not self.continuous and not self.has_output,
            lookahead=1 if len(self.x0) == self.spec.n_u == 1 else _LOOKAHEAD,
        )
        env = TrackingEnv(plant, **options)
        if self.continuous:  # try the rates now; a difference equation may have side effects
            first = env.task.example[1][0, self.spec.n_u :]
            with np.errstate(all="ignore"):
                self._evaluate(0.0, self.x0, self.spec.u_scale[0], self._named(first))
        return env

    def advance(self, states: Array, inputs: Array, parameters: Array) -> None:
        moved = [self._moved(*lane) for lane in zip(states, inputs, parameters, strict=True)]
        states[:] = moved

    def _moved(self, state: Array, u: Array, p: Array) -> Array:
        x = state[self.spec.n_y if self.has_output else 0 :][: len(self.x0)]
        sample, parameters = state[-1] if self.clocked else 0, self._named(p)
        try:
            if np.isfinite(x).all():
                x = self._next(sample * self.spec.dt, x, u, parameters)
            if np.isfinite(x).all():
                return self._state(sample + 1, x, u, parameters)
        except OverflowError:
            pass  # how the integrator and the math module report a blow-up
        return np.full_like(state, np.nan)

    def _next(self, t: float, x: Array, u: Array, parameters: dict[str, float]) -> Array:
        def evaluate(t: float, x: Array) -> Array:
            return self._evaluate(t, x, u, parameters)

        if not self.continuous:
            return evaluate(t, x)
        return ode.advance(evaluate, t, x, self.spec.dt, self.spec.y_scale[1].min())

    def _evaluate(self, t: float, x: Array, u: Array, parameters: dict[str, float]) -> Array:
        value = self._call(self.equations.dynamics, t, x, u, parameters)
        return sized("the plant's function, like x0,", value, len(x))

    def _call(self, function: Callable[..., Any], t: float, x: Array, *arguments: Any) -> Any:
        try:
            return function(t, x, *arguments)
        except (IndexError, TypeError, ValueError) as error:
            if t or not np.array_equal(x, self.x0):
                raise
            raise ValueError(
                f"the plant's equations fail at x0 = {x}, which needs one entry for each state "
                f"({type(error).__name__}: {error})"
            ) from error

    def _state(
        self, sample: float, x: Array, u: Array | None, parameters: dict[str, float]
    ) -> Array:
        y: Any = []
        if self.has_output:
            y = self._call(self.equations.output, sample * self.spec.dt, x, u, parameters)
            y = sized("output", y, self.spec.n_y)
        return np.concatenate([y, x, [sample] if self.clocked else []])

    def _first_outputs(self, state: Array, p: Array) -> None:
        state[:] = self._state(0, self.x0, None, self._named(p))

    def _named(self, p: Array) -> dict[str, float]:
        return dict(zip(self.names, p, strict=True))


def parameter_names(spec: LoopSpec, options: dict[str, Any]) -> tuple[str, ...]:
    """Those that the task sets. A measured disturbance is one, under its name in the spec."""
    return tuple(dict.fromkeys([*(options.get("parameters") or {}), *spec.d_names]))


def _plain(values: Array) -> Any:
    return values[0] if len(values) == 1 else values.copy()


@dataclass(frozen=True)
class _Functions:
    """The functions of `from_function` and `from_ode`, as `Equations`."""

    function: Callable[..., Any]
    measure: Any

    def dynamics(self, t: float, x: Array, u: Array, parameters: dict[str, float]) -> Any:
        return self.function(_plain(x), _plain(u), **parameters)

    def output(self, t: float, x: Array, u: Array | None, parameters: dict[str, float]) -> Any:
        return self.measure(_plain(x))


def _check_takes(function: Callable[..., Any], d_names: tuple[str, ...]) -> None:
    for name in d_names:
        try:
            inspect.signature(function).bind_partial(**{name: 0.0})
        except TypeError:
            raise ValueError(
                f"the spec measures {name!r}, so the plant's function needs an argument of that "
                "name: add one, or change d_names"
            ) from None


def _from_functions(
    functions: _Functions, spec: LoopSpec, x0: Any, continuous: bool, options: dict[str, Any]
) -> TrackingEnv:
    x = np.zeros(spec.n_y) if x0 is None else numbers("x0", x0).ravel()
    has_output = functions.measure is not None
    if not has_output and len(x) < spec.n_y:
        raise ValueError(f"x0 must start with the {spec.n_y} outputs, got {x0!r}")
    names = parameter_names(spec, options)
    _check_takes(functions.function, spec.d_names)
    return Simulation(functions, spec, x, names, continuous, has_output).environment(options)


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
    process noise. A disturbance in the spec is a parameter, named as in `d_names`.
    """
    return _from_functions(_Functions(step, output), spec, x0, False, options)


def from_ode(
    rates: Callable[..., Any],
    spec: LoopSpec,
    *,
    x0: Any = None,
    output: Callable[..., Any] | None = None,
    **options: Any,
) -> TrackingEnv:
    """dx/dt = rates(x, u, **parameters), stiff or with jumps, and u held for `spec.dt`.

    The outputs are `output(x)` or the first entries of x. Noise is measurement noise.
    """
    return _from_functions(_Functions(rates, output), spec, x0, True, options)
