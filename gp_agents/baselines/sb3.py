"""Stable-Baselines3 on the native vector environment. Importing this module loads torch."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import stable_baselines3
import torch
from gymnasium import spaces
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from gp_agents.baselines.rl import CLIP, RLAgent, features
from gp_envs.checks import Array
from gp_envs.vector import TrackingVectorEnv

_global_state = threading.Lock()


class VecEnvAdapter(VecEnv):
    """A `TrackingVectorEnv` as a Stable-Baselines3 `VecEnv`, with actions in [-1, 1].

    Finished lanes restart in the same step, as Stable-Baselines3 expects.
    """

    def __init__(self, env: TrackingVectorEnv) -> None:
        self.env, self._spec = env, env.loop_spec
        size = len(self.features(self._spec.obs_scale[0]))
        super().__init__(
            env.num_envs,
            spaces.Box(-np.inf, np.inf, (size,), np.float32),
            spaces.Box(-1, 1, (self._spec.n_u,), np.float32),
        )
        self._unit = np.sum(self._spec.y_scale[1, list(self._spec.tracked)] ** 2)

    def features(self, obs: Array) -> Any:
        """What a model trained here sees of an observation, or of a row of them a lane."""
        middle, half = self._spec.obs_scale
        return features(self._spec, np.clip((obs - middle) / half, -CLIP, CLIP)).astype(np.float32)

    def physical(self, actions: Any) -> Array:
        """The plant's inputs for a model's actions in [-1, 1]."""
        return self._spec.u_scale[0] + self._spec.u_scale[1] * actions

    def reset(self) -> Any:
        obs, _ = self.env.reset(seed=self._seeds[0])
        self._reset_seeds()
        return self.features(obs)

    def step_async(self, actions: Any) -> None:
        self._actions = self.physical(actions)

    def step_wait(self) -> Any:
        obs, reward, terminated, truncated, _ = self.env.step(self._actions)
        done, seen = terminated | truncated, self.features(obs)
        infos: list[dict[str, Any]] = [{} for _ in done]
        if done.any():
            for lane in np.flatnonzero(done):
                infos[lane] = {
                    "terminal_observation": seen[lane],
                    "TimeLimit.truncated": truncated[lane],
                }
            seen = self.features(self.env.reset(options={"reset_mask": done})[0])
        # Near the reference a squared error is too flat to learn from, so train on its root.
        return seen, -np.sqrt(np.minimum(-reward / self._unit, CLIP**2)), done, infos

    def close(self) -> None:
        self.env.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.env, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self.env, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> Any:
        raise NotImplementedError("lanes are not separate environments")

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


@contextmanager
def _isolated(seed: int) -> Iterator[None]:
    """Stable-Baselines3 draws from the global generators: seed them, and put them back after."""
    with _global_state, torch.random.fork_rng(devices=[]):
        states = random.getstate(), np.random.get_state()  # noqa: NPY002
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        stable_baselines3.common.utils.set_random_seed(seed)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])  # noqa: NPY002
            torch.set_num_threads(threads)


class Trainer:
    """One algorithm's training run on copies of `env`'s task, metered by `env`."""

    def __init__(self, algorithm: str, agent: RLAgent, env: Any) -> None:
        self.env, self._owed = env, 0
        settings, seed = dict(agent.settings), int(agent.rng.integers(2**31))
        lanes = TrackingVectorEnv(env.unwrapped.task, settings.pop("lanes"))
        lanes.lanes.meter = env.unwrapped.lanes.meter
        self.normalised = VecNormalize(VecEnvAdapter(lanes), clip_obs=CLIP, gamma=settings["gamma"])
        scale: Any = self.normalised.obs_rms
        scale.mean, scale.var, scale.count = agent.statistics
        if "exploration" in settings:
            ones = np.ones(agent.spec.n_u)
            settings["action_noise"] = NormalActionNoise(
                0 * ones, settings.pop("exploration") * ones
            )
        # `RLAgent.act` evaluates ReLU layers.
        settings["policy_kwargs"] = {**settings["policy_kwargs"], "activation_fn": torch.nn.ReLU}
        self._rate, self._half_rate_after = (
            settings["learning_rate"],
            settings.pop("half_rate_after"),
        )
        with _isolated(seed):
            build = getattr(stable_baselines3, algorithm)
            self.model = build("MlpPolicy", self.normalised, seed=seed, device="cpu", **settings)
        self.model.set_logger(Logger(None, []))
        self.model.lr_schedule = self._decayed
        if agent.weights:
            self.model.policy.load_state_dict(
                {k: torch.tensor(w) for k, w in agent.weights.items()}
            )
        per_lane = getattr(self.model, "train_freq", None)
        self._rollout = lanes.num_envs * (per_lane.frequency if per_lane else self.model.n_steps)

    def _decayed(self, _: float) -> float:
        """By updates made, not by share of the budget, so that training can always go on."""
        return self._rate / (1 + self.model._n_updates / self._half_rate_after)

    def train(self, steps: int, seed: int) -> None:
        steps, self._owed = divmod(steps + self._owed, self._rollout)
        if steps:
            with _isolated(seed):
                self.model.learn(steps * self._rollout, reset_num_timesteps=False)

    def weights(self) -> dict[str, Array]:
        return {name: w.numpy().copy() for name, w in self.model.policy.state_dict().items()}

    def statistics(self) -> tuple[Array, Array, float]:
        scale: Any = self.normalised.obs_rms
        return scale.mean.copy(), scale.var.copy(), float(scale.count)
