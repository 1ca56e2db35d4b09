"""Migrates agents and models of format 1, which held each object's attributes by name.

Each function here describes an old object as today's settings and state. `storage.build` then makes
and checks it, as for a file of today's format.
"""

from typing import Any

import numpy as np

from gp_agents.baselines.pid_design import MEMORY
from gp_agents.estimation.signals import TRACK
from gp_agents.files.format1 import dual, model_based, models
from gp_agents.files.format1.old import Old, Parts, records
from gp_agents.storage import Saved

__all__ = ["Old", "migrated"]


def _pid(old: Old) -> Parts:
    memory = records(MEMORY, *old["_memory"].reshape(3, -1))
    kept = {name: old[f"_{name}"] for name in ("gains", "log", "stride", "applied")}
    return {}, kept | {"memory": memory}


def _rl(old: Old) -> Parts:
    return {"settings": old["settings"]}, {name: old[name] for name in ("weights", "statistics")}


_AGENTS = {
    **dict.fromkeys(["BDRGP", "BDFGP", "STR", "DualController"], dual.controller),
    **dict.fromkeys(["PPO", "SAC", "TD3"], _rl),
    "GPIMC": model_based.imc,
    "GPMPC": model_based.mpc,
    "PID": _pid,
}


def migrated(old: Old) -> Any:
    if old.kind == "Model":
        return models.model(old)
    settings, state = _AGENTS[old.kind](old)
    signals = old["signals"]
    raw, clean, calm = np.array(signals["_table"])[-3:, : signals["_y_size"]]
    state |= {"learning": old["learning"], "rng": old["rng"], "previous": old["_previous"]}
    state["signals"] = {"tracks": records(TRACK, raw, clean, calm, 0 * calm, 0 * calm)}
    return Saved(old.kind, {"spec": old["spec"], **settings}, state, complete=False)
