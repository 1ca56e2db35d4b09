"""Grows state-space models from a linear one, a curve or a state at a time.

The best model not yet grown gets each kind of new part. Where the part should go is a search with
many local optima, so several starts race in one fold: all take a step, and the better third go on.
The other folds then take the start that won. Each fold grows from its own fits alone, so that its
weights never learn the rows that it holds out.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from gp_agents.dynamics.state_space import MAX_CURVES, MAX_ORDER
from gp_agents.identification.corrected import CorrectedRun
from gp_agents.identification.fitting import FreeRun
from gp_agents.identification.rows import Rows
from gp_agents.identification.search import state_space_models as models
from gp_agents.identification.search.selection import Selection
from gp_agents.identification.search.trials import Trial

_HEATS = (1, 4, 10)  # iterations before each cut
_ROUNDS, _ITERATIONS = 3, 15  # of the winner
_PATIENCE = 2  # orders, or models grown, in a row that bring nothing better
_LEAST_GAIN = 0.1  # in the logarithm of a squared error
_BLIND = 0.5  # a model that leaves this share of the variance is no place to start from
_BLIND_ORDER, _BLIND_PACES = 3, np.geomspace(0.4, 25, 14)


class Growth:
    """One family of fits, all by free run or all by prediction error.

    Args:
        source: A linear fit of high order, of that kind.
        rows: The same rows as its own, with the lags that the new models are to have.
        work: How many multiplications the search may spend.
        any_delay: Whether it may shorten the dead times.
    """

    def __init__(
        self, selection: Selection, source: Trial, rows: Rows, work: float, any_delay: bool
    ) -> None:
        self._selection, self._source, self._rows, self._work = selection, source, rows, work
        self._any_delay = any_delay
        self._far = source.criterion == "free-run" or selection.far
        self._trials: list[Trial] = []
        self._waiting: list[Trial] = []

    def _run(self, start: models.Start, parent: FreeRun) -> FreeRun:
        fit, rows, states = start
        if not isinstance(parent, CorrectedRun):
            return FreeRun(fit, parent.data, rows, parent.used, states)
        like = None if parent in self._source.runs else parent
        return CorrectedRun(fit, parent.data, rows, parent.used, states, like)

    def _solve(self, run: FreeRun, rounds: int, iterations: int) -> None:
        before = run.work
        run.solve(rounds, iterations)
        self._work -= run.work - before

    def _race(self, parent: Trial, starts: Callable[[FreeRun], models.Starts]) -> Trial:
        host = parent.runs[len(self._trials) % len(parent.runs)]
        runs = [self._run(start(), host) for start in starts(host)]
        racing = list(runs)
        for iterations in _HEATS:
            if len(racing) > 1:
                for run in racing:
                    self._solve(run, 1, iterations)
                racing = sorted(racing, key=FreeRun.misfit)[: (len(racing) + 2) // 3]
        won = runs.index(racing[0])
        folds = [
            runs[won] if run is host else self._run(starts(run)[won](), run) for run in parent.runs
        ]
        for run in folds:
            if run is not runs[won]:
                self._solve(run, 1, sum(_HEATS))
        return self._finish(folds)

    def _finish(self, folds: list[FreeRun]) -> Trial:
        for run in folds:
            self._solve(run, _ROUNDS, _ITERATIONS)
        self._trials.append(self._selection.add(Trial(folds, self._source.criterion)))
        return self._trials[-1]

    def _ranked(self, trials: list[Trial] | None = None) -> list[Trial]:
        return self._selection.ranked(self._far, trials or self._trials)

    def _roots(self) -> list[Trial]:
        """Linear models of a few orders."""
        source = self._source.runs[0]
        for start in models.reductions(source, self._rows)[:MAX_ORDER]:
            self._finish([self._run(start(), run) for run in self._source.runs])
            best = self._trials.index(self._ranked()[0])
            if best < len(self._trials) - _PATIENCE or self._work < 0:
                break
        if not self._trials:
            return []
        # Curves may want more states than a linear model can use, or fewer than it seems to need.
        simplest = min(map(self._trials.index, self._selection.tied(self._far, self._trials)))
        orders = dict.fromkeys([simplest, simplest + 1, max(best, simplest + 2)])
        return [self._trials[order] for order in orders if order < len(self._trials)]

    def _blind_starts(self, run: FreeRun) -> models.Starts:
        poles, rows = np.exp(-1 / _BLIND_PACES), self._rows
        if self._any_delay:  # a delay that linear models found is then only chance
            rows = run.data.rows(rows.lags._replace(delay=0, stagger=()), rows.index)
        return [partial(models.rectified_chain, run, rows, pole, _BLIND_ORDER) for pole in poles]

    def grow(self) -> None:
        for root in self._roots():
            self._add_curve(root)
        if self._trials and self._selection.left(self._ranked()[0]) > _BLIND and self._far:
            self._grow_from(self._source, self._blind_starts)
        idle = 0
        while self._waiting and idle < _PATIENCE and self._work > 0:
            parent, best = self._ranked(self._waiting)[0], self._ranked(self._curved())[0]
            self._waiting.remove(parent)
            self._add_state(parent)
            self._add_curve(parent)
            idle = idle + 1 if self._ranked(self._curved())[0] is best else 0

    def _curved(self) -> list[Trial]:
        return [trial for trial in self._trials if trial.dynamics.curves]

    def _grow_from(self, parent: Trial, starts: Callable[[FreeRun], models.Starts]) -> None:
        """A child may grow in turn if its new part does anything for the rows that it fits."""
        if self._work > 0:
            with suppress(np.linalg.LinAlgError):  # the states of a run that blew up
                child = self._race(parent, starts)
                if child.misfit < parent.misfit - _LEAST_GAIN:
                    self._waiting.append(child)

    def _add_state(self, parent: Trial) -> None:
        if parent.dynamics.order < MAX_ORDER:
            starts = partial(models.with_a_state, seed=len(self._trials), sooner=self._any_delay)
            self._grow_from(parent, starts)

    def _add_curve(self, parent: Trial) -> None:
        if parent.dynamics.curves < MAX_CURVES:
            self._grow_from(parent, partial(models.with_a_curve, seed=len(self._trials)))
