"""The likeliest values of an output's missing readings, under a linear model of the log.

A straight line is far off where a plant is quick. The model's one-step errors in and just after a
gap are linear in the missing values, so least squares on them corrects the line.
"""

from typing import Any

import numpy as np
from scipy.linalg import convolution_matrix

from gp_agents.identification.checks.glitches import spans
from gp_agents.identification.checks.regression import Past, Regression, lagged, sample_rows
from gp_envs.checks import Array

_ORDER = 4
_LEAST_ROWS = 30  # with fewer, the straight line is the safer guess


def corrections(u: Array, values: Array, guessed: Any) -> Array:
    """What to add to an output in the rows that are `guessed`, and 0 in the others."""
    index = sample_rows(u, np.where(guessed, np.nan, values)[:, None], _ORDER)
    if len(index) < _LEAST_ROWS * u.shape[1] or not guessed.any():
        return np.zeros(len(values))
    values, lags = values - np.nanmean(values), range(1, _ORDER + 1)
    spread = np.nanstd(values) / np.maximum(np.nanstd(u, axis=0), 1e-300)
    inputs = Past((u - np.nanmean(u, axis=0)) * spread, len(index), u.shape[1])

    def regressors(rows: Any) -> Array:
        return np.hstack([lagged(values, rows, lags), inputs.before(rows)])

    fit, change = Regression.of(values[index], regressors(index)), np.zeros(len(values))
    for gap in spans(guessed):
        rows = np.arange(gap.start, min(gap.stop + _ORDER, len(values)))
        errors = values[rows] - fit.offset - regressors(rows) @ fit.weights
        effects = convolution_matrix(np.append(1, -fit.weights[:_ORDER]), gap.stop - gap.start)
        if gap.start >= _ORDER and np.isfinite(errors).all():
            change[gap] = -np.linalg.lstsq(effects[: len(rows)], errors)[0]
            values[gap] += change[gap]
    return change
