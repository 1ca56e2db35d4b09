"""Finds the levels beyond which a sensor reads no further.

A reading that stays at its extreme is either a sensor at its limit or a plant that has settled,
seen through rounding. What tells them apart is the arrival: a plant that settles slows down and
shows every value on the way, while a clipped signal runs into the limit.
"""

import numpy as np

from gp_agents.arrays import Records
from gp_agents.dynamics.sensor import sensors_with
from gp_envs.checks import Array

# With fewer visits or rows, an extreme that repeats is chance, and does no harm to a fit.
_LEAST_VISITS, _LEAST_ROWS, _LEAST_SHARE = 2, 10, 0.02
_NEAR = 0.05  # of a half-range: noise on a plateau fills this band more than it does the extreme
_FINEST_STEP = 1e-3  # of a half-range; closer than this, an unrounded signal has arrived
_APPROACH = 4.0  # steps of the sensor: nearer in, rounding hides how fast the output moves


def sensor_limits(u: Array, y: Array) -> Records:
    """Noise-free sensors with the floors and ceilings that a scaled log shows."""
    sensors = sensors_with(np.zeros(y.shape[1]))
    for sensor, values in zip(sensors, y.T, strict=True):
        if _has_ceiling(u, -values):
            sensor["floor"] = np.nanmin(values)
        if _has_ceiling(u, values):
            sensor["ceiling"] = np.nanmax(values)
    return sensors


def _has_ceiling(u: Array, values: Array) -> bool:
    gaps = np.nanmax(values) - values
    at, near = gaps == 0, (gaps > 0) & (gaps < _NEAR)
    arrivals, stays = np.flatnonzero(at[1:] & ~at[:-1]) + 1, at[1:] & at[:-1]
    enough_rows = max(_LEAST_ROWS, _LEAST_SHARE * len(at), near.sum())
    if len(arrivals) < _LEAST_VISITS or at.sum() < enough_rows:
        return False
    if not np.any(np.abs(np.diff(u, axis=0))[stays] > 0):  # no input ever tried to move it
        return False
    step = max(np.diff(np.unique(values[~np.isnan(values)])).min(), _FINEST_STEP)
    shortfalls = [_shortfall(gaps[:arrival], step) for arrival in arrivals]
    known = [shortfall for shortfall in shortfalls if shortfall is not None]
    return len(known) >= _LEAST_VISITS and bool(np.median(known) > step)


def _shortfall(gaps: Array, step: float) -> float | None:
    """How far from the level an output that was settling on it would be, a sample after these gaps.

    Such an output closes the gap by the same ratio in equal times. The ratio is measured up to when
    the output was last a few steps away; None if it was not then on its way from further off.
    """
    back = 1
    while 2 * back <= len(gaps) and 0 < gaps[-back] < _APPROACH * step:
        back += 1
    if 2 * back > len(gaps):
        return None
    window = gaps[len(gaps) - 2 * back : len(gaps) - back + 1]
    later = window[-1]
    if not 0 < later < window.max() - step:
        return None
    # The window may begin while the output was still at rest, which says nothing of its pace.
    set_out = np.flatnonzero(window >= window.max() - step)[-1]
    return float(later * (later / window[set_out]) ** (back / (back - set_out)))
