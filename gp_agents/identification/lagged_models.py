"""Makes lagged models, and fits them on one-step error, which is linear regression."""

from collections.abc import Sequence
from functools import cache, reduce
from operator import add
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from gp_agents.dynamics.interface import Lags
from gp_agents.dynamics.lagged import LaggedGP
from gp_agents.dynamics.nominal import NominalFunction
from gp_agents.gp.families import KernelChoice, constant, scaled_kernel, usual_length
from gp_agents.gp.kernels import Kernel
from gp_agents.gp.likelihood import fit_kernel
from gp_agents.gp.sparse import SparseGP
from gp_agents.identification.arx import LEAST_RESIDUAL
from gp_agents.identification.fitting import Fit, solve
from gp_agents.identification.rows import Rows, thinned
from gp_envs.checks import Array

_LINEAR_VARIANCE = 10.0  # of scaled offsets and slopes: wide enough to be no constraint
_SLOTS, _FEWEST_SLOTS = 48, 16  # an output; past two outputs they share, to bound a step's cost
_NOVELTY = 1e-6  # a basis that misses less is exact to a thousandth of a deviation
_NOISE_SHARE = 0.01  # of the noise: a basis that misses less is as good as exact
_CANDIDATES = 1000  # rows among which centres are chosen
_KERNEL_POINTS, _KERNEL_ITERATIONS = 250, 30  # bound the time of a search for a kernel
# A search starts with this length, and with this share of what a linear fit misses taken as noise.
_FIRST_LENGTH, _FIRST_NOISE_SHARE = 0.7, 0.25
_LENGTH_SPREAD, _VARIANCE_SPREAD = 1.0, 3.0  # prior deviations of their logarithms
_CHUNK = 2000  # rows handled at once, which bounds memory
_STILL = 1e-9  # the range given to a difference that never moves


@cache
def _no_curves(dims: int, outputs: int) -> SparseGP:
    return SparseGP([constant(dims)] * outputs, 0)


def linear_model(
    lags: Lags, u_scale: Array, y_scale: Array, nominal: NominalFunction | None
) -> LaggedGP:
    n_y = y_scale.shape[1]
    dims = lags.width(n_y, u_scale.shape[1])
    return LaggedGP(
        lags=lags,
        u_scale=u_scale,
        y_scale=y_scale,
        gp=_no_curves(dims, n_y),
        mixing=np.eye(dims),
        amplitudes=np.zeros(n_y),
        linear_variance=_LINEAR_VARIANCE,
        nominal=nominal,
    )


def with_curves(
    model: LaggedGP,
    kernels: Sequence[Kernel],
    x: Array,
    slots: int | None = None,
    novelty: float = _NOVELTY,
) -> LaggedGP:
    """The model with these kernels, on centres chosen among the regressors x."""
    slots = slots or min(_SLOTS, max(_FEWEST_SLOTS, 2 * _SLOTS // model.n_y))
    amplitudes = [kernel.typical_variance if kernel.scalable else 1.0 for kernel in kernels]
    points = x[thinned(len(x), _CANDIDATES)] @ model.mixing.T
    shapes = [kernel.with_variance(1.0) for kernel in kernels]
    gp = SparseGP.spanning(shapes, points, slots, novelty)
    return model.changed(gp=gp, amplitudes=amplitudes)


def differenced(model: LaggedGP, rows: Rows, choice: KernelChoice) -> LaggedGP:
    """Let the kernels see each older lag as its step to the next newer one, scaled to about 1.

    Lags of a finely sampled signal are nearly equal, and a kernel on them cannot see its speed. A
    kernel that the user made is for the regressors as they are.
    """
    if isinstance(choice, Kernel):
        return model
    mixing, held = np.eye(rows.x.shape[1]), rows.lags.y_lags * model.n_y
    for first, stop, channels in (0, held, model.n_y), (held, len(mixing), model.n_u):
        for d in range(first + channels, stop):
            mixing[d, d - channels] = -1.0
            mixing[d] /= np.abs(rows.x @ mixing[d]).max() + _STILL
    return model.changed(mixing=mixing)


def kernels_for(
    model: LaggedGP, choice: KernelChoice, length: float, variances: Array
) -> list[Kernel]:
    """One for each output, on the model's mixed regressors."""
    middle, half = model.lags.of_channels(model.y_scale, model.u_scale)
    is_difference = np.count_nonzero(model.mixing, axis=1) > 1
    x_scale = np.array([middle * ~is_difference, half / model.mixing.diagonal()])
    pairs = zip(model.y_scale[1], variances, strict=True)
    return [scaled_kernel(choice, x_scale, y_half, length, variance) for y_half, variance in pairs]


def prior_spreads(kernel: Kernel, of_lengths: float, of_the_rest: float) -> Array:
    """A deviation for each entry of theta."""
    return np.where(kernel.called("lengths"), of_lengths, of_the_rest)[kernel.free]


def with_likeliest_kernels(
    linear: LaggedGP, rows: Rows, choice: KernelChoice, missed: Array
) -> tuple[LaggedGP, Array]:
    """The model with the most probable one-step kernels, and their noise variances.

    `missed` is the variance that a linear fit leaves.
    """
    model, dims = differenced(linear, rows, choice), rows.x.shape[1]
    chosen = thinned(len(rows), _KERNEL_POINTS)
    mixed = rows.x[chosen] @ model.mixing.T
    starts = kernels_for(model, choice, _FIRST_LENGTH * usual_length(dims), missed)
    outputs = zip(starts, _FIRST_NOISE_SHARE * missed, rows.unknown[chosen].T, strict=True)
    found = [_likeliest(start, noise, mixed, y) for start, noise, y in outputs]
    kernels, noises = zip(*found, strict=True)
    unseen = min(_NOISE_SHARE * noise / kernel.typical_variance for kernel, noise in found)
    novelty = np.clip(unseen, _NOVELTY, _NOISE_SHARE)
    return with_curves(model, kernels, rows.x, novelty=novelty), np.maximum(noises, LEAST_RESIDUAL)


def _likeliest(start: Kernel, noise: float, x: Array, y: Array) -> tuple[Kernel, float]:
    """One output's kernel and noise, beside a linear part and under a prior about their start."""
    spreads = prior_spreads(start, _LENGTH_SPREAD, _VARIANCE_SPREAD)
    prior = np.append(start.theta, np.log(noise)), np.append(spreads, _VARIANCE_SPREAD)
    both = start + _linear_kernel(start.dims)
    found, noise = fit_kernel(both, noise, x, y, prior=prior, iterations=_KERNEL_ITERATIONS)
    return start.with_theta(found.theta), noise


@cache
def _linear_kernel(dims: int) -> Kernel:
    parts = (constant(dims, _LINEAR_VARIANCE, times=column) for column in (None, *range(dims)))
    return reduce(add, parts).fixed()


def fit_one_step(model: LaggedGP, rows: Rows, used: Any, variance: Array) -> Fit:
    """The GP posterior given the `used` rows, for noise of the given variance."""
    x, y, size = rows.x[used], rows.unknown[used], model.gp.terms
    grams, moments = np.zeros((model.n_y, size, size)), np.zeros((model.n_y, size))
    for first in range(0, len(x), _CHUNK):
        terms = model.terms(x[first : first + _CHUNK])
        grams += terms.transpose(0, 2, 1) @ terms
        moments += np.einsum("jri,rj->ji", terms, y[first : first + _CHUNK])
    weights, covs = [], []
    priors = model.prior_variance.reshape(-1, size)
    for gram, moment, prior, noise in zip(grams, moments, priors, variance, strict=True):
        precision = gram / noise + np.diag(1 / prior)
        weights.append(solve(precision, moment / noise))
        covs.append(solve(precision, np.eye(size)))
    return Fit(model, np.concatenate(weights), block_diag(*covs), variance)


def one_step_errors(fit: Fit, rows: Rows) -> Array:
    weights = fit.weights.reshape(fit.dynamics.n_y, -1)
    return rows.unknown - np.einsum("jri,ji->rj", fit.dynamics.terms(rows.x), weights)
