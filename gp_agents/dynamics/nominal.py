"""A user's known model, as the prior mean of the next outputs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gp_agents.arrays import slopes_of
from gp_agents.dynamics.domain import Extended
from gp_agents.dynamics.interface import STATE
from gp_agents.scale import scaled, unscaled
from gp_envs.checks import Array

NominalFunction = Callable[[Any, Any], Any]
_TRIAL_LEVELS = np.array([0.0, 0.5, -0.5, 1.0, -1.0])  # of every scaled regressor at once


def checked_nominal(function: Any) -> NominalFunction | None:
    if function is not None and not callable(function):
        raise TypeError(
            f"nominal must be a function of (y, u) that gives the next y, got "
            f"{type(function).__name__}; an identified model goes in model="
        )
    return function


def _call(function: NominalFunction, outputs: int, regressors: Array) -> Any:
    y, u = regressors[:outputs], regressors[outputs:]
    return function(y[0] if len(y) == 1 else y, u[0] if len(u) == 1 else u)


class Nominal:
    """`function(y, u)` in physical units, as a function of scaled regressors.

    y holds the past outputs and u the inputs that act, each flat and newest first. A single value
    comes as a plain number.
    """

    def __init__(
        self, function: NominalFunction, x_scale: Array, y_scale: Array, y_lags: int
    ) -> None:
        self._x_scale, self._y_scale = x_scale, y_scale
        n_y, trials = y_scale.shape[1], unscaled(_TRIAL_LEVELS[:, None], x_scale)
        self._function = Extended("nominal", partial(_call, function, y_lags * n_y), n_y, trials)

    def at(self, regressors: Array) -> Array:
        return scaled(self._function(unscaled(regressors, self._x_scale)), self._y_scale)

    def __call__(self, regressors: Array, detail: int, y: Array, slopes: Array) -> None:
        """The callback: adds to the outputs and their slopes."""
        y += self.at(regressors)
        if detail != STATE:
            slopes += slopes_of(self.at, regressors, np.ones(len(regressors)))
