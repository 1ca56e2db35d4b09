"""Ready policies, which have Stable-Baselines3's `predict`, as agents.

A model sees and acts through the wrappers that it was trained under. They are read from the
environment that it carries and applied again, with their statistics frozen.
"""

import copy
import inspect
import re
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from gp_envs import LoopSpec
from gp_envs.checks import Array
from gp_envs.wrappers import check_wrappers, wrappers_of

_HOW_TO_PASS = (
    "Give the model an environment wrapped as in training, as in PPO.load(path, env=env); for "
    "VecNormalize that is env=VecNormalize.load(statistics_path, vec_env)"
)
_ONLY_WATCHING = {"VecMonitor", "VecCheckNan", "VecVideoRecorder"}
_KNOWN_BY_NAME = {"Monitor", "TimeLimit", "OrderEnforcing", "PassiveEnvChecker"}
_TRAINING_ONLY = ("env", "_vec_normalize_env", "replay_buffer", "rollout_buffer", "_logger")


@dataclass
class _Translated:
    """A model without its training gear, and what turns physical units into its own and back."""

    model: Any
    inwards: list[Callable[[Any], Any]] = field(default_factory=list)
    outwards: list[Callable[[Any], Any]] = field(default_factory=list)

    def __deepcopy__(self, memo: Any) -> "_Translated":
        return self  # it never changes

    @property
    def num_timesteps(self) -> int:
        return int(self.model.num_timesteps)

    def predict(self, obs: Any, state: Any, episode_start: Any, deterministic: bool) -> Any:
        for translate in self.inwards:
            obs = translate(obs)
        action, state = self.model.predict(obs, state, episode_start, deterministic)
        for translate in reversed(self.outwards):
            action = translate(action)
        return action, state


class PolicyAgent:
    """Any object with Stable-Baselines3's `predict`, as an agent."""

    learning = False

    def __init__(self, policy: Any) -> None:
        self._policy = policy
        self._recurrent = "episode_start" in inspect.signature(policy.predict).parameters
        self.reset()

    def reset(self) -> None:
        self._state, self._first = None, True

    def act(self, obs: Array) -> Array:
        memory = {"state": self._state, "episode_start": np.array([self._first])}
        action, self._state = self._policy.predict(
            obs, deterministic=True, **(memory if self._recurrent else {})
        )
        self._first = False
        return action

    def observe(self, obs: Array, action: Array, reward: float, next_obs: Array) -> None:
        """A fixed policy learns nothing."""


def in_physical_units(policy: Any, specs: Collection[LoopSpec]) -> Any:
    """`policy`, made to read and write as these loops do. Raises ValueError if it cannot be."""
    if not sys.modules.get("stable_baselines3"):  # then it is none of theirs, and torch stays out
        return policy
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.policies import BasePolicy

    if isinstance(policy, BasePolicy):
        _check_spaces(policy, specs)
    if not isinstance(policy, BaseAlgorithm):
        return policy
    if policy.get_vec_normalize_env() is None and _was_normalised(policy):
        raise ValueError(
            f"the model was trained under VecNormalize, but has lost its statistics. {_HOW_TO_PASS}"
        )
    translated = _Translated(copy.copy(policy))
    vars(translated.model).update(dict.fromkeys(_TRAINING_ONLY))
    if policy.env is None:
        _check_spaces(policy, specs)
    else:
        _follow_vector(policy.env, translated)
    return translated


def _check_spaces(policy: Any, specs: Collection[LoopSpec]) -> None:
    """With no environment to read, other bounds are the only trace of a wrapper."""
    theirs = policy.observation_space, policy.action_space
    if not any(theirs == (spec.observation_space, spec.action_space) for spec in specs):
        raise ValueError(
            f"the model sees {theirs[0]} and acts in {theirs[1]}, unlike the plant, so it was "
            "trained under a wrapper such as RescaleAction, through VecEnvAdapter or on another "
            f"plant, and it carries no environment that shows how. {_HOW_TO_PASS}"
        )


def _was_normalised(model: Any) -> bool:
    """A saved model keeps its last observation as it came, and as normalised, in float32.

    Loading with an environment drops the latter. Off-policy models keep the former in any case.
    """
    original, seen = model._last_original_obs, model._last_obs
    if not isinstance(original, np.ndarray):
        return False
    return hasattr(model, "rollout_buffer") if seen is None else seen.dtype != original.dtype


def _cannot_apply(name: str) -> ValueError:
    return ValueError(
        f"the model was trained under {name}, which cannot be applied to it again. Pass an object "
        "of your own whose `predict` takes and gives physical units"
    )


def _follow_vector(env: Any, translated: _Translated) -> None:
    """Adds what each layer of a `VecEnv` does, innermost first."""
    from stable_baselines3.common import vec_env

    from gp_agents.baselines.sb3 import VecEnvAdapter

    if isinstance(env, vec_env.VecEnvWrapper):
        _follow_vector(env.venv, translated)
        if isinstance(env, vec_env.VecNormalize):
            frozen = copy.deepcopy(env)  # which leaves out the environment
            vars(frozen).update(class_attributes={}, returns=None)  # pickling expects them
            translated.inwards.append(frozen.normalize_obs)
        elif type(env).__name__ not in _ONLY_WATCHING:
            raise _cannot_apply(type(env).__name__)
    elif isinstance(env, VecEnvAdapter):
        adapter = copy.copy(env)
        adapter.env = None
        translated.inwards.append(adapter.features)
        translated.outwards.append(adapter.physical)
    elif isinstance(env, vec_env.DummyVecEnv):
        _follow_single(env.envs[0], translated)
    elif isinstance(env, vec_env.SubprocVecEnv) and not env.closed:
        *wrappers, _ = re.findall(r"(?<=<)\w+(?=[< ])", env.env_method("__str__", indices=0)[0])
        if unknown := [name for name in wrappers if name not in _KNOWN_BY_NAME]:
            raise ValueError(f"the model's {unknown[0]} is in another process. {_HOW_TO_PASS}")
    else:
        raise ValueError(f"the model's {type(env).__name__} cannot be read. {_HOW_TO_PASS}")


class _Spaces(gym.Env[Any, Any]):
    """Stands in for what lay inside a wrapper, so that it cannot read the training plant."""

    def __init__(self, env: Any) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.loop_spec: Any = getattr(env.unwrapped, "loop_spec", None)


def _follow_single(env: Any, translated: _Translated) -> None:
    for original in reversed(list(wrappers_of(env))):
        wrapper = copy.copy(original)
        wrapper.env = inside = _Spaces(original.env)
        if _only_translates(wrapper, gym.ActionWrapper):
            translated.outwards.append(wrapper.action)
        elif _only_translates(wrapper, gym.ObservationWrapper):
            if isinstance(wrapper, gym.wrappers.NormalizeObservation):
                wrapper.update_running_mean = False
            translated.inwards.append(wrapper.observation)
        else:
            try:
                check_wrappers(wrapper, inside.loop_spec)
            except ValueError:
                raise _cannot_apply(type(wrapper).__name__) from None


def _only_translates(wrapper: Any, base: Any) -> bool:
    """One with its own `step` or `reset` has a memory, such as a delay."""
    kind = type(wrapper)
    return isinstance(wrapper, base) and (kind.step, kind.reset) == (base.step, base.reset)
