"""The internal model and predictive controllers of format 1."""

from math import nan
from statistics import NormalDist

import numpy as np

from gp_agents.controllers.inverse import ANSWER, REQUEST
from gp_agents.controllers.loop import Phase
from gp_agents.files.format1 import models
from gp_agents.files.format1.old import Old, Parts
from gp_agents.scale import scaled, unscaled


def _shared(old: Old) -> Parts:
    exciter, model = old["_excitation"], old["model"]
    ends = unscaled(np.array([exciter["_low"], exciter["_high"]]), old["spec"].u_scale)
    settings = {"model": model and models.model(model), "adapt": old["adapt"]}
    settings["excitation"] = ends if old["_open_loop"] else None
    with_model = Phase.REFINING if old["_self_started"] else Phase.CONTROLLING
    return settings, {
        "phase": with_model if model else Phase.EXCITING,
        "estimator": models.loop_filter(old["_tracker"], model) if model else {},
        "running": old["_running"],
        "exciter": {"level": exciter["level"], "left": exciter["_left"]},
        "commissioning": {"log": old["_log"]},
        "until_fit": old["_until_fit"],
    }


def imc(old: Old) -> Parts:
    (settings, state), j = _shared(old), old["_output"]
    settings |= {name: old[name] for name in ("filter_time", "max_variance")}
    if tracker := old["_tracker"]:
        y_map, y_scale = tracker["y_map"], old["spec"].y_scale[:, j]
        prediction, variance, limit, limited, fed_back = old["_last"]
        answer = nan, scaled(prediction, y_scale), variance / y_scale[1] ** 2, limited
        request = np.full(1, nan, REQUEST)
        request["limit"] = limit / y_scale[1] ** 2
        state["law"] = {
            "state": models.state_of(tracker, old["_x"]),
            "y": scaled(old["_x"][: y_map.shape[1]], y_map),
            "mismatch": old["_mismatch"] / y_map[1, j],
            "trained": scaled(np.array(old["_trained"]), y_map[:, j]),
            "request": request,
            "answer": np.array([answer], ANSWER),
            "fed_back": fed_back / y_scale[1],
        }
    return settings | {"published": old["_published"]}, state


def mpc(old: Old) -> Parts:
    (settings, state), spec, limits = _shared(old), old["spec"], old["_limits"]
    error_unit = np.mean(spec.y_scale[1, list(spec.tracked)] ** 2)
    settings |= {
        "horizon": old["_horizon"],
        "y_limits": None if limits is None else unscaled(limits, spec.y_scale),
        "confidence": 2 * NormalDist().cdf(old["_margin"]) - 1,
        "rate_limit": old["_rate"] * spec.u_scale[1],
        "q": old["_q"][0] * error_unit / spec.u_scale[1, 0] ** 2,
        "move_weight": old["_move_weight"],
    }
    if old["_applied"].any():
        state["actuator"] = {"last": unscaled(old["_applied"], spec.u_scale), "located": True}
    state["law"] = law = {"followed": old["_running"]}
    if old["_last"] is not None:
        law |= zip(("inputs", "prediction", "variance", "feasible"), old["_last"], strict=True)
        law["planned"] = True
    if old.get("_warm") is not None:
        law |= {"warm": old["_warm"], "is_warm": True}
    return settings, state
