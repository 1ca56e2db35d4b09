"""Any model with an observer around it, as a model whose inputs include the measured outputs:

    e      = y[k] - h(x[k])
    load  <- (1 - leak) load + load_gain @ e
    x[k+1] = f(x[k] + gain @ e, u[k]) + entry @ (load + trend * time[k])

Its free run is the model's one-step prediction. So fitting that run, with the gains and the trend
as further weights, is the prediction-error method. It suits unstable plants, logs under feedback,
and loads that nobody measured. The leak makes the model's own offsets take up the mean load.
"""

from typing import Any, Self

import numpy as np

from gp_agents.arrays import Records, add_multiple, add_rows, clear, copy, dot, zeros
from gp_agents.bundle import Bundle
from gp_agents.dynamics.interface import EVERYTHING, SLOPES, STATE, Dynamics, Step
from gp_agents.dynamics.sensor import pinned
from gp_agents.dynamics.simulation import Simulator, System, advance, read
from gp_agents.scale import identity
from gp_envs.checks import Array
from gp_envs.jit import inlined

_GAIN_VARIANCE = 1.0  # a gain of one takes the reading at its word
# These also call the predictor. Numba would take that for recursion, which crashes once cached.
_advance, _read = inlined(advance), inlined(read)


class _PredictorEquations(Bundle):
    system: System
    sensors: Records
    kept: Array  # one less the leak
    added: Array  # the weights that follow the model's
    gains: Array  # of the states, then of the loads; this and the next are views of `added`
    trend: Array
    y: Array
    y_by_state: Array
    error: Array
    pushes: Array  # the loads with their trend
    by_error: Array

    def load(self, weights: Array) -> None:
        first = len(weights) - len(self.added)
        self.system.equations.load(weights[:first])
        copy(weights[first:], self.added)

    def step(self, x: Array, u: Array, detail: Any, out: Step) -> None:
        system, (n_x, n_y), time = self.system, self.system.entry.shape, u[len(u) - 1]
        n_u = len(system.u)
        _read(system, x[:n_x], SLOPES, self.y, self.y_by_state)
        for j in range(n_y):
            self.error[j] = u[n_u + j] - self.y[j]
            if pinned(self.sensors[j], u[n_u + j], self.y[j]):
                self.error[j] = 0.0
                clear(self.y_by_state[j])
        for i in range(n_x + n_y):
            before = x[i] if i < n_x else self.kept[0] * x[i]
            out.state[i] = before + dot(self.error, self.gains[i])
        for j in range(n_y):
            self.pushes[j] = out.state[n_x + j] + self.trend[j] * time
        _advance(system, out.state[:n_x], u[:n_u], self.pushes, detail)
        if detail == STATE:
            return

        first_gain = system.out.by_weights.shape[1]
        for i in range(n_x + n_y):
            row = out.by_state[i]  # first, the derivative by the corrected state and load
            if i < n_x:
                copy(system.out.by_state[i], row)
                copy(system.entry[i], row[n_x:])
            else:
                clear(row)
                row[i] = 1.0
            if detail == EVERYTHING:
                for k in range(n_x + n_y):
                    for j in range(n_y):
                        out.by_weights[i, first_gain + k * n_y + j] = row[k] * self.error[j]
                if i < n_x:
                    copy(system.out.by_weights[i], out.by_weights[i])
                    for j in range(n_y):
                        out.by_weights[i, first_gain + self.gains.size + j] = row[n_x + j] * time
            clear(self.by_error)
            add_rows(row, self.gains, self.by_error)
            for j in range(n_y):
                row[n_x + j] *= self.kept[0]
                add_multiple(-self.by_error[j], self.y_by_state[j], row[:n_x])

    def output(self, x: Array, detail: Any, out: Step) -> None:
        _read(self.system, x[: len(self.system.entry)], detail, out.y, out.y_by_state)


class Predictor(Dynamics):
    """In the units that `scales` gives the model's inputs and outputs. It serves fitting alone.

    Its inputs are [u, y, time], with time from -1 to 1. Its weights are the model's, then `gains`
    and the trend.
    """

    def __init__(
        self, model: Dynamics, scales: tuple[Array, Array], sensors: Records, gains: Array,
        leak: float,
    ) -> None:  # fmt: skip
        self.model, self._scales, self._sensors = model, scales, sensors
        self.gains, self._leak, n_y = gains, leak, model.n_y
        self.lags, self.n_x = model.lags, model.n_x + n_y
        self.u_scale, self.y_scale = identity(model.n_u + n_y + 1), identity(n_y)
        self.entry = np.zeros((self.n_x, n_y))
        self.prior_mean = np.concatenate([model.prior_mean, gains.ravel(), np.zeros(n_y)])
        sizes = np.maximum(np.abs(gains), np.abs(gains).mean())  # states may be in any units
        added = np.append(_GAIN_VARIANCE * np.maximum(sizes, 1) ** 2, np.ones(n_y))
        self.prior_variance = np.append(model.prior_variance, added)

    def _simulator(self) -> Simulator:
        return Simulator(self.model, self.model.prior_mean, *self._scales)

    def equations(self) -> _PredictorEquations:
        model, n_y, system = self.model, self.n_y, self._simulator().system
        added = np.zeros(self.gains.size + n_y)
        views = added[:-n_y].reshape(self.gains.shape), added[-n_y:]
        room = zeros(n_y, (n_y, model.n_x), n_y, n_y, n_y)
        kept = np.array([1 - self._leak])
        return _PredictorEquations(system, self._sensors, kept, added, *views, *room)

    def states(self, y: Array, u: Array) -> Array:
        regressors = np.hstack([y.reshape(len(y), -1), u.reshape(len(u), -1)])
        return np.pad(self._simulator().points(regressors)[0], ((0, 0), (0, self.n_y)))

    def state_variance(self, y_variance: Array) -> Array:
        return np.append(self._simulator().state_variance(y_variance), y_variance)

    def with_learnt_prior(self, weights: Array, cov: Array) -> Self:
        own = slice(len(self.model.prior_mean))
        model = self.model.with_learnt_prior(weights[own], cov[own, own])
        return type(self)(model, self._scales, self._sensors, self.gains, self._leak)
