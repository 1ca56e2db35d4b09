"""What a comparison is made of: agents and environments, by name or as objects."""

import copy
import inspect
import pkgutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import joblib
import numpy as np

import gp_agents
from gp_agents.baselines.oracle import Oracle
from gp_agents.baselines.rl import RLAgent
from gp_agents.catalogue import AGENTS
from gp_agents.extras import require
from gp_envs import ENV_IDS, Plant, Task, TrackingEnv
from gp_envs.checks import Array

_HARMLESS_WRAPPERS = (gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)


class _Policy:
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


@dataclass(frozen=True)
class AgentEntry:
    """A ready agent or policy, which each run copies, or something that builds one."""

    source: Any

    @property
    def ready(self) -> bool:
        methods = hasattr(self.source, "act") or hasattr(self.source, "predict")
        return methods and not inspect.isclass(self.source)

    def build(self, env: TrackingEnv, seed: int) -> Any:
        """A fresh agent. Only the oracle is handed the environment; the rest get its spec."""
        if self.ready:
            agent = copy.deepcopy(self.source) if hasattr(self.source, "act") else self.source
        else:
            seeded = {"seed": seed} if _takes_seed(self.source) else {}
            agent = self.source(env if self.is_oracle else env.loop_spec, **seeded)
        return agent if hasattr(agent, "act") else _Policy(agent)

    @property
    def is_oracle(self) -> bool:
        return getattr(self.source, "func", self.source) is Oracle

    @property
    def prior_samples(self) -> int:
        """What a ready Stable-Baselines3 model says that it was trained on."""
        return int(getattr(self.source, "num_timesteps", 0)) if self.ready else 0

    def default_training(self, env: TrackingEnv) -> int:
        if self.ready:
            return 0
        try:
            return int(getattr(self.build(env, 0), "default_training", 0))
        except (Exception, SystemExit):  # the runs will fail the same way, and be counted
            return 0

    def fingerprint(self) -> str:
        """Changes when the agent does, so that results of different agents are not mixed."""
        return _describe(self.source)


def _takes_seed(factory: Any) -> bool:
    return "seed" in inspect.signature(factory).parameters


def _describe(source: Any) -> str:
    if isinstance(source, partial):
        return f"{_describe(source.func)} {_digest((source.args, source.keywords))}"
    if not hasattr(source, "__qualname__"):
        weights = (
            source.policy.parameters_to_vector() if hasattr(source, "get_parameters") else source
        )
        return f"{_describe(type(source))} {_digest(weights)}"
    name = f"{source.__module__}:{source.__qualname__}"
    if name.startswith("gp_agents."):
        return name
    cells = [cell.cell_contents for cell in getattr(source, "__closure__", None) or ()]
    try:
        cells += [inspect.getsource(source), getattr(source, "__defaults__", None)]
    except (OSError, TypeError):  # typed at a prompt, so there is no source
        cells.append(getattr(getattr(source, "__code__", None), "co_consts", None))
    return f"{name} {_digest(cells)}"


def _digest(value: Any) -> str:
    try:
        return str(joblib.hash(value))
    except Exception:  # it cannot be pickled
        return str(joblib.hash(repr(value)))


def _imported(name: str, kind: str, known: Any) -> Any:
    if ":" not in name:
        raise ValueError(f"unknown {kind} {name!r}; use module:name or one of {', '.join(known)}")
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"cannot import the {kind} {name!r}: {error}") from error


def _named(kind: str, given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        named = {str(name): item for name, item in given.items()}
    else:
        items = list(given) if isinstance(given, list | tuple) else [given]
        named = {_name_of(item): item for item in items}
        if len(named) < len(items):
            raise ValueError(
                f"two {kind}s have the same name: list each once, or name them in a dict"
            )
    if not named:
        raise ValueError(f"give at least one {kind}")
    return named


def _name_of(item: Any) -> str:
    if isinstance(item, gym.Env) and item.spec:
        return item.spec.id
    return item if isinstance(item, str) else getattr(item, "__qualname__", type(item).__name__)


def agent_entries(agents: Any) -> dict[str, AgentEntry]:
    entries = {}
    for name, source in _named("agent", agents).items():
        if isinstance(source, str) and source.lower() in AGENTS:
            class_name, _, preset = AGENTS[source.lower()][0].partition(".")
            source = getattr(gp_agents, class_name)
            source = getattr(source, preset) if preset else source
        elif isinstance(source, str):
            source = _imported(source, "agent", AGENTS)
        entries[name] = AgentEntry(source)
        if isinstance(source, Oracle):
            raise ValueError("pass 'oracle' or the class: an Oracle is tied to one environment")
        if not (entries[name].ready or callable(source)):
            raise ValueError(f"agent {name!r} must be a class, or have act or predict")
        if inspect.isclass(source) and issubclass(source, RLAgent):
            require("stable_baselines3", "rl")
    return entries


def tasks(envs: Any) -> dict[str, Task]:
    return {name: _task(name, env) for name, env in _named("environment", envs).items()}


def _task(name: str, env: Any) -> Task:
    if isinstance(env, str):
        id_ = env.removeprefix("gp_envs:")
        env = gym.make(id_) if id_ in gym.registry else _imported(env, "environment", ENV_IDS)
    if callable(env):
        env = env()
    if isinstance(env, Task | Plant):
        return env if isinstance(env, Task) else Task(env)
    while isinstance(env, _HARMLESS_WRAPPERS):
        env = env.env
    if not isinstance(env, TrackingEnv):
        raise ValueError(
            f"environment {name!r} must be an unwrapped gp_envs environment, got "
            f"{type(env).__name__}; gp_envs.from_gymnasium turns others into one"
        )
    return env.task


def describe_task(task: Task) -> dict[str, Any]:
    """The spec, and a fingerprint of the signals and of a short response."""
    env, (middle, half) = TrackingEnv(task), task.spec.u_scale
    seen = [env.reset(seed=0)[0]]
    for step in range(min(task.steps, 10 + task.delay)):
        obs, _, terminated, _, _ = env.step(middle + 0.3 * half * np.cos(step))
        seen.append(obs)
        if terminated:
            break
    response = np.array(seen, dtype=np.float32), task.example[:2], task.noise_levels, task.q
    return {"spec": asdict(task.spec), "steps": task.steps, "fingerprint": _digest(response)}
