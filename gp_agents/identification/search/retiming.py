"""Finds the dead times of a log with measured disturbances again, by the fit of a free run.

The scan gives all inputs the same poles, and one term each. A disturbance has a lag of its own, for
which the scan can only make up with a wrong delay. Here a model with a pole to spare for each is
fitted at delays that close in on the best: strides to either side, halved when neither helps.
"""

from functools import cache

import numpy as np

from gp_agents.dynamics.interface import Lags
from gp_agents.identification.arx import GivenLags
from gp_agents.identification.dataset import MAX_REGRESSORS, Dataset
from gp_agents.identification.delays import Scan
from gp_agents.identification.fitting import ITERATIONS, FreeRun
from gp_agents.identification.rows import spread_out
from gp_agents.identification.search.candidates import best_guess, linear_fit
from gp_envs.spec import MAX_DELAY

_LATER = 24  # samples by which the scan may fall short
_ROWS_KEPT, _MOST_ROWS = 0.75, 2000  # a longer delay is not worth more of the log; bounds the time
_ROWS_PER_REGRESSOR = 8
_MOST_POLES = 4
_FIRST_STRIDE, _PASSES = 8, 2  # samples; over the disturbances, each judged given the others
_CHANCE = 4.0  # in twice the log likelihood: a delay must gain more than this


def retimed(data: Dataset, scan: Scan, given: GivenLags) -> list[Lags]:
    """Further lags that are worth fitting; none if there is no disturbance, or too short a log."""
    poles, reach = min(2 + data.n_d, _MOST_POLES), min(max(scan.delays) + _LATER, MAX_DELAY)

    def lags_with(delays: tuple[int, ...], poles: int = poles) -> Lags:
        u_lags = poles - 1 if given.u_lags is None else given.u_lags
        return Lags.with_delays(given.y_lags or poles, u_lags, delays)

    if not data.n_d:
        return []
    usable = data.usable(lags_with((reach,)).history)
    widest = min(len(usable) // _ROWS_PER_REGRESSOR, MAX_REGRESSORS)
    if len(usable) < _ROWS_KEPT * len(data.usable(1)) or data.width(lags_with((0,))) > widest:
        return []
    index = spread_out(usable, _MOST_ROWS, stretches=1)

    @cache
    def misfit(delays: tuple[int, ...]) -> float:
        rows = data.rows(lags_with(delays), index)
        run = best_guess(FreeRun, FreeRun(linear_fit(data, rows), data, rows, rows.all), scan.pole)
        run.solve(2, ITERATIONS)
        return len(index) * float(np.nan_to_num(run.misfit(), nan=np.inf))

    best = scan.delays
    for j in [*range(data.planned, data.n_u)] * _PASSES:
        stride = _FIRST_STRIDE
        while stride:
            either = np.clip([best[j] - stride, best[j] + stride], 0, reach).tolist()
            other = min(((*best[:j], delay, *best[j + 1 :]) for delay in either), key=misfit)
            if misfit(other) < misfit(best) - _CHANCE:
                best = other
            else:
                stride //= 2
    # The scan is often a sample late for the planned inputs, which further lags cannot undo.
    early = [max(delay - (given.delay is None), 0) for delay in best[: data.planned]]
    found = lags_with(best, poles - 1), lags_with(best), lags_with((*early, *best[data.planned :]))
    return list(dict.fromkeys(found))
