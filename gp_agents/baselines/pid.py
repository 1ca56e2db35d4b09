"""A two-degree-of-freedom PID with anti-windup, tuned from counted plant samples."""

from typing import Any

import numpy as np

from gp_agents.baselines import pid_design
from gp_agents.controllers.agent import Agent
from gp_agents.controllers.excitation import RandomLevels
from gp_agents.controllers.own_fit import least_samples
from gp_agents.controllers.settings import Setting
from gp_agents.identification.arx import GivenLags
from gp_agents.identification.dataset import Dataset
from gp_agents.identification.methods import arx_model
from gp_agents.identification.rows import columns_of
from gp_agents.threads import one_thread
from gp_envs.checks import Array, numbers
from gp_envs.jit import in_place

_EXCITATION = 200  # samples: enough for a linear model
_LONGEST_TRIAL = 200  # samples
_TRIALS_PER_EPISODE = 12  # then rivals meet a new one, so that the gains do not fit its noise
# The evolution strategy's relative step. It holds still when about one trial in six succeeds.
_FIRST_STRIDE, _LEAST_STRIDE, _GREATEST_STRIDE, _LONGER, _SHORTER = 0.3, 0.05, 0.6, 1.4, 0.93
_COMMON_SHARE = 0.7  # of a step scales all the gains alike, the direction that matters most
_SHARED_SIZE, _LEAST_SIZE = 0.2, 1e-3  # let a gain that is zero move too

_law, _remember = in_place(pid_design.law), in_place(pid_design.remember)


class PID(Agent):
    """u[k] = u[k-1] - kp dy + ki (r[k] - y[k]) - kd d2y + kr (r[k+1] - r[k]), clipped.

    Args:
        gains: (kp, ki, kd, kr), per sample and in physical units; each is a number, or a matrix
            (inputs, tracked outputs). kr = kp is the textbook PID. If None, `learn` finds them.
    """

    default_training = 20_000
    saved_state = ("gains", "log", "stride", "memory", "applied")

    def __init__(self, env: Any, *, gains: Any = None, seed: int | None = None) -> None:
        super().__init__(env, seed=seed)
        spec = self.spec
        self._tracked = list(spec.tracked)
        self._units = spec.u_scale[1][:, None] / spec.y_scale[1, self._tracked]
        self._gains = np.zeros((4, spec.n_u, spec.n_tracked))
        if gains is not None:
            self._retune("gains", gains)
        self._log = np.zeros((0, spec.n_u + spec.n_y))
        self._stride, self._u = _FIRST_STRIDE, np.zeros(spec.n_u)
        self._memory = np.zeros(spec.n_tracked, pid_design.MEMORY)
        self._applied = np.zeros(spec.n_u)
        self._compile()

    @Setting
    def gains(self) -> Array:
        return self._gains * self._units

    def _retune(self, name: str, value: Any) -> None:
        if name != "gains":
            return super()._retune(name, value)
        given = numbers("gains", value)
        if given.size != self._gains.size or not np.isfinite(given).all():
            raise ValueError(f"gains must be finite, of shape {self._gains.shape}, got {value!r}")
        self._gains = given.reshape(self._gains.shape) / self._units

    def _present(self) -> tuple[Array, Array]:
        """The tracked outputs and their reference. A new episode starts from rest."""
        signals = self.signals
        y = signals.now[self._tracked]
        r = signals.references(self.spec.delay)[0]
        if not signals.continues:
            self._memory["y"] = self._memory["y_before"] = y
            self._memory["r"] = r if signals.taking_over else y  # the old controller had its kick
            inputs = signals.history()[1]
            self._applied = inputs[0].copy() if len(inputs) else np.zeros(self.spec.n_u)
        return y, r

    def _make_room(self, state: dict[str, Any]) -> None:
        self._log = np.zeros((len(state["log"]), self._log.shape[1]))

    def _decide(self) -> Array:
        y, r = self._present()
        if self.signals.patched:  # an error that is not measured must not be integrated
            return self._applied
        _law(self._gains, self._memory, y, r, self._applied, self._u)
        return self._u

    def _digest(self) -> None:
        y, r = self._present()
        _remember(self._memory, y, r)
        self._applied = self.signals.applied.copy()
        super()._digest()

    def learn(self, env: Any, steps: int) -> None:
        """Design gains on a linear model of an excitation run, then refine them on the plant."""
        self._check_training(env, steps)
        if not self._gains.any() or 0 < len(self._log) < _EXCITATION:
            spent = min(steps, _EXCITATION)
            self._design(env, spent)
            steps -= spent
        task = getattr(env.unwrapped, "task", None)
        self._refine(env, steps, min(task.steps if task else _LONGEST_TRIAL, _LONGEST_TRIAL))

    @one_thread
    def _design(self, env: Any, steps: int) -> None:
        spec, rows = self.spec, [self._log]
        excitation = RandomLevels.within(np.ones(spec.n_u), self.rng)
        for transition in self._transitions(env, steps, excitation.advance):
            self.observe(*transition)
            rows += self.signals.log_rows()
        self._log = np.vstack(rows)
        u, y = columns_of(self._log, spec.n_u)
        if len(u) < least_samples(spec) + spec.delay or np.any(np.nanmin(u, 0) == np.nanmax(u, 0)):
            return
        model = arx_model(Dataset(u, y, trusted=True), GivenLags(delay=spec.delay or None))
        spread = np.minimum(np.nanstd(y, axis=0)[self._tracked], 1.0)
        self._gains = pid_design.designed_gains(model, self._tracked, spread, self.rng)

    def _trial(self, env: Any, gains: Array, steps: int, seed: int) -> float:
        kept, self._gains, cost = self._gains, gains, 0.0
        try:
            for transition in self._transitions(env, steps, seed=seed):
                self.observe(*transition)
                cost -= transition[2]
        finally:
            self._gains = kept
        return cost

    def _refine(self, env: Any, steps: int, length: int) -> None:
        """A (1+1) evolution strategy. Rivals meet the same episode, renewed now and then.

        The result is the mean over the second half, since the last gains fit one episode.
        """
        least, seed, path = np.inf, 0, []
        for trial in range(steps // length):
            path.append(self._gains)
            if trial % _TRIALS_PER_EPISODE == 0:
                seed = int(self.rng.integers(2**63))
                least = self._trial(env, self._gains, length, seed)
                continue
            size = np.abs(self._gains) + _SHARED_SIZE * np.abs(self._gains).mean() + _LEAST_SIZE
            common, own = self.rng.standard_normal(), self.rng.standard_normal(size.shape)
            rival = np.exp(_COMMON_SHARE * self._stride * common) * (
                self._gains + self._stride * size * own
            )
            if (cost := self._trial(env, rival, length, seed)) < least:
                least = cost
                self._gains = rival
                self._stride = min(_LONGER * self._stride, _GREATEST_STRIDE)
            else:
                self._stride = max(_SHORTER * self._stride, _LEAST_STRIDE)
        self._gains = np.mean([*path[len(path) // 2 :], self._gains], axis=0)
        self._trial(env, self._gains, steps % length, seed)
