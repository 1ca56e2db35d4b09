"""A user's known model, as the prior mean of the next outputs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gp_agents.arrays import slopes_of
from gp_agents.dynamics.interface import STATE
from gp_agents.scale import scaled, unscaled
from gp_envs.checks import Array, numbers

NominalFunction = Callable[[Any, Any], Any]
_NO_VALUE = ArithmeticError, ValueError  # what `math` raises where NumPy gives NaN
_TRIAL_LEVELS = (0.0, 0.5, -0.5, 1.0, -1.0)  # of every scaled regressor at once


def checked_nominal(function: Any) -> NominalFunction | None:
    if function is not None and not callable(function):
        raise TypeError(
            f"nominal must be a function of (y, u) that gives the next y, got "
            f"{type(function).__name__}; an identified model goes in model="
        )
    return function


class Nominal:
    """`function(y, u)` in physical units, as a function of scaled regressors.

    y holds the past outputs and u the inputs that act, each flat and newest first. A single value
    comes as a plain number.
    """

    def __init__(
        self, function: NominalFunction, x_scale: Array, y_scale: Array, y_lags: int
    ) -> None:
        self._function, self._x_scale, self._y_scale = function, x_scale, y_scale
        self._n_y = y_scale.shape[1]
        self._outputs = y_lags * self._n_y
        self._check_has_values(x_scale.shape[1])

    def _check_has_values(self, width: int) -> None:
        """A function that has a value nowhere is a mistake, which `at` would hide."""
        cause = None
        for level in _TRIAL_LEVELS:
            try:
                result = self._evaluate(np.full(width, level))
            except _NO_VALUE as error:
                cause = error
                continue
            if len(result) != self._n_y:
                raise ValueError(f"nominal must give {self._n_y} values, got {len(result)}")
            if np.isfinite(result).all():
                return
        raise ValueError(
            f"nominal(y, u) gives no finite next y across the ranges, for {self._outputs} past "
            f"outputs and {width - self._outputs} inputs: {cause or result}"
        ) from cause

    def _evaluate(self, regressors: Array) -> Array:
        physical = unscaled(regressors, self._x_scale)
        y, u = physical[: self._outputs], physical[self._outputs :]
        with np.errstate(all="ignore"):
            result = self._function(y[0] if len(y) == 1 else y, u[0] if len(u) == 1 else u)
        return numbers("nominal's result", result).ravel()

    def at(self, regressors: Array) -> Array:
        """Where the function has no value, as at the root of a negative level, expect no change."""
        unchanged = regressors[: self._n_y]
        try:
            result = scaled(self._evaluate(regressors), self._y_scale)
        except _NO_VALUE:
            return unchanged.copy()
        return np.where(np.isfinite(result), result, unchanged)

    def __call__(self, regressors: Array, detail: int, y: Array, slopes: Array) -> None:
        """The callback: adds to the outputs and their slopes."""
        y += self.at(regressors)
        if detail != STATE:
            slopes += slopes_of(self.at, regressors, np.ones(len(regressors)))
