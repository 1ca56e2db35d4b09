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
    "Controller": "controllers.loop",
    "Law": "controllers.loop",
    "Phase": "controllers.loop",
    "Status": "controllers.status",
    "ModelController": "controllers.model_based",
    "Estimator": "estimation.estimator",
    "Dynamics": "dynamics.interface",
    "PlainDynamics": "dynamics.plain",
    "fit_dynamics": "identification.identify",
    "Oracle": "baselines.oracle",
    "PID": "baselines.pid",
    "RelayTuner": "baselines.relay",
    "RobustPID": "baselines.robust_pid",
    "TunedPID": "baselines.tuning.settings",
    "tune_pid": "baselines.tuning.tune",
    "STR": "baselines.linear",
    "PPO": "baselines.rl",
    "SAC": "baselines.rl",
    "TD3": "baselines.rl",
    "PoorExperiment": "identification.checks.experiment",
    "Model": "identification.model",
    "identify": "identification.identify",
    "identify_arx": "identification.identify",
    "identify_exact": "identification.identify",
    "identify_ode": "identification.grey_box.identify",
    "read_log": "logs.reading",
    "validate": "identification.validation",
    "Results": "evaluation.results",
    "evaluate": "evaluation.harness",
    "reproduce": "evaluation.reproduction",
    "rehearse": "evaluation.rehearsal.running",
    "rollout": "evaluation.rollout",
    "run_batch": "evaluation.batch.running",
    "BatchResults": "evaluation.batch.results",
    "load": "files.loading",
    "run_device": "device.runner",
    "DeviceRun": "device.runner",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from gp_agents.baselines.linear import STR as STR
    from gp_agents.baselines.oracle import Oracle as Oracle
    from gp_agents.baselines.pid import PID as PID
    from gp_agents.baselines.relay import RelayTuner as RelayTuner
    from gp_agents.baselines.rl import PPO as PPO
    from gp_agents.baselines.rl import SAC as SAC
    from gp_agents.baselines.rl import TD3 as TD3
    from gp_agents.baselines.robust_pid import RobustPID as RobustPID
    from gp_agents.baselines.tuning.settings import TunedPID as TunedPID
    from gp_agents.baselines.tuning.tune import tune_pid as tune_pid
    from gp_agents.controllers.agent import Agent as Agent
    from gp_agents.controllers.agent import UnsuitablePlant as UnsuitablePlant
    from gp_agents.controllers.dual import BDFGP as BDFGP
    from gp_agents.controllers.dual import BDRGP as BDRGP
    from gp_agents.controllers.dual import DualController as DualController
    from gp_agents.controllers.imc import GPIMC as GPIMC
    from gp_agents.controllers.loop import Controller as Controller
    from gp_agents.controllers.loop import Law as Law
    from gp_agents.controllers.loop import Phase as Phase
    from gp_agents.controllers.model_based import ModelController as ModelController
    from gp_agents.controllers.mpc import GPMPC as GPMPC
    from gp_agents.controllers.status import Status as Status
    from gp_agents.device.runner import DeviceRun as DeviceRun
    from gp_agents.device.runner import run_device as run_device
    from gp_agents.dynamics.interface import Dynamics as Dynamics
    from gp_agents.dynamics.plain import PlainDynamics as PlainDynamics
    from gp_agents.estimation.estimator import Estimator as Estimator
    from gp_agents.evaluation.batch.results import BatchResults as BatchResults
    from gp_agents.evaluation.batch.running import run_batch as run_batch
    from gp_agents.evaluation.harness import evaluate as evaluate
    from gp_agents.evaluation.rehearsal.running import rehearse as rehearse
    from gp_agents.evaluation.reproduction import reproduce as reproduce
    from gp_agents.evaluation.results import Results as Results
    from gp_agents.evaluation.rollout import rollout as rollout
    from gp_agents.files.loading import load as load
    from gp_agents.identification.checks.experiment import PoorExperiment as PoorExperiment
    from gp_agents.identification.grey_box.identify import identify_ode as identify_ode
    from gp_agents.identification.identify import fit_dynamics as fit_dynamics
    from gp_agents.identification.identify import identify as identify
    from gp_agents.identification.identify import identify_arx as identify_arx
    from gp_agents.identification.identify import identify_exact as identify_exact
    from gp_agents.identification.model import Model as Model
    from gp_agents.identification.validation import validate as validate
    from gp_agents.logs.reading import read_log as read_log


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gp_agents' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"gp_agents.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
