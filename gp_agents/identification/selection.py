"""Chooses among candidate models by cross-validation.

Cheap candidates go first, and only the leading lags get the costly ones: linear models on one-step
and on free-run error, GPs on one-step error, GPs on free-run error, and last a GP whose kernel is
learnt on the free run.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from gp_agents.dynamics.interface import Lags
from gp_agents.dynamics.sensor import LEAST_NOISE
from gp_agents.gp.families import KernelChoice
from gp_agents.identification.candidates import Candidate, Score, score
from gp_agents.identification.dataset import Dataset
from gp_agents.identification.rows import Rows

_FOLDS, _BLOCKS_PER_FOLD = 3, 3  # so that each fold holds out some of every part of the log
_LAST_SHARE = 0.25  # of a step test, held out whole
_LEADERS = 2  # the choices of lags that get each kind of free-run GP; more never won
_SHORT, _LONG = 0.45, 2.5  # lengths of broad kernels: one to fit with, one to learn a kernel from
# Margins, in the logarithm of a squared error.
_DOUBT = 0.7  # on a log of a few steps, ARX stands unless its error is halved
_FLATTERY = 0.25  # held-out rows lie among fitted ones, which flatters a kernel that is too rough
_CLEARLY = 0.5  # by which filtering the lags must hurt, to show that the noise is in the process
_FEEDBACK_SHARE = 0.8  # weight of the one-step error, for such a plant under feedback
_USELESS = 0.5  # a free run that leaves this share of the variance has explained nothing


def most_trials(lag_choices: int) -> int:
    return 3 * lag_choices + 2 * _LEADERS + 1


def _folds(count: int, few_moves: bool) -> Any:
    """A row a fold: which rows it holds out.

    A log of a few steps cannot spare a whole transient, so it gives up scattered rows, and its end.
    """
    index = np.arange(count)
    if few_moves:
        return np.array([index % _FOLDS == _FOLDS - 1, index > (1 - _LAST_SHARE) * count])
    block = index * _BLOCKS_PER_FOLD * _FOLDS // count
    return block % _FOLDS == np.arange(_FOLDS)[:, None]


class Selection:
    """A contest over the same rows under each choice of lags; the last is the ARX baseline's.

    Args:
        feedback: As for `identify`.
        tick: Called after each trial.
    """

    def __init__(
        self,
        data: Dataset,
        rows: dict[Lags, Rows],
        kernel: KernelChoice,
        feedback: bool,
        tick: Callable[[], Any],
    ) -> None:
        self._data, self._rows, self._kernel = data, rows, kernel
        self._feedback, self._tick = feedback, tick
        self._folds = _folds(len(next(iter(rows.values()))), data.few_moves)
        self._scores: list[Score] = []

    def winner(self) -> Candidate:
        linear = self._trials(Candidate.linear(self._data, rows) for rows in self._rows.values())
        if self._data.few_moves:
            return self._for_a_step_test(linear)
        return self._for_a_rich_log(linear)

    def _for_a_step_test(self, linear: list[Candidate]) -> Candidate:
        baseline = self._scores[-1]
        if self._data.n_y > 1:
            # Where outputs move together, a higher order would fit the steps and nothing else.
            first_order = [candidate for candidate in linear if candidate.model.lags.y_lags == 1]
            linear = first_order or linear
        self._trials(candidate._replace(free_run=True) for candidate in linear)
        best = self._best()
        return (best if self._loss(best) < self._loss(baseline) - _DOUBT else baseline).candidate

    def _for_a_rich_log(self, linear: list[Candidate]) -> Candidate:
        data, kernel = self._data, self._kernel
        linear = self._trials(candidate._replace(free_run=True) for candidate in linear)
        learnt = self._trials(c.with_likeliest_kernel(self._rows_of(c), kernel) for c in linear)
        # Sensor noise harms a one-step fit most if it has few lags, so that one gets a second try.
        simplest = min(learnt[1:] or learnt, key=lambda candidate: candidate.model.n_x)
        self._trials(c._replace(free_run=True) for c in [learnt[0], simplest][: len(learnt)])
        leaders = linear[:_LEADERS]
        self._trials(c.with_broad_kernel(data, self._rows_of(c), kernel, _SHORT) for c in leaders)

        rows = self._rows_of(self._best().candidate)
        leader = next(candidate for candidate in linear if candidate.model.lags == rows.lags)
        broad = leader.with_broad_kernel(data, rows, kernel, _LONG)
        self._trials([broad.with_free_run_kernel(data, rows)])
        best, smooth = self._best(), self._scores[-1]
        curved_free_run = best.candidate.slots and best.candidate.free_run
        if curved_free_run and self._loss(smooth) < self._loss(best) + _FLATTERY:
            best = smooth
        if best.free_run > np.log(_USELESS * (rows.y.var(axis=0) + LEAST_NOISE)).mean():
            # No model free-runs an unstable plant.
            best = min(self._scores, key=lambda s: s.one_step)
        return best.candidate

    def _rows_of(self, candidate: Candidate) -> Rows:
        return self._rows[candidate.model.lags]

    def _trials(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Score them, and return them with the best first."""
        first = len(self._scores)
        for candidate in candidates:
            self._scores.append(score(candidate, self._data, self._rows_of(candidate), self._folds))
            self._tick()
        return [s.candidate for s in sorted(self._scores[first:], key=self._loss)]

    def _best(self) -> Score:
        return min(self._scores, key=self._loss)

    def _loss(self, of: Score) -> float:
        """Process noise blurs free runs, so under feedback one-step error then counts most."""
        scores = self._scores
        driven = min(s.one_step for s in scores) + _CLEARLY < min(s.filtered for s in scores)
        share = _FEEDBACK_SHARE * (self._feedback and driven)
        return (1 - share) * of.free_run + share * of.one_step
