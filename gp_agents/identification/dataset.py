"""A log made ready for fitting: checked, scaled, and with its sensors' limits found."""

from dataclasses import replace
from typing import Any

import numpy as np

from gp_agents.dynamics.interface import Lags
from gp_agents.dynamics.nominal import Nominal, NominalFunction, checked_nominal
from gp_agents.identification.rows import Rows, checked_log, rows_with_history
from gp_agents.identification.saturation import sensor_limits
from gp_agents.scale import scaled
from gp_envs.checks import Array, positive, whole
from gp_envs.spec import middle_and_half_width

MIN_ROWS = 15
MAX_REGRESSORS = 64
SELECTION_ROWS = 4000  # choices are made on at most this many rows, however long the log
_LEAST_MOVES = 6  # of each input, for anything more than a linear model of second order
_WHOLE_MOVE = 0.2  # of a half-range; a smaller change counts as part of a move
_RESTING_SHARE = 0.25  # of a step test's length is rest, so that the fit respects the first level
_AT_REST = 0.1  # of a half-range: the most that outputs may vary by before the first step


def _scale_of(values: Array) -> Array:
    return middle_and_half_width(np.nanmin(values, axis=0), np.nanmax(values, axis=0))


class Dataset:
    """A checked log in half-ranges.

    Attributes:
        scales: Those of the inputs and of the outputs.
        sensors: Their floors and ceilings.
        few_moves: Whether it is a step test, too poor to show a nonlinearity.
    """

    def __init__(
        self,
        u: Any,
        y: Any,
        *,
        dt: float | None = None,
        u_names: Any = None,
        y_names: Any = None,
        nominal: NominalFunction | None = None,
    ) -> None:
        u, y = checked_log(u, y)
        self.dt = None if dt is None else positive("dt", dt)
        self.u_names, self.y_names = (names and tuple(names) for names in (u_names, y_names))
        self.nominal, self.n_u, self.n_y = checked_nominal(nominal), u.shape[1], y.shape[1]
        usable = len(rows_with_history(u, y, 1))
        if usable < MIN_ROWS:
            raise ValueError(f"too few rows: {usable} follow a complete row, and {MIN_ROWS} must")
        u_scale, y_scale = _scale_of(u), _scale_of(y)
        for j in np.flatnonzero(u_scale[1] == 0):
            name = repr(u_names[j]) if u_names else f"u[:, {j}]"
            level = u_scale[0, j]
            raise ValueError(f"input {name} is {level:g} in every row, so its effect is unknown")
        y_scale[1, y_scale[1] == 0] = 1.0
        self.scales = self.u_scale, self.y_scale = u_scale, y_scale
        self.u, self.y = scaled(u, u_scale), scaled(y, y_scale)
        self.sensors = sensor_limits(self.u, self.y)
        steps = np.abs(np.diff(self.u, axis=0))
        moves = np.nansum(np.minimum(steps / _WHOLE_MOVE, 1), axis=0)
        self.few_moves = moves.min() < _LEAST_MOVES
        if self.few_moves:
            first_move = int(np.argmax((steps != 0).any(axis=1)))
            self._extend_rest(first_move + 1)

    def _extend_rest(self, before_step: int) -> None:
        """A step test starts from rest, which fixes the gain, but few rows may show it."""
        extra, quiet = int(_RESTING_SHARE * len(self.y)) - before_step, self.y[:before_step]
        if extra > 0 and np.all(np.ptp(quiet, axis=0) < _AT_REST):
            self.u = np.vstack([np.tile(self.u[0], (extra, 1)), self.u])
            self.y = np.vstack([np.tile(quiet.mean(axis=0), (extra, 1)), self.y])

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
