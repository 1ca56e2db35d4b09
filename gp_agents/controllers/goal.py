"""What a predictive law is asked for, and what it answers."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from gp_agents.controllers.actuator import checked_rate
from gp_agents.controllers.planner import Planner
from gp_agents.controllers.timing import MAX_MOVES, Timing
from gp_agents.scale import scaled, unscaled
from gp_envs.checks import Array, non_negative, per_channel, whole
from gp_envs.spec import LoopSpec

MOVE_WEIGHT, CONFIDENCE = 0.01, 0.95
# A plant with a lag or dead time can barely mend a violation that is near. At a high price for
# one, the input would lunge at noise. So the price is mild, and the reference keeps clear.
MILD_PRICES, CLEARANCE = (0.0, 20.0), 0.7  # the latter in deviations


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


def _checked_weights(y_weights: Any, n_y: int) -> Array:
    weights = per_channel("y_weights", 1.0 if y_weights is None else y_weights, n_y)
    if not np.all((weights >= 0) & (weights < np.inf)):
        raise ValueError(f"y_weights must be finite, zero or more, got {y_weights!r}")
    return weights


def _checked_times(response_time: Any, n_y: int) -> Array:
    """Zero for an output that has none."""
    given = np.array(response_time, dtype=object)
    missing = np.equal(given, np.array(None))
    times = per_channel("response_time", np.where(missing, 1.0, given).tolist(), n_y)
    if not np.all((times > 0) & (times < np.inf)):
        raise ValueError(f"response_time must be finite and above zero, got {response_time!r}")
    return np.where(missing, 0.0, times)


def _kept(value: Any) -> Any:
    """A checked option, in a form that its giver cannot edit afterwards."""
    if np.ndim(value):
        return tuple(map(_kept, value))
    return None if value is None else float(value)


class Goal:
    """The options of `GPMPC`, checked and in the spec's scale.

    Attributes:
        options: Those that made it, in physical units.
        steered: The outputs that follow a set-point: those that are tracked and have weight.
        weights: Theirs, the greatest of which is one.
        response_times: Theirs, in samples; zero for as soon as can be.
        watched: For each output, how much it matters what the inputs do to it.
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
        y_weights: Any = None,
        response_time: Any = None,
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
        self._weigh(_checked_weights(y_weights, spec.n_y), non_negative("q", q))
        self.response_times = _checked_times(response_time, spec.n_y)[self.steered] / spec.dt
        self.options = {"horizon": horizon, "y_limits": y_limits, "confidence": confidence}
        self.options |= {"rate_limit": _kept(rate_limit), "q": q, "move_weight": move_weight}
        self.options |= {"y_weights": _kept(y_weights), "response_time": _kept(response_time)}

    def _weigh(self, weights: Array, q: float) -> None:
        spec, bounded = self.spec, np.zeros(self.spec.n_y, bool)
        if self.limits is not None:
            bounded = np.isfinite(self.limits).any(axis=0)
        self.steered = [j for j in spec.tracked if weights[j] > 0]
        if not (self.steered or bounded.any()):
            raise ValueError(
                "there is nothing to control: no output is tracked with a weight above zero, and "
                "none has y_limits"
            )
        self._columns = [spec.tracked.index(j) for j in self.steered]
        greatest = max(weights[self.steered], default=1.0)
        self.weights = weights[self.steered] / greatest
        # An input that the set-points leave to spare serves the bands.
        self.watched = 1.0 * bounded * (spec.n_u > len(self.steered))
        self.watched[self.steered] = self.weights
        error_unit = greatest * np.mean(spec.y_scale[1, self.steered or bounded] ** 2)
        self.q = q * spec.u_scale[1] ** 2 / error_unit

    @property
    def limits_rate(self) -> bool:
        return bool(np.isfinite(self._rate).any())

    def references(self, tracked: Array) -> Array:
        """Those of the steered outputs, out of all the tracked ones'."""
        if len(self._columns) == tracked.shape[1]:
            return tracked
        return tracked.take(self._columns, axis=1)

    def planner(
        self,
        timing: Timing,
        checked: Any,
        prices: tuple[float, float],
        accuracy: float,
        models: int = 1,
        delay: int = 0,
    ) -> Planner:
        """Any output limits hold at the `checked` samples, at the `prices` of `MARGIN`."""
        return Planner(
            self.spec,
            timing,
            weights=np.tile(self.weights, models),
            q=self.q,
            rate=self._rate,
            move_weight=self.move_weight,
            tracked=self.steered,
            checked=() if self.limits is None else checked,
            margin=(self.deviations if self.steered else 0.0, *prices),
            accuracy=accuracy,
            models=models,
            delay=delay,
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
