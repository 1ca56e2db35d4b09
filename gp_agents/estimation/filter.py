"""A model's Kalman filter as an object: its belief, and running it over a log."""

from functools import cached_property
from typing import ClassVar

import numpy as np

from gp_agents.arrays import Records, zeros
from gp_agents.dynamics.interface import Dynamics
from gp_agents.dynamics.sensor import LEAST_NOISE
from gp_agents.dynamics.simulation import Simulator
from gp_agents.estimation import kalman
from gp_agents.estimation.screening import EXPECTATION
from gp_agents.storage import Names, Storable
from gp_envs.checks import Array


class Filter(Storable):
    """Estimates a model's state, a load on each output and, if it `learns`, the weights.

    Args:
        weight_cov: The weights' covariance; None takes them as exact.
        scales: Those of the inputs and of the outputs, in which `sensors` and all else is given.

    Attributes:
        mean: Of [state, loads, weights], as is `cov`.
        y: The estimate of the outputs.
    """

    saved_state: ClassVar[Names] = ("dynamics", "sensors", "mean", "cov", "y")
    _doubt_as_drift: ClassVar[float] = 0.0

    def __init__(
        self,
        dynamics: Dynamics,
        weights: Array,
        weight_cov: Array | None,
        sensors: Records,
        scales: tuple[Array, Array],
        *,
        learns: bool = False,
    ) -> None:
        self._fixed_cov, self._first_weight = np.zeros((0, 0)), dynamics.n_x + dynamics.n_y
        self.mean, self.cov = np.zeros(self._first_weight), np.zeros((self._first_weight,) * 2)
        if learns and weight_cov is not None:
            dynamics, weights, weight_cov = dynamics.with_room(weights, weight_cov)
            self.mean = np.append(self.mean, weights)
            self.cov = np.pad(weight_cov, (self._first_weight, 0))
        elif weight_cov is not None:
            self._fixed_cov = np.pad(weight_cov, (dynamics.n_y, 0))
        self.dynamics, self.learns, self._weights, self._scales = dynamics, learns, weights, scales
        self.sensors, self.y, self._n_x = sensors.copy(), np.zeros(dynamics.n_y), dynamics.n_x
        self.sensors["noise"] += LEAST_NOISE

    @cached_property
    def state(self) -> Array:
        return self.mean[: self._n_x]

    @cached_property
    def load(self) -> Array:
        return self.mean[self._n_x : self._first_weight]

    @property
    def weights(self) -> Array:
        return self.mean[self._first_weight :] if self.learns else self._weights

    @property
    def model_cov(self) -> Array:
        """A covariance that ends with the loads and the weights."""
        return self.cov if self.learns else self._fixed_cov

    @cached_property
    def simulator(self) -> Simulator:
        """The model with the present weights."""
        return Simulator(self.dynamics, self.weights, *self._scales)

    @cached_property
    def _belief(self) -> kalman.Belief:
        n_x, n_y, size = self._n_x, len(self.y), len(self.mean)
        shapes = (
            (n_y, n_x),
            (n_x, size),
            (size, n_x),
            (n_x, n_x),
            (2, n_x + n_y + len(self.weights)),
        )
        doubt_as_drift = np.full(n_y, self._doubt_as_drift)
        held = self.sensors, self.mean, self.cov, self._fixed_cov, doubt_as_drift, self.y
        return kalman.Belief(self.simulator.system, *held, *zeros(*shapes))

    def start(self, regressors: Array) -> None:
        """Take the state from one row of measured regressors. Loads and weights stay."""
        self.state[:] = self.simulator.points(regressors[None])[0][0]
        self.y[:] = regressors[: len(self.y)]
        self.cov[: self._n_x] = self.cov[:, : self._n_x] = 0.0
        self.cov[np.diag_indices(self._n_x)] = self.simulator.state_variance(self.sensors["noise"])

    def run(self, inputs: Array, readings: Array) -> Records:
        """Mean and variance of the outputs after each acting input, given the readings before."""
        expected = np.empty((len(inputs), len(self.y)), EXPECTATION)
        kalman.run(self._belief, inputs, readings, expected)
        return expected

    def run_from_rest(self, regressors: Array, readings: Array) -> Records:
        """The same over a stretch of a log, with no load known, for a filter that does not learn.

        Only the first row of regressors supplies outputs; all supply inputs.
        """
        self.mean[:] = self.cov[:] = 0.0
        self.start(regressors[0])
        inputs = self.dynamics.lags.split(regressors, len(self.y))[1][:, 0]
        return self.run(inputs.copy(), np.ascontiguousarray(readings))
