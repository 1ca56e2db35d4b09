"""Taking over a plant that is where it should be, without upsetting it.

An agent that has just started knows least, and would chase noise or probe. So its input keeps to a
corridor about the one that it took over. The corridor opens with time, and at once if there is
something to do: the outputs move or miss their set-points, or a set-point or disturbance moves.
"""

import numpy as np

from gp_agents.estimation.signals import Signals
from gp_agents.storage import Storable
from gp_envs.checks import Array
from gp_envs.spec import LoopSpec

# In half-ranges and samples.
_WIDTH, _SAMPLES = 0.05, 32  # to either side, 2.5% of range
_GROWTH = 1.15  # a sample, from then on: it is all open some 25 samples later
_QUIET, _DEVIATIONS = 0.04, 4.0  # no upset is this small, or within the noise if that is known
_URGENCY = 25.0  # the width that each further half-range of upset adds
_OPEN = 2.0


class Handover(Storable):
    """All is in the spec's scale.

    Attributes:
        active: Whether the corridor can still hold an input back.
    """

    saved_state = ("active", "centre", "rest", "width", "age")

    def __init__(self, spec: LoopSpec) -> None:
        self._spec, self.active = spec, False
        self._watched = np.r_[: spec.n_y, spec.past_size : spec.obs_size]
        self._centre, self._rest = np.zeros(spec.n_u), np.zeros(len(self._watched))
        self._width, self._age = _WIDTH, 0
        self._quiet = np.full(len(self._watched), _QUIET)
        if (noise := spec.scaled_noise_std) is not None:
            self._quiet[: spec.n_y] = np.maximum(_QUIET, _DEVIATIONS * noise)

    def begin(self, applied: Array) -> None:
        self._centre, self._width, self._age, self.active = applied, _WIDTH, 0, True

    @property
    def undisturbed(self) -> bool:
        return self.active and self._width == _WIDTH

    def confined(self, wanted: Array, signals: Signals, blind: bool) -> Array:
        """An agent that is `blind` to the plant could only cause an upset, so it starts shut in."""
        width = self._width_at(signals) - _WIDTH * blind
        return np.clip(wanted, self._centre - width, self._centre + width)

    def follow(self, signals: Signals) -> None:
        self._width = self._width_at(signals) * (_GROWTH if self._age >= _SAMPLES else 1.0)
        self._age, self.active = self._age + 1, self._width < _OPEN

    def _width_at(self, signals: Signals) -> float:
        now, spec = signals.now[self._watched], self._spec
        if not self._age:
            self._rest = now.copy()
            self._rest[list(spec.tracked)] = signals.references()[-1]
        upset = np.max(np.abs(now - self._rest) - self._quiet)
        return max(self._width, _WIDTH + _URGENCY * float(upset))
