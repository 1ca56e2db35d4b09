"""Plants from other Gymnasium environments."""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from gp_envs.checks import Array, sized, whole
from gp_envs.env import TrackingEnv
from gp_envs.plants.base import Plant
from gp_envs.references import default_reference
from gp_envs.spec import LoopSpec
from gp_envs.wrappers import lift_time_limits, wrappers_of


def from_gymnasium(
    env: gym.Env[Any, Any],
    *,
    output: int | Sequence[int] | Callable[[Any], Any],
    y_range: Any,
    dt: float = 1.0,
    y_lags: int = 2,
    u_lags: int = 1,
    **options: Any,
) -> TrackingEnv:
    """Track entries of another environment's observation, or a function of it.

    Copies of `env` are stepped and closed, never `env` itself. The reference replaces its reward
    and its `TimeLimit`. Any other truncation ends the episode, and termination is divergence.
    """
    space = env.action_space
    if not isinstance(space, gym.spaces.Box):
        raise ValueError(f"the environment needs continuous actions (a Box), got {space}")
    if not callable(output):
        size = gym.spaces.flatdim(env.observation_space)
        output = [whole("output", i, -size, size - 1) for i in np.atleast_1d(output).tolist()]
    spec = LoopSpec((space.low.ravel(), space.high.ravel()), y_range, dt, y_lags, u_lags)
    plant = Plant(
        spec=spec,
        advance=_leave_unchanged,
        simulator=partial(_Copies, _Whole(env), output),
        start=np.zeros(spec.n_y),
        reference=default_reference(spec),
        lookahead=0,
    )
    return TrackingEnv(plant, **options)


def _leave_unchanged(x: Array, u: Array, p: Array) -> None:
    """The copies do all the moving."""


@dataclass
class _Whole:
    """Holds an environment so that copies and pickles keep its attributes.

    An `EzPickle` environment is built anew from its constructor's arguments, which loses all that
    was set since. That is put back, except for what cannot be copied, such as a physics engine.
    """

    env: Any

    def __getstate__(self) -> tuple[Any, list[tuple[Any, dict[str, Any]]]]:
        layers = [*wrappers_of(self.env), self.env.unwrapped]
        rebuilt = [layer for layer in layers if isinstance(layer, gym.utils.EzPickle)]
        return self.env, [(layer, _copyable_attributes(layer)) for layer in rebuilt]

    def __setstate__(self, state: tuple[Any, list[tuple[Any, dict[str, Any]]]]) -> None:
        self.env, rebuilt = state
        for layer, attributes in rebuilt:
            vars(layer).update(attributes)


def _copyable_attributes(layer: Any) -> dict[str, Any]:
    attributes = {}
    for name, value in vars(layer).items():
        with suppress(Exception):  # each library refuses with an error of its own
            copy.deepcopy(value, {id(layer): layer})
            attributes[name] = value
    return attributes


class _Copies:
    """The `Simulator` of a foreign environment: a copy of it for each lane."""

    def __init__(self, original: _Whole, output: Any) -> None:
        self._original, self._output = original, output
        self._copies: dict[int, _Whole] = {}

    def restart(self, lane: int, state: Array, rng: np.random.Generator) -> None:
        if lane not in self._copies:
            self._copies[lane] = copy.deepcopy(self._original)
            lift_time_limits(self._copies[lane].env)
        obs, _ = self._copies[lane].env.reset(seed=int(rng.integers(2**31)))
        state[:] = self._read(obs, len(state))

    def advance(self, lane: int, state: Array, u: Array) -> bool:
        env = self._copies[lane].env
        action = u.astype(env.action_space.dtype).reshape(env.action_space.shape)
        obs, _, terminated, truncated, _ = env.step(action)
        state[:] = np.nan if terminated else self._read(obs, len(state))
        return bool(truncated)

    def close(self) -> None:
        while self._copies:
            self._copies.popitem()[1].env.close()

    __del__ = close  # a comparison makes many environments, and drops them

    def _read(self, obs: Any, size: int) -> Array:
        value = self._output(obs) if callable(self._output) else np.asarray(obs)[self._output]
        return sized("output", value, size)
