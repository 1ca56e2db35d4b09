"""A Gaussian process in one variable z, held as a cubic spline, so that a value costs four terms.

The prior is on the curve's second derivative, which is the sum of a smooth process and of white
noise. Each has an amplitude that is learnt, so one prior serves a spring and a kink. The data lie
in [-1, 1]. Beyond, the smooth part keeps the curvature of the edge as far as `REACH`, and from
there on the curve is straight.
"""

from typing import Any

import numpy as np

from gp_agents.arrays import clipped
from gp_envs.checks import Array
from gp_envs.jit import inner

REACH = 1.5
_CELLS, _WAVES = 36, 6  # between -REACH and REACH; cosines that make up the smooth process
_CELL = 2 * REACH / _CELLS
KNOTS = _CELL * np.arange(-1, _CELLS + 2) - REACH


def _shapes() -> tuple[Array, Any]:
    """The spline's coefficients for each weight, and its group: slope, smooth or rough."""
    bends = KNOTS[1:-1]
    inside, waves = np.abs(bends) < 1 - _CELL / 2, np.arange(_WAVES)
    # Brownian motion is a sum of cosines whose sizes fall as their frequencies rise.
    phases = np.outer(np.clip(bends, -1, 1) + 1, waves) * np.pi / 2
    smooth = 4 * np.cos(phases) / np.maximum(waves, 1)
    rough = 4 * np.eye(len(bends))[:, inside] / np.sqrt(_CELL)
    curvatures = np.vstack([np.zeros((2, _WAVES + inside.sum())), np.hstack([smooth, rough])])
    curved = _CELL**2 * curvatures.cumsum(axis=0).cumsum(axis=0)
    lines, seen = np.vander(KNOTS, 2), np.abs(KNOTS) <= 1 + _CELL / 2
    curved -= lines @ np.linalg.lstsq(lines[seen], curved[seen])[0]
    return np.column_stack([KNOTS, curved]), np.repeat([0, 1, 2], [1, _WAVES, inside.sum()])


SHAPES, GROUPS = _shapes()
N_GROUPS = 3


@inner
def locate(z: float, values: Array, slopes: Array) -> int:
    """Write the four B-splines that are alive at z, and their slopes. Return the first's index."""
    within = clipped(z, -REACH, REACH)
    position = (within + REACH) / _CELL
    first = min(max(int(position), 0), _CELLS - 1)
    t = position - first
    s = 1 - t
    values[0], slopes[0] = s * s * s / 6, -s * s / (2 * _CELL)
    values[1], slopes[1] = 2 / 3 - t * t * (1 - t / 2), t * (1.5 * t - 2) / _CELL
    values[2], slopes[2] = 2 / 3 - s * s * (1 - s / 2), s * (2 - 1.5 * s) / _CELL
    values[3], slopes[3] = t * t * t / 6, t * t / (2 * _CELL)
    for i in range(4):
        values[i] += slopes[i] * (z - within)
    return first
