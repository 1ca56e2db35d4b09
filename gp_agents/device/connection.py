"""The user's functions, and the checks on what they give."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from gp_envs.checks import Array, numbers, per_channel, sized
from gp_envs.observations import ObservationBuilder
from gp_envs.spec import LoopSpec

_DOUBTFUL_RETURN = 0.1  # of the input's range, between what `write` is given and what it returns

_logger = logging.getLogger("gp_agents")


def _function(name: str, value: Any) -> Callable[..., Any]:
    if not callable(value):
        raise TypeError(f"{name} must be a function, got {value!r}")
    return value


def _finite_input(name: str, value: Any, spec: LoopSpec) -> Array:
    u = per_channel(name, value, spec.n_u)
    if not np.isfinite(u).all():
        raise ValueError(f"{name} must be finite, got {value!r}")
    return u


class Connection:
    """Checks all that can be checked without calling the device. See `run_device`."""

    def __init__(
        self, spec: LoopSpec, read: Any, write: Any, *, setpoint: Any, disturbance: Any,
        safe: Any, applied: Any,
    ) -> None:  # fmt: skip
        self._spec = spec
        self._read, self._write = _function("read", read), _function("write", write)
        self.safe = _finite_input("safe", safe, spec)
        self.applied = applied if callable(applied) else _finite_input("applied", applied, spec)
        if spec.n_d:
            _function("disturbance", disturbance)
        elif disturbance is not None:
            raise ValueError("to measure a disturbance, give the spec its d_range")
        if setpoint is None and spec.n_tracked:
            raise ValueError("give a setpoint: a value, or a function of time")
        if not callable(setpoint):
            ObservationBuilder(spec).reset(
                None, setpoint, disturbance=spec.d_scale[0] if spec.n_d else None
            )
        self._setpoint, self._disturbance, self._has_doubted = setpoint, disturbance, False

    def running_input(self) -> Array:
        if callable(self.applied):
            return _finite_input("applied", self.applied(), self._spec)
        return self.applied

    def setpoint(self, time: float) -> Array | None:
        value = self._setpoint(time) if callable(self._setpoint) else self._setpoint
        return None if value is None else numbers("setpoint", value)

    def disturbance(self) -> Array | None:
        if not self._spec.n_d:
            return None
        value = self._disturbance()
        return np.full(self._spec.n_d, np.nan) if value is None else numbers("disturbance", value)

    def read(self) -> Array:
        value, n_y = self._read(), self._spec.n_y
        y = numbers("what read returns", value)
        if y.size == 1 and np.isnan(y).all():
            return np.full(n_y, np.nan)
        return sized("read", y, n_y)

    def write(self, u: Array) -> Array:
        """Returns the input that was really applied, which is `u` unless the device says."""
        returned = self._send(u)
        if returned is None or isinstance(returned, bool | np.bool_):
            return u
        really = sized("write, unless it returns None,", returned, len(u))
        really = np.where(np.isfinite(really), really, u)
        is_far = np.abs(really - u) > _DOUBTFUL_RETURN * 2 * self._spec.u_scale[1]
        if not self._has_doubted and is_far.any():
            self._has_doubted = True
            _logger.warning(
                "write was given %s and returned %s, which is taken as the input really applied; "
                "if it is something else, such as a count of bytes, return None", u, really,
            )  # fmt: skip
        return really

    def write_safe(self) -> None:
        self._send(self.safe)

    def _send(self, u: Array) -> Any:
        return self._write(float(u[0]) if len(u) == 1 else u.copy())
