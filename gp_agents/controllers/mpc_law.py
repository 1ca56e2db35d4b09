"""Predictive control over a fitted model: plan the inputs, apply the first, and plan again.

Output limits are tightened by a multiple of the forecast's deviation, so that they hold with a
given probability. Where a model has rivals, one plan serves all that are in play: their costs count
by their odds, and each must keep the limits by its own deviation.
"""

from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from gp_agents.controllers import band
from gp_agents.controllers.actuator import Actuator
from gp_agents.controllers.goal import MILD_PRICES, Goal, MPCDecision
from gp_agents.controllers.loop import Law
from gp_agents.controllers.margins import Margins
from gp_agents.controllers.planner import Forecast, Plan, Planner, shifted
from gp_agents.controllers.response import Response
from gp_agents.controllers.timing import MAX_MOVES, Timing, thinned
from gp_agents.dynamics.analysis import time_constant
from gp_agents.estimation.mixture import FittedBelief, Mixture
from gp_agents.estimation.signals import Signals
from gp_envs.checks import Array, held

_ITERATIONS = 15  # at most; with a warm start and a steady reference, one is enough
_ACCURACY = 0.1  # of the noise's deviation: a closer search would not show in the error
_SETTLING = 3  # time constants: 95% of a step
_SHORTEST_DEFAULT, _LONGEST_DEFAULT = 10, 60  # horizons; the tail covers what a longer one would
_PRICES = (1e3, 1e3)  # of a violation: high enough to keep limits that can be kept
_ARRIVED = 0.02  # of a half-range: a plan that ends this near its reference is not stuck
_SECOND_OPINION = 10  # samples between searches from elsewhere, for a reference that is held
_LEVELS = (0.0, -0.54, 0.54, -0.9, 0.9, -0.36, 0.36, -0.72, 0.72, -0.18, 0.18)  # of constant plans
_USUAL_LEVELS = 3  # of those will do once under way
_CONSTANT_ITERATIONS = 3
_COST = attrgetter("cost")
# The margins depend on the plan, so it is made again if its variance outgrew them by this factor.
# An input that has changed by less than so many half-ranges cannot have done that.
_OUTGROWN, _SAME_INPUT = 1.2, 0.02

# A step's work, as `Planner` counts it, is about a millisecond, less each rival's filtering.
_ALLOWANCE, _RIVAL = 1200, 150


def _settling(poles: list[float]) -> int:
    """The first model's, in samples; but no longer than an unstable rival takes to run away."""
    own, *rivals = poles
    times = [time_constant(pole) for pole in rivals if pole >= 1]
    return int(_SETTLING * min([time_constant(own), *times])) if own < 1 else 0


def _by_blocks(
    forecast: Forecast, timing: Timing, rows: Any, plan: Array, steps: int, derivatives: bool
) -> tuple[Array, Any, Array]:
    """The forecast of a plan in blocks, from one that takes the input at each sample."""
    y, slopes, doubt = forecast(plan[rows], steps, derivatives)
    if derivatives:
        by_row = np.add.reduceat(slopes.reshape(*y.shape, len(rows), -1), timing.starts, axis=2)
        slopes = by_row.reshape(*y.shape, plan.size)
    return y, slopes, doubt


class MPCLaw(Law):
    """`limited` says whether an output limit shaped the last decision."""

    weighs_rivals = True
    saved_state = (
        *("warm", "age", "wanted", "last_wanted", "owed", "still_owed"),
        *("planned", "inputs", "prediction", "feasible", "limited"),
    )

    def __init__(self, goal: Goal) -> None:
        self._goal, self._spec = goal, goal.spec
        self._clear(0)

    def _clear(self, horizon: int) -> None:
        self._warm, self._inputs = np.zeros((2, horizon, self._spec.n_u))
        self._prediction = np.zeros((horizon, self._spec.n_y))
        self._variance: Array | None = None
        self._planned = self._feasible = self.limited = self._owed = self._still_owed = False
        self._age, self._wanted, self._last_wanted = 0, 0.0, 0.0

    def prepare(self, estimator: FittedBelief, may_refuse: bool) -> None:
        # Taken once, so that a new goal is met alike whether or not the weights have moved since.
        first = estimator.members[0]
        self._responses, self._noise = first.step_responses(_LONGEST_DEFAULT), first.noise
        self._estimator = estimator
        self._clear(self._arrange())

    def pursue(self, goal: Goal) -> None:
        self._goal = goal
        if len(self._warm):  # or else there is no model yet
            horizon, kept = self._arrange(), (self._warm, self._inputs, self._prediction)
            self._warm, self._inputs, self._prediction = (held(x, horizon) for x in kept)
            self._variance = None

    def _arrange(self) -> int:
        """Lay out the planning for this goal and this model. Returns the horizon."""
        spec, goal, members = self._spec, self._goal, self._estimator.members
        settling = _settling([member.slowest_pole for member in members])
        wanted = max(settling, spec.preview, _SHORTEST_DEFAULT)
        if goal.response_times.any() or not goal.steered:
            # Both need a long view, unless an unstable model would run away in it.
            escapes = [time_constant(m.slowest_pole) for m in members if m.slowest_pole >= 1]
            wanted = max(wanted, int(min([_LONGEST_DEFAULT, *escapes])))
        horizon = goal.horizon or min(wanted, _LONGEST_DEFAULT, MAX_MOVES // spec.n_u)
        tail = min(horizon, max(settling - _SHORTEST_DEFAULT, 0))
        stagger = max(member.stagger for member in members)  # a late input needs a horizon too
        # Only a loop with one input is held to a time. Blocks would cost several some accuracy.
        edges = thinned(horizon) if spec.n_u == 1 else np.arange(horizon + 1)
        self._allowance = _ALLOWANCE - _RIVAL * (len(members) - 1) if spec.n_u == 1 else np.inf
        self._timing = Timing.in_blocks(edges, tail + stagger, ramps=bool(goal.steered))
        self._rows = self._timing.rows_at(np.arange(horizon))
        self._checked = thinned(horizon + stagger)[1:] - 1
        self._planners: dict[int, tuple[Planner, Response | None]] = {}
        self._add_planner(len(members))
        return horizon

    def _add_planner(self, models: int) -> tuple[Planner, Response | None]:
        """There is one for each number of members in play."""
        goal, timing, first = self._goal, self._timing, self._estimator.members[0]
        squares = self._responses[: len(self._rows)] ** 2
        gain = min(goal.watched @ squares.mean(axis=(0, 2)), 1.0)
        accuracy = _ACCURACY * float(self._noise[goal.watched > 0].min()) ** 0.5
        prices = _PRICES if goal.steered else MILD_PRICES
        planner = goal.planner(timing, self._checked, prices, accuracy, models, first.delay)
        # As in the bank's law, moves cost more with the square of the time that an input waits.
        calm = 1 + (np.array(first.delays) - min(first.delays)) ** 2
        planner.weigh_moves((calm if goal.steered else band.CALM) * goal.move_weight * gain)
        planner.lay_out()
        response = Response(goal, timing, planner, models) if goal.response_times.any() else None
        self._planners[models] = planner, response
        return planner, response

    def restart(self, estimator: FittedBelief) -> None:
        self._warm = np.tile(estimator.last_input, (len(self._warm), 1))
        self._planned, self._age, self._owed = False, 0, False

    def decide(self, estimator: FittedBelief, signals: Signals, actuator: Actuator) -> Array:
        goal, horizon = self._goal, len(self._warm)
        last = actuator.last if actuator.limits_rate else estimator.last_input
        reference = goal.references(signals.references(estimator.delay))
        several = estimator.in_play if isinstance(estimator, Mixture) else None
        members = several.members if several else estimator.members
        planner, response = self._planners.get(len(members)) or self._add_planner(len(members))
        forecast: Forecast = (several or members[0]).forecast
        start = self._warm
        if planner.horizon < horizon:
            forecast = partial(_by_blocks, forecast, self._timing, self._rows)
            start = start[self._timing.starts]
        if several:
            reference = np.tile(reference, len(members))
            planner.weigh_outputs(np.outer(several.odds, goal.weights).ravel())
        planner.allowance = self._allowance
        planner.aim(last, reference)
        if margins := goal.limits is not None and Margins(goal, self._checked, members):
            assumed = margins.variance(self._warm)
            planner.limit(margins.limits(assumed))
        plan = planner.attempt(forecast, start, derivatives=True)
        if response:
            before = np.concatenate([member.arrival() for member in members])
            response.impose(plan, before, last, reference)
            plan = planner.reassessed(plan)
        plan = planner.improve(forecast, plan, _ITERATIONS)
        plan = self._reconsidered(planner, forecast, plan, reference)
        if margins and abs(plan.inputs - start).max() > _SAME_INPUT:
            variance = margins.variance(plan.inputs[self._rows])
            if np.any(variance > _OUTGROWN * assumed):
                planner.limit(margins.limits(variance))
                plan = planner.improve(forecast, planner.reassessed(plan), _ITERATIONS)

        self._inputs = plan.inputs if planner.horizon == horizon else plan.inputs[self._rows]
        self._prediction, self._variance = plan.outputs[:horizon], None
        if several:
            self._prediction = several.mean(self._prediction)
        self._planned, self._feasible = True, plan.feasible
        self.limited = bool(margins) and planner.is_limited(plan)
        return plan.inputs[0]

    def _reconsidered(
        self, planner: Planner, forecast: Forecast, plan: Plan, reference: Array
    ) -> Plan:
        """A plan that ends off the reference may be in a flat spot, or on a branch with a dead end.

        So the best constant plan is then improved too, now and then and when the goal moves. If
        the allowance runs out first, that is owed to the next sample, which tries other levels.
        """
        self._wanted = reference.item(0, -1) if reference.size else 0.0
        is_due = (
            self._age % _SECOND_OPINION == 0 or abs(self._wanted - self._last_wanted) > _ARRIVED
        )
        self._still_owed = (is_due or self._owed) and planner.final_miss(plan) >= _ARRIVED
        if not self._still_owed:
            return plan
        constants, first = [], self._age if self._owed else 0
        for i in range(first, first + (_USUAL_LEVELS if self._age else len(_LEVELS))):
            level = _LEVELS[i % len(_LEVELS)]
            constants.append(planner.attempt(forecast, np.full_like(plan.inputs, level)))
            if planner.allowance <= 0:
                return min(plan, *constants, key=_COST)
        self._still_owed = False
        other = planner.improve(forecast, min(constants, key=_COST), _CONSTANT_ITERATIONS)
        return min(plan, other, key=_COST)

    def follow(self, estimator: FittedBelief, signals: Signals) -> None:
        self._warm = shifted(self._inputs) if self._planned else self._warm
        self._age, self._last_wanted, self._owed = self._age + 1, self._wanted, self._still_owed

    @property
    def decision(self) -> MPCDecision | None:
        if not self._planned:
            return None
        if self._variance is None:  # few ask for it, so it waits until now
            self._variance = self._estimator.spread(self._inputs)
        return self._goal.decision(self._inputs, self._prediction, self._variance, self._feasible)
