"""Predictive control over a fitted model: plan the inputs, apply the first, and plan again.

Output limits are tightened by a multiple of the forecast's deviation, so that they hold with a
given probability.
"""

from operator import attrgetter

import numpy as np

from gp_agents.controllers.actuator import Actuator
from gp_agents.controllers.goal import Goal, MPCDecision
from gp_agents.controllers.loop import Law
from gp_agents.controllers.planner import MAX_MOVES, Plan, Timing, shifted
from gp_agents.dynamics.analysis import time_constant
from gp_agents.estimation.loop_filter import LoopFilter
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
_RIVAL_ITERATIONS = 3
_COST = attrgetter("cost")
# The margins depend on the plan, so it is made again if its variance outgrew them by this factor.
_OUTGROWN, _PASSES = 1.2, 3


class MPCLaw(Law):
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

    def prepare(self, estimator: LoopFilter, may_refuse: bool) -> None:
        spec, pole = self._spec, estimator.slowest_pole
        settling = int(_SETTLING * time_constant(pole)) if pole < 1 else 0
        longest = min(_LONGEST_DEFAULT, MAX_MOVES // spec.n_u)
        horizon = self._goal.horizon or min(max(settling, spec.preview, _SHORTEST_DEFAULT), longest)
        responses = estimator.step_responses(horizon)[:, list(spec.tracked)]
        gain = min(np.sum(responses**2) / (horizon * spec.n_u), 1.0)
        accuracy = _ACCURACY * estimator.noise[list(spec.tracked)].min() ** 0.5
        tail = min(horizon, max(settling - _SHORTEST_DEFAULT, 0))
        timing = Timing.every_sample(spec, horizon, tail)
        self._planner = self._goal.planner(timing, horizon, _PRICES, accuracy)
        self._planner.weigh_moves(self._goal.move_weight * gain)
        self._estimator = estimator
        self._clear(horizon)
        self._planner.aim(self._warm[0], np.zeros((1, spec.n_tracked)))  # lays its problem out

    def restart(self, estimator: LoopFilter) -> None:
        self._warm = np.tile(estimator.last_input, (len(self._warm), 1))
        self._planned, self._age = False, 0

    def decide(self, estimator: LoopFilter, signals: Signals, actuator: Actuator) -> Array:
        last = actuator.last if actuator.limits_rate else estimator.last_input
        warm = self._warm
        planner, reference = self._planner, signals.references(estimator.delay)
        if self._limits is None:
            planner.aim(last, reference)
            plan = self._search(estimator, warm, reference)
            self._variance = None
        else:
            start, variance = warm, estimator.spread(warm)
            for _ in range(_PASSES):
                planner.aim(last, reference, self._goal.within(self._limits, variance))
                plan = self._search(estimator, start, reference)
                start, assumed, variance = plan.inputs, variance, estimator.spread(plan.inputs)
                if np.all(variance <= _OUTGROWN * assumed):
                    break
            self._variance = variance
        self._inputs, self._prediction = plan.inputs, plan.outputs[: len(warm)]
        self._planned, self._feasible = True, plan.feasible
        return plan.inputs[0]

    def _search(self, estimator: LoopFilter, start: Array, reference: Array) -> Plan:
        """A plan that ends off the reference may be in a flat spot, or on a branch with a dead end.

        So the best constant plan is then improved too, now and then and when the goal moves.
        """
        planner, forecast = self._planner, estimator.forecast
        plan, self._end = planner.solve(forecast, start, _ITERATIONS), reference.item(-1)
        is_due = self._age % _SECOND_OPINION == 0 or abs(self._end - self._last_end) > _ARRIVED
        if not is_due or planner.final_miss(plan) < _ARRIVED:
            return plan
        levels = _LEVELS[2::3] if self._age else _LEVELS
        rivals = (planner.attempt(forecast, np.full_like(start, level)) for level in levels)
        rival = planner.improve(forecast, min(rivals, key=_COST), _RIVAL_ITERATIONS)
        return min(plan, rival, key=_COST)

    def follow(self, estimator: LoopFilter, signals: Signals) -> None:
        self._warm = shifted(self._inputs) if self._planned else self._warm
        self._age, self._last_end = self._age + 1, self._end

    @property
    def decision(self) -> MPCDecision | None:
        if not self._planned:
            return None
        if self._variance is None:  # few ask for it, so it waits until now
            self._variance = self._estimator.spread(self._inputs)
        return self._goal.decision(self._inputs, self._prediction, self._variance, self._feasible)
