"""Sequential quadratic programming over a plan of inputs, for any forecast.

Each iteration makes the forecast linear about the plan, which leaves a quadratic program, and steps
towards its solution. A plan that starts from the last sample's is nearly right, so one iteration a
sample is usually enough.
"""

from collections.abc import Callable
from functools import cached_property
from math import inf
from typing import Any, NamedTuple

import daqp
import numpy as np

from gp_agents.arrays import Records, zeros
from gp_agents.controllers import cost
from gp_agents.derived import Derives
from gp_agents.scale import scaled
from gp_envs.checks import Array, whole
from gp_envs.spec import LoopSpec

MAX_MOVES = 400  # horizon times inputs
_KEPT = 1e-4  # a violation this small is the solver's tolerance
_STEP_LENGTHS = (1.0, 0.4, 0.1, 0.02)  # tried in turn, until the cost falls
_LEAST_SAVING = 1e-3  # share of the cost that an iteration must save to earn another
_NO_COST = 1e-12

# Takes a plan (rows, inputs), the number of samples wanted, and whether derivatives are. Gives
#   the outputs (samples, outputs), with the plan's last row held;
#   their slopes by the flat plan (samples, outputs, moves);
#   the doubt (outputs, 1 + moves, 1 + moves, samples): the covariance of an output and its slopes.
Forecast = Callable[[Array, int, bool], tuple[Array, Any, Array]]


class Timing(NamedTuple):
    """When each row of a plan begins, how much its effort counts, and the `cost.SAMPLE`s."""

    starts: Any
    efforts: Array
    samples: Records

    @classmethod
    def every_sample(cls, spec: LoopSpec, horizon: int, tail: int) -> "Timing":
        """`tail` samples count after the horizon too, with the last input held.

        They stop a plan from leaving a non-minimum-phase plant in a state that it cannot sustain.
        """
        horizon = whole("horizon", horizon, 1, MAX_MOVES // spec.n_u)
        samples = np.ones(horizon + tail, cost.SAMPLE)
        samples["time"] = np.arange(horizon + tail)
        return cls(np.arange(horizon), np.ones(horizon), samples)


class Plan(NamedTuple):
    inputs: Array
    outputs: Array
    slopes: Any
    doubt: Array
    cost: float
    violation: float

    @property
    def feasible(self) -> bool:
        return self.violation < _KEPT and self.cost < inf


class Planner(Derives):
    """Minimises the weighted squared tracking error plus penalties on the input and its moves.

    All is in the spec's scale. Input and rate limits are hard. Output limits are soft, so that
    where they cannot be kept the plan is the one that violates them least.

    Args:
        weights: Of each tracked output's squared error.
        q: Of each input's squared distance from zero.
        rate: The largest change of each input in a sample.
        limited: How many of the first samples have output limits.
        margin: The fields of `cost.MARGIN`.
        accuracy: The error in the outputs at which the search may end.
        models: How many a forecast holds, with their outputs side by side. Each has its own columns
            in references, limits and `weights`, and a violation is the worst under any.
    """

    def __init__(
        self,
        spec: LoopSpec,
        timing: Timing,
        *,
        weights: Array,
        q: Array,
        rate: Array,
        move_weight: float,
        limited: int = 0,
        margin: tuple[float, float, float] = (0.0, 0.0, 0.0),
        accuracy: float = 0.0,
        models: int = 1,
    ) -> None:
        self.horizon, self.steps = len(timing.starts), len(timing.samples)
        self._accuracy = accuracy
        self._tracked = [m * spec.n_y + j for m in range(models) for j in spec.tracked]
        self._inputs = np.zeros(spec.n_u, cost.INPUT)
        self._inputs["move"], self._inputs["effort"] = move_weight, q
        self._inputs["zero"] = scaled(0.0, spec.u_scale)
        self._inputs["rate"] = np.minimum(rate, cost.UNBOUNDED)
        self._outputs = np.array(list(zip(self._tracked, weights, strict=True)), cost.OUTPUT)
        moves = np.ones(self.horizon, cost.MOVE)
        moves["after"][1:], moves["held"] = np.diff(timing.starts), timing.efforts
        self._terms = self._outputs, moves, timing.samples, np.array([margin], cost.MARGIN)
        self._limits_shape, size = (2, limited, models * spec.n_y), self.horizon * spec.n_u
        differences = np.eye(size) - np.eye(size, k=-spec.n_u)
        self._limited_moves = differences if np.isfinite(rate).any() else differences[:0]

    @cached_property
    def _problem(self) -> cost.Problem:
        rows, size = self._limited_moves.shape
        goal = zeros(len(self._inputs), (self.steps, len(self._tracked)), self._limits_shape)
        program = zeros((size, size), size, size + rows, size + rows)
        return cost.Problem(self._inputs, *self._terms, *goal, *program)

    def aim(self, last: Array, reference: Array, limits: Array | None = None) -> None:
        """Set the input that moves count from, references whose last is held, and limits."""
        cost.aim(self._problem, last, reference)
        if limits is not None:
            self._problem.limits[:] = limits

    def weigh_moves(self, move_weight: float | Array) -> None:
        self._inputs["move"] = move_weight

    def weigh_outputs(self, weights: Array) -> None:
        self._outputs["weight"] = weights

    def reassessed(self, plan: Plan) -> Plan:
        return Plan(*plan[:-2], *cost.assess(self._problem, plan.inputs, plan.outputs, plan.doubt))

    def solve(self, forecast: Forecast, start: Array, iterations: int) -> Plan:
        return self.improve(forecast, self.attempt(forecast, start, derivatives=True), iterations)

    def improve(self, forecast: Forecast, plan: Plan, iterations: int) -> Plan:
        problem = self._problem
        for _ in range(iterations):
            slopes = plan.slopes
            if slopes is None:
                slopes = forecast(plan.inputs, self.steps, True)[1]
            if (step := self._step(plan, slopes)) is None:
                break
            inputs, foreseen = np.empty(plan.inputs.shape), np.empty(plan.outputs.shape)
            size = cost.foresee(plan.inputs, plan.outputs, slopes, step, inputs, foreseen)
            # A linearisation's error is of second order in the step, so a small one needs no check.
            if size**2 < self._accuracy:
                verdict = cost.assess(problem, inputs, foreseen, plan.doubt)
                return Plan(inputs, foreseen, slopes, plan.doubt, *verdict)
            before, plan = plan, self._line_search(forecast, plan, inputs)
            if before.cost - plan.cost < _LEAST_SAVING * plan.cost + _NO_COST:
                break
            if abs(plan.outputs - foreseen).max() < self._accuracy:
                break
        return plan

    def attempt(self, forecast: Forecast, wanted: Array, derivatives: bool = False) -> Plan:
        """What the nearest plan that the actuator can follow would lead to."""
        inputs = np.empty(wanted.shape)
        cost.make_reachable(self._problem, wanted, inputs)
        outputs, slopes, doubt = forecast(inputs, self.steps, derivatives)
        verdict = cost.assess(self._problem, inputs, outputs, doubt)
        return Plan(inputs, outputs, slopes, doubt, *verdict)

    def final_miss(self, plan: Plan) -> float:
        """How far from their reference the tracked outputs end."""
        ends, wanted = plan.outputs[-1].tolist(), self._problem.reference[-1].tolist()
        return max(abs(ends[j] - value) for j, value in zip(self._tracked, wanted, strict=True))

    def _line_search(self, forecast: Forecast, plan: Plan, inputs: Array) -> Plan:
        """The first plan on the way back from these inputs that is better; else the plan itself."""
        for length in _STEP_LENGTHS:
            trial = self.attempt(forecast, plan.inputs + length * (inputs - plan.inputs))
            if trial.cost < plan.cost:
                return trial
        return plan

    def _step(self, plan: Plan, slopes: Array) -> Array | None:
        """The Gauss-Newton step of the flat plan, or None if there is none to be had."""
        problem, outlook = self._problem, (plan.outputs, slopes, plan.doubt)
        if not cost.expand(problem, plan.inputs, *outlook):
            return None
        bounds = self._limited_moves, problem.upper, problem.lower
        program = problem.hessian, problem.gradient, *bounds
        if problem.limits.size:
            program = cost.with_soft_limits(program, problem, *outlook)
        solution, _, flag, _ = daqp.solve(*program)
        return solution[: plan.inputs.size] if flag > 0 else None


def shifted(inputs: Array) -> Array:
    """A plan one sample later: the warm start."""
    later = inputs.copy()
    later[:-1] = inputs[1:]
    return later
