"""PID settings in physical units, and the agent that runs them."""

from dataclasses import asdict, astuple, dataclass
from math import isfinite
from typing import Any, Self

from gp_agents.baselines.filtered_pid import FilteredPID, Gains
from gp_envs.checks import non_negative, positive

DIGITS = 4  # settings are rounded to these, so that what is printed is what was analysed
LAW = (
    "PVf = PVf_old + (PV - PVf_old) * dt / (Tf + dt)",
    "I   = I_old + Ki * dt * (SP - PVf)",
    "OP  = Kp * (b * SP - PVf) + I - Kd * (PVf - PVf_old) / dt",
)


@dataclass(frozen=True)
class PIDSettings:
    """Those of `LAW` in ISA form, with times in the unit of `dt`.

    Attributes:
        kc: In units of the input for one of the output. Negative for a direct-acting controller.
        ti: The integral time; `td` is the derivative time.
        tf: The time constant of the filter on the measurement, which all three terms see.
        weight: The share of the set-point that the proportional term sees.
    """

    kc: float
    ti: float
    td: float = 0.0
    tf: float = 0.0
    weight: float = 1.0

    def __post_init__(self) -> None:
        if not (isfinite(self.kc) and self.kc):
            raise ValueError(f"kc must be finite and not zero, got {self.kc!r}")
        vars(self).update(kc=float(self.kc), ti=positive("ti", self.ti))
        for name in "td", "tf", "weight":
            vars(self)[name] = non_negative(name, getattr(self, name))

    @property
    def kp(self) -> float:
        return self.kc

    @property
    def ki(self) -> float:
        return self.kc / self.ti

    @property
    def kd(self) -> float:
        return self.kc * self.td

    @property
    def action(self) -> str:
        """A reverse-acting controller lowers the input when the output rises."""
        return "reverse" if self.kc > 0 else "direct"

    def gains(self, unit: float, dt: float) -> Gains:
        """`unit` is the input's half-range over the output's."""
        kp, ki, kd = self.kp / unit, self.ki * dt / unit, self.kd / dt / unit
        return Gains(kp, ki, kd, self.tf / dt, self.weight)

    @classmethod
    def from_gains(cls, gains: Gains, unit: float, dt: float) -> Self:
        times = dt * gains.kp / gains.ki, dt * gains.kd / gains.kp, dt * gains.filter
        exact = cls(gains.kp * unit, *times, round(gains.weight, 2))
        return cls(*(float(f"{value + 0.0:.{DIGITS}g}") for value in astuple(exact)))


class TunedPID(FilteredPID):
    """Runs given settings: those of `PIDSettings`, with times in the unit of the spec's `dt`."""

    saved_settings = ("kc", "ti", "td", "tf", "weight")

    def __init__(
        self,
        env: Any,
        *,
        kc: float,
        ti: float,
        td: float = 0.0,
        tf: float = 0.0,
        weight: float = 1.0,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, seed=seed)
        spec, settings = self.spec, PIDSettings(kc, ti, td, tf, weight)
        vars(self).update({f"_{name}": value for name, value in asdict(settings).items()})
        unit = spec.u_scale[1, 0] / spec.y_scale[1, spec.tracked[0]]
        self._gains[:] = settings.gains(unit, spec.dt)
        self._compile()
