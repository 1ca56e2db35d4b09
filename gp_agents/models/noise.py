"""Splits a model's errors into process noise, sensor noise and drift of its offset."""

import numpy as np

from gp_agents.models.filtering import LEAST_NOISE, run_filter
from gp_agents.models.fitting import Fit
from gp_agents.models.record import Record
from gp_envs.checks import Array

_SHARES = [(1, 1e-4), (1, 0.3), (0.3, 1), (0.05, 1), (1e-2, 1), (1e-3, 1), (1e-4, 1), (1e-6, 1)]
_DRIFTS = [0, 1e-7, 1e-5, 1e-3, 0.03, 1]


def filtered(
    fit: Fit, record: Record, bounds: Array, shares: tuple[float, float, float]
) -> tuple[Array, Array]:
    """One-step errors and their variances, with noises that are shares of the fit's variance."""
    fixed = (fit.form, fit.weights, np.zeros((0, 0, 0)), np.outer(shares, fit.variance), bounds)
    parts = [
        run_filter(*fixed, record.x[run], record.lagged, record.y[run]) for run in record.runs()
    ]
    means, variances = (np.concatenate(part) for part in zip(*parts, strict=True))
    return record.y - means, variances


def estimate_noise(fit: Fit, record: Record, bounds: Array) -> Array:
    """Rows of variances: the likeliest ratios on a grid, scaled so that the 95% band holds."""
    least, best = np.full(len(fit.variance), np.inf), np.tile(fit.variance, (3, 1))
    for shares in _SHARES:
        for drift in _DRIFTS:
            noise = np.outer([*shares, drift], fit.variance)
            errors, variances = filtered(fit, record, bounds, (*shares, drift))
            scores = errors**2 / variances
            scale = scores.mean(axis=0) + LEAST_NOISE
            misfit = len(scores) * np.log(variances * scale).mean(axis=0) + 4 * (drift > 0)
            scale = np.maximum(scale, np.quantile(scores, 0.95, axis=0) / 1.96**2)
            better = misfit < least
            least[better], best[:, better] = misfit[better], (noise * scale)[:, better]
    return best
