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

ITERATIONS = 12  # in each round; later ones gain less than noise
LONGEST_RUN = 25_000  # rows handled at once, which bounds memory; a longer free run is cut
# Smooth errors seem more alike than they are. None counts as lasting longer than this times the
# root of the number of rows.
_LONGEST_ERROR = 1.25
_WORK_A_STRETCH = 5e5  # what the Python around one costs, in multiplications
_RUN_AWAY = 4.0  # half-ranges; a run that blows up is no worse than one that is useless
_ROUNDING = 1e-14  # the damping, for each weight, that makes up for rounding error
_LEAST_DAMPING, _FIRST_DAMPING, _MOST_DAMPING = 1e-14, 1e-8, 1e3  # from Gauss-Newton to a nudge
_DAMPING_STEP = 5.0
# A step that gains less than this, or than this share of the cost, is the last, unless an undamped
# one promises this many times more.
_LEAST_GAIN, _LEAST_SHARE, _PROMISE = 0.1, 1e-3, 5.0


class Fit(NamedTuple):
    """A model's weights, their covariance, and each output's one-step variance."""

    dynamics: Any
    weights: Array
    cov: Array
    variance: Array

    @classmethod
    def prior(cls, dynamics: Dynamics, variance: Array) -> "Fit":
        return cls(dynamics, dynamics.prior_mean, np.diag(dynamics.prior_variance), variance)


def bounded(errors: Array) -> Array:
    return np.clip(np.nan_to_num(errors, nan=_RUN_AWAY), -_RUN_AWAY, _RUN_AWAY)


def solve(precision: Array, right: Array) -> Array:
    """Solve with the diagonal raised a little, against rounding."""
    raised = precision.copy()
    diagonal(raised)[:] *= 1 + _ROUNDING * len(raised)
    factor = cho_factor(raised, overwrite_a=True, check_finite=False)
    return cho_solve(factor, right, check_finite=False)


class _NormalEquations(NamedTuple):
    """Normal matrices, with their right-hand side as a last column.

    Attributes:
        weights: The weights' rows, without the first states' columns.
        starts: For each stretch, its first state's own block.
        coupling: The rest of that state's rows.
    """

    weights: Array
    starts: Array
    coupling: Array

    @property
    def finite(self) -> bool:
        return all(np.isfinite(part).all() for part in self)

    def reduced(self, damping: float) -> tuple[Array, Any]:
        """The weights' equations with the first states eliminated: the Schur complement.

        Also each first state's step, as an affine map of the weights'.
        """
        damped = self.starts * (1 + damping * np.eye(self.starts.shape[1]))
        steps, width = np.linalg.solve(damped, self.coupling), self.weights.shape[1]
        by_weights = self.coupling.reshape(-1, width)[:, :-1]
        system = self.weights - by_weights.T @ steps.reshape(-1, width)
        diagonal(system[:, :-1])[:] += damping * self.weights.diagonal()
        return system, steps

    def promise(self) -> float:
        """What an undamped step would gain, were the model linear in its weights."""
        try:
            system = self.reduced(0.0)[0]
            return float(system[:, -1] @ solve(system[:, :-1], system[:, -1]))
        except np.linalg.LinAlgError:
            return np.inf


class FreeRun:
    """A fit, and its free run over `rows`. Only the errors of the `used` ones are fitted.

    Attributes:
        starts: Each stretch's first state.
        variance: That by which each output's errors were last weighed.
        work: Roughly the multiplications spent so far.
    """

    def __init__(
        self, fit: Fit, data: Dataset, rows: Rows, used: Any = None, starts: Array | None = None
    ) -> None:
        self.data, self.rows, self.stretches = data, rows, rows.stretches(LONGEST_RUN)
        self.used = rows.all if used is None else used
        self.inputs = self._inputs()
        self.continue_from(fit)
        self._measured, variance = self._first_states(rows.x[[s.start for s in self.stretches]])
        self.starts = (self._measured if starts is None else starts).copy()
        self._loose = variance > 0  # the other states are known exactly
        self._trust = 1 / variance[self._loose]
        self.variance, self._damping, self.work = fit.variance, _FIRST_DAMPING, 0.0

    def _inputs(self) -> Array:
        return self.rows.lags.split(self.rows.x, self.data.n_y)[1][:, 0].copy()

    def _scales(self) -> tuple[Array, Array]:
        return self.data.scales

    def _first_states(self, regressors: Array) -> tuple[Array, Array]:
        """What these regressors say of them, and how doubtfully."""
        variance = self.simulator.state_variance(self.fit.variance)
        return self.simulator.points(regressors)[0], variance

    def continue_from(self, fit: Fit) -> None:
        """Take another model with the same states, and keep the first states as fitted."""
        self.fit, self.simulator = fit, Simulator(fit.dynamics, fit.weights, *self._scales())

    @property
    def model(self) -> Fit:
        """The fit of the plant itself."""
        return self.fit

    @property
    def model_starts(self) -> Array:
        return self.starts[:, : self.model.dynamics.n_x]

    def model_states(self) -> Array:
        """The state in each row, in which its input acts."""
        self.simulator.load(self.fit.weights)
        runs = zip(self.starts.copy(), self.stretches, strict=True)
        states = np.concatenate([self.simulator.states(x, self.inputs[s]) for x, s in runs])
        return states[:, : self.model.dynamics.n_x]

    def simulated(self) -> Array:
        return self._simulate(self.fit.weights, self.starts)

    def errors(self) -> Array:
        """Measured minus simulated, for every row."""
        return self._errors(self.fit.weights, self.starts)

    def power(self) -> Array:
        """Each output's mean squared error."""
        return np.mean(bounded(self.errors()[self.used]) ** 2, axis=0) + sensor.LEAST_NOISE

    def misfit(self) -> float:
        return float(np.log(self.power()).mean())

    def _simulate(self, weights: Array, starts: Array) -> Array:
        simulator = self.simulator
        simulator.load(weights)
        runs = zip(starts.copy(), (self.inputs[s] for s in self.stretches), strict=True)
        return np.concatenate([simulator.outputs(x, simulator.no_load, u, len(u)) for x, u in runs])

    def _errors(self, weights: Array, starts: Array) -> Array:
        sensors, simulated = self.data.sensors, self._simulate(weights, starts)
        return self.rows.y - np.clip(simulated, sensors["floor"], sensors["ceiling"])

    def slopes(self, number: int) -> tuple[Array, Array]:
        """A stretch's outputs, and their derivatives by the weights and then the first state."""
        self.simulator.load(self.fit.weights)
        start, inputs = self.starts[number].copy(), self.inputs[self.stretches[number]]
        size = len(self.fit.weights) + len(start)
        self.work += len(inputs) * size * (len(start) * (len(start) + 4) + self.data.n_y * size / 8)
        self.work += _WORK_A_STRETCH
        return self.simulator.by_weights(start, inputs)

    def solve(self, rounds: int, iterations: int) -> Fit:
        """Descend, re-estimating the errors' variance and the prior each round."""
        for remaining in reversed(range(rounds)):
            self.weigh_errors()
            self._descend(iterations)
            if remaining:
                dynamics, weights, cov, _ = self.fit
                self.fit = self.fit._replace(dynamics=dynamics.with_learnt_prior(weights, cov))
        return self.model

    def weigh_errors(self) -> None:
        """They are correlated, so they get the variance that as many independent ones would."""
        errors = bounded(self.errors()[self.used])
        power = np.mean(errors**2, axis=0) + sensor.LEAST_NOISE
        memory = np.clip(np.mean(errors[1:] * errors[:-1], axis=0) / power, 0, 1 - _ROUNDING)
        longest = _LONGEST_ERROR * len(self.rows) ** 0.5
        self.variance = power * np.minimum((1 + memory) / (1 - memory), longest)

    def _cost(self, weights: Array, starts: Array) -> float:
        dynamics = self.fit.dynamics
        misfit = np.sum(self._errors(weights, starts)[self.used] ** 2 / self.variance)
        moved = np.sum(self._trust * (starts - self._measured)[:, self._loose] ** 2)
        from_prior = np.sum((weights - dynamics.prior_mean) ** 2 / dynamics.prior_variance)
        return float(misfit + moved + from_prior)

    @np.errstate(all="ignore")
    def _descend(self, iterations: int) -> None:
        least, equations = self._cost(self.fit.weights, self.starts), None
        for _ in range(iterations):
            if not (fresh := self._normal_equations()).finite:  # an unstable run's overflow
                break
            equations, before = fresh, least
            least = self._step(equations, least)
            enough = max(_LEAST_GAIN, _LEAST_SHARE * least)
            converged = before - least < enough and equations.promise() < _PROMISE * enough
            if converged or least == before:
                break
        if equations:
            self._take_cov(equations)

    def _take_cov(self, equations: _NormalEquations) -> None:
        with suppress(np.linalg.LinAlgError):
            curvature = equations.reduced(0.0)[0][:, :-1]
            self.fit = self.fit._replace(cov=solve(curvature, np.eye(len(curvature))))

    @np.errstate(all="ignore")
    def update_cov(self) -> None:
        """`solve` leaves that of a step ago, which is far off where some weights are redundant."""
        if (equations := self._normal_equations()).finite:
            self._take_cov(equations)

    def _step(self, equations: _NormalEquations, least: float) -> float:
        """Take the least damped step that lowers the cost, if any does, and return the cost."""
        damping = self._damping
        while damping < _MOST_DAMPING:
            with suppress(np.linalg.LinAlgError):
                system, start_steps = equations.reduced(damping)
                step = solve(system[:, :-1], system[:, -1])
                weights, starts = self.fit.weights + step, self.starts.copy()
                starts[:, self._loose] += start_steps @ np.append(-step, 1.0)
                if (reached := self._cost(weights, starts)) < least:
                    self.fit, self.starts = self.fit._replace(weights=weights), starts
                    self._damping = max(damping / _DAMPING_STEP, _LEAST_DAMPING)
                    return reached
            damping *= _DAMPING_STEP
        return least

    def _normal_equations(self) -> _NormalEquations:
        dynamics, weights = self.fit.dynamics, self.fit.weights
        size, stiffness = len(weights), 1 / dynamics.prior_variance
        total = np.column_stack([np.diag(stiffness), stiffness * (dynamics.prior_mean - weights)])
        own = size + np.flatnonzero(self._loose)  # the columns of the first state
        shared = np.append(np.arange(size), -1)  # those of the weights, and the right-hand side
        starts, coupling = [], []
        for number, stretch in enumerate(self.stretches):
            (means, slopes), y = self.slopes(number), self.rows.y[stretch]
            pinned = sensor.pinned(self.data.sensors, y, means)
            scale = (self.used[stretch, None] & np.logical_not(pinned)) / np.sqrt(self.variance)
            slopes *= scale[:, :, None]
            flat = slopes.reshape(y.size, -1)
            system = np.column_stack([flat.T @ flat, flat.T @ ((y - means) * scale).ravel()])
            system[own, own] += self._trust
            system[own, -1] += self._trust * (self._measured - self.starts)[number, self._loose]
            total += system[:size, shared]
            starts.append(system[own][:, own])
            coupling.append(system[own][:, shared])
        return _NormalEquations(total, np.array(starts), np.array(coupling))

    @np.errstate(all="ignore")
    def settle(self) -> None:
        """Move the first states to where they suit these weights, if that lowers the cost."""
        with suppress(np.linalg.LinAlgError):
            starts, weights = self.starts.copy(), self.fit.weights
            starts[:, self._loose] += self._normal_equations().reduced(0.0)[1][:, :, -1]
            if self._cost(weights, starts) < self._cost(weights, self.starts):
                self.starts = starts
