"""The one control loop. An estimator holds the belief, and a law turns it into inputs:

act:      read the observation -> law.decide -> the actuator's limits
observe:  estimator.predict -> screen the sample -> estimator.correct -> law.follow

Then the loop's status is judged, and that says whether the law or a fallback has the next sample.
"""

import copy
from abc import ABC, abstractmethod
from enum import StrEnum
from typing import Any, ClassVar, Self

import numpy as np

from gp_agents.controllers.actuator import Actuator
from gp_agents.controllers.agent import Agent
from gp_agents.controllers.dither import Dither
from gp_agents.controllers.fallback import Standby, checked_fallback
from gp_agents.controllers.goal import Goal
from gp_agents.controllers.settings import Setting
from gp_agents.controllers.status import FAULTS, UNSURE, report
from gp_agents.estimation.estimator import Estimator
from gp_agents.estimation.signals import Signals
from gp_agents.storage import Names, Storable
from gp_envs.checks import Array, non_negative, per_channel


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
        limited: Whether an output limit shaped its last decision.
    """

    weighs_rivals = limited = False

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
    """An agent made of an estimator and a law.

    Args:
        fallback: An agent or a function of the observation, which has the loop until the model is
            good enough and during a fault; or a safe input, which has it during a fault.

    Attributes:
        dither: The most that is added to a fallback's input, in order to learn under it.
    """

    saved_state: ClassVar[Names] = (
        *("phase", "estimator", "law", "running", "start"),
        *("standby", "wave", "ready"),
    )

    def __init__(
        self,
        env: Any,
        estimator: Estimator,
        law: Law,
        *,
        rate_limit: Any = None,
        fallback: Any = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, rate_limit=rate_limit, seed=seed)
        self.estimator, self.law, self._phase = estimator, law, Phase.CONTROLLING
        self._running = False
        self._start = np.full(self.spec.past_size, np.nan)
        self._standby = Standby(self.spec, checked_fallback(fallback, self.spec))
        self._wave, self._ready, self._signs = Dither(self.spec.n_u), False, UNSURE

    @property
    def ready(self) -> bool:
        """Whether the model is good enough to take over."""
        return self._ready

    @property
    def in_charge(self) -> bool:
        return not self._standby.has_loop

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
        self._wave.restart()
        self._standby.start(self._ready, None if applied is None else self.actuator.position)

    # The fallback

    @Setting
    def fallback(self) -> Any:
        return self._standby.source

    @Setting
    def dither(self) -> tuple[float, ...]:
        return tuple((self._wave.greatest * self.spec.u_scale[1]).tolist())

    def _retune(self, name: str, value: Any) -> None:
        if name == "fallback":
            if value is self:
                raise ValueError("an agent cannot be its own fallback")
            self._standby.source = checked_fallback(value, self.spec)
            self._standby.replace(self._ready, self.actuator.position)
        elif name == "dither":
            sizes = [non_negative(name, x) for x in per_channel(name, value, self.spec.n_u)]
            self._wave.greatest = sizes / self.spec.u_scale[1]
        else:
            super()._retune(name, value)

    def _trust_model(self) -> None:
        """One that was given, or trained."""
        self._ready, self._signs, self._standby.has_loop = True, self._signs & ~UNSURE, False

    def _knows_plant(self) -> bool:
        """The next value of `ready`."""
        return True

    def _room_for_dither(self) -> float:
        return np.inf

    def _own_signs(self) -> int:
        if self._knows_plant() != self._ready:
            self._ready = not self._ready
            if self._ready:
                report(f"{type(self).__name__}: the model is good enough to take over")
        return 0 if self._ready else UNSURE

    def _choose(self) -> Array:
        if not self._standby.has_loop:
            return self._decide()
        exciting = self._learning and self.status not in FAULTS and not self._ready
        dither = self._wave.level(self._room_for_dither() if exciting else 0.0)
        return self._standby.decide(self.signals, self._watch.faulty_outputs, dither)

    def _respond(self, signs: int) -> int:
        standby, signals, had_loop = self._standby, self.signals, self._standby.has_loop
        if standby.source is None:
            return signs
        if had_loop:
            standby.follow(signals, self._watch.faulty_outputs)
            errors = signals.now[list(self.spec.tracked)] - signals.references()[0]
            self._wave.advance(np.abs(errors).max(initial=0.0), self.rng)
        signs = standby.judge(signs, self._ready, signals.action)
        if standby.has_loop and not had_loop:
            self._handover.active = False
            report(f"{type(self).__name__} hands the loop to its fallback", warning=True)
        elif had_loop and not standby.has_loop:
            self._watch.forget_swings()
            self._restart()
            report(f"{type(self).__name__} takes the loop from its fallback")
        return signs

    def _understudy(self) -> Self:
        """With no fallback, which may be the user's code or hold a device."""
        return copy.deepcopy(self, {id(self._standby): Standby(self.spec, None)})

    # The estimator and the law

    def _decide(self) -> Array:
        self._find_plant()
        return self.law.decide(self.estimator, self.signals, self.actuator)

    def _digest(self) -> None:
        estimator, signals = self.estimator, self.signals
        self._find_plant()
        estimator.predict(signals)
        signals.screen()
        estimator.correct(signals, self._learning)
        if not self._running:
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
