"""Sequential quadratic programming over a plan of inputs, for any forecast.

The cost is a sum of squared residuals: tracking errors, input moves and the inputs themselves.
Each iteration makes the forecast linear about the plan, which leaves a quadratic program, and steps
towards its solution. A plan that starts from the last sample's is nearly right, so one iteration a
sample is usually enough.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import inf
from typing import Any, NamedTuple

import daqp
import numpy as np

from gp_agents.arrays import Records, clear, clipped, copy, dot, record_type, zeros
from gp_agents.bundle import Bundle
from gp_agents.scale import scaled
from gp_agents.storage import Derives
from gp_envs.checks import Array, whole
from gp_envs.jit import in_place
from gp_envs.spec import LoopSpec

MAX_MOVES = 400  # horizon times inputs
_VIOLATION = 1e3  # price of a half-range of violation; high enough to keep limits that can be kept
_KEPT = 1e-4  # a violation this small is the solver's tolerance
_STEP_LENGTHS = (1.0, 0.4, 0.1, 0.02)  # tried in turn, until the cost falls
_LEAST_SAVING = 1e-3  # share of the cost that an iteration must save to earn another
_NO_COST = 1e-12
_ARRIVED = 0.01  # of a half-range: a plan that ends this near its reference is not stuck
_ASSUMED_GAIN = 0.1  # the least: a step from where the input has no effect may reach where it has
_REGULARISER = 1e-10  # gives an input that has no effect a unique value
_UNBOUNDED = 1e30  # DAQP's infinity

# Takes a plan (horizon, inputs), a number of steps, over the rest of which the last input is held,
# and whether derivatives are wanted. Gives outputs (steps, outputs) and those by the flat plan.
Forecast = Callable[[Array, int, bool], tuple[Array, Any]]

# The weights on an input's squared moves and squared distance from `zero`, and its rate limit.
_INPUT = record_type("move", "effort", "zero", "rate")
_OUTPUT = np.dtype([("column", np.int64), ("weight", np.float64)])  # of a tracked one


class Plan(NamedTuple):
    inputs: Array
    outputs: Array
    cost: float
    violation: float

    @property
    def feasible(self) -> bool:
        return self.violation < _KEPT and self.cost < inf


class _Problem(Bundle):
    """The cost's terms, this sample's goal, and room for the quadratic program."""

    inputs: Records
    outputs: Records
    last: Array
    reference: Array  # a row a step
    limits: Array  # (low and high, horizon, outputs); with no limits, the horizon is empty
    hessian: Array
    gradient: Array
    lower: Array  # bounds on the step: on each input, then on each move if rates are limited
    upper: Array


@in_place
def _aim(problem: _Problem, last: Array, reference: Array) -> None:
    copy(last, problem.last)
    for k in range(len(problem.reference)):
        copy(reference[min(k, len(reference) - 1)], problem.reference[k])


@in_place
def _reachable(problem: _Problem, wanted: Array, plan: Array) -> None:
    """Bring each move in turn within the rate limits, and each input within its range."""
    for k in range(len(plan)):
        for j in range(plan.shape[1]):
            before, rate = plan[k - 1, j] if k else problem.last[j], problem.inputs[j].rate
            plan[k, j] = clipped(clipped(wanted[k, j], before - rate, before + rate), -1.0, 1.0)


@in_place
def _assess(problem: _Problem, plan: Array, y: Array) -> tuple[float, float]:
    """The cost, and the worst violation of a limit."""
    cost = worst = 0.0
    for k in range(len(y)):
        for j, output in enumerate(problem.outputs):
            error = y[k, output.column] - problem.reference[k, j]
            cost += output.weight * error * error
    for k in range(len(plan)):
        for j, terms in enumerate(problem.inputs):
            move = plan[k, j] - (plan[k - 1, j] if k else problem.last[j])
            effort = plan[k, j] - terms.zero
            cost += terms.move * move * move + terms.effort * effort * effort
    for k in range(problem.limits.shape[1]):
        excess = 0.0
        for j in range(y.shape[1]):
            excess = max(
                excess, problem.limits[0, k, j] - y[k, j], y[k, j] - problem.limits[1, k, j]
            )
        cost, worst = cost + _VIOLATION * (excess + excess * excess), max(worst, excess)
    return cost if cost < inf else inf, worst


@in_place
def _quadratic(problem: _Problem, plan: Array, y: Array, slopes: Array) -> bool:
    """Write half the cost's Gauss-Newton expansion, and the step's bounds. True if finite."""
    hessian, gradient, size, n_u = problem.hessian, problem.gradient, plan.size, plan.shape[1]
    clear(gradient)
    for i in range(size):
        clear(hessian[i])
    for k in range(len(y)):
        for j, output in enumerate(problem.outputs):
            row, error = slopes[k, output.column], y[k, output.column] - problem.reference[k, j]
            for i in range(min((k + 1) * n_u, size)):  # later inputs have not acted yet
                weighted = output.weight * row[i]
                gradient[i] += weighted * error
                for other in range(size):
                    hessian[i, other] += weighted * row[other]
    for k in range(len(plan)):
        for j, terms in enumerate(problem.inputs):
            i, move = k * n_u + j, plan[k, j] - (plan[k - 1, j] if k else problem.last[j])
            gradient[i] += terms.move * move + terms.effort * (plan[k, j] - terms.zero)
            hessian[i, i] += terms.move + terms.effort + _REGULARISER
            if k:
                gradient[i - n_u] -= terms.move * move
                hessian[i - n_u, i - n_u] += terms.move
                hessian[i, i - n_u] = hessian[i - n_u, i] = hessian[i, i - n_u] - terms.move
            problem.lower[i], problem.upper[i] = -1 - plan[k, j], 1 - plan[k, j]
            if len(problem.lower) > size:
                problem.lower[size + i] = -terms.rate - move
                problem.upper[size + i] = terms.rate - move
    return dot(gradient, gradient) < _UNBOUNDED and hessian[0, 0] < _UNBOUNDED


@in_place
def _foresee(
    plan: Array, y: Array, slopes: Array, step: Array, new_plan: Array, new_y: Array
) -> float:
    """Write the plan after a step, and its outputs to first order. Returns the step's size."""
    largest = 0.0
    for k in range(len(y)):
        for j in range(y.shape[1]):
            change = dot(slopes[k, j], step)
            new_y[k, j], largest = y[k, j] + change, max(largest, abs(change))
    for k in range(len(plan)):
        for j in range(plan.shape[1]):
            change = step[k * plan.shape[1] + j]
            new_plan[k, j], largest = plan[k, j] + change, max(largest, _ASSUMED_GAIN * abs(change))
    return largest


class Planner(Derives):
    """Minimises the weighted squared tracking error plus penalties on the input and its moves.

    All is in the spec's scale. Input and rate limits are hard. Output limits are soft, so that
    where they cannot be kept the plan is the one that violates them least.

    Args:
        tail: Steps after the horizon that also count, with the last input held. They stop a plan
            from leaving a non-minimum-phase plant in a state that it cannot sustain.
        weights: Of each tracked output's squared error.
        q: Of each input's squared distance from zero.
        rate: The largest change of each input in a sample.
        limited: Whether `solve` is given output limits.
        accuracy: The error in the outputs at which the search may end.
    """

    def __init__(
        self,
        spec: LoopSpec,
        horizon: int,
        *,
        tail: int,
        weights: Array,
        q: Array,
        rate: Array,
        move_weight: float,
        limited: bool = False,
        accuracy: float = 0.0,
    ) -> None:
        self.horizon = whole("horizon", horizon, 1, MAX_MOVES // spec.n_u)
        self.steps, self._accuracy, self._tracked = horizon + tail, accuracy, spec.tracked
        self._inputs = np.zeros(spec.n_u, _INPUT)
        self._inputs["move"], self._inputs["effort"] = move_weight, q
        self._inputs["zero"] = scaled(0.0, spec.u_scale)
        self._inputs["rate"] = np.minimum(rate, _UNBOUNDED)
        self._outputs = np.array(list(zip(spec.tracked, weights, strict=True)), _OUTPUT)
        self._limits_shape, size = (2, horizon * limited, spec.n_y), horizon * spec.n_u
        moves = np.eye(size) - np.eye(size, k=-spec.n_u)
        self._limited_moves = moves if np.isfinite(rate).any() else moves[:0]

    @cached_property
    def _problem(self) -> _Problem:
        rows, size = self._limited_moves.shape
        goal = len(self._inputs), (self.steps, len(self._outputs)), self._limits_shape
        program = (size, size), size, size + rows, size + rows
        return _Problem(self._inputs, self._outputs, *zeros(*goal, *program))

    def aim(self, last: Array, reference: Array, limits: Array | None = None) -> None:
        """Set the input that moves count from, references whose last is held, and limits."""
        _aim(self._problem, last, reference)
        if limits is not None:
            self._problem.limits[:] = limits

    def solve(
        self, forecast: Forecast, start: Array, rivals: Sequence[Array], iterations: int
    ) -> Plan:
        """Improve a plan. If it ends off the reference, a better one of `rivals` replaces it."""
        plan, slopes = self._try(forecast, start, derivatives=True)
        for inputs in () if self._final_miss(plan) < _ARRIVED else rivals:
            if (rival := self._try(forecast, inputs)[0]).cost < plan.cost:
                plan, slopes = rival, None
        for _ in range(iterations):
            slopes = forecast(plan.inputs, self.steps, True)[1] if slopes is None else slopes
            if (step := self._step(plan, slopes)) is None:
                break
            inputs, foreseen = np.empty(plan.inputs.shape), np.empty(plan.outputs.shape)
            size = _foresee(plan.inputs, plan.outputs, slopes, step, inputs, foreseen)
            # A linearisation's error is of second order in the step, so a small one needs no check.
            if size**2 < self._accuracy:
                return Plan(inputs, foreseen, *_assess(self._problem, inputs, foreseen))
            before, plan, slopes = plan, self._line_search(forecast, plan, inputs), None
            if before.cost - plan.cost < _LEAST_SAVING * plan.cost + _NO_COST:
                break
            if abs(plan.outputs - foreseen).max() < self._accuracy:
                break
        return plan

    def _final_miss(self, plan: Plan) -> float:
        """How far from their reference the tracked outputs end."""
        ends, wanted = plan.outputs[-1].tolist(), self._problem.reference[-1].tolist()
        return max(abs(ends[j] - value) for j, value in zip(self._tracked, wanted, strict=True))

    def _try(
        self, forecast: Forecast, wanted: Array, derivatives: bool = False
    ) -> tuple[Plan, Any]:
        inputs = np.empty(wanted.shape)
        _reachable(self._problem, wanted, inputs)
        outputs, slopes = forecast(inputs, self.steps, derivatives)
        return Plan(inputs, outputs, *_assess(self._problem, inputs, outputs)), slopes

    def _line_search(self, forecast: Forecast, plan: Plan, inputs: Array) -> Plan:
        """The first plan on the way back from these inputs that is better; else the plan itself."""
        for length in _STEP_LENGTHS:
            trial, _ = self._try(forecast, plan.inputs + length * (inputs - plan.inputs))
            if trial.cost < plan.cost:
                return trial
        return plan

    def _step(self, plan: Plan, slopes: Array) -> Array | None:
        """The Gauss-Newton step of the flat plan, or None if there is none to be had."""
        problem = self._problem
        if not _quadratic(problem, plan.inputs, plan.outputs, slopes):
            return None
        program = (
            problem.hessian,
            problem.gradient,
            self._limited_moves,
            problem.upper,
            problem.lower,
        )
        if problem.limits.size:
            program = _with_soft_limits(program, plan.outputs, slopes, problem.limits)
        solution, _, flag, _ = daqp.solve(*program)
        return solution[: plan.inputs.size] if flag > 0 else None


def _with_soft_limits(program: Any, outputs: Array, slopes: Array, limits: Array) -> Any:
    """Add a variable for each step's violation, and a row for each finite limit."""
    hessian, gradient, rows, upper, lower = program
    size, slacks = len(gradient), limits.shape[1]
    side, step, output = np.nonzero(np.isfinite(limits))
    sign = 2.0 * side - 1  # a low limit is a high one on the output's negative
    wider = _VIOLATION * np.eye(size + slacks)
    wider[:size, :size] = hessian
    all_rows = np.zeros((len(rows) + len(sign), size + slacks))
    all_rows[: len(rows), :size] = rows
    all_rows[len(rows) :, :size] = sign[:, None] * slopes[step, output]
    all_rows[len(rows) + np.arange(len(sign)), size + step] = -1.0
    margins = sign * (limits[side, step, output] - outputs[step, output])
    return (
        wider,
        np.append(gradient, np.full(slacks, _VIOLATION / 2)),
        all_rows,
        np.concatenate([upper[:size], np.full(slacks, _UNBOUNDED), upper[size:], margins]),
        np.concatenate(
            [lower[:size], np.zeros(slacks), lower[size:], np.full(len(sign), -_UNBOUNDED)]
        ),
    )


def shifted(inputs: Array) -> Array:
    """A plan one sample later: the warm start."""
    return np.concatenate([inputs[1:], inputs[-1:]])
