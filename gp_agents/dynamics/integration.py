"""One sample of a user's differential equations, and its derivatives, with few evaluations.

The method is exponential Rosenbrock of order 3(2) (Hochbruck, Ostermann & Schweitzer, 2009). With
J the Jacobian of the rates f, and phi_k the functions of `_write_phis`, a step of length h is

    rough = x + h phi_1(hJ) f(x)
    x    <- rough + 2h phi_3(hJ) (f(rough) - f(x) - J (rough - x)),

whose last term is the estimate of its error. It is exact for linear equations, however stiff.
Derivatives follow the equations as linearised about the mean of each step's path. Time counts in
samples, and all else is scaled to about 1.
"""

from math import isfinite
from typing import Any

import numpy as np

from gp_agents.arrays import add_multiple, clear, clipped, copy, dot, multiply, zeros
from gp_agents.bundle import Bundle
from gp_agents.dynamics.interface import EVERYTHING, STATE
from gp_agents.dynamics.user_function import Calls, all_finite, evaluate
from gp_agents.scale import scaled, unscaled
from gp_envs.checks import Array
from gp_envs.jit import inner
from gp_envs.spec import DIVERGED

_TOLERANCE = 3e-5  # of the rough step; the one that is taken errs far less than any sensor
# States are nudged far beyond the tolerance, so that a jump in the rates shows as a steep slope.
_STATE_NUDGE, _OTHER_NUDGE = 1e-3, 1e-6
# A path may bend by this share of its length, or this much, for its mean to give slopes within 2%.
_BEND_SHARE, _LEAST_BEND = 0.04, 1e-4
_SAFETY, _MOST_SHRINKING, _MOST_GROWTH = 0.8, 0.1, 4.0  # the usual control of a step's length
# A state that sticks to a jump would chatter for ever, so after these tries steps have a floor.
_FREE_TRIES, _SHORTEST_STEP = 64, 1 / 64
_SERIES_NORM, _SERIES_TERMS = 0.5, 6  # the series then errs by under 1e-7
_INVERSE_FACTORIALS = 1 / np.cumprod([1.0, *range(1, _SERIES_TERMS + 4)])


class Sampled(Bundle):
    """A user's function of a scaled point, whose first `n_x` entries are states."""

    calls: Calls
    n_x: int
    point_scale: Array
    value_scale: Array
    value: Array  # at the point last visited
    slopes: Array  # there: a row a value, a column an entry of the point
    points: Array  # this and `values` are working room
    values: Array


def sampled(calls: Calls, n_x: int, point_scale: Array, value_scale: Array) -> Sampled:
    width, size = point_scale.shape[1], value_scale.shape[1]
    room = zeros(size, (size, width), (1 + n_x + width, width), (1 + n_x + width, size))
    return Sampled(calls, n_x, point_scale, value_scale, *room)


@inner
def visit(function: Sampled, point: Array, columns: Any) -> None:
    """Write the value, and the slopes by no entries, or by the states and so many in all."""
    points, values, scale = function.points, function.values, function.point_scale
    n_x = min(function.n_x, columns)
    rows = 1 + columns + n_x
    for d in range(len(point)):
        physical = unscaled(point[d], scale[:, d])
        for row in range(rows):
            points[row, d] = physical
    for d in range(columns):
        nudge = scale[1, d] * (_STATE_NUDGE if d < n_x else _OTHER_NUDGE)
        points[1 + d, d] += nudge
        if d < n_x:
            points[1 + columns + d, d] -= nudge
    evaluate(function.calls, points[:rows], values[:rows])
    for i in range(len(function.value)):
        function.value[i] = scaled(values[0, i], function.value_scale[:, i])
        for d in range(columns):
            before, span = (1 + columns + d, 2 * _STATE_NUDGE) if d < n_x else (0, _OTHER_NUDGE)
            change = values[1 + d, i] - values[before, i]
            function.slopes[i, d] = change / (span * function.value_scale[1, i])


class Flow(Bundle):
    """dx/dt = rates(point) + push, where the point holds states, inputs and parameters."""

    rates: Sampled
    n_u: int
    point: Array
    push: Array
    by_start: Array  # the state's derivatives by the point as it was, and then by the push
    carried: Array  # this and the rest are working room
    phis: Array
    matrix: Array
    product: Array
    rate: Array
    rough: Array
    mean: Array
    remainder: Array
    move: Array


def flow_of(rates: Sampled, n_u: int) -> Flow:
    n_x, width = rates.slopes.shape
    wide, square = (n_x, width + n_x), (n_x, n_x)
    shapes = width, n_x, wide, wide, (4, *square), square, square, n_x, width, width, n_x, n_x
    return Flow(rates, n_u, *zeros(*shapes))


@inner
def _write_phis(flow: Flow, h: float) -> None:
    """phi_k(M) = sum_j M^j / (j + k)! for k up to 3, at M = hJ: by a series, and doubling."""
    phis, matrix, product, n_x = flow.phis, flow.matrix, flow.product, len(flow.push)
    norm, doublings = 0.0, 0
    for i in range(n_x):
        for k in range(n_x):
            norm += abs(h * flow.rates.slopes[i, k])
    while norm > _SERIES_NORM and isfinite(norm):
        norm, h, doublings = norm / 2, h / 2, doublings + 1
    for i in range(n_x):
        clear(product[i])
        for k in range(n_x):
            matrix[i, k] = h * flow.rates.slopes[i, k]
    for order in range(_SERIES_TERMS + 3, -1, -1):  # phi_k = 1 / k! + M phi_(k+1)
        phi = phis[min(order, 3)]
        for i in range(n_x):
            copy(product[i], phi[i])
            phi[i, i] += _INVERSE_FACTORIALS[order]
        if order:
            multiply(matrix, phi, product)
    for _ in range(doublings):
        for order in range(3, -1, -1):
            multiply(phis[0], phis[order], product)
            for i in range(n_x):
                for lower in range(1, order + 1):
                    add_multiple(_INVERSE_FACTORIALS[order - lower], phis[lower, i], product[i])
                for k in range(n_x):
                    phis[order, i, k] = product[i, k] / (1 << order)


@inner
def _try_step(flow: Flow, h: float) -> float:
    """Write the step's `move` and its `mean` point, and return its length over the most allowed."""
    rates, phis, move, n_x = flow.rates, flow.phis, flow.move, len(flow.push)
    _write_phis(flow, h)
    copy(flow.point, flow.rough)
    copy(flow.point, flow.mean)
    length = bend = error = 0.0
    for i in range(n_x):
        move[i], to_mean = h * dot(phis[1, i], flow.rate), h * dot(phis[2, i], flow.rate)
        flow.rough[i] += move[i]
        flow.mean[i] += to_mean
        length, bend = max(length, abs(move[i])), max(bend, abs(to_mean - move[i] / 2))
    if not all_finite(move):
        return np.inf
    visit(rates, flow.rough, np.int64(0))
    for i in range(n_x):
        linear = flow.rate[i] + dot(move, rates.slopes[i])
        flow.remainder[i] = rates.value[i] + flow.push[i] - linear
    for i in range(n_x):
        correction = 2 * h * dot(phis[3, i], flow.remainder)
        move[i] += correction
        error = max(error, abs(correction))
    if not all_finite(move):
        return np.inf
    return max((error / _TOLERANCE) ** (1 / 3), bend / (_BEND_SHARE * length + _LEAST_BEND))


@inner
def _carry_slopes(flow: Flow, h: float, columns: Any) -> None:
    n_x, width = flow.rates.slopes.shape
    visit(flow.rates, flow.mean, columns)
    _write_phis(flow, h)
    multiply(flow.phis[0], flow.by_start, flow.carried)
    for i in range(n_x):
        copy(flow.carried[i], flow.by_start[i])
        for k in range(n_x):
            reach = h * flow.phis[1, i, k]
            add_multiple(reach, flow.rates.slopes[k][n_x:], flow.by_start[i][n_x:columns])
            flow.by_start[i, width + k] += reach


@inner
def integrate(flow: Flow, detail: Any) -> None:
    """Move the point's states one sample on. One that runs away stops at `DIVERGED`."""
    n_x, point = flow.rates.n_x, flow.point
    columns = len(point) if detail == EVERYTHING else n_x + flow.n_u
    for i in range(n_x):
        clear(flow.by_start[i])
        flow.by_start[i, i] = 1.0
    left, h, tries, moved = 1.0, 1.0, 0, True
    while left > 0:
        if moved:
            visit(flow.rates, point, n_x)
            for i in range(n_x):
                flow.rate[i] = flow.rates.value[i] + flow.push[i]
        tries += 1
        shortest = _SHORTEST_STEP if tries > _FREE_TRIES else 0.0
        h = min(max(h, shortest), left)
        excess = _try_step(flow, h)
        moved = excess <= 1 or h <= shortest
        if moved:
            for i in range(n_x):
                point[i] += flow.move[i]
                if not abs(point[i]) < DIVERGED:
                    point[i], left = -DIVERGED if point[i] < 0 else DIVERGED, 0.0
            if detail != STATE and left > 0:
                _carry_slopes(flow, h, columns)
            left -= h
        h *= clipped(_SAFETY / excess, _MOST_SHRINKING, _MOST_GROWTH) if excess else _MOST_GROWTH
