"""jax-sysid within a budget of time: the residual network of its README, from a linear fit.

Orders and seeds are tried on the first three quarters of the training record, and judged by their
free runs on the last. The best is then trained further on all of it.
"""

from collections.abc import Callable
from copy import deepcopy
from itertools import count, cycle
from time import process_time
from typing import Any

import jax
import numpy as np
from jax_sysid.models import LinearModel, Model
from public_logs import Record, rmse

from gp_envs.checks import Array

_ORDERS, _NEURONS = (4, 2, 6), 8
_MOST_ROWS = 10_000  # on longer logs, the budget is better spent on more iterations
_TIMED_ROWS = 3_000_000  # rows times evaluations: enough to stand out from compiling
_CHOOSING = 0.6  # of the budget
_LINEAR_SHARE = 0.5  # of the network's evaluations, and each is several times cheaper
_ADAM_SHARE, _MOST_EVALUATIONS = 0.25, 4000  # the README's examples take about half as many
_PENALTY = 1e-4  # the README's, for 1,000 rows; longer logs need much less


def _next_state(x: Any, u: Any, params: Any) -> Any:
    a, b, _, from_x, from_u, bias, to_x, offset, *_ = params
    return a @ x + b @ u + to_x @ jax.nn.sigmoid(from_x @ x + from_u @ u + bias) + offset


def _output(x: Any, u: Any, params: Any) -> Any:
    _, _, c, *_, from_x, bias, to_y, offset = params
    return c @ x + to_y @ jax.nn.sigmoid(from_x @ x + bias) + offset


def _network(linear: Any, record: Record, seed: int) -> Any:
    """It starts close to the linear model, with that model's states scaled to unit spread."""
    (a, b, c, _), rng = linear.ssdata(), np.random.default_rng(seed)
    spread = np.std(linear.predict(linear.x0, record.u)[1], axis=0) + 1e-6
    (n_x, n_u), n_y = b.shape, len(c)

    def normal(size: float, *shape: int) -> Array:
        return size * rng.standard_normal(shape)

    weights = [a * spread / spread[:, None], b / spread[:, None], c * spread]
    weights += [normal(0.5, _NEURONS, n_x), normal(0.5, _NEURONS, n_u), normal(0.5, _NEURONS)]
    weights += [normal(1e-4, n_x, _NEURONS), np.zeros(n_x)]
    weights += [normal(0.5, _NEURONS, n_x), normal(0.5, _NEURONS)]
    weights += [normal(1e-2, n_y, _NEURONS), np.zeros(n_y)]
    model = Model(n_x, n_y, n_u, state_fcn=jax.jit(_next_state), output_fcn=jax.jit(_output))
    model.init(params=weights, x0=np.asarray(linear.x0) / spread)
    return model


def _trained(model: Any, record: Record, evaluations: float, adam_share: float = 0.0) -> Any:
    penalty = _PENALTY * min(1000 / len(record.y), 1) ** 2
    evaluations = np.clip(evaluations, 4, _MOST_EVALUATIONS)
    adam = int(adam_share * evaluations)
    model.loss(rho_x0=penalty, rho_th=penalty)
    model.optimization(adam_epochs=adam, lbfgs_epochs=int(evaluations) - adam, iprint=-1)
    model.fit(record.y, record.u)
    return model


def _linear(order: int, record: Record, seed: int) -> Any:
    return LinearModel(order, record.y.shape[1], record.u.shape[1], seed=seed)


def _free_run(model: Any, u: Array, y_start: Array) -> Array:
    options = {"RTS_epochs": 3, "LBFGS_refinement": True, "LBFGS_rho_x0": _PENALTY**1.5}
    first = model.learn_x0(u[: len(y_start)], y_start, verbosity=False, **options)
    return np.asarray(model.predict(first, u)[0])


class JaxSysid:
    """Making one times the library on this log, so that `fit` can keep to the budget."""

    def __init__(self, train: Record, given: int, budget: float) -> None:
        self._train, self._given, self._budget = train, given, budget
        first, last = train.split(given)
        self._first, self._last = first.rows(0, _MOST_ROWS), last.rows(0, _MOST_ROWS)
        linear = _trained(_linear(_ORDERS[0], train, 0), self._first, 0)

        def seconds(evaluations: int) -> float:
            start = process_time()
            _trained(_network(linear, self._first, 0), self._first, evaluations)
            return process_time() - start

        many = min(_TIMED_ROWS // len(self._first.y), _MOST_EVALUATIONS // 2)
        _, self._compiling, longer = seconds(10), seconds(10), seconds(many)
        start = process_time()
        self._error(_trained(_network(linear, self._first, 0), self._first, 10))
        self._judging = process_time() - start - self._compiling
        self._per_row = max(longer - self._compiling, 1e-2) / (many - 10) / len(self._first.y)

    def _affordable(self, seconds: float, record: Record) -> float:
        return (seconds - self._compiling) / (self._per_row * len(record.y))

    def _error(self, model: Any) -> float:
        last, given = self._last, self._given
        return rmse(_free_run(model, last.u, last.y[:given]), last, given)

    def fit(self) -> Callable[[Array, Array], Array]:
        start, first, tried = process_time(), self._first, []
        each = _CHOOSING * self._budget / len(_ORDERS)
        for seed, order in zip(count(), cycle(_ORDERS), strict=False):
            evaluations = self._affordable(each - self._compiling - 2 * self._judging, first)
            linear = _trained(_linear(order, first, seed), first, _LINEAR_SHARE * evaluations)
            network = _trained(_network(linear, first, seed), first, evaluations, _ADAM_SHARE)
            tried += [(self._error(model), model) for model in (linear, network)]
            every_order = seed + 1 >= len(_ORDERS)
            if every_order and process_time() - start > _CHOOSING * self._budget:
                break
        error, best = min(tried, key=lambda trial: trial[0])
        whole = self._train.rows(0, 3 * _MOST_ROWS)
        left = self._budget - self._judging - (process_time() - start)
        final = _trained(deepcopy(best), whole, self._affordable(left, whole))
        best = final if self._error(final) <= error else best
        return lambda u, y_start: _free_run(best, u, y_start)
