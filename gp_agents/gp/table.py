"""A kernel as compiled code takes it: a sum of terms, each a product of consecutive factors.

    k(a, b) = sum over terms of (product over its factors of variance * shape(a, b))

Points on the second side, the centres, are the columns of an array, so that loops over them
vectorise.
"""

from typing import NamedTuple

import numpy as np

from gp_agents.arrays import Records, clear, dot
from gp_agents.callback import call_back
from gp_agents.gp.profiles import apply_profile
from gp_envs.checks import Array
from gp_envs.jit import in_place, inner

# The shapes besides the stationary profiles, which count from zero.
CONSTANT, LINEAR, PYTHON = -1, -2, -3
# What a factor written in Python can be asked for.
VALUES, GRADIENT, VARIANCE = (np.int64(request) for request in range(3))

FACTOR = np.dtype(
    [
        ("family", np.int64),
        ("variance", np.float64),
        ("first", np.int64),  # the factors of this one's term are first to stop - 1
        ("stop", np.int64),
        ("column", np.int64),  # LINEAR is (a[column] - origin) * (b[column] - origin)
        ("origin", np.float64),
        ("token", np.int64),  # of a PYTHON factor's callback
    ]
)


class Table(NamedTuple):
    """`rates` holds 1 / length^2, a row a factor."""

    factors: Records
    rates: Array


def workspace(factors: int, centres: int) -> Array:
    """Each factor's shape at each centre, its slopes, and a row to spare."""
    return np.zeros((factors, 3, centres))


@inner
def _shape(
    factor: Records, rates: Array, centres: Array, x: Array, out: Array, slopes: Array
) -> None:
    if factor.family == PYTHON:
        call_back(factor.token, (VALUES, centres, x, out, out))
    elif factor.family == CONSTANT:
        for i in range(len(out)):
            out[i] = 1.0
    elif factor.family == LINEAR:
        column, origin = factor.column, factor.origin
        for i in range(len(out)):
            out[i] = (centres[column, i] - origin) * (x[column] - origin)
    else:
        clear(out)
        for d in range(len(x)):
            rate, here = rates[d], x[d]
            if rate != 0:
                for i in range(len(out)):
                    gap = centres[d, i] - here
                    out[i] += rate * gap * gap
        apply_profile(factor.family, out, slopes)


@inner
def _times_the_rest(factors: Records, f: int, weights: Array, work: Array, out: Array) -> None:
    """Write the weights, times factor f's variance and the other factors of its term."""
    variance = factors[f].variance
    for i in range(len(out)):
        out[i] = variance * weights[i]
    for other in range(factors[f].first, factors[f].stop):
        if other != f:
            variance = factors[other].variance
            for i in range(len(out)):
                out[i] *= variance * work[other, 0, i]


@inner
def evaluate(table: Table, centres: Array, x: Array, out: Array, work: Array) -> None:
    """Write k(x, centre) for as many centres as `out` has room for."""
    factors, count = table.factors, len(out)
    clear(out)
    for f in range(len(factors)):
        shape = work[f, 0][:count]
        _shape(factors[f], table.rates[f], centres, x, shape, work[f, 1])
        if f + 1 == factors[f].stop:
            term, variance = work[f, 0], factors[f].variance
            for other in range(factors[f].first, f):
                for i in range(count):
                    work[f, 2, i] = term[i] * work[other, 0, i]
                term, variance = work[f, 2], variance * factors[other].variance
            for i in range(count):
                out[i] += variance * term[i]


@inner
def gradient(
    table: Table, centres: Array, x: Array, weights: Array, out: Array, work: Array
) -> None:
    """After `evaluate` at x, write the derivative by x of sum_i weights[i] k(x, centre i)."""
    clear(out)
    for f in range(len(table.factors)):
        factor, pulls = table.factors[f], work[f, 2][: len(weights)]
        _times_the_rest(table.factors, f, weights, work, pulls)
        if factor.family == PYTHON:
            call_back(factor.token, (GRADIENT, centres, x, pulls, out))
        elif factor.family == LINEAR:
            for i in range(len(pulls)):
                out[factor.column] += pulls[i] * (centres[factor.column, i] - factor.origin)
        elif factor.family != CONSTANT:
            total = dot(pulls, work[f, 1])
            for i in range(len(pulls)):
                pulls[i] *= work[f, 1, i]
            for d in range(len(x)):
                out[d] += 2 * table.rates[f, d] * (x[d] * total - dot(pulls, centres[d]))


@inner
def prior_variance(table: Table, centres: Array, x: Array, work: Array) -> float:
    """k(x, x). It leaves what `evaluate` wrote as it was."""
    total, term = 0.0, 1.0
    for f in range(len(table.factors)):
        factor, spare = table.factors[f], work[f, 2]
        term *= factor.variance
        if factor.family == LINEAR:
            term *= (x[factor.column] - factor.origin) * (x[factor.column] - factor.origin)
        elif factor.family == PYTHON:
            call_back(factor.token, (VARIANCE, centres, x, spare, spare))
            term *= spare[0]
        if f + 1 == factor.stop:
            total, term = total + term, 1.0
    return total


@in_place
def fill_matrix(
    table: Table, a: Array, centres: Array, lower: bool, out: Array, work: Array
) -> None:
    """Write k(a, centres), or only its lower triangle."""
    for i in range(len(a)):
        evaluate(table, centres, a[i], out[i][: i + 1 if lower else centres.shape[1]], work)


@in_place
def add_derivatives(
    table: Table, x: Array, centres: Array, weights: Array, out: Array, row: Array, work: Array
) -> None:
    """Differentiate sum(weights * k(x, x)), given the symmetric weights' lower triangle.

    Each factor's row of `out` takes the derivative by its log variance, then by its log lengths.
    """
    for i in range(len(x)):
        evaluate(table, centres, x[i], row[: i + 1], work)
        for j in range(i + 1):  # an entry below the diagonal stands for its mirror image too
            row[j] = weights[i, j] * (2 if j < i else 1)
        for f in range(len(table.factors)):
            pulls = work[f, 2][: i + 1]
            _times_the_rest(table.factors, f, row, work, pulls)
            out[f, 0] += dot(pulls, work[f, 0])
            for d in range(x.shape[1]):
                if table.rates[f, d] != 0:
                    total = 0.0
                    for j in range(i):
                        gap = centres[d, j] - x[i, d]
                        total += pulls[j] * work[f, 1, j] * gap * gap
                    out[f, 1 + d] -= 2 * table.rates[f, d] * total
