"""The sparse GP behind every learning controller, and the management of its basis.

A function is a weighted sum of terms: a constant, each regressor, and features of a few centres,

    f(x) = w . [1, x, W k(centres, x)],    where W k(centres, centres) W' = I.

Whitened so, the features' weights are independent a priori. What the features cannot express of the
prior variance at x is k(x, x) - |features|^2: the residual. Its share of k(x, x) is x's novelty.
Whoever owns the weights keeps their Gaussian posterior. There is a fixed number of slots for
centres, so the cost is constant; an empty slot has a zero row and column in W.
"""

from collections.abc import Sequence
from functools import cached_property
from math import sqrt
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from gp_agents.arrays import Records, add_rows, clear, copy, dot, record_type
from gp_agents.bundle import Bundle
from gp_agents.gp import table
from gp_agents.gp.kernels import Kernel
from gp_agents.storage import Storable
from gp_envs.checks import Array, whole
from gp_envs.jit import inner

MAX_SLOTS = 512
_RECENCY_DECAY = 0.995  # a centre that no point comes near loses half its worth in 140 samples
_REPLACEMENT_MARGIN = 3.0  # a point must be worth this many centres, or two would swap for ever
_EMPTY = -1.0  # the worth of a slot that holds no centre
_VARIANCES = record_type("prior", "residual")


class Basis(Bundle):
    """A `SparseGP` as compiled code takes it. All but `work` have a row a function."""

    factors: Records
    rates: Array
    centres: Array
    whiteners: Array
    recency: Array
    kernel_values: Array  # at the point last visited
    variances: Records  # the prior's there, and its residual
    work: Array


class SparseGP(Storable):
    """The bases of several functions, each with its own kernel; the kernels have one structure.

    Attributes:
        centres: (functions, dims, slots).
        whiteners: W' for each function: a row a centre, a column a feature.
        recency: How near to each centre a point has come of late, from 0 to 1.
    """

    saved_settings = ("kernels", "slots")
    saved_state = ("centres", "whiteners", "recency")

    def __init__(self, kernels: Sequence[Kernel], slots: int) -> None:
        self.kernels, self.slots = tuple(kernels), whole("slots", slots, 0, MAX_SLOTS)
        self.dims = kernels[0].dims
        self.centres = np.zeros((len(kernels), self.dims, slots))
        self.whiteners = np.zeros((len(kernels), slots, slots))
        self.recency = np.ones((len(kernels), slots))

    @property
    def terms(self) -> int:
        return 1 + self.dims + self.slots

    @cached_property
    def _tables(self) -> tuple[Records, Array]:
        tables = [kernel.table for kernel in self.kernels]
        return np.array([t.factors for t in tables]), np.array([t.rates for t in tables])

    def basis(self) -> Basis:
        """It shares this object's centres, and has working room of its own."""
        factors, rates = self._tables
        work = table.workspace(factors.shape[1], max(self.slots, 1))
        room = np.zeros_like(self.recency), np.zeros(len(factors), _VARIANCES), work
        return Basis(factors, rates, self.centres, self.whiteners, self.recency, *room)

    def features(self, j: int, points: Array) -> Array:
        """Function j's, a row a point."""
        if not self.slots:
            return np.zeros((len(points), 0))
        return self.kernels[j].matrix(points, self.centres[j].T) @ self.whiteners[j]

    def resized(self, slots: int) -> "SparseGP":
        """A copy with empty slots added, or the last ones dropped."""
        other, kept = SparseGP(self.kernels, slots), min(slots, self.slots)
        other.centres[:, :, :kept] = self.centres[:, :, :kept]
        other.whiteners[:, :kept, :kept] = self.whiteners[:, :kept, :kept]
        other.recency[:, :kept] = self.recency[:, :kept]
        return other

    @classmethod
    def spanning(
        cls, kernels: Sequence[Kernel], points: Array, slots: int, novelty: float
    ) -> "SparseGP":
        """Take as centres, one by one, the points of greatest residual: a pivoted Cholesky factor.

        It stops at `slots`, or once no point has this much novelty.
        """
        gp, most = cls(kernels, slots), 0
        for j, kernel in enumerate(kernels):
            residual = np.concatenate([kernel.matrix(p, p).diagonal() for p in _batches(points)])
            enough, features = novelty * residual.max(), np.zeros((len(points), slots))
            chosen: list[int] = []
            while len(chosen) < slots and residual.max() > enough:
                best = int(residual.argmax())
                missed = kernel.matrix(points[[best]], points)[0] - features @ features[best]
                features[:, len(chosen)] = missed / sqrt(residual[best])
                residual -= features[:, len(chosen)] ** 2
                chosen.append(best)
            used, most = len(chosen), max(most, len(chosen))
            whitener = solve_triangular(features[chosen, :used], np.eye(used), lower=True)
            gp.centres[j, :, :used], gp.whiteners[j, :used, :used] = points[chosen].T, whitener.T
        return gp.resized(most)


def _batches(points: Array, size: int = 32) -> list[Array]:
    return [points[first : first + size] for first in range(0, len(points), size)]


@inner
def kernel_of(basis: Basis, j: int) -> table.Table:
    return table.Table(basis.factors[j], basis.rates[j])


@inner
def visit(basis: Basis, j: int, x: Array) -> None:
    """Evaluate function j's kernel at x, for the calls below."""
    table.evaluate(kernel_of(basis, j), basis.centres[j], x, basis.kernel_values[j], basis.work)


@inner
def features(basis: Basis, j: int, x: Array, out: Array) -> float:
    """Write the features of the point visited, and return its residual."""
    clear(out)
    add_rows(basis.kernel_values[j], basis.whiteners[j], out)
    variances = basis.variances[j]
    variances.prior = table.prior_variance(kernel_of(basis, j), basis.centres[j], x, basis.work)
    variances.residual = max(variances.prior - dot(out, out), 0.0)
    return variances.residual


@inner
def offer(
    basis: Basis, j: int, x: Array, phi: Array, least_residual: float, posterior: Any, blocks: Array
) -> bool:
    """After `features` wrote `phi`, make x a centre if it is worth a slot, and say so.

    A centre's worth is its residual given the others, times its recency. `posterior` is the mean,
    covariance and prior variance of weights, of which those on these features start at `blocks`.
    """
    whitener, recency = basis.whiteners[j], basis.recency[j]
    residual, prior = basis.variances[j].residual, basis.variances[j].prior
    for i in range(len(recency)):
        recency[i] = max(_RECENCY_DECAY * recency[i], min(basis.kernel_values[j, i] / prior, 1.0))
    if residual <= least_residual:
        return False
    slot, worth = _cheapest_slot(whitener, recency)
    if not worth < residual / _REPLACEMENT_MARGIN:
        return False
    if worth != _EMPTY:
        _evict(whitener, slot, phi, posterior, blocks)
        residual = features(basis, j, x, phi)
    # The new feature is the part of the point's kernel that the others miss.
    for i in range(len(recency)):
        whitener[i, slot] = -dot(whitener[i], phi) / sqrt(residual)
    whitener[slot, slot], recency[slot] = 1 / sqrt(residual), 1.0
    for d in range(len(x)):
        basis.centres[j, d, slot] = x[d]
    return True


@inner
def _cheapest_slot(whitener: Array, recency: Array) -> tuple[int, float]:
    """The first empty slot, or else that of the centre of least worth; and that worth."""
    slot, least = 0, np.inf
    for i in range(len(recency)):
        precision = dot(whitener[i], whitener[i])
        worth = recency[i] / precision if precision else _EMPTY
        if worth < least:
            slot, least = i, worth
    return slot, least


@inner
def _reflect(mirror: Array, vector: Array) -> None:
    along = dot(mirror, vector)
    for i in range(len(mirror)):
        vector[i] -= along * mirror[i]


@inner
def _evict(whitener: Array, slot: int, mirror: Array, posterior: Any, blocks: Array) -> None:
    """Empty a slot, and keep the posterior at all the other centres.

    A Householder reflection turns the features so that only the slot's own depends on its centre.
    That one is dropped, and its weight returns to the prior.
    """
    mean, cov, prior = posterior
    copy(whitener[slot], mirror)
    length = sqrt(dot(mirror, mirror))
    mirror[slot] += length if mirror[slot] > 0 else -length
    scale = sqrt(2 / dot(mirror, mirror))
    for i in range(len(mirror)):
        mirror[i] *= scale
    for i in range(len(whitener)):
        _reflect(mirror, whitener[i])
        whitener[i, slot] = 0.0
    clear(whitener[slot])
    for first in blocks:
        _reflect(mirror, mean[first:])
        for i in range(len(cov)):
            _reflect(mirror, cov[i][first:])
        for i in range(len(cov)):
            _reflect(mirror, cov[first:, i])
        index = first + slot
        for i in range(len(cov)):
            cov[index, i] = cov[i, index] = 0.0
        mean[index], cov[index, index] = 0.0, prior[index]
