"""The stationary kernel families. Each is a profile: a function of the squared distance

    r^2 = sum_d (a_d - b_d)^2 / length_d^2

that is 1 at zero. A profile returns its value and its derivative by r^2.
"""

from math import factorial, log, sqrt

import numpy as np

from gp_envs.checks import Array
from gp_envs.jit import inner

SQUARED_EXPONENTIAL, MATERN32, MATERN52 = range(3)

_NEGLIGIBLE = 150.0  # exp(-t) is zero to any precision beyond, and subnormal numbers are slow
_TAYLOR = tuple((-1) ** n / factorial(n) for n in range(14))
# log 2 in two parts, the first so short that a whole multiple of it is exact.
_LOG2_HEAD, _LOG2_TAIL = 0.693145751953125, 1.42860682030941723212e-6
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number, which lands in the lowest bits


@inner
def decay(t: float) -> float:
    """exp(-t) for t >= 0, to rounding error. Unlike the C library's, a loop over it vectorises."""
    t = min(t, _NEGLIGIBLE)
    shifted = t * (1 / log(2)) + _ROUNDER
    halvings = shifted - _ROUNDER
    rest = t - halvings * _LOG2_HEAD - halvings * _LOG2_TAIL
    square, even, odd = rest * rest, _TAYLOR[12], _TAYLOR[13]
    for n in (10, 8, 6, 4, 2, 0):  # Horner's rule in two halves, which the processor overlaps
        even, odd = even * square + _TAYLOR[n], odd * square + _TAYLOR[n + 1]
    series = even + rest * odd
    exponent = 1023 - (np.float64(shifted).view(np.int64) & 1023)
    return float(series * np.int64(exponent << 52).view(np.float64))


@inner
def squared_exponential(r2: float) -> tuple[float, float]:
    value = decay(r2 / 2)
    return value, -value / 2


@inner
def matern32(r2: float) -> tuple[float, float]:
    s = min(sqrt(3 * r2), _NEGLIGIBLE)
    tail = decay(s)
    return (1 + s) * tail, -1.5 * tail


@inner
def matern52(r2: float) -> tuple[float, float]:
    s = min(sqrt(5 * r2), _NEGLIGIBLE)
    tail = decay(s)
    return (1 + s + s * s / 3) * tail, -5 / 6 * (1 + s) * tail


@inner
def apply_profile(family: int, values: Array, slopes: Array) -> None:
    """Replace the squared distances in `values` by the family's profile, and write its slopes."""
    if family == SQUARED_EXPONENTIAL:
        for i in range(len(values)):
            values[i], slopes[i] = squared_exponential(values[i])
    elif family == MATERN32:
        for i in range(len(values)):
            values[i], slopes[i] = matern32(values[i])
    else:
        for i in range(len(values)):
            values[i], slopes[i] = matern52(values[i])
