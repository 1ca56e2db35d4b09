"""What a comparison is made of: agents and environments, by name or as objects."""

import copy
import inspect
import pkgutil
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from math import inf
from typing import Any

import gymnasium as gym

from gp_agents.baselines.linear import STR
from gp_agents.baselines.oracle import Oracle
from gp_agents.baselines.pid import PID
from gp_agents.baselines.relay import RelayTuner
from gp_agents.baselines.rl import PPO, SAC, TD3, RLAgent
from gp_agents.baselines.robust_pid import RobustPID
from gp_agents.catalogue import AGENTS
from gp_agents.controllers.dual import BDFGP, BDRGP
from gp_agents.controllers.imc import GPIMC
from gp_agents.controllers.mpc import GPMPC
from gp_agents.evaluation.policies import PolicyAgent, in_physical_units
from gp_agents.evaluation.provenance import fingerprint
from gp_agents.extras import require
from gp_envs import ENV_IDS, LoopSpec, Plant, Task, TrackingEnv
from gp_envs.wrappers import check_wrappers, must_be_stepped, time_limit, wrappers_of

_BASELINES = (PID, RelayTuner, RobustPID, STR, PPO, SAC, TD3, Oracle)
_CLASSES = {cls.__name__: cls for cls in (BDRGP, BDFGP, GPIMC, GPMPC, *_BASELINES)}


@dataclass(frozen=True)
class AgentEntry:
    """A ready agent or policy, which each run copies, or something that builds one."""

    source: Any

    @property
    def ready(self) -> bool:
        methods = hasattr(self.source, "act") or hasattr(self.source, "predict")
        return methods and not inspect.isclass(self.source)

    def build(self, env: TrackingEnv, seed: int) -> Any:
        """A fresh agent. It gets only the spec, unless it is a baseline that sees the plant."""
        if self.ready:
            agent = copy.deepcopy(self.source)
        else:
            seeded = {"seed": seed} if _takes_seed(self.source) else {}
            agent = self.source(env if self.sees_plant else env.loop_spec, **seeded)
        if hasattr(agent, "act"):
            return agent
        return PolicyAgent(in_physical_units(agent, [env.loop_spec]))

    @property
    def is_oracle(self) -> bool:
        return getattr(self.source, "func", self.source) is Oracle

    @property
    def sees_plant(self) -> bool:
        return self.is_oracle or getattr(self.source, "func", self.source) is RobustPID

    @property
    def prior_samples(self) -> int:
        """What a ready Stable-Baselines3 model says that it was trained on."""
        return int(getattr(self.source, "num_timesteps", 0)) if self.ready else 0

    def description(self) -> str:
        """Where its code lives, for the record."""
        source = getattr(self.source, "func", self.source)
        source = source if hasattr(source, "__qualname__") else type(source)
        return f"{getattr(source, '__module__', '')}:{source.__qualname__}"


def _takes_seed(factory: Any) -> bool:
    return "seed" in inspect.signature(factory).parameters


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


def agent_entries(agents: Any, specs: Collection[LoopSpec]) -> dict[str, AgentEntry]:
    entries = {}
    for name, source in _named("agent", agents).items():
        if isinstance(source, str) and source.lower() in AGENTS:
            class_name, _, preset = AGENTS[source.lower()][0].partition(".")
            source = _CLASSES[class_name]
            source = getattr(source, preset) if preset else source
        elif isinstance(source, str):
            source = _imported(source, "agent", AGENTS)
        try:
            entries[name] = AgentEntry(in_physical_units(source, specs))
        except ValueError as error:
            raise ValueError(f"agent {name!r}: {error}") from None
        if isinstance(source, Oracle):
            raise ValueError("pass 'oracle' or the class: an Oracle is tied to one environment")
        if isinstance(source, RobustPID):
            raise ValueError("pass 'robust-pid' or the class: a RobustPID has one environment")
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
    bare = getattr(env, "unwrapped", env)
    if not isinstance(bare, TrackingEnv):
        raise ValueError(
            f"environment {name!r} must be a gp_envs environment, got {type(bare).__name__}; "
            "gp_envs.from_gymnasium turns others into one"
        )
    check_wrappers(env, bare.loop_spec)
    kind = type(bare)
    altered = (kind.step, kind.reset) != (TrackingEnv.step, TrackingEnv.reset)
    if altered or must_be_stepped(env) or (time_limit(env) or inf) < bare.task.steps:
        layers = " around ".join(type(layer).__name__ for layer in [*wrappers_of(env), bare])
        raise ValueError(
            f"environment {name!r} is {layers}, but a comparison runs copies of the bare task: "
            "pass that, with reference= setting its length"
        )
    return bare.task


def describe_task(task: Task) -> dict[str, Any]:
    return {"spec": asdict(task.spec), "steps": task.steps}


def describe_signals(task: Task) -> str | None:
    return fingerprint([task.example[:2], task.noise_levels, float(task.q)])
