"""Fits any kind of model by its prediction errors, together with the observer that predicts.

A free run cannot follow an unstable plant, and is misled by feedback and by unmeasured loads. This
run is corrected by each reading, as `dynamics.predictor` describes.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from gp_agents.dynamics.analysis import kalman_gains, slowest_pole
from gp_agents.dynamics.predictor import Predictor
from gp_agents.dynamics.simulation import Simulator
from gp_agents.identification.dataset import Dataset
from gp_agents.identification.fitting import Fit, FreeRun
from gp_agents.identification.rows import Rows, thinned
from gp_agents.scale import identity
from gp_envs.checks import Array

_LOAD_MEMORY = 0.25  # of the rows: a load that lasts longer is an offset or a trend
# The first gains are a Kalman filter's, for the best of these ratios of process to sensor noise.
_RATIOS = (1e2, 1.0, 1e-2, 1e-4, 1e-6, 1e-9)
_DRIFT_SHARE = 1e-3  # of the process noise
_POINTS = 30  # at which the model is linearised for that


class CorrectedRun(FreeRun):
    """Its `fit` is that of the predictor, and `model` that of the plant.

    Args:
        starts: The model's first states.
        like: A run whose observer this one starts from. The model may have gained states since.
    """

    def __init__(
        self, fit: Fit, data: Dataset, rows: Rows, used: Any = None, starts: Array | None = None,
        like: "CorrectedRun | None" = None,
    ) -> None:  # fmt: skip
        self.data, self.rows, n_y = data, rows, data.n_y
        self._leak: float = like._leak if like else 1 / (_LOAD_MEMORY * len(rows))
        if like:
            n_x = like.model.dynamics.n_x
            observers = [np.insert(like.observer, [n_x] * (fit.dynamics.n_x - n_x), 0.0, axis=0)]
        else:
            observers = self._kalman_observers(fit)
        if starts is not None:
            loads = like.starts[:, -n_y:] if like else np.zeros((len(starts), n_y))
            starts = np.hstack([starts, loads])
        choices = [self._predicting(fit, observer) for observer in observers]
        super().__init__(choices[0], data, rows, used, starts)
        if len(choices) > 1:
            self.continue_from(min(choices, key=self._misfit_of))

    def _misfit_of(self, fit: Fit) -> float:
        self.continue_from(fit)
        return self.misfit()

    def solve(self, rounds: int, iterations: int) -> Fit:
        """Where there is no load, its gain can turn the observer unstable, which then fits noise.

        Such a run is solved again with loads that last one sample. That leaves the trend.
        """
        super().solve(rounds, iterations)
        if rounds > 1 and self._leak < 1 and self._observer_pole() > 1:
            self._leak, self.starts[:, -self.data.n_y :] = 1.0, 0.0
            self.continue_from(self._predicting(self.model, self.observer))
            super().solve(rounds, iterations)
        return self.model

    def update_cov(self) -> None:
        """An unstable observer's derivatives swamp all else, so the free run then says more."""
        super().update_cov()
        if self._observer_pole() > 1:
            free, cov = self.freed(), self.fit.cov.copy()
            free.update_cov()
            cov[: len(free.fit.cov), : len(free.fit.cov)] = free.fit.cov
            self.fit = self.fit._replace(cov=cov)

    @np.errstate(all="ignore")
    def _observer_pole(self) -> float:
        states = np.pad(self.model_states(), ((0, 0), (0, self.data.n_y)))
        some = thinned(len(states), _POINTS)
        local = self.simulator.linearise(states[some], self.inputs[some])
        return slowest_pole(local._replace(by_state=np.nan_to_num(local.by_state)))

    def _kalman_observers(self, fit: Fit) -> list[Array]:
        """One that corrects nothing, and those for the model's typical linearisation."""
        n_x, n_y = fit.dynamics.n_x, self.data.n_y
        simulator = Simulator(fit.dynamics, fit.weights, *self.data.scales)
        points = simulator.points(self.rows.x[thinned(len(self.rows), _POINTS)])
        local, entry = simulator.linearise(*points), simulator.system.entry
        a = block_diag(local.by_state.mean(axis=0), (1 - self._leak) * np.eye(n_y))
        a[:n_x, n_x:], c = entry, np.pad(local.y_by_state.mean(axis=0), ((0, 0), (0, n_y)))
        process = block_diag(entry @ entry.T, _DRIFT_SHARE * np.eye(n_y))
        found = [np.zeros((n_x + n_y, n_y))]
        for ratio in _RATIOS:
            with suppress(ValueError):
                found.append(kalman_gains(a, c, ratio * process, np.eye(n_y)))
        return [np.vstack([gains, np.zeros(n_y)]) for gains in found]

    def _predicting(self, fit: Fit, observer: Array) -> Fit:
        data, gains = self.data, observer[:-1]
        predictor = Predictor(fit.dynamics, data.scales, data.sensors, gains, self._leak)
        cov = block_diag(fit.cov, np.diag(predictor.prior_variance[len(fit.weights) :]))
        return Fit(predictor, np.append(fit.weights, observer), cov, fit.variance)

    def _inputs(self) -> Array:
        time = np.interp(self.rows.index, [0, len(self.data.y)], [-1, 1])
        return np.column_stack([super()._inputs(), self.rows.x[:, : self.data.n_y], time])

    def _scales(self) -> tuple[Array, Array]:
        return identity(self.inputs.shape[1]), identity(self.data.n_y)

    def _first_states(self, regressors: Array) -> tuple[Array, Array]:
        predictor, split = self.fit.dynamics, self.rows.lags.split(regressors, self.data.n_y)
        return predictor.states(*split), predictor.state_variance(self.fit.variance)

    @property
    def model(self) -> Fit:
        predictor, weights, cov, variance = self.fit
        own = slice(len(predictor.model.prior_mean))
        return Fit(predictor.model, weights[own], cov[own, own], variance)

    @property
    def observer(self) -> Array:
        """A row of gains for each state and each load, and last the trend."""
        return self.fit.weights[len(self.model.weights) :].reshape(-1, self.data.n_y)

    def freed(self) -> FreeRun:
        """The plant's model with no observer."""
        free = FreeRun(self.model, self.data, self.rows, self.used, self.model_starts)
        free.weigh_errors()
        free.settle()
        return free

    def uncorrected_errors(self) -> Array:
        """Those of a free run that keeps the first loads and the trend."""
        weights = self.fit.weights.copy()
        weights[len(self.model.weights) : -self.data.n_y] = 0.0
        return self._errors(weights, self.starts)
