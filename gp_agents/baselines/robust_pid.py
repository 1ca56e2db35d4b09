"""The yardstick for ordinary loops: the best robust PID, designed on the true plant."""

from typing import Any

import numpy as np

from gp_agents.baselines.filtered_pid import FilteredPID, Gains
from gp_agents.baselines.robust_design import Trial, best_gains
from gp_agents.controllers.agent import UnsuitablePlant
from gp_agents.scale import scaled
from gp_agents.threads import one_thread
from gp_envs.checks import Array, per_channel
from gp_envs.env import TrackingEnv


class RobustPID(FilteredPID):
    """The PID of least IAE on the running episode of `env`, given its plant, set-points and load.

    It has three gains, a first-order filter and a set-point weight from 0 to 1. Ms and Mt are at
    most 1.6, and the RMS gain from noise to input at most 5, at every operating point of the task.
    It is designed at the first step of each episode, so it must drive the `env` that it was given.
    """

    def __init__(self, env: Any, *, seed: int | None = None) -> None:
        super().__init__(env, seed=seed)
        true = getattr(env, "unwrapped", env)
        if not isinstance(true, TrackingEnv) or true.task.plant.model is None:
            raise UnsuitablePlant(
                "RobustPID needs an environment that is made of transfer functions, such as "
                "GPBatch-v0: use PID, RelayTuner or GPMPC"
            )
        self._env = true
        self._model = true.task.plant.model
        self._designed = False

    def reset(self, applied: Any = None) -> None:
        super().reset(applied)
        self._designed = False

    def learn(self, env: Any, steps: int) -> None:
        """There is nothing to learn, so no samples are taken."""

    def _settings(self) -> dict[str, Any]:
        raise TypeError("a RobustPID cannot be saved: it holds its environment")

    def _step(self) -> tuple[float, float, float]:
        if not self._designed:
            self._gains[:] = self._design()
            self._designed = True
        return super()._step()

    @one_thread
    def _design(self) -> Gains:
        trial = self._trial()
        return best_gains(trial, self._operating_gains(trial))

    def _trial(self) -> Trial:
        spec, task, lanes = self.spec, self._env.task, self._env.lanes
        u_half = spec.u_scale[1, 0]
        y_half = spec.y_scale[1, 0]
        rows = np.minimum(np.arange(task.steps), lanes.schedule.shape[1] - 1)
        schedule = lanes.schedule[0, rows]
        path = self._model.paths[0][0].sampled(spec.dt)
        running = scaled(per_channel("rest_input", task.plant.rest_input, 1), spec.u_scale).item()
        # Noise of the true size, but not the episode's own, which no controller can know.
        noise = np.random.default_rng(0).standard_normal(task.steps)
        return Trial(
            path=path._replace(c=path.c * u_half / y_half),
            bend=self._model.bend * u_half,
            shift=schedule[:, 0] / u_half - scaled(self._model.u_rest[0], spec.u_scale),
            gain=schedule[:, 1].copy(),
            unforced=scaled(self._unforced(schedule[:, 1:].copy()), spec.y_scale),
            reference=scaled(lanes.reference[0, :, 0], spec.y_scale),
            noise=noise * task.noise_levels[1, 0] / y_half,
            first_input=(running, running if spec.u_lags else 0.0),
            input_delay=task.delay,
        )

    def _unforced(self, parameters: Array) -> Array:
        plant = self._env.task.plant
        state = np.array([plant.start], dtype=np.float64)
        no_flow = np.array([self._model.u_rest[:1]], dtype=np.float64)
        outputs = [state[0, 0]]
        for row in parameters[:, None]:
            plant.advance(state, no_flow, row)
            outputs.append(state[0, 0])
        return np.array(outputs)

    def _operating_gains(self, trial: Trial) -> Array:
        """At each sample, the slope from the input to the flow that holds the set-point."""
        transfer = self._model.paths[0][0]
        if not trial.bend or not transfer.denominator[-1]:  # an integrator rests under no flow
            return trial.gain
        offsets = self._env.lanes.reference[0, :, 0] - self._model.y_rest[0]
        flows = offsets * transfer.denominator[-1] / transfer.numerator[-1]
        # A set-point out of reach is approached with the valve at its stop.
        stops = np.sort(trial.gain * np.exp(trial.bend * (trial.shift + np.c_[[-1, 1]])), axis=0)
        return np.clip(trial.gain + self._model.bend * flows, *stops)
