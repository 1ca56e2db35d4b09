"""Scores any agents on any environments, over common seeds."""

import json
import os
import platform
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib import metadata
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from gp_agents.controllers.agent import MAX_TRAINING_SAMPLES
from gp_agents.evaluation import entries, executors, work
from gp_agents.evaluation.folder import Folder
from gp_agents.evaluation.results import Results
from gp_agents.evaluation.work import Part, Scoring, Training
from gp_agents.extras import require
from gp_envs import TrackingEnv
from gp_envs.checks import whole

MAX_RUNS = 100_000
MAX_SCORED_STEPS = 50_000_000  # over all agents and runs, since every trajectory is kept
MAX_JOBS = 1024
_PACKAGES = ("gp-control", "gymnasium", "numba", "numpy", "scipy", "stable-baselines3", "torch")


@dataclass
class _Pair:
    """One agent on one environment: its jobs by key, and the training that each scoring needs."""

    env: str
    agent: str
    trainings: dict[str, Training]
    scorings: dict[str, Scoring]
    needs: dict[str, str]


def evaluate(
    agents: Any,
    envs: Any,
    *,
    runs: int = 100,
    seed: int = 0,
    training: int | Mapping[str, int] | None = None,
    training_seeds: int = 5,
    curves: bool = False,
    jobs: int = 1,
    scheduler: str | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Results:
    """Run every agent `runs` times on every environment, with the same noise and references.

    Args:
        agents: A list, or a dict by name, of: names from `gp-control list`, "module:name",
            classes or functions taking (spec, seed=), ready agents, or objects with `predict`.
        envs: A list, or a dict by name, of ids, "module:name" or environments.
        training: Samples for `learn`, for all or by agent; else each one's `default_training`.
        training_seeds: Independent trainings of an agent; the runs are shared out among them.
        curves: Also trace error against training samples.
        jobs: Worker processes. The numbers do not depend on it.
        scheduler: The address of a Dask scheduler to run on instead.
        out: A folder that keeps finished work, from which the same call resumes.
    """
    runs, seed = whole("runs", runs, 1, MAX_RUNS), whole("seed", seed, 0, 2**63)
    training_seeds = min(whole("training_seeds", training_seeds, 1, MAX_RUNS), runs)
    whole("jobs", jobs, 1, MAX_JOBS)
    if scheduler:
        require("distributed", "cluster")
    named, tasks = entries.agent_entries(agents), entries.tasks(envs)
    steps = runs * len(named) * sum(task.steps for task in tasks.values())
    whole("agents times runs times steps", steps, 1, MAX_SCORED_STEPS)
    asked = dict(training) if isinstance(training, Mapping) else dict.fromkeys(named, training)
    for name, budget in asked.items():
        if name not in named:
            raise ValueError(f"training names {name!r}, which is not among the agents")
        whole("training", 0 if budget is None else budget, 0, MAX_TRAINING_SAMPLES)

    pairs: list[_Pair] = []
    budgets = {env: dict.fromkeys(named, 0) for env in tasks}
    for (env, task), (name, entry) in product(tasks.items(), named.items()):
        budget = asked.get(name)
        budget = entry.default_training(TrackingEnv(task)) if budget is None else int(budget)
        budgets[env][name] = budget = 0 if entry.is_oracle else budget
        job = Training(task, entry, seed, 0, budget, min(runs, work.CURVE_RUNS) * curves)
        pairs.append(_plan(len(pairs), env, name, job, runs, training_seeds))
    config = {
        "agents": [[name, entry.fingerprint()] for name, entry in named.items()],
        "environments": [[name, entries.describe_task(task)] for name, task in tasks.items()],
        "oracle": next((name for name, entry in named.items() if entry.is_oracle), None),
        "runs": runs,
        "seed": seed,
        "training": budgets,
        "training_seeds": training_seeds,
        "curves": curves,
        "versions": _versions(),
    }
    config = json.loads(json.dumps(config))
    folder = None if out is None else Folder(out, config)
    if folder and folder.finished:
        return Results.load(folder.path)
    results = _collect(config, pairs, _execute(pairs, folder, jobs, scheduler, progress))
    if folder:
        results.save(folder.path)
    return results


def _versions() -> dict[str, str]:
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in _PACKAGES}
    return {"python": platform.python_version()} | {k: v.version for k, v in found.items() if v}


def _plan(number: int, env: str, agent: str, first: Training, runs: int, seeds: int) -> _Pair:
    entry = first.entry
    traced = first.curve_runs and not (entry.is_oracle or entry.ready)
    count = seeds if first.budget or traced else 0
    trainings = {f"{number}-training-{i}": replace(first, index=i) for i in range(count)}
    groups = seeds if first.budget else min(runs, max(10, runs // 200))
    scorings = {
        f"{number}-runs-{i}": Scoring(first.task, entry, first.seed, range(i, runs, groups), None)
        for i in range(groups)
    }
    needs = dict(zip(scorings, trainings, strict=True)) if first.budget else {}
    return _Pair(env, agent, trainings, scorings, needs)


def _execute(
    pairs: list[_Pair], folder: Folder | None, processes: int, scheduler: str | None, progress: bool
) -> dict[str, Part]:
    trainings = {key: job for pair in pairs for key, job in pair.trainings.items()}
    scorings = {key: job for pair in pairs for key, job in pair.scorings.items()}
    needs = {key: source for pair in pairs for key, source in pair.needs.items()}
    keys = [*trainings, *scorings]
    done = {key: part for key in keys if folder and (part := folder.get(key))}
    for key, source in needs.items():
        kept = done.get(source)
        if key not in done and kept and kept.agent is None and not kept.facts["failure"]:
            del done[source]  # its agent could not be stored

    with tqdm(
        total=len(keys), initial=len(done), unit="job", disable=None if progress else True
    ) as bar:

        def run(jobs: executors.Jobs) -> None:
            if not jobs:
                return
            for key, part in (
                executors.run_on_cluster(jobs, scheduler)
                if scheduler
                else executors.run_locally(jobs, processes)
            ):
                done[key] = part
                if folder:
                    folder.put(key, part)
                bar.update()

        # Long trainings go first, so that no worker is left alone with one at the end.
        waiting = sorted(trainings.keys() - done, key=lambda key: (-trainings[key].budget, key))
        run({key: trainings[key] for key in waiting})
        run(
            {
                key: replace(job, trained=done[needs[key]] if key in needs else None)
                for key, job in scorings.items()
                if key not in done
            }
        )
    return done


def _collect(config: dict[str, Any], pairs: list[_Pair], done: dict[str, Part]) -> Results:
    tables, points, trajectories = [], [], {}
    for pair in pairs:
        rows: dict[str, list[Any]] = {}
        floor = np.nan
        for index, (key, job) in enumerate(pair.scorings.items()):
            facts = dict(done[key].facts)
            floor = facts.pop("training_floor", floor)
            trained = done[pair.needs[key]].facts if pair.needs else {}
            shared = {
                "training_seed": index if trained else -1,
                "training_samples": trained.get("samples", 0) + job.entry.prior_samples,
                "training_cost": trained.get("cost", np.nan if job.entry.prior_samples else 0.0),
                "training_seconds": trained.get("seconds", 0.0),
            }
            facts["episode_seed"] = [work.derived_seed(job.seed, work.EPISODE, r) for r in job.runs]
            for name, values in (
                facts | {k: [v] * len(job.runs) for k, v in shared.items()}
            ).items():
                rows.setdefault(name, []).extend(values)
        order = np.argsort(rows["run"])
        table = pd.DataFrame(
            {"env": pair.env, "agent": pair.agent, **rows, "training_floor": floor}
        )
        tables.append(table.iloc[order])
        parts = [done[key].arrays for key in pair.scorings]
        trajectories[pair.env, pair.agent] = parts[0] | {
            name: np.concatenate([part[name] for part in parts])[order]
            for name in ("y", "r", "u", "seconds")
        }
        for index, key in enumerate(pair.trainings):
            points += [[pair.env, pair.agent, index, *point] for point in done[key].facts["curve"]]
    curves = pd.DataFrame(
        points, columns=["env", "agent", "training_seed", "budget", "samples", "j1"]
    )
    return Results(config, pd.concat(tables, ignore_index=True), curves, trajectories)
