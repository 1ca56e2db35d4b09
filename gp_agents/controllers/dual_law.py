"""Bicriterial dual control (Prüher & Král, 2015), for a belief that y+ = f + g u.

The cautious input minimises the expected squared error and the input's cost (eq. 27). The probe
then moves it by up to eta, towards whichever side the model is less sure of (eq. 32).
"""

from dataclasses import dataclass
from functools import cached_property
from math import copysign, sqrt

import numpy as np

from gp_agents.arrays import Records, clipped, record_type
from gp_agents.bundle import Bundle
from gp_agents.controllers.actuator import Actuator
from gp_agents.controllers.loop import Law
from gp_agents.estimation.one_step import OneStepEstimator
from gp_agents.estimation.signals import Signals
from gp_agents.gp import affine
from gp_agents.scale import scaled, unscaled
from gp_envs.checks import Array, non_negative
from gp_envs.jit import in_place
from gp_envs.spec import LoopSpec

PROBE = 0.09  # of half the input's range: shows the gain above any usual noise, and costs little
_FIRST_GAIN = 0.3  # deviations of the gain that a law with no probe and no data assumes
_TIE = 1e-12  # a difference in variance this small is rounding error
_TINY = 1e-300  # keeps 0 / 0 at zero

# In scaled units, in which a physical input of zero lies at `u_zero`.
_SETTINGS = record_type("q", "u_zero", "eta", "fading")
OUTCOME = record_type("prediction", "variance", "cautious", "probe")


@dataclass(frozen=True)
class DualDecision:
    """The last input's two parts, and the output expected of it, in physical units."""

    prediction: float
    variance: float
    cautious: float
    probe: float


class _Arrays(Bundle):
    settings: Records
    outcome: Records
    u: Array


@in_place
def _decide(arrays: _Arrays, moments: Records, reference: float, tie: float) -> None:
    settings, outcome, u = arrays.settings[0], arrays.outcome[0], arrays.u
    f, g, mu, nu = moments[0].f, moments[0].g, moments[0].mu, moments[0].nu
    q, u_zero, eta = settings.q, settings.u_zero, settings.eta
    if g == 0 and eta == 0:  # or the loop would never start
        g = copysign(_FIRST_GAIN * sqrt(mu), tie)
    cautious = ((reference - f) * g - nu / 2 + q * u_zero) / max(g * g + mu + q, _TINY)
    cautious = clipped(cautious, -1.0, 1.0)
    if settings.fading:
        eta *= mu / max(g * g + mu, _TINY)
    below, above = max(cautious - eta, -1.0), min(cautious + eta, 1.0)
    slope = mu * (below + above) + nu  # its sign says which end has the greater variance
    u[0] = above if (slope if abs(slope) > _TIE else tie) > 0 else below
    outcome.prediction, outcome.variance = affine.prediction(moments[0], u[0])
    outcome.cautious, outcome.probe = cautious, u[0] - cautious


class DualLaw(Law):
    """The options are those of `DualController`.

    Attributes:
        tie: Its sign says where the probe goes when it has no reason to go either way.
    """

    saved_state = ("tie", "outcome")

    def __init__(self, spec: LoopSpec, q: float, eta: float | None, fading: bool) -> None:
        self._u_scale, self._y_scale = spec.u_scale[:, 0], spec.y_scale[:, spec.tracked[0]]
        self._tuning = np.array([(0.0, scaled(0.0, self._u_scale), 0.0, fading)], _SETTINGS)
        self.retune(q, eta)
        self._reference, self.tie = spec.past_size, 1.0
        self._outcome, self._u = np.full(1, np.nan, OUTCOME), np.zeros(1)

    def retune(self, q: float, eta: float | None) -> None:
        u_half, y_half = self._u_scale[1], self._y_scale[1]
        weight = non_negative("q", q) * (u_half / y_half) ** 2
        probe = PROBE if eta is None else non_negative("eta", eta) / u_half
        self._tuning["q"], self._tuning["eta"] = weight, probe

    @cached_property
    def _arrays(self) -> _Arrays:
        return _Arrays(self._tuning, self._outcome, self._u)

    def decide(self, estimator: OneStepEstimator, signals: Signals, actuator: Actuator) -> Array:
        moments = estimator.moments(signals.past)
        _decide(self._arrays, moments, signals.now.item(self._reference), self.tie)
        return self._u

    @property
    def decision(self) -> DualDecision:
        """NaN before the first."""
        prediction, variance, cautious, probe = self._outcome.item()
        return DualDecision(
            float(unscaled(prediction, self._y_scale)),
            float(self._y_scale[1] ** 2 * variance),
            float(unscaled(cautious, self._u_scale)),
            float(self._u_scale[1] * probe),
        )
