"""What a predictive law is asked for, and what it answers."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from gp_agents.controllers.actuator import checked_rate
from gp_agents.controllers.planner import MAX_MOVES, Planner, Timing
from gp_agents.scale import scaled, unscaled
from gp_envs.checks import Array, non_negative, per_channel, whole
from gp_envs.spec import LoopSpec

MOVE_WEIGHT, CONFIDENCE = 0.01, 0.95


@dataclass(frozen=True)
class MPCDecision:
    """The last plan, in physical units, a row a step from when its first input acts.

    Attributes:
        prediction: The outputs' mean; `variance` includes noise.
        feasible: False if the output limits could not be kept, and the plan is the one that
            violates them least.
    """

    inputs: Array
    prediction: Array
    variance: Array
    feasible: bool


def checked_limits(y_limits: Any, n_y: int) -> Array | None:
    """Rows: the low and the high limit of each output."""
    if y_limits is None:
        return None
    if not isinstance(y_limits, tuple | list | np.ndarray) or len(y_limits) != 2:
        raise ValueError(f"y_limits must be a pair (low, high), got {y_limits!r}")
    low, high = (
        per_channel("y_limits", [none if x is None else x for x in np.ravel(end)], n_y)
        for end, none in zip(y_limits, (-np.inf, np.inf), strict=True)
    )
    if np.any(low >= high):
        raise ValueError(f"y_limits must have low below high, got {y_limits!r}")
    return np.array([low, high])


class Goal:
    """The options of `GPMPC`, checked and in the spec's scale.

    Attributes:
        options: Those that made it, in physical units.
    """

    def __init__(
        self,
        spec: LoopSpec,
        *,
        horizon: int | None = None,
        y_limits: Any = None,
        confidence: float = CONFIDENCE,
        rate_limit: Any = None,
        q: float = 0.0,
        move_weight: float = MOVE_WEIGHT,
    ) -> None:
        if not 0.5 <= non_negative("confidence", confidence) < 1:
            raise ValueError(f"confidence must be at least 0.5 and below 1, got {confidence}")
        self.spec, self.horizon, y_limits = spec, horizon, checked_limits(y_limits, spec.n_y)
        if horizon is not None:
            self.horizon = whole("horizon", horizon, 1, MAX_MOVES // spec.n_u)
        self.deviations = NormalDist().inv_cdf((1 + confidence) / 2)
        self.limits = None if y_limits is None else scaled(y_limits, spec.y_scale)
        self.move_weight = non_negative("move_weight", move_weight)
        self._rate = checked_rate(rate_limit, spec.n_u) / spec.u_scale[1]
        error_unit = np.mean(spec.y_scale[1, list(spec.tracked)] ** 2)
        self._q = non_negative("q", q) * spec.u_scale[1] ** 2 / error_unit
        self.options = {"horizon": horizon, "y_limits": y_limits, "confidence": confidence}
        self.options |= {"rate_limit": rate_limit, "q": q, "move_weight": move_weight}

    @property
    def limits_rate(self) -> bool:
        return bool(np.isfinite(self._rate).any())

    def planner(
        self,
        timing: Timing,
        limited: int,
        prices: tuple[float, float],
        accuracy: float,
        models: int = 1,
    ) -> Planner:
        """Any output limits hold over the first `limited` samples, at the `prices` of `MARGIN`."""
        return Planner(
            self.spec,
            timing,
            weights=np.ones(models * self.spec.n_tracked),
            q=self._q,
            rate=self._rate,
            move_weight=self.move_weight,
            limited=0 if self.limits is None else limited,
            margin=(self.deviations, *prices),
            accuracy=accuracy,
            models=models,
        )

    def within(self, limits: Array, variance: Array, extra: float = 0.0) -> Array:
        """The limits, tightened for this variance, by `extra` deviations more than due."""
        margin = np.minimum(
            (self.deviations + extra) * np.sqrt(variance), (limits[1] - limits[0]) / 2
        )
        return np.array([limits[0] + margin, limits[1] - margin])

    def decision(self, inputs: Array, mean: Array, variance: Array, feasible: bool) -> MPCDecision:
        u_scale, y_scale = self.spec.u_scale, self.spec.y_scale
        physical = unscaled(inputs, u_scale), unscaled(mean, y_scale), y_scale[1] ** 2 * variance
        return MPCDecision(*physical, feasible)
