"""Fits the weights of any kind of model for free-run accuracy, by minimising

    sum (y - simulated)^2 / variance + sum (weights - prior mean)^2 / prior variance

with Levenberg-Marquardt. Each stretch's first state is fitted too, near to the one measured, and is
eliminated from the normal equations stretch by stretch, so that the cost is linear in the log.
"""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from gp_agents.arrays import diagonal
from gp_agents.dynamics import sensor
from gp_agents.dynamics.interface import Dynamics
from gp_agents.dynamics.simulation import Simulator
from gp_agents.identification.dataset import Dataset
from gp_agents.identification.rows import Rows
from gp_envs.checks import Array

CHUNK = 2000  # rows handled at once, which bounds memory; a longer free run is cut
_MOST_MEMORY = 0.9  # cap on the correlation of successive errors that inflates their variance
_RUN_AWAY = 10.0  # half-ranges; a greater error says no more about the variance
_ROUNDING = 1e-14  # the damping, for each weight, that makes up for rounding error
_FIRST_DAMPING, _DAMPING_STEP, _DAMPING_TRIES = 1e-9, 10.0, 12  # from Gauss-Newton to a mere nudge
# A nearly undamped step that gains less than this, or than this share of the cost, is the last.
_LEAST_GAIN, _LEAST_SHARE = 0.1, 1e-3


class Fit(NamedTuple):
    """A model's weights, their covariance, and each output's one-step variance."""

    dynamics: Any
    weights: Array
    cov: Array
    variance: Array

    @classmethod
    def prior(cls, dynamics: Dynamics, variance: Array) -> "Fit":
        return cls(dynamics, dynamics.prior_mean, np.diag(dynamics.prior_variance), variance)


def solve(precision: Array, right: Array, damping: float = 0.0) -> Array:
    """Solve with the diagonal raised by a share of itself."""
    raised = precision.copy()
    diagonal(raised)[:] *= 1 + damping + _ROUNDING * len(raised)
    return cho_solve(cho_factor(raised, overwrite_a=True), right, check_finite=False)


class FreeRun:
    """A fit, and its free run over `rows`. Only the errors of the `used` ones are fitted."""

    def __init__(self, fit: Fit, data: Dataset, rows: Rows, used: Any) -> None:
        self.data, self.rows, self._used, self.stretches = data, rows, used, rows.stretches(CHUNK)
        self.continue_from(fit)
        self._measured = self.simulator.points(rows.x[[s.start for s in self.stretches]])[0]
        self._inputs = rows.lags.split(rows.x, data.n_y)[1][:, 0].copy()
        self._starts, variance = self._measured.copy(), self.simulator.state_variance(fit.variance)
        self._loose = variance > 0  # the other states are known exactly
        self._trust = 1 / variance[self._loose]

    def continue_from(self, fit: Fit) -> None:
        """Take another model with the same states, and keep the first states as fitted."""
        self.fit, self.simulator = fit, Simulator(fit.dynamics, fit.weights, *self.data.scales)

    def simulated(self) -> Array:
        return self._simulate(self.fit.weights, self._starts)

    def errors(self) -> Array:
        """Measured minus simulated, for every row."""
        return self._errors(self.fit.weights, self._starts)

    def _simulate(self, weights: Array, starts: Array) -> Array:
        simulator = self.simulator
        simulator.load(weights)
        runs = zip(starts.copy(), (self._inputs[s] for s in self.stretches), strict=True)
        return np.concatenate([simulator.outputs(x, simulator.no_load, u, len(u)) for x, u in runs])

    def _errors(self, weights: Array, starts: Array) -> Array:
        sensors, simulated = self.data.sensors, self._simulate(weights, starts)
        return self.rows.y - np.clip(simulated, sensors["floor"], sensors["ceiling"])

    def slopes(self, number: int) -> tuple[Array, Array]:
        """A stretch's outputs, and their derivatives by the weights and then the first state."""
        self.simulator.load(self.fit.weights)
        start, inputs = self._starts[number].copy(), self._inputs[self.stretches[number]]
        return self.simulator.by_weights(start, inputs)

    def solve(self, rounds: int, iterations: int) -> Fit:
        """Descend, re-estimating the errors' variance and the prior each round.

        Free-run errors are correlated, so their variance is inflated to what that many independent
        errors would have.
        """
        for remaining in reversed(range(rounds)):
            errors = np.nan_to_num(self.errors()[self._used], nan=_RUN_AWAY)
            errors = np.clip(errors, -_RUN_AWAY, _RUN_AWAY)
            power = np.mean(errors**2, axis=0) + sensor.LEAST_NOISE
            memory = np.clip(np.mean(errors[1:] * errors[:-1], axis=0) / power, 0, _MOST_MEMORY)
            self._descend(power * (1 + memory) / (1 - memory), iterations)
            if remaining:
                dynamics, weights, cov, _ = self.fit
                self.fit = self.fit._replace(dynamics=dynamics.with_learnt_prior(weights, cov))
        return self.fit

    def _cost(self, weights: Array, starts: Array, variance: Array) -> float:
        dynamics = self.fit.dynamics
        misfit = np.sum(self._errors(weights, starts)[self._used] ** 2 / variance)
        moved = np.sum(self._trust * (starts - self._measured)[:, self._loose] ** 2)
        from_prior = np.sum((weights - dynamics.prior_mean) ** 2 / dynamics.prior_variance)
        return float(misfit + moved + from_prior)

    @np.errstate(all="ignore")
    def _descend(self, variance: Array, iterations: int) -> None:
        least = self._cost(self.fit.weights, self._starts, variance)
        damping = _FIRST_DAMPING
        curvature = None
        for _ in range(iterations):
            try:
                gram, descent, start_steps = self._normal_equations(variance)
                for _ in range(_DAMPING_TRIES):
                    step = solve(gram, descent, damping)
                    weights, starts = self.fit.weights + step, self._starts.copy()
                    starts[:, self._loose] += start_steps @ np.append(-step, 1.0)
                    if (reached := self._cost(weights, starts, variance)) < least:
                        break
                    damping *= _DAMPING_STEP
            except ValueError:  # the derivatives of an unstable free run overflow
                break
            curvature = gram
            if not reached < least:
                break
            self.fit, self._starts = self.fit._replace(weights=weights), starts
            gained, least, damping = least - reached, reached, damping / _DAMPING_STEP
            undamped = damping < _FIRST_DAMPING * _DAMPING_STEP
            if undamped and gained < max(_LEAST_GAIN, _LEAST_SHARE * least):
                break
        if curvature is not None:
            with suppress(np.linalg.LinAlgError):
                self.fit = self.fit._replace(cov=solve(curvature, np.eye(len(curvature))))

    def _normal_equations(self, variance: Array) -> tuple[Array, Array, Array]:
        """For the weights; then each first state's step, as an affine map of theirs.

        `total` and `system` are normal matrices with their right-hand side as a last column.
        """
        dynamics, weights = self.fit.dynamics, self.fit.weights
        size, stiffness = len(weights), 1 / dynamics.prior_variance
        total = np.column_stack([np.diag(stiffness), stiffness * (dynamics.prior_mean - weights)])
        own = size + np.flatnonzero(self._loose)  # the columns of the first state
        shared = np.append(np.arange(size), -1)  # those of the weights, and the right-hand side
        start_steps = []
        for number, stretch in enumerate(self.stretches):
            (means, slopes), y = self.slopes(number), self.rows.y[stretch]
            pinned = sensor.pinned(self.data.sensors, y, means)
            counted = self._used[stretch, None] & np.logical_not(pinned)
            scale = counted / np.sqrt(variance)
            slopes *= scale[:, :, None]
            flat = slopes.reshape(y.size, -1)
            system = np.column_stack([flat.T @ flat, flat.T @ ((y - means) * scale).ravel()])
            system[own, own] += self._trust
            system[own, -1] += self._trust * (self._measured - self._starts)[number, self._loose]
            # Eliminate the first state: the Schur complement.
            start_steps.append(np.linalg.solve(system[own][:, own], system[own][:, shared]))
            total += system[:size, shared] - system[:size, own] @ start_steps[-1]
        return total[:, :-1], total[:, -1], np.array(start_steps)
