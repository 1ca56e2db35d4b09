"""A log made ready for fitting: checked, screened, scaled, and with its sensors' limits found."""

import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gp_agents.dynamics.interface import Lags
from gp_agents.dynamics.nominal import Nominal, NominalFunction, checked_nominal
from gp_agents.identification.checks.feedback import is_closed_loop
from gp_agents.identification.checks.glitches import spans
from gp_agents.identification.checks.saturation import sensor_limits
from gp_agents.identification.checks.screening import column_name, input_name, screened
from gp_agents.identification.rows import Rows, breaks_in, disturbed_log, rows_with_history
from gp_agents.scale import scaled
from gp_envs.checks import Array, positive, whole
from gp_envs.spec import channel_names, middle_and_half_width

MIN_ROWS = 15
MAX_REGRESSORS = 64
SELECTION_ROWS = 4000  # choices are made on at most this many rows, however long the log
_LEAST_MOVES = 6  # of each input, for anything more than a linear model of second order
_WHOLE_MOVE = 0.2  # of a half-range; a smaller change counts as part of a move
_RESTING_SHARE = 0.25  # of a step test's length is rest, so that the fit respects the first level
_AT_REST = 0.1  # of a half-range: the most that outputs may vary by before the first step


def _moves(u: Array) -> Array:
    """How many each input makes."""
    return np.nansum(np.minimum(np.abs(np.diff(u, axis=0)) / _WHOLE_MOVE, 1), axis=0)


def _rest_before(u: Array, y: Array, planned: int) -> Array:
    """Rows [u, y] to put before a step test. Its rest fixes the gain, but few rows may show it."""
    moved = (np.diff(u[:, :planned], axis=0) != 0).any(axis=1)
    moved |= (np.abs(u[1:, planned:] - u[0, planned:]) > _AT_REST).any(axis=1)  # beyond its noise
    quiet = y[: np.argmax(moved) + 1] if moved.any() else y
    held = np.append(u[0, :planned], u[: len(quiet), planned:].mean(axis=0))
    extra = int(_RESTING_SHARE * len(y)) - len(quiet)
    at_rest = extra > 0 and np.all(np.ptp(quiet, axis=0) < _AT_REST)
    return np.tile(np.append(held, quiet.mean(axis=0)), (extra if at_rest else 0, 1))


def input_names(u_names: Any, d_names: Any, planned: int, n_d: int) -> Any:
    """Those of the inputs and then of the disturbances. Only with none of those may it be None."""
    own = channel_names("d_names", d_names or None, "d", n_d)
    return channel_names("u_names", u_names or None, "u", planned) + own if n_d else u_names


def _scale_of(values: Array) -> Array:
    return middle_and_half_width(np.nanmin(values, axis=0), np.nanmax(values, axis=0))


class Dataset:
    """A checked log in half-ranges.

    Args:
        d: Measured disturbances. They become the last `n_d` of the `n_u` inputs.
        trusted: Take the log as it is, with no repair, note or refusal of its experiment. That is
            for a controller's own log, which it has screened, and must make the best of.
        invents_rest: Put resting rows before a step test. A fit that knows the plant's form, and
            fits its first state, has no need of them.

    Attributes:
        planned: How many of the inputs are no disturbance.
        logged: The scaled inputs and outputs, without the resting rows that `u` and `y` may gain.
        notes: What was done to the log, or found in it, that its owner should know.
        scales: Those of the inputs and of the outputs.
        sensors: Their floors and ceilings.
        few_moves: Whether it is a step test, too poor to show a nonlinearity.
    """

    def __init__(
        self,
        u: Any,
        y: Any,
        *,
        d: Any = None,
        dt: float | None = None,
        u_names: Any = None,
        d_names: Any = None,
        y_names: Any = None,
        nominal: NominalFunction | None = None,
        trusted: bool = False,
        invents_rest: bool = True,
    ) -> None:
        u, y, self.n_d = disturbed_log(u, y, d)
        self.planned = u.shape[1] - self.n_d
        u_names = input_names(u_names, d_names, self.planned, self.n_d)
        self.dt = None if dt is None else positive("dt", dt)
        self.u_names, self.y_names = (names and tuple(names) for names in (u_names, y_names))
        self.nominal, self.n_u, self.n_y = checked_nominal(nominal), u.shape[1], y.shape[1]
        self.trusted, self.notes = trusted, list[str]()
        for kind, names, count in (("u", self.u_names, self.n_u), ("y", self.y_names, self.n_y)):
            if names and len(names) != count:
                raise ValueError(f"{kind}_names must give {count} names, got {len(names)}")
        if not trusted:
            u, y, self.notes = screened(u, y, self.u_names, self.y_names, self.n_d)
        usable = len(rows_with_history(u, y, 1))
        if usable < MIN_ROWS <= len(y) // 2 and (empty := np.isnan(y).mean(axis=0)).max() >= 0.5:
            name = column_name("output", self.y_names, int(empty.argmax()))
            raise ValueError(
                f"too few rows: {name} is missing in {empty.max():.0%} of them. If it is read less "
                "often than the inputs, keep only the rows in which it is read"
            )
        for j in range(self.planned, self.n_u):
            if usable < MIN_ROWS <= len(y) // 2 and (share := np.isnan(u[:, j]).mean()) >= 0.5:
                raise ValueError(
                    f"too few rows: {self.input_name(j)} is missing in {share:.0%} of them. "
                    "Interpolate it, or leave it out"
                )
        if usable < MIN_ROWS:
            raise ValueError(f"too few rows: {usable} follow a complete row, and {MIN_ROWS} must")
        u_scale, y_scale = _scale_of(u), _scale_of(y)
        for j in np.flatnonzero(u_scale[1] == 0).tolist():
            if j < self.planned or not trusted:
                cure = ": leave it out, or log a time when it changes" * (j >= self.planned)
                raise ValueError(
                    f"{self.input_name(j)} is {u_scale[0, j]:g} in every row, so its effect is "
                    f"unknown{cure}"
                )
        u_scale[1, u_scale[1] == 0] = 1.0
        y_scale[1, y_scale[1] == 0] = 1.0
        self.scales = self.u_scale, self.y_scale = u_scale, y_scale
        self.logged = self.u, self.y = scaled(u, u_scale), scaled(y, y_scale)
        self.sensors = sensor_limits(self.u, self.y)
        self.few_moves = _moves(self.u[:, : self.planned]).min() < _LEAST_MOVES
        runs = [slice(0, len(u))] if trusted else spans(~breaks_in(u, y))
        step_tests = self.few_moves or all(_moves(self.u[run]).max() <= 1 for run in runs)
        if invents_rest and step_tests:
            self._extend_rests(runs)

    def input_name(self, j: int) -> str:
        """As messages give it."""
        return input_name(self.u_names, j, self.planned)

    def _extend_rests(self, runs: list[slice]) -> None:
        rests = [_rest_before(self.u[run], self.y[run], self.planned) for run in runs]
        starts = np.repeat([run.start for run in runs], [len(rest) for rest in rests])
        invented = np.vstack(rests)
        self.u = np.insert(self.u, starts, invented[:, : self.n_u], axis=0)
        self.y = np.insert(self.y, starts, invented[:, self.n_u :], axis=0)
        if len(invented) and not self.trusted:
            tests = len(set(starts))
            self.notes.append(
                f"the plant is taken to have been at rest before {tests} step test"
                f"{'s' * (tests > 1)}, and {len(invented)} resting rows were invented to say so"
            )

    @cached_property
    def closed_loop(self) -> bool:
        """Whether the inputs respond to the outputs."""
        return is_closed_loop(*self.logged, self.n_d)

    def warn(self) -> None:
        """Give the notes as one warning, in the name of whoever called a public function."""
        if self.notes:
            warnings.warn("; ".join(self.notes), stacklevel=4)  # past it and `one_thread`

    def width(self, lags: Lags) -> int:
        return lags.width(self.n_y, self.n_u)

    def usable(self, history: int) -> Any:
        """The indices of the rows that have this many complete ones before them."""
        return rows_with_history(self.u, self.y, history)

    def check(self, lags: Lags) -> None:
        whole("the number of regressors", self.width(lags), 1, MAX_REGRESSORS)
        usable, needed = len(self.usable(lags.history)), max(MIN_ROWS, 2 * self.width(lags))
        if usable < needed:
            raise ValueError(f"too few rows for {lags}: {usable} are usable, and {needed} must be")

    def rows(self, lags: Lags, index: Any = None) -> Rows:
        rows = Rows.of(self.u, self.y, lags, index)
        if self.nominal is None:
            return rows
        x_scale = lags.of_channels(self.y_scale, self.u_scale)
        known = Nominal(self.nominal, x_scale, self.y_scale, lags.y_lags)
        return replace(rows, unknown=rows.y - [known.at(x) for x in rows.x])
