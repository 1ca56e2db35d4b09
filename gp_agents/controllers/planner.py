"""Sequential quadratic programming over a plan of inputs, for any forecast.

Each iteration makes the forecast linear about the plan, which leaves a quadratic program, and steps
towards its solution. A plan that starts from the last sample's is nearly right, so one iteration a
sample is usually enough. So a search may be given an allowance of work, and what it leaves undone
is done at the next sample. Work is counted and never timed, so that a run repeats exactly.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import inf
from typing import Any, NamedTuple

import daqp
import numpy as np

from gp_agents.controllers import cost
from gp_agents.controllers.timing import Timing
from gp_agents.derived import Derives
from gp_agents.scale import scaled
from gp_envs.checks import Array
from gp_envs.spec import LoopSpec

_KEPT = 1e-4  # a violation this small is the solver's tolerance
_STEP_LENGTHS = (1.0, 0.4, 0.1, 0.02)  # tried in turn, until the cost falls
_LEAST_SAVING = 1e-3  # share of the cost that an iteration must save to earn another
_NO_COST = 1e-12
# Work is counted in forecasts of one sample by one model. A call costs this many besides, and a
# quadratic program one for so many entries of its matrix in each of its iterations.
_CALL, _ENTRIES = 12, 800

# Takes a plan (rows, inputs), the number of samples wanted, and whether derivatives are. Gives
#   the outputs (samples, outputs), with the plan's last row held;
#   their slopes by the flat plan (samples, outputs, moves);
#   the doubt (outputs, 1 + moves, 1 + moves, samples): the covariance of an output and its slopes.
Forecast = Callable[[Array, int, bool], tuple[Array, Any, Array]]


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
        tracked: The outputs that have references; by default the spec's.
        checked: The indices of the samples that have output limits.
        margin: The fields of `cost.MARGIN`.
        accuracy: The error in the outputs at which the search may end.
        models: How many a forecast holds, with their outputs side by side. Each has its own columns
            in references, limits and `weights`, and a violation is the worst under any.
        delay: The samples that a forecast runs through before its first.

    Attributes:
        tracked: The columns of a forecast that have references.
        allowance: The work that is left. Once it is spent, a search ends after one iteration.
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
        tracked: Sequence[int] | None = None,
        checked: Any = (),
        margin: tuple[float, float, float] = (0.0, 0.0, 0.0),
        accuracy: float = 0.0,
        models: int = 1,
        delay: int = 0,
    ) -> None:
        self.horizon, self.steps = len(timing.starts), len(timing.samples)
        self.allowance, self._forecast_work = inf, models * (_CALL + delay + self.steps)
        self._accuracy, self._columns = accuracy, models * spec.n_y
        tracked = spec.tracked if tracked is None else tracked
        self.tracked = [m * spec.n_y + j for m in range(models) for j in tracked]
        self._inputs = np.zeros(spec.n_u, cost.INPUT)
        self._inputs["move"], self._inputs["effort"] = move_weight, q
        self._inputs["zero"] = scaled(0.0, spec.u_scale)
        self._inputs["rate"] = np.minimum(rate, cost.UNBOUNDED)
        self._outputs = np.array(list(zip(self.tracked, weights, strict=True)), cost.OUTPUT)
        self._margin, self._checked = np.array([margin], cost.MARGIN), np.array(checked, np.int64)
        self._timing, self._limits_rate = timing, bool(np.isfinite(rate).any())

    @cached_property
    def _problem(self) -> cost.Problem:
        n_u, checks, timing = len(self._inputs), len(self._checked), self._timing
        size, margin = self.horizon * n_u, self._margin[0]
        rate_rows, variables = size * self._limits_rate, size + checks
        rows = np.zeros((rate_rows + 2 * checks * self._columns, variables))
        rows[:rate_rows] = np.eye(rate_rows, variables) - np.eye(rate_rows, variables, k=-n_u)
        lower, upper = np.outer([-cost.UNBOUNDED, cost.UNBOUNDED], np.ones(variables + len(rows)))
        lower[size:variables] = 0.0
        return cost.Problem(
            inputs=self._inputs,
            outputs=self._outputs,
            moves=timing.moves,
            samples=timing.samples,
            margin=self._margin,
            checked=self._checked,
            last=np.zeros(n_u),
            reference=np.zeros((self.steps, len(self.tracked))),
            limits=np.zeros((2, checks, self._columns)),
            hessian=margin["square"] * np.eye(variables),  # the violations' part stays as it is
            gradient=np.full(variables, margin["linear"] / 2),
            rows=rows,
            lower=lower,
            upper=upper,
            rate_rows=rate_rows,
        )

    def lay_out(self) -> None:
        """Make the compiled form now, so that the first step need not."""
        self._problem  # noqa: B018

    def aim(self, last: Array, reference: Array) -> None:
        """Set the input that moves count from, and references whose last is held."""
        cost.aim(self._problem, last, reference)

    def limit(self, limits: Array) -> None:
        """Set the low and the high limit of each output at each checked sample."""
        self._problem.limits[:] = limits

    @property
    def weights(self) -> Array:
        return self._outputs["weight"].copy()

    def weigh_moves(self, move_weight: float | Array) -> None:
        self._inputs["move"] = move_weight

    def weigh_outputs(self, weights: Array) -> None:
        self._outputs["weight"] = weights

    def weigh_efforts(self, q: Array) -> None:
        self._inputs["effort"] = q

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
                self.allowance -= 2 * self._forecast_work
            if (step := self._step(plan, slopes)) is None:
                break
            inputs, foreseen = np.empty(plan.inputs.shape), np.empty(plan.outputs.shape)
            size = cost.foresee(plan.inputs, plan.outputs, slopes, step, inputs, foreseen)
            # A linearisation's error is of second order in the step, so a small one needs no check.
            if size**2 < self._accuracy:
                total, violation = cost.assess(problem, inputs, foreseen, plan.doubt)
                return Plan(inputs, foreseen, slopes, plan.doubt, total, violation)
            before, plan = plan, self._line_search(forecast, plan, inputs)
            if before.cost - plan.cost < _LEAST_SAVING * plan.cost + _NO_COST:
                break
            if self.allowance <= 0 or abs(plan.outputs - foreseen).max() < self._accuracy:
                break
        return plan

    def attempt(self, forecast: Forecast, wanted: Array, derivatives: bool = False) -> Plan:
        """What the nearest plan that the actuator can follow would lead to."""
        inputs = np.empty(wanted.shape)
        cost.make_reachable(self._problem, wanted, inputs)
        outputs, slopes, doubt = forecast(inputs, self.steps, derivatives)
        self.allowance -= (1 + derivatives) * self._forecast_work
        total, violation = cost.assess(self._problem, inputs, outputs, doubt)
        return Plan(inputs, outputs, slopes, doubt, total, violation)

    def final_miss(self, plan: Plan) -> float:
        """How far from their reference the tracked outputs end."""
        ends, wanted = plan.outputs[-1].tolist(), self._problem.reference[-1].tolist()
        misses = (abs(ends[j] - value) for j, value in zip(self.tracked, wanted, strict=True))
        return max(misses, default=0.0)

    def is_limited(self, plan: Plan) -> bool:
        """Whether the plan touches or crosses an output limit."""
        return plan.violation > -max(self._accuracy, _KEPT)

    def _line_search(self, forecast: Forecast, plan: Plan, inputs: Array) -> Plan:
        """The first plan on the way back from these inputs that is better; else the plan itself."""
        for length in _STEP_LENGTHS:
            trial = self.attempt(forecast, plan.inputs + length * (inputs - plan.inputs))
            if trial.cost < plan.cost:
                return trial
        return plan

    def _step(self, plan: Plan, slopes: Array) -> Array | None:
        """The Gauss-Newton step of the flat plan, or None if there is none to be had."""
        problem = self._problem
        if not cost.expand(problem, plan.inputs, plan.outputs, slopes, plan.doubt):
            return None
        rows, upper, lower = problem.rows, problem.upper, problem.lower
        if len(problem.checked):
            rows = rows[: cost.add_limits(problem, plan.outputs, slopes, plan.doubt)]
            upper, lower = (ends[: sum(rows.shape)] for ends in (upper, lower))
        solution, _, flag, info = daqp.solve(problem.hessian, problem.gradient, rows, upper, lower)
        width = len(solution)
        self.allowance -= 2 * _CALL + (width + info["iterations"]) * width * len(upper) // _ENTRIES
        return solution[: plan.inputs.size] if flag > 0 else None


def shifted(inputs: Array) -> Array:
    """A plan one sample later: the warm start."""
    later = inputs.copy()
    later[:-1] = inputs[1:]
    return later
