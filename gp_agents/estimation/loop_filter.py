"""A model's filter inside a running loop: the belief behind IMC and MPC."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from gp_agents.arrays import Records, slopes_of
from gp_agents.dynamics import analysis
from gp_agents.dynamics.interface import Dynamics
from gp_agents.dynamics.simulation import Simulator
from gp_agents.estimation import kalman
from gp_agents.estimation.estimator import Estimator
from gp_agents.estimation.filter import Filter
from gp_agents.estimation.signals import Signals
from gp_agents.scale import scaled
from gp_envs.checks import Array
from gp_envs.spec import LoopSpec

_SETTLING = 30.0  # samples in which the load takes up a small disturbance, at the slowest
_HOLDING_ITERATIONS, _HOLDING_TOLERANCE = 4, 1e-3  # of Newton's method; it only starts a filter


class LoopFilter(Filter, Estimator):
    """All is in the spec's scale. A plan is an array of inputs, a row a sample.

    Attributes:
        noise_driven: For each output, whether more noise is in the process than in the sensor.
        anchors: Regressors that mark the trained region.
        trained: The model's linearisations there, as it was given.
        slowest_pole: Theirs.
        pending: The inputs that were sent and do not act yet, oldest first.
        acting: The input that drove the last step, as a row.
        last_input: The last one that was sent.
    """

    saved_state = ("pending", "last_input", "surprise")

    def __init__(
        self,
        spec: LoopSpec,
        dynamics: Dynamics,
        weights: Array,
        weight_cov: Array,
        sensors: Records,
        anchors: Array,
        *,
        least_noise: Array,
        learns: bool,
    ) -> None:
        self.noise_driven = sensors["process"] > sensors["noise"]
        sensors = sensors.copy()
        sensors["noise"] += least_noise  # no plant is as free of noise as a simulated log can be
        scales = spec.u_scale, spec.y_scale
        super().__init__(dynamics, weights, weight_cov, sensors, scales, learns=learns)
        given = Simulator(dynamics, weights, *scales)
        self.anchors, self.delay = anchors, dynamics.lags.delay
        self.trained = given.linearise(*given.points(anchors), weight_cov)
        self.slowest_pole = analysis.slowest_pole(self.trained)
        gains = analysis.steady_gains(self.trained, given.system.entry).diagonal(axis1=1, axis2=2)
        noise_as_load = sensors["noise"] / np.median(np.abs(gains), axis=0) ** 2
        least_drift = (sensors["process"] + noise_as_load) / _SETTLING**2
        self.sensors["drift"] = np.maximum(sensors["drift"], least_drift)
        self._noise = (sensors["process"] + sensors["noise"]) / given.system.y_scale[1] ** 2
        self.pending, self.acting = np.zeros((self.delay, spec.n_u)), np.zeros((1, spec.n_u))
        self.last_input, self._surprise = np.zeros(spec.n_u), np.zeros(spec.n_y)
        self._no_readings = np.zeros((0, spec.n_y))

    def restart(self, signals: Signals) -> None:
        """What the observation does not show is taken to have been at rest."""
        (y, u), (y_lags, u_lags, delay) = signals.history(), self.dynamics.lags
        y = y[np.minimum(np.arange(y_lags), len(y) - 1)]
        u = u if len(u) else self._holding_input(y)[None]
        u = u[np.clip(np.arange(-1, delay + u_lags), 0, len(u) - 1)]  # from a stand-in for u[k]
        self.start(np.append(y, u[delay:]))
        self.pending, self.last_input = u[1 : delay + 1][::-1].copy(), u[0].copy()
        self._surprise[:] = 0.0

    def _holding_input(self, y: Array) -> Array:
        """The input that best keeps the outputs where they are."""

        def next_outputs(u: Array) -> Array:
            regressors = np.concatenate([y.ravel(), *[u] * (self.dynamics.lags.u_lags + 1)])
            states, inputs = self.simulator.points(regressors[None])
            return self.simulator.outputs(states[0], self.load, inputs, 1)[0]

        u = np.zeros(len(self.last_input))
        for _ in range(_HOLDING_ITERATIONS):
            gain, gap = slopes_of(next_outputs, u, np.ones(len(u))), y[0] - next_outputs(u)
            if not np.isfinite(gain.sum() + gap.sum()):
                break
            before, u = u, np.clip(u + np.linalg.lstsq(gain, gap)[0], -1, 1)
            if abs(u - before).max() < _HOLDING_TOLERANCE:
                break
        return u

    def predict(self, signals: Signals) -> None:
        timeline = np.concatenate([self.pending, signals.applied[None]])
        self.acting, self.pending, self.last_input = timeline[:1], timeline[1:], timeline[-1]
        if self.learns:
            system = self.simulator.system
            own_input = scaled(self.acting[0], system.u_scale)
            if self.dynamics.grow(
                system.equations, self.state, own_input, (self.mean, self.cov), self._noise
            ):
                vars(self).pop("_dynamics_now", None)
        kalman.run(self._belief, self.acting, self._no_readings, signals.expected[None])

    def correct(self, signals: Signals, learn: bool) -> None:
        if not learn:  # without their correlations, the weights stay put
            first = self._first_weight
            self.cov[:first, first:] = self.cov[first:, :first] = 0.0
        kalman.correct_live(self._belief, signals.measured, signals.expected, self._surprise)

    def forecast(self, plan: Array, steps: int, derivatives: bool) -> tuple[Array, Array | None]:
        """Outputs from when the plan first acts, and if wanted their derivatives by it."""
        delay, inputs = self.delay, np.concatenate([self.pending, plan]) if self.delay else plan
        if not derivatives:
            return self.simulator.outputs(self.state.copy(), self.load, inputs, delay + steps)[
                delay:
            ], None
        y, slopes = self.simulator.by_inputs(
            self.state.copy(), self.load, inputs, delay + steps, delay
        )
        return y[delay:], slopes[delay:]

    def spread(self, plan: Array) -> Array:
        """The variance of those outputs, to first order in noise, state and weights."""
        kept = self.mean.copy(), self.cov.copy(), self.y.copy()
        try:
            expected = self.run(np.concatenate([self.pending, plan]), self._no_readings)
        finally:
            self.mean[:], self.cov[:], self.y[:] = kept
        return expected["variance"][self.delay :]

    def later_spread(self, plan: Array) -> Callable[[], Array]:
        """`spread` as it would be now, to be worked out only if someone asks. A copy costs less."""
        belief = {"mean": self.mean.copy(), "cov": self.cov.copy(), "pending": self.pending}
        return partial(self._spread_then, plan, dynamics=self._dynamics_now, **belief)

    def _spread_then(self, plan: Array, **then: Any) -> Array:
        return self.copied(**then).spread(plan)

    @cached_property
    def _dynamics_now(self) -> Dynamics:
        return self.dynamics.snapshot()

    def step_responses(self, steps: int, points: int = 8) -> Array:
        """The median size (steps, outputs, inputs) of the response to each input's small step."""
        states, inputs = self.simulator.points(self.anchors[:: len(self.anchors) // points + 1])
        no_load = self.simulator.no_load
        runs = [
            self.simulator.by_inputs(x, no_load, u[None], steps, 0)
            for x, u in zip(states, inputs, strict=True)
        ]
        return np.median([np.abs(slopes) for _, slopes in runs], axis=0)
