"""The `settings=` of an RL agent: each is honoured, or refused by name before any training."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.special import expit, ndtr

from gp_agents.extras import require
from gp_envs.checks import Array, non_negative, positive, whole
from gp_envs.vector import MAX_LANES

# The classes of torch.nn that `act` can evaluate, with torch's default constants.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "ELU": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0.0))),
    "GELU": lambda x: x * ndtr(x),
    "LeakyReLU": lambda x: np.maximum(x, 0.01 * x),
    "ReLU": lambda x: np.maximum(x, 0.0),
    "SiLU": lambda x: x * expit(x),
    "Sigmoid": expit,
    "Softplus": lambda x: np.logaddexp(x, 0.0),
    "Tanh": np.tanh,
}
_SCHEDULES = ("learning_rate", "clip_range", "clip_range_vf")
_REFUSED = {
    "seed": "pass seed= to the agent",
    "env": "pass the environment to learn",
    "policy": "act evaluates only MlpPolicy",
    "_init_setup_model": "the agent builds the model",
}
_REFUSED_FOR_POLICY = {
    "features_extractor_class": "act evaluates only plain layers",
    "features_extractor_kwargs": "act evaluates only plain layers",
    "use_sde": "put it beside policy_kwargs",
    "observation_space": "the spec sets it",
    "action_space": "the spec sets it",
    "lr_schedule": "use learning_rate",
}


def has_schedule(settings: Mapping[str, Any]) -> bool:
    """Whether some setting is a function of the share of training that is left."""
    return any(callable(settings.get(name)) for name in _SCHEDULES)


def merged(tuned: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The given settings, and those tuned ones that they do not replace."""
    tuned = dict(tuned)
    if callable(given.get("learning_rate")):
        del tuned["half_rate_after"]
    if "action_noise" in given:
        tuned.pop("exploration", None)
    return {**tuned, **given}


def checked(algorithm: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """A copy in which "policy_kwargs" states, as plain data, all that `act` needs to know."""
    build = getattr(require("stable_baselines3", "rl"), algorithm)
    known = {*inspect.signature(build).parameters, "lanes", "half_rate_after"}
    if "action_noise" in known:
        known.add("exploration")
    _check_names(f"{algorithm}'s settings", settings, known, _REFUSED)
    _check_training(settings)

    policy = dict(settings["policy_kwargs"] or {})
    arguments = inspect.signature(build.policy_aliases["MlpPolicy"]).parameters
    _check_names(f"{algorithm}'s policy_kwargs", policy, set(arguments), _REFUSED_FOR_POLICY)
    if "activation_fn" in policy:
        policy["activation_fn"] = _activation_name(policy["activation_fn"])
    if settings.get("use_sde") and "clip_mean" in arguments:
        policy.setdefault("clip_mean", arguments["clip_mean"].default)
    if policy.get("squash_output") and not settings.get("use_sde"):
        raise ValueError("squash_output needs use_sde=True")
    return {**settings, "policy_kwargs": policy}


def _check_names(
    where: str, given: Mapping[str, Any], known: set[str], refused: Mapping[str, str]
) -> None:
    for name in given:
        if name in refused:
            raise ValueError(f"{where} cannot hold {name!r}: {refused[name]}")
        if name not in known:
            choices = ", ".join(sorted(known - set(refused)))
            raise ValueError(f"{where} cannot hold {name!r}; the choices are {choices}")


def _check_training(settings: Mapping[str, Any]) -> None:
    whole("lanes", settings["lanes"], 1, MAX_LANES)
    if not callable(settings["learning_rate"]):
        non_negative("learning_rate", settings["learning_rate"])
        if settings["half_rate_after"] != np.inf:
            positive("half_rate_after", settings["half_rate_after"])
    elif "half_rate_after" in settings:
        raise ValueError("give half_rate_after or a function as learning_rate, not both")
    if "exploration" in settings:
        non_negative("exploration", settings["exploration"])
        if settings.get("action_noise") is not None:
            raise ValueError("give exploration or action_noise, not both")
    if str(settings.get("device", "cpu")) not in ("cpu", "auto"):
        raise ValueError(f"device must be 'cpu', where a seed repeats, got {settings['device']!r}")
    match settings.get("train_freq", 1):
        case int(steps) | tuple((int(steps), "step")) if steps > 0:
            pass
        case other:
            raise ValueError(
                "train_freq must be a number of steps, n or (n, 'step'), so that learn can keep "
                f"to its sample count, got {other!r}"
            )


def _activation_name(activation: Any) -> str:
    layers = require("torch", "rl").nn
    for name in ACTIVATIONS:
        if activation in (name, getattr(layers, name)):
            return name
    raise ValueError(
        f"activation_fn must be one of torch.nn's {', '.join(ACTIVATIONS)}, got {activation!r}"
    )
