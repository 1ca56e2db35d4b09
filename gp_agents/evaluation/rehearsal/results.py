"""A rehearsal's runs, as a verdict, a table and a picture."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gp_agents.evaluation.plots import plain
from gp_agents.evaluation.rehearsal.verdicts import Run, Verdict
from gp_agents.evaluation.tables import render
from gp_agents.identification.describing.summary import one_line
from gp_envs.checks import Array
from gp_envs.spec import LoopSpec


@dataclass(frozen=True, eq=False, repr=False)
class Rehearsal:
    """What `rehearse` gives. Print it.

    Attributes:
        runs: One for each plant. The first is on the model itself.
        hold: Samples from one event to the next.
        delay_error: For each input, in the unit of `dt`.
        notes: On any part of the model's uncertainty that was left out.
    """

    runs: tuple[Run, ...]
    spec: LoopSpec
    limits: Array
    hold: int
    gain_error: float
    delay_error: Array
    notes: tuple[str, ...]

    @property
    def worst(self) -> Run:
        """That of the worst verdict and, among those, of the largest error."""
        return max(self.runs, key=lambda run: (run.verdict.severity, self._error(run)))

    @property
    def verdict(self) -> Verdict:
        return self.worst.verdict

    @property
    def passed(self) -> bool:
        return self.verdict is Verdict.PASSES

    def __bool__(self) -> bool:
        return self.passed

    def _error(self, run: Run) -> float:
        tracked = list(self.spec.tracked)
        errors = np.abs(run.y[:, tracked] - run.r) / self.spec.y_scale[1, tracked]
        return float(np.nan_to_num(errors, nan=np.inf).mean()) / 2 if tracked else 0.0

    def _travel(self, run: Run) -> float:
        moves = np.abs(np.diff(run.u, axis=0)) / self.spec.u_scale[1]
        return float(np.nan_to_num(moves, nan=np.inf).mean()) / 2

    def table(self) -> pd.DataFrame:
        """A row a plant. `error` is the mean |r - y| and `travel` the mean |du|, in ranges."""
        rows = [
            (run.plant, str(run.verdict), self._error(run), self._travel(run), run.detail)
            for run in self.runs
        ]
        return pd.DataFrame(rows, columns=["plant", "verdict", "error", "travel", "detail"])

    def __repr__(self) -> str:
        table = self.table()
        for name in "error", "travel":
            table[name] = [f"{value:.2%}" if value < np.inf else "-" for value in table[name]]
        delays = " and ".join(f"{delay:.3g}" for delay in self.delay_error)
        lines = [
            self._headline(),
            f"Gains are wrong by a factor of {1 + self.gain_error:g}, and dead times by {delays}. "
            f"Events are {self.hold} samples apart.",
            *self.notes,
        ]
        return "\n".join(map(one_line, lines)) + "\n\n" + render(table, "text").rstrip()

    def _headline(self) -> str:
        count, worst = len(self.runs), self.worst
        if self.passed:
            return f"Passes on all {count} plants."
        failed = sum(run.verdict is not Verdict.PASSES for run in self.runs)
        return f"Fails on {failed} of {count} plants. At worst it {worst.verdict}: {worst.plant}."

    def plot(self) -> Figure:
        """A panel for each output and input, with the model's run and the worst picked out."""
        spec, first, worst = self.spec, self.runs[0], self.worst
        names = spec.y_names + spec.u_names
        figure = Figure(figsize=(11, 1 + 2.4 * len(names)), layout="constrained")
        figure.suptitle(plain(self._headline()))
        time = spec.dt * np.arange(1, len(first.y) + 1)
        panels = figure.subplots(len(names), sharex=True)
        for k, (axes, name) in enumerate(zip(panels, names, strict=True)):
            signals = {run: np.hstack([run.y, run.u])[:, k] for run in self.runs}
            others = axes.plot(time, np.transpose(list(signals.values())), color="silver", lw=0.8)
            others[0].set_label("other plants")
            axes.plot(time, signals[worst], "C3", lw=1.2, label=f"worst: {worst.plant}")
            axes.plot(time, signals[first], "C0", lw=1.2, label=first.plant)
            axes.set_ylabel(plain(name))
            if k in spec.tracked:
                axes.plot(time, first.r[:, spec.tracked.index(k)], "k--", lw=1, label="set-point")
            if k < spec.n_y:
                self._frame(axes, k)
        panels[0].legend(fontsize="small")
        panels[-1].set_xlabel("time")
        return figure

    def _frame(self, axes: Axes, output: int) -> None:
        """Draw the limits, and keep a run that diverges from flattening the rest."""
        for limit in filter(np.isfinite, self.limits[:, output]):
            axes.axhline(limit, color="k", linestyle=":", label="limit")
        if self.verdict is Verdict.DIVERGES:
            middle, half = self.spec.y_scale[:, output]
            axes.set_ylim(*np.clip(axes.get_ylim(), middle - 3 * half, middle + 3 * half))
