"""Finds each input's dead time, and how slowly the noise lets the plant be seen.

For each output, models of first to third order with one term an input are tried at every delay.
Plain least squares mistakes sensor noise for dynamics, and more so the finer the sampling. So both
sides of the regression are also smoothed, over a range of time constants. That is the same as
giving the noise a moving average, so the residuals stay one-step errors, which compare fairly, and
hold under feedback.
"""

from typing import Any, NamedTuple

import numpy as np

from gp_agents.dynamics.interface import Lags
from gp_agents.dynamics.sensor import LEAST_NOISE
from gp_agents.identification.dataset import Dataset
from gp_agents.identification.rows import Rows, spread_out, thinned
from gp_envs.checks import Array
from gp_envs.spec import MAX_DELAY

_ORDERS, _PASSES = 3, 4
_LEEWAY = 10  # samples by which a first scan may fall short
_SMOOTHED_ROWS, _REGRESSED_ROWS = 25_000, 2000  # bound the memory, and the time
_LONGEST_SHARE = 0.4  # of a run: a longer delay leaves too little of it to fit
_PACE_STEP, _SLOWEST_SHARE = 3.0, 0.25  # between the time constants tried; of a run
_CHANCE = 2.0  # the best of n useless delays gains about this times log(n), in twice the likelihood


class Scan(NamedTuple):
    """Each input's delay, and the pole of the smoothing that suited the log best.

    `spread` is the most by which an input reaches one output later than another.
    """

    delays: tuple[int, ...]
    pole: float
    spread: int = 0


class _Found(NamedTuple):
    criterion: float
    delays: Any  # -1 for an input that has no effect
    pole: float


def _squares(fixed: Array, choices: Array, target: Array) -> tuple[Array, float]:
    """The mean squared residual with each of the `choices` added, and with none."""
    basis = np.linalg.qr(fixed)[0]
    own, left = (values - basis @ (basis.T @ values) for values in (choices, target))
    sizes = np.einsum("rd,rd->d", own, own) + LEAST_NOISE
    total = left @ left + LEAST_NOISE * len(left)
    return np.maximum(total - (left @ own) ** 2 / sizes, LEAST_NOISE) / len(left), total / len(left)


def _best_delays(past: Array, inputs: list[Array], target: Array, pole: float) -> _Found:
    """One input at a time, several times over, since each is judged given the others."""
    count = len(target)
    delays, price = np.full(len(inputs), -1), np.log(count) / count
    for i in list(range(len(inputs))) * (_PASSES if len(inputs) > 1 else 1):
        reach = inputs[i].shape[1]
        search_price = _CHANCE * np.log(reach) / count * (np.arange(reach) > 0)
        others = [inputs[j][:, d] for j, d in enumerate(delays) if j != i and d >= 0]
        each, none = _squares(np.column_stack([past, *others]), inputs[i], target)
        criteria = np.append(np.log(each) + price + search_price, np.log(none))
        delays[i] = criteria.argmin() if criteria.argmin() < reach else -1
    return _Found(criteria.min() + price * (past.shape[1] + len(others) + (pole > 0)), delays, pole)


def _held_before(u: Array) -> Array:
    """Where an input is not known, it is taken to have been what it next is."""
    following = np.where(np.isnan(u), len(u) - 1, np.arange(len(u)))
    return u[np.minimum.accumulate(following[::-1])[::-1]]


def scan(data: Dataset, delay: int | None) -> Scan:
    """With a given `delay`, only the smoothing is sought, and any disturbance's dead time."""
    first = _scan(data, delay, _ORDERS, MAX_DELAY)
    # The inputs before a run are not known, which blurs a long delay. So it is sought again without
    # the rows that they act on.
    history = max(first.delays) + first.spread + _LEEWAY
    if delay is None and max(first.delays) > _LEEWAY and len(data.usable(history)) > history:
        return _scan(data, None, history + 1, min(history, MAX_DELAY))
    return first


def _scan(data: Dataset, delay: int | None, history: int, most: int) -> Scan:
    index = spread_out(data.usable(history), _SMOOTHED_ROWS // data.n_u, stretches=2)
    if not len(index):
        return Scan((delay or 0,) * data.n_u, 0.0)
    rows = Rows.of(data.u, data.y, Lags(_ORDERS, 0, 0), index)
    longest = max(stretch.stop - stretch.start for stretch in rows.stretches())
    every = np.arange(min(int(_LONGEST_SHARE * longest) + history, most) + 1)
    tried = [every if delay is None else [delay]] * data.planned + [every] * data.n_d
    acting = [np.maximum(index[:, None] - 1 - own, 0) for own in tried]
    past = np.column_stack([np.ones(len(rows)), rows.x[:, : _ORDERS * data.n_y]])
    plain = [rows.y, past, *(_held_before(u)[at] for u, at in zip(data.u.T, acting, strict=True))]

    paces = _PACE_STEP ** np.arange(np.log(_SLOWEST_SHARE * longest) / np.log(_PACE_STEP))
    kept, found = thinned(len(rows), _REGRESSED_ROWS), []
    for pole in 0.0, *np.exp(-1 / paces):
        columns = plain
        for order in range(1, _ORDERS + 1):
            columns = [rows.smoothed(part, pole) for part in columns] if pole else plain
            y, past, *inputs = (part[kept] for part in columns)
            own = past[:, : 1 + order * data.n_y]
            found.append([_best_delays(own, inputs, target, pole) for target in y.T])
    best = [min(each, key=lambda one: one.criterion) for each in zip(*found, strict=True)]
    # An input is as early as its effect on any output.
    by_input = np.array([one.delays for one in best]).T
    earliest = (min(each[each >= 0], default=0) for each in by_input)
    delays = tuple(int(own[i]) for own, i in zip(tried, earliest, strict=True))
    spread = max(int(np.ptp(each[each >= 0])) if each.max() >= 0 else 0 for each in by_input)
    return Scan(delays, float(np.median([one.pole for one in best])), spread)
