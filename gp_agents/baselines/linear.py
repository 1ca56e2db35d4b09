"""A linear self-tuning regulator."""

from typing import Any

from gp_agents.controllers.dual import DualController, scaled_noise, suitable_spec
from gp_agents.gp.bank import KernelBank, Member


class STR(DualController):
    """`BDRGP` with its nonlinear part removed, which leaves recursive least squares.

    Probing, noise estimation and tracking of change stay, so the gap is what the GP adds.
    """

    def __init__(
        self, env: Any, *, q: float = 0.0, eta: float | None = None, seed: int | None = None
    ) -> None:
        spec = suitable_spec(env)
        members = [Member(1.0, 0.0, 0.0, drift=drift) for drift in (0.0, 1e-4, 1e-2)]
        regressor = KernelBank(
            spec.past_size, scaled_noise(spec), persistent=spec.tracked[0], slots=1, members=members
        )
        super().__init__(spec, regressor, q=q, eta=eta, seed=seed)
