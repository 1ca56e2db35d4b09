"""The user's functions, and the checks on what they give."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gp_envs.checks import Array, numbers, per_channel, sized
from gp_envs.observations import ObservationBuilder
from gp_envs.spec import LoopSpec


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
        safe: Any, applied: Any, reads_back: bool,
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
        self._setpoint, self._disturbance, self._reads_back = setpoint, disturbance, reads_back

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
        if returned is None or not self._reads_back:
            return u
        really = sized("write, unless it returns None,", returned, len(u))
        return np.where(np.isfinite(really), really, u)

    def write_safe(self) -> None:
        self._send(self.safe)

    def _send(self, u: Array) -> Any:
        return self._write(float(u[0]) if len(u) == 1 else u.copy())
