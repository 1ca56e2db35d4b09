"""GP-MPC: predictive control of any plant, from the first sample."""

from typing import Any

from gp_agents.controllers.goal import CONFIDENCE, MOVE_WEIGHT, Goal, MPCDecision
from gp_agents.controllers.model_based import ModelController
from gp_agents.controllers.mpc_law import MPCLaw
from gp_agents.controllers.paths import compile_paths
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
        y_weights: Of each output's squared error, in half-ranges. With zero, only its limits count.
        response_time: The closed loop's time constant after the dead time, in the units of `dt`:
            a number or one an output. None is as quick as `move_weight` allows.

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
        "y_weights",
        "response_time",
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
    y_weights = Setting()
    response_time = Setting()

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
        y_weights: Any = None,
        response_time: Any = None,
        adapt: bool = True,
        excitation: Any = None,
        kernel: KernelChoice = DEFAULT_KERNEL,
        nominal: NominalFunction | None = None,
        fallback: Any = None,
        seed: int | None = None,
    ) -> None:
        spec = spec_of(env)
        goal = Goal(
            spec,
            horizon=horizon,
            y_limits=y_limits,
            confidence=confidence,
            rate_limit=rate_limit,
            q=q,
            move_weight=move_weight,
            y_weights=y_weights,
            response_time=response_time,
        )
        for name in goal.options.keys() - {"rate_limit"}:  # which the actuator keeps
            setattr(self, f"_{name}", goal.options[name])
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

    def _rehearse(self) -> None:
        """With limits, since they may be assigned later."""
        compile_paths()
        self.y_limits = self.spec.y_range
        super()._rehearse()

    @property
    def decision(self) -> MPCDecision | None:
        """The last plan; None before the first."""
        parting = self._parting_law
        return self._at_work()[0].decision or (parting.decision if parting else None)
