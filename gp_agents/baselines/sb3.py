"""Stable-Baselines3 on this project's environments. Importing this module loads torch."""

import copy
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

from gp_agents.baselines.features import CLIP, features
from gp_envs.checks import Array
from gp_envs.env import TrackingEnv, spec_of
from gp_envs.spec import LoopSpec
from gp_envs.vector import TrackingVectorEnv
from gp_envs.wrappers import must_be_stepped, time_limit

_global_state = threading.Lock()


class VecEnvAdapter(VecEnv):
    """A `TrackingVectorEnv` as a Stable-Baselines3 `VecEnv`, with actions in [-1, 1].

    Finished lanes restart in the same step, as Stable-Baselines3 expects. `spec` sets the scaling,
    if that is not to be the environment's own. The plant's reward is replaced by its root; once
    a wrapper has changed a reward, rewards are passed on as they come.
    """

    def __init__(self, env: Any, spec: LoopSpec | None = None) -> None:
        self.env, self._spec = env, spec or spec_of(env)
        self._reward_is_plants = hasattr(env.unwrapped, "lanes")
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
        done, seen, reward = terminated | truncated, self.features(obs), self._shaped(reward)
        infos: list[dict[str, Any]] = [{} for _ in done]
        if done.any():
            for lane in np.flatnonzero(done):
                infos[lane] = {
                    "terminal_observation": seen[lane],
                    "TimeLimit.truncated": truncated[lane] and not terminated[lane],
                }
            seen = self.features(self.env.reset(options={"reset_mask": done})[0])
        return seen, reward, done, infos

    def _shaped(self, reward: Array) -> Array:
        if self._reward_is_plants:
            self._reward_is_plants = np.array_equal(reward, self.env.unwrapped.lanes.reward)
        if not self._reward_is_plants:
            return reward
        # Near the reference a squared error is too flat to learn from, so train on its root.
        return -np.sqrt(np.minimum(-reward / self._unit, CLIP**2))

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


class _OneLane:
    """A wrapped environment or a device, which cannot be copied, as a vector of one."""

    num_envs, render_mode = 1, None

    def __init__(self, env: Any, spec: LoopSpec) -> None:
        self._env, self.unwrapped = env, env.unwrapped
        self._obs = spec.obs_scale[:1]

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        obs, info = self._env.reset(seed=seed)
        return self._held(obs), info

    def step(self, actions: Array) -> Any:
        obs, reward, terminated, truncated, info = self._env.step(actions[0])
        if not np.isfinite(reward):
            raise ValueError(f"reinforcement learning needs a finite reward, got {reward}")
        ends = np.array([[terminated], [truncated]], dtype=bool)
        return self._held(obs), np.full(1, reward, dtype=float), *ends, info

    def _held(self, obs: Array) -> Array:
        """One missing measurement would turn every weight into NaN, so the last stands in."""
        self._obs = np.where(np.isfinite(obs), obs, self._obs)
        return self._obs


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
    """One algorithm's training run: on copies of a bare plant, or else on `env` itself."""

    def __init__(
        self, algorithm: str, settings: dict[str, Any], env: Any, spec: LoopSpec, seed: int
    ) -> None:
        self.env, self._owed = env, 0
        settings = copy.deepcopy(settings)  # Stable-Baselines3 writes into its arguments
        count = settings.pop("lanes")
        self._shares_env = must_be_stepped(env) or type(env.unwrapped) is not TrackingEnv
        if self._shares_env:
            lanes: Any = _OneLane(env, spec)
        else:
            lanes = TrackingVectorEnv(env.unwrapped.task, count, max_episode_steps=time_limit(env))
            lanes.lanes.meter = env.unwrapped.lanes.meter
        adapter = VecEnvAdapter(lanes, spec)
        self.normalised = VecNormalize(adapter, clip_obs=CLIP, gamma=settings["gamma"])

        # A rollout has as many samples on one lane as it would have had on all.
        length = "n_steps" if algorithm == "PPO" else "train_freq"
        steps = settings.get(length, 1)
        self._rollout = count * (steps[0] if isinstance(steps, tuple) else steps)
        settings[length] = self._rollout // lanes.num_envs
        if "exploration" in settings:
            deviation = np.full(spec.n_u, settings.pop("exploration"))
            settings["action_noise"] = NormalActionNoise(np.zeros(spec.n_u), deviation)
        policy = settings["policy_kwargs"]
        policy["activation_fn"] = getattr(torch.nn, policy.get("activation_fn", "ReLU"))
        self._rate = settings["learning_rate"]
        self._half_rate_after = settings.pop("half_rate_after", None)
        settings.update(seed=seed, device="cpu")
        with _isolated(seed):
            build = getattr(stable_baselines3, algorithm)
            self.model = build("MlpPolicy", self.normalised, **settings)
        if not (self.model.verbose or self.model.tensorboard_log):
            self.model.set_logger(Logger(None, []))  # the default one makes a folder
        if not callable(self._rate):
            self.model.lr_schedule = self._decayed

    def restore(self, weights: dict[str, Array], statistics: tuple[Array, Array, float]) -> None:
        scale: Any = self.normalised.obs_rms
        scale.mean, scale.var, scale.count = statistics
        if weights:
            self.model.policy.load_state_dict({k: torch.tensor(w) for k, w in weights.items()})

    def _decayed(self, _: float) -> float:
        """By updates made, not by share of the budget, so that training can always go on."""
        return self._rate / (1 + self.model._n_updates / self._half_rate_after)

    def train(self, steps: int, seed: int) -> None:
        steps, self._owed = divmod(steps + self._owed, self._rollout)
        if self._shares_env:
            self.model._last_obs = None  # start an episode: others may have stepped it since
        if steps:
            with _isolated(seed):
                self.model.learn(steps * self._rollout, reset_num_timesteps=False)

    def weights(self) -> dict[str, Array]:
        return {name: w.numpy().copy() for name, w in self.model.policy.state_dict().items()}

    def statistics(self) -> tuple[Array, Array, float]:
        scale: Any = self.normalised.obs_rms
        return scale.mean.copy(), scale.var.copy(), float(scale.count)
