"""Predictive control under the bank's belief: least expected cost, and a probe while it must.

Doubt about the plant makes a move costly, so the law is cautious until the data allow more. While
it cannot tell which way an input acts, caution would never move that input, and a probe does.
"""

from functools import cached_property, partial

import numpy as np

from gp_agents.controllers.actuator import Actuator
from gp_agents.controllers.cost import SAMPLE
from gp_agents.controllers.goal import Goal, MPCDecision
from gp_agents.controllers.loop import Law
from gp_agents.controllers.planner import Timing
from gp_agents.controllers.probe import Probe
from gp_agents.estimation.bank import outlook
from gp_agents.estimation.bank.estimator import ResponseBank
from gp_agents.estimation.signals import Signals
from gp_envs.checks import Array

# The samples at which the rows of a plan begin, and those at which its outputs count.
_STARTS = (0, 1, 2, 4, 8, 16, 32)
_TIMES = np.array([*range(8), *range(8, 40, 2), *range(40, 72, 4)])
# Later plans will correct this one, so far errors count for less, and doubt for less than errors.
_DISCOUNT_TIME, _CAUTION = 25.0, 0.25
_SHORT_DELAY = 2.0  # behind a longer dead time, haste saves little and risks much
_ITERATIONS = 3
_ACCURACY = 0.01  # the forecast is nearly linear, so a step below a tenth needs no check
_RESERVE = 0.3  # of the distance to a limit, which a plan leaves since all hypotheses may err alike
# A plant with a lag or dead time can barely mend a violation that is near. At a high price for
# one, the input would lunge at noise. So the price is mild, and the reference keeps clear.
_PRICES, _CLEARANCE = (0.0, 20.0), 0.7  # the latter in deviations
_LOST = 3.0  # times its squared mean that an effect's variance must be for a probe to begin
_NO_EFFECT = 0.01**2  # a squared gain that no probe would show
_OFF_TARGET = 4.0  # deviations of the noise; nearer than this, there is nothing to probe for


def _timing(horizon: int | None) -> Timing:
    starts = np.array([start for start in _STARTS if start < (horizon or np.inf)])
    samples = np.zeros(len(_TIMES), SAMPLE)
    samples["time"], samples["weight"] = (
        _TIMES,
        np.gradient(_TIMES) * np.exp(-_TIMES / _DISCOUNT_TIME),
    )
    samples["caution"] = _CAUTION * samples["weight"]
    return Timing(
        starts, np.add.reduceat(samples["weight"], np.searchsorted(_TIMES, starts)), samples
    )


class BankLaw(Law):
    saved_state = ("probe", "warm", "planned", "inputs", "prediction", "variance")

    def __init__(self, goal: Goal) -> None:
        spec, self._goal, self._timing = goal.spec, goal, _timing(goal.horizon)
        self._planner = goal.planner(self._timing, len(_TIMES), _PRICES, _ACCURACY)
        self._probe = Probe(spec.n_u)
        self._warm, self._inputs = np.zeros((2, len(self._timing.starts), spec.n_u))
        self._prediction, self._variance = np.zeros((2, len(_TIMES), spec.n_y))
        self._planned, self._delay = False, spec.delay

    @cached_property
    def _room(self) -> outlook.Room:
        starts, _, samples = self._timing
        return outlook.room_for(self._goal.spec, self._delay, starts, _TIMES, samples["weight"])

    @property
    def probing(self) -> bool:
        return self._probe.age >= 0

    def restart(self, estimator: ResponseBank) -> None:
        self._warm = np.tile(estimator.last_input, (len(self._warm), 1))
        self._planned, self._probe.age = False, -1

    def decide(self, estimator: ResponseBank, signals: Signals, actuator: Actuator) -> Array:
        if estimator.delay != self._delay:  # the bank has been moved to a model's dead time
            self._delay = estimator.delay
            self.forget_derived()
        last = actuator.last if actuator.limits_rate else estimator.last_input
        planner, forecast = self._planner, partial(estimator.forecast, self._room)
        reference, y = signals.references(estimator.delay), signals.now[: len(signals.measured)]
        planner.aim(last, reference)
        plan = planner.attempt(forecast, self._warm)
        if self._goal.limits is not None:
            self._aim_inside(self._goal.limits, y, last, reference, plan.doubt[:, 0, 0].min(axis=1))

        effects = self._room.effects.tolist()
        gain = sum(known + doubted for known, doubted in effects) / len(effects)
        calm = 1 + max(estimator.dead_time - _SHORT_DELAY, 0.0) ** 2
        planner.weigh_moves(calm * self._goal.move_weight * gain)
        plan = planner.improve(forecast, planner.reassessed(plan), _ITERATIONS)

        lost = 1.0 if self.probing else _LOST
        blind = [doubted > max(lost * known, _NO_EFFECT) for known, doubted in effects]
        if not any(blind):
            self._probe.age = -1
        elif not self.probing:
            self._begin_probe(y, estimator.noise, reference[-1], last)
        if self.probing:
            plan = planner.attempt(forecast, np.where(blind, self._probe.level(), plan.inputs))

        self._inputs, self._prediction = plan.inputs, plan.outputs
        self._variance, self._planned = plan.doubt[:, 0, 0].T, True
        return plan.inputs[0]

    def _aim_inside(
        self, limits: Array, y: Array, last: Array, reference: Array, variance: Array
    ) -> None:
        """Bring the reference within the limits, so that they seldom bind."""
        limits = (1 - _RESERVE) * limits + _RESERVE * np.clip(y, *limits)
        inside = self._goal.within(limits, variance, _CLEARANCE)[:, list(self._goal.spec.tracked)]
        self._planner.aim(last, np.clip(reference, *inside), limits[:, None])

    def _begin_probe(self, y: Array, noise: Array, reference: Array, last: Array) -> None:
        """Unless the outputs are where they should be."""
        limits, wanted, margin = self._goal.limits, y.copy(), np.inf
        wanted[list(self._goal.spec.tracked)] = reference
        if limits is not None:
            wanted, margin = np.clip(wanted, *limits), np.abs(y - limits).min()
        errors = wanted - y
        if np.any(errors**2 > _OFF_TARGET**2 * noise):
            self._probe.begin(last, errors[np.abs(errors).argmax()], margin)

    def follow(self, estimator: ResponseBank, signals: Signals) -> None:
        self._warm = self._inputs if self._planned else self._warm
        self._probe.age += self.probing

    @property
    def decision(self) -> MPCDecision | None:
        """Between the samples at which the plan was judged, the forecast is interpolated."""
        if not self._planned:
            return None
        steps = np.arange(self._goal.horizon or _TIMES[-1] + 1)
        inputs = self._inputs[np.searchsorted(self._timing.starts, steps, side="right") - 1]
        mean, variance = (
            np.column_stack([np.interp(steps, _TIMES, column) for column in values.T])
            for values in (self._prediction, self._variance)
        )
        limits, feasible = self._goal.limits, True
        if limits is not None:
            low, high = self._goal.within(limits, variance, -_CLEARANCE)
            feasible = bool(np.all((low <= mean) & (mean <= high)))
        return self._goal.decision(inputs, mean, variance, feasible)
