"""Random levels, as the inputs or the set-points of a training run."""

from typing import Any

import numpy as np

from gp_agents.scale import scaled
from gp_envs.checks import Array, per_channel
from gp_envs.spec import LoopSpec

HOLDS = (1, 12)  # samples for which an input is held: short holds show dynamics, long ones gain


def checked_excitation(levels: Any, spec: LoopSpec) -> Array | None:
    """Rows: the lowest and the highest level of each input, in physical units."""
    if levels is None:
        return None
    if not isinstance(levels, tuple | list | np.ndarray) or len(levels) != 2:
        raise ValueError(f"excitation must be a pair (low, high), got {levels!r}")
    ends = np.array([per_channel("excitation", end, spec.n_u) for end in levels])
    low, high = np.clip(scaled(ends, spec.u_scale), -1, 1)
    if np.any(low >= high):
        raise ValueError(f"excitation must be (low, high) within u_range, got {levels!r}")
    return ends


class RandomLevels:
    """Uniform between two rows of `ends`. Each channel has its own clock.

    Args:
        holds: The shortest and longest hold. Holds are uniform in the logarithm.
    """

    def __init__(self, ends: Array, rng: np.random.Generator, holds: Any = HOLDS) -> None:
        self._ends, self._holds, self._rng = ends, holds, rng
        self._level, self._left = np.zeros_like(ends)

    @classmethod
    def within(cls, reach: Array, rng: np.random.Generator, holds: Any = HOLDS) -> "RandomLevels":
        return cls(np.array([-reach, reach]), rng, holds)

    def advance(self) -> Array:
        self._left -= 1
        due = self._left <= 0
        if due.any():
            shortest, longest = self._holds
            holds = np.floor(shortest * ((longest + 1) / shortest) ** self._rng.random(len(due)))
            self._left = np.where(due, holds, self._left)
            self._level = np.where(due, self._rng.uniform(*self._ends), self._level)
        return self._level
