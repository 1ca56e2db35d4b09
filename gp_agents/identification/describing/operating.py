"""A model at rest: its steady states, and the linear systems that hold near them.

Steady states are found by Newton's method on f(x, u) = x, so the plant need not be stable. With the
inputs free there is a family of them, and each step also moves along it towards a wanted point.
Inputs and outputs are in the model's half-ranges throughout.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from gp_agents.dynamics.interface import Dynamics
from gp_agents.dynamics.simulation import Simulator
from gp_agents.scale import scaled, unscaled
from gp_envs.checks import Array, per_channel
from gp_envs.spec import channel_names

_PAIRS = 150  # of opposite draws, which puts seven beyond each end of a 95% interval
SHRINK = 1e-3  # small enough for a draw's effect to be linear, and far above rounding error
_ITERATIONS = 40
_LONGEST_MOVE = 0.5  # half-ranges in one iteration: a curve's slope says little beyond that
_CLOSE = 1e-7  # half-ranges: an iteration that moves less is the last
_FIRM = 1e4  # the weight of a value that must be met, beside those that are only preferred
_MET = 1e-3  # half-ranges by which such a value may be missed
_STRIDE = 0.08  # half-ranges between the points of a static curve
_MOST_STRIDES = 60  # each way, which is enough to cross the trained region along an S


class Fitted(Protocol):
    """What these analyses read of a `Model`, which calls them."""

    dynamics: Dynamics
    weights: Array
    cov: Array
    anchors: Array
    u_scale: Array
    y_scale: Array
    dt: float | None
    u_names: tuple[str, ...] | None
    y_names: tuple[str, ...] | None
    method: str
    share: float
    notes: tuple[str, ...]

    @property
    def members(self) -> Sequence["Fitted"]: ...

    def simulator(self) -> Simulator: ...


class Rest(NamedTuple):
    """A state, its inputs and outputs, and the matrices of the linear system there."""

    x: Array
    u: Array
    y: Array
    a: Array
    b: Array
    c: Array
    delays: tuple[int, ...]
    steady: bool  # false if Newton's method found no steady state, and this is where it began

    @property
    def point(self) -> Array:
        return np.concatenate([self.u, self.y])


Plants = Iterator[tuple[Simulator, Rest]]  # a simulator holds its weights only until the next


def names_of(model: Fitted) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Those of the inputs and of the outputs."""
    u_names = channel_names("u_names", model.u_names, "u", model.dynamics.n_u)
    return u_names, channel_names("y_names", model.y_names, "y", model.dynamics.n_y)


def trained_points(model: Fitted) -> Array:
    """A row [u, y] for each anchor."""
    y, u = model.dynamics.lags.split(model.anchors, model.dynamics.n_y)
    return np.hstack([u[:, 0], y[:, 0]])


def kind_of(model: Fitted) -> str:
    """One of "linear", if its slopes are alike at every anchor, "GP" and "nonlinear"."""
    simulator = model.simulator()
    local = simulator.linearise(*simulator.points(model.anchors))
    slopes = local.by_state, local.by_input, local.y_by_state
    if all(np.allclose(part, part[0], rtol=1e-5, atol=1e-8) for part in slopes):
        return "linear"
    return "GP" if "GP" in model.method else "nonlinear"


def _state_at(simulator: Simulator, point: Array) -> Array:
    """A first guess: the state of a plant that has shown these inputs and outputs for a while."""
    dynamics = simulator.dynamics
    regressors = dynamics.lags.of_channels(point[None, dynamics.n_u :], point[None, : dynamics.n_u])
    return simulator.points(regressors)[0][0]


def _linearised(simulator: Simulator, x: Array, u: Array) -> tuple[Rest, Array]:
    """And how far the state moves in a sample."""
    step = simulator.linearise(x[None], u[None])
    drift, c = step.state[0] - x, step.y_by_state[0]
    delays = simulator.dynamics.lags.delays(len(u))
    y = step.y[0] - c @ drift
    return Rest(x, u, y, step.by_state[0], step.by_input[0], c, delays, False), drift


def _freedom(rest: Rest, drift: Array) -> tuple[Array, Array, Array]:
    """Newton's step in [x, u], the directions that stay at rest, and the map to [u, y]."""
    n_x, n_u = rest.b.shape
    left, sizes, right = np.linalg.svd(np.hstack([rest.a - np.eye(n_x), rest.b]))
    rank = np.count_nonzero(sizes > sizes[0] * n_x * np.finfo(float).eps)
    newton = -right[:rank].T @ (left[:, :rank].T @ drift / sizes[:rank])
    seen = np.zeros((n_u + len(rest.y), n_x + n_u))
    seen[:n_u, n_x:], seen[n_u:, :n_x] = np.eye(n_u), rest.c
    return newton, right[rank:].T, seen


def rest_near(simulator: Simulator, wanted: Array, firm: Any, x: Array | None = None) -> Rest:
    """The steady state nearest to `wanted`, [u, y], whose entries marked `firm` come first."""
    x = _state_at(simulator, wanted) if x is None else x
    weight = np.where(firm, _FIRM, 1.0) * np.ones(len(wanted))
    first, drift = _linearised(simulator, x, wanted[: simulator.dynamics.n_u])
    rest = first
    for iteration in range(_ITERATIONS):
        if not all(np.isfinite(part).all() for part in (drift, rest.a, rest.b, rest.c)):
            break
        move, along, seen = _freedom(rest, drift)
        # On a sharp curve the search for the nearest may circle, so the second half only settles.
        if iteration < _ITERATIONS // 2:
            left = weight * (wanted - rest.point - seen @ move)
            move = move + along @ np.linalg.lstsq(weight[:, None] * (seen @ along), left)[0]
        reach = np.abs(seen @ move).max()
        if reach < _CLOSE and np.all(np.abs(drift) <= _CLOSE * (1 + np.abs(rest.x))):
            return rest._replace(steady=True)
        move *= _LONGEST_MOVE / max(reach, _LONGEST_MOVE)
        rest, drift = _linearised(simulator, rest.x + move[: len(x)], rest.u + move[len(x) :])
    return first


def operating_point(model: Fitted, u: Any = None, y: Any = None) -> tuple[Rest, Any]:
    """The steady state with these physical inputs or outputs, and which of [u, y] were given.

    What is not given comes as near as it can to the middle of the logged values.
    """
    n_u, n_y = model.dynamics.n_u, model.dynamics.n_y
    wanted = trained_points(model).mean(axis=0)
    if u is not None:
        wanted[:n_u] = scaled(per_channel("u", u, n_u), model.u_scale)
    if y is not None:
        wanted[n_u:] = scaled(per_channel("y", y, n_y), model.y_scale)
    if not np.isfinite(wanted).all():
        raise ValueError(f"an operating point must be finite, got u={u!r}, y={y!r}")
    firm = np.repeat([u is not None, y is not None], [n_u, n_y])
    rest = rest_near(model.simulator(), wanted, firm)
    if firm.any() and not (rest.steady and np.abs(rest.point - wanted)[firm].max() < _MET):
        given = " and ".join(f"{name}={at}" for name, at in (("u", u), ("y", y)) if at is not None)
        nearest = f"; the nearest has u={unscaled(rest.u, model.u_scale).round(6).tolist()}"
        nearest += f", y={unscaled(rest.y, model.y_scale).round(6).tolist()}"
        raise ValueError(f"found no steady state of the model at {given}{nearest * rest.steady}")
    return rest, firm


def held_point(model: Fitted, u: Any, y: Any, moved: list[int], u_range: Any) -> tuple[Rest, Any]:
    """An `operating_point` that is steady, and at which the `moved` inputs lie in their range."""
    rest, firm = operating_point(model, u, y)
    if not rest.steady:
        raise ValueError("found no steady state near the middle of the log: give u or y")
    low, high = scaled(np.array(u_range), model.u_scale[:, moved])
    if np.any((rest.u[moved] < low - _MET) | (rest.u[moved] > high + _MET)):
        needed = unscaled(rest.u, model.u_scale)[moved].round(6).tolist()
        raise ValueError(
            f"the operating point needs an input of {needed}, which is outside u_range: "
            "widen that, or choose another point with u or y"
        )
    return rest, firm


def weight_moves(model: Fitted, count: int, seed: int) -> Iterator[tuple[Fitted, Array]]:
    """Each member, with its share of `count` draws from its covariance, a row each."""
    rng, members = np.random.default_rng(seed), model.members
    edges = np.cumsum([0.0, *(member.share for member in members)])
    counts = np.diff(np.round(count * edges / edges[-1]).astype(int))
    for member, own in zip(members, counts, strict=True):
        still = np.zeros(len(member.weights))
        yield member, rng.multivariate_normal(still, member.cov, own, "ignore", method="eigh")


def drawn(
    model: Fitted,
    rest: Rest,
    firm: Any,
    seed: int,
    measure: Callable[[Plants], list[Array]],
    pairs: int = _PAIRS,
) -> list[Array]:
    """Figures of plants that the log allows, each at its steady state near `rest`.

    Members are drawn by their shares, and their weights by their covariance. That holds only to
    first order: a pole and a zero that cancel are free to move together, and a whole draw would
    part them. So each draw is shrunk, and its effect on the figures is stretched back.

    `measure` gives arrays with a row for each plant.
    """
    found = []
    for member, moves in weight_moves(model, pairs, seed):
        simulator = Simulator(member.dynamics, member.weights, model.u_scale, model.y_scale)
        count, still = len(moves), np.zeros(len(member.weights))
        weights = member.weights + SHRINK * np.vstack([still, moves, -moves])
        figures = measure(_plants(simulator, weights, rest.point, firm))
        effects = [(part[1 : 1 + count] - part[1 + count :]) / (2 * SHRINK) for part in figures]
        both = zip(figures, effects, strict=True)
        found.append([part[0] + np.concatenate([effect, -effect]) for part, effect in both])
    return [np.concatenate(parts) for parts in zip(*found, strict=True)]


def _plants(simulator: Simulator, weights: Array, wanted: Array, firm: Any) -> Plants:
    x = rest_near(simulator, wanted, firm).x
    for row in weights:
        simulator.load(row)
        yield simulator, rest_near(simulator, wanted, firm, x)


def static_curve(model: Fitted, rest: Rest, moved: int) -> list[Rest]:
    """Steady states in order as one input moves and the others stay, within the logged ranges.

    It is followed by its length, so it may fold back, or run along an integrator's output.
    """
    simulator, n_u = model.simulator(), len(rest.u)
    held = np.array([i < n_u and i != moved for i in range(len(rest.point))])
    _, along, seen = _freedom(rest, np.zeros(len(rest.x)))
    directions = seen @ along
    tangent = directions @ np.linalg.svd(directions[held])[2][-1]
    halves = []
    for heading in -tangent, tangent:
        half = [rest]
        while rest.steady and len(half) <= _MOST_STRIDES and np.any(heading):
            wanted = half[-1].point + _STRIDE * heading / np.linalg.norm(heading)
            found = rest_near(simulator, wanted, held, half[-1].x)
            heading = found.point - half[-1].point
            stuck = np.linalg.norm(heading) < _MET
            if stuck or not found.steady or np.abs(found.point).max() > 1:
                break
            half.append(found)
        halves.append(half)
    return halves[0][:0:-1] + halves[1]
