"""A linear self-tuning regulator."""

from typing import Any

from gp_agents.controllers.dual import DualController, scaled_noise, suitable_spec
from gp_agents.gp.bank import KernelBank, Member

_DRIFTS = (0.0, 1e-4, 1e-2)  # a member each: a fixed plant, a slowly and a quickly changing one


class STR(DualController):
    """`BDRGP` with its nonlinear part removed, which leaves recursive least squares.

    Probing, noise estimation and tracking of change stay, so the gap is what the GP adds.
    """

    saved_settings = ("q", "eta")

    def __init__(
        self, env: Any, *, q: float = 0.0, eta: float | None = None, seed: int | None = None
    ) -> None:
        spec = suitable_spec(env)
        members = [Member(1.0, 0.0, 0.0, drift=drift) for drift in _DRIFTS]
        regressor = KernelBank(
            spec.past_size, scaled_noise(spec), persistent=spec.tracked[0], slots=1, members=members
        )
        super().__init__(spec, regressor, q=q, eta=eta, seed=seed)
