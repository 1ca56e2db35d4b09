"""GP-MPC: predictive control of any plant, from the first sample."""

from typing import Any

from gp_agents.controllers.goal import CONFIDENCE, MOVE_WEIGHT, Goal, MPCDecision, checked_limits
from gp_agents.controllers.model_based import ModelController
from gp_agents.controllers.mpc_law import MPCLaw
from gp_agents.controllers.settings import Setting
from gp_agents.dynamics.nominal import NominalFunction
from gp_agents.gp.families import DEFAULT_KERNEL, KernelChoice
from gp_agents.identification.model import Model
from gp_envs.env import spec_of


class GPMPC(ModelController):
    """Plans the inputs over a horizon, applies the first, and goes on learning at constant cost.

    It needs only the spec's two ranges. It holds a belief over many simple models, and a GP takes
    over from them where it predicts better.

    Args:
        horizon: In samples; by default the preview or the model's settling time, from 10 to 60.
        y_limits: (low, high), a number or one an output; None or infinity for no limit.
        confidence: The least probability, by the model, that an output is within its limits.
        rate_limit: The largest change of an input in one sample.
        q: Weight of u^2, against squared errors, in physical units.
        move_weight: Weight of squared input moves, relative to the errors that they would cause
            if held; more gives a calmer input.

    The other options are those of `ModelController`.
    """

    saved_settings = (
        "model",
        "horizon",
        "y_limits",
        "confidence",
        "rate_limit",
        "q",
        "move_weight",
        "adapt",
        "excitation",
        "kernel",
        "nominal",
        "fallback",
    )
    horizon = Setting()
    y_limits = Setting()
    confidence = Setting()
    q = Setting()
    move_weight = Setting()

    def __init__(
        self,
        env: Any,
        *,
        model: Model | None = None,
        horizon: int | None = None,
        y_limits: Any = None,
        confidence: float = CONFIDENCE,
        rate_limit: Any = None,
        q: float = 0.0,
        move_weight: float = MOVE_WEIGHT,
        adapt: bool = True,
        excitation: Any = None,
        kernel: KernelChoice = DEFAULT_KERNEL,
        nominal: NominalFunction | None = None,
        fallback: Any = None,
        seed: int | None = None,
    ) -> None:
        spec = spec_of(env)
        self._horizon, self._y_limits = horizon, checked_limits(y_limits, spec.n_y)
        self._confidence, self._q, self._move_weight = confidence, q, move_weight
        goal = Goal(
            spec,
            horizon=horizon,
            y_limits=self._y_limits,
            confidence=confidence,
            rate_limit=rate_limit,
            q=q,
            move_weight=move_weight,
        )
        super().__init__(
            spec,
            MPCLaw(goal),
            model=model,
            adapt=adapt,
            excitation=excitation,
            kernel=kernel,
            nominal=nominal,
            rate_limit=rate_limit,
            fallback=fallback,
            goal=goal,
            seed=seed,
        )

    @property
    def decision(self) -> MPCDecision | None:
        """The last plan; None before the first."""
        return self._at_work()[0].decision or self._parting_decision
