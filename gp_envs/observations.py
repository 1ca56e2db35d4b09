"""Observations for a real device, built from its measurements and set-points."""

from typing import Any

import numpy as np

from gp_envs.checks import Array, copy_into, numbers
from gp_envs.spec import LoopSpec


class ObservationBuilder:
    """Keeps the history that a `LoopSpec` asks for. A missing measurement is NaN or None.

    A set-point is one value a tracked output, or a row for each coming sample; the last is held.
    """

    def __init__(self, spec: LoopSpec) -> None:
        self.spec = spec
        self._outputs = np.empty((0, spec.n_y))
        self._inputs = np.empty((0, spec.n_u))

    def reset(self, measurement: Any, setpoint: Any, applied: Any = None) -> Array:
        """The first observation, of a plant at rest under `applied` (zero, clipped, if None)."""
        if applied is None:
            applied = np.clip(np.zeros(self.spec.n_u), *self.spec.u_range)
        y, u, references = self._checked(measurement, setpoint, applied)
        self._outputs = np.tile(y, (self.spec.y_lags, 1))
        self._inputs = np.tile(u, (self.spec.u_lags, 1))
        return np.concatenate([self._outputs, self._inputs, references], axis=None)

    def step(self, measurement: Any, setpoint: Any, applied: Any) -> Array:
        """The next observation, one sample after `applied` was sent to the plant."""
        if not len(self._outputs):
            raise RuntimeError("call reset() with the first measurement before step()")
        y, u, references = self._checked(measurement, setpoint, applied)
        self._outputs = np.vstack([y, self._outputs])[:-1]
        self._inputs = np.vstack([u, self._inputs])[:-1]
        return np.concatenate([self._outputs, self._inputs, references], axis=None)

    def _checked(self, measurement: Any, setpoint: Any, applied: Any) -> tuple[Array, Array, Array]:
        spec = self.spec
        y, u = np.full(spec.n_y, np.nan), np.empty(spec.n_u)
        if measurement is not None:
            copy_into(y, "measurement", measurement)
        copy_into(u, "applied", applied)
        wanted = numbers("setpoint", setpoint)
        if wanted.size == 0 or (spec.n_tracked > 1 and wanted.shape[-1:] != (spec.n_tracked,)):
            raise ValueError(f"setpoint needs {spec.n_tracked} values a sample, got {wanted.shape}")
        if not (np.isfinite(wanted).all() and np.isfinite(u).all()):
            raise ValueError(f"setpoint and applied must be finite, got {setpoint} and {applied}")
        rows = wanted.reshape(-1, spec.n_tracked)
        return y, u, rows[np.minimum(np.arange(spec.preview), len(rows) - 1)]
