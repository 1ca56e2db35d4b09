"""Predictive control over a fitted model: plan the inputs, apply the first, and plan again.

Output limits are tightened by a multiple of the forecast's deviation, so that they hold with a
given probability. Where a model has rivals, one plan serves all that are in play: their costs count
by their odds, and each must keep the limits by its own deviation.
"""

from operator import attrgetter
from typing import Any

import numpy as np

from gp_agents.controllers.actuator import Actuator
from gp_agents.controllers.goal import Goal, MPCDecision
from gp_agents.controllers.loop import Law
from gp_agents.controllers.planner import MAX_MOVES, Forecast, Plan, Planner, Timing, shifted
from gp_agents.dynamics.analysis import time_constant
from gp_agents.estimation.mixture import FittedBelief, Mixture
from gp_agents.estimation.signals import Signals
from gp_envs.checks import Array

_ITERATIONS = 15  # at most; with a warm start and a steady reference, one is enough
_ACCURACY = 0.1  # of the noise's deviation: a closer search would not show in the error
_SETTLING = 3  # time constants: 95% of a step
_SHORTEST_DEFAULT, _LONGEST_DEFAULT = 10, 60  # horizons; the tail covers what a longer one would
_PRICES = (1e3, 1e3)  # of a violation: high enough to keep limits that can be kept
_ARRIVED = 0.02  # of a half-range: a plan that ends this near its reference is not stuck
_SECOND_OPINION = 10  # samples between searches from elsewhere, for a reference that is held
_LEVELS = np.linspace(-0.9, 0.9, 11)  # of the constant plans; a third will do once under way
_CONSTANT_ITERATIONS = 3
_COST = attrgetter("cost")
# The margins depend on the plan, so it is made again if its variance outgrew them by this factor.
_OUTGROWN, _PASSES = 1.2, 3


def _settling(poles: list[float]) -> int:
    """The first model's, in samples; but no longer than an unstable rival takes to run away."""
    own, *rivals = poles
    times = [time_constant(pole) for pole in rivals if pole >= 1]
    return int(_SETTLING * min([time_constant(own), *times])) if own < 1 else 0


class MPCLaw(Law):
    weighs_rivals = True
    saved_state = (
        *("warm", "age", "end", "last_end"),
        *("planned", "inputs", "prediction", "feasible"),
    )

    def __init__(self, goal: Goal) -> None:
        self._goal, self._spec, self._limits = goal, goal.spec, goal.limits
        self._clear(0)

    def _clear(self, horizon: int) -> None:
        self._warm, self._inputs = np.zeros((2, horizon, self._spec.n_u))
        self._prediction = np.zeros((horizon, self._spec.n_y))
        self._variance: Array | None = None
        self._planned = self._feasible = False
        self._age, self._end, self._last_end = 0, 0.0, 0.0

    def prepare(self, estimator: FittedBelief, may_refuse: bool) -> None:
        spec, members = self._spec, estimator.members
        settling = _settling([member.slowest_pole for member in members])
        longest = min(_LONGEST_DEFAULT, MAX_MOVES // spec.n_u)
        horizon = self._goal.horizon or min(max(settling, spec.preview, _SHORTEST_DEFAULT), longest)
        responses = members[0].step_responses(horizon)[:, list(spec.tracked)]
        gain = min(np.sum(responses**2) / (horizon * spec.n_u), 1.0)
        accuracy = _ACCURACY * members[0].noise[list(spec.tracked)].min() ** 0.5
        tail = min(horizon, max(settling - _SHORTEST_DEFAULT, 0))
        stagger = max(member.stagger for member in members)  # a late input needs a horizon too
        timing = Timing.every_sample(spec, horizon, tail + stagger)
        self._estimator, self._limited = estimator, horizon + stagger
        self._clear(horizon)
        # As in the bank's law, moves cost more with the square of the time that an input waits.
        calm = 1 + (np.array(members[0].delays) - min(members[0].delays)) ** 2
        self._planners = []  # for each number of members in play
        for models in range(1, len(members) + 1):
            planner = self._goal.planner(timing, self._limited, _PRICES, accuracy, models)
            planner.weigh_moves(calm * self._goal.move_weight * gain)
            planner.aim(self._warm[0], np.zeros((1, models * spec.n_tracked)))  # lays it out
            self._planners.append(planner)

    def restart(self, estimator: FittedBelief) -> None:
        self._warm = np.tile(estimator.last_input, (len(self._warm), 1))
        self._planned, self._age = False, 0

    def decide(self, estimator: FittedBelief, signals: Signals, actuator: Actuator) -> Array:
        last = actuator.last if actuator.limits_rate else estimator.last_input
        planner, limits, horizon = self._planners[0], self._limits, len(self._warm)
        reference = signals.references(estimator.delay)
        several = estimator.in_play if isinstance(estimator, Mixture) else None
        models: Any = several or estimator
        if several:
            count = len(several.odds)
            planner, reference = self._planners[count - 1], np.tile(reference, count)
            planner.weigh_outputs(np.repeat(several.odds, self._spec.n_tracked))
            limits = None if limits is None else np.tile(limits, count)
        if limits is None:
            planner.aim(last, reference)
            plan = self._search(planner, models.forecast, self._warm, reference)
            self._variance = None
        else:
            start, variance = self._warm, models.spread(self._warm, self._limited)
            for _ in range(_PASSES):
                planner.aim(last, reference, self._goal.within(limits, variance))
                plan = self._search(planner, models.forecast, start, reference)
                start, assumed = plan.inputs, variance
                variance = models.spread(start, self._limited)
                if np.all(variance <= _OUTGROWN * assumed):
                    break
            self._variance = variance[:horizon]
        self._inputs, self._prediction = plan.inputs, plan.outputs[:horizon]
        if several:
            self._prediction, self._variance = several.mean(self._prediction), None
        self._planned, self._feasible = True, plan.feasible
        return plan.inputs[0]

    def _search(self, planner: Planner, forecast: Forecast, start: Array, reference: Array) -> Plan:
        """A plan that ends off the reference may be in a flat spot, or on a branch with a dead end.

        So the best constant plan is then improved too, now and then and when the goal moves.
        """
        plan, self._end = planner.solve(forecast, start, _ITERATIONS), reference.item(-1)
        is_due = self._age % _SECOND_OPINION == 0 or abs(self._end - self._last_end) > _ARRIVED
        if not is_due or planner.final_miss(plan) < _ARRIVED:
            return plan
        levels = _LEVELS[2::3] if self._age else _LEVELS
        constants = (planner.attempt(forecast, np.full_like(start, level)) for level in levels)
        other = planner.improve(forecast, min(constants, key=_COST), _CONSTANT_ITERATIONS)
        return min(plan, other, key=_COST)

    def follow(self, estimator: FittedBelief, signals: Signals) -> None:
        self._warm = shifted(self._inputs) if self._planned else self._warm
        self._age, self._last_end = self._age + 1, self._end

    @property
    def decision(self) -> MPCDecision | None:
        if not self._planned:
            return None
        if self._variance is None:  # few ask for it, so it waits until now
            self._variance = self._estimator.spread(self._inputs)
        return self._goal.decision(self._inputs, self._prediction, self._variance, self._feasible)
