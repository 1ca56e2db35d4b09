"""Model predictive control: plan the inputs over a horizon, apply the first, and plan again.

Output limits are tightened by a multiple of the forecast's deviation, so that they hold with a
given probability.
"""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from gp_agents.controllers.actuator import Actuator
from gp_agents.controllers.loop import Law
from gp_agents.controllers.planner import MAX_MOVES, Planner, shifted
from gp_agents.dynamics.analysis import time_constant
from gp_agents.estimation.loop_filter import LoopFilter
from gp_agents.estimation.signals import Signals
from gp_agents.scale import scaled, unscaled
from gp_envs.checks import Array, non_negative, per_channel, whole
from gp_envs.spec import LoopSpec

_ITERATIONS, _FIRST_ITERATIONS = 3, 15  # at most, with a warm start and without
_ACCURACY = 0.1  # of the noise's deviation: a closer search would not show in the error
_SETTLING = 3  # time constants: 95% of a step
_SHORTEST_DEFAULT, _LONGEST_DEFAULT = 10, 60  # horizons; the tail covers what a longer one would
_LEVELS, _USUAL_LEVELS = np.linspace(-0.9, 0.9, 11), slice(2, None, 6)
_SATURATED, _SATURATED_STEPS = 0.999, 3
# The margins depend on the plan, so it is made again if its variance outgrew them by this factor.
_OUTGROWN, _PASSES = 1.2, 3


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


class MPCLaw(Law):
    """The options are those of `GPMPC`."""

    saved_state = (
        "warm",
        "is_warm",
        "followed",
        "planned",
        "inputs",
        "prediction",
        "variance",
        "feasible",
    )

    def __init__(
        self,
        spec: LoopSpec,
        *,
        horizon: int | None,
        y_limits: Array | None,
        confidence: float,
        rate_limit: Array,
        q: float,
        move_weight: float,
    ) -> None:
        if not 0.5 <= non_negative("confidence", confidence) < 1:
            raise ValueError(f"confidence must be at least 0.5 and below 1, got {confidence}")
        self._spec = spec
        self._horizon = (
            None if horizon is None else whole("horizon", horizon, 1, MAX_MOVES // spec.n_u)
        )
        self._deviations = NormalDist().inv_cdf((1 + confidence) / 2)
        self._limits = None if y_limits is None else scaled(y_limits, spec.y_scale)
        self._rate = rate_limit / spec.u_scale[1]
        error_unit = np.mean(spec.y_scale[1, list(spec.tracked)] ** 2)
        self._q = non_negative("q", q) * spec.u_scale[1] ** 2 / error_unit
        self._move_weight = non_negative("move_weight", move_weight)
        self._clear(0)

    def _clear(self, horizon: int) -> None:
        self._warm, self._inputs = np.zeros((2, horizon, self._spec.n_u))
        self._prediction = np.zeros((horizon, self._spec.n_y))
        self._spread: Array | Callable[[], Array] = np.zeros_like(self._prediction)
        self._is_warm = self._planned = self._followed = self._feasible = False

    def prepare(self, estimator: LoopFilter, may_refuse: bool) -> None:
        spec, pole = self._spec, estimator.slowest_pole
        settling = int(_SETTLING * time_constant(pole)) if pole < 1 else 0
        longest = min(_LONGEST_DEFAULT, MAX_MOVES // spec.n_u)
        horizon = self._horizon or min(max(settling, spec.preview, _SHORTEST_DEFAULT), longest)
        responses = estimator.step_responses(horizon)[:, list(spec.tracked)]
        gain = min(np.sum(responses**2) / (horizon * spec.n_u), 1.0)
        noise = estimator.sensors["process"] + estimator.sensors["noise"]
        self._planner = Planner(
            spec,
            horizon,
            tail=min(horizon, max(settling - _SHORTEST_DEFAULT, 0)),
            weights=np.ones(spec.n_tracked),
            q=self._q,
            rate=self._rate,
            move_weight=self._move_weight * gain,
            limited=self._limits is not None,
            accuracy=_ACCURACY * noise[list(spec.tracked)].min() ** 0.5,
        )
        self._constant_plans = [np.full((horizon, spec.n_u), level) for level in _LEVELS]
        self._clear(horizon)

    def restart(self, estimator: LoopFilter) -> None:
        self._is_warm = self._planned = self._followed = False

    def decide(self, estimator: LoopFilter, signals: Signals, actuator: Actuator) -> Array:
        last = actuator.last if actuator.limits_rate else estimator.last_input
        warm = self._warm if self._is_warm else np.tile(last, (len(self._warm), 1))
        planner, reference = self._planner, signals.references(estimator.delay)
        rivals, iterations = self._rivals(), _ITERATIONS if self._is_warm else _FIRST_ITERATIONS
        if self._limits is None:
            planner.aim(last, reference)
            plan = planner.solve(estimator.forecast, warm, rivals, iterations)
            self._spread = estimator.later_spread(plan.inputs)
        else:
            start, variance = warm, estimator.spread(warm)
            for _ in range(_PASSES):
                planner.aim(last, reference, self._tightened(self._limits, variance))
                plan = planner.solve(estimator.forecast, start, rivals, iterations)
                start = plan.inputs
                rivals = []
                assumed = variance
                variance = estimator.spread(plan.inputs)
                if np.all(variance <= _OUTGROWN * assumed):
                    break
            self._spread = variance
        self._inputs, self._prediction = plan.inputs, plan.outputs[: len(warm)]
        self._planned, self._feasible = True, plan.feasible
        return plan.inputs[0]

    def _rivals(self) -> list[Array]:
        """Constant plans get the search out of flat spots, and off a branch with a dead end."""
        lost = not self._is_warm or abs(self._warm[:_SATURATED_STEPS]).min() > _SATURATED
        return self._constant_plans if lost else self._constant_plans[_USUAL_LEVELS]

    def _tightened(self, limits: Array, variance: Array) -> Array:
        margin = np.minimum(self._deviations * np.sqrt(variance), (limits[1] - limits[0]) / 2)
        return np.array([limits[0] + margin, limits[1] - margin])

    def follow(self, estimator: LoopFilter, signals: Signals) -> None:
        # A plan made from a guessed first state is no guide, once a sample has corrected the guess.
        self._warm, self._is_warm = shifted(self._inputs), self._planned and self._followed
        self._followed = True

    @property
    def variance(self) -> Array:
        """Of the last plan's outputs."""
        if callable(self._spread):
            self._spread = self._spread()
        return self._spread

    @variance.setter
    def variance(self, value: Array) -> None:
        self._spread = value

    @property
    def decision(self) -> MPCDecision | None:
        """None until there is a model."""
        if not self._planned:
            return None
        u_scale, y_scale = self._spec.u_scale, self._spec.y_scale
        inputs, prediction = unscaled(self._inputs, u_scale), unscaled(self._prediction, y_scale)
        return MPCDecision(inputs, prediction, y_scale[1] ** 2 * self.variance, self._feasible)
