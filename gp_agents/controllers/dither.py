"""Small steps on top of a fallback's input, without which a calm loop would teach nothing."""

import numpy as np

from gp_agents.storage import Storable
from gp_envs.checks import Array

# In half-ranges and samples.
GREATEST = 0.2
_FIRST, _WAIT = 0.04, 32  # it begins this small, once a takeover is complete
_GROWTH = 1.02  # a sample: it doubles in longer than most dead times
_VISIBLE = 0.06  # an error this large is answer enough, and it then shrinks
_HOLDS = (3, 30)  # short holds show the dead time, and long ones the gain


class Dither(Storable):
    """A random square wave for each input, which grows until the outputs answer.

    Attributes:
        greatest: Bounds its size.
    """

    saved_state = ("greatest", "age", "size", "signs", "left")

    def __init__(self, inputs: int) -> None:
        self.greatest, self._signs, self._left = np.full(inputs, GREATEST), *np.zeros((2, inputs))
        self.restart()

    def restart(self) -> None:
        self._age, self._size, self._signs[:] = 0, _FIRST, 0.0

    def level(self, room: float) -> Array:
        """No greater than `room`."""
        return self._signs * np.minimum(min(self._size, room), self.greatest)

    def advance(self, error: float, rng: np.random.Generator) -> None:
        self._age += 1
        if self._age < _WAIT:
            return
        size = self._size * (_GROWTH if error < _VISIBLE else 1 / _GROWTH)
        self._size, self._left = float(np.clip(size, _FIRST, self.greatest.max())), self._left - 1
        for i in np.flatnonzero(self._left <= 0):
            self._signs[i] = -self._signs[i] or rng.choice([-1.0, 1.0])
            self._left[i] = np.exp(rng.uniform(*np.log(_HOLDS)))
