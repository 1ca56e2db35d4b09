"""What `learn` does to a plant, so that its log shows what a model needs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gp_agents.controllers.excitation import RandomLevels
from gp_agents.controllers.goal import Goal
from gp_agents.controllers.probe import room_to_move
from gp_agents.estimation.signals import Signals
from gp_agents.scale import scaled
from gp_envs.checks import Array

# A tour holds each set-point this long, and this far from the middle of the range.
_TOUR_HOLDS, _TOUR_REACH = (30, 60), 0.6
_DITHER = 0.3  # of a half-range: enough to identify in closed loop


class Practice:
    """All is in the spec's scale, but for `excitation`: the ends of the inputs that may be used.

    Attributes:
        inputs: Random ones within those, for the open loop.
    """

    def __init__(
        self, goal: Goal, signals: Signals, excitation: Any, holds: Any, rng: np.random.Generator
    ) -> None:
        spec, self._goal, self._signals, self._rng = goal.spec, goal, signals, rng
        self._ends = np.outer([-1.0, 1.0], np.ones(spec.n_u))
        if excitation is not None:
            self._ends = np.clip(scaled(excitation, spec.u_scale), -1, 1)
        self.inputs = RandomLevels(self._ends, rng, holds)
        self.inputs.advance()  # the first level is then already under way, like any other
        self._tour = RandomLevels.within(np.full(spec.n_tracked, _TOUR_REACH), rng, _TOUR_HOLDS)
        # Under limits the set-points are dithered, since the law can then keep them.
        self._on_references = goal.limits is not None and bool(goal.steered)
        channels = spec.n_tracked if self._on_references else spec.n_u
        self._dither = RandomLevels.within(np.full(channels, _DITHER), rng)
        self._added = np.zeros(spec.n_u)

    def tour(self) -> None:
        """Put random set-points in place of the environment's."""
        self._signals.references()[:] = self._tour.advance()

    def dithered(self, decide: Callable[[], Array]) -> Array:
        limits, signals = self._goal.limits, self._signals
        if limits is None:
            return decide() + self._dither.advance()
        if self._on_references:
            signals.references()[:] += self._dither.advance()
            return np.clip(decide(), *self._ends)
        # With only bands to hold, the law keeps the last input, and so its dither.
        room, before = room_to_move(limits, signals.now[: signals.spec.n_y]), self._added
        self._added = np.clip(self._dither.advance(), -room, room)
        return np.clip(decide() + self._added - before, *self._ends)
