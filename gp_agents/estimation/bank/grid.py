"""The hypotheses: a pair of poles, and a dead time for each input. Times are in samples.

Neighbours lie close enough for the terms of `responses` to span the gap between them.
"""

from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from gp_agents.estimation.bank import responses
from gp_envs.checks import Array

_SLOW_LAGS = (0.3, 1.0, 2.0, 4.0, 7.0, 12.0, 20.0, 40.0, 80.0, 400.0)  # the last is an integrator
_FAST_LAGS = (0.01, 1.5, 4.0, 9.0, 20.0)  # the first is none
_RADIAN_TIMES, _DAMPINGS = (1.5, 2.5, 4.0, 6.5, 10.0, 16.0), (0.2, 0.55)  # of a resonance
_DELAYS = (0, 1, 2, 3, 5, 7, 9, 11, 13, 15, 17, 19, 22, 25, 28, 32, 36, 41)
_DELAYS_OF_SEVERAL = (0, 2, 4, 7, 12, 20)  # for several inputs, whose combinations multiply
_MOST_HYPOTHESES = 1800  # bounds the time of a step
_SMOOTH = 4.0  # a response with two lags this long has no corner, so every second delay will do

# The prior, for an input and an output that span [-1, 1]. Ranges are chosen so that the one about
# covers the other, which gives the gain a deviation of one.
_SEEN_WITHIN = 20.0  # but a slower plant's range is what it crosses in about this time
_SHIFT, _ZERO = 1.0, 0.07  # deviation of the delay, and of a zero as a share of the lags
_POLE_ERROR = 0.3  # relative: half the way to a neighbour
_CURVE = 0.2  # of the gain
_RESONANCE_ODDS = 0.3  # most loops have none
_USUAL_DELAY = 6.0  # halves the odds, which makes up for the many long delays in the list


class Grid(NamedTuple):
    """`poles` has a row a pair, as `responses.rise` takes it; the rest end with a hypothesis."""

    poles: Array
    pair: Any
    delays: Any  # (inputs, hypotheses)
    prior: Array  # (terms of all inputs, hypotheses): the variances of the weights
    odds: Array


def first_delays(grid: Grid, known: int, delays: Any) -> Any:
    """From what each input's hypotheses must count to span its dead time; None if none will do.

    They count from the `known` dead time if that is near enough, and otherwise have the input's own
    in their middle. But all inputs must act soon enough for one plan to see their effects.
    """
    steps, delays = np.unique(grid.delays), np.array(delays)
    firsts = np.where(delays - known <= steps[-1], known, delays - steps[len(steps) // 2])
    return firsts if delays.max() - firsts.min() <= _DELAYS[-1] else None


def _lag_pairs() -> Any:
    """A row a pair of time constants, which are complex for a resonance."""
    real = [(slow, fast) for slow, fast in product(_SLOW_LAGS, _FAST_LAGS) if fast <= slow]
    turns = np.exp(1j * np.arccos(_DAMPINGS))
    resonant = [(time * turn, time / turn) for time, turn in product(_RADIAN_TIMES, turns)]
    return np.vstack([real, resonant])


def _deviations(lags: Any) -> Array:
    """Of each term's weight, a column a pair."""
    slow, fast = np.abs(lags).T
    total, both = lags.sum(axis=1).real, lags.prod(axis=1).real
    seen = np.minimum(slow, _SEEN_WITHIN)
    shift = _SHIFT + _ZERO * (seen + fast)
    shares = np.ones((responses.TERMS, len(lags)))
    shares[responses.DX], shares[responses.DDX] = shift, shift**2 / 2
    shares[responses.DW] = _POLE_ERROR * total
    shares[responses.DDW] = _POLE_ERROR * (both + total / 2)  # sampling adds half a sample's lag
    shares[[responses.SQUARE, responses.CUBE]] = _CURVE
    return shares * slow / seen


def _delay_sets(inputs: int, pairs: int) -> Any:
    """Every combination of delays, from a list that is thinned until they are few enough."""
    delays: Any = _DELAYS if inputs == 1 else _DELAYS_OF_SEVERAL
    while pairs * len(delays) ** inputs > _MOST_HYPOTHESES:
        delays = delays[:-1:2]
    return np.array(list(product(delays, repeat=inputs)))


@cache
def grid_for(inputs: int) -> Grid:
    lags = _lag_pairs()
    roots = np.exp(-1 / lags)
    poles = np.column_stack([(1 - roots).prod(axis=1).real, roots.prod(axis=1).real])
    sets = _delay_sets(inputs, len(lags))
    strides = np.where((np.abs(lags[:, 1]) >= _SMOOTH) & (inputs == 1), 2, 1)
    pair = np.concatenate([np.full(len(sets[::stride]), p) for p, stride in enumerate(strides)])
    delays = np.concatenate([sets[::stride] for stride in strides]).T.copy()
    odds = (strides * np.where(lags[:, 0].imag, _RESONANCE_ODDS, 1.0))[pair]
    odds /= (1 + delays / _USUAL_DELAY).prod(axis=0)
    prior = np.tile(_deviations(lags)[:, pair] ** 2, (inputs, 1)).copy()
    return Grid(poles, pair, delays, prior, odds / odds.sum())
