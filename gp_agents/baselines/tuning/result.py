"""Tuned settings with what they do, as attributes, as text, as a picture and as an agent."""

import textwrap
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gp_agents.baselines.robust_design import FREQUENCIES
from gp_agents.baselines.tuning.figures import Margins, Response
from gp_agents.baselines.tuning.pair import Pair
from gp_agents.baselines.tuning.settings import DIGITS, LAW, PIDSettings, TunedPID
from gp_agents.identification.describing.summary import one_line, rounded_level
from gp_envs.checks import Array, positive
from gp_envs.env import spec_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WIDTH = 100


@dataclass(frozen=True, eq=False, repr=False)
class PIDTuning:
    """What `tune_pid` gives. Print it.

    Attributes:
        u: The input at the operating point; `y` likewise.
        sensitivity: |S| at the design's frequencies: a row for the model, then one a drawn plant.
        schedule: For a nonlinear model, tunings at other operating points, in order.
        feedforward: For each measured disturbance, the input to add for a unit of it.
        notes: What the reader should know before using the settings.
    """

    settings: PIDSettings
    margins: Margins
    response: Response
    u: float
    y: float
    sensitivity: Array
    feedforward: dict[str, float]
    notes: tuple[str, ...]
    pair: Pair
    schedule: tuple["PIDTuning", ...] = ()

    def agent(self, env: Any = None) -> TunedPID:
        """The law with these settings, for an environment or spec; by default, for the model's."""
        pair, model = self.pair, self.pair.model
        if env is not None:
            spec = spec_of(env)
        elif model.planned == 1:
            spec = model.loop_spec(pair.spec.u_range, tracked=pair.output)
        else:
            spec = pair.spec
        model.check_fits(replace(model.loop_spec(), dt=spec.dt))
        settings = asdict(self.settings)
        if model.dt is None:  # the times are in samples
            settings |= {name: spec.dt * settings[name] for name in ("ti", "td", "tf")}
        return TunedPID(spec, **settings)

    def proportional_band(self, span: float) -> float:
        """In percent of a transmitter's `span`: the error that moves the input over its range."""
        error = 2 * self.pair.spec.u_scale[1, 0] / abs(self.settings.kc)
        return float(100 * error / positive("span", span))

    def __repr__(self) -> str:
        return self.text()

    def text(self, span: float | None = None) -> str:
        """`span` is the transmitter's, for the band; by default it is the logged output's."""
        spec = self.pair.spec
        (u_name,), (y_name,), ((low,), (high,)) = spec.u_names, spec.y_names, spec.u_range
        unit = "samples" if self.pair.model.dt is None else "the unit of dt"
        u, y = self._levels()
        lines = [
            f"{'PID' if self.settings.td else 'PI'} that moves OP = {u_name}, from {low:g} to "
            f"{high:g}, to hold PV = {y_name}",
            f"At {u_name} = {u}, {y_name} = {y}. It runs every dt = {spec.dt:g}, and times are in "
            f"{unit}.",
        ]
        sections = {
            "Settings": self._settings_rows(2 * spec.y_scale[1, 0] if span is None else span),
            "The law that they are for": self._law(),
            "Margins": self._margin_rows(),
            "Predicted response": self._response_rows(),
            "Gain schedule": self._schedule_rows(),
            "Static feedforward": [
                f"add {_short(gain)} to OP for each unit that {name} rises"
                for name, gain in self.feedforward.items()
            ],
        }
        for title, rows in sections.items():
            lines += ["", title, *(f"  {row}" for row in rows)] if rows else []
        for note in self.notes:
            lines += ["", *textwrap.wrap(f"Note: {note}", _WIDTH)]
        return "\n".join(map(one_line, lines))

    def _levels(self) -> tuple[str, str]:
        spec = self.pair.spec
        return rounded_level(self.u, spec.u_scale[1, 0]), rounded_level(self.y, spec.y_scale[1, 0])

    def _settings_rows(self, span: float) -> list[str]:
        pid, band = self.settings, self.proportional_band(span)
        ratio = f"   N = {_short(pid.td / pid.tf)} (Td over Tf)" if pid.td and pid.tf else ""
        answer = "falls" if pid.action == "reverse" else "rises"
        return _labelled(
            ("ISA", f"Kc = {_exact(pid.kc)}   Ti = {_exact(pid.ti)}   Td = {_exact(pid.td)}"),
            ("parallel", f"Kp = {_exact(pid.kp)}   Ki = {_exact(pid.ki)}   Kd = {_exact(pid.kd)}"),
            ("filter on PV", f"Tf = {_exact(pid.tf)}{ratio}"),
            ("set-point weight", f"b = {pid.weight:g}"),
            ("action", f"{pid.action}: OP {answer} when PV rises"),
            ("proportional band", f"{_exact(band)}% of a PV span of {_exact(span)}"),
        )

    def _law(self) -> list[str]:
        return [
            *LAW,
            "Kp = Kc, Ki = Kc / Ti and Kd = Kc * Td. The derivative has no filter but Tf.",
            "OP is clipped to its range. I moves towards a limit only until OP reaches it.",
            "To start without a bump, set PVf = PV and I = OP - Kp * (b * SP - PV).",
        ]

    def _margin_rows(self) -> list[str]:
        margins = self.margins
        worst = f"at most {margins.worst_ms:.2f} on plants drawn from its uncertainty"
        least = f", and {_short(margins.low_gain)} downwards" if margins.low_gain else ""
        return _labelled(
            ("Ms", f"{margins.ms:.2f} on the model, and {worst}"),
            ("Mt", f"{margins.mt:.2f}"),
            ("gain margin", f"{_short(margins.gain)}{least}"),
            ("phase margin", f"{margins.phase:.0f} degrees"),
            ("delay margin", _short(margins.delay)),
            ("noise in OP", f"{_short(margins.input_noise)} RMS"),
        )

    def _response_rows(self) -> list[str]:
        found = self.response
        return _labelled(
            (
                f"SP {found.step:+.3g}",
                f"90% of the way after {found.rise_time:g}, overshoot {found.overshoot:.0%}, "
                f"within 5% after {found.settling_time:g}",
            ),
            (
                f"load {found.load:+.3g} on OP",
                f"largest error {_short(found.load_peak)}, "
                f"within 5% of that after {found.recovery_time:g}",
            ),
        )

    def _schedule_rows(self) -> list[str]:
        rows = [["OP", "PV", "Kc", "Ti", "Td", "Tf", "b", "Ms"]] * bool(self.schedule)
        for point in self.schedule:
            settings = map(_exact, asdict(point.settings).values())
            rows.append([*point._levels(), *settings, f"{point.margins.ms:.2f}"])
        return [" ".join(f"{cell:11}" for cell in row).rstrip() for row in rows]

    def plot(self) -> "Figure":
        """The predicted response, and the sensitivity with its spread over the drawn plants."""
        from matplotlib.figure import Figure

        spec, found = self.pair.spec, self.response
        figure = Figure(figsize=(11, 5.5), layout="constrained")
        axes = figure.subplot_mosaic([["y", "s"], ["u", "s"]], width_ratios=(3, 2))
        axes["y"].plot(found.time, found.y, label="predicted")
        axes["y"].axhline(found.setpoint, color="k", linestyle="--", lw=1, label="set-point")
        axes["u"].step(found.time, found.u, where="post")
        for name, (label,) in ("y", spec.y_names), ("u", spec.u_names):
            axes[name].axvline(found.load_time, color="grey", linestyle=":", label="load begins")
            axes[name].set_ylabel(label, parse_math=False)
        axes["y"].legend()
        axes["u"].set_xlabel("time" if self.pair.model.dt else "sample")

        frequencies = FREQUENCIES / spec.dt
        spread = np.min(self.sensitivity, axis=0), np.max(self.sensitivity, axis=0)
        axes["s"].semilogx(frequencies, self.sensitivity[0], label="the model")
        axes["s"].fill_between(frequencies, *spread, alpha=0.3, label="its uncertainty")
        axes["s"].set(xlabel="radians a unit of time", ylabel="sensitivity, whose peak is Ms")
        axes["s"].legend()
        return figure


def _labelled(*rows: tuple[str, str]) -> list[str]:
    return [f"{label:20} {figure}" for label, figure in rows]


def _exact(value: float) -> str:
    return f"{float(f'{value:.{DIGITS}g}') + 0.0:g}"


def _short(value: float) -> str:
    return f"{float(f'{value:.3g}'):g}"
