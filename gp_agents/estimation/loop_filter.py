"""A model's filter inside a running loop: the belief behind IMC and MPC."""

from functools import cached_property
from typing import Any

import numpy as np

from gp_agents.arrays import NUDGE, Records
from gp_agents.dynamics import analysis
from gp_agents.dynamics.interface import Dynamics
from gp_agents.dynamics.simulation import Simulator
from gp_agents.estimation import kalman
from gp_agents.estimation.dead_time import acting_inputs, slopes_by_plan
from gp_agents.estimation.estimator import NO_DOUBT, Estimator
from gp_agents.estimation.filter import Filter
from gp_agents.estimation.screening import EXPECTATION
from gp_agents.estimation.signals import Signals
from gp_agents.scale import scaled
from gp_envs.checks import Array, held
from gp_envs.spec import LoopSpec

_SETTLING = 30.0  # samples in which the load takes up a small disturbance, at the slowest
_REPLAYED = 30  # samples: enough to find the state and the load
_EXAMPLE_LAGS = (5, 40)  # samples: bound the holds, and so the length, of an example run
_SAME_SLOPE = 1e-6  # above the error of a numerical derivative
_HOLDING_ITERATIONS, _HOLDING_TOLERANCE = 4, 0.1  # a step this small leaves an error of its square
_LAGS_TO_SETTLE, _LONGEST_SETTLING = 5, 200  # time constants, and samples, to wear off a guess
_AT_REST = 1e-7  # a drift in a sample that even an integrator would not show
_NO_GAIN = 1e-10  # leaves an input that has no effect where it is


class LoopFilter(Filter, Estimator):
    """All is in the spec's scale. A plan is an array of inputs, a row a sample.

    The model's last inputs are any measured disturbances. Laws see none of that: `delays`,
    `last_input`, plans and slopes cover the planned inputs alone.

    Args:
        delay: The samples that pass before a forecast begins: no more than any input's dead time.

    Attributes:
        delays: Each input's dead time.
        stagger: How many samples into a forecast the latest input begins to act.
        noise_driven: For each output, whether more noise is in the process than in the sensor.
        anchors: Regressors that mark the trained region.
        trained: The model's linearisations there, as it was given.
        slowest_pole: Theirs.
        pending: The inputs that were sent within the longest dead time, oldest first, and
            the disturbances beside them.
        acting: All that drove the last step, as a row.
        last_input: The last one that was sent.
        resting_load: The load that explained a plant which was taken up at rest; else zero.
        alarmed: Whether the last sample made it allow for a jump of the load.
    """

    saved_state = ("resting_load", "pending", "last_input", "surprise", "coming")
    # Where a fixed model is unsure its errors last, and as mere noise they would leave an offset.
    _doubt_as_drift = 1 / _SETTLING**2

    def __init__(
        self,
        spec: LoopSpec,
        dynamics: Dynamics,
        weights: Array,
        weight_cov: Array,
        sensors: Records,
        anchors: Array,
        *,
        delay: int,
        least_noise: Array,
        learns: bool,
    ) -> None:
        self.noise_driven = sensors["process"] > sensors["noise"]
        sensors = sensors.copy()
        sensors["noise"] += least_noise  # no plant is as free of noise as a simulated log can be
        scales = spec.input_scale, spec.y_scale
        super().__init__(dynamics, weights, weight_cov, sensors, scales, learns=learns)
        given = Simulator(dynamics, weights, *scales)
        self._all_delays, self._n_d = dynamics.lags.delays(dynamics.n_u), spec.n_d
        self.anchors, self.delay, self.delays = anchors, delay, self._all_delays[: spec.n_u]
        self.stagger = max(self.delays) - delay
        self._in_step = not (self.stagger or spec.n_d)  # a timeline's rows then act as they are
        local = given.linearise(*given.points(anchors), weight_cov)
        slopes = local.by_state, local.by_input, local.y_by_state
        self.is_linear = all(np.allclose(each, each[0], atol=_SAME_SLOPE) for each in slopes)
        self.trained = local._replace(by_input=local.by_input[:, :, : spec.n_u])
        self.slowest_pole = analysis.slowest_pole(self.trained)
        gains = analysis.steady_gains(self.trained, given.system.entry).diagonal(axis1=1, axis2=2)
        noise_as_load = sensors["noise"] / np.median(np.abs(gains), axis=0) ** 2
        least_drift = (sensors["process"] + noise_as_load) / _SETTLING**2
        self.sensors["drift"] = np.maximum(sensors["drift"], least_drift)
        self._noise = (sensors["process"] + sensors["noise"]) / given.system.y_scale[1] ** 2
        self.pending = np.zeros((max(self._all_delays), dynamics.n_u))
        self.acting = np.zeros((1, dynamics.n_u))
        self._coming = np.zeros((spec.d_preview, spec.n_d))
        self.last_input, self._surprise = np.zeros(spec.n_u), np.zeros(spec.n_y)
        self.resting_load = np.zeros(spec.n_y)
        self._expected = np.zeros((1, spec.n_y), EXPECTATION)
        self._no_readings, self.alarmed = np.zeros((0, spec.n_y)), False

    @cached_property
    def expected(self) -> Records:
        """The last prediction."""
        return self._expected[0]

    @property
    def members(self) -> tuple["LoopFilter", ...]:
        """As of a `Mixture`."""
        return (self,)

    @property
    def noise(self) -> Array:
        """Each output's variance, from the process and the sensor."""
        return self.sensors["process"] + self.sensors["noise"]

    def foresee(self, disturbances: Array) -> None:
        self._coming[:] = disturbances

    def _with_present_d(self, u: Array) -> Array:
        """The model's inputs, from rows of planned ones."""
        return np.hstack([u, held(self._coming[:1], len(u))])

    def restart(self, signals: Signals) -> None:
        """What the observation does not show is taken to have been at rest."""
        y, u = signals.history()
        self.foresee(signals.disturbances)
        self._start_from(y, self._with_present_d(u))
        self.resting_load[:] = 0.0
        if signals.taking_over and not signals.patched and np.all(u == u[0]):
            self._explain_rest(y[0])
        elif len(y) == 1 and len(u) <= 1 and self._wearing_off and self.slowest_pole < 1:
            run = (
                self.state,
                self.load,
                self._with_present_d(self.last_input[None]),
                self._wearing_off,
            )
            gap = y[0] - self.simulator.outputs(*run)[-1]  # the state is now the model's at rest
            self.state[:] += self.simulator.system.entry @ gap

    def _explain_rest(self, y: Array) -> None:
        """Find the state and the load under which the last input holds y, by Newton's method.

        The plant may have been on the move after all, so the load is doubted by its own size.
        """
        n_x, entry = len(self.state), self.simulator.system.entry
        u = self._with_present_d(self.last_input[None])
        found = self.mean[: self._first_weight].copy()
        for _ in range(_HOLDING_ITERATIONS):
            x, load = found[:n_x], found[n_x:]
            step = self.simulator.linearise(x[None], u)
            moved, by_state = step.state[0] - x, step.y_by_state[0]
            gaps = np.append(moved + entry @ load, step.y[0] - by_state @ moved - y)
            slopes = np.block(
                [[step.by_state[0] - np.eye(n_x), entry], [by_state, np.zeros((len(y),) * 2)]]
            )
            if not (np.isfinite(slopes).all() and np.isfinite(gaps).all()):
                return
            if np.abs(gaps).max() < _AT_REST:
                break
            found -= np.linalg.lstsq(slopes, gaps)[0]
        loads = np.arange(n_x, self._first_weight)
        self.cov[loads, loads] += (found[n_x:] - self.load) ** 2
        self.mean[: self._first_weight], self.resting_load[:] = found, found[n_x:]

    @cached_property
    def _wearing_off(self) -> int:
        """The samples for which to run from a guessed state: none, if regressors fix the state.

        An unstable model would only magnify the guess, so it runs until an input must have shown.
        """
        if not self.simulator.state_variance(np.zeros(len(self.y))).any():
            return 0
        lag = analysis.time_constant(self.slowest_pole) if self.slowest_pole < 1 else 0.0
        return min(int(_LAGS_TO_SETTLE * lag) + len(self.state), _LONGEST_SETTLING)

    def _start_from(self, y: Array, u: Array) -> None:
        """From past outputs and the model's past inputs, newest first."""
        (y_lags, u_lags, *_), longest = self.dynamics.lags, len(self.pending)
        y = y[np.minimum(np.arange(y_lags), len(y) - 1)]
        u = u if len(u) else self._with_present_d(self._holding_input(y)[None])
        u = u[np.clip(np.arange(-1, longest + u_lags), 0, len(u) - 1)]  # from a stand-in for u[k]
        timeline = u[::-1]
        self.start(np.append(y, acting_inputs(timeline, self._all_delays, u_lags + 1)[::-1]))
        self.pending, self.last_input = timeline[u_lags:-1].copy(), u[0, : len(self.delays)].copy()
        self._surprise[:] = 0.0

    def _holding_input(self, y: Array) -> Array:
        """The input that best keeps the outputs where they are, by Gauss-Newton."""
        n_u, lags = len(self.last_input), self.dynamics.lags.u_lags + 1
        u, nudges = np.zeros(n_u), NUDGE * np.eye(n_u + 1, n_u, k=-1)
        outputs, run = np.tile(y.ravel(), (n_u + 1, 1)), self.simulator.outputs
        for _ in range(_HOLDING_ITERATIONS):
            tried = self._with_present_d(u + nudges)
            states, inputs = self.simulator.points(np.hstack([outputs, *[tried] * lags]))
            starts, steps = zip(states, inputs, strict=True), 1 + self._wearing_off
            reached = np.array([run(x, self.load, each[None], steps)[-1] for x, each in starts])
            gain, gap = (reached[1:] - reached[0]) / NUDGE, y[0] - reached[0]
            if not np.isfinite(reached).all():
                break
            step = np.linalg.solve(gain @ gain.T + _NO_GAIN * np.eye(n_u), gain @ gap)
            before, u = u, (u + step).clip(-1, 1)
            if abs(u - before).max() < _HOLDING_TOLERANCE:
                break
        return u

    def _send(self, inputs: Array) -> None:
        self.last_input = inputs = inputs.copy()
        self.acting = inputs[None]
        if self._n_d:
            self.last_input = inputs[: -self._n_d]
        if len(self.pending):
            timeline = np.concatenate([self.pending, self.acting])
            self.acting = (
                timeline[:1] if self._in_step else acting_inputs(timeline, self._all_delays, 1)
            )
            self.pending = timeline[1:]

    def replay(self, rows: Array) -> None:
        """Take up the plant at the end of a run, given as rows [u[k-1], d[k-1], y[k]]."""
        u, y = np.split(rows[-_REPLAYED - len(self.pending) :], [self.dynamics.n_u], axis=1)
        first = min(self.dynamics.lags.history, len(u) - 1)
        typical = np.nansum(y, axis=0) / np.maximum(np.sum(~np.isnan(y), axis=0), 1)
        known = np.where(np.isnan(y), typical, y)
        self._start_from(known[first::-1], u[first::-1])
        for inputs, outputs in zip(u[first + 1 :], y[first + 1 :], strict=True):
            self._send(inputs)
            self._hold_weights()
            self.run(self.acting, outputs[None].copy())
        self.simulator.load(self.weights)

    def example_run(self) -> tuple[Array, Array]:
        """Inputs that step about the trained region from rest, and the outputs after each."""
        inputs = self.simulator.points(self.anchors)[1]
        settling, middle = self._example_settling, inputs.mean(axis=0)
        holds = np.tile([2 * settling, settling // 2, settling, 2], len(middle) + 1)
        span = inputs.min(axis=0), inputs.max(axis=0)
        levels = np.random.default_rng(0).uniform(*span, (len(holds), len(middle)))
        u = np.repeat(levels, holds, axis=0)
        u = np.vstack([np.tile(middle, (len(self.pending) + 1, 1)), u])
        return u, self.response_to(u)

    @property
    def _example_settling(self) -> int:
        lag = np.clip(analysis.time_constant(self.slowest_pole), *_EXAMPLE_LAGS)
        return int(lag) + len(self.pending)

    def response_to(self, u: Array) -> Array:
        """The outputs after each of these inputs, from rest under the first."""
        x, no_load = self.simulator.points(self.anchors)[0].mean(axis=0), self.simulator.no_load
        self.simulator.outputs(x, no_load, u[:1], 5 * self._example_settling)
        timeline = np.vstack([np.tile(u[0], (len(self.pending), 1)), u])
        acting = acting_inputs(timeline, self._all_delays, len(u))
        return self.simulator.outputs(x, no_load, acting, len(u))

    def predict(self, signals: Signals) -> None:
        self._send(signals.inputs)
        if self.learns:
            system = self.simulator.system
            own_input = scaled(self.acting[0], system.u_scale)
            posterior = self.mean, self.cov
            self.dynamics.grow(system.equations, self.state, own_input, posterior, self._noise)
        kalman.run(self._belief, self.acting, self._no_readings, self._expected)
        signals.expect(self._expected)

    def correct(self, signals: Signals, learn: bool) -> None:
        if self.learns and (signals.suspect or not learn):
            self._hold_weights()
        readings = signals.measured, self.expected
        self.alarmed = kalman.correct_live(self._belief, *readings, self._surprise)

    def _hold_weights(self) -> None:
        """Without their correlations, the weights stay put."""
        first = self._first_weight
        self.cov[:first, first:] = self.cov[first:, :first] = 0.0

    def acting_under(self, plan: Array, steps: int | None = None) -> Array:
        """The model's inputs in each of the next steps: by default, until they stop changing."""
        if self._n_d:
            rows = max(len(plan), len(self._coming))
            plan = np.hstack([held(plan, rows), held(self._coming, rows)])
        timeline = np.concatenate([self.pending, plan]) if len(self.pending) else plan
        if self._in_step and steps in (None, len(timeline)):
            return timeline
        return acting_inputs(timeline, self._all_delays, steps or len(timeline))

    def forecast(
        self, plan: Array, steps: int, derivatives: bool, early: int = 0
    ) -> tuple[Array, Any, Array]:
        """Outputs from when `delay` has passed, and if wanted their derivatives by the plan.

        Without derivatives, they may begin so many samples `early`.
        """
        delay = self.delay - early
        run = self.state.copy(), self.load, self.acting_under(plan), delay + steps
        if not derivatives:
            return self.simulator.outputs(*run)[delay:], None, NO_DOUBT
        if not self._in_step:
            y, slopes = self.simulator.by_inputs(*run, min(self.delays))
            by_plan = slopes_by_plan(slopes[delay:], self.delays, len(plan), self._n_d)
            return y[delay:], by_plan, NO_DOUBT
        y, slopes = self.simulator.by_inputs(*run, delay)
        return (y[delay:], slopes[delay:], NO_DOUBT) if delay else (y, slopes, NO_DOUBT)

    def arrival(self) -> Array:
        """The outputs when `delay` has just passed: one sample before a forecast's first."""
        if not self.delay:
            return self.y
        return self.forecast(self.last_input[None], 1, False, early=1)[0][0]

    def spread(self, plan: Array, steps: int | None = None) -> Array:
        """The variance of those outputs, to first order in noise, state and weights.

        By default there are as many as the plan has rows.
        """
        inputs = np.ascontiguousarray(self.acting_under(plan, self.delay + (steps or len(plan))))
        kept = self.mean.copy(), self.cov.copy(), self.y.copy()
        try:
            expected = self.run(inputs, self._no_readings)
        finally:
            self.mean[:], self.cov[:], self.y[:] = kept
        return expected["variance"][self.delay :]

    def lay_out(self) -> None:
        """Make the compiled forms now, so that the first step need not."""
        self.spread(self.last_input[None])

    def step_responses(self, steps: int, points: int = 8) -> Array:
        """The median size (steps, outputs, inputs) of the response to each input's small step.

        Each counts from when its input acts.
        """
        states, inputs = self.simulator.points(self.anchors[:: len(self.anchors) // points + 1])
        no_load = self.simulator.no_load
        runs = [
            self.simulator.by_inputs(x, no_load, u[None], steps, 0)
            for x, u in zip(states, inputs, strict=True)
        ]
        return np.median([np.abs(slopes) for _, slopes in runs], axis=0)[:, :, : len(self.delays)]
