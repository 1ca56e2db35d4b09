"""What a hypothesis weighs to explain a measured disturbance's effect.

Its path to an output has a lag and a dead time of its own, and a hypothesis for each would multiply
the bank. So every hypothesis gets a few more linear weights, on two kinds of term:

    G d, D G G d     its own poles and dead time: a disturbance that acts much as the input does
    S_i d            shapes shared by all, which add up to any other path

The shapes are the principal components of the grid's step responses. Independent weights on them
are then the best short form of the prior that the grid puts on an input's path. Every weight starts
at zero, so a disturbance moves the input only once it has been seen to move an output.

A few smooth shapes cannot turn a sharp corner. Left at that, the quiet of a dead time would prove
to the filters that nothing will follow. So what the dropped shapes might add after a jump counts as
noise.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gp_agents.estimation.bank import responses
from gp_agents.estimation.bank.grid import Grid, grid_for
from gp_agents.estimation.bank.responses import OWN_TERMS, X
from gp_agents.estimation.steadying import Steadied
from gp_agents.storage import Storable
from gp_envs.checks import Array

_SETTLED = 256  # samples, after which a shape stays where it is: three of the longest lags
_EARLY = 8.0  # a shape's error counts by 1 / (samples + this), as feedback mends the late ones
# Shapes for one disturbance, and for all together: a step's time grows with the square of those.
_MOST_SHAPES, _ALL_SHAPES, _LEAST_SHAPES = 7, 12, 2
# Its deviation, in half-ranges. An input must be able to outweigh a disturbance, and with a wider
# prior an irrelevant one moves the input for longer.
_GAIN = 0.25
_FINEST = 32  # shapes, which follow any corner
# The dropped ones count at a gain of one, times the samples for which their error lasts. That fades
# over the time in which most corners come, or it would slow the learning of the rest.
_LEFTOVER, _CORNER = 3.0, 10.0


def _shapes_each(n_d: int) -> int:
    return min(max(_ALL_SHAPES // n_d, _LEAST_SHAPES), _MOST_SHAPES) if n_d else 0


def terms_for(n_d: int) -> int:
    """How many weights these disturbances add to a filter."""
    return n_d * (len(OWN_TERMS) + _shapes_each(n_d))


@cache
def _shapes() -> Array:
    """Their responses to a step, a column each."""
    grid, times = grid_for(1), np.arange(_SETTLED)
    rows = np.zeros((len(grid.poles), _SETTLED + 1, responses.ROW))
    responses.fill_steps(grid.poles, rows)
    steps = rows[grid.pair[:, None], np.maximum(times + 1 - grid.delays.T, 0), X]
    emphasis = (times + _EARLY) ** -0.5
    weighted = np.sqrt(grid.odds)[:, None] * steps * emphasis
    variances, directions = np.linalg.eigh(weighted.T @ weighted)
    largest = np.argsort(-variances)[:_FINEST]
    shapes = directions[:, largest] * np.sqrt(variances[largest]) / emphasis[:, None]
    shapes *= np.sign(shapes[0])  # so that a saved weight means the same on any machine
    return shapes


class SharedTerms(Storable):
    """Each disturbance through each shape, in that order."""

    saved_state = ("past", "jumps", "steadied")

    def __init__(self, n_d: int) -> None:
        each = _shapes_each(n_d)
        kept, dropped = np.split(_shapes() if n_d else np.zeros((_SETTLED, 0)), [each], axis=1)
        # Like the past that they multiply, these end with the newest sample.
        self._impulses = np.diff(kept, axis=0, prepend=0.0)[::-1].copy()
        fading = np.exp(-np.arange(_SETTLED) / _CORNER)
        self._dropped = (fading[:, None] * dropped)[::-1].copy()
        self._past, self._jumps = np.zeros((2, n_d, _SETTLED))
        self._steadied, self.count = Steadied(n_d), n_d * each

    def prior(self, grid: Grid) -> Array:
        """The variances of all the disturbances' weights: of the own terms, then of these."""
        own = np.tile(grid.prior[list(OWN_TERMS)], (len(self._past), 1))
        return _GAIN**2 * np.vstack([own, np.ones((self.count, len(grid.pair)))])

    def rest_under(self, d: Array) -> None:
        self._past[:], self._jumps[:] = d[:, None], 0.0
        self._steadied.restart(d)

    def follow(self, d: Array) -> None:
        for rows, newest in (self._past, d), (self._jumps, self._steadied.jump_to(d)):
            rows[:, :-1], rows[:, -1] = rows[:, 1:], newest
        self._steadied.follow(d)

    def now(self) -> Array:
        return (self._past @ self._impulses).ravel()

    def leftover(self) -> float:
        """The variance that the shapes which were dropped would add to an output."""
        return _LEFTOVER * float(np.sum((self._jumps @ self._dropped) ** 2))

    def at_rest(self, d: Array) -> Array:
        return np.outer(d, self._impulses.sum(axis=0)).ravel()

    def ahead(self, coming: Array) -> Array:
        """A row for now, and one for after each row of `coming`."""
        windows = sliding_window_view(np.hstack([self._past, coming.T]), _SETTLED, axis=1)
        return np.hstack(list(np.ascontiguousarray(windows) @ self._impulses))
