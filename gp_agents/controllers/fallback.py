"""Who has the loop when a controller should not: the user's own controller, or a safe input.

A controller that stands by has the loop until the model is good enough, and during a fault. A safe
input can teach nothing, so it has the loop only during a fault.
"""

import inspect
from typing import Any

import numpy as np

from gp_agents.controllers.agent import Agent
from gp_agents.controllers.status import FAULTS, Status, meaning, unreported
from gp_agents.estimation.signals import Signals
from gp_agents.scale import scaled, unscaled
from gp_agents.storage import Storable
from gp_envs.checks import Array, per_channel, sized
from gp_envs.spec import LoopSpec

_FADING = 0.95  # a sample, of what is added to the fallback's input against a bump
_USUAL = 0.02  # a sample's weight in the usual input: it spans a cycle, or the start of a runaway
# Samples for which a fault must have been gone. One that the controller may have caused doubles the
# wait each time, so that the loop does not pass back and forth for ever.
_AFTER_SENSOR, _AFTER_CONTROL, _LONGEST_WAIT = 10, 100, 100_000


def checked_fallback(fallback: Any, spec: LoopSpec) -> Any:
    """An agent, a function, None, or a safe input as a tuple."""
    if isinstance(fallback, type):
        raise TypeError(f"fallback must be a controller, not its class: {fallback.__name__}(spec)")
    if isinstance(fallback, Agent):
        theirs = fallback.spec
        layouts = [(s.obs_size, s.past_size, s.n_u, s.n_y, s.tracked) for s in (spec, theirs)]
        if layouts[0] != layouts[1]:
            raise ValueError("the fallback reads other observations: build it on the same spec")
    if fallback is None or callable(fallback) or hasattr(fallback, "act"):
        return fallback
    safe = per_channel("fallback, unless it is an agent or a function,", fallback, spec.n_u)
    if np.any(safe != np.clip(safe, *spec.u_range)):
        raise ValueError(f"a safe input as fallback must lie within u_range, got {fallback!r}")
    return tuple(safe.tolist())


class Standby(Storable):
    """Decides when the fallback has the loop, and asks it for inputs.

    Attributes:
        source: What `checked_fallback` gave.
        has_loop: Whether the next input is the fallback's.
    """

    saved_state = (
        *("has_loop", "wait", "cause", "penalty", "joining"),
        *("last", "usual", "gap", "glide", "added", "answer"),
    )

    def __init__(self, spec: LoopSpec, source: Any) -> None:
        self._spec, self.source = spec, source
        self.has_loop = self.controls
        self._wait, self._cause, self._penalty, self._joining = 0, 0, _AFTER_CONTROL, False
        self._last, self._gap, self._glide, self._added, self._answer = np.zeros((5, spec.n_u))
        self._last[:], self._usual = spec.idle_input, np.full(spec.n_u, np.nan)

    @property
    def controls(self) -> bool:
        """Whether the fallback is a controller."""
        return not (self.source is None or isinstance(self.source, tuple))

    def start(self, ready: bool, applied: Array | None) -> None:
        """Begin an episode."""
        self._wait, self._usual[:] = 0, np.nan
        self.has_loop = self._is_wanted(ready)
        if self.has_loop:
            self._join(applied, applied)

    def replace(self, ready: bool, applied: Array | None) -> None:
        """Go on with a new source. A fault that the old one had the loop for still counts."""
        self._wait = 0 if self.source is None else self._wait
        self.has_loop = self._is_wanted(ready)
        if self.has_loop and applied is not None:
            self._join(applied, applied)

    def _is_wanted(self, ready: bool) -> bool:
        return self._wait > 0 or (self.controls and not ready)

    def judge(self, signs: int, ready: bool, applied: Array) -> int:
        """Note a sample's signs. Those of a fault are kept up for as long as it holds the loop."""
        status, had_loop = meaning(signs)[0], self.has_loop
        before = np.where(np.isnan(self._usual), applied, self._usual)
        self._usual = before + _USUAL * (applied - before)
        self._wait = max(self._wait - 1, 0)
        if status is Status.SENSOR_FAULT:
            self._hold_for(_AFTER_SENSOR, signs)
        elif status in FAULTS and not self.has_loop:
            self._hold_for(self._penalty, signs)
            self._penalty = min(2 * self._penalty, _LONGEST_WAIT)
        elif status is Status.LOST:  # a cycle under the fallback is no reason to leave it there
            self._hold_for(_AFTER_CONTROL, signs)
        self.has_loop = self._is_wanted(ready)
        if self.has_loop and not had_loop:
            self._join(applied, self._usual)  # the last input may be far out, and unsafe to hold
        return signs | self._cause if self._wait else signs

    def _hold_for(self, samples: int, signs: int) -> None:
        if samples > self._wait:
            self._wait, self._cause = samples, signs

    def _join(self, applied: Array | None, holding: Any) -> None:
        """Go on from the last physical input. The fallback is told one that may hold the plant."""
        self._gap[:] = self._added[:] = 0.0
        self._glide[:] = 0.0 if applied is None else applied - holding
        self._joining = applied is not None and self.controls
        self._last[:] = self._spec.idle_input if applied is None else applied
        reset = getattr(self.source, "reset", None)
        if reset and "applied" in inspect.signature(reset).parameters:
            reset(applied=holding)
        elif reset:
            reset()

    def decide(self, signals: Signals, faulty: Any, dither: Array) -> Array:
        """A scaled input. Where the fallback gives no finite one, the last is held."""
        spec = self._spec
        if not self.controls:
            return scaled(np.array(self.source), spec.u_scale)
        obs = self._shown(signals.obs, signals, faulty)
        answer = sized("the fallback", getattr(self.source, "act", self.source)(obs), spec.n_u)
        answer[np.isinf(answer)] = np.nan
        self._answer = answer
        if self._joining:
            self._gap, self._joining = np.nan_to_num(self._last - self._glide - answer), False
        self._added = self._gap + self._glide + dither * spec.u_scale[1]
        return scaled(np.where(np.isnan(answer), self._last, answer + self._added), spec.u_scale)

    def follow(self, signals: Signals, faulty: Any) -> None:
        """Tell it of a transition. What was added to its input is, to it, a load."""
        self._last[:] = signals.action
        self._glide *= _FADING
        # Our agents take up the input by themselves. For a bare function the gap stands in for its
        # integral, and gives way only where that has run into the end of the range.
        stuck = np.any(self._answer == self._spec.u_range, axis=0) & (not faulty.any())
        self._gap[stuck | hasattr(self.source, "act")] *= _FADING
        if observe := getattr(self.source, "observe", None):
            obs, after = (self._shown(x, signals, faulty) for x in (signals.obs, signals.next_obs))
            with unreported():
                observe(obs, np.clip(self._last - self._added, *self._spec.u_range), 0.0, after)

    def _shown(self, obs: Array, signals: Signals, faulty: Any) -> Array:
        """Our agents know that NaN is a missing reading. Other code could be ruined by one.

        It sees a faulty output at its set-point, so that it has no error to wind up on.
        """
        spec, shown = self._spec, obs.copy()
        outputs = shown[: spec.y_lags * spec.n_y].reshape(spec.y_lags, spec.n_y)
        if isinstance(self.source, Agent):
            outputs[:, faulty] = np.nan
            return shown
        stand_ins = unscaled(signals.history()[0], spec.y_scale)
        np.copyto(outputs, stand_ins, where=signals.patched | ~np.isfinite(outputs))
        for j, reference in zip(spec.tracked, obs[spec.past_size :], strict=False):
            outputs[:, j] = reference if faulty[j] else outputs[:, j]
        return shown
