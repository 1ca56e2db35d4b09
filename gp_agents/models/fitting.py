"""Fits a model's weights, on one-step error or on free-run error."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from gp_agents.models.equation import (
    Form,
    chain,
    coefficients,
    evaluate,
    expand,
    push,
    push_rows,
    workspace,
)
from gp_agents.models.filtering import LEAST_NOISE
from gp_agents.models.record import Record
from gp_envs.checks import Array
from gp_envs.jit import compiled

_MOST_MEMORY = 0.9  # cap on the correlation of successive errors that inflates their variance
_CHUNK = 2000  # rows a free run; longer stretches are cut, which bounds memory


class Fit(NamedTuple):
    """Weights (terms, outputs), their covariance when flattened, and the one-step variance."""

    form: Form
    weights: Array
    cov: Array
    variance: Array


@compiled
def _terms(form: Form, x: Array) -> Array:
    work = workspace(form)
    coefs, out = np.zeros_like(work.terms), np.empty((len(work.terms), len(x), work.terms.shape[1]))
    for row in range(len(x)):
        evaluate(form, coefs, x[row], work)
        expand(form, x[row], work)
        for j in range(len(out)):
            for i in range(out.shape[2]):
                out[j, row, i] = work.terms[j, i]
    return out


@compiled
def free_run(
    form: Form, weights: Array, x: Array, start: Array, derivatives: bool
) -> tuple[Array, Array]:
    """Outputs from the lagged outputs `start` under the inputs in x.

    If asked, also their derivatives with respect to the flattened weights, then to `start`.
    """
    work, coefs = workspace(form), coefficients(form, weights)
    outputs, lagged, point = len(coefs), len(start), x[0].copy()
    means = np.empty((len(x), outputs))
    slopes = np.empty((len(x) if derivatives else 0, outputs, weights.size + lagged))
    sensitivity = np.zeros((lagged, weights.size + lagged))
    for i in range(lagged):
        point[i], sensitivity[i, weights.size + i] = start[i], 1.0
    for row in range(len(x)):
        for i in range(lagged, len(point)):
            point[i] = x[row, i]
        evaluate(form, coefs, point, work)
        if derivatives:
            expand(form, point, work)
            chain(work.jacobian, sensitivity, slopes[row])
            for j in range(outputs):
                for i in range(len(weights)):
                    slopes[row, j, i * outputs + j] += work.terms[j, i]
            push_rows(sensitivity, lagged, slopes[row])
        push(point, 0, lagged, work.mean)
        for j in range(outputs):
            means[row, j] = work.mean[j]
    return means, slopes


def prior_variances(form: Form) -> Array:
    return np.vstack([form.linear, np.tile(form.amplitudes, (form.centres.shape[1], 1))])


def _solve(precision: Array, right: Array, damping: float = 0.0) -> Array:
    """Solve with the diagonal raised by a share of itself, at the least enough for rounding."""
    raised = precision.copy()
    np.einsum("ii->i", raised)[:] *= 1 + damping + 1e-14 * len(raised)
    return cho_solve(cho_factor(raised, overwrite_a=True), right, check_finite=False)


def fit_one_step(form: Form, record: Record, used: Any, variance: Array) -> Fit:
    """The GP posterior given the `used` rows, for noise of the given variance."""
    prior = prior_variances(form)
    size, outputs = prior.shape
    gram, moment = np.zeros((outputs, size, size)), np.zeros((outputs, size))
    x, y = record.x[used], record.y[used]
    for first in range(0, len(x), _CHUNK):
        terms = _terms(form, x[first : first + _CHUNK])
        gram += terms.transpose(0, 2, 1) @ terms
        moment += np.einsum("jri,rj->ji", terms, y[first : first + _CHUNK])
    weights, cov = np.zeros((size, outputs)), np.zeros((size * outputs, size * outputs))
    for j in range(outputs):
        precision = gram[j] / variance[j] + np.diag(1 / prior[:, j])
        weights[:, j] = _solve(precision, moment[j] / variance[j])
        cov[j::outputs, j::outputs] = _solve(precision, np.eye(size))
    return Fit(form, weights, cov, variance)


class FreeRun:
    """Levenberg-Marquardt on the free-run error of the `used` rows, with the GP prior as penalty.

    Each stretch's first state is fitted too, and eliminated stretch by stretch. Free-run errors
    are correlated, so their variance is inflated to what that many independent errors would have.
    """

    def __init__(self, fit: Fit, record: Record, used: Any, bounds: Array) -> None:
        self.fit, self._record, self._used, self._bounds = fit, record, used, bounds
        self.stretches = record.runs(_CHUNK)
        self._measured = np.array([record.x[run.start, : record.lagged] for run in self.stretches])
        self._starts = self._measured.copy()
        self._trust = 1 / np.resize(fit.variance, record.lagged)

    def simulated(self, weights: Array | None = None, starts: Array | None = None) -> Array:
        weights = self.fit.weights if weights is None else weights
        starts = self._starts if starts is None else starts
        means = [
            free_run(self.fit.form, weights, self._record.x[run], start, False)[0]
            for run, start in zip(self.stretches, starts, strict=True)
        ]
        return np.concatenate(means)

    def errors(self, weights: Array | None = None, starts: Array | None = None) -> Array:
        """Measured minus simulated, for every row."""
        return self._record.y - np.clip(self.simulated(weights, starts), *self._bounds)

    def solve(self, rounds: int, iterations: int) -> Fit:
        """Descend, re-estimating the error's variance and the prior's amplitude each round."""
        for remaining in range(rounds - 1, -1, -1):
            errors = np.clip(self.errors()[self._used], -10, 10)
            power = np.mean(errors**2, axis=0) + LEAST_NOISE
            memory = np.clip(np.mean(errors[1:] * errors[:-1], axis=0) / power, 0, _MOST_MEMORY)
            self._descend(power * (1 + memory) / (1 - memory), iterations)
            if remaining:
                self._learn_amplitudes()
        return self.fit

    def offset_gain(self) -> Array:
        """How far each output's free run moves for a change in its offset."""
        linear, run = self.fit, max(self.stretches, key=lambda run: run.stop - run.start)
        slopes = free_run(linear.form, linear.weights, self._record.x[run], self._starts[0], True)[
            1
        ]
        gain = np.sqrt(np.mean(np.einsum("rjj->rj", slopes[:, :, : slopes.shape[1]]) ** 2, axis=0))
        return np.fmin(gain, 1e4)

    def add_features(self, form: Form) -> None:
        """Give a linear fit the form's features, at zero weight."""
        linear = self.fit
        weights = np.pad(linear.weights, ((0, form.centres.shape[1]), (0, 0)))
        cov = np.diag(prior_variances(form).ravel())
        cov[: len(linear.cov), : len(linear.cov)] = linear.cov
        self.fit = Fit(form, weights, cov, linear.variance)

    def _learn_amplitudes(self) -> None:
        """MacKay's fixed point for the evidence."""
        form, weights, cov, _ = self.fit
        first = 1 + form.centres.shape[2]
        if len(weights) > first:
            spread = np.diag(cov).reshape(weights.shape)[first:]
            determined = np.sum(1 - spread / form.amplitudes, axis=0)
            wanted = np.sum(weights[first:] ** 2, axis=0) / np.maximum(determined, 1e-3)
            amplitudes = np.clip(wanted, form.amplitudes / 30, form.amplitudes * 30)
            self.fit = self.fit._replace(form=form._replace(amplitudes=amplitudes))

    def _descend(self, variance: Array, iterations: int) -> None:
        stiffness = 1 / prior_variances(self.fit.form).ravel()

        def cost(weights: Array, starts: Array) -> float:
            misfit = np.sum(self.errors(weights, starts)[self._used] ** 2 / variance)
            moved = np.sum(self._trust * (starts - self._measured) ** 2)
            return float(misfit + moved + stiffness @ weights.ravel() ** 2)

        least, damping, curvature = cost(self.fit.weights, self._starts), 1e-9, None
        for _ in range(iterations):
            try:
                with np.errstate(all="ignore"):
                    gram, descent, start_steps = self._normal_equations(variance)
                gram[np.diag_indices_from(gram)] += stiffness
                descent -= stiffness * self.fit.weights.ravel()
                for _ in range(12):
                    step = _solve(gram, descent, damping)
                    weights = self.fit.weights + step.reshape(self.fit.weights.shape)
                    starts = self._starts + start_steps @ np.append(-step, 1.0)
                    if (reached := cost(weights, starts)) < least:
                        break
                    damping *= 10
            except ValueError:  # the derivatives of an unstable free run overflow
                break
            curvature = gram
            if not reached < least:
                break
            self.fit, self._starts = self.fit._replace(weights=weights), starts
            gained, least, damping = least - reached, reached, damping / 10
            if gained < max(0.1, 1e-3 * least) and damping < 1e-8:
                break
        if curvature is not None:
            with suppress(np.linalg.LinAlgError):
                self.fit = self.fit._replace(cov=_solve(curvature, np.eye(len(curvature))))

    def _normal_equations(self, variance: Array) -> tuple[Array, Array, Array]:
        """For the weights; then each first state's step, as an affine map of theirs."""
        form, weights, record = self.fit.form, self.fit.weights, self._record
        size, (low, high) = weights.size, self._bounds
        total, start_steps = np.zeros((size, size + 1)), []
        for run, start, measured in zip(self.stretches, self._starts, self._measured, strict=True):
            means, slopes = free_run(form, weights, record.x[run], start, True)
            y = record.y[run]
            pinned = (np.maximum(means, y) <= low) | (np.minimum(means, y) >= high)
            scale = self._used[run, None] * ~pinned / np.sqrt(variance)
            slopes *= scale[:, :, None]
            rows = slopes.reshape(y.size, -1)
            system = np.column_stack([rows.T @ rows, rows.T @ ((y - means) * scale).ravel()])
            own = system[size:, size:-1] + np.diag(self._trust)
            system[size:, -1] += self._trust * (measured - start)
            shared = np.delete(system, np.s_[size:-1], axis=1)
            start_steps.append(np.linalg.solve(own, shared[size:]))
            total += shared[:size] - system[:size, size:-1] @ start_steps[-1]
        return total[:, :-1], total[:, -1], np.array(start_steps)
