"""A belief over a model and its rivals: a filter for each, and odds that follow their predictions.

    evidence <- memory * evidence + log p(sample | member),    odds ~ share * exp(evidence)

So what the loop has not confirmed of late fades back to what the log said. Every member is filtered
and judged, but only those whose odds matter are in play, and only they cost a planner time.
"""

import sys
from collections.abc import Sequence
from functools import cached_property
from math import isnan
from typing import Any, NamedTuple

import numpy as np

from gp_agents.arrays import Records
from gp_agents.dynamics.interface import Dynamics
from gp_agents.estimation.bank.estimator import GAIN_ERROR
from gp_agents.estimation.bank.judging import TAIL
from gp_agents.estimation.estimator import NO_DOUBT, Estimator
from gp_agents.estimation.loop_filter import LoopFilter
from gp_agents.estimation.screening import EXPECTATION
from gp_agents.estimation.signals import Signals
from gp_agents.gp.evidence import log_student
from gp_agents.storage import Storable
from gp_envs.checks import Array

GREATEST_LEAD = 20.0  # nats: no record is so good that a few bad predictions cannot undo it
_MEMORY = 0.998  # some 500 samples: a loop at rest says little, and must not forget its last move
_NEGLIGIBLE = 1e-3  # of the leader's odds: well below any usual risk of breaking a limit


def evidence(expected: Records, measured: Array) -> float:
    """For a prediction of all the outputs, in nats, as within the bank."""
    total = 0.0
    for (mean, variance), y in zip(expected.tolist(), measured.tolist(), strict=True):
        if not isnan(y):
            variance = max(variance, sys.float_info.min)  # a file may hold anything
            total += log_student((y - mean) * (y - mean) / variance, variance, TAIL)
    return total


class InPlay(NamedTuple):
    """Some members, which forecast side by side: the first one's outputs, then the second's."""

    members: list[LoopFilter]
    odds: Array

    def forecast(self, plan: Array, steps: int, derivatives: bool) -> tuple[Array, Any, Array]:
        each = (member.forecast(plan, steps, derivatives) for member in self.members)
        outputs, slopes, _ = zip(*each, strict=True)
        return np.hstack(outputs), np.hstack(slopes) if derivatives else None, NO_DOUBT

    def spread(self, plan: Array, steps: int) -> Array:
        return np.hstack([member.spread(plan, steps) for member in self.members])

    def mean(self, values: Array) -> Array:
        """Over the members, of values that lie side by side."""
        return self.odds @ values.reshape(*values.shape[:-1], len(self.odds), -1)

    def variance(self, means: Array, variances: Array) -> Array:
        """Each member's own, and their disagreement."""
        return self.mean(variances + (means - np.tile(self.mean(means), len(self.odds))) ** 2)


class _Row(Storable):
    """A file holds its parts by name, so any number of filters are the first and the rest."""

    saved_state = ("first", "rest")

    def __init__(self, members: Sequence[LoopFilter]) -> None:
        self.first, self.rest = members[0], _Row(members[1:]) if members[1:] else None


class Mixture(Estimator):
    """The members may be of any kinds, but all must forecast from the same sample.

    Where one model must speak for all, it is the `leader`.

    Args:
        shares: Their odds before any sample.

    Attributes:
        expected: The last prediction of those in play.
    """

    saved_state = ("row", "evidence")

    def __init__(self, members: Sequence[LoopFilter], shares: Sequence[float]) -> None:
        self.members, self._row, self.delay = tuple(members), _Row(members), members[0].delay
        self._prior, self._evidence = np.log(shares), np.zeros(len(members))
        self.expected = np.zeros(len(members[0].y), EXPECTATION)

    def _make_room(self, state: dict[str, Any]) -> None:
        if not np.all(np.abs(state["evidence"]) <= GREATEST_LEAD + np.ptp(self._prior) * 2):
            raise ValueError("the evidence for a model's rivals is out of range")

    @property
    def odds(self) -> Array:
        """Each member's probability."""
        logarithms = self._prior + self._evidence
        odds = np.exp(logarithms - logarithms.max())
        return odds / odds.sum()

    @cached_property
    def in_play(self) -> InPlay:
        odds = self.odds
        chosen = np.flatnonzero(odds > _NEGLIGIBLE * odds.max())
        return InPlay([self.members[i] for i in chosen], odds[chosen] / odds[chosen].sum())

    @property
    def leader(self) -> LoopFilter:
        return self.in_play.members[self.in_play.odds.argmax()]

    # Running

    def restart(self, signals: Signals) -> None:
        for member in self.members:
            member.restart(signals)

    def replay(self, rows: Array) -> None:
        """The odds stay, since the shares came from these same rows."""
        for member in self.members:
            member.replay(rows)

    def foresee(self, disturbances: Array) -> None:
        for member in self.members:
            member.foresee(disturbances)

    def predict(self, signals: Signals) -> None:
        for member in self.members:
            member.predict(signals)
        in_play = self.in_play
        means = np.concatenate([member.expected["mean"] for member in in_play.members])
        variances = np.concatenate([member.expected["variance"] for member in in_play.members])
        self.expected["mean"] = in_play.mean(means)
        self.expected["variance"] = in_play.variance(means, variances)
        signals.expect(self.expected)

    def correct(self, signals: Signals, learn: bool) -> None:
        for member in self.members:
            member.correct(signals, learn)
        if learn and not signals.suspect:
            self._weigh([evidence(member.expected, signals.measured) for member in self.members])

    def _weigh(self, fits: list[float]) -> None:
        """A member that has blown up has no finite fit, and falls to the floor."""
        logarithms = self._prior + _MEMORY * self._evidence + fits
        best = np.fmax.reduce(logarithms)
        if np.isfinite(best):
            self._evidence = np.fmax(logarithms - best, -GREATEST_LEAD) - self._prior
            self.forget_derived()

    def spread(self, plan: Array) -> Array:
        """The variance of the outputs under a plan, with the members' disagreement."""
        in_play, steps = self.in_play, len(plan)
        means = in_play.forecast(plan, steps, derivatives=False)[0]
        return in_play.variance(means, in_play.spread(plan, steps))

    def lay_out(self) -> None:
        for member in self.members:
            member.lay_out()

    # What the contest and the next fit ask of a model

    @property
    def is_linear(self) -> bool:
        """Whether one linear model will do for all, if its gain is doubted as the bank's is."""
        if not all(member.is_linear for member in self.in_play.members):
            return False
        u, y = self.example_run()
        gaps = np.array([member.response_to(u) - y for member in self.in_play.members])
        return bool(np.all(gaps.std(axis=1) <= GAIN_ERROR * y.std(axis=0)))

    def example_run(self) -> tuple[Array, Array]:
        return self.leader.example_run()

    @property
    def alarmed(self) -> bool:
        return self.leader.alarmed

    @property
    def y(self) -> Array:
        return self.leader.y

    @property
    def last_input(self) -> Array:
        return self.leader.last_input

    @property
    def noise(self) -> Array:
        return self.leader.noise

    @property
    def noise_driven(self) -> Any:
        return self.leader.noise_driven

    @property
    def delays(self) -> tuple[int, ...]:
        return self.leader.delays

    @property
    def dynamics(self) -> Dynamics:
        return self.leader.dynamics


FittedBelief = LoopFilter | Mixture
