"""Which Gymnasium wrappers are honoured, and which are refused by name.

An agent reads observations and writes inputs as a `LoopSpec` describes them, so a wrapper that
changes their meaning is refused. Any other is honoured by stepping through it: it may log, end an
episode or change the reward.
"""

import sys
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from gp_envs.spec import LoopSpec

# Classes go by name, which covers their vector forms and those that only some versions have.
_REWRITING = {
    "ActionWrapper",
    "ObservationWrapper",
    "VectorActionWrapper",
    "VectorObservationWrapper",
    "MaxAndSkipObservation",
    "RepeatAction",
    "ArrayConversion",
    "NumpyToTorch",
}
_RESCALING_OBSERVATIONS = {"NormalizeObservation", "RescaleObservation"}
_REDUNDANT = {"ClipAction", "FlattenObservation"}  # inputs are in range and observations flat
_ADDED_BY_MAKE = (gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)


def wrappers_of(env: Any) -> Iterator[Any]:
    """The wrappers around `env`, outermost first."""
    while isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield env
        env = env.env


def check_wrappers(env: Any, spec: LoopSpec) -> None:
    """Raise a ValueError that names a wrapper through which `spec` would not hold."""
    for wrapper in reversed(list(wrappers_of(env))):
        if type(wrapper).__name__ in _REDUNDANT:
            continue
        has_own_spec = hasattr(wrapper.unwrapped, "loop_spec")
        if _rewrites(wrapper) if has_own_spec else _contradicts(wrapper, spec):
            raise ValueError(
                f"the wrapper {type(wrapper).__name__} changes observations or actions, but "
                "agents need them as the LoopSpec describes them, in physical units, and do "
                "their own scaling: remove it"
            )


def time_limit(env: Any) -> int | None:
    """The shortest `TimeLimit` around `env`, in samples."""
    return min((limit._max_episode_steps for limit in _time_limits(env)), default=None)


def lift_time_limits(env: Any) -> None:
    """Let no `TimeLimit` around `env` end an episode."""
    for limit in _time_limits(env):
        limit._max_episode_steps = sys.maxsize


def must_be_stepped(env: Any) -> bool:
    """Whether a copy of the bare plant, under `time_limit`, would leave out some wrapper's work."""
    known = (*_ADDED_BY_MAKE, gym.wrappers.TimeLimit)
    return any(type(wrapper) not in known for wrapper in wrappers_of(env))


def _time_limits(env: Any) -> list[Any]:
    return [wrapper for wrapper in wrappers_of(env) if type(wrapper) is gym.wrappers.TimeLimit]


def _is_any(wrapper: Any, names: set[str]) -> bool:
    return any(kind.__name__ in names for kind in type(wrapper).__mro__)


def _rewrites(wrapper: Any) -> bool:
    """Whether a wrapper declares, by its class or its spaces, that it changes what passes."""
    return (
        _is_any(wrapper, _REWRITING)
        or wrapper.action_space != wrapper.env.action_space
        or wrapper.observation_space != wrapper.env.observation_space
    )


def _contradicts(wrapper: Any, spec: LoopSpec) -> bool:
    """A device has no spec, so a wrapper may be what fits it to one: refuse those that cannot."""
    if _is_any(wrapper, _RESCALING_OBSERVATIONS):
        return True
    outer, inner = wrapper.action_space, wrapper.env.action_space
    if outer == inner or outer.shape != (spec.n_u,) or not isinstance(outer, gym.spaces.Box):
        return False
    low, high = np.array(spec.u_range, dtype=outer.dtype)
    written_for_inner = inner == gym.spaces.Box(low, high, dtype=outer.dtype)
    return written_for_inner or bool(np.any(low < outer.low) or np.any(high > outer.high))
