"""A bank of recursive GPs for y = f(x) + g(x) u, weighted by how well each has predicted.

In each member f is a constant, a linear part and a squared-exponential part, and g is a constant
and a squared-exponential part, on one self-placing basis. The bank learns the hyperparameters, and
each member its noise, at a cost that does not depend on how much has been seen.
"""

from collections.abc import Sequence
from math import exp, log
from typing import NamedTuple

import numpy as np

from gp_agents.gp import affine, basis
from gp_agents.gp.affine import MU, NOISE, NU, C, F, G
from gp_agents.gp.kalman import correct
from gp_envs.checks import Array, whole
from gp_envs.jit import compiled

MAX_SLOTS = 256


class Member(NamedTuple):
    """One hypothesis about the plant.

    Attributes:
        length: Length scale with one regressor; it grows with the root of their number.
        f_variance: Prior variance of the nonlinear part of f; `g_variance` likewise.
        drift: Variance that the offset, slopes and relative gain take on each step.
        alarm: Accumulated surprise at which the member doubts all that it has learnt.
    """

    length: float
    f_variance: float
    g_variance: float
    drift: float = 0.0
    alarm: float = affine.ALARM


MEMBERS = (
    Member(0.8, 0.006, 0.25),
    Member(0.35, 0.04, 0.05),
    Member(1.0, 0.8, 3.5),
    Member(0.45, 0.15, 0.8, drift=7e-5),
)
_NOVEL = 1e-4  # the least novelty that earns a basis point
_MEMORY = 0.99  # of the evidence for each member, and of its noise estimate

# A member's ledger: its moments at the focus, then these.
_NOVELTY, _EVIDENCE, _NOISE_COUNT, _LEAST_NOISE, _SURPRISE, _DRIFT, _ALARM = range(6, 13)
# A member's vectors, each as long as its weights: f's features, slopes and offset, then g's
# features and constant.
_MEAN, _PRIOR, _FEATURES, _F_CROSS, _G_CROSS, _KERNEL, _RECENCY, _RATES = range(8)


@compiled
def _focus_member(
    x: Array, centres: Array, whitener: Array, vectors: Array, cov: Array, ledger: Array
) -> None:
    slots, size = len(centres), len(cov)
    split = slots + len(x) + 1
    phi = vectors[_FEATURES]
    basis.kernel_values(centres, vectors[_RATES], x, vectors[_KERNEL])
    novelty = basis.whiten(whitener, vectors[_KERNEL], phi)
    for d in range(len(x)):
        phi[slots + d] = x[d]
    for i in range(slots):
        phi[split + i] = phi[i]
    phi[split - 1] = phi[size - 1] = 1.0
    for j in range(size):
        vectors[_F_CROSS, j] = vectors[_G_CROSS, j] = 0.0
    for i in range(size):
        row, weight = (_F_CROSS if i < split else _G_CROSS), phi[i]
        if weight != 0:
            for j in range(size):
                vectors[row, j] += weight * cov[i, j]
    f = g = mu = nu = c = 0.0
    for i in range(split):
        f += phi[i] * vectors[_MEAN, i]
        c += phi[i] * vectors[_F_CROSS, i]
        nu += 2 * phi[i] * vectors[_G_CROSS, i]
    for i in range(split, size):
        g += phi[i] * vectors[_MEAN, i]
        mu += phi[i] * vectors[_G_CROSS, i]
    ledger[F], ledger[G], ledger[NU], ledger[_NOVELTY] = f, g, nu, novelty
    ledger[MU] = max(mu, 0.0) + novelty * vectors[_PRIOR, split]
    ledger[C] = max(c, 0.0) + novelty * vectors[_PRIOR, 0]


@compiled
def _focus(
    x: Array, point: Array, centres: Array, whiteners: Array, vectors: Array, covs: Array,
    ledgers: Array, moments: Array,
) -> None:  # fmt: skip
    """The mixture's moments. The last entry of `point` says whether they are still current."""
    current = point[-1] == 1
    for d in range(len(x)):
        current &= point[d] == x[d]
        point[d] = x[d]
    if current:
        return
    point[-1] = 1
    best = -np.inf
    for m in range(len(ledgers)):
        _focus_member(point[:-1], centres[m], whiteners[m], vectors[m], covs[m], ledgers[m])
        best = max(best, ledgers[m, _EVIDENCE])
    moments[:] = total = 0.0
    for m in range(len(ledgers)):
        ledgers[m, _EVIDENCE] = max(ledgers[m, _EVIDENCE] - best, -30.0)
        weight = exp(ledgers[m, _EVIDENCE])
        total += weight
        share = weight / total
        f_gap, g_gap = ledgers[m, F] - moments[F], ledgers[m, G] - moments[G]
        for i in range(len(moments)):
            moments[i] += share * (ledgers[m, i] - moments[i])
        between = share * (1 - share)  # members that disagree add variance
        moments[MU] += between * g_gap * g_gap
        moments[NU] += between * 2 * f_gap * g_gap
        moments[C] += between * f_gap * f_gap


@compiled
def _place(
    x: Array, centres: Array, whitener: Array, vectors: Array, cov: Array, ledger: Array
) -> None:
    """Make x a centre if it is novel, and worth more than the centre that it would replace."""
    slot = basis.slot_for(whitener, vectors[_RECENCY], vectors[_KERNEL], ledger[_NOVELTY], _NOVEL)
    if slot < 0 or vectors[_PRIOR, 0] == 0:
        return
    if whitener[:, slot].any():
        mirror = basis.evict(whitener, slot)
        for first in (0, len(centres) + len(x) + 1):
            basis.forget(vectors[_MEAN], cov, first, 1, mirror, slot, vectors[_PRIOR, first])
        _focus_member(x, centres, whitener, vectors, cov, ledger)
    basis.admit(centres, whitener, slot, x, vectors[_FEATURES], ledger[_NOVELTY])
    _focus_member(x, centres, whitener, vectors, cov, ledger)


@compiled
def _update(
    u: float, y: float, point: Array, centres: Array, whiteners: Array, all_vectors: Array,
    covs: Array, ledgers: Array,
) -> None:  # fmt: skip
    x, slots, size = point[:-1], centres.shape[1], covs.shape[1]
    point[-1] = 0
    for m in range(len(ledgers)):
        vectors, cov, ledger = all_vectors[m], covs[m], ledgers[m]
        expected, variance = affine.prediction(ledger, u)
        score = (y - expected) ** 2 / variance
        # Student's t, so that one freak sample cannot decide between the members.
        fit = -0.5 * log(variance) - 5.5 * log(1 + score / 10)
        ledger[_EVIDENCE] = _MEMORY * ledger[_EVIDENCE] + fit

        # Recursive maximum likelihood: a sample counts as far as noise explains its variance.
        share = ledger[NOISE] / variance
        ledger[_NOISE_COUNT] = 1 + _MEMORY * (ledger[_NOISE_COUNT] - 1) + share * share
        change = share * (min(score, 9.0) - 1) / (ledger[_NOISE_COUNT] + 1)
        ledger[NOISE] = min(max(ledger[NOISE] * (1 + change), ledger[_LEAST_NOISE]), 1.0)

        ledger[_SURPRISE] = affine.accumulate_surprise(ledger[_SURPRISE], score, y)
        if ledger[_SURPRISE] > ledger[_ALARM]:
            ledger[_SURPRISE] = 0.0
            cov[:] = 0.0
            for i in range(size):
                cov[i, i] = vectors[_PRIOR, i]
            cov[slots + len(x), slots + len(x)], cov[-1, -1] = affine.widened_prior(y)
            _focus_member(x, centres[m], whiteners[m], vectors, cov, ledger)
        _place(x, centres[m], whiteners[m], vectors, cov, ledger)

        expected, variance = affine.prediction(ledger, u)
        cross, prior = vectors[_F_CROSS], 0.0
        for i in range(size):
            cross[i] += u * vectors[_G_CROSS, i]
            prior += vectors[_PRIOR, i] * vectors[_FEATURES, i] ** 2
        # The second term outweighs rounding error, however far out x lies.
        correct(vectors[_MEAN], cov, cross, y - expected, variance + 1e-11 * prior)
        for i in range(size):
            drift = 1e-13
            if i == size - 1:
                drift += ledger[_DRIFT] * ledger[G] ** 2
            elif slots <= i <= slots + len(x):
                drift += ledger[_DRIFT]
            if cov[i, i] < vectors[_PRIOR, i]:
                cov[i, i] += drift


class KernelBank(affine.AffineRegressor):
    """The regressor of `BDRGP`, for `dims` regressors scaled to about [-1, 1].

    Args:
        noise: The least noise variance if known, else None.
        persistent: Which regressor is the last value of y.
        slots: Basis points a member; by default 12 to 24, more for more regressors.
    """

    def __init__(
        self,
        dims: int,
        noise: float | None = None,
        *,
        persistent: int = 0,
        slots: int | None = None,
        members: Sequence[Member] = MEMBERS,
    ) -> None:
        super().__init__()
        slots = min(8 + 4 * dims, 24) if slots is None else whole("basis_size", slots, 1, MAX_SLOTS)
        length, f_variance, g_variance, drift, alarm = np.array(members, dtype=np.float64).T
        count, split, size = len(members), slots + dims + 1, 2 * slots + dims + 2
        self._point = np.zeros(dims + 1)
        self._centres = np.zeros((count, slots, dims))
        self._whiteners = np.zeros((count, slots, slots))
        self._vectors = np.zeros((count, 8, size))
        self._vectors[:, _RATES] = 1 / (dims * length[:, None] ** 2)
        prior = self._vectors[:, _PRIOR]
        prior[:, :slots], prior[:, split:] = f_variance[:, None], g_variance[:, None]
        prior[:, slots:split] = affine.SLOPE_VARIANCE
        prior[:, split - 1], prior[:, -1] = affine.OFFSET_VARIANCE, affine.GAIN_VARIANCE
        self._vectors[:, _MEAN, slots + persistent] = 1.0
        self._covs = prior[:, :, None] * np.eye(size)
        self._ledgers = ledgers = np.zeros((count, 13))
        ledgers[:, _LEAST_NOISE] = least = max(noise or 0.0, affine.LEAST_NOISE)
        ledgers[:, NOISE] = affine.UNKNOWN_NOISE if noise is None else least
        ledgers[:, _NOISE_COUNT], ledgers[:, _DRIFT], ledgers[:, _ALARM] = 2.0, drift, alarm

    def focus(self, x: Array) -> None:
        _focus(
            x, self._point, self._centres, self._whiteners, self._vectors, self._covs,
            self._ledgers, self.moments,
        )  # fmt: skip

    def update(self, u: float, y: float) -> None:
        _update(
            u, y, self._point, self._centres, self._whiteners, self._vectors, self._covs,
            self._ledgers,
        )  # fmt: skip
