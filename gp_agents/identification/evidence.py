"""Kernel hyperparameters of greatest marginal likelihood for a lagged model's free-run error.

Around a fitted free run, the outputs respond linearly to a change f in the model's function:
y - y_run = S (f - f_fit). With a GP prior on f that is a GP on y, with covariance S K S'.
"""

from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.optimize import minimize

from gp_agents.gp.kernels import Kernel
from gp_agents.identification.arx import LEAST_RESIDUAL
from gp_agents.identification.fitting import FreeRun
from gp_agents.identification.lagged_models import prior_spreads
from gp_agents.identification.rows import thinned
from gp_envs.checks import Array
from gp_envs.spec import DIVERGED

_VALUES = 1100  # rows times outputs of the run that is linearised; the cost is cubic in them
_MEASURED = 400  # of those, the ones whose errors count; spacing them out decorrelates them
_LENGTH_SPREAD, _VARIANCE_SPREAD, _NOISE_SPREAD = 1.2, 3.0, 2.0  # prior deviations of logarithms
_FURTHEST = 8.0  # deviations; a trial step beyond would overflow
_EVALUATIONS = 20  # the optimum is broad, and cross-validation judges the result
_JITTER = 1e-9  # share of the diagonal that keeps the covariance positive definite


def _linearised(run: FreeRun) -> tuple[Array, Array, Any]:
    """The simulated regressors, S as (rows, outputs, rows, outputs), and which rows start a run."""
    n_y, y_lags = run.data.n_y, run.rows.lags.y_lags
    count, simulated = min(len(run.rows), _VALUES // n_y), run.simulated()
    age = np.concatenate([np.arange(s.stop - s.start) for s in run.stretches])[:count]
    x = run.rows.x[:count].copy()
    lags = [
        (lag, np.flatnonzero(age > lag), slice(lag * n_y, (lag + 1) * n_y)) for lag in range(y_lags)
    ]
    for lag, rows, columns in lags:
        x[rows, columns] = simulated[rows - lag - 1]
    by_state = run.simulator.linearise(*run.simulator.points(x)).by_state
    # Each output's change, less what earlier changes cause, is the change in f.
    recursion = np.eye(count * n_y).reshape(count, n_y, count, n_y)
    for lag, rows, columns in lags:
        recursion[rows, :, rows - lag - 1] = -by_state[rows, :n_y, columns]
    square = recursion.reshape(count * n_y, -1)
    response = solve_triangular(square, np.eye(len(square)), lower=True, check_finite=False)
    return x, response.reshape(recursion.shape), age < y_lags


class FreeRunEvidence:
    """The negative log posterior of each output's theta and log noise, end to end.

    They are given as `pulls`: prior deviations from those of the run's own kernels.
    """

    def __init__(self, run: FreeRun) -> None:
        model, weights = run.fit.dynamics, run.fit.weights
        x, response, early = _linearised(run)
        rows = thinned(len(x), _MEASURED // model.n_y)
        errors = run.errors()[rows]
        responses = np.moveaxis(response[rows].reshape(errors.size, len(x), model.n_y), 2, 0).copy()
        if not np.abs(responses).max() < DIVERGED:
            raise np.linalg.LinAlgError("an unstable run has no useful linearisation")
        terms, linear = model.terms(x), 1 + x.shape[1]
        curves = np.einsum(
            "jki,ji->jk", terms[:, :, linear:], weights.reshape(model.n_y, -1)[:, linear:]
        )
        target = errors.ravel() + np.einsum("jrk,jk->r", responses, curves)
        # The linear part and the first states have flat priors, so they are projected out.
        flat = np.hstack([np.hstack([s @ terms[0, :, :linear], s[:, early]]) for s in responses])
        kept = np.linalg.svd(flat)[0][:, min(flat.shape[1], len(flat) // 2) :]
        self._target = target @ kept
        self._responses = kept.T @ responses
        self._points = x @ model.mixing.T
        self._noise_shapes = [
            own.T @ own for own in kept.reshape(len(rows), model.n_y, -1).swapaxes(0, 1)
        ]
        self._kernels = [
            k.amplified(by) for k, by in zip(model.gp.kernels, model.amplitudes, strict=True)
        ]
        noises = np.mean(errors**2, axis=0) + LEAST_RESIDUAL
        self._start = np.column_stack([[kernel.theta for kernel in self._kernels], np.log(noises)])
        self._spread = np.append(
            prior_spreads(self._kernels[0], _LENGTH_SPREAD, _VARIANCE_SPREAD), _NOISE_SPREAD
        )
        self.size = self._start.size

    def unpack(self, pulls: Array) -> tuple[list[Kernel], Array]:
        logs = self._start + self._spread * np.clip(pulls, -_FURTHEST, _FURTHEST).reshape(
            self._start.shape
        )
        kernels = [
            kernel.with_theta(row[:-1]) for kernel, row in zip(self._kernels, logs, strict=True)
        ]
        return kernels, np.exp(logs[:, -1])

    def cost(self, pulls: Array) -> tuple[float, Array]:
        """The value, up to a constant, and its gradient."""
        outputs = list(zip(*self.unpack(pulls), self._responses, self._noise_shapes, strict=True))
        cov = np.zeros((len(self._target),) * 2)
        for kernel, noise, s, shape in outputs:
            half = kernel.matrix(self._points, self._points, lower=True)
            np.einsum("ii->i", half)[:] /= 2
            half = s @ half @ s.T
            cov += half + half.T + noise * shape
        np.einsum("ii->i", cov)[:] *= 1 + _JITTER
        factor = cho_factor(cov)
        alpha = cho_solve(factor, self._target)
        weights = cho_solve(factor, np.eye(len(cov))) - np.outer(alpha, alpha)
        np.einsum("ii->i", weights)[:] *= 1 + _JITTER
        slopes = [
            [*kernel.gradient(self._points, s.T @ weights @ s), noise * np.sum(weights * shape)]
            for kernel, noise, s, shape in outputs
        ]
        value = (self._target @ alpha + pulls @ pulls) / 2 + np.log(np.diag(factor[0])).sum()
        return value, (self._spread * slopes).ravel() / 2 * (np.abs(pulls) < _FURTHEST) + pulls


def free_run_kernels(run: FreeRun) -> list[Kernel] | None:
    """Each output's likeliest kernel, or None if the run cannot tell."""
    try:
        evidence = FreeRunEvidence(run)
        start, options = np.zeros(evidence.size), {"maxfun": _EVALUATIONS}
        found = minimize(evidence.cost, start, jac=True, method="L-BFGS-B", options=options)
    except np.linalg.LinAlgError:
        return None
    return evidence.unpack(found.x)[0]
