"""The outcome of a comparison, which tabulates, plots and stores itself."""

import os
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gp_agents.evaluation import tables
from gp_agents.evaluation.folder import Folder, read_config, write_text
from gp_agents.evaluation.scores import Scores
from gp_agents.storage import atomic_write
from gp_envs.checks import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Results(Scores):
    """All in physical units.

    Attributes:
        config: Agents, environments, budgets, seeds and versions.
        runs: A row a run. A failed run has infinite errors, and its cause in `failure`.
        curves: A row for each training seed and checkpoint, if curves were traced.
        trajectories: By (environment, agent): "y", "r", "u" and "seconds", each (runs, steps,
            ...), and for dual controllers the "f" and "g" learnt in the first run.
    """

    def plot(self, env: str | None = None) -> "Figure":
        """Tracking bands and inputs of each agent, on the first environment unless one is named."""
        from gp_agents.evaluation import plots

        if env not in (None, *self.envs):
            raise ValueError(f"unknown environment {env!r}; these results have {self.envs}")
        return plots.tracking(self, env or self.envs[0])

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write tables, trajectories and the HTML report to a folder that holds no results yet."""
        from gp_agents.evaluation import report

        claimed = Folder(folder, self.config)
        path = claimed.path
        if claimed.finished:
            raise FileExistsError(f"{folder} already holds results: choose another folder")
        claimed.write_config()
        arrays: dict[str, Any] = {
            f"{self.envs.index(env)}-{self.agents.index(agent)}-{name}": array
            for (env, agent), named in self.trajectories.items()
            for name, array in named.items()
        }
        with atomic_write(path / "trajectories.npz") as file:
            np.savez(file, **arrays)
        summary, improvement = self.summary(), self.improvement()
        for name, text in {
            "table.md": tables.render(tables.readable(summary), "markdown"),
            "table.tex": tables.render(tables.readable(summary), "latex"),
            "report.html": report.html(self, summary, improvement),
            "summary.csv": tables.to_csv(summary),
            "improvement.csv": tables.to_csv(improvement),
            "curves.csv": tables.to_csv(self.curves),
            "runs.csv": tables.to_csv(self.runs),  # last, since it marks the folder as finished
        }.items():
            write_text(path / name, text)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Results":
        path = Path(folder)
        config = read_config(path)
        if not (path / "runs.csv").exists():
            raise ValueError(f"{folder} holds an unfinished comparison: run it again to resume")
        trajectories: dict[tuple[str, str], dict[str, Array]] = {}
        try:
            with np.load(path / "trajectories.npz", allow_pickle=False) as archive:
                for key, array in archive.items():
                    env, agent, name = key.split("-")
                    pair = config["environments"][int(env)][0], config["agents"][int(agent)][0]
                    trajectories.setdefault(pair, {})[name] = array
            runs, curves = (tables.from_csv(path / name) for name in ("runs.csv", "curves.csv"))
        except (zipfile.BadZipFile, EOFError, LookupError, ValueError) as error:
            raise ValueError(f"{folder} is damaged: {error}") from error
        return cls(config, runs, curves, trajectories)
