"""Observations for a real device, built from its measurements and set-points."""

from typing import Any

import numpy as np

from gp_envs.checks import Array, copy_into, held, numbers
from gp_envs.spec import LoopSpec


class ObservationBuilder:
    """Keeps the history that a `LoopSpec` asks for. A missing measurement is NaN or None.

    A set-point is one value a tracked output, or a row for each coming sample; the last is held. It
    is None if no output is tracked. A disturbance is its present values, or those and a row for
    each sample of a forecast. Where one is NaN, its last value stands in.
    """

    def __init__(self, spec: LoopSpec) -> None:
        self.spec = spec
        self._outputs = np.empty((0, spec.n_y))
        self._inputs = np.empty((0, spec.n_u))
        self._disturbance = np.full(spec.n_d, np.nan)

    def reset(
        self, measurement: Any, setpoint: Any, applied: Any = None, disturbance: Any = None
    ) -> Array:
        """The first observation, of a plant at rest under `applied` (zero, clipped, if None)."""
        applied = self.spec.idle_input if applied is None else applied
        y, u, references, coming = self._checked(measurement, setpoint, applied, disturbance)
        self._outputs = np.tile(y, (self.spec.y_lags, 1))
        self._inputs = np.tile(u, (self.spec.u_lags, 1))
        return self._observation(references, coming)

    def step(self, measurement: Any, setpoint: Any, applied: Any, disturbance: Any = None) -> Array:
        """The next observation, one sample after `applied` was sent to the plant."""
        if not len(self._outputs):
            raise RuntimeError("call reset() with the first measurement before step()")
        y, u, references, coming = self._checked(measurement, setpoint, applied, disturbance)
        self._outputs = np.vstack([y, self._outputs])[:-1]
        self._inputs = np.vstack([u, self._inputs])[:-1]
        return self._observation(references, coming)

    def _observation(self, references: Array, disturbances: Array) -> Array:
        self._disturbance = disturbances[0]
        return np.concatenate([self._outputs, self._inputs, references, disturbances], axis=None)

    def _checked(
        self, measurement: Any, setpoint: Any, applied: Any, disturbance: Any
    ) -> tuple[Array, Array, Array, Array]:
        spec = self.spec
        y, u = np.full(spec.n_y, np.nan), np.empty(spec.n_u)
        if measurement is not None:
            copy_into(y, "measurement", measurement)
        copy_into(u, "applied", applied)
        references = _coming("setpoint", setpoint, spec.n_tracked, spec.preview)
        if not (np.isfinite(references).all() and np.isfinite(u).all()):
            raise ValueError(f"setpoint and applied must be finite, got {setpoint} and {applied}")
        return y, u, references, self._filled(disturbance)

    def _filled(self, disturbance: Any) -> Array:
        rows = _coming("disturbance", disturbance, self.spec.n_d, self.spec.d_preview)
        if np.isfinite(rows).all():
            return rows
        before = self._disturbance
        for row in rows:
            row[:] = before = np.where(np.isfinite(row), row, before)
        if not np.isfinite(rows).all():
            raise ValueError(f"the first disturbance must be finite, got {disturbance}")
        return rows


def _coming(name: str, given: Any, channels: int, samples: int) -> Array:
    """A row a sample, with the last one held."""
    if given is None and not channels:
        return np.empty((samples, 0))
    values = numbers(name, () if given is None else given)
    if not channels:
        raise ValueError(f"the spec has no {name}, got {given!r}")
    if values.size == 0 or (channels > 1 and values.shape[-1:] != (channels,)):
        raise ValueError(f"{name} needs {channels} values a sample, got {values.shape}")
    return held(values.reshape(-1, channels), samples)
