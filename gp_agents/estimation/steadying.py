"""Where each measured disturbance is, beneath its sensor's noise.

With no forecast, the present value is taken to last, so all of its noise would be fed forward as if
it were a step. A level follows the readings slowly while they stay within the noise, and at once
when they leave it. The noise is read from how far readings double back, which steps and ramps never
do. So the level of a clean signal is the signal itself.
"""

import numpy as np

from gp_agents.storage import Storable
from gp_envs.checks import Array

_PACE = 0.2  # the share of a gap that the level closes in a sample; it leaves a third of the noise
_REAL = 6.0  # times the mean reversal, which is about 3.5 deviations of white noise
_MEMORY = 50  # samples over which that is averaged


class Steadied(Storable):
    saved_state = ("level", "last", "change", "reversal", "count")

    def __init__(self, n_d: int) -> None:
        self._level, self._last, self._change, self._reversal = np.zeros((4, n_d))
        self._count = 0

    def restart(self, d: Array) -> None:
        self._level, self._last, self._change = d.copy(), d.copy(), np.zeros(len(d))

    def level_at(self, d: Array) -> Array:
        """If d is the next reading."""
        return np.where(self.jump_to(d), d, self._level + _PACE * (d - self._level))

    def jump_to(self, d: Array) -> Array:
        """How far it is from the level, or zero if that may be noise."""
        gap = d - self._level
        return gap * (np.abs(gap) > _REAL * self._reversal)

    def follow(self, d: Array) -> None:
        change, self._count = d - self._last, min(max(self._count, 0) + 1, _MEMORY)
        reversal = np.minimum(np.abs(change), np.abs(self._change)) * (change * self._change < 0)
        self._level, self._last, self._change = self.level_at(d), d.copy(), change
        self._reversal = self._reversal + (reversal - self._reversal) / self._count
