"""The models of format 1, and the filters that ran them."""

from typing import Any

import numpy as np

from gp_agents.arrays import Records
from gp_agents.dynamics.interface import Lags
from gp_agents.dynamics.sensor import SENSOR, in_units
from gp_agents.files.format1.old import Old, basis, moved, records
from gp_agents.identification.lagged_models import kernels_for, linear_model
from gp_agents.identification.model import Model
from gp_agents.scale import identity, scaled, seen_from
from gp_agents.storage import Saved, build
from gp_envs.checks import Array


def _places(weights: Array) -> Any:
    """Where each flattened weight goes. They were term by term, and are output by output."""
    terms, n_y = weights.shape
    return np.arange(weights.size).reshape(n_y, terms).T.ravel()


def _sensors(old: Old) -> Records:
    return records(SENSOR, *old["noise"], *old["bounds"])


def model(old: Old) -> Model:
    linear_variances, mixing, centres, rates, whiteners, amplitudes = old["basis"]
    lags = Lags.checked(old["y_lags"], old["u_lags"], old["delay"])
    dynamics = linear_model(lags, old["u_scale"], old["y_scale"], None)
    dynamics = dynamics.changed(mixing=mixing, linear_variance=linear_variances[0, 0])
    if slots := centres.shape[1]:
        ones = np.ones(len(rates))
        kernels = [
            kernels_for(dynamics, "squared_exponential", own**-0.5, ones)[j]
            for j, own in enumerate(rates)
        ]
        settings = {"kernels": kernels, "slots": slots}
        gp = Saved("SparseGP", settings, basis(centres, whiteners), complete=False)
        dynamics = dynamics.changed(gp=build(gp), amplitudes=amplitudes)
    kept = "anchors", "u_scale", "y_scale", "dt", "u_names", "y_names", "method"
    return Model(
        dynamics=dynamics,
        weights=old["weights"].T.ravel(),
        cov=moved(old["cov"], _places(old["weights"]), old["weights"].size),
        sensors=_sensors(old),
        **{name: old[name] for name in kept},
    )


def state_of(tracker: Old, outputs: Array) -> Array:
    """A state with these lagged outputs. The older inputs were kept with the pending ones."""
    older = tracker["inputs"][: len(tracker["inputs"]) - tracker["delay"]]
    return np.append(outputs[: tracker["lagged"]], older[::-1])


def loop_filter(tracker: Old, model: Old) -> dict[str, Any]:
    """The tracker worked in the model's scale, with its offsets in place of loads."""
    y_map, u_map, weights = tracker["y_map"], tracker["u_map"], tracker["weights"]
    state, n_y = state_of(tracker, tracker["state"]), weights.shape[1]
    places = np.arange(tracker["lagged"])
    if tracker["adapt"]:
        mean = np.concatenate([state, np.zeros(n_y), weights.T.ravel()])
        places = np.append(places, len(state) + n_y + _places(weights))
    else:
        mean = np.append(state, weights[0] - model["weights"][0])
        places = np.append(places, len(state) + np.arange(n_y))
    units = np.ones(len(mean))
    units[len(state) : len(state) + n_y] = y_map[1]
    _, _, centres, _, whiteners, _ = tracker["_basis"]
    inputs = scaled(tracker["inputs"], u_map)
    return {
        "dynamics": {"gp": basis(centres, whiteners) | {"recency": tracker["_recency"]}},
        "sensors": in_units(_sensors(tracker), seen_from(y_map, identity(n_y))),
        "mean": mean / units,
        "cov": moved(tracker["cov"], places, len(mean)) / np.outer(units, units),
        "y": scaled(tracker["state"][:n_y], y_map),
        "pending": inputs[len(inputs) - tracker["delay"] :],
        "last_input": scaled(tracker["last_input"], u_map),
        "surprise": tracker["_surprise"],
    }
