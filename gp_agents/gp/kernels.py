"""Kernels. Each is a sum of terms of one form, so that one compiled loop serves them all:

    variance * exp(-sum_d (a_d - b_d)^2 / (2 length_d^2)) * a_j * b_j

An infinite length leaves a dimension out, and the factor a_j * b_j is optional.
"""

from math import exp
from typing import Any

import numpy as np

from gp_envs.checks import Array, numbers, positive, whole
from gp_envs.jit import compiled

# Columns of a kernel's table, which has a row a term; from RATES on they hold 1 / length^2.
VARIANCE, FACTOR, RATES = 0, 1, 2


@compiled
def _term(term: Array, x: Array, point: Array, out: Array) -> None:
    """Write one term between the point and each row of x."""
    smooth = False
    for j in range(len(x)):
        out[j] = 0.0
    for d in range(len(point)):
        rate, centre = term[RATES + d], point[d]
        if rate:
            smooth = True
            for j in range(len(x)):
                out[j] += rate * (x[j, d] - centre) ** 2
    variance, factor = term[VARIANCE], int(term[FACTOR])
    for j in range(len(x)):
        # Beyond the cap the term is zero to any precision, and subnormal numbers are slow.
        out[j] = variance * exp(-0.5 * min(out[j], 300.0)) if smooth else variance
    if factor >= 0:
        for j in range(len(x)):
            out[j] *= x[j, factor] * point[factor]


@compiled
def matrix(table: Array, a: Array, b: Array, lower_only: bool) -> Array:
    """k(a, b), or only its lower triangle."""
    out, values = np.zeros((len(a), len(b))), np.empty(len(b))
    for i in range(len(a)):
        count = i + 1 if lower_only else len(b)
        for t in range(len(table)):
            _term(table[t], b[:count], a[i], values)
            for j in range(count):
                out[i, j] += values[j]
    return out


@compiled
def _weighted_derivatives(table: Array, x: Array, weights: Array) -> Array:
    out, values = np.zeros_like(table), np.empty(len(x))
    for t in range(len(table)):
        for i in range(len(x)):
            _term(table[t], x[: i + 1], x[i], values)
            total = 0.0
            for j in range(i + 1):
                values[j] *= 2 * weights[i, j]
                total += values[j]
            out[t, VARIANCE] += total - values[i] / 2
            for d in range(x.shape[1]):
                if table[t, RATES + d]:
                    total = 0.0
                    for j in range(i):
                        total += values[j] * (x[j, d] - x[i, d]) ** 2
                    out[t, RATES + d] += total * table[t, RATES + d]
    return out


class Kernel:
    """An immutable sum of terms; `a + b` adds kernels.

    `theta` lists, term by term, the logarithms of the variance and of each finite length.
    """

    def __init__(self, table: Array) -> None:
        self.table = table

    @property
    def dims(self) -> int:
        return self.table.shape[1] - RATES

    def _free(self) -> Any:
        return (self.table > 0) & (np.arange(self.table.shape[1]) != FACTOR)

    def _powers(self) -> Array:
        return np.where(np.nonzero(self._free())[1] == VARIANCE, 1.0, -2.0)

    @property
    def theta(self) -> Array:
        return np.log(self.table[self._free()]) / self._powers()

    def with_theta(self, theta: Array) -> "Kernel":
        table = self.table.copy()
        table[self._free()] = np.exp(theta * self._powers())
        return Kernel(table)

    def __add__(self, other: "Kernel") -> "Kernel":
        if other.dims != self.dims:
            raise ValueError(f"cannot add kernels of {self.dims} and {other.dims} dimensions")
        return Kernel(np.vstack([self.table, other.table]))

    def points(self, x: Any) -> Array:
        """Check one point, or a row of `x` a point, and return the rows."""
        rows = np.atleast_2d(numbers("x", x))
        if rows.ndim != 2 or rows.shape[1] != self.dims:
            raise ValueError(f"x must have shape (points, {self.dims}), got {np.shape(x)}")
        if not np.isfinite(rows).all():
            raise ValueError("x must be finite")
        return rows

    def __call__(self, a: Any, b: Any) -> Array:
        return matrix(self.table, self.points(a), self.points(b), False)

    def lower_triangle(self, x: Array) -> Array:
        """k(x, x) with zeros above the diagonal, which is all that a Cholesky factor reads."""
        return matrix(self.table, x, x, True)

    def gradient(self, x: Array, weights: Array) -> Array:
        """d/d theta of sum(weights * k(x, x)), given the symmetric weights' lower triangle."""
        return _weighted_derivatives(self.table, x, weights)[self._free()]


def squared_exponential(lengths: Any, variance: float = 1.0, *, times: int | None = None) -> Kernel:
    """One term, with a length a dimension (ARD), multiplied by column `times` if given."""
    lengths = np.atleast_1d(numbers("lengths", lengths))
    if lengths.ndim != 1 or not np.all(lengths > 0):
        raise ValueError(f"lengths must be numbers above zero, one a dimension, got {lengths}")
    factor = -1 if times is None else whole("times", times, 0, len(lengths) - 1)
    return Kernel(np.array([[positive("variance", variance), factor, *lengths**-2.0]]))


def constant(dims: int, variance: float = 1.0, *, times: int | None = None) -> Kernel:
    """k = variance, or the linear kernel variance * a_j * b_j for j = `times`."""
    return squared_exponential(np.full(dims, np.inf), variance, times=times)


def control_affine(
    f_lengths: Any, g_lengths: Any, f_variance: float = 1.0, g_variance: float = 1.0
) -> Kernel:
    """k_f(x, x') + k_g(x, x') u u', for points [x, u] with a length for each entry of x."""
    f = squared_exponential(np.append(f_lengths, np.inf), f_variance)
    return f + squared_exponential(np.append(g_lengths, np.inf), g_variance, times=f.dims - 1)
