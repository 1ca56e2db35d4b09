"""When a plan's inputs may change, and when its outputs count.

Only a plan's first input is applied, so its far part can be coarse. Holding the input there over
longer and longer blocks keeps the quadratic program small, however long the horizon is.
"""

from typing import Any, NamedTuple

import numpy as np

from gp_agents.arrays import Records
from gp_agents.controllers.cost import MOVE, SAMPLE
from gp_envs.checks import Array, whole
from gp_envs.spec import LoopSpec

MAX_MOVES = 400  # horizon times inputs
_MOST_ROWS = 20  # of a plan: a program with limits then takes a few tenths of a millisecond
_FINE_ROWS = 10  # of a long plan last one sample each, so that its first move is barely affected


def thinned(samples: int) -> Any:
    """Some of the numbers from 0 to `samples`: the first few, then ever fewer, and the last."""
    if samples <= _MOST_ROWS:
        return np.arange(samples + 1)
    coarse = _FINE_ROWS * (samples / _FINE_ROWS) ** np.linspace(0, 1, _MOST_ROWS - _FINE_ROWS + 1)
    return np.unique(np.append(np.arange(_FINE_ROWS), np.rint(coarse).astype(np.int64)))


class Timing(NamedTuple):
    """When each row of a plan begins, its `cost.MOVE`, and the `cost.SAMPLE`s."""

    starts: Any
    moves: Records
    samples: Records

    @classmethod
    def of(cls, starts: Any, efforts: Array, samples: Records, ramps: bool = True) -> "Timing":
        """With `ramps`, a move costs what it would if it were spread over its block."""
        moves = np.ones(len(starts), MOVE)
        moves["after"][1:], moves["held"] = np.diff(starts), efforts
        if ramps:
            moves["share"] /= moves["after"]
        return cls(starts, moves, samples)

    @classmethod
    def every_sample(cls, spec: LoopSpec, horizon: int, tail: int) -> "Timing":
        """`tail` samples count after the horizon too, with the last input held.

        They stop a plan from leaving a non-minimum-phase plant in a state that it cannot sustain.
        """
        horizon = whole("horizon", horizon, 1, MAX_MOVES // spec.n_u)
        return cls.in_blocks(np.arange(horizon + 1), tail)

    @classmethod
    def in_blocks(cls, edges: Any, tail: int, ramps: bool = True) -> "Timing":
        """The same, with the input held from each edge to the next. The last is the horizon."""
        samples = np.ones(edges[-1] + tail, SAMPLE)
        samples["time"] = np.arange(len(samples))
        return cls.of(edges[:-1], np.diff(edges), samples, ramps)

    def rows_at(self, times: Any) -> Any:
        """The row of a plan that holds at each of these samples."""
        return np.searchsorted(self.starts, times, side="right") - 1
