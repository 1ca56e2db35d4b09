"""A linear state-space model with hidden states, and a few Gaussian-process curves:

    r = [1, hidden[k], u[k]]
    [y[k+1], hidden[k+1]] = linear @ r + sum over curves of effect * curve(projection @ r)

A curve of the input is a valve, a curve into the output is a sensor, and a curve of a state that
feeds back is a spring or friction. The state is the outputs, which act on nothing, then `hidden`.
"""

from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np

from gp_agents.arrays import add_multiple, add_rows, clear, clipped, copy, dot, shaped, zeros
from gp_agents.bundle import Bundle
from gp_agents.dynamics.curves import GROUPS, N_GROUPS, SHAPES, locate
from gp_agents.dynamics.interface import EVERYTHING, STATE, Dynamics, Lags, Step
from gp_agents.gp.likelihood import likelier_amplitudes
from gp_envs.checks import Array, whole
from gp_envs.jit import inner
from gp_envs.spec import DIVERGED

MAX_ORDER, MAX_CURVES = 32, 8
_PROJECTION_VARIANCE = 0.3**2  # states vary by about one, and so must what a curve sees of them


class Parts(NamedTuple):
    """The weights, in their order. The last three have a row a curve."""

    linear: Array
    projections: Array
    effects: Array
    shapes: Array

    def flat(self) -> Array:
        return np.concatenate([part.ravel() for part in self])


class StateSpaceEquations(Bundle):
    weights: Array
    linear: Array  # this and the next three are views of the weights
    projections: Array
    effects: Array
    shapes: Array
    basis: Array  # takes a curve's shape to its spline's coefficients
    coefficients: Array
    r: Array
    by_r: Array
    splines: Array  # the values and slopes of those that are alive
    by_shape: Array

    def load(self, weights: Array) -> None:
        copy(weights, self.weights)
        for c in range(len(self.shapes)):
            for i in range(len(self.basis)):
                self.coefficients[c, i] = dot(self.shapes[c], self.basis[i])

    def step(self, x: Array, u: Array, detail: Any, out: Step) -> None:
        r, n_x, n_y = self.r, len(x), len(out.y)
        first_input = len(r) - len(u)
        r[0] = 1.0
        copy(x[n_y:], r[1:])
        copy(u, r[first_input:])
        for i in range(n_x):
            out.state[i] = dot(r, self.linear[i])
            if detail != STATE:
                copy(self.linear[i], self.by_r[i])
            if detail == EVERYTHING:
                copy(r, out.by_weights[i][i * len(r) :])

        first_effect = self.linear.size + self.projections.size
        first_shape, terms = first_effect + self.effects.size, len(self.by_shape)
        for c in range(len(self.shapes)):
            values, slopes = self.splines[0], self.splines[1]
            knot = locate(dot(r, self.projections[c]), values, slopes)
            value = dot(values, self.coefficients[c][knot:])
            add_multiple(value, self.effects[c], out.state)
            if detail == STATE:
                continue
            slope = dot(slopes, self.coefficients[c][knot:])
            for i in range(n_x):
                add_multiple(self.effects[c, i] * slope, self.projections[c], self.by_r[i])
            if detail == EVERYTHING:
                clear(self.by_shape)
                add_rows(values, self.basis[knot:], self.by_shape)
                for i in range(n_x):
                    row, effect = out.by_weights[i], self.effects[c, i]
                    _scaled_copy(effect * slope, r, row[self.linear.size + c * len(r) :])
                    row[first_effect + c * n_x + i] = value
                    _scaled_copy(effect, self.by_shape, row[first_shape + c * terms :])

        for i in range(n_x):
            out.state[i] = clipped(out.state[i], -DIVERGED, DIVERGED)
            if detail != STATE:
                copy(self.by_r[i][1:first_input], out.by_state[i][n_y:])
                copy(self.by_r[i][first_input:], out.by_input[i])

    def output(self, x: Array, detail: Any, out: Step) -> None:
        for j in range(len(out.y)):
            out.y[j], out.y_by_state[j, j] = x[j], 1.0


@inner
def _scaled_copy(factor: float, values: Array, out: Array) -> None:
    for i in range(len(values)):
        out[i] = factor * values[i]


class StateSpaceGP(Dynamics):
    """The hidden states are scaled to vary by about one.

    Args:
        lags: The dead times, and the history from which `reading` guesses the state.
        linear: The prior mean of those weights, and so is `projections`.
        paces: How much each state changes in a sample. A weight on it is doubted by as much.
        amplitudes: For each curve, the prior variance of each group of its shape's weights.
        reading: Takes [1, regressors] to the hidden states, and misses by `reading_variance`.
        kick: How the hidden states move when a disturbance raises each output by one.
    """

    saved_settings = (
        "lags", "u_scale", "y_scale", "linear", "projections", "paces", "amplitudes",
        "reading", "reading_variance", "kick",
    )  # fmt: skip

    def __init__(
        self, *, lags: Any, u_scale: Any, y_scale: Any, linear: Any, projections: Any, paces: Any,
        amplitudes: Any, reading: Any, reading_variance: Any, kick: Any,
    ) -> None:  # fmt: skip
        self.lags = Lags.checked(*lags)
        self.u_scale = shaped("u_scale", u_scale, 2, None)
        self.y_scale = shaped("y_scale", y_scale, 2, None)
        self.order = whole("the order", len(linear) - self.n_y, 1, MAX_ORDER)
        self.curves = whole("the number of curves", len(projections), 0, MAX_CURVES)
        self.n_x, width = self.n_y + self.order, 1 + self.order + self.n_u
        self.linear = shaped("linear", linear, self.n_x, width)
        self.projections = shaped("projections", projections, self.curves, width)
        self.paces = shaped("paces", paces, self.n_x)
        self.amplitudes = shaped("amplitudes", amplitudes, self.curves, N_GROUPS)
        regressors = self.lags.width(self.n_y, self.n_u)
        self.reading = shaped("reading", reading, self.order, 1 + regressors)
        self.reading_variance = shaped("reading_variance", reading_variance, self.order)
        self.kick = shaped("kick", kick, self.order, self.n_y)
        self.entry = np.vstack([np.eye(self.n_y), self.kick])

        effects, shapes = zeros((self.curves, self.n_x), (self.curves, len(GROUPS)))
        self.prior_mean = Parts(self.linear, self.projections, effects, shapes).flat()
        self.prior_variance = Parts(
            np.outer(self.paces**2, np.ones(width)),
            np.full_like(self.projections, _PROJECTION_VARIANCE),
            effects + self.paces**2,
            self.amplitudes[:, GROUPS],
        ).flat()

    def changed(self, **settings: Any) -> Self:
        return type(self)(**self._settings() | settings)

    def parts(self, weights: Array) -> Parts:
        """Views of the weights."""
        width, curves = self.linear.shape[1], self.curves
        shapes = (self.n_x, width), (curves, width), (curves, self.n_x), (curves, len(GROUPS))
        pieces = np.split(weights, np.cumsum([rows * columns for rows, columns in shapes])[:-1])
        return Parts(*(piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)))

    def turns(self, weights: Array) -> Array:
        """The directions, a column each, in which weights only change the hidden coordinates.

        In each, hidden state i gains a little of entry j of [1, hidden].
        """
        parts, columns = self.parts(weights), []
        for i, j in product(range(self.order), range(1 + self.order)):
            turn = Parts(*map(np.zeros_like, parts))
            turn.linear[:, j] -= parts.linear[:, 1 + i]
            turn.projections[:, j] -= parts.projections[:, 1 + i]
            if j:
                turn.linear[self.n_y + i] += parts.linear[self.n_y + j - 1]
                turn.effects[:, self.n_y + i] += parts.effects[:, self.n_y + j - 1]
            else:
                turn.linear[self.n_y + i, 0] += 1.0
            columns.append(turn.flat())
        return np.column_stack(columns)

    def equations(self) -> StateSpaceEquations:
        weights, width = self.prior_mean.copy(), self.linear.shape[1]
        room = zeros((self.curves, len(SHAPES)), width, (self.n_x, width), (2, 4), len(GROUPS))
        return StateSpaceEquations(weights, *self.parts(weights), SHAPES, *room)

    def states(self, y: Array, u: Array) -> Array:
        regressors = np.hstack([np.ones((len(y), 1)), y.reshape(len(y), -1), u.reshape(len(u), -1)])
        return np.hstack([y[:, 0], regressors @ self.reading.T])

    def state_variance(self, y_variance: Array) -> Array:
        return np.append(y_variance, self.reading_variance)

    def with_learnt_prior(self, weights: Array, cov: Array) -> Self:
        means, variances = self.parts(weights).shapes, self.parts(cov.diagonal()).shapes
        amplitudes = self.amplitudes.copy()
        for group in range(1, N_GROUPS):  # the slope's stays wide, as the linear part's does
            own = means[:, group == GROUPS], variances[:, group == GROUPS]
            amplitudes[:, group] = likelier_amplitudes(amplitudes[:, group], *own)
        return self.changed(amplitudes=amplitudes)
