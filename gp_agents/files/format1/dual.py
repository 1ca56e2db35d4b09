"""The dual controllers of format 1, and their regressors."""

from functools import reduce
from operator import add
from typing import Any

import numpy as np

from gp_agents.controllers.dual_law import OUTCOME
from gp_agents.files.format1.old import Old, Parts, basis, moved, records
from gp_agents.gp.bank import LEDGER
from gp_agents.gp.families import squared_exponential
from gp_agents.gp.kernels import Kernel
from gp_agents.storage import Saved
from gp_envs.checks import Array


def controller(old: Old) -> Parts:
    spec, regressor = old["spec"], old["regressor"]
    weight, _, probe, fading, tie = old["_settings"].tolist()
    u_half, y_half = spec.u_scale[1, 0], spec.y_scale[1, spec.tracked[0]]
    settings: dict[str, Any] = {"q": weight * (y_half / u_half) ** 2, "eta": probe * u_half}
    # Our own controllers now keep hyperparameters in physical units. A user's regressor is scaled.
    ours = old.kind != "DualController"
    units = np.append(y_half**2, spec.obs_scale[1, : spec.past_size]) if ours else 1.0
    if regressor.kind == "KernelBank":
        made_with, state = _bank(regressor)
        own = {"basis_size": made_with["slots"]} if old.kind == "BDRGP" else {}
    elif regressor.kind == "FullGP":
        made_with, state = _full(regressor, units)
        own = {"max_points": made_with["max_points"]}
    else:
        made_with, state = _learner(regressor, units if ours else None)
        own = {"published": True}
    if not ours:
        own = {"regressor": Saved(regressor.kind, made_with, state, False), "fading": bool(fading)}
    law = {"tie": tie, "outcome": records(OUTCOME, *old["_parts"][:, None])}
    return settings | own, {"estimator": {"regressor": state}, "law": law}


def _bank(old: Old) -> Parts:
    count, slots, dims = old["_centres"].shape
    means, priors, _, _, _, _, recency, rates = old["_vectors"].swapaxes(0, 1)
    f, g, mu, nu, c, noise, _, *books, drift, alarm = old["_ledgers"].T
    # The weights were f's features, slopes and offset, then g's features and constant.
    terms, features = 1 + dims + slots, 1 + dims + np.arange(slots)
    places = np.concatenate([features, 1 + np.arange(dims), [0], terms + features, [terms]])
    new_means = np.zeros((count, 2 * terms))
    new_means[:, places] = means
    members = np.column_stack(
        [(dims * rates[:, 0]) ** -0.5, priors[:, 0], priors[:, terms], drift, alarm]
    )
    state = {
        "gp": basis(old["_centres"], old["_whiteners"]) | {"recency": recency[:, :slots]},
        "ledgers": records(LEDGER, *books, drift, alarm, f, g, mu, nu, c, noise),
        "means": new_means,
        "covs": moved(old["_covs"], places, 2 * terms),
    }
    return {"dims": dims, "slots": slots, "members": members}, state


def _values(term: Array, dims: int) -> Array:
    """A term's variance, then its first lengths. Its row was variance, column, 1 / length^2."""
    with np.errstate(divide="ignore"):
        return np.append(term[0], term[2 : 2 + dims] ** -0.5)


def _kernel(old: Old) -> Kernel:
    terms = []
    for term in old["table"]:
        variance, *lengths = _values(term, len(term))
        column = None if term[1] < 0 else int(term[1])
        terms.append(squared_exponential(lengths, variance, times=column))
    return reduce(add, terms)


def _regression(old: Old, kernel_values: Array) -> dict[str, Any]:
    exact = "size", "_x", "_y", "_packed", "_whitened_y"
    names = exact if old.kind == "ExactGP" else ("mean", "cov", "_whitener")
    state = {name.lstrip("_"): old[name] for name in (*names, "noise")}
    return state | {"kernel_values": kernel_values}


def _full(old: Old, units: Any) -> Parts:
    dims, table = len(old["_x"]), old["gp"]["kernel"]["table"]
    *constants, f, g, offset_drift, gain_drift = table
    values = [[term[0] for term in constants], _values(f, dims) * units, _values(g, dims) * units]
    values += [_values(offset_drift, dims + 2), _values(gain_drift, dims + 2)]
    noise_was_known = old["_prior"][1][-1] == 1.0
    settings = {
        "dims": dims,
        "noise": old["_least_noise"] if noise_was_known else None,
        "persistent": old["_persistent"],
        "max_points": old["_max_points"],
    }
    state = {name: old[f"_{name}"] for name in ("time", "surprise", "until_fit")}
    # A spread of zero held a value fixed. The kernels of f and g follow the offset and the gain.
    centre, spread = np.array(old["_prior"])[:, old["_prior"][1] > 0]
    centre[2 : 2 + 2 * (1 + dims)] += np.tile(np.log(units * np.ones(1 + dims)), 2)
    state["prior"] = np.array([centre, spread])
    return settings, state | {"gp": _regression(old["gp"], np.concatenate(values))}


def _learner(old: Old, units: Any) -> Parts:
    """`units` is None for a GP that the user made."""
    gp = old["gp"]
    if units is not None:
        values = [_values(term, len(old["_x"])) * units for term in gp["kernel"]["table"]]
        return {}, {"gp": _regression(gp, np.concatenate(values))}
    state = _regression(gp, _kernel(gp["kernel"]).values)
    made_with = {name: gp[name] for name in ("noise", "basis", "basis_noise") if name in gp}
    made_with["kernel"] = _kernel(gp.get("_first_kernel", gp["kernel"]))
    return {"gp": Saved(gp.kind, made_with, state), "iterations": old["_iterations"]}, {"gp": state}
