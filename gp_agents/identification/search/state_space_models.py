"""Makes state-space models: from a lagged one, and from a smaller one by adding a state or a curve.

Each is a `Start` for a fit. What is added acts on nothing yet, so a start runs as well as its
parent, and the first step of its fit finds out where the new part should act.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.signal import lfilter

from gp_agents.dynamics.analysis import kalman_gains
from gp_agents.dynamics.curves import GROUPS, KNOTS, SHAPES
from gp_agents.dynamics.interface import Lags
from gp_agents.dynamics.state_space import Parts, StateSpaceGP
from gp_agents.identification.fitting import Fit, FreeRun
from gp_agents.identification.rows import Rows, thinned
from gp_envs.checks import Array

_FIRST_AMPLITUDES = np.array([1.0, 0.3, 0.01])  # of a curve's slope, smooth part and rough part
_UNKNOWN_STATE = 1.0  # the variance of a hidden state that nothing has been read for
_NEGLIGIBLE = 1e-9  # of the greatest variance: a direction that the log never moves in
_LEAST_PACE = 1e-4
_POINTS = 30  # at which a model is linearised
_MIXTURES, _POLES = 5, 4  # random directions for a new curve, and poles for a new state
_SLOWEST_SHARE = 1 / 40  # of the rows: a new state's greatest time constant
_SHARP = 0.1  # the width of a first curve's corner or step


class Start(NamedTuple):
    fit: Fit
    rows: Rows
    states: Array  # the first of each stretch


Starts = Sequence[Callable[[], Start]]  # each is made only when it is wanted


def _regress(columns: Array, targets: Array) -> Array:
    """With an offset first. A row a target."""
    return np.linalg.lstsq(np.column_stack([np.ones(len(columns)), columns]), targets)[0].T


def _acting(rows: Rows, n_y: int) -> Array:
    return rows.lags.split(rows.x, n_y)[1][:, 0]


def _within_stretches(rows: Rows) -> Any:
    """The rows whose successor is the next sample."""
    return np.flatnonzero(np.diff(rows.index) == 1)


def _paces(states: Array, rows: Rows) -> Array:
    steps = np.diff(states, axis=0)[_within_stretches(rows)]
    return np.sqrt(np.mean(steps**2, axis=0)) + _LEAST_PACE


def _start(run: FreeRun, rows: Rows, parts: Parts, amplitudes: Array, states: Array) -> Start:
    """One whose prior is centred on these parts, and which goes through these states."""
    data, order = run.data, states.shape[1] - run.data.n_y
    model = StateSpaceGP(
        lags=rows.lags,
        u_scale=data.u_scale,
        y_scale=data.y_scale,
        linear=parts.linear,
        projections=parts.projections,
        paces=np.append(np.ones(data.n_y), _paces(states, rows)[data.n_y :]),
        amplitudes=amplitudes,
        reading=np.zeros((order, 1 + rows.x.shape[1])),
        reading_variance=np.full(order, _UNKNOWN_STATE),
        kick=np.zeros((order, data.n_y)),
    )
    fit = Fit(model, parts.flat(), np.diag(model.prior_variance), run.model.variance)
    return Start(with_reading(fit, rows, states), rows, states[[s.start for s in run.stretches]])


def with_reading(fit: Fit, rows: Rows, states: Array) -> Fit:
    """With the guess at the state, and the way in for disturbances, that suit these states."""
    model, n_y = fit.dynamics, fit.dynamics.n_y
    hidden, reading = states[:, n_y:], _regress(rows.x, states[:, n_y:])
    missed = np.mean((hidden - reading[:, 0] - rows.x @ reading[:, 1:].T) ** 2, axis=0)
    # A disturbance enters as a Kalman filter's correction would, were each state as noisy as quick.
    now, paces, kick = _within_stretches(rows), _paces(states, rows), model.kick
    typical = _regress(np.hstack([hidden, _acting(rows, n_y)])[now], states[now + 1])
    c, a = np.split(typical[:, 1 : 1 + model.order], [n_y])
    with suppress(ValueError):
        kick = a @ kalman_gains(a, c, np.diag(paces[n_y:] ** 2), np.diag(paces[:n_y] ** 2))
    variance = missed + paces[n_y:] ** 2
    return fit._replace(
        dynamics=model.changed(reading=reading, reading_variance=variance, kick=kick)
    )


def in_fixed_coordinates(run: FreeRun) -> Fit:
    """The fit, without the doubt that is only a choice of hidden coordinates.

    No free run shows that doubt, but a filter would take it for noise in each step. Of all the
    coordinates for each draw of the weights, those are taken that change the steps least.
    """
    fit, simulator, by_weights = run.fit, run.simulator, []
    some = thinned(len(run.rows), _POINTS * fit.dynamics.order)
    for x, u in zip(run.model_states()[some], run.inputs[some], strict=True):
        simulator.by_weights(x, u[None])
        by_weights.append(simulator.system.out.by_weights.copy())
    slopes, turns = np.vstack(by_weights), fit.dynamics.turns(fit.weights)
    kept = np.eye(len(turns)) - turns @ np.linalg.lstsq(slopes @ turns, slopes)[0]
    return fit._replace(cov=kept @ fit.cov @ kept.T)


def _linear_start(run: FreeRun, rows: Rows, y: Array, hidden: Array) -> Start:
    states, now = np.hstack([y, hidden]), _within_stretches(rows)
    linear = _regress(np.hstack([hidden, _acting(rows, y.shape[1])])[now], states[now + 1])
    none = (np.zeros((0, width)) for width in (linear.shape[1], len(linear), len(GROUPS)))
    return _start(run, rows, Parts(linear, *none), np.zeros((0, len(_FIRST_AMPLITUDES))), states)


def reductions(run: FreeRun, rows: Rows) -> Starts:
    """Linear models of rising order, on the directions of a run's state that matter most later.

    This is balanced truncation, with the log itself in place of the controllability Gramian.
    """
    states, fit = run.model_states(), run.model
    simulator = FreeRun(fit, run.data, run.rows).simulator
    some = thinned(len(states), _POINTS)
    local = simulator.linearise(states[some], _acting(run.rows, run.data.n_y)[some])
    a, c = local.by_state.mean(axis=0), local.y_by_state.mean(axis=0)
    a /= max(np.abs(np.linalg.eigvals(a)).max(), 1.0)  # an unstable mode counts as an integrator
    centred = states - states.mean(axis=0)
    left, sizes, right = np.linalg.svd(centred, full_matrices=False)
    moving = sizes**2 > _NEGLIGIBLE * sizes[0] ** 2
    white, from_white = left[:, moving] * len(states) ** 0.5, right[moving].T * sizes[moving]
    seen, power = c @ a, a  # the later outputs, by doubling
    for _ in range(int(np.log2(len(states) / 4))):
        seen, power = np.linalg.qr(np.vstack([seen, seen @ power]), mode="r"), power @ power
    hidden = white @ np.linalg.svd(seen @ from_white)[2].T
    y = states[:, : run.data.n_y]
    return [
        partial(_linear_start, run, rows, y, hidden[:, :order])
        for order in range(1, moving.sum() + 1)
    ]


def _first_shape(values: Array) -> Array:
    """The likeliest weights of a curve that has these values at the knots, but for a line."""
    seen, deviations = np.abs(KNOTS) <= 1, np.sqrt(_FIRST_AMPLITUDES[GROUPS])
    design = np.column_stack([SHAPES * deviations, np.ones(len(KNOTS))])[seen]
    ridge = _SHARP**2 * np.eye(design.shape[1])
    weights = np.linalg.solve(design.T @ design + ridge**2, design.T @ values[seen])[:-1]
    return weights * deviations * (GROUPS > 0)


_FIRST_SHAPES = [_first_shape(values) for values in (KNOTS**2, KNOTS**3, np.tanh(KNOTS / _SHARP))]


def _with_curve(base: Start, direction: Array, seen: Array, shape: Array) -> Start:
    """A curve along this direction of what it can see, which the log then spans."""
    model, z = base.fit.dynamics, seen @ direction
    parts = model.parts(base.fit.weights)
    projection = np.append(-(z.max() + z.min()) / 2, direction) / (np.ptp(z) / 2 + _NEGLIGIBLE)
    added = projection, np.zeros(model.n_x), shape
    parts = Parts(parts.linear, *(np.vstack(both) for both in zip(parts[1:], added, strict=True)))
    amplitudes = np.vstack([model.amplitudes, _FIRST_AMPLITUDES])
    child = model.changed(projections=parts.projections, amplitudes=amplitudes)
    return base._replace(
        fit=Fit(child, parts.flat(), np.diag(child.prior_variance), base.fit.variance)
    )


def with_a_curve(run: FreeRun, seed: int) -> Starts:
    """Of each input, each output and its speed, and of some mixtures of states and inputs."""
    model, states, n_y = run.model.dynamics, run.model_states(), run.data.n_y
    base = _start(run, run.rows, model.parts(run.model.weights), model.amplitudes, states)
    seen, now = np.hstack([states[:, n_y:], _acting(run.rows, n_y)]), _within_stretches(run.rows)
    later = np.hstack([states[now + 1, :n_y], np.diff(states[:, :n_y], axis=0)[now]])
    signals = [*np.eye(seen.shape[1])[model.order :], *_regress(seen[now], later)[:, 1:]]
    mixtures = np.random.default_rng(seed).standard_normal((_MIXTURES, seen.shape[1]))
    choices = [*product(signals, _FIRST_SHAPES), *product(mixtures, _FIRST_SHAPES[:2])]
    return [partial(_with_curve, base, direction, seen, shape) for direction, shape in choices]


def rectified_chain(run: FreeRun, rows: Rows, pole: float, order: int) -> Start:
    """The square of equal lags behind the inputs, for a plant that no linear model sees at all."""
    signal, chain = _acting(rows, run.data.n_y), []
    for _ in range(order):
        signal = lfilter([0, 1 - pole], [1, -pole], signal, axis=0)
        chain.append(signal / (signal.std(axis=0) + _NEGLIGIBLE))
    hidden = np.hstack(chain[::-1])
    seen = np.hstack([hidden, _acting(rows, run.data.n_y)])
    base = _linear_start(run, rows, rows.x[:, : run.data.n_y], hidden)
    slowest = 1.0 * (np.arange(seen.shape[1]) < run.data.n_u)
    start = _with_curve(base, slowest, seen, _FIRST_SHAPES[0])
    # With no effect yet, a first step would wreck the chain for the sake of its linear part.
    parts, n_y = start.fit.dynamics.parts(start.fit.weights), run.data.n_y
    z = parts.projections[0, 0] + seen @ parts.projections[0, 1:]
    found = _regress(np.interp(z, KNOTS, SHAPES @ parts.shapes[0]), rows.y)
    parts.linear[:n_y] = 0.0
    parts.linear[:n_y, 0], parts.effects[0, :n_y] = found.T
    return start


def _with_state(run: FreeRun, rows: Rows, parts: Parts, row: Array, states: Array) -> Start:
    """`parts` has a column for the new state, and `row` is its row of the linear part."""
    bigger = parts._replace(
        linear=np.vstack([parts.linear, row]), effects=np.pad(parts.effects, ((0, 0), (0, 1)))
    )
    return _start(run, rows, bigger, run.model.dynamics.amplitudes, states)


def _with_lag(run: FreeRun, states: Array, pole: float, drive: Array) -> Start:
    """A lag behind this mixture of the states and the inputs."""
    model, n_y = run.model.dynamics, run.data.n_y
    parts, column = model.parts(run.model.weights), 1 + model.order
    linear, projections = (np.insert(part, column, 0.0, axis=1) for part in parts[:2])
    pushes = np.hstack([states[:, n_y:], _acting(run.rows, n_y)]) @ drive
    new = lfilter([0, 1], [1, -pole], pushes - pushes.mean())
    size = new.std() + _NEGLIGIBLE
    row = np.insert(np.append(-pushes.mean(), drive) / size, column, pole)
    parts = parts._replace(linear=linear, projections=projections)
    return _with_state(run, run.rows, parts, row, np.column_stack([states, new / size]))


def _with_less_delay(run: FreeRun, states: Array, i: int) -> Start:
    """Input i acts a sample sooner, and a new state holds it back."""
    model, lags = run.model.dynamics, run.rows.lags
    parts, column = model.parts(run.model.weights), 1 + model.order
    linear, projections = (
        np.insert(part, column, part[:, column + i], axis=1) for part in parts[:2]
    )
    linear[:, column + 1 + i] = projections[:, column + 1 + i] = 0.0
    delays = lags.delays(model.n_u) - (np.arange(model.n_u) == i).astype(int)
    rows = run.data.rows(Lags.with_delays(lags.y_lags, lags.u_lags, delays), run.rows.index)
    parts, row = (
        parts._replace(linear=linear, projections=projections),
        np.eye(linear.shape[1])[column + 1 + i],
    )
    return _with_state(
        run, rows, parts, row, np.column_stack([states, _acting(run.rows, model.n_y)[:, i]])
    )


def with_a_state(run: FreeRun, seed: int, sooner: bool) -> Starts:
    """A lag of each of several speeds, or a sample of the delay of inputs that may act `sooner`."""
    model, states = run.model.dynamics, run.model_states()
    poles = np.exp(-1 / np.geomspace(1, _SLOWEST_SHARE * len(states), _POLES))
    drives = np.random.default_rng(seed).standard_normal((_POLES, model.order + model.n_u))
    lags = [partial(_with_lag, run, states, *each) for each in zip(poles, drives, strict=True)]
    delayed = np.flatnonzero(model.lags.delays(model.n_u)).tolist()
    return lags + [partial(_with_less_delay, run, states, i) for i in delayed if sooner]
