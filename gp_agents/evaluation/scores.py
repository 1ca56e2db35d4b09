"""The numbers of a comparison, and their statistics."""

from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from gp_agents.evaluation import statistics, tables
from gp_agents.evaluation.work import CURVE_RUNS
from gp_envs import LoopSpec
from gp_envs.checks import Array

WITHIN = 1.5


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """What plots and the report read. `Results` describes the attributes."""

    config: dict[str, Any]
    runs: pd.DataFrame
    curves: pd.DataFrame
    trajectories: dict[tuple[str, str], dict[str, Array]]

    def __repr__(self) -> str:
        return self.table()

    @property
    def envs(self) -> list[str]:
        return [name for name, _ in self.config["environments"]]

    @property
    def agents(self) -> list[str]:
        return [name for name, _ in self.config["agents"]]

    def spec(self, env: str) -> LoopSpec:
        return LoopSpec(**dict(self.config["environments"])[env]["spec"])

    def _of(self, env: str, agent: str | None) -> pd.DataFrame:
        return self.runs[(self.runs.env == env) & (self.runs.agent == agent)]

    def floor(self, env: str, runs: int | None = None) -> Array:
        """The oracle's error in each of the first runs; NaN where it has none."""
        errors = self._of(env, self.config["oracle"]).j1.to_numpy()
        errors = errors if len(errors) else np.full(self.config["runs"], np.nan)
        return np.where(np.isfinite(errors), errors, np.nan)[:runs]

    def curve(self, env: str, agent: str) -> pd.DataFrame:
        """Samples and error at each checkpoint: the median and range over training seeds."""
        points = self.curves[(self.curves.env == env) & (self.curves.agent == agent)]
        return points.groupby("budget").agg(
            samples=("samples", "max"), j1=("j1", "median"), low=("j1", "min"), high=("j1", "max")
        )

    def summary(self, within: float = WITHIN) -> pd.DataFrame:
        """A row for each environment and agent; `_low` and `_high` bound 95% intervals.

        `samples_to_target` is the first checkpoint within `within` times the oracle's error.
        """
        rows = []
        for (env, agent), arrays in self.trajectories.items():
            runs, floor = self._of(env, agent), self.floor(env)
            row: dict[str, Any] = {"env": env, "agent": agent}
            excess = runs.j1.to_numpy() - floor
            for name, values, statistic in (
                ("j1", runs.j1, statistics.mean),
                ("j1_iqm", runs.j1, statistics.interquartile_mean),
                ("j15", runs.j15, statistics.mean),
                ("excess", excess, statistics.mean),
            ):
                ends = statistics.interval(values, runs.training_seed, statistic)
                row |= dict(zip((name, f"{name}_low", f"{name}_high"), ends, strict=True))
            samples = runs.training_samples.to_numpy()
            training_floor = self._of(env, self.config["oracle"]).training_floor.max()
            regret = runs.training_cost.to_numpy() - samples * training_floor
            curve = self.curve(env, agent)
            reached = curve.samples[curve.j1 <= within * floor[:CURVE_RUNS].mean()]
            rows.append(
                row
                | {
                    "times_oracle": runs.j1.mean() / floor.mean() if floor.any() else np.nan,
                    "regret": np.mean(regret + arrays["y"].shape[1] * excess),
                    "training_samples": samples.max(),
                    "samples_to_target": reached.min(),
                    "effort": runs.effort.mean(),
                    "movement": runs.movement.mean(),
                    "step_seconds": runs.step_seconds.mean(),
                    "training_seconds": runs.training_seconds.mean(),
                    "runs": len(runs),
                    "failures": int((runs.failure != "").sum()),
                }
            )
        return pd.DataFrame(rows)

    def improvement(self) -> pd.DataFrame:
        """For each ordered pair, the probability that `agent` beats `rival` on the same episode."""
        rows = []
        for env in self.envs:
            for agent, rival in permutations(self.agents, 2):
                ours, theirs = self._of(env, agent), self._of(env, rival)
                won = statistics.wins(ours.j1.to_numpy(), theirs.j1.to_numpy())
                groups = np.maximum(ours.training_seed.to_numpy(), theirs.training_seed.to_numpy())
                rows.append([env, agent, rival, *statistics.interval(won, groups)])
        return pd.DataFrame(rows, columns=["env", "agent", "rival", "probability", "low", "high"])

    def failures(self) -> pd.DataFrame:
        """How many runs failed for each cause."""
        failed = self.runs[self.runs.failure != ""]
        return (
            failed.groupby(["env", "agent", "failure"], sort=False).size().reset_index(name="runs")
        )

    def table(self, style: str = "text") -> str:
        """The summary as "text", "markdown" or "latex"."""
        return tables.render(tables.readable(self.summary()), style)
