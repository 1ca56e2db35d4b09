"""A two-degree-of-freedom PID with anti-windup, tuned from counted plant samples."""

from typing import Any

import numpy as np
from scipy.optimize import least_squares

from gp_agents.controllers.agent import Agent
from gp_agents.controllers.identified import HOLDS, Excitation
from gp_agents.models.equation import push
from gp_agents.models.identification import identify_arx
from gp_agents.models.log import MIN_ROWS
from gp_agents.models.record import columns_of
from gp_agents.threads import one_thread
from gp_envs.checks import Array, numbers
from gp_envs.jit import compiled
from gp_envs.references import RandomSteps

_EXCITATION = 200  # samples
_LONGEST_TRIAL = 200  # samples


@compiled
def _law(gains: Array, memory: Array, y: Array, r: Array, u: Array, change: Array) -> None:
    """Velocity form: the input moves on from the one applied, so nothing can wind up.

    `memory` holds the previous y, the one before, and the previous r, end to end.
    """
    n = len(y)
    for i in range(len(u)):
        change[i] = u[i]
        for j in range(n):
            change[i] += (
                gains[0, i, j] * (memory[j] - y[j])
                + gains[1, i, j] * (memory[2 * n + j] - y[j])
                + gains[2, i, j] * (2 * memory[j] - y[j] - memory[n + j])
                + gains[3, i, j] * (r[j] - memory[2 * n + j])
            )
        change[i] = min(max(change[i], -1.0), 1.0)


@compiled
def _remember(memory: Array, y: Array, r: Array) -> None:
    push(memory, 0, 2 * len(y), y)
    push(memory, 2 * len(y), len(memory), r)


@compiled
def _linear_loop(
    gains: Array,
    slopes: Array,
    lagged: int,
    delay: int,
    tracked: Any,
    reference: Array,
    noise: Array,
) -> Array:
    """Errors of the loop closed around a linear model."""
    n_u, n = gains.shape[1:]
    x, queue = np.zeros(len(slopes)), np.zeros((delay + 1) * n_u)
    memory, u, y = np.zeros(3 * n), np.zeros(n_u), np.zeros(n)
    errors, outputs = np.empty_like(reference), np.empty(slopes.shape[1])
    for k in range(len(reference)):
        _law(gains, memory, y, reference[k], u, u)
        _remember(memory, y, reference[k])
        push(queue, 0, len(queue), u)
        push(x, lagged, len(x), queue[delay * n_u :])
        for j in range(len(outputs)):
            outputs[j] = min(max(np.sum(slopes[:, j] * x), -100.0), 100.0)
        push(x, 0, lagged, outputs)
        for j in range(n):
            y[j] = outputs[tracked[j]] + noise[k, j]
            errors[k, j] = y[j] - reference[k, j]
    return errors.ravel()


class PID(Agent):
    """u[k] = u[k-1] - kp dy + ki (r[k] - y[k]) - kd d2y + kr (r[k+1] - r[k]), clipped.

    Args:
        gains: (kp, ki, kd, kr), per sample and in physical units; each is a number, or a matrix
            (inputs, tracked outputs). kr = kp is the textbook PID. If None, `learn` finds them.
    """

    default_training = 20_000

    def __init__(self, env: Any, *, gains: Any = None, seed: int | None = None) -> None:
        super().__init__(env, seed=seed)
        spec = self.spec
        self._tracked = list(spec.tracked)
        self._units = spec.u_scale[1][:, None] / spec.y_scale[1, self._tracked]
        self._gains = np.zeros((4, spec.n_u, spec.n_tracked))
        if gains is not None:
            given = numbers("gains", gains)
            if given.size != self._gains.size or not np.isfinite(given).all():
                raise ValueError(
                    f"gains must be finite, of shape {self._gains.shape}, got {gains!r}"
                )
            self._gains = given.reshape(self._gains.shape) / self._units
        self._log = np.zeros((0, spec.n_u + spec.n_y))
        self._stride, self._u = 0.3, np.zeros(spec.n_u)
        self._memory, self._applied = np.zeros(3 * spec.n_tracked), np.zeros(spec.n_u)
        self._compile()

    @property
    def gains(self) -> Array:
        return self._gains * self._units

    def _present(self) -> tuple[Array, Array]:
        """The tracked outputs and their reference. A new episode starts from rest."""
        spec, now = self.spec, self.signals.now
        first = spec.past_size + min(spec.delay, spec.preview - 1) * spec.n_tracked
        y = now[self._tracked]
        if not self.signals.continues:
            self._memory = np.tile(y, 3)
            last = now[spec.y_lags * spec.n_y :][: spec.n_u]
            self._applied = last.copy() if spec.u_lags else np.zeros(spec.n_u)
        return y, now[first : first + spec.n_tracked]

    def _decide(self) -> Array:
        y, r = self._present()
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
        spec, (middle, half) = self.spec, self.spec.u_scale
        excitation, rows = Excitation(-np.ones(spec.n_u), np.ones(spec.n_u), HOLDS), [self._log]
        for transition in self._transitions(
            env, steps, lambda obs: middle + half * excitation.advance(self.rng)
        ):
            self.observe(*transition)
            rows += self.signals.log_rows()
        self._log = np.vstack(rows)
        u, y = columns_of(self._log, spec.n_u)
        if (
            len(u) < max(MIN_ROWS + 5, 3 * spec.past_size) + spec.delay
            or np.nanstd(u, axis=0).min() < 1e-9
        ):
            return
        model = identify_arx(u, y, delay=spec.delay or None)
        slopes = model.weights[1:] * model.y_scale[1] / model.x_scale[1][:, None]
        size = np.minimum(np.nanstd(y, axis=0)[self._tracked], 1.0)
        reference = RandomSteps(-size / 2, size / 2, 600, hold=(10, 60)).sample(self.rng)
        # Steps on the outputs stand for what a linear model misses, and call for integral action.
        upsets = RandomSteps(-size / 8, size / 8, 600, hold=(10, 60)).sample(self.rng)
        noise = model.noise_std[self._tracked] * self.rng.standard_normal(reference.shape) / 4
        lagged, shape = model.y_lags * spec.n_y, self._gains.shape
        fixed = (slopes, lagged, model.delay, np.array(self._tracked), reference, upsets + noise)
        feedback = slopes[:lagged].reshape(-1, spec.n_y, spec.n_y).sum(axis=0)
        drive = slopes[lagged:].reshape(-1, spec.n_u, spec.n_y).sum(axis=0)
        steady_gain = (drive @ np.linalg.pinv(np.eye(spec.n_y) - feedback))[:, self._tracked]
        starts = np.zeros((3, *shape))
        starts[:, 1] = np.multiply.outer([0, 0.02, 0.3], np.linalg.pinv(steady_gain.T))
        found = [
            least_squares(
                lambda gains: _linear_loop(gains.reshape(shape), *fixed),
                start.ravel(),
                loss="soft_l1",
                max_nfev=60,
            )
            for start in starts
        ]
        self._gains = min(found, key=lambda fit: fit.cost).x.reshape(shape)

    def _trial(self, env: Any, gains: Array, steps: int, seed: int) -> float:
        kept, self._gains, cost = self._gains, gains, 0.0
        try:
            for transition in self._transitions(env, steps, self.act, seed):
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
            if trial % 12 == 0:
                seed = int(self.rng.integers(2**63))
                least = self._trial(env, self._gains, length, seed)
                continue
            size = np.abs(self._gains) + 0.2 * np.abs(self._gains).mean() + 1e-3
            common, own = self.rng.standard_normal(), self.rng.standard_normal(size.shape)
            rival = np.exp(0.7 * self._stride * common) * (self._gains + self._stride * size * own)
            if (cost := self._trial(env, rival, length, seed)) < least:
                least, self._gains, self._stride = cost, rival, min(1.4 * self._stride, 0.6)
            else:
                self._stride = max(0.93 * self._stride, 0.05)
        self._gains = np.mean([*path[len(path) // 2 :], self._gains], axis=0)
        self._trial(env, self._gains, steps % length, seed)
