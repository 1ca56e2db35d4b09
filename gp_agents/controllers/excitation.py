"""Random inputs, from which a first model can be fitted."""

from typing import Any

import numpy as np

from gp_agents.scale import scaled
from gp_agents.storage import Storable
from gp_envs.checks import Array, per_channel, whole
from gp_envs.spec import LoopSpec

HOLDS = (1, 12)  # samples for which a level is held: short ones show dynamics, long ones gain


class Excitation(Storable):
    """Levels in the spec's scale, each channel on its own clock.

    Args:
        levels: (low, high) in physical units; all of `u_range` if None.
        holds: The shortest and longest hold. Holds are uniform in the logarithm.
    """

    saved_state = ("level", "left")

    def __init__(self, spec: LoopSpec, levels: Any = None, holds: tuple[int, int] = HOLDS) -> None:
        ends = spec.u_range if levels is None else levels
        if not isinstance(ends, tuple | list | np.ndarray) or len(ends) != 2:
            raise ValueError(f"excitation must be a pair (low, high), got {levels!r}")
        self.ends = np.array([per_channel("excitation", end, spec.n_u) for end in ends])
        self._low, self._high = np.clip(scaled(self.ends, spec.u_scale), -1, 1)
        if np.any(self._low >= self._high):
            raise ValueError(f"excitation must be (low, high) within u_range, got {levels!r}")
        self._holds = tuple(whole("a hold", hold, 1, 10**6) for hold in holds)
        self.level, self._left = np.zeros(spec.n_u), np.zeros(spec.n_u)

    def advance(self, rng: np.random.Generator) -> Array:
        self._left -= 1
        due = self._left <= 0
        if due.any():
            shortest, longest = self._holds
            holds = np.floor(shortest * ((longest + 1) / shortest) ** rng.random(len(due)))
            self._left = np.where(due, holds, self._left)
            self.level = np.where(due, rng.uniform(self._low, self._high), self.level)
        return self.level
