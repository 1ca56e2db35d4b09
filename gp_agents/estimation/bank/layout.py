"""The bank's arrays for compiled code. They end with the hypotheses, so that loops vectorise."""

from typing import Any

from gp_agents.arrays import Records, record_type
from gp_agents.bundle import Bundle
from gp_agents.estimation.bank.responses import TERMS, X
from gp_envs.checks import Array
from gp_envs.jit import inner

LOAD, LEVEL, RISE, WEIGHTS = range(4)  # places in a filter's state; the weights fill the rest
# Rows of a ledger: the hypothesis's probability; its noise variance, and how many samples stand
# behind that; the cumulative sums; its recent alarms; and the mean and variance that it expects.
ODDS, NOISE, COUNT, HIGH, LOW, UNREST, EXPECTED, VARIANCE = range(8)
LEDGER_ROWS = VARIANCE + 1
# The mixture's last prediction, and decaying sums of its squared errors and of their number.
MISFIT = record_type("expected", "squares", "count")


class Filters(Bundle):
    poles: Array
    steps: Array  # the rows of `responses` at each time since a unit step, for each pair
    history: Array  # a ring of those rows: (samples, pairs, inputs then disturbances, ROW)
    clock: Any  # the samples since the restart
    pair: Any
    delays: Any
    pull: Array  # this and `momentum` are `poles` for each hypothesis
    momentum: Array
    prior: Array  # the variances of the weights
    means: Array  # (outputs, states, hypotheses)
    covs: Array  # (outputs, the lower triangle row by row, hypotheses)
    ledgers: Array  # (outputs, rows, hypotheses)
    misfits: Records
    bump: Array  # the variance of the input's unknown step at the restart
    coming: Array  # the measured disturbances, a row a sample from the present on
    shared: Array  # their terms that all hypotheses share: now, and after each of those rows
    leftover: Array  # the variance of the part of their effect that no weights could follow
    terms: Array  # this and the rest are working room
    crosses: Array  # the covariance of each state with the output
    spare: Array


@inner
def place(i: int, j: int) -> int:
    """Of a covariance in the lower triangle."""
    return i * (i + 1) // 2 + j if i >= j else j * (j + 1) // 2 + i


@inner
def row_at(filters: Filters, ago: int) -> int:
    """The place in `history`, whose length is a power of two, of the row from this long ago."""
    return (filters.clock[0] - ago) & (len(filters.history) - 1)


@inner
def input_weights_end(filters: Filters) -> int:
    """The place in a filter's state at which the disturbances' weights begin."""
    return WEIGHTS + len(filters.delays) * TERMS


@inner
def squared_gain(filters: Filters, j: int, h: int) -> float:
    """Its expectation for output j under hypothesis h, summed over the inputs."""
    total = 0.0
    for i in range(WEIGHTS + X, input_weights_end(filters), TERMS):
        total += filters.means[j, i, h] * filters.means[j, i, h] + filters.covs[j, place(i, i), h]
    return total
