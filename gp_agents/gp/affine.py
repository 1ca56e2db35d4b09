"""What every regressor of y = f(x) + g(x) u offers, and how it notices a change."""

from abc import ABC, abstractmethod

import numpy as np

from gp_envs.checks import Array
from gp_envs.jit import compiled

# y is predicted as F + G u, with latent variance MU u^2 + NU u + C, and NOISE on top.
F, G, MU, NU, C, NOISE = range(6)

# Prior variances of the parametric part, for x, u and y scaled to [-1, 1]. The prior mean is
# that y equals one of the regressors, its own last value.
OFFSET_VARIANCE = 0.02
SLOPE_VARIANCE = 0.25
GAIN_VARIANCE = 6.0

UNKNOWN_NOISE = 0.03**2
LEAST_NOISE = 1e-8
ALARM = 16.0


class AffineRegressor(ABC):
    """Online regression of y = f(x) + g(x) u. Arguments are trusted: finite, float64 arrays."""

    def __init__(self) -> None:
        self.moments = np.zeros(6)

    @abstractmethod
    def focus(self, x: Array) -> None:
        """Fill `moments` for the point x. Learns nothing."""

    @abstractmethod
    def update(self, u: float, y: float) -> None:
        """Learn that u gave y at the point last focused on."""


@compiled
def prediction(moments: Array, u: float) -> tuple[float, float]:
    """Mean and variance of y, noise included."""
    latent = moments[MU] * u * u + moments[NU] * u + moments[C]
    return moments[F] + moments[G] * u, max(latent, 0.0) + moments[NOISE]


@compiled
def widened_prior(y: float) -> tuple[float, float]:
    """Variances of offset and gain after an alarm at y: the plant may far exceed its ranges."""
    return OFFSET_VARIANCE + 4 * y * y, GAIN_VARIANCE + 16 * y * y


@compiled
def accumulate_surprise(surprise: float, squared_score: float, y: float) -> float:
    """A CUSUM of squared standardised errors. One sample reaches `ALARM` only far out of range."""
    if squared_score > 20 and abs(y) > 2:
        return np.inf
    return max(0.0, surprise + min(squared_score, 20.0) - 4.0)
