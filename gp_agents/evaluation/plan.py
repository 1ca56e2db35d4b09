"""Splits a comparison into jobs, and joins their parts into results."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gp_agents.evaluation.entries import AgentEntry
from gp_agents.evaluation.matchup import Matchup
from gp_agents.evaluation.results import Results
from gp_agents.evaluation.scoring import TRAJECTORIES, Scoring
from gp_agents.evaluation.training import Training
from gp_agents.evaluation.work import EPISODE, Part, derived_seed


@dataclass
class Pair:
    """One agent on one environment: its jobs by key, and the training that each scoring needs."""

    matchup: Matchup
    budget: int
    prior_samples: int
    trainings: dict[str, Training]
    scorings: dict[str, Scoring]
    needs: dict[str, str]

    @property
    def keys(self) -> list[str]:
        return [*self.trainings, *self.scorings]


def plan(number: int, entry: AgentEntry, first: Training, runs: int, seeds: int) -> Pair:
    traced = first.curve_runs and not (entry.sees_plant or entry.ready)
    count = seeds if first.budget or traced else 0
    trainings = {f"{number}-training-{i}": replace(first, index=i) for i in range(count)}
    groups = seeds if first.budget else min(runs, max(10, runs // 200))
    scorings = {
        f"{number}-runs-{i}": Scoring(first.matchup, first.seed, range(i, runs, groups))
        for i in range(groups)
    }
    needs = dict(zip(scorings, trainings, strict=True)) if first.budget else {}
    return Pair(first.matchup, first.budget, entry.prior_samples, trainings, scorings, needs)


def collect(config: dict[str, Any], pairs: list[Pair], done: dict[str, Part]) -> Results:
    tables, points, trajectories = [], [], {}
    for pair in pairs:
        env, agent = pair.matchup.env, pair.matchup.agent
        rows: dict[str, list[Any]] = {}
        floor = np.nan
        for index, (key, job) in enumerate(pair.scorings.items()):
            facts = dict(done[key].facts)
            floor = facts.pop("training_floor", floor)
            trained = done[pair.needs[key]].facts if pair.needs else {}
            shared = {
                "training_seed": index if trained else -1,
                "training_samples": trained.get("samples", 0) + pair.prior_samples,
                "training_cost": trained.get("cost", np.nan if pair.prior_samples else 0.0),
                "training_seconds": trained.get("seconds", 0.0),
            }
            facts["episode_seed"] = [derived_seed(job.seed, EPISODE, r) for r in job.runs]
            for name, values in (
                facts | {k: [v] * len(job.runs) for k, v in shared.items()}
            ).items():
                rows.setdefault(name, []).extend(values)
        order = np.argsort(rows["run"])
        table = pd.DataFrame({"env": env, "agent": agent, **rows, "training_floor": floor})
        tables.append(table.iloc[order])
        parts = [done[key].arrays for key in pair.scorings]
        trajectories[env, agent] = parts[0] | {
            name: np.concatenate([part[name] for part in parts])[order] for name in TRAJECTORIES
        }
        for index, key in enumerate(pair.trainings):
            points += [[env, agent, index, *point] for point in done[key].facts["curve"]]
    curves = pd.DataFrame(
        points, columns=["env", "agent", "training_seed", "budget", "samples", "j1"]
    )
    return Results(config, pd.concat(tables, ignore_index=True), curves, trajectories)
