"""The numerical inverse of a model with one input, and what linearising says about it."""

from typing import NamedTuple

import numpy as np

from gp_agents.models.equation import Form, Work, evaluate, expand, latent_variance, push, workspace
from gp_agents.models.model import Model
from gp_agents.models.tracker import load_inputs
from gp_envs.checks import Array
from gp_envs.jit import compiled

_ROOM = 1.5  # kept under the limit for the next step, whose state is not yet known
_GRID = 25
_REFINEMENTS = 10
_LEAST_PROGRESS = 0.75  # of the step asked for, when heading back into the trained region
_LOOKAHEADS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192)


class Problem(NamedTuple):
    """The model and its state. The input sought is held for `lookahead` samples."""

    form: Form
    coefs: Array
    blocks: Array
    state: Array
    timeline: Array  # the inputs that still act, oldest first, then room for the one sought
    lookahead: int
    checked: int  # steps over which the variance limit must hold
    output: int
    work: Work
    x: Array


@compiled
def run(
    form: Form, coefs: Array, x: Array, lagged: int, timeline: Array, steps: int, work: Work
) -> None:
    """Step the outputs in x on along the timeline."""
    for step in range(steps):
        load_inputs(x, lagged, timeline, step + len(x) - lagged - 1)
        evaluate(form, coefs, x, work)
        push(x, 0, lagged, work.mean)


@compiled
def _response(problem: Problem, u: float, steps: int) -> float:
    x, lagged, timeline = problem.x, len(problem.state), problem.timeline
    for i in range(lagged):
        x[i] = problem.state[i]
    for i in range(len(timeline) - problem.lookahead, len(timeline)):
        timeline[i, 0] = u
    run(problem.form, problem.coefs, x, lagged, timeline, steps, problem.work)
    return x[problem.output]


@compiled
def _variance(problem: Problem, u: float) -> float:
    """The greatest latent variance over the checked steps under u."""
    lagged, most = len(problem.state), 0.0
    for steps in range(problem.checked):
        _response(problem, u, steps)
        load_inputs(problem.x, lagged, problem.timeline, steps + len(problem.x) - lagged - 1)
        evaluate(problem.form, problem.coefs, problem.x, problem.work)
        expand(problem.form, problem.x, problem.work)
        variance = latent_variance(problem.form, problem.blocks, problem.work, problem.output)
        most = max(most, variance * _ROOM**steps)
    return most


@compiled
def _closest(problem: Problem, grid: Array, ys: Array, target: float, last: float) -> float:
    """The solution nearest the last input, or with none the input whose output comes closest."""
    best, found = 0.0, False
    for i in range(len(grid) - 1):
        a, b, at_a, at_b = grid[i], grid[i + 1], ys[i] - target, ys[i + 1] - target
        if at_a * at_b <= 0 and at_a != at_b:
            for _ in range(4):  # false position, which is quick on so short a bracket
                root = a - at_a * (b - a) / (at_b - at_a)
                miss = _response(problem, root, problem.lookahead) - target
                if abs(miss) < 1e-12:
                    break
                if miss * at_a > 0:
                    a, at_a = root, miss
                else:
                    b, at_b = root, miss
            if not found or abs(root - last) < abs(best - last):
                best, found = root, True
    if found:
        return best
    nearest = np.argmin(np.abs(ys - target) + 1e-9 * np.abs(grid - last))
    if 0 < nearest < len(grid) - 1:
        before, here, after = ys[nearest - 1], ys[nearest], ys[nearest + 1]
        if before + after != 2 * here:  # the turning point of a parabola through the three
            shift = (before - after) / (before + after - 2 * here) / 2
            return grid[nearest] + min(max(shift, -1.0), 1.0) * (grid[1] - grid[0])
    return grid[nearest]


@compiled
def _edge(problem: Problem, inside: float, outside: float, limit: float) -> float:
    for _ in range(_REFINEMENTS):
        middle = (inside + outside) / 2
        if _variance(problem, middle) <= limit:
            inside = middle
        else:
            outside = middle
    return inside


@compiled
def _within_limit(
    problem: Problem, grid: Array, ys: Array, target: float, best: float, last: float, limit: float
) -> float:
    """The allowed input that comes closest, given the `best` of all; with none, the surest."""
    # The last input joins the grid, since the allowed set can be narrower than a cell.
    inputs = np.append(grid, last)
    misses = np.abs(np.append(ys, _response(problem, last, problem.lookahead)) - target)
    least, surest = np.inf, last
    for i in np.argsort(misses):
        variance = _variance(problem, inputs[i])
        if variance <= limit:
            cell = grid[1] - grid[0]
            u = _edge(
                problem, inputs[i], inputs[i] + min(max(best - inputs[i], -cell), cell), limit
            )
            closer = abs(_response(problem, u, problem.lookahead) - target) < misses[i]
            return u if closer else inputs[i]
        if variance < least:
            least, surest = variance, inputs[i]
    return surest


@compiled
def invert(
    form: Form, coefs: Array, blocks: Array, state: Array, pending: Array, lookahead: int,
    output: int, low: float, high: float, last: float, wanted: float, share: float, limit: float,
    home: float, checked: int,
) -> tuple[float, float, float, bool]:  # fmt: skip
    """The input that takes the output `share` of the way to `wanted`, within the variance limit.

    `home` is a trained output that the loop must be free to head for, or NaN. Returns the input,
    its one-step prediction and latent variance, and whether the limit bound.
    """
    work, x = workspace(form), np.zeros(form.centres.shape[2])
    lagged, u_lags = len(state), len(x) - len(state) - 1
    for i in range(lagged):
        x[i] = state[i]
    run(form, coefs, x, lagged, pending, len(pending) - u_lags, work)  # across the delay
    timeline = np.zeros((u_lags + lookahead, 1))
    for i in range(u_lags):
        timeline[i, 0] = pending[len(pending) - u_lags + i, 0]
    problem = Problem(
        form, coefs, blocks, x[:lagged].copy(), timeline, lookahead, checked, output, work, x
    )
    here = x[output]
    target = here + share * (wanted - here)
    grid, ys = np.linspace(low, high, _GRID), np.empty(_GRID)
    for i in range(_GRID):
        ys[i] = _response(problem, grid[i], lookahead)
    u = _closest(problem, grid, ys, target, last)
    bound = _variance(problem, u) > limit
    if bound:
        u = _within_limit(problem, grid, ys, target, u, last, limit)
        # The limit must not trap the loop: if it bars the way home, it gives way.
        homeward = _LEAST_PROGRESS * share * (home - here)
        if abs(home - _response(problem, u, lookahead)) > abs(home - here - homeward):
            u = _closest(problem, grid, ys, here + homeward, last)
    first = Problem(form, coefs, blocks, problem.state, timeline, lookahead, 1, output, work, x)
    return u, _response(first, u, 1), _variance(first, u), bound


class Linearisation:
    """A model's linearisations over its trained region, for one output and the one input."""

    def __init__(self, model: Model, output: int) -> None:
        jacobians = model.tabulate(model.anchors[:: len(model.anchors) // 30 + 1])[2]
        count, n_y, dims = jacobians.shape
        lagged, self._output = model.y_lags * n_y, output
        # The state is the regressor without the newest input.
        shift = np.eye(dims, k=-n_y)
        shift[lagged:] = np.eye(dims, k=-1)[lagged:]
        full = np.tile(shift, (count, 1, 1))
        full[:, :n_y] = jacobians
        rest = np.delete(full, lagged, axis=1)
        self._a, self._b = np.delete(rest, lagged, axis=2), rest[:, :, lagged, None]
        self.poles = np.linalg.eigvals(self._a)

    def closed_loop(self, lookahead: int, pole: float) -> Array:
        """Poles when the input is chosen to shrink the output by pole^lookahead over that time."""
        free, forced = self._a, self._b
        with np.errstate(all="ignore"):
            for _ in range(lookahead - 1):
                free, forced = self._a @ free, self._a @ forced + self._b
            wanted = pole**lookahead * np.eye(free.shape[1])[self._output] - free[:, self._output]
            gain = wanted / forced[:, self._output]
            loop = np.nan_to_num(
                self._a + self._b * gain[:, None], nan=1e9, posinf=1e9, neginf=-1e9
            )
        return np.linalg.eigvals(loop)

    def lookahead(self, pole: float) -> int | None:
        """The shortest hold under which the inverse is stable and does not ring, if any."""
        slowest = (1 + np.clip(np.abs(self.poles).max(axis=1), max(pole, 0.8), 0.9999)) / 2
        ringing = np.minimum(-0.6, (np.maximum(self.poles.real.min(axis=1), -1) - 1) / 2)
        for hold in _LOOKAHEADS:
            poles = self.closed_loop(hold, pole)
            good = (np.abs(poles).max(axis=1) < slowest) & (poles.real.min(axis=1) > ringing)
            if good.mean() >= 0.8:
                return hold
        return None
