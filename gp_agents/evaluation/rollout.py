"""One episode, and the figures that score it."""

from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np

from gp_envs.checks import Array
from gp_envs.env import spec_of
from gp_envs.wrappers import time_limit

SETTLED_FROM = 15  # the m of J_m


@dataclass(frozen=True)
class Episode:
    """Row k holds u[k], and the y[k+1] and r[k+1] that followed; NaN after a failure.

    Attributes:
        seconds: Time spent in the agent at each step.
        failure: Why the episode ended early, or "".
        decisions: The agent's `decision` at each step, if asked for.
        true_y: y without the sensor's noise and rounding.
        d: The reading of each measured disturbance when u[k] was chosen.
    """

    y: Array
    r: Array
    u: Array
    seconds: Array
    errors: Array
    failure: str = ""
    decisions: list[Any] = field(default_factory=list)
    true_y: Array = field(default_factory=lambda: np.zeros((0, 0)))
    d: Array = field(default_factory=lambda: np.zeros((0, 0)))

    def criterion(self, m: int = 1) -> float:
        """J_m: the squared errors from sample m on, over the whole length. Infinite on failure."""
        return np.inf if self.failure else float(self.errors[m - 1 :].sum() / len(self.errors))


def cause(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def rollout(env: Any, agent: Any, seed: int, *, decisions: bool = False) -> Episode:
    """Run one episode. An exception or a diverging output ends it, and is recorded.

    A wrapper that truncates the episode shortens it; one that terminates it fails it.
    """
    spec, steps = spec_of(env), env.unwrapped.task.steps
    steps = min(steps, time_limit(env) or steps)
    obs, _ = env.reset(seed=seed)
    seen, applied, seconds, made, failure = [obs.copy()], [], [], [], ""
    true_y = []
    try:
        if hasattr(agent, "reset"):
            agent.reset()
        for _ in range(steps):
            start = perf_counter()
            action = agent.act(obs)
            acted = perf_counter()
            next_obs, reward, terminated, truncated, _ = env.step(action)
            if terminated:
                failure = "diverged" if env.unwrapped.diverged else "terminated by a wrapper"
                break
            if decisions:
                made.append(agent.decision)
            seen.append(next_obs.copy())  # copies, so that no agent can alter its score
            action = env.unwrapped.lanes.action[0].copy()  # a wrapper may drop it from the info
            applied.append(action.tolist())
            true_y.append(env.unwrapped.true_outputs)
            stepped = perf_counter()
            agent.observe(obs, action, reward, next_obs)
            seconds.append(perf_counter() - stepped + acted - start)
            obs = next_obs
            if truncated:
                steps = len(applied)
                break
    except (Exception, SystemExit) as error:
        failure = cause(error)
    observations = np.array(seen)
    y = _padded(observations[1:, : spec.n_y], steps, spec.n_y)
    r = _padded(observations[:-1, spec.past_size :][:, : spec.n_tracked], steps, spec.n_tracked)
    errors = np.sum((y[:, list(spec.tracked)] - r) ** 2, axis=1)
    u, times = _padded(applied, steps, spec.n_u), _padded(seconds, steps, 1)[:, 0]
    d = _padded(observations[:-1, spec.d_start :][:, : spec.n_d], steps, spec.n_d)
    return Episode(y, r, u, times, errors, failure, made, _padded(true_y, steps, spec.n_y), d)


def _padded(rows: Any, steps: int, width: int) -> Array:
    out = np.full((steps, width), np.nan)
    out[: len(rows)] = np.reshape(rows, (len(rows), width))
    return out
