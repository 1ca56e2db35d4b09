"""SysIdentPy within a budget of time: polynomial NARX by FROLS, as in its benchmark tutorials.

Degrees, lags and numbers of terms are tried on the first three quarters of the training record,
cheapest first, and judged by their free runs on the last. The best is then fitted to all of it.
The library models one output, so each has a model of its own.
"""

from collections.abc import Callable
from itertools import product
from math import comb
from time import process_time
from typing import Any, NamedTuple

import numpy as np
from public_logs import Record, rmse
from sysidentpy.basis_function import Polynomial
from sysidentpy.model_structure_selection import FROLS
from sysidentpy.parameter_estimation import LeastSquares

from gp_envs.checks import Array

_DEGREES, _LAGS, _TERMS = (1, 2, 3), (1, 2, 3, 5, 7, 10, 14, 20), (5, 10, 20, 35, 50)
_MOST_CANDIDATES = 2000  # terms to choose from; more take gigabytes
_ROWS_TO_FIT, _ROWS_TO_JUDGE = 20_000, 5000  # while choosing
_CHOOSING = 0.8  # of the budget
_WORSE = 2.0  # a final fit that runs this much worse than the chosen one is discarded


class Structure(NamedTuple):
    degree: int
    lags: int
    terms: int


def _structures(n_u: int, given: int) -> list[Structure]:
    costs = {}
    for degree, lags, terms in product(_DEGREES, _LAGS, _TERMS):
        candidates = comb((n_u + 1) * lags + degree, degree)
        if lags <= given and candidates <= _MOST_CANDIDATES:
            terms = min(terms, candidates)
            costs[Structure(degree, lags, terms)] = candidates * terms
    return sorted(costs, key=costs.__getitem__)


def _fitted(structure: Structure, record: Record) -> Any:
    n_u, lags = record.u.shape[1], structure.lags
    model = FROLS(
        ylag=lags,
        xlag=lags if n_u == 1 else [list(range(1, lags + 1))] * n_u,
        order_selection=False,
        n_terms=structure.terms,
        basis_function=Polynomial(degree=structure.degree),
        estimator=LeastSquares(unbiased=False),
    )
    return model.fit(X=record.u, y=record.y)


def _free_run(model: Any, u: Array, y_start: Array) -> Array:
    start = len(y_start) - model.max_lag
    with np.errstate(all="ignore"):
        return np.vstack([y_start[:start], model.predict(X=u[start:], y=y_start[start:])])


class SysIdentPy:
    def __init__(self, train: Record, given: int, budget: float) -> None:
        self._train, self._given, self._budget = train, given, budget / train.y.shape[1]

    def fit(self) -> Callable[[Array, Array], Array]:
        models = [self._best(Record(self._train.u, y[:, None])) for y in self._train.y.T]
        return lambda u, y_start: np.hstack(
            [_free_run(model, u, y_start[:, [j]]) for j, model in enumerate(models)]
        )

    def _best(self, train: Record) -> Any:
        start, given, tried = process_time(), self._given, {}
        first, last = train.split(given)
        first, last = first.rows(-_ROWS_TO_FIT, None), last.rows(0, _ROWS_TO_JUDGE)

        def error(model: Any) -> float:
            return rmse(_free_run(model, last.u, last.y[:given]), last, given)

        for structure in _structures(train.u.shape[1], given):
            model = _fitted(structure, first)
            tried[structure] = error(model), model
            if process_time() - start > _CHOOSING * self._budget:
                break
        structure, (least, best) = min(tried.items(), key=lambda trial: trial[1][0])
        final = _fitted(structure, train)
        return final if error(final) < _WORSE * least else best
