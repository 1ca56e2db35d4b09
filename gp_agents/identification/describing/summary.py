"""A model in an engineer's terms, as attributes and as text."""

import re
from dataclasses import dataclass
from itertools import cycle, product
from math import floor, inf, isfinite, log10
from typing import Any

import numpy as np

from gp_agents.identification.describing.channels import STABILITIES, Channel, Estimate, Stack
from gp_agents.identification.describing.operating import (
    Fitted,
    kind_of,
    names_of,
    operating_point,
    static_curve,
)
from gp_agents.scale import unscaled
from gp_agents.threads import one_thread
from gp_envs.checks import Array

_ROUGH = 0.1  # a misfit that the reader should hear of
_MINOR = 0.1  # a channel with this share of its output's largest effect does not set `nonlinearity`
# Ratios of gains or of time constants. One linear controller with the usual gain margin copes
# with the second.
_NEARLY_LINEAR, _MILDLY_NONLINEAR = 1.25, 2.0


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """`summary[output, input]` is a `Channel`, by names or by numbers.

    Attributes:
        kind: "linear", "GP", or "nonlinear" for equations with no GP.
        rivals: How many other models the intervals take in.
        n_d: How many of the inputs, the last ones, are measured disturbances.
        u: The inputs at the operating point; `y` likewise.
        half_ranges: Those of the logged inputs, then of the outputs.
        steady: False if no steady state was found, so that the point is only a typical one.
        unstable_elsewhere: Whether it is stable here, but not at every steady state logged.
        nonlinearity: The largest ratio between gains, or time constants, over the trained region.
            It is 1 for a linear model, and infinite if a gain changes sign.
    """

    kind: str
    method: str
    rivals: int
    dt: float | None
    u_names: tuple[str, ...]
    y_names: tuple[str, ...]
    n_d: int
    u: Array
    y: Array
    half_ranges: Array
    steady: bool
    channels: tuple[Channel, ...]
    unstable_elsewhere: bool
    nonlinearity: float
    notes: tuple[str, ...]

    def __getitem__(self, pair: tuple[int | str, int | str]) -> Channel:
        places = []
        for key, names in zip(pair, (self.y_names, self.u_names), strict=True):
            if isinstance(key, str) and key not in names:
                raise KeyError(f"{key!r} is not among {names}: give the output, then the input")
            places.append(names.index(key) if isinstance(key, str) else range(len(names))[key])
        return self.channels[places[0] * len(self.u_names) + places[1]]

    def stability_of(self, output: int) -> str:
        channels = (self[output, i] for i in range(len(self.u_names)))
        return max((channel.stability for channel in channels), key=STABILITIES.index)

    @property
    def stability(self) -> str:
        """The worst of the channels': "stable", "integrating" or "unstable"."""
        return max((channel.stability for channel in self.channels), key=STABILITIES.index)

    def __repr__(self) -> str:
        return self.text()

    def text(self, time_unit: str | None = None) -> str:
        """`time_unit` is the name of `dt`'s unit."""
        unit = "samples" if self.dt is None else time_unit or ""
        levels = map(rounded_level, [*self.u, *self.y], self.half_ranges)
        values = zip(self.u_names + self.y_names, levels, strict=True)
        point = ", ".join(f"{name} = {value}" for name, value in values)
        lines = [f"Kind: {self.kind}"]
        if self.rivals:
            lines.append(f"Other models that fit as well, and widen the intervals: {self.rivals}")
        lines.append(f"At rest at {point}" if self.steady else f"No steady state found; at {point}")
        elsewhere = " here, but not in all of the trained region" * self.unstable_elsewhere
        lines.append(f"Stability: {self.stability}{elsewhere}")
        lines.append(f"Nonlinearity: {self._how_nonlinear()}")
        lines.append("In brackets: 95% intervals" + ("" if unit else "; times are in dt's unit"))
        for channel, source in zip(self.channels, cycle(labelled(self.u_names, self.n_d))):
            rows = _rows(channel, unit, varies=self.kind != "linear")
            lines += ["", f"{source} -> {channel.output}"]
            lines += [f"  {label:19}{figure}".rstrip() for label, figure in rows]
        lines += [""] * bool(self.notes) + [f"Note: {note}" for note in self.notes]
        return "\n".join(map(one_line, lines))

    def _how_nonlinear(self) -> str:
        if self.kind == "linear":
            return "none in the model"
        if self.nonlinearity == inf:
            return "strong; a gain changes sign within the trained region"
        grade = np.searchsorted([_NEARLY_LINEAR, _MILDLY_NONLINEAR], self.nonlinearity)
        return (
            f"{('slight', 'mild', 'strong')[grade]}; gains and time constants vary by up to "
            f"{self.nonlinearity:.3g} times over the trained region"
        )


def labelled(names: tuple[str, ...], n_d: int) -> tuple[str, ...]:
    """A model's inputs, with its disturbances marked as such."""
    planned = len(names) - n_d
    return (*names[:planned], *(f"{name} (disturbance)" for name in names[planned:]))


def one_line(text: str) -> str:
    """A user's name may hold characters that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f]", " ", text)


def rounded_level(value: float, half_range: float) -> str:
    """To a thousandth of the half-range or finer, however far from zero that lies."""
    return f"{round(value, 3 - floor(log10(half_range))) + 0.0:.15g}"


def _figure(estimate: Estimate, unit: str = "") -> str:
    """To the interval's second digit, but with three to five digits."""
    size = max(abs(each) for each in estimate if isfinite(each)) or 1.0
    width = min(max(estimate.high - estimate.low, size / 1000), size / 10)
    value, low, high = (round(each, 1 - floor(log10(width))) + 0.0 for each in estimate)
    unit = "sample" if (value, unit) == (1, "samples") else unit
    return f"{value:g} {unit}".rstrip() + f" [{low:g}, {high:g}]"


def _rows(channel: Channel, unit: str, *, varies: bool) -> list[tuple[str, str]]:
    rows = [("gain", _figure(channel.gain))] if channel.gain else []
    if not channel.dead_time:
        return [*rows, ("no effect that the log can tell from none", "")]
    if channel.slope:
        per = f"per {unit.replace('samples', 'sample') or 'unit of time'}"
        power = f"^{channel.integrators}" * (channel.integrators > 1)
        rows.append(("integrates: slope", _figure(channel.slope, per + power)))
    for lag in channel.time_constants:
        growth = Estimate(-lag.value, -lag.high, -lag.low)
        label, shown = ("time constant", lag) if lag.value > 0 else ("runs away, e-fold", growth)
        rows.append((label, _figure(shown, unit)))
    for period, damping in channel.resonances:
        rows.append(("resonance", f"period {_figure(period, unit)}, damping {_figure(damping)}"))
    rows.append(("dead time", _figure(channel.dead_time, unit)))
    if channel.inverse_response:
        rows.append(("inverse response", "it first moves the wrong way"))
    if varies and channel.gain_range:
        low, high = channel.gain_range
        spans = f"{'gain' if channel.gain else 'slope'} {low:.3g} to {high:.3g}"
        if channel.time_range:
            low, high = channel.time_range
            spans += f", slowest mode {low:.3g} to {high:.3g} {unit}"
        rows.append(("over the region", spans))
    if channel.misfit > _ROUGH:
        rows.append(("only roughly", f"these figures miss {channel.misfit:.0%} of the response"))
    return rows


def _ratio(span: tuple[float, float] | None) -> float:
    low, high = span or (1.0, 1.0)
    return max(high / low, low / high) if low * high > 0 else inf


def _nonlinearity(channels: list[Channel], half_u: Array) -> float:
    """Of one output's channels."""
    effects = half_u * [np.abs(channel.gain_range or 0.0).max() for channel in channels]
    major = (c for c, size in zip(channels, effects, strict=True) if size >= _MINOR * effects.max())
    return max(_ratio(span) for c in major for span in (c.gain_range, c.time_range))


@one_thread
def summarise(model: Fitted, u: Any, y: Any, seed: int, n_d: int) -> Summary:
    (u_names, y_names), kind = names_of(model), kind_of(model)
    n_u, (rest, firm) = len(u_names), operating_point(model, u, y)
    curves = [static_curve(model, rest, i) for i in range(n_u) if kind != "linear"]
    elsewhere = [each for curve in curves for each in curve]
    stack = Stack(model, rest, firm, seed, elsewhere)
    channels = [stack.channel(*pair) for pair in product(range(len(y_names)), range(n_u))]
    by_output = (channels[first : first + n_u] for first in range(0, len(channels), n_u))
    stable = all(channel.stability == "stable" for channel in channels)
    grows = any(np.abs(np.linalg.eigvals(each.a)).max() > 1 for each in elsewhere)
    return Summary(
        kind=kind,
        method=model.method,
        rivals=len(model.members) - 1,
        dt=model.dt,
        u_names=u_names,
        y_names=y_names,
        n_d=n_d,
        u=unscaled(rest.u, model.u_scale),
        y=unscaled(rest.y, model.y_scale),
        half_ranges=np.append(model.u_scale[1], model.y_scale[1]),
        steady=rest.steady,
        channels=tuple(channels),
        unstable_elsewhere=stable and grows,
        nonlinearity=max(_nonlinearity(own, model.u_scale[1]) for own in by_output),
        notes=model.notes,
    )
