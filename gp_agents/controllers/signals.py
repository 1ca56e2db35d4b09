"""An agent's boundary: checks and scales what comes in, and stands in for bad measurements."""

from math import isfinite, isnan
from typing import Any

import numpy as np

from gp_envs.checks import Array, copy_into
from gp_envs.jit import compiled, inlined
from gp_envs.spec import DIVERGED, LoopSpec

# Rows of the table, a column for each entry of an observation.
_MIDDLE, _HALF, _OBS, _NEXT_OBS, _NOW, _NEXT, _LAST_RAW, _LAST_CLEAN, _CALM = range(9)
# Rows of the inputs' table, after its middle and half-width.
_LOW, _HIGH, _ACTION, _APPLIED = range(2, 6)
_REFUSED, _CONTINUES, _PATCHED = -1, 1, 2
# A sample is an outlier if it misses its prediction by this many half-ranges and deviations.
_OUTLIER_GAP, _OUTLIER_SCORE = 0.5, 8.0
_CALM_SAMPLES, _ABSURD = 3, 50.0


@inlined
def _scaled(table: Array, row: int, i: int) -> float:
    return min(max((table[row, i] - table[_MIDDLE, i]) / table[_HALF, i], -DIVERGED), DIVERGED)


@compiled
def _read(table: Array, y_size: int) -> int:
    """Scale the observation, repeating the repairs made when its outputs were first seen."""
    for i in range(y_size, table.shape[1]):
        if not isfinite(table[_OBS, i]):
            return _REFUSED
        table[_NOW, i] = _scaled(table, _OBS, i)
    continues, patched = True, False
    for i in range(y_size):
        value, last = table[_OBS, i], table[_LAST_RAW, i]
        continues &= value == last or (isnan(value) and isnan(last))
    for i in range(y_size):
        table[_NOW, i] = _scaled(table, _OBS, i)
        if not isfinite(table[_OBS, i]) or (continues and table[_NOW, i] != table[_LAST_CLEAN, i]):
            table[_NOW, i], patched = table[_LAST_CLEAN, i], True
    return _CONTINUES * continues + _PATCHED * patched


@compiled
def _read_transition(table: Array, inputs: Array, y_size: int) -> int:
    for j in range(inputs.shape[1]):
        if not isfinite(inputs[_ACTION, j]):
            return _REFUSED
        scaled = (inputs[_ACTION, j] - inputs[_MIDDLE, j]) / inputs[_HALF, j]
        inputs[_APPLIED, j] = min(max(scaled, -1.0), 1.0)
    for i in range(y_size, table.shape[1]):
        if not isfinite(table[_NEXT_OBS, i]):
            return _REFUSED
        table[_NEXT, i] = _scaled(table, _NEXT_OBS, i)
    return _read(table, y_size)


@compiled
def _screen(table: Array, expected: Array, y_size: int) -> bool:
    n_y, trusted = expected.shape[1], True
    for i in range(y_size):
        if i >= n_y:
            table[_NEXT, i] = table[_NOW, i - n_y]
        else:
            guess = expected[0, i] if abs(expected[0, i]) < DIVERGED else table[_NOW, i]
            gap = abs(_scaled(table, _NEXT_OBS, i) - guess)
            wild = gap > _OUTLIER_GAP and gap * gap > _OUTLIER_SCORE**2 * expected[1, i]
            missing = not isfinite(table[_NEXT_OBS, i])
            # Only a model that has been predicting well may overrule a measurement, and only
            # once: a second wild sample means that the plant itself has moved.
            credible = table[_CALM, i] >= _CALM_SAMPLES or (table[_CALM, i] >= 0 and gap > _ABSURD)
            doubted = missing or (wild and credible)
            if not missing:
                calm = max(table[_CALM, i], 0) + 1 if gap <= _OUTLIER_GAP else 0
                table[_CALM, i] = -1 if wild else calm
            table[_NEXT, i] = guess if doubted else _scaled(table, _NEXT_OBS, i)
            expected[2, i] = np.nan if doubted else table[_NEXT, i]
            trusted &= not doubted
        table[_LAST_RAW, i], table[_LAST_CLEAN, i] = table[_NEXT_OBS, i], table[_NEXT, i]
    return trusted


@compiled
def _physical(inputs: Array, scaled: Array, action: Array) -> None:
    for j in range(len(scaled)):
        value = 0.0 if isnan(scaled[j]) else scaled[j]
        value = inputs[_MIDDLE, j] + inputs[_HALF, j] * value
        action[j] = min(max(value, inputs[_LOW, j]), inputs[_HIGH, j])


class Signals:
    """Observations and inputs in half-ranges about the middle of the spec's ranges.

    Attributes:
        now: The latest observation, with stand-ins for missing and wild outputs.
        applied: The input of the latest transition.
        expected: Rows: mean and variance of the coming outputs, which the agent writes before
            `screen`; then the outputs as measured, NaN where not trusted, which `screen` writes.
    """

    def __init__(self, spec: LoopSpec) -> None:
        self._y_size = spec.y_lags * spec.n_y
        self._table = np.zeros((9, spec.obs_size))
        self._table[:2] = spec.obs_scale
        self._inputs = np.vstack([spec.u_scale, spec.u_range, np.zeros((2, spec.n_u))])
        self.expected = np.zeros((3, spec.n_y))
        self._status = 0
        self._name_rows()
        self.reset()

    def _name_rows(self) -> None:
        self._obs, self._next_obs, self.now = self._table[_OBS : _NOW + 1]
        self._action, self.applied = self._inputs[_ACTION:]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._name_rows()  # copying turns views into separate arrays

    def reset(self) -> None:
        self._table[_LAST_RAW] = np.inf
        self._table[_LAST_CLEAN:] = 0.0

    @property
    def continues(self) -> bool:
        """Whether the observation is the one that ended the previous transition."""
        return bool(self._status & _CONTINUES)

    @property
    def patched(self) -> bool:
        """Whether `now` holds a stand-in."""
        return self._status >= _PATCHED

    def read(self, obs: Any) -> None:
        copy_into(self._obs, "obs", obs)
        self._status = _read(self._table, self._y_size)
        if self._status == _REFUSED:
            raise ValueError(f"the inputs and references in obs must be finite, got {obs}")

    def read_transition(self, obs: Any, action: Any, next_obs: Any) -> None:
        copy_into(self._obs, "obs", obs)
        copy_into(self._action, "action", action)
        copy_into(self._next_obs, "next_obs", next_obs)
        self._status = _read_transition(self._table, self._inputs, self._y_size)
        if self._status == _REFUSED:
            raise ValueError(
                "action, and the inputs and references in obs and next_obs, must be finite, "
                f"got {action}, {obs} and {next_obs}"
            )

    def screen(self) -> bool:
        """End the transition: judge its outputs against `expected`. True if all are trusted."""
        return _screen(self._table, self.expected, self._y_size)

    def log_rows(self) -> list[Array]:
        """Rows [u[k-1], y[k]] for the screened transition. A new run starts with a row of NaN."""
        rows = [np.append(self.applied, self.expected[2])]
        if not self.continues:
            first = np.append(self.applied, self.now[: self.expected.shape[1]])
            rows = [np.full_like(first, np.nan), *([] if self.patched else [first]), *rows]
        return rows

    def physical(self, scaled: Array) -> Array:
        action = np.empty(len(scaled))
        _physical(self._inputs, scaled, action)
        return action
