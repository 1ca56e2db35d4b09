"""What a hypothesis weighs to explain a measured disturbance's effect.

Its path to an output has a lag and a dead time of its own, and a hypothesis for each would multiply
the bank. So every hypothesis gets a few more linear weights, on two kinds of term:

    G d, D G G d     its own poles and dead time: a disturbance that acts much as the input does
    S_i d            shapes shared by all, which add up to any other path

The shapes are the principal components of the grid's step responses. Independent weights on them
are then the best short form of the prior that the grid puts on an input's path. Every weight starts
at zero, so a disturbance moves the input only once it has been seen to move an output.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gp_agents.estimation.bank import responses
from gp_agents.estimation.bank.grid import Grid, grid_for
from gp_agents.estimation.bank.responses import OWN_TERMS, X
from gp_agents.storage import Storable
from gp_envs.checks import Array

_SETTLED = 256  # samples, after which a shape stays where it is: three of the longest lags
_EARLY = 8.0  # a shape's error counts by 1 / (samples + this), as feedback mends the late ones
# Shapes for one disturbance, and for all together: a step's time grows with the square of those.
_MOST_SHAPES, _ALL_SHAPES, _LEAST_SHAPES = 7, 12, 2
# Its deviation, in half-ranges. An input must be able to outweigh a disturbance, and with a wider
# prior an irrelevant one moves the input for longer.
_GAIN = 0.2
_FINEST, _LEFTOVER = 32, 1.0


def _shapes_each(n_d: int) -> int:
    return min(max(_ALL_SHAPES // n_d, _LEAST_SHAPES), _MOST_SHAPES) if n_d else 0


def terms_for(n_d: int) -> int:
    """How many weights these disturbances add to a filter."""
    return n_d * (len(OWN_TERMS) + _shapes_each(n_d))


@cache
def _shapes(count: int) -> Array:
    """Their impulse responses, a column each, to multiply past values that end with the newest."""
    grid, times = grid_for(1), np.arange(_SETTLED)
    rows = np.zeros((len(grid.poles), _SETTLED + 1, responses.ROW))
    responses.fill_steps(grid.poles, rows)
    steps = rows[grid.pair[:, None], np.maximum(times + 1 - grid.delays.T, 0), X]
    emphasis = (times + _EARLY) ** -0.5
    weighted = np.sqrt(grid.odds)[:, None] * steps * emphasis
    variances, directions = np.linalg.eigh(weighted.T @ weighted)
    shapes = directions[:, ::-1][:, :count] * np.sqrt(variances[::-1][:count]) / emphasis[:, None]
    shapes *= np.sign(shapes[0])  # so that a saved weight means the same on any machine
    return np.diff(shapes, axis=0, prepend=0.0)[::-1].copy()


class SharedTerms(Storable):
    """Each disturbance through each shape, in that order."""

    saved_state = ("past",)

    def __init__(self, n_d: int) -> None:
        each = _shapes_each(n_d)
        self._impulses = _shapes(each) if n_d else np.zeros((_SETTLED, 0))
        self._dropped = _shapes(_FINEST)[:, each:].copy() if n_d else self._impulses
        self._past, self.count = np.zeros((n_d, _SETTLED)), n_d * each

    def prior(self, grid: Grid) -> Array:
        """The variances of all the disturbances' weights: of the own terms, then of these."""
        own = np.tile(grid.prior[list(OWN_TERMS)], (len(self._past), 1))
        return _GAIN**2 * np.vstack([own, np.ones((self.count, len(grid.pair)))])

    def rest_under(self, d: Array) -> None:
        self._past[:] = d[:, None]

    def follow(self, d: Array) -> None:
        self._past[:, :-1], self._past[:, -1] = self._past[:, 1:], d

    def now(self) -> Array:
        return (self._past @ self._impulses).ravel()

    def leftover(self) -> float:
        """The variance that the shapes which were dropped would add to an output."""
        return _LEFTOVER * float(np.sum(((self._past - self._past[:, -1:]) @ self._dropped) ** 2))

    def at_rest(self, d: Array) -> Array:
        return np.outer(d, self._impulses.sum(axis=0)).ravel()

    def ahead(self, coming: Array) -> Array:
        """A row for now, and one for after each row of `coming`."""
        windows = sliding_window_view(np.hstack([self._past, coming.T]), _SETTLED, axis=1)
        return np.hstack(list(np.ascontiguousarray(windows) @ self._impulses))
