"""A bank of recursive GPs for y = f(x) + g(x) u, weighted by how well each has predicted.

Each member is a sparse GP whose terms serve f and g alike, with a Kalman filter on their weights.
The members differ in their kernels, so the bank learns the hyperparameters, and each member its
noise, at a cost that does not depend on how much has been seen.
"""

from collections.abc import Sequence
from functools import cached_property
from math import exp
from typing import NamedTuple

import numpy as np

from gp_agents.arrays import Records, add_rows, clear, clipped, copy, dot, record_type
from gp_agents.bundle import Bundle
from gp_agents.gp import affine, change, sparse
from gp_agents.gp.evidence import log_student
from gp_agents.gp.kalman import correct
from gp_agents.gp.kernels import Kernel
from gp_envs.checks import Array, whole
from gp_envs.jit import in_place, inner

MAX_SLOTS, MAX_MEMBERS = 256, 64


class Member(NamedTuple):
    """One hypothesis about the plant.

    Attributes:
        length: Multiplies the lengths of the bank's kernel.
        f_variance: Prior variance of the nonlinear part of f; `g_variance` likewise.
        drift: Variance that the offset, slopes and relative gain take on each step.
        alarm: Accumulated surprise at which the member doubts all that it has learnt.
    """

    length: float
    f_variance: float
    g_variance: float
    drift: float = 0.0
    alarm: float = change.ALARM


MEMBERS = (
    Member(0.8, 0.006, 0.25),  # nearly linear
    Member(0.35, 0.04, 0.05),  # fine detail
    Member(1.0, 0.8, 3.5),  # strongly but smoothly curved
    Member(0.45, 0.15, 0.8, drift=7e-5),  # changing
)
_LEAST_NOVELTY = 1e-4  # that earns a centre: the basis then misses under 1% of a deviation
_MEMORY = 0.99  # of evidence and noise estimates: some 100 samples, so that both can change
_LEAST_EVIDENCE = -30.0  # below the best member's, so that any member can come back
_TAIL_DEGREES = 10.0  # evidence is Student's t, so that one freak sample cannot decide
_ROUNDING = 1e-11  # of the prior variance: outweighs rounding error, however far out x lies
_ATTAINABLE = 0.002**2  # the variance of a model's errors in a region that is new to it, at best
_LEAST_DRIFT = 1e-13  # keeps the covariance positive over a long noise-free hold

LEDGER = record_type(
    "evidence", "noise_count", "least_noise", "surprise", "drift", "alarm", *affine.MOMENT_FIELDS
)


class _Bank(Bundle):
    """Arrays have a row a member. A member's weights are f's, then g's."""

    basis: sparse.Basis
    ledgers: Records
    means: Array
    covs: Array
    priors: Array
    x: Array  # the point focused on
    moments: Records  # the mixture's there
    terms: Array
    crosses: Array  # the covariance of the weights with f, and with g
    blocks: Array  # where the weights of f's features start, and those of g's


@inner
def _focus_member(bank: _Bank, m: int) -> None:
    x, terms, ledger, size = bank.x, bank.terms[m], bank.ledgers[m], bank.terms.shape[1]
    terms[0] = 1.0
    copy(x, terms[1:])
    sparse.visit(bank.basis, m, x)
    residual = sparse.features(bank.basis, m, x, terms[1 + len(x) :])
    with_f, with_g = bank.crosses[m, 0], bank.crosses[m, 1]
    clear(with_f)
    clear(with_g)
    add_rows(terms, bank.covs[m], with_f)
    add_rows(terms, bank.covs[m][size:], with_g)
    ledger.f, ledger.g = dot(terms, bank.means[m]), dot(terms, bank.means[m][size:])
    ledger.c = max(dot(terms, with_f), 0.0) + residual * bank.priors[m, size - 1]
    ledger.mu = max(dot(terms, with_g[size:]), 0.0) + residual * bank.priors[m, 2 * size - 1]
    ledger.nu = 2 * dot(terms, with_g)


@in_place
def _focus(bank: _Bank) -> None:
    """The mixture's moments: the members' mean, plus their disagreement."""
    best, total, mix = -np.inf, 0.0, bank.moments[0]
    for m in range(len(bank.ledgers)):
        _focus_member(bank, m)
        best = max(best, bank.ledgers[m].evidence)
    mix.f = mix.g = mix.mu = mix.nu = mix.c = mix.noise = 0.0
    for member in bank.ledgers:  # a running weighted mean and covariance, as in Welford's method
        member.evidence = max(member.evidence - best, _LEAST_EVIDENCE)
        weight = exp(member.evidence)
        total += weight
        share, f_gap, g_gap = weight / total, member.f - mix.f, member.g - mix.g
        mix.f += share * f_gap
        mix.g += share * g_gap
        mix.mu += share * (member.mu - mix.mu + (1 - share) * g_gap * g_gap)
        mix.nu += share * (member.nu - mix.nu + (1 - share) * 2 * f_gap * g_gap)
        mix.c += share * (member.c - mix.c + (1 - share) * f_gap * f_gap)
        mix.noise += share * (member.noise - mix.noise)


@inner
def _judge(ledger: Records, u: float, y: float) -> bool:
    """Book a member's error: its evidence, noise and surprise. True if that raises its alarm."""
    expected, variance = affine.prediction(ledger, u)
    score = (y - expected) * (y - expected) / variance
    ledger.evidence = _MEMORY * ledger.evidence + log_student(score, variance, _TAIL_DEGREES)

    record = ledger.noise, ledger.noise_count
    noise, ledger.noise_count = change.noise_after(*record, variance, score, _MEMORY)
    ledger.noise = clipped(noise, ledger.least_noise, 1.0)

    ledger.surprise = change.surprise_after(ledger.surprise, score)
    surprise = np.inf if change.runs_away(score, y) else ledger.surprise
    if surprise <= ledger.alarm:
        return False
    if ledger.noise < _ATTAINABLE:  # true only of a hold: kept, it would raise alarms for ever
        ledger.noise = affine.UNKNOWN_NOISE
    ledger.surprise = 0.0
    return True


@inner
def _drift(cov: Array, prior: Array, ledger: Records, dims: int) -> None:
    """Let a member's offset, slopes and gain wander, but no further than their prior allows."""
    gain = len(cov) // 2
    for i in range(len(cov)):
        drift = 0.0
        if i <= dims:
            drift = ledger.drift
        elif i == gain:
            drift = ledger.g * ledger.g * ledger.drift
        if cov[i, i] < prior[i]:
            cov[i, i] += _LEAST_DRIFT + drift


@in_place
def _update(bank: _Bank, u: float, y: float) -> None:
    x, size = bank.x, bank.terms.shape[1]
    for m in range(len(bank.ledgers)):
        ledger, cov, prior, terms = bank.ledgers[m], bank.covs[m], bank.priors[m], bank.terms[m]
        changed = _judge(ledger, u, y)
        if changed:
            for i in range(len(cov)):
                clear(cov[i])
                cov[i, i] = prior[i]
            cov[0, 0], cov[size, size] = affine.widened_prior(y)
        if prior[size - 1] > 0:  # a linear member needs no centres
            phi, posterior = terms[1 + len(x) :], (bank.means[m], cov, prior)
            changed |= sparse.offer(bank.basis, m, x, phi, _LEAST_NOVELTY, posterior, bank.blocks)
        if changed:
            _focus_member(bank, m)

        expected, variance = affine.prediction(ledger, u)
        cross = bank.crosses[m, 0]
        for i in range(len(cross)):
            cross[i] += u * bank.crosses[m, 1, i]
        for i in range(size):
            variance += _ROUNDING * (prior[i] + prior[size + i]) * terms[i] * terms[i]
        correct(bank.means[m], cov, cross, y - expected, variance)
        _drift(cov, prior, ledger, len(x))


class KernelBank(affine.AffineRegressor):
    """The regressor of `BDRGP`, for `dims` regressors scaled to about [-1, 1].

    Args:
        noise: The least noise variance if known, else None.
        persistent: Which regressor is the last value of y.
        slots: Centres a member; by default 12 to 24, more for more regressors.
        kernel: What the members stretch and amplify, as far as it is not fixed.
    """

    saved_settings = ("dims", "noise", "persistent", "slots", "members", "kernel")
    saved_state = ("gp", "ledgers", "means", "covs")

    def __init__(
        self,
        dims: int,
        noise: float | None = None,
        *,
        persistent: int = 0,
        slots: int | None = None,
        members: Sequence[Member] = MEMBERS,
        kernel: Kernel | None = None,
    ) -> None:
        super().__init__(dims, persistent)
        slots = min(8 + 4 * dims, 24) if slots is None else whole("basis_size", slots, 1, MAX_SLOTS)
        count = whole("the number of members", len(members), 1, MAX_MEMBERS)
        kernel = affine.shape_of(kernel, dims)
        self._noise, self._slots, self._members, self._kernel = noise, slots, members, kernel
        lengths, f_variances, g_variances, drifts, alarms = np.array(members, dtype=np.float64).T

        own_variance = kernel.typical_variance
        unit = kernel.divided(own_variance)
        self._gp = sparse.SparseGP([unit.stretched(length) for length in lengths], slots)
        priors = np.zeros((count, 2, self._gp.terms))
        priors[:, :, 0] = affine.OFFSET_VARIANCE, affine.GAIN_VARIANCE
        priors[:, 0, 1 : 1 + dims] = affine.SLOPE_VARIANCE
        priors[:, 0, 1 + dims :] = f_variances[:, None] if kernel.scalable else own_variance
        priors[:, 1, 1 + dims :] = g_variances[:, None]
        self._priors = priors.reshape(count, -1)
        self._covs = self._priors[:, :, None] * np.eye(self._priors.shape[1])
        self._means = np.zeros_like(self._priors)
        self._means[:, 1 + persistent] = 1.0

        self._ledgers = ledgers = np.zeros(count, LEDGER)
        ledgers["noise"], ledgers["least_noise"] = affine.noise_levels(noise)
        ledgers["noise_count"] = 2.0  # the first guess weighs as much as two samples
        ledgers["drift"], ledgers["alarm"] = drifts, alarms
        self._x = np.zeros(dims)

    @cached_property
    def _bank(self) -> _Bank:
        count, size = len(self._ledgers), self._gp.terms
        return _Bank(
            basis=self._gp.basis(),
            ledgers=self._ledgers,
            means=self._means,
            covs=self._covs,
            priors=self._priors,
            x=self._x,
            moments=self.focused,
            terms=np.zeros((count, size)),
            crosses=np.zeros((count, 2, 2 * size)),
            blocks=1 + self.dims + np.array([0, size]),
        )

    @cached_property
    def _focused_on(self) -> bytes:
        """The point that the bank's working room holds; a copy of the bank starts with none."""
        return b""

    def focus(self, x: Array) -> None:
        if (point := x.tobytes()) != self._focused_on:
            self._x[:], self._focused_on = x, point
            _focus(self._bank)

    def update(self, u: float, y: float) -> None:
        if not self._focused_on:
            self.focus(self._x)
        self._focused_on = b""
        _update(self._bank, u, y)

    def kernels(self) -> tuple[Kernel, Kernel]:
        """Those of the member with most evidence."""
        best = int(self._ledgers["evidence"].argmax())
        variances = self._priors[best].reshape(2, -1)[:, -1] / self._kernel.typical_variance
        f, g = (self._gp.kernels[best].amplified(variance) for variance in variances)
        return f, g
