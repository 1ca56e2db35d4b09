"""One kind of model with its fitted weights and noise, and what follows from those alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gp_agents.arrays import Records, shaped
from gp_agents.dynamics import analysis
from gp_agents.dynamics.interface import Dynamics, Lags
from gp_agents.dynamics.sensor import SENSOR
from gp_agents.dynamics.simulation import Simulator
from gp_agents.scale import scaled, unscaled
from gp_envs.checks import Array, numbers, whole


@dataclass(eq=False, repr=False, kw_only=True)
class Posterior:
    """`sensors` and `anchors` are scaled by `u_scale` and `y_scale`.

    Attributes:
        dynamics: The kind of model. `weights` and `cov` are the posterior of its weights.
        sensors: Each output's noise, and where its sensor saturates.
        anchors: A sample of the logged regressors, which marks the trained region.
        u_scale: Rows: the middle and half-width of the logged inputs; `y_scale` likewise.
        n_d: How many of the `n_u` inputs, the last ones, are measured disturbances.
    """

    dynamics: Dynamics
    weights: Array
    cov: Array
    sensors: Records
    anchors: Array
    u_scale: Array
    y_scale: Array
    n_d: int = 0

    def __post_init__(self) -> None:
        self.n_d = whole("n_d", self.n_d, 0, self.n_u - 1)
        size = len(self.dynamics.prior_mean)
        self.weights = shaped("weights", self.weights, size)
        self.cov = shaped("cov", self.cov, size, size)
        self.anchors = shaped("anchors", self.anchors, None, self.lags.width(self.n_y, self.n_u))
        self.u_scale = shaped("u_scale", self.u_scale, 2, self.n_u)
        self.y_scale = shaped("y_scale", self.y_scale, 2, self.n_y)
        if self.sensors.dtype != SENSOR or self.sensors.shape != (self.n_y,):
            raise ValueError("a model needs a sensor for each output")
        if not self.anchors.size:
            raise ValueError("a model needs some anchors")
        if len(self.lags.delays(self.n_u)) != self.n_u:
            raise ValueError("a model needs a delay for each input")

    @property
    def n_u(self) -> int:
        return self.dynamics.n_u

    @property
    def planned(self) -> int:
        """How many of the inputs a controller sets."""
        return self.n_u - self.n_d

    @property
    def n_y(self) -> int:
        return self.dynamics.n_y

    @property
    def lags(self) -> Lags:
        return self.dynamics.lags

    @property
    def y_lags(self) -> int:
        return self.lags.y_lags

    @property
    def u_lags(self) -> int:
        return self.lags.u_lags

    @property
    def delay(self) -> int:
        return min(self.delays[: self.planned])

    @property
    def delays(self) -> tuple[int, ...]:
        """Each input's dead time in samples. `delay` is the least of those that are planned."""
        return self.lags.delays(self.n_u)

    @property
    def x_scale(self) -> Array:
        return self.lags.of_channels(self.y_scale, self.u_scale)

    @property
    def noise_std(self) -> Array:
        """The deviation of each output's process and sensor noise together."""
        return np.sqrt(self.sensors["process"] + self.sensors["noise"]) * self.y_scale[1]

    @property
    def slowest_pole(self) -> float:
        """The modulus of the slowest pole: its median over the trained region."""
        simulator = self.simulator()
        return analysis.slowest_pole(simulator.linearise(*simulator.points(self.anchors)))

    @property
    def time_constant(self) -> float:
        """That pole's time constant in samples, up to 1000, whether it decays or grows."""
        return analysis.time_constant(self.slowest_pole)

    def simulator(self) -> Simulator:
        """In the model's scale."""
        return Simulator(self.dynamics, self.weights, self.u_scale, self.y_scale)

    def function(self, x: Any) -> tuple[Array, Array]:
        """Mean and latent variance of y[k+1] at rows [y[k], y[k-1], ..., u[k-delay], ...]."""
        points, width = np.atleast_2d(numbers("x", x)), self.anchors.shape[1]
        if points.shape[1:] != (width,) or not np.isfinite(points).all():
            raise ValueError(f"x must be finite, of shape (points, {width}), got {points.shape}")
        simulator = self.simulator()
        step = simulator.linearise(*simulator.points(scaled(points, self.x_scale)), self.cov)
        return unscaled(step.y, self.y_scale), self.y_scale[1] ** 2 * step.variance
