"""An exact Kalman filter for each hypothesis and output, all stepped together.

A filter's state is a load, the level and rise with which that load shows through the poles, and
the weights of the terms of `responses`:

    y = level + weights . terms + noise
"""

from math import isnan

from gp_agents.arrays import Records, add_multiple, add_product, copy, dot
from gp_agents.estimation.bank import judging
from gp_agents.estimation.bank.layout import (
    EXPECTED,
    LEVEL,
    LOAD,
    NOISE,
    ODDS,
    RISE,
    VARIANCE,
    WEIGHTS,
    Filters,
    place,
    row_at,
    squared_gain,
)
from gp_agents.estimation.bank.responses import OWN_TERMS, TERMS, X, respond
from gp_envs.checks import Array
from gp_envs.jit import in_place, inner

# The share of its prior variance that the load and each weight gain in a sample. Alarms deal with
# real changes; this keeps the covariance positive over a long hold.
_DRIFT = 1e-9


@inner
def _pass_load(filters: Filters, load: Array, level: Array, rise: Array) -> None:
    """Apply the state's transition F to the three entries that it involves."""
    pull, momentum = filters.pull, filters.momentum
    for h in range(len(load)):
        change = pull[h] * (load[h] - level[h]) + momentum[h] * rise[h]
        level[h], rise[h] = level[h] + change, change


@inner
def _step_on(filters: Filters, j: int) -> None:
    """mean <- F mean, and P <- F P F' + Q."""
    mean, cov, spare = filters.means[j], filters.covs[j], filters.crosses[j]
    _pass_load(filters, mean[LOAD], mean[LEVEL], mean[RISE])
    for i in range(WEIGHTS, len(mean)):
        _pass_load(filters, cov[place(i, LOAD)], cov[place(i, LEVEL)], cov[place(i, RISE)])
        add_multiple(_DRIFT, filters.prior[i - WEIGHTS], cov[place(i, i)])

    # The corner, with l, z and r for load, level and rise: F on its columns, then on its rows.
    ll, zl, zz, rl, rz, rr = cov[0], cov[1], cov[2], cov[3], cov[4], cov[5]
    lz, lr, zr = spare[0], spare[1], spare[2]
    copy(zl, lz)
    copy(rl, lr)
    copy(rz, zr)
    _pass_load(filters, ll, zl, rl)
    _pass_load(filters, lz, zz, rz)
    _pass_load(filters, lr, zr, rr)
    _pass_load(filters, zl, zz, zr)
    _pass_load(filters, rl, rz, rr)
    add_multiple(_DRIFT, filters.prior[X], ll)


@inner
def _expect(filters: Filters, j: int, mixture: Records) -> None:
    mean, cov, cross, terms = filters.means[j], filters.covs[j], filters.crosses[j], filters.terms
    ledger, spread = filters.ledgers[j], filters.spare
    expected, variance = ledger[EXPECTED], ledger[VARIANCE]
    for i in range(len(mean)):
        copy(cov[place(i, LEVEL)], cross[i])
        for w in range(len(terms)):
            add_product(cov[place(i, WEIGHTS + w)], terms[w], cross[i])
    copy(mean[LEVEL], expected)
    copy(cross[LEVEL], variance)
    for w in range(len(terms)):
        add_product(mean[WEIGHTS + w], terms[w], expected)
        add_product(cross[WEIGHTS + w], terms[w], variance)
    centre = dot(ledger[ODDS], expected)
    for h in range(len(variance)):
        variance[h] = max(variance[h], 0.0) + ledger[NOISE, h] + filters.leftover[0]
        spread[h] = variance[h] + (expected[h] - centre) * (expected[h] - centre)
    mixture.mean, mixture.variance = centre, dot(ledger[ODDS], spread)
    filters.misfits[j].expected = centre


@inner
def _gather_terms(filters: Filters) -> None:
    """A disturbance's own terms have the first input's dead time."""
    terms, inputs = filters.terms, len(filters.delays)
    for i in range(inputs):
        for h in range(len(filters.pair)):
            row = filters.history[row_at(filters, filters.delays[i, h]), filters.pair[h], i]
            for term in range(TERMS):
                terms[i * TERMS + term, h] = row[term]
    w = inputs * TERMS
    for i in range(inputs, filters.history.shape[2]):
        for term in OWN_TERMS:
            for h in range(len(filters.pair)):
                ago = row_at(filters, filters.delays[0, h])
                terms[w, h] = filters.history[ago, filters.pair[h], i, term]
            w += 1
    for s in range(filters.shared.shape[1]):
        for h in range(len(filters.pair)):
            terms[w + s, h] = filters.shared[0, s]


@in_place
def gather_terms(filters: Filters) -> None:
    _gather_terms(filters)


@in_place
def predict(filters: Filters, u: Array, expected: Records) -> None:
    """Step on under the inputs u, and write the mixture's mean and variance of each output.

    The last of u are the disturbances. With nowhere to write them, only the responses move on.
    """
    filters.clock[0] += 1
    before, after = filters.history[row_at(filters, 1)], filters.history[row_at(filters, 0)]
    for i in range(len(u)):
        for p in range(len(filters.poles)):
            respond(filters.poles[p], before[p, i], u[i], after[p, i])
    if len(expected):
        _gather_terms(filters)
    for j in range(len(expected)):
        for h in range(len(filters.pair) if filters.clock[0] <= len(filters.history) else 0):
            if filters.clock[0] == filters.delays[0, h] + 1:  # the unknown first step arrives
                filters.covs[j, place(LOAD, LOAD), h] += filters.bump[0] * squared_gain(
                    filters, j, h
                )
        _step_on(filters, j)
        _expect(filters, j, expected[j])


@in_place
def correct(filters: Filters, measured: Array, learn: bool) -> None:
    """Take in the outputs that are not NaN. Unless it may `learn`, only the loads are moved."""
    for j in range(len(measured)):
        y, mean, cov, cross = measured[j], filters.means[j], filters.covs[j], filters.crosses[j]
        if isnan(y):
            continue
        judging.watch_the_load(filters, j, y, learn)
        if learn:
            judging.weigh(filters, j, y)
        # These rows of the ledger have served, and now hold minus the error and the precision.
        misses, precisions = filters.ledgers[j, EXPECTED], filters.ledgers[j, VARIANCE]
        for h in range(len(misses)):
            misses[h], precisions[h] = misses[h] - y, -1 / precisions[h]
        gains = filters.spare
        for a in range(len(mean) if learn else WEIGHTS):
            for h in range(len(gains)):
                gains[h] = cross[a, h] * precisions[h]
            add_product(gains, misses, mean[a])
            for b in range(a, len(mean)):
                add_product(gains, cross[b], cov[place(a, b)])
