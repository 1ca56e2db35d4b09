"""Chooses a model's kernel and places its basis."""

import numpy as np
from scipy.linalg import solve_triangular

from gp_agents.gp import kernels
from gp_agents.gp.likelihood import fit_kernel
from gp_agents.models.equation import Form, Lags
from gp_agents.models.filtering import LEAST_NOISE
from gp_agents.models.record import Record, thinned
from gp_envs.checks import Array

_LINEAR_VARIANCE = 10.0
_CANDIDATES = 1000
_KERNEL_POINTS = 250


def linear_form(record: Record) -> Form:
    outputs, dims = record.y.shape[1], record.x.shape[1]
    linear = np.full((1 + dims, outputs), _LINEAR_VARIANCE)
    empty = np.zeros((outputs, 0, dims)), np.zeros((outputs, dims)), np.zeros((outputs, 0, 0))
    return Form(linear, np.eye(dims), *empty, np.zeros(outputs))


def differencing(record: Record, lags: Lags) -> Array:
    """Turns each older lag into its step to the next newer one, scaled to a range of about 1.

    Lags of a finely sampled signal are nearly equal, and a kernel on them cannot see its speed.
    """
    outputs, dims = record.y.shape[1], record.x.shape[1]
    mixing, inputs = np.eye(dims), (dims - record.lagged) // (lags.u_lags + 1)
    for first, stop, width in ((0, record.lagged, outputs), (record.lagged, dims, inputs)):
        for d in range(first + width, stop):
            mixing[d, d - width] = -1.0
            mixing[d] /= np.abs(record.x @ mixing[d]).max() + 1e-9
    return mixing


def placed(form: Form, x: Array, slots: int, tolerance: float) -> Form:
    """Take as centres, one by one, the most novel rows of x: a pivoted Cholesky factorisation."""
    x, rates = x[thinned(len(x), _CANDIDATES)] @ form.mixing.T, form.rates
    centres = np.zeros((len(rates), slots, x.shape[1]))
    whiteners, most = np.zeros((len(rates), slots, slots)), 0
    for j, rate in enumerate(rates):
        kernel = kernels.squared_exponential(rate**-0.5)
        factor, novelty = np.zeros((len(x), slots)), np.ones(len(x))
        chosen: list[int] = []
        while len(chosen) < slots and novelty.max() > tolerance:
            best = int(novelty.argmax())
            column = (kernel(x, x[best])[:, 0] - factor @ factor[best]) / np.sqrt(novelty[best])
            factor[:, len(chosen)] = column
            novelty -= column**2
            chosen.append(best)
        used, most = len(chosen), max(most, len(chosen))
        centres[j, :used] = x[chosen]
        whiteners[j, :used, :used] = solve_triangular(
            factor[chosen, :used], np.eye(used), lower=True
        )
    return form._replace(
        centres=centres[:, :most].copy(), whiteners=whiteners[:, :most, :most].copy()
    )


def learnt_kernels(form: Form, record: Record, noise: Array) -> tuple[Form, Array]:
    """The form with the most probable one-step kernels, and their noise variances."""
    rows, dims = thinned(len(record.x), _KERNEL_POINTS), record.x.shape[1]
    parametric = kernels.constant(dims, _LINEAR_VARIANCE)
    for d in range(dims):
        parametric += kernels.constant(dims, _LINEAR_VARIANCE, times=d)
    spread = np.array([3.0] + [1.0] * dims + [0.0] * (dims + 1) + [3.0])
    found, mixed = [], record.x[rows] @ form.mixing.T
    for y, left in zip(record.y.T, noise, strict=True):
        kernel = kernels.squared_exponential(np.full(dims, 0.7 * dims**0.5), left) + parametric
        prior = np.append(kernel.theta, np.log(left / 4)), spread
        kernel, variance = fit_kernel(kernel, left / 4, mixed, y[rows], prior=prior, iterations=30)
        found.append([*kernel.table[0], max(variance, 100 * LEAST_NOISE)])
    table = np.array(found)
    rates, amplitudes = table[:, kernels.RATES : -1].copy(), table[:, kernels.VARIANCE].copy()
    return form._replace(rates=rates, amplitudes=amplitudes), table[:, -1].copy()
