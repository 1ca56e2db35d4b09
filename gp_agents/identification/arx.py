"""Linear ARX by least squares: the baseline, and a first guess at the lags."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np

from gp_agents.dynamics.interface import Lags
from gp_agents.dynamics.sensor import LEAST_NOISE
from gp_agents.identification.dataset import MAX_REGRESSORS, SELECTION_ROWS, Dataset
from gp_agents.identification.delays import Scan
from gp_agents.identification.rows import Rows, spread_out
from gp_envs.checks import Array
from gp_envs.spec import MAX_DELAY, MAX_LAGS

LEAST_RESIDUAL = 100 * LEAST_NOISE  # a one-step variance; well above what a filter adds for safety
_ROWS_KEPT = 0.85  # more lags are not worth losing more of the rows than this leaves
_ROWS_PER_REGRESSOR = 8  # with fewer, the criterion is not to be trusted
_MORE_HISTORY = (0, 1, 2, 4, 8)  # rows, beyond the least
_SHORT_DELAY = 8  # one that may be lags in disguise, so that none is tried too
_NEAR_DELAYS = (-6, -4, -3, -2, -1, 1, 2)  # the scan errs late more often than early
_MOST_SMOOTHINGS = 3  # more would lose the differences between lags to rounding
# Orders, as (y_lags, u_lags).
_ARX_ORDERS = tuple(product(range(1, 9), range(9)))
_SIMPLE_ORDERS = ((1, 0), (2, 0), (2, 1), (3, 2))  # ARX spends further lags on filtering noise


def residual_variance(rows: Rows) -> Array:
    """Each output's one-step variance under least squares, corrected for the weights fitted."""
    design = np.column_stack([np.ones(len(rows)), rows.x])
    weights, _, rank, _ = np.linalg.lstsq(design, rows.unknown)
    squares = np.sum((rows.unknown - design @ weights) ** 2, axis=0)
    return squares / max(len(design) - rank, 1) + LEAST_RESIDUAL


def _best_lags(data: Dataset, index: Any, choices: list[Lags]) -> Lags:
    """The choice of least Bayesian information criterion on the same rows."""

    def criterion(lags: Lags) -> float:
        misfit = len(index) * np.log(residual_variance(data.rows(lags, index))).mean()
        return float(misfit + data.width(lags) * np.log(len(index)))

    return min(choices, key=criterion) if len(choices) > 1 else choices[0]


def smoothed_weights(rows: Rows, used: Any, pole: float) -> Array:
    """Each output's offset and slopes, from a regression smoothed as in `delays.scan`."""
    both = np.column_stack([np.ones(len(rows)), rows.x, rows.unknown])
    for _ in range(min(rows.lags.y_lags, _MOST_SMOOTHINGS)):
        both = rows.smoothed(both, pole)
    design, target = np.split(both[used], [1 + rows.x.shape[1]], axis=1)
    return np.linalg.lstsq(design, target)[0].T.ravel()


class GivenLags(NamedTuple):
    """Those that the user fixed, or None for each."""

    y_lags: int | None = None
    u_lags: int | None = None
    delay: int | None = None

    def least(self, data: Dataset) -> Lags:
        """The least that these allow, or an error if the log cannot support even those."""
        lags = Lags.checked(
            1 if self.y_lags is None else self.y_lags, self.u_lags or 0, self.delay or 0
        )
        data.check(lags)
        return lags


def lags_to_try(data: Dataset, scan: Scan, given: GivenLags) -> list[Lags]:
    """Those worth fitting. The last is the best for ARX."""
    smallest, (y_lags, u_lags, delay) = given.least(data), given
    least = smallest._replace(delay=max(scan.delays)).history
    fewest_rows = _ROWS_KEPT * len(data.usable(least))
    reaches = least + np.array([*_MORE_HISTORY, scan.spread + 1])
    reach = int(max(each for each in reaches if len(data.usable(each)) >= fewest_rows))
    index = spread_out(data.usable(reach), SELECTION_ROWS)
    # A disturbance has a lag of its own, which takes a further pole, and a zero to hide it from u.
    step_test = Lags(2 + data.n_d, 2 * data.n_d, 0)
    widest = min(data.width(step_test), MAX_REGRESSORS) if data.few_moves else MAX_REGRESSORS
    widest = min(widest, len(index) // _ROWS_PER_REGRESSOR)

    def allowed(orders: Any, delays: Any) -> list[Lags]:
        wanted = (
            Lags.with_delays(y_lags or outputs, inputs if u_lags is None else u_lags, late)
            for (outputs, inputs), late in product(
                orders, delays if delay is None else [scan.delays]
            )
        )
        fitting = (lags for lags in wanted if lags.history <= reach and data.width(lags) <= widest)
        return list(dict.fromkeys(fitting)) or [smallest]

    def shifted(by: int) -> tuple[int, ...]:
        return tuple(int(np.clip(late + by, 0, MAX_DELAY)) for late in scan.delays)

    # With no input lags, the scan lands on the strongest of them, which may be a sample or two in.
    none = (0,) * data.n_u
    earlier = map(shifted, (-2, -1, 0))
    linear = _best_lags(data, index, allowed(_ARX_ORDERS, [none, *earlier]))
    simple = allowed(_SIMPLE_ORDERS, sorted({linear.delays(data.n_u), scan.delays}))
    simple += allowed(_SIMPLE_ORDERS, [none]) if max(scan.delays) <= _SHORT_DELAY else []
    if 0 < scan.spread < MAX_LAGS:  # input lags then hold the later outputs' dead times
        simple += allowed([(1, scan.spread), (2, scan.spread + 1)], [scan.delays])
    if data.few_moves:  # so few can hardly tell a lag from a delay
        simple += allowed(_SIMPLE_ORDERS, map(shifted, _NEAR_DELAYS))
    return [*(lags for lags in dict.fromkeys(simple) if lags != linear), linear]
