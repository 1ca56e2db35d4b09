"""Linear ARX by least squares: the baseline, and a first guess at the lags and the delay."""

from itertools import product
from typing import Any

import numpy as np

from gp_agents.dynamics.interface import Lags
from gp_agents.dynamics.sensor import LEAST_NOISE
from gp_agents.identification.dataset import MAX_REGRESSORS, SELECTION_ROWS, Dataset
from gp_agents.identification.rows import Rows, spread_out
from gp_envs.checks import Array

LEAST_RESIDUAL = 100 * LEAST_NOISE  # a one-step variance; well above what a filter adds for safety
_LONGEST_SCAN = 50  # samples of delay tried when none is given
_ROWS_KEPT = 0.85  # a longer scan is not worth losing more of the rows than this leaves
_ROWS_PER_REGRESSOR = 8  # with fewer, the criterion is not to be trusted
# Orders, as (y_lags, u_lags).
_SCAN_ORDERS = ((1, 0), (2, 0), (3, 0))  # input lags would hide a delay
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


def _longest_history(data: Dataset, least: int) -> int:
    """How far back the scan may look. Each gap in the log costs that many rows."""
    history, fewest_rows = least, _ROWS_KEPT * len(data.usable(least))
    while history < least + _LONGEST_SCAN and len(data.usable(2 * history)) > fewest_rows:
        history *= 2
    return history


def lags_to_try(
    data: Dataset, y_lags: int | None, u_lags: int | None, delay: int | None
) -> list[Lags]:
    """Those worth fitting, given those that the user fixed. The last is the best for ARX."""
    smallest = Lags.checked(1 if y_lags is None else y_lags, u_lags or 0, delay or 0)
    data.check(smallest)
    reach = _longest_history(data, smallest.history)
    index = spread_out(data.usable(reach), SELECTION_ROWS)
    widest = data.width(Lags(2, 0, 0)) if data.few_moves else MAX_REGRESSORS
    widest = min(widest, len(index) // _ROWS_PER_REGRESSOR)

    def allowed(orders: Any, delays: Any) -> list[Lags]:
        wanted = (
            Lags(y_lags or outputs, inputs if u_lags is None else u_lags, late)
            for (outputs, inputs), late in product(orders, delays if delay is None else [delay])
        )
        fitting = (lags for lags in wanted if lags.history <= reach and data.width(lags) <= widest)
        return list(dict.fromkeys(fitting)) or [smallest]

    late = _best_lags(data, index, allowed(_SCAN_ORDERS, range(reach))).delay
    # With no input lags, the scan lands on the strongest of them, which may be a sample or two in.
    delays = sorted({0, max(late - 2, 0), max(late - 1, 0), late})
    linear = _best_lags(data, index, allowed(_ARX_ORDERS, delays))
    simple = allowed(_SIMPLE_ORDERS, sorted({0, linear.delay, late}))
    return [*(lags for lags in simple if lags != linear), linear]
