"""What every regressor of y = f(x) + g(x) u offers, and the prior that the default ones share."""

from abc import ABC, abstractmethod

import numpy as np

from gp_agents.arrays import Records, record_type
from gp_agents.gp.families import squared_exponential, usual_length
from gp_agents.gp.kernels import Kernel
from gp_agents.storage import Storable
from gp_envs.checks import Array, non_negative, whole
from gp_envs.jit import inner

# The paper's symbols: y is predicted as f + g u, with variance mu u^2 + nu u + c + noise.
MOMENT_FIELDS = ("f", "g", "mu", "nu", "c", "noise")
MOMENTS = record_type(*MOMENT_FIELDS)

# Prior variances of the parametric part, for x, u and y scaled to [-1, 1]. The prior mean is
# that y keeps its last value.
OFFSET_VARIANCE = 0.02  # ranges are chosen about a point where the plant is nearly at rest
SLOPE_VARIANCE = 0.25  # poles from 0 to 2 lie within two deviations
GAIN_VARIANCE = 6.0  # an input may cross the output's range several times over in one sample

UNKNOWN_NOISE = 0.03**2  # high for a sensor, since too low a guess raises false alarms
LEAST_NOISE = 1e-8  # keeps a noise-free plant's updates well posed
MAX_DIMS = 64


class AffineRegressor(Storable, ABC):
    """Online regression of y = f(x) + g(x) u. Arguments are trusted: finite, float64 arrays.

    Attributes:
        dims: The length of x.
        persistent: The entry of x that is y's prior mean; None if that is zero.
        focused: The `moments`, as the array of one that compiled code takes.
        overconfidence: A variance to add before a sample is judged by the prediction.
    """

    overconfidence = 0.0

    def __init__(self, dims: int, persistent: int | None) -> None:
        self.dims = whole("dims", dims, 1, MAX_DIMS)
        self.persistent = persistent and whole("persistent", persistent, 0, dims - 1)
        self.focused = np.zeros(1, MOMENTS)

    @property
    def moments(self) -> Records:
        """The `MOMENTS` at the point last focused on."""
        return self.focused[0]

    @abstractmethod
    def focus(self, x: Array) -> None:
        """Work out the moments at x. Learns nothing."""

    @abstractmethod
    def update(self, u: float, y: float) -> None:
        """Learn that u gave y at the point last focused on."""

    @abstractmethod
    def kernels(self) -> tuple[Kernel, Kernel]:
        """The present kernels of the nonlinear parts of f and g."""


def shape_of(kernel: Kernel | None, dims: int) -> Kernel:
    """The kernel given, or a squared-exponential one of the usual length."""
    if kernel is None:
        return squared_exponential(np.full(dims, usual_length(dims)))
    if kernel.dims != dims:
        raise ValueError(f"kernel must have {dims} columns, got {kernel.dims}")
    return kernel


def noise_levels(known: float | None) -> tuple[float, float]:
    """The first estimate of the noise variance, and the least that it may fall to."""
    if known is None:
        return UNKNOWN_NOISE, LEAST_NOISE
    least = max(non_negative("noise", known), LEAST_NOISE)
    return least, least


@inner
def prediction(moments: Records, u: float) -> tuple[float, float]:
    """Mean and variance of y, noise included."""
    latent = moments["mu"] * u * u + moments["nu"] * u + moments["c"]
    return moments["f"] + moments["g"] * u, max(latent, 0.0) + moments["noise"]


@inner
def widened_prior(y: float) -> tuple[float, float]:
    """Variances of offset and gain after an alarm at y: the plant may far exceed its ranges."""
    return OFFSET_VARIANCE + (2 * y) ** 2, GAIN_VARIANCE + (4 * y) ** 2
