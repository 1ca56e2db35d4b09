"""Adaptive Dormand-Prince 5(4) integration for the compiled plants."""

from collections.abc import Callable

import numpy as np

from gp_envs.checks import Array
from gp_envs.jit import inlined

_STAGES = np.array(
    [
        [0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
    ]
)
_ERROR = np.array([71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40])
_RELATIVE, _ABSOLUTE = 1e-8, 1e-11
_MAX_SUBSTEPS = 100_000


@inlined
def integrate(
    rates: Callable[[Array, Array, Array, Array], None], x: Array, u: Array, p: Array, dt: float
) -> None:
    """Advance each row of `x` by `dt` under `rates(x, u, p, out)`; NaN where that fails."""
    size = x.shape[1]
    slopes, trial, slope = np.zeros((7, size)), np.empty(size), np.zeros(size)
    for lane in range(len(x)):
        inputs, parameters = u[lane], p[lane]
        left, step = dt, dt
        for _ in range(_MAX_SUBSTEPS):
            step = min(step, left)
            for stage in range(7):
                for i in range(size):
                    change = 0.0
                    for earlier in range(stage):
                        change += _STAGES[stage, earlier] * slopes[earlier, i]
                    trial[i] = x[lane, i] + step * change
                rates(trial, inputs, parameters, slope)
                for i in range(size):
                    slopes[stage, i] = slope[i]
            excess = 1e-10
            for i in range(size):
                error = 0.0
                for stage in range(7):
                    error += _ERROR[stage] * slopes[stage, i]
                excess += abs(step * error) / (_ABSOLUTE + _RELATIVE * abs(x[lane, i]))
            if excess <= 1:
                for i in range(size):
                    x[lane, i] = trial[i]
                left -= step
            step *= min(5.0, 0.8 * excess**-0.2) if excess < 1e4 else 0.1
            if left <= 0 or step < 1e-14 * dt:
                break
        if left > 0:
            for i in range(size):
                x[lane, i] = np.nan
