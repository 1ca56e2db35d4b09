"""The scores of a batch, as a table, a file and a picture."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from gp_agents.evaluation.plots import plain
from gp_agents.storage import atomic_write

START_SAMPLES = 300
# Each column of ratios, and what it compares.
SCORES = {
    "start": f"Start: IAE to sample {START_SAMPLES}, over the PID's",
    "settled": f"Settled: IAE after sample {START_SAMPLES}, over the PID's",
    "travel": f"Travel: mean |Δu| after sample {START_SAMPLES}, over the PID's",
    "against_relay": "IAE of the whole run, over the relay tuner's",
}
_DRAWN_RATIOS = (0.05, 100)  # others are drawn at these, so that no wild run flattens the rest
_MARKERS = "os^Dv"  # so that agents differ in more than colour


@dataclass(frozen=True, eq=False)
class BatchResults:
    """`rows` has a row a plant and agent. Its `SCORES` are ratios, infinite for a failed run."""

    rows: pd.DataFrame

    def summary(self) -> pd.DataFrame:
        """By agent and score: median, worst, the share below 1, and the number of failed runs."""
        found = {}
        for agent, rows in self.rows.groupby("agent", sort=False):
            for score in SCORES:
                ratios = rows[score]
                found[agent, score] = {
                    "median": np.median(ratios),
                    "worst": ratios.max(),
                    "worst_plant": rows.plant[ratios.idxmax()],
                    "wins": (ratios < 1).mean(),
                    "failed": (rows.failure != "").sum(),
                }
        summary = pd.DataFrame(list(found.values()))
        return summary.set_index(pd.MultiIndex.from_tuples(found, names=["agent", "score"]))

    def table(self) -> str:
        """The summary as text, and then the cause of each kind of failure."""
        ratio = "{:.2f}".format
        formats = {"median": ratio, "worst": ratio, "wins": "{:.0%}".format}
        lines = [
            f"Plants: {self.rows.plant.nunique()}. Start, settled and travel are ratios to the "
            "best robust PID; a win is a ratio below 1.",
            self.summary().reset_index().to_string(index=False, formatters=formats),
        ]
        failed = self.rows[self.rows.failure != ""]
        for (agent, why), rows in failed.groupby(["agent", "failure"], sort=False):
            lines.append(f"{agent} failed on {len(rows)}, first {rows.plant.iloc[0]}: {why}")
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.table()

    def plot(self) -> Figure:
        """Each score against normalised dead time. A failed run is a cross on the top edge."""
        figure = Figure(figsize=(11, 7), layout="constrained")
        grid = figure.subplots(2, 2, sharex=True)
        for axes, (score, title) in zip(grid.flat, SCORES.items(), strict=True):
            axes.set(title=title, yscale="log", xlim=(-0.02, 1.02))
            axes.axhline(1, color="k", linewidth=1)
            axes.grid(alpha=0.3)
            self._draw(axes, score)
            _label_ratios(axes)
        for axes in grid[-1]:
            axes.set_xlabel("normalised dead time, L / (L + T)")
        handles, labels = grid[0, 0].get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside upper center", ncols=min(len(labels), 5))
        return figure

    def _draw(self, axes: Any, score: str) -> None:
        for number, (agent, rows) in enumerate(self.rows.groupby("agent", sort=False)):
            style = {"color": f"C{number}", "linestyle": "none"}
            ran = rows[rows.failure == ""]
            marker = _MARKERS[number % len(_MARKERS)]
            label = plain(str(agent))
            ratios = ran[score].clip(*_DRAWN_RATIOS)
            axes.plot(ran.dead_time, ratios, marker=marker, ms=4, alpha=0.7, label=label, **style)
            failed = rows.dead_time[rows.failure != ""]
            if len(failed):
                edge = {"transform": axes.get_xaxis_transform(), "clip_on": False}
                top = np.ones(len(failed))
                axes.plot(failed, top, marker="x", label=f"{label}, failed", **edge, **style)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write batch.csv and batch.png."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        with atomic_write(Path(folder, "batch.csv")) as file:
            self.rows.to_csv(file, index=False)
        with atomic_write(Path(folder, "batch.png")) as file:
            self.plot().savefig(file, format="png", dpi=120)


def _label_ratios(axes: Any) -> None:
    """Plain numbers at 1, 2 and 5, over at least a halving and a doubling."""
    low, high = axes.get_ylim()
    axes.set_ylim(min(low, 0.5), max(high, 2))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=20))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
