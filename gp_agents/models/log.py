"""A log made ready for fitting: checked, scaled, and with the lags worth trying."""

from itertools import product
from typing import Any

import numpy as np

from gp_agents.models import arx
from gp_agents.models.equation import Lags
from gp_agents.models.fitting import Fit
from gp_agents.models.model import Model
from gp_agents.models.record import (
    Record,
    checked_log,
    rows_with_history,
    saturation,
    spread_out,
    thinned,
)
from gp_envs.checks import Array, positive, whole
from gp_envs.spec import MAX_DELAY, MAX_LAGS, middle_and_half_width

MIN_ROWS = 15
MAX_REGRESSORS = 64
SELECTION_ROWS = 4000  # choices are made on at most this many rows, however long the log
_LONGEST_SCAN = 50  # samples of delay tried when none is given
_ANCHORS = 300
_LEAST_MOVES = 6  # of each input, for anything more than a linear model of second order


class Log:
    """A checked log in half-ranges."""

    def __init__(self, u: Any, y: Any, dt: float | None, u_names: Any, y_names: Any) -> None:
        u, y = checked_log(u, y)
        self.dt = None if dt is None else positive("dt", dt)
        self.u_names, self.y_names = (names and tuple(names) for names in (u_names, y_names))
        usable = len(rows_with_history(u, y, 1))
        if usable < MIN_ROWS:
            raise ValueError(f"too few rows: {usable} follow a complete row, and {MIN_ROWS} must")
        self.u_scale, self.y_scale = (
            middle_and_half_width(np.nanmin(part, axis=0), np.nanmax(part, axis=0))
            for part in (u, y)
        )
        for j in np.flatnonzero(self.u_scale[1] == 0):
            name = repr(u_names[j]) if u_names else f"u[:, {j}]"
            raise ValueError(
                f"input {name} is {self.u_scale[0, j]:g} in every row, so its effect is unknown"
            )
        self.y_scale[1, self.y_scale[1] == 0] = 1.0
        self.u = (u - self.u_scale[0]) / self.u_scale[1]
        self.y = (y - self.y_scale[0]) / self.y_scale[1]
        self.bounds = saturation(self.u, self.y)
        # A change of a tenth of an input's range, or more, counts as one move.
        steps = np.abs(np.diff(self.u, axis=0))
        self.few_moves = np.nansum(np.minimum(5 * steps, 1), axis=0).min() < _LEAST_MOVES
        if self.few_moves:
            self._extend_rest(int(np.argmax(~(steps == 0).all(axis=1))) + 1)

    def _extend_rest(self, before_step: int) -> None:
        """A step test starts from rest, which fixes the gain, but few rows may show it."""
        extra, quiet = len(self.y) // 4 - before_step, self.y[:before_step]
        if extra > 0 and np.all(np.ptp(quiet, axis=0) < 0.1):
            self.u = np.vstack([np.tile(self.u[0], (extra, 1)), self.u])
            self.y = np.vstack([np.tile(quiet.mean(axis=0), (extra, 1)), self.y])

    def width(self, lags: Lags) -> int:
        return lags.y_lags * self.y.shape[1] + (lags.u_lags + 1) * self.u.shape[1]

    def rows(self, history: int) -> Any:
        return rows_with_history(self.u, self.y, history)

    def check(self, lags: Lags) -> None:
        whole("the number of regressors", self.width(lags), 1, MAX_REGRESSORS)
        usable, needed = len(self.rows(lags.history)), max(MIN_ROWS, 2 * self.width(lags))
        if usable < needed:
            raise ValueError(f"too few rows for {lags}: {usable} are usable, and {needed} must be")

    def record(self, lags: Lags, rows: Any = None) -> Record:
        return Record.of(self.u, self.y, lags, rows)

    def model(self, lags: Lags, fit: Fit, noise: Array, record: Record, method: str) -> Model:
        # The extremes of each regressor mark the trained region's edge.
        edge = [*record.x.argmin(axis=0), *record.x.argmax(axis=0)]
        return Model(
            **lags._asdict(),
            dt=self.dt,
            u_scale=self.u_scale,
            y_scale=self.y_scale,
            u_names=self.u_names,
            y_names=self.y_names,
            basis=tuple(fit.form),
            weights=fit.weights,
            cov=fit.cov,
            noise=noise,
            bounds=self.bounds,
            anchors=record.x[np.union1d(thinned(len(record.x), _ANCHORS), edge)],
            method=method,
        )


def structures(log: Log, y_lags: int | None, u_lags: int | None, delay: int | None) -> list[Lags]:
    """The lags worth trying, given those that the user fixed. The last is the best for ARX."""
    limits = [("y_lags", y_lags, 1, MAX_LAGS), ("u_lags", u_lags, 0, MAX_LAGS)]
    smallest = Lags(
        *(
            low if given is None else whole(name, given, low, high)
            for name, given, low, high in [*limits, ("delay", delay, 0, MAX_DELAY)]
        )
    )
    log.check(smallest)
    total, reach = len(log.rows(smallest.history)), smallest.history
    while reach < smallest.history + _LONGEST_SCAN and len(log.rows(2 * reach)) > 0.85 * total:
        reach *= 2
    rows = spread_out(log.rows(reach), SELECTION_ROWS)

    def allowed(orders: Any, delays: Any) -> list[Lags]:
        wanted = (
            Lags(y_lags or order[0], order[1] if u_lags is None else u_lags, late)
            for order, late in product(orders, delays if delay is None else [delay])
        )
        room = min(log.width(Lags(2, 0, 0)) if log.few_moves else MAX_REGRESSORS, len(rows) // 8)
        fitting = (x for x in wanted if x.history <= reach and log.width(x) <= room)
        return list(dict.fromkeys(fitting)) or [smallest]

    late = arx.best_lags(log.u, log.y, rows, allowed([(1, 0), (2, 0), (3, 0)], range(reach))).delay
    delays = sorted({0, max(late - 2, 0), max(late - 1, 0), late})
    linear = arx.best_lags(log.u, log.y, rows, allowed(product(range(1, 9), range(9)), delays))
    simple = allowed([(1, 0), (2, 0), (2, 1), (3, 2)], sorted({0, linear.delay, late}))
    return [*(lags for lags in simple if lags != linear), linear]
