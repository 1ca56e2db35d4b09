"""A squared-exponential basis that places itself within a fixed number of slots.

Features are W k(centres, x), where W K W' = I over the slots in use. The weights on them are
then independent a priori, and 1 - |features|^2 is the share of the prior variance that the basis
cannot express: the point's novelty. An empty slot has a zero row and column in W.
"""

from math import exp, sqrt

import numpy as np

from gp_envs.checks import Array
from gp_envs.jit import compiled


@compiled
def kernel_values(centres: Array, rates: Array, x: Array, k: Array) -> None:
    """Write k(centres, x), where `rates` holds 1 / length^2 for each dimension."""
    for i in range(len(centres)):
        distance = 0.0
        for d in range(len(x)):
            distance += rates[d] * (x[d] - centres[i, d]) ** 2
        k[i] = exp(-0.5 * min(distance, 100.0))


@compiled
def whiten(whitener: Array, k: Array, features: Array) -> float:
    """Write the features of a point with kernel values k, and return its novelty."""
    novelty = 1.0
    for i in range(len(whitener)):
        value = 0.0
        for j in range(len(whitener)):
            value += whitener[i, j] * k[j]
        features[i] = value
        novelty -= value * value
    return max(novelty, 0.0)


@compiled
def admit(centres: Array, whitener: Array, slot: int, x: Array, phi: Array, novelty: float) -> None:
    """Put x, whose features are `phi`, in an empty slot. Other weights keep their meaning."""
    scale = 1 / sqrt(novelty)
    for i in range(len(centres)):
        if i != slot:
            for j in range(len(centres)):
                whitener[slot, j] -= scale * phi[i] * whitener[i, j]
    whitener[slot, slot] = scale
    for d in range(centres.shape[1]):
        centres[slot, d] = x[d]


@compiled
def slot_for(whitener: Array, recency: Array, k: Array, novelty: float, needed: float) -> int:
    """The slot that a point should take, or -1 if it is not worth one. Updates `recency`.

    A centre's worth is its novelty to the others, times how recently a point came near it.
    """
    for j in range(len(whitener)):
        recency[j] = max(0.995 * recency[j], k[j])
    if novelty < needed:
        return -1
    best, least = -1, novelty / 3
    for j in range(len(whitener)):
        precision = 0.0
        for i in range(len(whitener)):
            precision += whitener[i, j] ** 2
        worth = recency[j] / precision if precision else -1.0
        if worth < least:
            best, least = j, worth
    if best >= 0:
        recency[best] = 1.0
    return best


@compiled
def _reflect_rows(matrix: Array, first: int, stride: int, mirror: Array) -> None:
    along = np.zeros(matrix.shape[1])
    for i in range(len(mirror)):
        for j in range(len(along)):
            along[j] += mirror[i] * matrix[first + stride * i, j]
    for i in range(len(mirror)):
        for j in range(len(along)):
            matrix[first + stride * i, j] -= mirror[i] * along[j]


@compiled
def evict(whitener: Array, slot: int) -> Array:
    """Empty a slot. Returns the reflection that `forget` must apply to weights on this basis.

    The reflection turns the features so that only the slot's own depends on its centre.
    """
    mirror = whitener[:, slot].copy()
    length = sqrt(np.sum(mirror * mirror))
    mirror[slot] += length if mirror[slot] > 0 else -length
    mirror *= sqrt(2 / np.sum(mirror * mirror))
    _reflect_rows(whitener, 0, 1, mirror)
    for i in range(len(whitener)):
        whitener[slot, i] = whitener[i, slot] = 0.0
    return mirror


@compiled
def forget(
    mean: Array, cov: Array, first: int, stride: int, mirror: Array, slot: int, prior: float
) -> None:
    """Reflect the weights at first, first + stride, ..., and return the slot's to its prior."""
    _reflect_rows(mean.reshape(-1, 1), first, stride, mirror)
    _reflect_rows(cov, first, stride, mirror)
    for row in range(len(cov)):
        along = 0.0
        for i in range(len(mirror)):
            along += mirror[i] * cov[row, first + stride * i]
        for i in range(len(mirror)):
            cov[row, first + stride * i] -= mirror[i] * along
    index = first + stride * slot
    for i in range(len(cov)):
        cov[index, i] = cov[i, index] = 0.0
    mean[index], cov[index, index] = 0.0, prior
