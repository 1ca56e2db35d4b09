"""Predictive control under the bank's belief: least expected cost, and a probe while it must.

Doubt about the plant makes a move costly, so the law is cautious until the data allow more. While
it cannot tell which way an input acts, caution would never move that input, and a probe does.
"""

from functools import cached_property, partial

import numpy as np

from gp_agents.controllers import band
from gp_agents.controllers.actuator import Actuator
from gp_agents.controllers.cost import SAMPLE
from gp_agents.controllers.goal import CLEARANCE, MILD_PRICES, Goal, MPCDecision
from gp_agents.controllers.loop import Law
from gp_agents.controllers.planner import Plan
from gp_agents.controllers.probe import Probe, step_size
from gp_agents.controllers.response import Response
from gp_agents.controllers.timing import Timing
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
# The margins to any limits jump about while the plant is in doubt, and the input must not follow.
_CALM_IN_DOUBT = 10.0
_ACCURACY = 0.01  # the forecast is nearly linear, so a step below a tenth needs no check
_LOST = 3.0  # times its squared mean that an effect's variance must be for a probe to begin
_NO_EFFECT = 0.01**2  # a squared gain that no probe would show
_OFF_TARGET = 4.0  # deviations of the noise; nearer than this, there is nothing to probe for


def _timing(goal: Goal) -> Timing:
    starts = np.array([start for start in _STARTS if start < (goal.horizon or np.inf)])
    samples = np.zeros(len(_TIMES), SAMPLE)
    samples["time"], samples["weight"] = (
        _TIMES,
        np.gradient(_TIMES) * np.exp(-_TIMES / _DISCOUNT_TIME),
    )
    samples["caution"] = _CAUTION * samples["weight"]
    efforts = np.add.reduceat(samples["weight"], np.searchsorted(_TIMES, starts))
    return Timing.of(starts, efforts, samples, ramps=bool(goal.response_times.any()))


class BankLaw(Law):
    """`limited` says whether an output limit shaped the last decision."""

    saved_state = ("probe", "warm", "planned", "inputs", "prediction", "variance", "limited")

    def __init__(self, goal: Goal) -> None:
        spec, self._timing = goal.spec, _timing(goal)
        self._probe = Probe(spec.n_u)
        self._warm, self._inputs = np.zeros((2, len(self._timing.starts), spec.n_u))
        self._prediction, self._variance = np.zeros((2, len(_TIMES), spec.n_y))
        self._planned, self._delay = False, spec.delay
        self.pursue(goal)

    def pursue(self, goal: Goal) -> None:
        timing = _timing(goal)
        rows = self._timing.rows_at(timing.starts)
        self._warm, self._inputs = self._warm[rows], self._inputs[rows]
        self._goal, self._timing, self.limited = goal, timing, False
        self._planner = goal.planner(timing, range(len(_TIMES)), MILD_PRICES, _ACCURACY)
        self._response = None
        if goal.response_times.any():
            self._response = Response(goal, timing, self._planner)
        self.forget_derived()
        self._planner.lay_out()
        self._room  # noqa: B018  (now, so that the next step need not)

    @cached_property
    def _room(self) -> outlook.Room:
        starts, weights = self._timing.starts, self._timing.samples["weight"]
        room = outlook.room_for(self._goal.spec, self._delay, starts, _TIMES, weights)
        room.weights[:] = np.outer(self._goal.watched, weights / weights.sum())
        return room

    @cached_property
    def _room_before(self) -> outlook.Room:
        """For the one sample that comes before a forecast."""
        times = np.array([-1, 0])
        return outlook.room_for(self._goal.spec, self._delay, times[1:], times, np.ones(2))

    @property
    def probing(self) -> bool:
        return self._probe.age >= 0

    def end_probe(self) -> None:
        self._probe.age = -1

    def restart(self, estimator: ResponseBank) -> None:
        self._warm = np.tile(estimator.last_input, (len(self._warm), 1))
        self._planned, self._probe.age = False, -1

    def decide(self, estimator: ResponseBank, signals: Signals, actuator: Actuator) -> Array:
        if estimator.delay != self._delay:  # the bank has been moved to a model's dead time
            self._delay = estimator.delay
            self.forget_derived()
        last = actuator.last if actuator.limits_rate else estimator.last_input
        planner, forecast = self._planner, partial(estimator.forecast, self._room)
        goal, y = self._goal, signals.now[: len(signals.measured)]
        wanted = reference = goal.references(signals.references(estimator.delay))
        planner.aim(last, reference)
        plan = planner.attempt(forecast, self._warm)
        if goal.limits is not None:
            reference = self._aim_inside(goal.limits, y, last, reference, plan)
        ahead = plan.outputs[-1]

        effects = self._room.effects.tolist()
        gain = sum(known + doubted for known, doubted in effects) / len(effects)
        calm = 1 + max(estimator.dead_time - _SHORT_DELAY, 0.0) ** 2
        if goal.limits is not None and not goal.steered:
            calm = band.calm(goal.limits, y)
        elif goal.limits is not None:
            doubt = max(doubted / (known + _NO_EFFECT) for known, doubted in effects)
            calm *= 1 + _CALM_IN_DOUBT * min(doubt, 1.0)
        planner.weigh_moves(calm * goal.move_weight * gain)
        if self._response:
            before = estimator.forecast(self._room_before, last[None], 2, False)[0][0]
            self._response.impose(plan, before, last, reference)
        plan = planner.improve(forecast, planner.reassessed(plan), _ITERATIONS)
        if goal.limits is not None:
            self.limited = plan.violation > 0 or bool(np.any(reference != wanted))

        lost = 1.0 if self.probing else _LOST
        blind = [doubted > max(lost * known, _NO_EFFECT) for known, doubted in effects]
        if not any(blind):
            self.end_probe()
        elif not (self.probing or goal.steered):
            self._probe.begin(last, band.PROBE)
        elif not self.probing:
            self._begin_probe(y, ahead, estimator.noise, wanted[-1], last)
        if self.probing:
            level = self._probe.level(swings=not goal.steered)
            plan = planner.attempt(forecast, np.where(blind, level, plan.inputs))

        self._inputs, self._prediction = plan.inputs, plan.outputs
        self._variance, self._planned = plan.doubt[:, 0, 0].T, True
        return plan.inputs[0]

    def _aim_inside(
        self, limits: Array, y: Array, last: Array, reference: Array, plan: Plan
    ) -> Array:
        """Bring the reference within the limits, so that they seldom bind."""
        goal, variance = self._goal, plan.doubt[:, 0, 0].min(axis=1)
        if not goal.steered:
            self._planner.limit(band.funnel(goal.within(limits, variance, CLEARANCE), y, _TIMES))
            return reference
        limits = band.short_of(limits, y)
        reference = np.clip(reference, *goal.within(limits, variance, CLEARANCE)[:, goal.steered])
        self._planner.aim(last, reference)
        self._planner.limit(limits[:, None])
        return reference

    def _begin_probe(
        self, y: Array, ahead: Array, noise: Array, reference: Array, last: Array
    ) -> None:
        """Unless the outputs are where they should be, and those in bands will stay so."""
        goal, margin = self._goal, np.inf
        feared = y + band.FORESIGHT * (ahead - y) * (goal.watched > 0)
        wanted = feared.copy()
        feared[goal.steered], wanted[goal.steered] = y[goal.steered], reference
        if goal.limits is not None:
            wanted, margin = np.clip(wanted, *goal.limits), np.abs(y - goal.limits).min()
        errors = wanted - feared
        if np.any(errors**2 > _OFF_TARGET**2 * noise):
            error = errors[np.abs(errors).argmax()]
            self._probe.begin(last, np.copysign(step_size(error, margin), error))

    def follow(self, estimator: ResponseBank, signals: Signals) -> None:
        self._warm = self._inputs if self._planned else self._warm
        self._probe.age += self.probing

    @property
    def decision(self) -> MPCDecision | None:
        """Between the samples at which the plan was judged, the forecast is interpolated."""
        if not self._planned:
            return None
        steps = np.arange(self._goal.horizon or _TIMES[-1] + 1)
        inputs = self._inputs[self._timing.rows_at(steps)]
        mean, variance = (
            np.column_stack([np.interp(steps, _TIMES, column) for column in values.T])
            for values in (self._prediction, self._variance)
        )
        limits, feasible = self._goal.limits, True
        if limits is not None:
            low, high = self._goal.within(limits, variance, -CLEARANCE)
            feasible = bool(np.all((low <= mean) & (mean <= high)))
        return self._goal.decision(inputs, mean, variance, feasible)
