"""Logged inputs and outputs, cut into regressors that never span a gap."""

from collections.abc import Sized
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.signal import lfilter

from gp_agents.dynamics.interface import Lags
from gp_agents.logs import MAX_ROWS
from gp_envs.checks import Array, columns, whole

MAX_CHANNELS = 8


def checked_log(u: Any, y: Any, letter: str = "u") -> tuple[Array, Array]:
    """Two arrays with a row a sample. NaN marks a gap; a row of it joins runs given as lists.

    `letter` is what an error calls the first.
    """
    if _is_runs(u) or _is_runs(y):
        u, y = _joined(u, y, letter)
    u, y = columns(letter, u), columns("y", y)
    if len(u) != len(y):
        raise ValueError(f"{letter} and y must have as many rows, got {len(u)} and {len(y)}")
    whole("the number of rows", len(u), 1, MAX_ROWS)
    for name, values in ((letter, u), ("y", y)):
        whole(f"the number of columns of {name}", values.shape[1], 1, MAX_CHANNELS)
        if np.isinf(values).any():
            row, column = np.argwhere(np.isinf(values))[0]
            raise ValueError(f"{name}[{row}, {column}] is infinite; mark a missing value with NaN")
    return u, y


def disturbed_log(u: Any, y: Any, d: Any) -> tuple[Array, Array, int]:
    """A checked log whose last inputs are the measured disturbances, and how many those are."""
    inputs, outputs = checked_log(u, y)
    if d is None:
        return inputs, outputs, 0
    both = np.hstack([inputs, checked_log(d, y, "d")[0]])
    whole("the number of columns of u and d together", both.shape[1], 2, MAX_CHANNELS)
    return both, outputs, both.shape[1] - inputs.shape[1]


def apart(inputs: Array, n_d: int) -> tuple[Array, Array | None]:
    """u and d as public functions take them, from columns that end with the disturbances."""
    u, d = np.split(inputs, [inputs.shape[1] - n_d], axis=1)
    return u, d if n_d else None


def _is_runs(values: Any) -> bool:
    """Whether it is a list with an entry that is too long or too deep to be a row."""
    if not isinstance(values, list | tuple) or not values or np.isscalar(values[0]):
        return False
    entries = (entry for entry in values if isinstance(entry, Sized))
    shapes = (np.asarray(entry, dtype=object).shape for entry in entries)
    return any(len(shape) > 1 or shape > (MAX_CHANNELS,) for shape in shapes)


def _joined(u: Any, y: Any, letter: str) -> tuple[Array, Array]:
    if not (_is_runs(u) and _is_runs(y) and len(u) == len(y)):
        raise ValueError(
            f"{letter} and y must be lists of as many runs, if either is one. Several signals of "
            f"one run are columns, at most {MAX_CHANNELS}: join them with np.column_stack"
        )
    parts: list[Array] = []
    for number, (inputs, outputs) in enumerate(zip(u, y, strict=True)):
        try:
            run = checked_log(columns(letter, inputs), columns("y", outputs), letter)
            widths = [values.shape[1] for values in run]
            if not parts:
                first = widths
            if widths != first:
                raise ValueError(f"{letter} and y have {widths} columns, but {first} in run 0")
        except ValueError as error:
            raise ValueError(f"in run {number}, {error}") from None
        parts += [np.hstack(run), np.full((1, sum(widths)), np.nan)]
    log = np.vstack(parts[:-1])
    return log[:, : first[0]], log[:, first[0] :]


def breaks_in(u: Array, y: Array) -> Any:
    """A mask of the rows that part one run from the next."""
    return np.isnan(u).all(axis=1) & np.isnan(y).all(axis=1)


def columns_of(rows: Array, n_u: int) -> tuple[Array, Array]:
    """u and y from rows [u[k-1], y[k]]."""
    return np.roll(rows[:, :n_u], -1, axis=0), rows[:, n_u:]


def regressors_of(u: Array, y: Array, index: Any, lags: Lags) -> Array:
    """Those that predict y[index]. Rows before the first repeat it."""
    parts = [y[np.maximum(index - 1 - i, 0)] for i in range(lags.y_lags)]
    acting = index[:, None] - 1 - np.array(lags.delays(u.shape[1]))
    parts += [np.take_along_axis(u, np.maximum(acting - i, 0), 0) for i in range(lags.u_lags + 1)]
    return np.hstack(parts)


def rows_with_history(u: Array, y: Array, history: int) -> Any:
    """The indices of the rows that have outputs, and that many complete rows before them."""
    index = np.arange(len(y))
    complete = ~(np.isnan(u).any(axis=1) | np.isnan(y).any(axis=1))
    run = index - np.maximum.accumulate(np.where(complete, -1, index))
    return index[1:][(run[:-1] >= history) & ~np.isnan(y[1:]).any(axis=1)]


@dataclass(frozen=True)
class Rows:
    """Some rows of a log, laid out for a model with these `lags`.

    Attributes:
        index: Their positions in the log.
        x: Their regressors.
        y: Their outputs.
        unknown: The outputs less what a nominal model predicts: what is left to fit.
    """

    lags: Lags
    index: Any
    x: Array
    y: Array
    unknown: Array

    @classmethod
    def of(cls, u: Array, y: Array, lags: Lags, index: Any = None) -> "Rows":
        index = rows_with_history(u, y, lags.history) if index is None else index
        return cls(lags, index, regressors_of(u, y, index, lags), y[index], y[index])

    def __len__(self) -> int:
        return len(self.index)

    @property
    def all(self) -> Any:
        """A mask that uses every row."""
        return np.ones(len(self), dtype=bool)

    def stretches(self, longest: int = MAX_ROWS) -> list[slice]:
        """Of rows that are consecutive in the log."""
        edges = [0, *(np.flatnonzero(np.diff(self.index) > 1) + 1).tolist(), len(self)]
        return [
            slice(start, min(start + longest, stop))
            for first, stop in pairwise(edges)
            for start in range(first, stop, longest)
        ]

    def smoothed(self, values: Array, pole: float) -> Array:
        """Values with a row for each of these, through 1 / (1 - pole / z) from each start."""
        return np.concatenate([lfilter([1], [1, -pole], values[s], 0) for s in self.stretches()])


def spread_out(index: Any, most: int, stretches: int = 4) -> Any:
    """At most `most` of the indices, as a few evenly spaced stretches."""
    if len(index) <= most:
        return index
    starts = np.linspace(0, len(index) - most // stretches, stretches).astype(int)
    return index[(starts[:, None] + np.arange(most // stretches)).ravel()]


def thinned(count: int, most: int) -> Any:
    """At most `most` evenly spaced indices."""
    return np.linspace(0, count - 1, min(count, most)).astype(int)
