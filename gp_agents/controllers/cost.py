"""The planner's cost, and its quadratic expansion about a plan.

The cost is a sum of squares: tracking errors, input moves and the inputs themselves. If the
forecast is in doubt, its variance counts as error too, so that the expected cost is minimised.
"""

from math import inf, sqrt

import numpy as np

from gp_agents.arrays import Records, add_multiple, clear, clipped, copy, dot, record_type
from gp_agents.bundle import Bundle
from gp_envs.checks import Array
from gp_envs.jit import in_place, inner

UNBOUNDED = 1e30  # DAQP's infinity
_ASSUMED_GAIN = 0.1  # the least: a step from where the input has no effect may reach where it has
_REGULARISER = 1e-10  # gives an input that has no effect a unique value

# The weights on an input's squared moves and squared distance from `zero`, and its rate limit.
INPUT = record_type("move", "effort", "zero", "rate")
OUTPUT = np.dtype([("column", np.int64), ("weight", np.float64)])  # of a tracked one
# A row of a plan begins `after` this many samples of the one before. `held` weighs its effort, and
# `share` its move.
MOVE = record_type("after", "held", "share")
# A row of a forecast: its time, and the weights on its squared error and on its variance.
SAMPLE = np.dtype([("time", np.int64), ("weight", np.float64), ("caution", np.float64)])
# The deviations of the doubt that must lie within the limits, and the price of a violation v:
# linear v + square v^2.
MARGIN = record_type("deviations", "linear", "square")


class Problem(Bundle):
    """The cost's terms, this sample's goal, and room for the quadratic program."""

    inputs: Records
    outputs: Records
    moves: Records
    samples: Records
    margin: Records
    checked: Records  # the indices of the samples at which limits hold
    last: Array
    reference: Array  # a row a sample
    limits: Array  # (low and high, checked samples, outputs)
    # The variables are the step of each input, then the violation at each checked sample.
    hessian: Array
    gradient: Array
    rows: Array  # for each move if rates are limited, then for each limit
    lower: Array  # of the variables, then of the rows
    upper: Array
    rate_rows: int


@in_place
def aim(problem: Problem, last: Array, reference: Array) -> None:
    copy(last, problem.last)
    for k in range(len(problem.reference)):
        copy(reference[min(problem.samples[k].time, len(reference) - 1)], problem.reference[k])


@inner
def _before(problem: Problem, plan: Array, k: int, j: int) -> float:
    return plan[k - 1, j] if k else problem.last[j]


@in_place
def make_reachable(problem: Problem, wanted: Array, plan: Array) -> None:
    """Bring each move in turn within the rate limits, and each input within its range."""
    for k in range(len(plan)):
        for j in range(plan.shape[1]):
            before = _before(problem, plan, k, j)
            rate = problem.inputs[j].rate * problem.moves[k].after
            plan[k, j] = clipped(clipped(wanted[k, j], before - rate, before + rate), -1.0, 1.0)


@in_place
def assess(problem: Problem, plan: Array, y: Array, doubt: Array) -> tuple[float, float]:
    """The cost, and the worst violation of a limit: below zero if all are kept with room."""
    cost, worst = 0.0, -inf
    for k in range(len(y)):
        sample = problem.samples[k]
        for j in range(len(problem.outputs)):
            output = problem.outputs[j]
            error = y[k, output.column] - problem.reference[k, j]
            cost += output.weight * sample.weight * error * error
            if len(doubt):
                cost += output.weight * sample.caution * doubt[output.column, 0, 0, k]
    for k in range(len(plan)):
        for j in range(plan.shape[1]):
            terms = problem.inputs[j]
            move, effort = plan[k, j] - _before(problem, plan, k, j), plan[k, j] - terms.zero
            row = problem.moves[k]
            cost += terms.move * row.share * move * move + terms.effort * row.held * effort * effort
    for check, k in enumerate(problem.checked):
        excess, margin = -inf, problem.margin[0]
        for j in range(y.shape[1]):
            room = margin.deviations * sqrt(doubt[j, 0, 0, k]) if len(doubt) else 0.0
            low, high = problem.limits[0, check, j], problem.limits[1, check, j]
            excess = max(excess, max(low - y[k, j], y[k, j] - high) + room)
        if excess > 0:
            cost += (margin.linear + margin.square * excess) * excess
        worst = max(worst, excess)
    return cost if cost < inf else inf, worst


@in_place
def expand(problem: Problem, plan: Array, y: Array, slopes: Array, doubt: Array) -> bool:
    """Write half the cost's Gauss-Newton expansion, and the step's bounds. True if finite."""
    hessian, gradient, size, n_u = problem.hessian, problem.gradient, plan.size, plan.shape[1]
    clear(gradient[:size])
    for i in range(size):
        clear(hessian[i])
    for k in range(len(y)):
        sample = problem.samples[k]
        for j in range(len(problem.outputs)):
            column, weight = problem.outputs[j].column, problem.outputs[j].weight
            row, error = slopes[k, column], y[k, column] - problem.reference[k, j]
            for i in range(min((sample.time + 1) * n_u, size)):  # later inputs have not acted yet
                weighted = weight * sample.weight * row[i]
                gradient[i] += weighted * error
                for other in range(size):
                    hessian[i, other] += weighted * row[other]
            for i in range(size if len(doubt) else 0):
                gradient[i] += weight * sample.caution * doubt[column, 1 + i, 0, k]
                for other in range(size):
                    hessian[i, other] += (
                        weight * sample.caution * doubt[column, 1 + i, 1 + other, k]
                    )
    for k in range(len(plan)):
        for j in range(n_u):
            terms, i = problem.inputs[j], k * n_u + j
            move = plan[k, j] - _before(problem, plan, k, j)
            calm, effort = terms.move * problem.moves[k].share, terms.effort * problem.moves[k].held
            gradient[i] += calm * move + effort * (plan[k, j] - terms.zero)
            hessian[i, i] += calm + effort + _REGULARISER
            if k:
                gradient[i - n_u] -= calm * move
                hessian[i - n_u, i - n_u] += calm
                hessian[i, i - n_u] = hessian[i - n_u, i] = hessian[i, i - n_u] - calm
            problem.lower[i], problem.upper[i] = -1 - plan[k, j], 1 - plan[k, j]
            if problem.rate_rows:
                rate, bound = terms.rate * problem.moves[k].after, len(gradient) + i
                problem.lower[bound], problem.upper[bound] = -rate - move, rate - move
    return dot(gradient, gradient) < UNBOUNDED and hessian[0, 0] < UNBOUNDED


@in_place
def foresee(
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


@in_place
def add_limits(problem: Problem, y: Array, slopes: Array, doubt: Array) -> int:
    """Write a row for each limit that a step could reach. Returns the number of rows in all."""
    size, count, deviations = slopes.shape[2], problem.rate_rows, problem.margin[0].deviations
    for side in range(2):
        sign = 2.0 * side - 1  # a low limit is a high one on the output's negative
        for check, k in enumerate(problem.checked):
            for j in range(y.shape[1]):
                row, room = problem.rows[count], sign * (problem.limits[side, check, j] - y[k, j])
                clear(row)
                add_multiple(sign, slopes[k, j], row[:size])
                if len(doubt):
                    deviation = sqrt(doubt[j, 0, 0, k])
                    room -= deviations * deviation
                    add_multiple(deviations / deviation, doubt[j, 0, 1:, k], row[:size])
                reach = 0.0
                for i in range(size):
                    reach += max(row[i] * problem.lower[i], row[i] * problem.upper[i])
                if reach > room:
                    row[size + check], problem.upper[len(row) + count] = -1.0, room
                    count += 1
    return count
