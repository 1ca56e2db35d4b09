"""The unknown parameters of a user's equations, each as a function of one unbounded weight.

A weight of zero gives the first guess. With one bound, the weight is the logarithm of the distance
from it; with two, the log odds between them; with none, an inverse hyperbolic sine. So a step of
one means about the same for all, whatever their units, and no step leaves the bounds.
"""

from collections.abc import Mapping
from math import exp, inf, isfinite, sinh
from numbers import Real
from typing import Any

import numpy as np

from gp_agents.arrays import Records, clipped, record_type
from gp_envs.jit import inner

UNKNOWN = record_type("guess", "low", "high", "unit")  # the unit serves one with no bounds
SPREAD = float(np.log(10))  # a weight's prior deviation: guesses are good to a factor of ten
_FARTHEST = 50.0  # of a weight: keeps values finite


@inner
def value_of(unknown: Records, weight: float) -> float:
    guess, low, high = unknown["guess"], unknown["low"], unknown["high"]
    weight = clipped(weight, -_FARTHEST, _FARTHEST)
    if isfinite(low) and isfinite(high):
        return low + (high - low) / (1 + exp(-weight) * (high - guess) / (guess - low))
    if isfinite(low):
        return low + (guess - low) * exp(weight)
    if isfinite(high):
        return high - (high - guess) * exp(-weight)
    return guess + unknown["unit"] * sinh(weight)


def checked_guesses(parameters: Any) -> dict[str, float]:
    if not isinstance(parameters, Mapping):
        raise TypeError(f"parameters must map names to first guesses, got {parameters!r}")
    for name, guess in parameters.items():
        if not (isinstance(name, str) and isinstance(guess, Real) and isfinite(guess)):
            raise ValueError(f"parameter {name!r} needs a finite number as a guess, got {guess!r}")
    return {name: float(guess) for name, guess in parameters.items()}


def unknowns_of(guesses: dict[str, float], bounds: Any, fixed: Any) -> tuple[list[str], Records]:
    """The names of those to fit, and their records. Without bounds, each keeps its guess's sign."""
    bounds, fixed = dict(bounds or {}), [fixed] if isinstance(fixed, str) else list(fixed)
    for option, names in ("bounds", bounds), ("fixed", fixed):
        if strangers := [name for name in names if name not in guesses]:
            raise ValueError(f"{option} names {strangers}, but the parameters are {list(guesses)}")
    free = [name for name in guesses if name not in fixed]
    if not free:
        raise ValueError("parameters must hold at least one to fit")
    records = []
    for name in free:
        guess = guesses[name]
        same_sign = 0.0 if guess > 0 else None, 0.0 if guess < 0 else None
        low, high = _checked_bounds(name, bounds.get(name, same_sign))
        if not low < guess < high:
            raise ValueError(
                f"the guess for {name!r}, {guess:g}, must lie strictly between its bounds, "
                f"{low:g} and {high:g}"
            )
        records.append((guess, low, high, abs(guess) or 1.0))
    return free, np.array(records, UNKNOWN)


def _checked_bounds(name: str, pair: Any) -> tuple[float, float]:
    try:
        low, high = pair
        return -inf if low is None else float(low), inf if high is None else float(high)
    except (TypeError, ValueError):
        raise ValueError(
            f"the bounds of {name!r} must be (low, high), each a number or None, got {pair!r}"
        ) from None
