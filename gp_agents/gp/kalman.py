"""The measurement update behind every recursive model."""

from gp_envs.checks import Array
from gp_envs.jit import inner


@inner
def correct(mean: Array, cov: Array, cross: Array, error: float, variance: float) -> None:
    """Condition N(mean, cov), in place, on one measurement.

    `cross` is the measurement's covariance with each entry, `error` its innovation and `variance`
    the innovation's variance.
    """
    precision = 1 / variance
    for i in range(len(cross)):
        gain = cross[i] * precision
        if gain != 0:
            mean[i] += gain * error
            for j in range(len(cross)):
                cov[i, j] -= gain * cross[j]
