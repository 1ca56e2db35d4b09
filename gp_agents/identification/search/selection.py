"""Chooses among models by one principle: how well they forecast rows that they did not fit.

A forecast reaches as far as the log can judge: to the end of a free run if that explains the log,
and otherwise one step. A model's score is the logarithm of its squared error there, plus a price
for its size. The best wins. Others that the log cannot tell from it are kept beside it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gp_agents.dynamics.state_space import StateSpaceGP
from gp_agents.identification.corrected import CorrectedRun
from gp_agents.identification.dataset import Dataset
from gp_agents.identification.fitting import FreeRun, bounded
from gp_agents.identification.search import challenge
from gp_agents.identification.search.folds import Folds
from gp_agents.identification.search.trials import Trial
from gp_envs.checks import Array

# Prices, in the logarithm of a squared error: for a linear weight of each output, and for a curve.
_WEIGHT_PRICE, _CURVE_PRICE = 0.02, 0.05
# A long memory lets a model learn of a block from its neighbours. Slow loads have this price, and
# so has each doubling of a time constant beyond a span of the log, up to a number of them.
_MEMORY_PRICE, _MOST_DOUBLINGS = 0.15, 5
_SLOTS_A_CURVE = 12  # basis points of a lagged GP that are as free as one curve
_RUN_AWAY = 3.0  # times the log's range, and the linear models' reach, on other inputs
_RUN_AWAY_PRICE = 20.0  # more than any fit can make up for
# The share of the variance that a free run may leave. Under feedback the inputs betray whatever
# disturbed the plant, so a wrong model can run closer than the right one unless nearly nothing did.
_LEFT_IN_OPEN_LOOP, _LEFT_UNDER_FEEDBACK = 0.5, 0.01
_UNSTABLE = 3.0  # a pole that grows by this many factors of e in a span has no free run
# Two scores cannot be told apart within this many standard errors, and at most this much.
_DOUBT, _WIDEST_TIE = 2.0, 0.7


class Verdict(NamedTuple):
    """A score, the held-out errors behind it, and whether those are net of slow loads."""

    score: float
    errors: Array
    net_of_loads: bool = False


def _price(trial: Trial) -> float:
    model = trial.dynamics
    if isinstance(model, StateSpaceGP):
        weights = model.order * (model.n_y + model.n_u) / model.n_y + model.n_u
        curves = model.curves / model.n_y
    else:
        weights, curves = model.lags.width(model.n_y, model.n_u), model.gp.slots / _SLOTS_A_CURVE
    weights += model.lags.longest_delay > 0
    if trial.criterion == "prediction":  # the observer has a gain for each state
        weights += model.n_x
    return _WEIGHT_PRICE * weights + _CURVE_PRICE * curves


class Selection:
    """The trials so far, which are all on the rows at `index`. `tick` is called after each.

    Throughout, `far` means judged by the free run, and not by one step.
    """

    def __init__(self, data: Dataset, index: Any, tick: Callable[[], Any]) -> None:
        self._data, self._tick, self.folds = data, tick, Folds(data, len(index))
        self.trials: list[Trial] = []
        self.usual_inputs, larger = challenge.other_inputs(data.u[index - 1])
        self._other_inputs = np.vstack([self.usual_inputs, larger])
        y = data.y[index] - data.y[index].mean(axis=0)
        self._unexplained = self.loss(self.folds.gathered([y] * len(self.folds.used)))
        self._verdicts: dict[tuple[Trial, bool], Verdict] = {}
        self._reach = np.inf

    def loss(self, errors: Array) -> float:
        """Blocks are averaged before squaring, so that one upset does not decide."""
        return float(2 * np.log(self.folds.sizes(errors).mean(axis=0)).mean())

    def add(self, trial: Trial) -> Trial:
        def verdict(errors: list[Array], price: float, net_of_loads: bool = False) -> Verdict:
            held_out = self.folds.gathered(errors)
            return Verdict(self.loss(held_out) + price, held_out, net_of_loads)

        paces = self.folds.span * abs(np.log(max(trial.pole, np.finfo(float).tiny)))
        price = _price(trial) - _MEMORY_PRICE * np.log2(np.clip(paces, 2.0**-_MOST_DOUBLINGS, 1))
        self._verdicts[trial, False] = verdict(trial.one_step_errors(), price)
        price += _RUN_AWAY_PRICE * any(map(self.runs_away, trial.free_runs))
        ways = [verdict(trial.forecast_errors, price)]
        if observed := [run for run in trial.runs if isinstance(run, CorrectedRun)]:
            net = [self.folds.without_loads(bounded(run.uncorrected_errors())) for run in observed]
            ways.append(verdict(net, price + _MEMORY_PRICE, True))
        self._verdicts[trial, True] = min(ways, key=lambda way: way.score)
        self.trials.append(trial)
        self._tick()
        return trial

    def set_reach(self) -> None:
        """Later trials may go only so much further on other inputs than the best one so far."""
        runs = self.ranked(True)[0].free_runs
        reaches = [np.abs(challenge.response(run, self._other_inputs)).max() for run in runs]
        self._reach = _RUN_AWAY * max(np.median(reaches), 1.0)

    def runs_away(self, run: FreeRun) -> bool:
        return bool(np.abs(challenge.response(run, self._other_inputs)).max() > self._reach)

    def verdict(self, trial: Trial, far: bool) -> Verdict:
        return self._verdicts[trial, far]

    def ranked(self, far: bool, trials: list[Trial] | None = None) -> list[Trial]:
        return sorted(trials or self.trials, key=lambda trial: self.verdict(trial, far).score)

    @property
    def unstable(self) -> bool:
        """Whether feedback held a plant that, by the best one-step model, has no free run."""
        growing = self.ranked(False)[0].pole > np.exp(_UNSTABLE / self.folds.span)
        return bool(growing and self._data.closed_loop)

    def left(self, trial: Trial) -> float:
        """The share of the variance that its free run leaves."""
        return float(np.exp(self.loss(self.verdict(trial, True).errors) - self._unexplained))

    @property
    def far(self) -> bool:
        """Whether the log can judge a free run."""
        left = self.left(self.ranked(True)[0])
        if self._data.closed_loop:
            return left < _LEFT_UNDER_FEEDBACK and not self.unstable
        return left < _LEFT_IN_OPEN_LOOP

    @property
    def wants_observer(self) -> bool:
        """Whether one step judges, or a fit by prediction error leads."""
        return not self.far or self.ranked(True)[0].criterion == "prediction"

    def _standard_error(self, errors: Array, other: Array) -> float:
        """Of the difference between their losses."""
        first, second = (
            sizes / sizes.mean(axis=0) for sizes in map(self.folds.sizes, (errors, other))
        )
        return float(2 * (first - second).mean(axis=1).std(ddof=1) / np.sqrt(len(first)))

    def tied(self, far: bool, trials: list[Trial]) -> list[Trial]:
        ranked = self.ranked(far, trials)
        best = self.verdict(ranked[0], far)

        def ties(trial: Trial) -> bool:
            own = self.verdict(trial, far)
            doubt = _DOUBT * self._standard_error(own.errors, best.errors)
            return own.score - best.score <= min(doubt, _WIDEST_TIE)

        return list(filter(ties, ranked))

    def kept(self) -> list[Trial]:
        """The winner, then those that cannot be told from it."""
        far = self.far
        tied = self.tied(far, self.trials)
        # Loads blur a free run, so among the models that it cannot tell apart, one step decides.
        return self.tied(False, tied) if far and self.verdict(tied[0], far).net_of_loads else tied
