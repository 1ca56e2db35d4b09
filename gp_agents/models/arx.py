"""Linear ARX by least squares: the baseline, and a first guess at lags and delay."""

from typing import Any

import numpy as np

from gp_agents.models.equation import Lags
from gp_agents.models.filtering import LEAST_NOISE
from gp_agents.models.record import Record
from gp_envs.checks import Array


def residual_variance(record: Record) -> Array:
    """Each output's one-step variance under least squares, corrected for the weights fitted."""
    design = np.column_stack([np.ones(len(record.x)), record.x])
    weights, _, rank, _ = np.linalg.lstsq(design, record.y)
    squares = np.sum((record.y - design @ weights) ** 2, axis=0)
    return squares / max(len(design) - rank, 1) + 100 * LEAST_NOISE


def best_lags(u: Array, y: Array, rows: Any, choices: list[Lags]) -> Lags:
    """The choice of least Bayesian information criterion on the same rows."""

    def criterion(lags: Lags) -> float:
        record = Record.of(u, y, lags, rows)
        misfit = len(rows) * np.log(residual_variance(record)).mean()
        return float(misfit + record.x.shape[1] * np.log(len(rows)))

    return min(choices, key=criterion)
