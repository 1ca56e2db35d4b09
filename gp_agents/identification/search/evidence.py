"""Kernel hyperparameters of greatest marginal likelihood for a lagged model's free-run error.

Around a fitted free run, the outputs respond linearly to a change f in the model's function:
y - y_run = S (f - f_fit). With a GP prior on f that is a GP on y, with covariance S K S'.
"""

from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.optimize import minimize

from gp_agents.arrays import diagonal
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
    # For each lag: the rows in which it is a simulated output, and its columns there.
    fed_back = [
        (lag, np.flatnonzero(age > lag), slice(lag * n_y, (lag + 1) * n_y)) for lag in range(y_lags)
    ]
    x = run.rows.x[:count].copy()
    for lag, rows, columns in fed_back:
        x[rows, columns] = simulated[rows - lag - 1]
    by_state = run.simulator.linearise(*run.simulator.points(x)).by_state
    # Each output's change, less what earlier changes cause, is the change in f. S is the inverse.
    recursion = np.eye(count * n_y).reshape(count, n_y, count, n_y)
    for lag, rows, columns in fed_back:
        recursion[rows, :, rows - lag - 1] = -by_state[rows, :n_y, columns]
    square = recursion.reshape(count * n_y, -1)
    response = solve_triangular(square, np.eye(len(square)), lower=True, check_finite=False)
    return x, response.reshape(recursion.shape), age < y_lags


def _orthogonal_to(columns: Array) -> Array:
    """An orthonormal basis for what the columns cannot explain: at least half of all directions."""
    directions = np.linalg.svd(columns)[0]
    return directions[:, min(columns.shape[1], len(columns) // 2) :]


class FreeRunEvidence:
    """The negative log posterior of each output's theta and log noise, end to end.

    They are given as `pulls`: prior deviations from those of the run's own kernels.
    """

    def __init__(self, run: FreeRun) -> None:
        model, weights = run.fit.dynamics, run.fit.weights
        x, response, early = _linearised(run)
        rows = thinned(len(x), _MEASURED // model.n_y)
        errors = run.errors()[rows]
        # For each output's f: how every measured error responds to it in each row.
        responses = response[rows].reshape(errors.size, len(x), model.n_y)
        responses = np.moveaxis(responses, 2, 0).copy()
        if not np.abs(responses).max() < DIVERGED:
            raise np.linalg.LinAlgError("an unstable run has no useful linearisation")

        # The target is the error that the run would have without its curves.
        terms, linear = model.terms(x), 1 + x.shape[1]
        curve_weights = weights.reshape(model.n_y, -1)[:, linear:]
        curves = np.einsum("jki,ji->jk", terms[:, :, linear:], curve_weights)
        target = errors.ravel() + np.einsum("jrk,jk->r", responses, curves)

        # The linear part and the first states have flat priors, so they are projected out.
        flat = [np.hstack([s @ terms[0, :, :linear], s[:, early]]) for s in responses]
        kept = _orthogonal_to(np.hstack(flat))
        self._target, self._responses = target @ kept, kept.T @ responses
        by_output = kept.reshape(len(rows), model.n_y, -1).swapaxes(0, 1)
        self._noise_shapes = [own.T @ own for own in by_output]

        self._points, self._kernels = x @ model.mixing.T, model.kernels
        noises = np.mean(errors**2, axis=0) + LEAST_RESIDUAL
        self._start = np.column_stack([[kernel.theta for kernel in self._kernels], np.log(noises)])
        spreads = prior_spreads(self._kernels[0], _LENGTH_SPREAD, _VARIANCE_SPREAD)
        self._spread, self.size = np.append(spreads, _NOISE_SPREAD), self._start.size

    def unpack(self, pulls: Array) -> tuple[list[Kernel], Array]:
        """Each output's kernel, and its noise."""
        pulls = np.clip(pulls, -_FURTHEST, _FURTHEST).reshape(self._start.shape)
        logs = self._start + self._spread * pulls
        pairs = zip(self._kernels, logs[:, :-1], strict=True)
        return [kernel.with_theta(theta) for kernel, theta in pairs], np.exp(logs[:, -1])

    def cost(self, pulls: Array) -> tuple[float, Array]:
        """The value, up to a constant, and its gradient."""
        outputs = list(zip(*self.unpack(pulls), self._responses, self._noise_shapes, strict=True))
        cov = np.zeros((len(self._target),) * 2)
        for kernel, noise, s, shape in outputs:
            # Only a triangle of K is evaluated: K = half + half'.
            half = kernel.matrix(self._points, self._points, lower=True)
            diagonal(half)[:] /= 2
            half = s @ half @ s.T
            cov += half + half.T + noise * shape
        diagonal(cov)[:] *= 1 + _JITTER
        factor = cho_factor(cov)
        alpha = cho_solve(factor, self._target)
        # The likelihood's part of the value changes by sum(weights * d cov) / 2.
        weights = cho_solve(factor, np.eye(len(cov))) - np.outer(alpha, alpha)
        diagonal(weights)[:] *= 1 + _JITTER
        slopes = [
            [*kernel.gradient(self._points, s.T @ weights @ s), noise * np.sum(weights * shape)]
            for kernel, noise, s, shape in outputs
        ]
        value = (self._target @ alpha + pulls @ pulls) / 2 + np.log(np.diag(factor[0])).sum()
        by_pulls = (self._spread * slopes).ravel() / 2
        return value, by_pulls * (np.abs(pulls) < _FURTHEST) + pulls


def free_run_kernels(run: FreeRun) -> list[Kernel] | None:
    """Each output's likeliest kernel, or None if the run cannot tell."""
    try:
        evidence = FreeRunEvidence(run)
        start, options = np.zeros(evidence.size), {"maxfun": _EVALUATIONS}
        found = minimize(evidence.cost, start, jac=True, method="L-BFGS-B", options=options)
    except np.linalg.LinAlgError:
        return None
    return evidence.unpack(found.x)[0]
