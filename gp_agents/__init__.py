"""Gaussian-process controllers, baselines, and one harness that scores them all."""

import importlib
from typing import TYPE_CHECKING, Any

# Names load on first use, so that the command starts at once.
_HOMES = {
    "Agent": "controllers.agent",
    "UnsuitablePlant": "controllers.agent",
    "BDFGP": "controllers.dual",
    "BDRGP": "controllers.dual",
    "DualController": "controllers.dual",
    "GPIMC": "controllers.imc",
    "GPMPC": "controllers.mpc",
    "Oracle": "baselines.oracle",
    "PID": "baselines.pid",
    "STR": "baselines.linear",
    "PPO": "baselines.rl",
    "SAC": "baselines.rl",
    "TD3": "baselines.rl",
    "Model": "models.model",
    "identify": "models.identification",
    "identify_arx": "models.identification",
    "identify_exact": "models.identification",
    "read_log": "logs.reading",
    "validate": "models.validation",
    "Results": "evaluation.results",
    "evaluate": "evaluation.harness",
    "reproduce": "evaluation.reproduction",
    "rollout": "evaluation.rollout",
    "load": "storage",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from gp_agents.baselines.linear import STR as STR
    from gp_agents.baselines.oracle import Oracle as Oracle
    from gp_agents.baselines.pid import PID as PID
    from gp_agents.baselines.rl import PPO as PPO
    from gp_agents.baselines.rl import SAC as SAC
    from gp_agents.baselines.rl import TD3 as TD3
    from gp_agents.controllers.agent import Agent as Agent
    from gp_agents.controllers.agent import UnsuitablePlant as UnsuitablePlant
    from gp_agents.controllers.dual import BDFGP as BDFGP
    from gp_agents.controllers.dual import BDRGP as BDRGP
    from gp_agents.controllers.dual import DualController as DualController
    from gp_agents.controllers.imc import GPIMC as GPIMC
    from gp_agents.controllers.mpc import GPMPC as GPMPC
    from gp_agents.evaluation.harness import evaluate as evaluate
    from gp_agents.evaluation.reproduction import reproduce as reproduce
    from gp_agents.evaluation.results import Results as Results
    from gp_agents.evaluation.rollout import rollout as rollout
    from gp_agents.logs.reading import read_log as read_log
    from gp_agents.models.identification import identify as identify
    from gp_agents.models.identification import identify_arx as identify_arx
    from gp_agents.models.identification import identify_exact as identify_exact
    from gp_agents.models.model import Model as Model
    from gp_agents.models.validation import validate as validate
    from gp_agents.storage import load as load


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gp_agents' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"gp_agents.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
