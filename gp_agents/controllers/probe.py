"""The step with which a controller finds out which way an input acts."""

import numpy as np

from gp_agents.storage import Storable
from gp_envs.checks import Array

# In half-ranges. The probe is the step that would remove the error if the gain were one.
_LEAST, _GREATEST = 0.1, 0.4
_SAFE_GAIN = 5.0  # near an output limit, it would not reach the limit under this gain
_FINEST = 0.005  # even at a limit, it must start somewhere
_DOUBLING = 40.0  # samples: longer than most dead times
_TURN = 160  # samples, after which it tries the other way
# A drifting load looks like the answer to a step that grows smoothly. So a probe may instead turn
# sharply after this many samples, and grow by its first size each time.
_SWING = 20
_STAGGER = 8  # samples between the steps of several inputs, which tells their effects apart


def room_to_move(limits: Array | None, y: Array) -> float:
    """The largest move of an input that should leave these outputs within their limits."""
    if limits is None:
        return np.inf
    return max(np.minimum(y - limits[0], limits[1] - y).min() / _SAFE_GAIN, 0.0)


def step_size(error: float, margin: float) -> float:
    """For an output that is this `margin` from its nearest limit."""
    return float(min(np.clip(abs(error), _LEAST, _GREATEST), max(margin / _SAFE_GAIN, _FINEST)))


class Probe(Storable):
    """A step that grows until something answers. All is in the spec's scale.

    Attributes:
        age: Samples since it began; negative if there is none.
    """

    saved_state = ("age", "base", "step")

    def __init__(self, inputs: int) -> None:
        self.age, self._base, self._step = -1, np.zeros(inputs), np.zeros(inputs)

    def begin(self, last: Array, step: float) -> None:
        """From the `last` input, and the other way for one that has no room."""
        self.age, self._base = 0, last.copy()
        self._step = np.where(np.abs(last + step) > 1, -step, step)

    def level(self, swings: bool) -> Array:
        ages = self.age - _STAGGER * np.arange(len(self._base))
        turns = ages // (_SWING if swings else _TURN)
        sizes = 1 + (turns if swings else (ages / _DOUBLING) ** 2)
        growth = np.where(ages < 0, 0.0, sizes) * (-1.0) ** turns
        return np.clip(self._base + growth * self._step, -1.0, 1.0)
