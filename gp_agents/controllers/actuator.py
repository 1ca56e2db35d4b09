"""The one place that every input passes on its way to the plant."""

from functools import cached_property
from math import isnan
from typing import Any

import numpy as np

from gp_agents.arrays import clipped
from gp_agents.estimation.signals import Signals
from gp_agents.scale import scaled, unscaled
from gp_agents.storage import Storable
from gp_envs.checks import Array, per_channel
from gp_envs.jit import in_place
from gp_envs.spec import LoopSpec


@in_place
def _limit(action: Array, bounds: Array) -> None:
    """The rows of `bounds` are the scale's two, then the least and the greatest input."""
    for j in range(len(action)):
        wanted = unscaled(0.0 if isnan(action[j]) else action[j], bounds[:, j])
        action[j] = clipped(wanted, bounds[2, j], bounds[3, j])


def checked_rate(rate_limit: Any, n_u: int) -> Array:
    rate = per_channel("rate_limit", np.inf if rate_limit is None else rate_limit, n_u)
    if np.any(rate <= 0):
        raise ValueError(f"rate_limit must be above zero, got {rate_limit!r}")
    return rate


class Actuator(Storable):
    """Applies `u_range` and the rate limit, in physical units.

    A move counts from the input that the observation shows. If it shows none, it counts from the
    last one observed or sent, across a reset too, since a device stays where it was left. Before
    any was, the plant is taken to be under the input that a model says holds it, or else zero.

    Attributes:
        rate_limit: The largest change of each input in a sample.
    """

    saved_state = ("rate_limit", "last", "sent", "located", "obs")

    def __init__(self, spec: LoopSpec, rate_limit: Any) -> None:
        self.rate_limit = checked_rate(rate_limit, spec.n_u)
        self._scale = spec.u_scale
        self._low, self._high = np.array(spec.u_range)
        self._bounds = np.vstack([spec.u_scale, spec.u_range])
        self._shown = spec.y_lags * spec.n_y + np.arange(spec.n_u)  # in an observation with inputs
        self._last = spec.idle_input
        self._sent = np.full(spec.n_u, np.nan)
        self._located, self._obs = False, np.zeros(0 if spec.u_lags else spec.obs_size)

    def _make_room(self, state: dict[str, Any]) -> None:
        checked_rate(state.get("rate_limit"), len(self._low))

    @cached_property
    def limits_rate(self) -> bool:
        """Whether any rate limit is finite."""
        return bool(np.isfinite(self.rate_limit).any())

    def limit_rate(self, rate_limit: Any) -> None:
        self.rate_limit = checked_rate(rate_limit, len(self._low))
        self.forget_derived()

    @property
    def last(self) -> Array:
        """The scaled input that the next move counts from."""
        return np.clip(scaled(self._last, self._scale), -1.0, 1.0)

    @property
    def position(self) -> Array | None:
        """The physical input that the plant is known to be under, if any."""
        return self._last.copy() if self._located else None

    def assume(self, u: Array) -> None:
        """Take the plant to be under this scaled input, unless more is known."""
        if not self._located:
            self._last = unscaled(u, self._scale)

    def locate(self, signals: Signals) -> None:
        """Before deciding. Asked twice about one observation, an agent has sent nothing between."""
        if not self._obs.size:
            self._last, self._located = signals.obs[self._shown], True
        elif signals.obs.tobytes() != self._obs.tobytes():
            self._obs[:] = signals.obs
            self.settle()

    def moved_to(self, action: Array) -> None:
        self._last[:], self._located = action, True
        self._sent.fill(np.nan)

    def settle(self) -> None:
        """An input that was sent and never observed is taken to have been applied."""
        if not np.isnan(self._sent).any():
            self.moved_to(self._sent)

    def send(self, wanted: Array) -> Array:
        """The physical input that comes nearest to a scaled one."""
        action = np.empty(len(self._low))
        action[:] = wanted
        if not self.limits_rate:
            _limit(action, self._bounds)
            return action
        reach = [self._last - self.rate_limit, self._last + self.rate_limit]
        _limit(action, np.vstack([self._scale, np.clip(reach, self._low, self._high)]))
        self._sent = action.copy()
        return action
