"""The internal model and predictive controllers of format 1."""

from math import nan
from statistics import NormalDist
from typing import Any

import numpy as np

from gp_agents.controllers.inverse import ANSWER, REQUEST
from gp_agents.estimation.contest import GREATEST_LEAD
from gp_agents.files.format1 import models
from gp_agents.files.format1.old import Old, Parts
from gp_agents.scale import scaled, unscaled


def _shared(old: Old, keeps_bank: bool) -> Parts:
    """The model leads, as it did. With none yet, the bank starts afresh and the log is kept."""
    exciter, model = old["_excitation"], old["model"]
    ends = unscaled(np.array([exciter["_low"], exciter["_high"]]), old["spec"].u_scale)
    settings = {"model": model and models.model(model), "adapt": old["adapt"]}
    settings["excitation"] = ends if old["_open_loop"] else None
    fits = bool(old["_self_started"] or not model)
    state = {"commissioning": {"log": old["_log"], "running": fits, "until_fit": old["_until_fit"]}}
    if not model:
        return settings, state
    contest = {"filter": models.loop_filter(old["_tracker"], model), "model_leads": True}
    contest |= {"lead": GREATEST_LEAD} | ({} if keeps_bank else {"bank": None})
    return settings, state | {
        "estimator": contest,
        "model_has_loop": True,
        "running": old["_running"],
    }


def imc(old: Old) -> Parts:
    (settings, state), j = _shared(old, keeps_bank=False), old["_output"]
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
    (settings, state), spec, limits = _shared(old, old["adapt"]), old["spec"], old["_limits"]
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
    law: dict[str, Any] = {}
    state["law"] = law
    if old["_last"] is not None:
        inputs, prediction, _, feasible = old["_last"]
        law |= {"inputs": inputs, "prediction": prediction, "feasible": feasible, "planned": True}
        law["warm"] = inputs if old.get("_warm") is None else old["_warm"]
    return settings, state
