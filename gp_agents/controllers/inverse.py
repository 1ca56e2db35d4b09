"""The numerical inverse of any model with one input, under a limit on the model's variance.

A grid over the input's range brackets every solution, and false position refines them. If the best
input breaks the limit, bisection finds the nearest that keeps it.
"""

from math import isnan
from typing import Any

import numpy as np

from gp_agents.arrays import Records, clipped, copy, record_type
from gp_agents.bundle import Bundle
from gp_agents.dynamics.interface import EVERYTHING, STATE
from gp_agents.dynamics.simulation import System, advance, latent_variance, read
from gp_envs.checks import Array
from gp_envs.jit import in_place, inner

GRID = 25  # inputs; a model that turns twice within a cell is not worth inverting
_CELL = 2 / (GRID - 1)
_SECANTS = 3  # false position is quick on so short a bracket
_BISECTIONS = 10  # find the limit's edge to a thousandth of a cell
_EXACT = 1e-12  # a miss this small is rounding error
_NEARNESS = 1e-9  # breaks ties between equally good inputs in favour of the nearest to the last
_ROOM = 1.5  # kept under the limit for the next step, whose state is not yet known
_LEAST_PROGRESS = 0.75  # of the step asked for, when heading back into the trained region

# Take the output `share` of the way from `here` to `wanted`. `last` is the previous input, and
# `home` a trained output that the loop must be free to head for, or NaN.
REQUEST = record_type("here", "wanted", "share", "last", "limit", "home")
# The input, its one-step prediction and latent variance, and whether the limit bound.
ANSWER = record_type("u", "prediction", "variance", "limited")


class Problem(Bundle):
    system: System
    cov: Array  # ends with the loads and weights
    request: Records
    answer: Records
    output: int
    lookahead: int  # samples for which the input sought is held
    checked: int  # steps over which the variance limit must hold
    state: Array  # from which the input acts
    load: Array
    inputs: Array  # a row a step, the last held: room for the one sought, then the disturbances
    x: Array  # this and the rest are working room
    y: Array
    y_by_state: Array
    room: Array
    responses: Array  # to each input of the grid, and then to the last input; NaN until needed


@inner
def _grid_input(i: int, last: float) -> float:
    return i * _CELL - 1.0 if i < GRID else last


@inner
def _respond(problem: Problem, u: float, steps: Any, detail: Any) -> tuple[float, float]:
    """The output after u is held for these steps and, in full detail, the greatest variance."""
    copy(problem.state, problem.x)
    most, room = 0.0, 1.0
    for k in range(steps):
        inputs = problem.inputs[min(k, len(problem.inputs) - 1)]
        inputs[0] = u
        advance(problem.system, problem.x, inputs, problem.load, detail)
        read(problem.system, problem.x, detail, problem.y, problem.y_by_state)
        if detail == EVERYTHING:
            slopes = problem.y_by_state[problem.output]
            most = max(
                most, room * latent_variance(problem.system, slopes, problem.cov, problem.room)
            )
            room *= _ROOM
    return problem.y[problem.output], most


@inner
def _response(problem: Problem, u: float) -> float:
    return _respond(problem, u, problem.lookahead, STATE)[0]


@inner
def _variance(problem: Problem, u: float) -> float:
    return _respond(problem, u, problem.checked, EVERYTHING)[1]


@inner
def _grid_miss(problem: Problem, i: int, target: float, last: float) -> float:
    if isnan(problem.responses[i]):
        problem.responses[i] = _response(problem, _grid_input(i, last))
    return problem.responses[i] - target


@inner
def _root(problem: Problem, cell: int, target: float, last: float) -> float:
    """The solution in a cell of the grid; infinite if the cell brackets none."""
    a, at_a = _grid_input(cell, last), _grid_miss(problem, cell, target, last)
    b, at_b = _grid_input(cell + 1, last), _grid_miss(problem, cell + 1, target, last)
    if not at_a * at_b <= 0 or at_a == at_b:
        return np.inf
    for _ in range(_SECANTS):
        root = a - at_a * (b - a) / (at_b - at_a)
        miss = _response(problem, root) - target
        if abs(miss) < _EXACT:
            return root
        if miss * at_a > 0:
            a, at_a = root, miss
        else:
            b, at_b = root, miss
    return a - at_a * (b - a) / (at_b - at_a)


@inner
def _closest(problem: Problem, target: float, last: float) -> float:
    """The solution nearest the last input, or with none the input whose output comes closest."""
    best, own_cell = np.inf, min(int((last + 1) / _CELL), GRID - 2)
    for turn in range(2 * GRID):  # outwards from the last input's cell, on either side in turn
        cell = own_cell + (turn // 2 + 1 if turn % 2 else -(turn // 2))
        distance = abs(_grid_input(cell, last) + _CELL / 2 - last) - _CELL / 2
        if 0 <= cell < GRID - 1 and distance < abs(best - last):
            root = _root(problem, cell, target, last)
            best = root if abs(root - last) < abs(best - last) else best
    if best < np.inf:
        return best
    ys, nearest, least = problem.responses, own_cell, np.inf
    for i in range(GRID):
        miss = abs(ys[i] - target) + _NEARNESS * abs(i * _CELL - 1.0 - last)
        if miss < least:
            nearest, least = i, miss
    shift = 0.0
    if 0 < nearest < GRID - 1:  # go to the turning point of a parabola through the neighbours
        bend = ys[nearest - 1] + ys[nearest + 1] - 2 * ys[nearest]
        shift = (ys[nearest - 1] - ys[nearest + 1]) / bend / 2 if bend else 0.0
    return _grid_input(nearest, last) + clipped(shift, -1.0, 1.0) * _CELL


@inner
def _within_limit(problem: Problem, target: float, best: float, last: float, limit: float) -> float:
    """The allowed input that comes closest, given the `best` of all; with none, the surest."""
    # The last input joins the grid, since the allowed set can be narrower than a cell.
    surest, least_variance, passed = last, np.inf, (-1.0, -1)
    for _ in range(GRID + 1):
        turn = (np.inf, GRID)  # the miss and index of the closest input not yet tried
        for i in range(GRID + 1):
            rank = abs(_grid_miss(problem, i, target, last)), i
            turn = rank if passed < rank < turn else turn
        passed, start = turn, _grid_input(turn[1], last)
        variance = _variance(problem, start)
        if variance <= limit:
            inside, outside = start, start + clipped(best - start, -_CELL, _CELL)
            for _ in range(_BISECTIONS):
                middle = (inside + outside) / 2
                if _variance(problem, middle) <= limit:
                    inside = middle
                else:
                    outside = middle
            return inside if abs(_response(problem, inside) - target) < turn[0] else start
        if variance < least_variance:
            surest, least_variance = start, variance
    return surest


@in_place
def invert(problem: Problem) -> None:
    request, answer = problem.request[0], problem.answer[0]
    here, share, home, last = request.here, request.share, request.home, request.last
    last = clipped(last, -1.0, 1.0) if not isnan(last) else 0.0
    target = here + share * (request.wanted - here)
    for i in range(GRID + 1):
        problem.responses[i] = np.nan
    u = _closest(problem, target, last)
    prediction, variance = _respond(problem, u, problem.checked, EVERYTHING)
    answer.limited = variance > request.limit
    if answer.limited:
        u = _within_limit(problem, target, u, last, request.limit)
        # The limit must not trap the loop: if it bars the way home, it gives way.
        homeward = here + _LEAST_PROGRESS * share * (home - here)
        if abs(home - _response(problem, u)) > abs(home - homeward):
            u = _closest(problem, homeward, last)
    if answer.limited or problem.checked > 1:
        prediction, variance = _respond(problem, u, np.int64(1), EVERYTHING)
    answer.u, answer.prediction, answer.variance = u, prediction, variance
