"""The one control loop. An estimator holds the belief, and a law turns it into inputs:

act:      read the observation -> law.decide -> the actuator's limits
observe:  estimator.predict -> screen the sample -> estimator.correct -> law.follow
"""

from abc import ABC, abstractmethod
from enum import StrEnum
from typing import Any, ClassVar

import numpy as np

from gp_agents.controllers.actuator import Actuator
from gp_agents.controllers.agent import Agent
from gp_agents.controllers.goal import Goal
from gp_agents.estimation.estimator import Estimator
from gp_agents.estimation.signals import Signals
from gp_agents.storage import Names, Storable
from gp_envs.checks import Array


class Phase(StrEnum):
    """Where a controller is in its life."""

    PROBING = "probing"  # it does not know yet which way an input acts, and steps it to see
    TRAINING = "training"  # inside `learn`
    CONTROLLING = "controlling"


class Law(Storable, ABC):
    """Turns a belief into an input. All is in the spec's scale.

    Attributes:
        weighs_rivals: Whether it takes a `Mixture` where a model has rivals. If not, it gets the
            filter of the model alone.
    """

    weighs_rivals = False

    @abstractmethod
    def decide(self, estimator: Any, signals: Signals, actuator: Actuator) -> Array:
        """The input for `signals.now`. Asked again, it must give the same."""

    def prepare(self, estimator: Any, may_refuse: bool) -> None:
        """Set up for a new model, or raise `UnsuitablePlant` before anything has changed."""

    def restart(self, estimator: Any) -> None:
        """Start an episode; the estimator has just done so."""

    def follow(self, estimator: Any, signals: Signals) -> None:
        """Note a transition; the estimator has just taken it in."""

    def pursue(self, goal: Goal) -> None:
        """Take up a new goal from the next sample on, and keep what is known."""

    @property
    def decision(self) -> Any:
        """What the last call of `decide` did, in physical units."""
        return None


class Controller(Agent):
    """An agent made of an estimator and a law."""

    saved_state: ClassVar[Names] = ("phase", "estimator", "law", "running", "start")

    def __init__(
        self,
        env: Any,
        estimator: Estimator,
        law: Law,
        *,
        rate_limit: Any = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, rate_limit=rate_limit, seed=seed)
        self.estimator, self.law, self._phase = estimator, law, Phase.CONTROLLING
        self._running = False
        self._start = np.full(self.spec.past_size, np.nan)

    @property
    def phase(self) -> Phase:
        return self._phase

    @property
    def decision(self) -> Any:
        """What the last call of `act` did, in physical units."""
        return self.law.decision

    def reset(self, applied: Any = None) -> None:
        super().reset(applied)
        self._lose_track()

    def _decide(self) -> Array:
        self._find_plant()
        return self.law.decide(self.estimator, self.signals, self.actuator)

    def _digest(self) -> None:
        estimator, signals = self.estimator, self.signals
        self._find_plant()
        estimator.predict(signals)
        signals.screen()
        estimator.correct(signals, self._learning)
        self._running = True
        self._follow()

    def _lose_track(self) -> None:
        self._running, self._start = False, np.full(self.spec.past_size, np.nan)

    def _find_plant(self) -> None:
        """Restart from an observation that no transition led to, unless that was just done."""
        signals = self.signals
        if signals.continues if self._running else np.array_equal(signals.past, self._start):
            return
        self._running, self._start = False, signals.past.copy()
        self.estimator.restart(signals)
        self._restart()

    def _restart(self) -> None:
        self.law.restart(self.estimator)

    def _follow(self) -> None:
        self.law.follow(self.estimator, self.signals)
