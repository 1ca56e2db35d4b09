"""The model's equation, in scaled units:

    y_j[k+1] = offset_j + slopes_j . x + weights_j . features_j(x)
    x = [y[k], ..., y[k-y_lags+1], u[k-delay], ..., u[k-delay-u_lags]]

Weights are an array (terms, outputs): the offset, a slope a regressor, then a row a feature.
"""

from typing import NamedTuple

import numpy as np

from gp_agents.gp import basis
from gp_envs.checks import Array
from gp_envs.jit import compiled

RUNAWAY = 1e6  # a free run is held within this many half-ranges


class Lags(NamedTuple):
    y_lags: int
    u_lags: int
    delay: int

    @property
    def history(self) -> int:
        """How many rows a prediction looks back."""
        return max(self.y_lags, self.u_lags + self.delay + 1)


class Form(NamedTuple):
    """Each output's basis (see `gp.basis`), and the prior variance of its features' weights.

    The kernel works on `mixing @ x`. `linear` holds the prior variances of offsets and slopes.
    """

    linear: Array
    mixing: Array
    centres: Array
    rates: Array
    whiteners: Array
    amplitudes: Array


class Work(NamedTuple):
    """What `evaluate` and `expand` write, a row an output."""

    mean: Array
    jacobian: Array
    kernel: Array
    terms: Array
    novelty: Array
    mixed: Array


@compiled
def workspace(form: Form) -> Work:
    outputs, slots, dims = form.centres.shape
    return Work(
        np.zeros(outputs),
        np.zeros((outputs, dims)),
        np.zeros((outputs, slots)),
        np.zeros((outputs, 1 + dims + slots)),
        np.zeros(outputs),
        np.zeros(dims),
    )


@compiled
def coefficients(form: Form, weights: Array) -> Array:
    """The weights as (outputs, terms) on raw kernel values, which makes the mean O(slots)."""
    outputs, slots, dims = form.centres.shape
    out = np.zeros((outputs, len(weights)))
    for j in range(outputs):
        for i in range(1 + dims):
            out[j, i] = weights[i, j]
        for i in range(slots):
            for m in range(slots):
                out[j, 1 + dims + m] += form.whiteners[j, i, m] * weights[1 + dims + i, j]
    return out


@compiled
def evaluate(form: Form, coefs: Array, x: Array, work: Work) -> None:
    """Write the next outputs and their Jacobian with respect to x."""
    outputs, slots, dims = form.centres.shape
    centres, rates, kernel, jacobian = form.centres, form.rates, work.kernel, work.jacobian
    mixing, mixed = form.mixing, work.mixed
    for d in range(dims):
        mixed[d] = 0.0
        for e in range(dims):
            mixed[d] += mixing[d, e] * x[e]
    for j in range(outputs):
        basis.kernel_values(centres[j], rates[j], mixed, kernel[j])
        mean = coefs[j, 0]
        for i in range(slots):
            mean += coefs[j, 1 + dims + i] * kernel[j, i]
        for d in range(dims):
            mean += coefs[j, 1 + d] * x[d]
            jacobian[j, d] = coefs[j, 1 + d]
        for d in range(dims):
            pull = 0.0
            for i in range(slots):
                pull += coefs[j, 1 + dims + i] * kernel[j, i] * (centres[j, i, d] - mixed[d])
            for e in range(dims):
                jacobian[j, e] += rates[j, d] * pull * mixing[d, e]
        work.mean[j] = min(max(mean, -RUNAWAY), RUNAWAY)


@compiled
def expand(form: Form, x: Array, work: Work) -> None:
    """After `evaluate` at x, write what multiplies each weight, and x's novelty."""
    dims, terms = len(x), work.terms
    for j in range(len(terms)):
        terms[j, 0] = 1.0
        for d in range(dims):
            terms[j, 1 + d] = x[d]
        work.novelty[j] = basis.whiten(form.whiteners[j], work.kernel[j], terms[j, 1 + dims :])


@compiled
def latent_variance(form: Form, blocks: Array, work: Work, j: int) -> float:
    """After `expand`, output j's latent variance; `blocks[j]` is its weights' covariance."""
    terms, total = work.terms[j], 0.0
    for a in range(len(terms)):
        row = 0.0
        for b in range(len(terms)):
            row += blocks[j, a, b] * terms[b]
        total += terms[a] * row
    return max(total, 0.0) + form.amplitudes[j] * work.novelty[j]


@compiled
def push(values: Array, first: int, stop: int, newest: Array) -> None:
    """Shift `values[first:stop]`, which is newest first, to make room for `newest`."""
    for i in range(stop - 1, first - 1, -1):
        values[i] = values[i - len(newest)] if i >= first + len(newest) else newest[i - first]


@compiled
def push_rows(rows: Array, count: int, newest: Array) -> None:
    """The same for the first `count` rows of a matrix."""
    for i in range(count - 1, -1, -1):
        source = rows[i - len(newest)] if i >= len(newest) else newest[i]
        for column in range(rows.shape[1]):
            rows[i, column] = source[column]


@compiled
def chain(jacobian: Array, sensitivity: Array, out: Array) -> None:
    """out = jacobian[:, :n] @ sensitivity, for a sensitivity with n rows."""
    for j in range(len(out)):
        for column in range(out.shape[1]):
            out[j, column] = 0.0
        for i in range(len(sensitivity)):
            slope = jacobian[j, i]
            if slope != 0:
                for column in range(out.shape[1]):
                    out[j, column] += slope * sensitivity[i, column]


@compiled
def tabulate(
    form: Form, weights: Array, blocks: Array, points: Array
) -> tuple[Array, Array, Array]:
    """Means, latent variances and Jacobians at each row of `points`."""
    work, coefs = workspace(form), coefficients(form, weights)
    outputs = len(coefs)
    means, variances = np.empty((len(points), outputs)), np.empty((len(points), outputs))
    jacobians = np.empty((len(points), outputs, points.shape[1]))
    for row in range(len(points)):
        evaluate(form, coefs, points[row], work)
        expand(form, points[row], work)
        for j in range(outputs):
            means[row, j], variances[row, j] = work.mean[j], latent_variance(form, blocks, work, j)
            for d in range(points.shape[1]):
                jacobians[row, j, d] = work.jacobian[j, d]
    return means, variances, jacobians


@compiled
def means(form: Form, weights: Array, points: Array) -> Array:
    work, coefs = workspace(form), coefficients(form, weights)
    out = np.empty((len(points), len(coefs)))
    for row in range(len(points)):
        evaluate(form, coefs, points[row], work)
        for j in range(len(coefs)):
            out[row, j] = work.mean[j]
    return out


def diagonal_blocks(cov: Array, outputs: int) -> Array:
    """Each output's own covariance, from that of all the weights in flattened order."""
    return np.array([cov[j::outputs, j::outputs] for j in range(outputs)])
