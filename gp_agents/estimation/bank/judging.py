"""What a sample says about each hypothesis: its evidence, its noise, and whether a load jumped."""

from math import sqrt

from gp_agents.arrays import clipped
from gp_agents.estimation.bank.layout import (
    COUNT,
    EXPECTED,
    HIGH,
    LOW,
    NOISE,
    ODDS,
    RISE,
    UNREST,
    VARIANCE,
    WEIGHTS,
    Filters,
    place,
    squared_gain,
)
from gp_agents.estimation.bank.responses import DX, X
from gp_agents.gp import change
from gp_envs.jit import inner

LEAST_NOISE = 0.002**2  # the grid is no finer than this, however good the sensor
TAIL = 7.0  # evidence is Student's t, so one freak sample cannot decide; 7 needs no logarithm
_LEAST_ODDS = 1e-16  # so that any hypothesis can come back
_NOISE_MEMORY, _MISFIT_MEMORY = 0.995, 0.99  # some hundreds of samples, so that both can change

# The cumulative sums, in deviations. A false alarm comes every thousand samples, and costs little.
_ALLOWANCE, _ALARM = 1.0, 3.0
_JUMP = 0.1  # of the gain: the deviation of a load's jump
_ONSETS = 7  # it may have begun to show this many samples before the alarm
_JUMP_ODDS = 0.02  # a hypothesis pays this for each jump that it needs
_SUDDEN = 0.15  # half-ranges; what an error exceeds this by is a step of the output itself
# Alarms that recur mean that the plant has changed. Each gives the weights back this share of their
# prior variance, times this growth for each one in about the last 50 samples.
_DOUBT, _DOUBT_GROWTH, _UNREST_MEMORY = 1e-4, 6.0, 0.98


@inner
def _allow_for_a_jump(filters: Filters, j: int, h: int, error: float) -> None:
    """Add the variance of each way in which the load, its level and its rise may have moved."""
    cov, cross = filters.covs[j, :, h], filters.crosses[j, :, h]
    for ago in range(_ONSETS + 1):
        row = filters.steps[filters.pair[h], ago]
        shape, size = (1.0, row[X], row[DX]), _JUMP * _JUMP * squared_gain(filters, j, h) / _ONSETS
        if ago == 0:  # a step of the output moves the level at once
            shape, size = (1.0, 1.0, 0.0), max(error * error - _SUDDEN * _SUDDEN, 0.0)
        for a in range(WEIGHTS):
            cross[a] += size * shape[a] * shape[1]
            for b in range(a + 1):
                cov[place(a, b)] += size * shape[a] * shape[b]
        filters.ledgers[j, VARIANCE, h] += size * shape[1] * shape[1]


@inner
def _doubt_the_weights(filters: Filters, j: int, h: int) -> None:
    """Their change leaves the output where it is: the load and its level take up the difference."""
    cov = filters.covs[j, :, h]
    share = min(_DOUBT * _DOUBT_GROWTH ** filters.ledgers[j, UNREST, h], 1.0)
    for w in range(len(filters.terms)):
        own, term = place(WEIGHTS + w, WEIGHTS + w), filters.terms[w, h]
        added = share * max(filters.prior[w, h] - cov[own], 0.0)
        cov[own] += added
        for a in range(RISE):
            cov[place(WEIGHTS + w, a)] -= added * term
            for b in range(a + 1):
                cov[place(a, b)] += added * term * term


@inner
def watch_the_load(filters: Filters, j: int, y: float, learn: bool) -> None:
    """Sum the errors of either sign, and raise the alarm of each filter whose sum is too great."""
    ledger, errors = filters.ledgers[j], filters.spare
    expected, variance, high, low = ledger[EXPECTED], ledger[VARIANCE], ledger[HIGH], ledger[LOW]
    for h in range(len(errors)):
        errors[h] = (y - expected[h]) / sqrt(variance[h])
    for h in range(len(errors)):
        high[h] = max(high[h] + errors[h] - _ALLOWANCE, 0.0)
        low[h] = max(low[h] - errors[h] - _ALLOWANCE, 0.0)
        ledger[UNREST, h] *= _UNREST_MEMORY
    for h in range(len(errors)):
        if max(high[h], low[h]) > _ALARM:
            high[h] = low[h] = 0.0
            _allow_for_a_jump(filters, j, h, y - expected[h])
            if learn:
                _doubt_the_weights(filters, j, h)
                ledger[ODDS, h] *= _JUMP_ODDS
                ledger[UNREST, h] += 1.0


@inner
def weigh(filters: Filters, j: int, y: float) -> None:
    """Bayes' rule for the odds, and each filter's estimate of the noise."""
    ledger, scores, misfit = filters.ledgers[j], filters.spare, filters.misfits[j]
    odds, variance, noise, count = ledger[ODDS], ledger[VARIANCE], ledger[NOISE], ledger[COUNT]
    misfit.squares = _MISFIT_MEMORY * misfit.squares + (y - misfit.expected) * (y - misfit.expected)
    misfit.count = _MISFIT_MEMORY * misfit.count + 1
    for h in range(len(odds)):
        scores[h] = (y - ledger[EXPECTED, h]) * (y - ledger[EXPECTED, h]) / variance[h]
    for h in range(len(odds)):
        squared = (1 + scores[h] / TAIL) * (1 + scores[h] / TAIL)
        odds[h] /= squared * squared * sqrt(variance[h])
    for h in range(len(odds)):
        level, count[h] = change.noise_after(
            noise[h], count[h], variance[h], scores[h], _NOISE_MEMORY
        )
        noise[h] = clipped(level, LEAST_NOISE, 1.0)
    total = 1e-300
    for h in range(len(odds)):
        total += odds[h]
    for h in range(len(odds)):
        odds[h] = max(odds[h] / total, _LEAST_ODDS)
