"""Logged inputs and outputs, cut into regressors that never span a gap."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.signal import lfilter

from gp_agents.models.equation import Lags
from gp_envs.checks import Array, columns, whole

MAX_ROWS = 2_000_000
MAX_CHANNELS = 8


def checked_log(u: Any, y: Any) -> tuple[Array, Array]:
    """Two arrays with a row a sample. NaN marks a gap."""
    u, y = columns("u", u), columns("y", y)
    if len(u) != len(y):
        raise ValueError(f"u and y must have as many rows, got {len(u)} and {len(y)}")
    whole("the number of rows", len(u), 1, MAX_ROWS)
    for name, values in (("u", u), ("y", y)):
        whole(f"the number of columns of {name}", values.shape[1], 1, MAX_CHANNELS)
        if np.isinf(values).any():
            row, column = np.argwhere(np.isinf(values))[0]
            raise ValueError(f"{name}[{row}, {column}] is infinite; mark a missing value with NaN")
    return u, y


def columns_of(rows: Array, n_u: int) -> tuple[Array, Array]:
    """u and y from rows [u[k-1], y[k]]."""
    return np.roll(rows[:, :n_u], -1, axis=0), rows[:, n_u:]


def lagged_columns(u: Array, y: Array, rows: Any, lags: Lags) -> Array:
    """The regressors that predict y[rows]. Rows before the first repeat it."""
    parts = [y[np.maximum(rows - 1 - i, 0)] for i in range(lags.y_lags)]
    parts += [u[np.maximum(rows - 1 - lags.delay - i, 0)] for i in range(lags.u_lags + 1)]
    return np.hstack(parts)


def rows_with_history(u: Array, y: Array, history: int) -> Any:
    """The rows that have outputs, and that many complete rows before them."""
    index = np.arange(len(y))
    complete = ~(np.isnan(u).any(axis=1) | np.isnan(y).any(axis=1))
    run = index - np.maximum.accumulate(np.where(complete, -1, index))
    return index[1:][(run[:-1] >= history) & ~np.isnan(y[1:]).any(axis=1)]


@dataclass(frozen=True)
class Record:
    """Regressors `x` and targets `y` of the log's `rows`; `lagged` columns of x are outputs."""

    x: Array
    y: Array
    rows: Any
    lagged: int

    @classmethod
    def of(cls, u: Array, y: Array, lags: Lags, rows: Any = None) -> "Record":
        rows = rows_with_history(u, y, lags.history) if rows is None else rows
        return cls(lagged_columns(u, y, rows, lags), y[rows], rows, lags.y_lags * y.shape[1])

    def smoothed(self, used: Any, pole: float) -> "Record":
        """Each used row becomes a decaying average of the used rows up to it."""
        table = np.column_stack([self.x, self.y, np.ones(len(self.x))])
        table[used] = lfilter([1.0], [1.0, -pole], table[used], axis=0)
        x, y = np.split(table[:, :-1] / table[:, -1:], [self.x.shape[1]], axis=1)
        return Record(x, y, self.rows, self.lagged)

    def runs(self, longest: int = MAX_ROWS) -> list[slice]:
        """Stretches of consecutive rows."""
        edges = [0, *(np.flatnonzero(np.diff(self.rows) > 1) + 1).tolist(), len(self.rows)]
        return [
            slice(start, min(start + longest, stop))
            for first, stop in pairwise(edges)
            for start in range(first, stop, longest)
        ]


def spread_out(rows: Any, most: int, stretches: int = 4) -> Any:
    """At most `most` of the rows, as a few evenly spaced stretches."""
    if len(rows) <= most:
        return rows
    starts = np.linspace(0, len(rows) - most // stretches, stretches).astype(int)
    return rows[(starts[:, None] + np.arange(most // stretches)).ravel()]


def thinned(count: int, most: int) -> Any:
    """At most `most` evenly spaced indices."""
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def saturation(u: Array, y: Array) -> Array:
    """Rows: the level below and above which each output's sensor reads no further, or infinity.

    A level counts if the output returns to it, exactly and far more often than to its neighbours,
    while the input moves.
    """
    bounds = np.outer([-np.inf, np.inf], np.ones(y.shape[1]))
    for j, values in enumerate(y.T):
        for side, level in enumerate((np.nanmin(values), np.nanmax(values))):
            at = values == level
            near = (np.abs(values - level) < 0.05) & ~at
            visits = np.count_nonzero(at[1:] & ~at[:-1])
            stuck = at[1:] & at[:-1]
            moving = stuck.any() and np.nanmax(np.abs(np.diff(u, axis=0))[stuck], initial=0) > 0
            if visits >= 2 and moving and at.sum() >= max(10, 0.02 * len(y), near.sum()):
                bounds[side, j] = level
    return bounds
