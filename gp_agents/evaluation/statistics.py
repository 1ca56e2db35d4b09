"""Estimates with bootstrap intervals. A failed run enters as an infinite error."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

from gp_envs.checks import Array

Statistic = Callable[[Array], Any]  # reduces the last axis
_REPLICATES = 2000
_BATCH = 2_000_000  # resampled values held at once


def mean(values: Array) -> Any:
    return values.mean(axis=-1)


def interquartile_mean(values: Array) -> Any:
    """The mean of the middle half."""
    cut = values.shape[-1] // 4
    return np.sort(values, axis=-1)[..., cut : values.shape[-1] - cut].mean(axis=-1)


def bootstrap(values: Any, groups: Any = None, statistic: Statistic = mean) -> Array:
    """Replicates of the statistic, resampling groups (training seeds), then runs within each."""
    values, rng = np.asarray(values, dtype=np.float64), np.random.default_rng(0)
    groups = np.zeros(len(values)) if groups is None else np.asarray(groups)
    values = values[np.argsort(groups, kind="stable")]
    sizes = np.unique(groups, return_counts=True)[1]
    starts, each = np.cumsum(sizes) - sizes, round(sizes.mean())
    batch, replicates = min(max(_BATCH // len(values), 1), _REPLICATES), []
    for _ in range(0, _REPLICATES, batch):
        chosen = rng.integers(len(sizes), size=(batch, len(sizes), 1))
        within = (rng.random((batch, len(sizes), each)) * sizes[chosen]).astype(int)
        replicates.append(statistic(values[(starts[chosen] + within).reshape(batch, -1)]))
    return np.concatenate(replicates)


def interval(values: Any, groups: Any = None, statistic: Statistic = mean) -> tuple[float, ...]:
    """The estimate, and the ends of its 95% interval.

    A percentile interval is too narrow with few groups, so it is widened as Student's t would be.
    """
    values = np.asarray(values, dtype=np.float64)
    estimate = float(statistic(values))
    units = len(values) if groups is None or len(set(groups)) == 1 else len(set(groups))
    if units < 2 or np.isnan(estimate):
        return estimate, np.nan, np.nan
    ends = np.quantile(bootstrap(values, groups, statistic), [0.025, 0.975], method="nearest")
    if np.isfinite(estimate):
        widening = stdtrit(units - 1, 0.975) / ndtri(0.975) * np.sqrt(units / (units - 1))
        ends = np.clip(estimate + widening * (ends - estimate), values.min(), values.max())
    return estimate, float(ends[0]), float(ends[1])


def wins(errors: Any, rivals: Any) -> Array:
    """Run by run: 1 where the error is below the rival's, a half on a tie, else 0."""
    return np.less(errors, rivals) + 0.5 * np.equal(errors, rivals)
