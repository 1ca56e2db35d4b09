"""The bank and a fitted model side by side. Whichever has predicted better of late leads.

The bank sleeps while the model leads and is not surprised, so a good model pays nothing for it.
"""

from typing import Any

import numpy as np

from gp_agents.estimation.bank.estimator import ResponseBank
from gp_agents.estimation.bank.judging import LEAST_NOISE
from gp_agents.estimation.estimator import Estimator
from gp_agents.estimation.mixture import GREATEST_LEAD, FittedBelief, evidence
from gp_agents.estimation.signals import Signals
from gp_agents.estimation.steadying import Steadied
from gp_envs.checks import Array

_DECISIVE = 10.0  # the lead that it takes to win the loop from the other
_WATCH = 60  # samples for which an alarm keeps the bank awake: long enough to see a cycle
_PROBATION = 250  # the same for a new fit: until the next, so that the bank misses nothing
_FAIR_CHANCE = 20  # samples: about one dead time
_COMPARABLE = 2.0  # a fit's variance flatters it, so one that is less by this factor is no better
_MOVING = 2.0  # deviations of the noise, in a sample
_BLOWN_UP = 100.0  # half-ranges


class Contest(Estimator):
    """There is a `bank`, a model's `filter`, or both.

    Args:
        favour: Nats that the model is given for each sample in which the plant is on the move. At
            rest, any model predicts well.

    Attributes:
        lead: The model's over the bank, in nats.
    """

    saved_state = ("bank", "filter", "model_leads", "lead", "watch", "count", "before", "steadied")

    def __init__(self, bank: ResponseBank, favour: float) -> None:
        self.bank: ResponseBank | None = bank
        self.filter: FittedBelief | None = None
        self._favour, self.model_leads, self.lead, self._watch = favour, False, 0.0, 0
        self._count, self._before = 0, np.zeros(len(bank.expected))
        self._steadied, self._measures = Steadied(bank.n_d), bank.n_d > 0

    @property
    def has_lost(self) -> bool:
        """Whether the model has had its chance, and trails as far as it can."""
        return self.lead <= -GREATEST_LEAD and self._count > _FAIR_CHANCE

    def enter(self, model: FittedBelief, *, leads: bool, proven: bool) -> None:
        """The model takes the place of any other. Unless `proven`, the bank stays awake a while."""
        self.filter, self.model_leads = model, leads
        self.lead = GREATEST_LEAD if leads and proven else 0.0
        self._watch = 0 if leads and proven else _PROBATION

    def rely_on(self, model: FittedBelief, still: bool = False) -> None:
        """A model that will not be refitted leads, unless the bank can do all that it does.

        The bank then does better, since it doubts gain and delay. If it has seen nothing of the
        plant, it learns from the model. One that cannot span the model's dead times must go, since
        at rest it would predict well enough to win the loop.

        Under an input that is mostly `still`, a filter would learn each load into its weights. So
        the bank then stands in for a nonlinear model too.
        """
        bank = self.bank = self.bank and self.bank.spanning(model.delays)
        stands_in = False
        if bank and bank.informed:
            stands_in = bool(np.all(bank.noise < _COMPARABLE * model.noise + LEAST_NOISE))
        elif bank:
            u, y = model.example_run()
            stands_in = bool(np.abs(y).max() < _BLOWN_UP) and bank.imitate(u, y)
        self.enter(model, leads=not (stands_in and (still or model.is_linear)), proven=True)

    def challenge(self, model: FittedBelief) -> None:
        """A fit to the running loop inherits the last one's lead, or leads if it is much better."""
        better = self.bank is None or np.prod(self.bank.misfit / (_COMPARABLE * model.noise)) > 1
        record = max(self.lead, 0.0) if self.model_leads else 0.0
        self.enter(model, leads=self.model_leads or bool(better), proven=False)
        self.lead = record

    def restart(self, signals: Signals) -> None:
        self._steadied.restart(signals.disturbances[0])
        if self.filter:
            self.filter.restart(signals)
        if self.bank and self._awake:
            self.bank.restart(signals)
        elif self.bank and self.filter:
            inputs = np.append(self.filter.last_input, signals.disturbances[0])
            self.bank.rest_under(inputs, known=False)

    @property
    def _awake(self) -> bool:
        return self._watch > 0 or not self.model_leads

    def foresee(self, disturbances: Array) -> None:
        if len(disturbances) == 1:
            disturbances = self._steadied.level_at(disturbances[0])[None]
        if self.filter:
            self.filter.foresee(disturbances)
        if self.bank and self._awake:
            self.bank.foresee(disturbances)

    def predict(self, signals: Signals) -> None:
        """The leader goes last, so that `signals.expected` is left with its prediction."""
        bank, model = self.bank, self.filter
        if self._measures:
            self._steadied.follow(signals.disturbances[0])
        if bank and not self._awake:
            bank.follow(signals.inputs)
            bank = None
        for member in (bank, model) if self.model_leads else (model, bank):
            if member:
                member.predict(signals)

    def correct(self, signals: Signals, learn: bool) -> None:
        bank, model = self.bank, self.filter
        if model:
            model.correct(signals, learn)
        if bank and self._awake:
            bank.correct(signals, learn)
            if learn and model:
                self._book(bank, model, signals.measured)
        if bank and model and model.alarmed and learn:
            if not self._awake:
                bank.take_up(model.y)
            self._watch = max(self._watch, _WATCH)

    def _book(self, bank: ResponseBank, model: FittedBelief, measured: Array) -> None:
        lead = self.lead + evidence(model.expected, measured) - evidence(bank.expected, measured)
        if self._favour:
            moved = (bank.expected["mean"] - self._before) ** 2 > _MOVING**2 * bank.noise
            lead += self._favour * bool(moved.any())
            self._before = bank.expected["mean"].copy()
        self.lead = min(lead, GREATEST_LEAD) if lead > -GREATEST_LEAD else -GREATEST_LEAD
        if abs(self.lead) > _DECISIVE:
            self.model_leads = self.lead > 0
        self._watch = max(self._watch - 1, 0 if self.lead > _DECISIVE else _WATCH)
        self._count += 1

    def _make_room(self, state: dict[str, Any]) -> None:
        """Either member may have left, but not the leader."""
        self.bank = None if state.get("bank", {}) is None else self.bank
        self.filter = None if state.get("filter", {}) is None else self.filter
        if not (self.filter if state.get("model_leads") else self.bank):
            raise ValueError("the belief that leads is missing")
