"""The vector form of the tracking environment."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from gp_envs.checks import Array, copy_into, whole
from gp_envs.env import as_task
from gp_envs.lanes import RUNNING, STATUS, TERMINATED, TRUNCATED, Lanes
from gp_envs.plants.base import Plant
from gp_envs.references import MAX_STEPS
from gp_envs.task import Task

MAX_LANES = 100_000


class TrackingVectorEnv(VectorEnv[Array, Array, Any]):
    """Lane i, after `reset(seed=s)`, equals a single environment seeded with s + i.

    A finished lane restarts on the next step, which ignores its action and is not a transition.
    `reset(options={"reset_mask": mask})` restarts lanes at once instead.
    """

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": []}  # noqa: RUF012

    def __init__(
        self,
        plant: Task | Plant | str,
        num_envs: int = 1,
        *,
        max_episode_steps: int | None = None,
        render_mode: None = None,
        **options: Any,
    ) -> None:
        if render_mode is not None:
            raise ValueError("a vector environment does not render; use gym.make")
        if max_episode_steps is not None:
            whole("max_episode_steps", max_episode_steps, 1, MAX_STEPS)
        self.num_envs = whole("num_envs", num_envs, 1, MAX_LANES)
        self.task = as_task(plant, options)
        self.loop_spec = self.task.spec
        self.single_action_space = self.loop_spec.action_space
        self.single_observation_space = self.loop_spec.observation_space
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.lanes = Lanes(self.task, num_envs, max_episode_steps)
        self._rngs: list[np.random.Generator] = []

    def reset(
        self,
        *,
        seed: int | Sequence[int] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Array, dict[str, Any]]:
        chosen = np.arange(self.num_envs)
        if options and "reset_mask" in options and self._rngs:
            chosen = chosen[np.asarray(options["reset_mask"], dtype=bool)]
        reseeded = seed is not None or not self._rngs
        if reseeded:
            seeds: Any = [None] * self.num_envs
            if seed is not None:
                seeds = np.add(seed, np.arange(self.num_envs) if np.ndim(seed) == 0 else 0)
            if len(seeds) != self.num_envs:
                raise ValueError(f"seed must be one number or {self.num_envs}, got {len(seeds)}")
            fresh = {lane: np.random.default_rng(seeds[lane]) for lane in chosen.tolist()}
            self._rngs = [fresh.get(lane) or self._rngs[lane] for lane in range(self.num_envs)]
        self.lanes.reset(chosen, self._rngs, reseeded=reseeded)
        return self.lanes.obs.copy(), {}

    def step(self, actions: Array) -> tuple[Array, Array, Any, Any, dict[str, Any]]:
        if not self._rngs:
            raise gym.error.ResetNeeded("call reset() before step()")
        lanes = self.lanes
        copy_into(lanes.action, "actions", actions)
        status = lanes.counters[:, STATUS]
        stepped = status == RUNNING
        lanes.step()
        if not stepped.all():
            lanes.reset(np.flatnonzero(~stepped), self._rngs, reseeded=False)
        info = {"applied_action": lanes.action.copy(), "_applied_action": stepped}
        terminated, truncated = status == TERMINATED, status == TRUNCATED
        return lanes.obs.copy(), lanes.reward.copy(), terminated, truncated, info

    @property
    def true_outputs(self) -> Array:
        """A row a lane, without the sensor's noise and rounding: for scoring."""
        return self.lanes.true_outputs

    def close_extras(self, **kwargs: Any) -> None:
        self.lanes.close()
