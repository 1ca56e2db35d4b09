"""Quick least squares on the past of a log's signals, for questions that come before any model.

A long past is summed up in windows that widen with age. A dozen regressors a signal then cover both
quick and slow plants, and any dead time within their reach.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gp_agents.identification.rows import rows_with_history, spread_out
from gp_envs.checks import Array

MOST_ROWS = 4000  # enough to settle any of these questions, in milliseconds
RESOLUTION = 1e-5  # of a half-range; no sensor is finer, so a smaller residual counts as none
WHITE = 0.6  # the roughness above which a signal is mostly white noise
AGES = np.array([1, 2, 3, 4, 6, 9, 14, 22, 35, 56, 90, 140, 220])  # where the windows begin
REACH = int(AGES[-1])
_ROWS_PER_WINDOW = 8  # with fewer, a fit explains too much by chance
_LEAST_STEPS = 3  # between levels; fewer are those of a switch, not of rounding
# In twice the log likelihood, chance gains 1 a regressor, and all but never as much as this.
_CHANCE, _CHANCE_PER_REGRESSOR = 25.0, 2.5


def bridged(values: Array) -> Array:
    """With the last reading held through each gap."""
    return pd.DataFrame(values).ffill().bfill().to_numpy().reshape(values.shape)


def sample_rows(u: Array, y: Array, history: int) -> Any:
    """Some thousands of the rows that are complete, as are this many before them."""
    index = rows_with_history(u, y, history)
    return spread_out(index[~np.isnan(u[index]).any(axis=1)], MOST_ROWS)


def rounding_step(values: Array) -> float:
    """The step of a signal that is rounded to some evenly spaced levels; otherwise 0."""
    steps = np.diff(np.unique(values))
    if len(steps) < _LEAST_STEPS:
        return 0.0
    return float(steps.min()) if np.median(steps) < 1.5 * steps.min() else 0.0


def roughness(values: Array, index: Any) -> Array:
    """0 for a smooth signal, and 1 for white noise."""
    moves = values[index] - values[index - 1]
    return moves.var(axis=0) / (2 * values[index].var(axis=0) + RESOLUTION**2)


def lagged(values: Array, index: Any, lags: Any) -> Array:
    """A column for each lag of each signal. Rows before the first repeat it."""
    rows = np.maximum(index[:, None] - np.asarray(lags, dtype=int), 0)
    return values[rows].reshape(len(index), rows.shape[1] * values[0].size)


class Past:
    """The means of some signals over the windows before any row."""

    def __init__(self, values: Array, rows_to_fit: int, signals_to_fit: int) -> None:
        self._ages = AGES[: max(rows_to_fit // (_ROWS_PER_WINDOW * signals_to_fit), 2) + 1]
        padded = np.pad(bridged(values).reshape(len(values), -1), ((REACH, 0), (0, 0)), "edge")
        self._sums = np.cumsum(padded, axis=0)

    def before(self, index: Any) -> Array:
        sums = self._sums[index[:, None] + REACH - self._ages]
        return (-np.diff(sums, axis=1) / np.diff(self._ages)[:, None]).reshape(len(index), -1)


@dataclass(frozen=True)
class Regression:
    """A fit of a target by an offset and weights. `size` counts the independent weights."""

    offset: Array
    weights: Array
    residual: Array
    size: int

    @classmethod
    def of(cls, target: Array, *regressors: Array) -> "Regression":
        design = np.column_stack([np.ones(len(target)), *regressors])
        weights, _, rank, _ = np.linalg.lstsq(design, target, rcond=RESOLUTION**2)
        return cls(weights[0], weights[1:], target - design @ weights, int(rank))

    @property
    def variance(self) -> Any:
        freedom = max(len(self.residual) - self.size, 1)
        return np.sum(self.residual**2, axis=0) / freedom + RESOLUTION**2

    def beats(self, smaller: "Regression") -> Any:
        """For each target, whether this fit improves on one with fewer regressors beyond chance."""
        added = self.size - smaller.size
        gain = (len(self.residual) - self.size) * np.log(smaller.variance / self.variance) + added
        return gain > _CHANCE + _CHANCE_PER_REGRESSOR * added
