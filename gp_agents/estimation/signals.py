"""What comes into an agent: checked, scaled, and with stand-ins for bad measurements."""

from functools import cached_property
from math import isfinite, isnan
from typing import Any

import numpy as np

from gp_agents.arrays import Records, clipped, record_type
from gp_agents.bundle import Bundle
from gp_agents.estimation import screening
from gp_agents.estimation.screening import EXPECTATION, is_bad
from gp_agents.scale import scaled
from gp_agents.storage import Storable
from gp_envs.checks import Array, copy_into
from gp_envs.jit import in_place, inner
from gp_envs.spec import DIVERGED, LoopSpec

# Each output in the observation that ended the last transition: as it came, and as it was taken.
TRACK = record_type("raw", "clean", *screening.RECORD)
_ABSURD_START = 2 * screening.ABSURD  # half-ranges from the middle


class Buffers(Bundle):
    """Those of `Signals`."""

    obs: Array
    action: Array
    next_obs: Array
    obs_scale: Array
    u_scale: Array
    tracks: Records
    now: Array
    applied: Array
    expected: Records
    measured: Array


@inner
def _scaled_entry(obs: Array, scale: Array, i: int) -> float:
    """NaN if the entry is not finite."""
    return clipped(scaled(obs[i], scale[:, i]), -DIVERGED, DIVERGED) if isfinite(obs[i]) else np.nan


@inner
def _finite(values: Array) -> bool:
    finite = True
    for value in values:
        finite &= isfinite(value)
    return finite


@in_place
def _read(buffers: Buffers, transition: bool) -> tuple[bool, bool, bool]:
    """Scale an observation, repeating the repairs made when its outputs were first seen.

    Returns whether all is valid, whether it continues the last transition, and if it is patched.
    """
    obs, tracks, now = buffers.obs, buffers.tracks, buffers.now
    valid, continues, patched = _finite(obs[len(tracks) :]), True, False
    if transition:
        valid &= _finite(buffers.action) and _finite(buffers.next_obs[len(tracks) :])
        for j in range(len(buffers.action)):
            buffers.applied[j] = clipped(
                scaled(buffers.action[j], buffers.u_scale[:, j]), -1.0, 1.0
            )
    for i in range(len(tracks)):
        continues &= obs[i] == tracks[i].raw or (isnan(obs[i]) and isnan(tracks[i].raw))
    for i in range(len(obs)):
        now[i] = _scaled_entry(obs, buffers.obs_scale, i)
        if i < len(tracks):
            # With no prediction to judge it by, only an absurd output is doubted.
            good = now[i] == tracks[i].clean if continues else abs(now[i]) < _ABSURD_START
            if not good:
                now[i], patched = tracks[i].clean, True
    return valid, continues, patched


@in_place
def _screen(buffers: Buffers) -> tuple[bool, bool]:
    tracks, expected, measured = buffers.tracks, buffers.expected, buffers.measured
    n_y, trusted, suspect = len(measured), True, False
    for j in range(n_y):
        if not abs(expected[j].mean) < DIVERGED:  # a model that has blown up expects nothing
            expected[j].mean = buffers.now[j]
        reading = _scaled_entry(buffers.next_obs, buffers.obs_scale, j)
        bad = is_bad(reading, expected[j], tracks[j])
        measured[j], tracks[j].clean = (np.nan, expected[j].mean) if bad else (reading, reading)
        trusted &= not bad
        suspect |= screening.is_suspect(tracks[j])
    for i in range(len(tracks)):
        tracks[i].raw = buffers.next_obs[i]
        if i >= n_y:
            tracks[i].clean = buffers.now[i - n_y]
    return trusted, suspect


class Signals(Storable):
    """Observations and inputs in half-ranges about the middle of the spec's ranges.

    Attributes:
        obs: The latest observation as it came.
        now: The same, scaled, with stand-ins for missing and wild outputs.
        continues: Whether it is the one that ended the previous transition.
        patched: Whether `now` holds a stand-in.
        applied: The input of the latest transition.
        expected: Mean and variance of its outputs, which an estimator writes before `screen`.
        measured: Those outputs, NaN where not trusted, which `screen` writes.
        trusted: Whether all of them are.
        suspect: Whether any was wild, or stands so still that its sensor may have frozen.
        starting: Whether no observation but one has come since `reset`.
    """

    saved_state = ("tracks", "starting", "first_obs", "running_input")

    def __init__(self, spec: LoopSpec) -> None:
        self.spec = spec
        self.obs, self.next_obs, self.now = (np.zeros(spec.obs_size) for _ in range(3))
        self.action, self.applied = np.zeros(spec.n_u), np.zeros(spec.n_u)
        self.expected, self.measured = np.zeros(spec.n_y, EXPECTATION), np.zeros(spec.n_y)
        self._tracks = np.zeros(spec.y_lags * spec.n_y, TRACK)
        self.continues = self.patched = self.trusted = self.suspect = False
        self.reset()

    def reset(self, applied: Array | None = None) -> None:
        """`applied` is the physical input that the plant is resting under, if that is known."""
        self._tracks[:] = 0.0
        self._tracks["raw"] = np.inf
        self.starting, self._first_obs = True, np.full(self.spec.obs_size, np.inf)
        self._running_input = np.full(self.spec.n_u, np.nan) if applied is None else applied.copy()

    @property
    def taking_over(self) -> bool:
        """Whether this is the first observation since `reset` was given an input."""
        return self.starting and not isnan(self._running_input[0])

    @cached_property
    def _shown_inputs(self) -> Array:
        return self.obs[len(self._tracks) : self.spec.past_size].reshape(-1, self.spec.n_u)

    def _note_start(self) -> None:
        """The input given to `reset` counts for more than one that the observation shows."""
        if self._first_obs[-1] == np.inf:
            self._first_obs = self.obs.copy()
        self.starting = self.obs.tobytes() == self._first_obs.tobytes()
        if self.taking_over and np.any(self._shown_inputs[:1] != self._running_input):
            self._shown_inputs[:] = self._running_input

    @cached_property
    def buffers(self) -> Buffers:
        given = self.obs, self.action, self.next_obs, self.spec.obs_scale, self.spec.u_scale
        return Buffers(*given, self._tracks, self.now, self.applied, self.expected, self.measured)

    @cached_property
    def past(self) -> Array:
        """The outputs and inputs in `now`."""
        return self.now[: self.spec.past_size]

    def read(self, obs: Any) -> None:
        copy_into(self.obs, "obs", obs)
        if not self._is_valid(False):
            raise ValueError(f"all but the outputs in obs must be finite, got {obs}")

    def read_transition(self, obs: Any, action: Any, next_obs: Any) -> None:
        copy_into(self.obs, "obs", obs)
        copy_into(self.action, "action", action)
        copy_into(self.next_obs, "next_obs", next_obs)
        if not self._is_valid(True):
            raise ValueError(
                "action, and all but the outputs in obs and next_obs, must be finite, "
                f"got {action}, {obs} and {next_obs}"
            )

    def _is_valid(self, transition: bool) -> bool:
        """Scale what was copied in."""
        valid, self.continues, self.patched = _read(self.buffers, transition)
        if valid and self.starting:
            self._note_start()
            _read(self.buffers, transition)
        return valid

    @cached_property
    def _expected_bytes(self) -> memoryview:
        return self.expected.view(np.uint8).data

    def expect(self, records: Records) -> None:
        """Write `expected`. NumPy takes ten times as long to assign records as to copy bytes."""
        self._expected_bytes[:] = records.tobytes()

    def screen(self) -> None:
        """End the transition: judge its outputs against `expected`."""
        self.trusted, self.suspect = _screen(self.buffers)
        self.starting = False

    def history(self) -> tuple[Array, Array]:
        """The past outputs and the past inputs in `now`, a row a sample, newest first.

        The input given to `reset` is among them even if an observation has no room for it.
        """
        y, u = self.now[: len(self._tracks)], self.now[len(self._tracks) : self.spec.past_size]
        if not len(u) and self.taking_over:
            u = scaled(self._running_input, self.spec.u_scale)
        return y.reshape(-1, self.spec.n_y), u.reshape(-1, self.spec.n_u)

    def references(self, delay: int = 0) -> Array:
        """The references that an input can affect, a row a sample. The last is meant to be held."""
        return self._references[min(delay, self.spec.preview - 1) :] if delay else self._references

    @cached_property
    def _references(self) -> Array:
        spec = self.spec
        return self.now[spec.past_size : spec.d_start].reshape(spec.preview, spec.n_tracked)

    @cached_property
    def disturbances(self) -> Array:
        """The measured ones in `now`, a row a sample from the present on."""
        return self.now[self.spec.d_start :].reshape(self.spec.d_preview, self.spec.n_d)

    @property
    def inputs(self) -> Array:
        """All that drove the latest transition: `applied`, then the measured disturbances."""
        return np.append(self.applied, self.disturbances[0]) if self.spec.d_range else self.applied

    def log_rows(self, *, with_d: bool = False) -> list[Array]:
        """Rows [u[k-1], y[k]] for the screened transition. A new run starts with a row of NaN.

        `with_d` puts d[k-1] after the inputs.
        """
        inputs = self.inputs if with_d else self.applied
        rows = [np.concatenate([inputs, self.measured])]
        if not self.continues:
            first = np.append(inputs, self.now[: len(self.measured)])
            rows = [np.full_like(first, np.nan), *([] if self.patched else [first]), *rows]
        return rows
