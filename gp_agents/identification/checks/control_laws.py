"""What is left of an input once a controller at a constant set-point has explained what it can.

The laws are linear in the outputs' recent values and in their integrals, which covers P, PI and PID
control, filtered or logged late. They use no past inputs, since those would absorb a set-point that
moves. Rows at the input's limits follow no linear law, and count only if it would not have
gone there.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gp_agents.identification.checks.regression import (
    RESOLUTION,
    Regression,
    bridged,
    lagged,
    rounding_step,
    sample_rows,
)
from gp_envs.checks import Array

_DEPTHS = (3, 12)  # lags: a plain PID logged late, and one with a filter
_ROWS_PER_WEIGHT = 5
_KICK = 3.0  # times any later move: the set-point moved before a law had the rows to see it
_PROPORTIONAL = 0.5  # the least steady gain of a law with no integral, against its prompt one
_ROUNDING_MARGINS = 1.5, 16.0  # on the variance of rounding, for the mean and the largest square


def leftovers(u: Array, y: Array, j: int) -> Iterator[tuple[Array, bool]]:
    """For each law, the part of input j that it leaves, and whether that is mere rounding."""
    values, outputs, n_y = u[:, j], bridged(y), y.shape[1]
    limits, moves = (np.nanmin(values), np.nanmax(values)), np.abs(np.diff(bridged(values)))
    free = (values > limits[0]) & (values < limits[1]) & ~np.isnan(y).any(axis=1)
    # An integrator may be held at a limit and is unseen in a gap, so each stretch starts afresh.
    stretch: Any = np.cumsum(~free) - ~free  # with the row that ends it
    integrals = np.column_stack([np.cumsum(outputs, axis=0), np.arange(len(y))]) / len(y)
    for depth in _DEPTHS:
        index = sample_rows(u, y, depth)
        index = index[np.isin(stretch[index], stretch[index[free[index]]])]
        fitted = free[index]
        if fitted.sum() - len(set(stretch[index])) < _ROWS_PER_WEIGHT * (depth + 3) * n_y:
            return
        if moves[:depth].max() > _KICK * moves[depth:].max():
            return
        recent = lagged(outputs, index, range(depth + 1))
        table = np.column_stack([values[index], recent, integrals[index]])
        for law, errors in _laws(table, stretch[index], fitted, n_y):
            leftover = np.zeros(len(values))
            leftover[index] = values[index] - np.clip(values[index] - errors, *limits)
            rounding = _rounding_variance(law, values[index], outputs, depth)
            mean, most = _ROUNDING_MARGINS
            yield leftover, law.variance < mean * rounding and np.max(leftover**2) < most * rounding


def _laws(table: Array, stretch: Any, fitted: Any, n_y: int) -> Iterator[tuple[Regression, Array]]:
    """Fits of the first column to the others, without and with the integrals, and their errors."""

    def fit(columns: Array) -> tuple[Regression, Array]:
        law = Regression.of(columns[fitted, 0], columns[fitted, 1:])
        return law, columns[:, 0] - law.offset - columns[:, 1:] @ law.weights

    integrals = n_y + 1
    law, errors = fit(table[:, :-integrals])
    # A law that mostly differentiates is the inverse of a plant that was logged a sample early.
    gains = law.weights.reshape(-1, n_y)
    if np.linalg.norm(gains.sum(axis=0)) > _PROPORTIONAL * np.linalg.norm(gains[0]):
        yield law, errors
    means = pd.DataFrame(table[fitted]).groupby(stretch[fitted]).mean()
    within = table - means.loc[stretch].to_numpy()
    law, errors = fit(within)
    # With no integral, a fresh start for each stretch would absorb moves of the set-point.
    if law.beats(fit(within[:, :-integrals])[0]):
        yield law, errors


def _rounding_variance(law: Regression, inputs: Array, outputs: Array, depth: int) -> Any:
    """What the rounding of the input, and of the outputs through the law, would leave."""
    rows, n_y = outputs.shape
    on_recent, on_integrals = np.split(law.weights, [(depth + 1) * n_y])
    gains = np.sum(on_recent.reshape(-1, n_y) ** 2, axis=0)
    if len(on_integrals):
        gains += on_integrals[:n_y] ** 2 / (6 * rows)  # a random walk, less its mean
    steps = np.array([rounding_step(values) for values in outputs.T])
    return (rounding_step(inputs) ** 2 + gains @ steps**2) / 12 + RESOLUTION**2
