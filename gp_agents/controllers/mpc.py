"""Model predictive control over a GP model, with propagated uncertainty."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from gp_agents.controllers.identified import ModelController, toy_model
from gp_agents.controllers.planner import MAX_MOVES, Planner, previewed, shifted
from gp_agents.models.model import Model
from gp_agents.models.tracker import Tracker
from gp_envs.checks import Array, non_negative, per_channel, whole

_ITERATIONS, _FIRST_ITERATIONS = 3, 15
_PASSES = 3
_LONGEST_DEFAULT = 60
_LEVELS = np.linspace(-0.9, 0.9, 11)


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


class GPMPC(ModelController):
    """Plans the inputs over a horizon, applies the first, and goes on learning at constant cost.

    Args:
        horizon: In samples; by default the preview or the model's settling time, from 10 to 60.
        y_limits: (low, high), a number or one an output; None or infinity for no limit.
        confidence: The least probability, by the model, that an output is within its limits.
        rate_limit: The largest change of an input in one sample.
        q: Weight of u^2, against squared errors, in physical units.
        move_weight: Weight of squared input moves, relative to the errors that they would cause
            if held; more gives a calmer input.
        adapt: Whether to go on learning.
    """

    def __init__(
        self,
        env: Any,
        *,
        model: Model | None = None,
        horizon: int | None = None,
        y_limits: Any = None,
        confidence: float = 0.95,
        rate_limit: Any = None,
        q: float = 0.0,
        move_weight: float = 0.01,
        adapt: bool = True,
        excitation: Any = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, adapt=adapt, excitation=excitation, seed=seed)
        spec = self.spec
        if horizon is not None:
            whole("horizon", horizon, 1, MAX_MOVES // spec.n_u)
        self._horizon = horizon
        if not 0.5 <= non_negative("confidence", confidence) < 1:
            raise ValueError(f"confidence must be at least 0.5 and below 1, got {confidence}")
        self._margin = NormalDist().inv_cdf((1 + confidence) / 2)
        self._limits = None if y_limits is None else self._scaled_limits(y_limits)
        rate = per_channel("rate_limit", np.inf if rate_limit is None else rate_limit, spec.n_u)
        if np.any(rate <= 0):
            raise ValueError(f"rate_limit must be above zero, got {rate_limit!r}")
        self._rate = rate / spec.u_scale[1]
        unit = np.mean(spec.y_scale[1, list(spec.tracked)] ** 2)
        self._q = non_negative("q", q) * spec.u_scale[1] ** 2 / unit
        self._move_weight = non_negative("move_weight", move_weight)
        self._last: tuple[Any, ...] | None = None
        self._applied = np.zeros(spec.n_u)
        self._start(model)

    def _scaled_limits(self, y_limits: Any) -> Array:
        spec = self.spec
        if not isinstance(y_limits, tuple | list | np.ndarray) or len(y_limits) != 2:
            raise ValueError(f"y_limits must be a pair (low, high), got {y_limits!r}")
        low, high = (
            per_channel("y_limits", [none if x is None else x for x in np.ravel(end)], spec.n_y)
            for end, none in zip(y_limits, (-np.inf, np.inf), strict=True)
        )
        if np.any(low >= high):
            raise ValueError(f"y_limits must have low below high, got {y_limits!r}")
        return (np.array([low, high]) - spec.y_scale[0]) / spec.y_scale[1]

    @property
    def decision(self) -> MPCDecision | None:
        """What the last call of `act` planned; None until there is a model."""
        if self._last is None:
            return None
        inputs, outputs, variance, feasible = self._last
        (u_middle, u_half), (y_middle, y_half) = self.spec.u_scale, self.spec.y_scale
        return MPCDecision(
            u_middle + u_half * inputs, y_middle + y_half * outputs, y_half**2 * variance, feasible
        )

    def _prepare(self, model: Model, tracker: Tracker) -> None:
        spec, tracked = self.spec, list(self.spec.tracked)
        longest = min(_LONGEST_DEFAULT, MAX_MOVES // spec.n_u)
        settling = int(3 * model.time_constant) if model.slowest_pole < 1 else 0
        horizon = self._horizon or min(max(settling, spec.preview, 10), longest)
        responses = tracker.step_responses(model.anchors, horizon)[:, tracked]
        gain = min(np.sum(responses**2) / (horizon * spec.n_u), 1.0)
        self._planner = Planner(
            spec,
            horizon,
            tail=min(horizon, max(settling - 10, 0)),
            weights=np.ones(len(tracked)),
            q=self._q,
            rate=self._rate,
            move_weight=self._move_weight * gain,
        )
        self._warm: Array | None = None
        self._last = None

    def _restart(self, tracker: Tracker) -> None:
        super()._restart(tracker)
        self._warm = self._last = None

    def _decide(self) -> Array:
        u = super()._decide()
        if self.signals.continues:  # the excitation, too, keeps to the rate limit
            u = np.clip(u, self._applied - self._rate, self._applied + self._rate)
        return u

    def _digest(self) -> None:
        self._applied = self.signals.applied.copy()
        super()._digest()

    def _control(self, tracker: Tracker) -> Array:
        planner = self._planner
        last = np.clip((tracker.last_input - tracker.u_map[0]) / tracker.u_map[1], -1, 1)
        hold = np.tile(last, (planner.horizon, 1))
        warm = hold if self._warm is None else self._warm
        # Constant plans get the search out of flat spots, and off a branch that ends at a limit.
        lost = self._warm is None or np.abs(warm[:3]).min() > 0.999
        starts = [warm, *(np.full_like(hold, x) for x in (_LEVELS if lost else _LEVELS[2::6]))]
        reference = previewed(self.spec, self.signals.now, tracker.delay, planner.steps)
        iterations = _FIRST_ITERATIONS if self._warm is None else _ITERATIONS
        variance = None if self._limits is None else tracker.spread(warm)
        # The margins depend on the plan, so plan again if they were too narrow for it.
        for _ in range(_PASSES):
            limits = None if variance is None else self._tightened(variance)
            plan = planner.solve(tracker.forecast, starts, last, reference, limits, iterations)
            assumed, variance, starts = variance, tracker.spread(plan.inputs), [plan.inputs]
            if assumed is None or np.all(variance <= 1.2 * assumed):
                break
        self._last = (plan.inputs, plan.outputs, variance, plan.feasible)
        return plan.inputs[0]

    def _tightened(self, variance: Array) -> Array:
        assert self._limits is not None
        margin = np.minimum(self._margin * np.sqrt(variance), np.diff(self._limits, axis=0) / 2)
        return self._limits[:, None] + [margin, -margin]

    def _follow(self, tracker: Tracker) -> None:
        self._warm = None if self._last is None else shifted(self._last[0])

    def _rehearse(self) -> None:
        if self.model is None:
            GPMPC(toy_model().loop_spec(), model=toy_model())
