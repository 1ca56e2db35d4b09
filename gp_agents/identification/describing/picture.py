"""The panels of a model's picture. Each draws one output, and gives each input a colour."""

from typing import Any

import numpy as np
from scipy.signal import correlate

from gp_agents.identification.describing.operating import (
    names_of,
    operating_point,
    static_curve,
    trained_points,
)
from gp_agents.identification.describing.summary import labelled
from gp_agents.identification.model import Model
from gp_agents.identification.noise import BAND
from gp_agents.identification.rows import thinned
from gp_agents.scale import unscaled
from gp_envs.checks import Array

_SHOWN = 5000  # samples of a long record; more would be a blur
_LAGS = 30  # of the correlations, beyond the dead time
_DOTS = 500


def correlation(errors: Array, signal: Array, lags: int) -> Array:
    """Of errors[k] with signal[k - lag], from lag 0. Rows with NaN count for nothing."""
    a, b = (np.nan_to_num(values - np.nanmean(values)) for values in (errors, signal))
    size = np.linalg.norm(a) * np.linalg.norm(b[~np.isnan(errors)]) or 1.0
    return correlate(a, b)[len(b) - 1 :][: lags + 1] / size


def chance_correlation(errors: Array, signal: Array, lags: int) -> float:
    """The 95% bound on that of unrelated signals, each with its own memory (Bartlett)."""
    memory = correlation(errors, errors, lags)[1:] @ correlation(signal, signal, lags)[1:]
    return float(
        BAND * np.sqrt(max(1 + 2 * float(memory), 1.0) / np.count_nonzero(~np.isnan(errors)))
    )


def _label(axes: Any, title: str, x: str, y: str = "") -> None:
    axes.set_title(title, fontsize="medium")
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y, parse_math=False)


def _legend(axes: Any, lines: list[Any], names: Any) -> None:
    for text in axes.legend(lines, names, fontsize="small").get_texts():
        text.set_parse_math(False)


def _band(axes: Any, x: Any, low: Array, high: Array, colour: str = "C0") -> None:
    axes.fill_between(x, low, high, color=colour, alpha=0.25, linewidth=0)


class Panels:
    """Of a model and the physical inputs and outputs that it is checked on."""

    def __init__(self, model: Model, u: Array, y: Array) -> None:
        self._model, self._u, self._y = model, u[:, : model.n_u], y
        u_names, self._y_names = names_of(model)
        self._u_names = labelled(u_names, model.n_d)
        self._scale = np.hstack([model.u_scale, model.y_scale])
        self._trained = unscaled(trained_points(model), self._scale)
        self._step, self._rest = model.step_response(), operating_point(model)[0]
        curves = (static_curve(model, self._rest, i) for i in range(model.n_u))
        self._curves = [np.array([rest.point for rest in curve]) for curve in curves]
        self._lags = min(_LAGS + max(model.delays), len(y) - 1)

    def free_run(self, axes: Any, j: int, runs: dict[str, Array], std: Array, title: str) -> None:
        """`std` is the first run's deviation."""
        y = self._y[:_SHOWN, j]
        lines = axes.plot(y, "k", linewidth=1)
        low, high = axes.get_ylim()
        for k, run in enumerate(runs.values()):
            lines += axes.plot(run[:_SHOWN, j], f"C{k}", linewidth=1.2, zorder=3 - k / 100)
        first, reach = next(iter(runs.values()))[:_SHOWN, j], BAND * std[:_SHOWN, j]
        _band(axes, np.arange(len(y)), first - reach, first + reach)
        axes.set_ylim(low - (high - low) / 4, high + (high - low) / 4)
        _legend(axes, lines, ["measured", *runs])
        _label(axes, title, "sample", self._y_names[j])

    def one_step(self, axes: Any, errors: Array, std: Array) -> None:
        reach = BAND * std[:_SHOWN]
        _band(axes, np.arange(len(reach)), -reach, reach)
        axes.plot(errors[:_SHOWN], "k.", markersize=2)
        _label(axes, "one-step error and 95% band", "sample")

    def autocorrelation(self, axes: Any, errors: Array) -> None:
        own = correlation(errors, errors, self._lags)[1:]
        axes.vlines(np.arange(1, len(own) + 1), 0, own, "k")
        bound = BAND / np.sqrt(np.count_nonzero(~np.isnan(errors)))
        _band(axes, np.array([0, self._lags]), -bound * np.ones(2), bound * np.ones(2), "grey")
        _label(axes, "one-step error: autocorrelation", "lag in samples")

    def cross_correlation(self, axes: Any, errors: Array) -> None:
        lines = []
        for i, u in enumerate(self._u.T):
            # From lag 1: under feedback, the input at lag 0 rightly answers the error.
            values = correlation(errors, u, self._lags)[1:]
            lines += axes.plot(np.arange(1, len(values) + 1), values, f"C{i}.-", linewidth=1)
            for bound in np.array([-1, 1]) * chance_correlation(errors, u, self._lags):
                axes.axhline(bound, color=f"C{i}", linestyle=":", linewidth=1)
        _legend(axes, lines, self._u_names)
        _label(axes, "one-step error: correlation with inputs", "lag in samples")

    def step_response(self, axes: Any, j: int) -> None:
        step, lines = self._step, []
        for i in range(len(step.size)):
            lines += axes.plot(step.time, step.change[:, j, i], f"C{i}")
            _band(axes, step.time, step.low[:, j, i], step.high[:, j, i], f"C{i}")
        sizes = zip(self._u_names, step.size, strict=True)
        _legend(axes, lines, [f"{name} {size:+.3g}" for name, size in sizes])
        time = "time" if self._model.dt else "sample"
        _label(axes, "step response and 95% band", time, f"change in {self._y_names[j]}")

    def static_curve(self, axes: Any, j: int) -> None:
        n_u, lines = len(self._curves), []

        def draw(points: Array, i: int, style: str) -> Any:
            physical = unscaled(points, self._scale)
            across = physical[:, i] if n_u == 1 else 50 * (points[:, i] + 1)
            return axes.plot(across, physical[:, n_u + j], style)

        for i, curve in enumerate(self._curves):
            lines += draw(curve, i, f"C{i}")
            draw(self._rest.point[None], i, "ko")
        if n_u > 1:
            _legend(axes, lines, self._u_names)
        across = self._u_names[0] if n_u == 1 else "input, % of its logged range"
        # An integrator's curve is upright, which a narrow axis would hide.
        axes.set_xlim(*(unscaled(np.array([-1, 1]), self._scale[:, 0]) if n_u == 1 else (0, 100)))
        title = "static curve and operating point" if self._rest.steady else "no steady state found"
        _label(axes, title, across, self._y_names[j])

    def trained_region(self, axes: Any, j: int) -> None:
        """The output against an input; but two inputs first, to show if they moved together."""
        n_u, names = len(self._u_names), self._u_names + self._y_names
        across, up = (0, 1) if n_u > 1 and j == 0 else (j % n_u, n_u + j)
        checked = np.hstack([self._u, self._y])[thinned(len(self._y), _DOTS)]
        lines = axes.plot(*self._trained[:, [across, up]].T, "o", color="silver", markersize=5)
        lines += axes.plot(*checked[:, [across, up]].T, "k.", markersize=2)
        _legend(axes, lines, ["fitted", "checked"])
        _label(axes, "trained region", names[across], names[up])
