"""Kernel hyperparameters of greatest marginal likelihood for free-run error.

Around a fitted free run, the outputs respond linearly to a change f in the model's function:
y - y_run = S (f - f_fit). With a GP prior on f that is a GP on y, with covariance S K S'.
"""

from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.optimize import minimize

from gp_agents.gp import kernels
from gp_agents.models import equation
from gp_agents.models.fitting import FreeRun
from gp_agents.models.record import Record, thinned
from gp_envs.checks import Array

_VALUES = 1100  # rows times outputs of the run that is linearised
_MEASURED = 400  # of those, the ones whose errors count; spacing them out decorrelates them
_SPREADS = (3.0, 1.2, 2.0)  # prior deviations of log amplitude, log length and log noise


def _linearised(run: FreeRun, record: Record) -> tuple[Array, Array, Any, Array]:
    """The simulated regressors, S, which rows begin a stretch, and the function's values."""
    outputs, lagged = record.y.shape[1], record.lagged
    count, simulated = min(len(record.x), _VALUES // outputs), run.simulated()
    x, age = record.x[:count].copy(), np.zeros(len(record.x), dtype=int)
    for stretch in run.stretches:
        age[stretch] = np.arange(stretch.stop - stretch.start)
    follows = [np.flatnonzero(age[:count] > lag) for lag in range(lagged // outputs)]
    for lag, rows in enumerate(follows):
        x[rows, lag * outputs : (lag + 1) * outputs] = simulated[rows - lag - 1]
    blocks = equation.diagonal_blocks(run.fit.cov, outputs)
    values, _, jacobians = equation.tabulate(run.fit.form, run.fit.weights, blocks, x)
    system = np.eye(count * outputs).reshape(count, outputs, count, outputs)
    for lag, rows in enumerate(follows):
        system[rows, :, rows - lag - 1] = -jacobians[rows, :, lag * outputs : (lag + 1) * outputs]
    square = system.reshape(count * outputs, -1)
    response = solve_triangular(square, np.eye(len(square)), lower=True, check_finite=False)
    return x, response.reshape(count, outputs, count, outputs), age[:count] < len(follows), values


def free_run_kernels(run: FreeRun, record: Record) -> tuple[Array, Array]:
    """Each output's rates and amplitude, starting from those of the run's own form."""
    form = run.fit.form
    x, response, early, values = _linearised(run, record)
    outputs, dims = form.rates.shape
    rows = thinned(len(x), _MEASURED // outputs)
    errors = run.errors()[rows]
    by_output = np.moveaxis(response[rows].reshape(errors.size, len(x), outputs), 2, 0).copy()
    if not np.abs(by_output).max() < 1e6:  # an unstable run has no useful linearisation
        return form.rates, form.amplitudes
    # The linear part and the first states have flat priors, so they are projected out.
    design = np.column_stack([np.ones(len(x)), x])
    smooth = values - design @ run.fit.weights[: 1 + dims]
    target = errors.ravel() + np.einsum("jrk,kj->r", by_output, smooth)
    free = np.hstack([np.hstack([s @ design, s[:, early]]) for s in by_output])
    free = np.linalg.svd(free)[0][:, min(free.shape[1], len(free) // 2) :]
    target, by_output, mixed = target @ free, free.T @ by_output, x @ form.mixing.T
    noise_rows = free.reshape(len(rows), outputs, -1)
    noise_shapes = [noise_rows[:, j].T @ noise_rows[:, j] for j in range(outputs)]
    start = np.column_stack(
        [np.log(form.amplitudes), -0.5 * np.log(form.rates), np.log(np.mean(errors**2, 0) + 1e-9)]
    )
    spread = np.repeat(_SPREADS, [1, dims, 1])
    template = kernels.squared_exponential(np.ones(dims))

    def cost(flat: Array) -> tuple[float, Array]:
        pull = flat.reshape(start.shape)
        theta = start + spread * np.clip(pull, -8, 8)
        terms = [template.with_theta(row[:-1]) for row in theta]
        cov = np.zeros((len(target), len(target)))
        for kernel, s, shape, row in zip(terms, by_output, noise_shapes, theta, strict=True):
            half = s @ kernel.lower_triangle(mixed) @ s.T
            cov += half + half.T - np.exp(row[0]) * s @ s.T + np.exp(row[-1]) * shape
        cov[np.diag_indices_from(cov)] *= 1 + 1e-9
        factor = cho_factor(cov)
        alpha = cho_solve(factor, target)
        weights = cho_solve(factor, np.eye(len(cov))) - np.outer(alpha, alpha)
        slope = [
            [*kernel.gradient(mixed, s.T @ weights @ s), np.exp(row[-1]) * np.sum(weights * shape)]
            for kernel, s, shape, row in zip(terms, by_output, noise_shapes, theta, strict=True)
        ]
        value = 0.5 * (target @ alpha + flat @ flat) + np.log(np.diag(factor[0])).sum()
        return value, (0.5 * spread * slope + pull).ravel()

    found = minimize(
        cost, np.zeros(start.size), jac=True, method="L-BFGS-B", options={"maxfun": 20}
    )
    theta = start + spread * np.clip(found.x.reshape(start.shape), -8, 8)
    return np.exp(-2 * theta[:, 1:-1]), np.exp(theta[:, 0])
