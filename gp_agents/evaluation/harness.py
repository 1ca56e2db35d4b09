"""Scores any agents on any environments, over common seeds."""

import json
import os
from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import product
from typing import Any

from tqdm.auto import tqdm

from gp_agents.controllers.agent import MAX_TRAINING_SAMPLES
from gp_agents.evaluation import entries, provenance
from gp_agents.evaluation.entries import AgentEntry
from gp_agents.evaluation.executors import Cluster, Machine
from gp_agents.evaluation.folder import Folder
from gp_agents.evaluation.matchup import Matchup, match
from gp_agents.evaluation.plan import Pair, collect, plan
from gp_agents.evaluation.results import Results
from gp_agents.evaluation.resuming import resume, stamps
from gp_agents.evaluation.training import Budgeting, Training
from gp_agents.evaluation.work import CURVE_RUNS, Job, Part
from gp_agents.extras import require
from gp_envs.checks import positive, whole

MAX_RUNS = 100_000
MAX_SCORED_STEPS = 50_000_000  # over all agents and runs, since every trajectory is kept
MAX_JOBS = 1024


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
    time_limit: float | None = None,
    out: str | os.PathLike[str] | None = None,
    reuse_own: bool = False,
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
        time_limit: Seconds for one run, or one training, after which it has failed. By default
            two minutes for a run and fifteen for a training, and a quarter of a second a sample.
        out: A folder that keeps finished work, from which the same call resumes. Work that ran
            your own code is redone, and what it replaces is kept under `earlier/`.
        reuse_own: Resume that work too, on your word that nothing it runs or reads has changed.
    """
    runs, seed = whole("runs", runs, 1, MAX_RUNS), whole("seed", seed, 0, 2**63)
    training_seeds = min(whole("training_seeds", training_seeds, 1, MAX_RUNS), runs)
    whole("jobs", jobs, 1, MAX_JOBS)
    time_limit = None if time_limit is None else positive("time_limit", time_limit)
    if scheduler:
        require("distributed", "cluster")
    tasks = entries.tasks(envs)
    named = entries.agent_entries(agents, [task.spec for task in tasks.values()])
    steps = runs * len(named) * sum(task.steps for task in tasks.values())
    whole("agents times runs times steps", steps, 1, MAX_SCORED_STEPS)
    asked = _asked(training, named)

    matchups = [
        match((env, name), task, entry, time_limit, parallel=jobs > 1, cluster=bool(scheduler))
        for (env, task), (name, entry) in product(tasks.items(), named.items())
    ]
    config = {
        "agents": [[name, entry.description()] for name, entry in named.items()],
        "environments": [[name, entries.describe_task(task)] for name, task in tasks.items()],
        "signals": [entries.describe_signals(task) for task in tasks.values()],
        "oracle": next((name for name, entry in named.items() if entry.is_oracle), None),
        "runs": runs,
        "seed": seed,
        "training_asked": asked,
        "training": {env: {} for env in tasks},
        "training_seeds": training_seeds,
        "curves": curves,
        "versions": provenance.versions(),
    }
    config = json.loads(json.dumps(config))
    folder = None if out is None else Folder(out, config)
    storing = folder is not None
    with closing(Cluster(scheduler, storing) if scheduler else Machine(jobs, storing)) as executor:
        pairs: list[Pair] = []
        for matchup, budget in _budgets(matchups, named, asked, executor):
            config["training"][matchup.env][matchup.agent] = budget
            first = Training(matchup, seed, 0, budget, min(runs, CURVE_RUNS) * curves, storing)
            pairs.append(plan(len(pairs), named[matchup.agent], first, runs, training_seeds))
        reused = resume(folder, pairs, reuse_own) if folder else {}
        done = _execute(pairs, reused, executor, folder, progress)
    results = collect(config, pairs, done)
    if folder and not folder.finished:
        results.save(folder.path)
    return results


def _asked(training: int | Mapping[str, int] | None, named: Collection[str]) -> dict[str, int]:
    asked = training if isinstance(training, Mapping) else dict.fromkeys(named, training)
    if unknown := [name for name in asked if name not in named]:
        raise ValueError(f"training names {unknown[0]!r}, which is not among the agents")
    return {
        name: whole("training", budget, 0, MAX_TRAINING_SAMPLES)
        for name, budget in asked.items()
        if budget is not None
    }


def _budgets(
    matchups: list[Matchup],
    named: dict[str, AgentEntry],
    asked: dict[str, int],
    executor: Machine | Cluster,
) -> list[tuple[Matchup, int]]:
    """Each matchup and its training samples. An agent that cannot say how many has failed."""
    given = {name: 0 for name, entry in named.items() if entry.ready} | asked
    given |= {name: 0 for name, entry in named.items() if entry.sees_plant}
    questions = {str(i): Budgeting(m) for i, m in enumerate(matchups) if m.agent not in given}
    answers = {int(key): part.facts for key, part in executor.run(questions)}
    return [
        (replace(matchup, failure=answers[i]["failure"]), answers[i]["budget"])
        if i in answers
        else (matchup, given[matchup.agent])
        for i, matchup in enumerate(matchups)
    ]


def _execute(
    pairs: list[Pair],
    reused: dict[str, Part],
    executor: Machine | Cluster,
    folder: Folder | None,
    progress: bool,
) -> dict[str, Part]:
    trainings = {key: job for pair in pairs for key, job in pair.trainings.items()}
    scorings = {key: job for pair in pairs for key, job in pair.scorings.items()}
    needs = {key: source for pair in pairs for key, source in pair.needs.items()}
    done, stamped = dict(reused), stamps(pairs, folder.config) if folder else {}
    total = len(trainings) + len(scorings)
    with tqdm(
        total=total, initial=len(done), unit="job", disable=None if progress else True
    ) as bar:

        def run(jobs: Mapping[str, Job]) -> None:
            for key, part in executor.run(jobs):
                done[key] = part
                if folder:
                    folder.put(key, part, stamped[key])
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
