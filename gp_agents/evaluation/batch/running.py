"""Runs each agent for one episode on each plant, beside the two baselines."""

import os
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from tqdm import tqdm

from gp_agents.baselines.relay import RelayTuner
from gp_agents.baselines.robust_pid import RobustPID
from gp_agents.evaluation.batch.families import FAMILIES, Subset
from gp_agents.evaluation.batch.results import START_SAMPLES, BatchResults
from gp_agents.evaluation.entries import AgentEntry, agent_entries
from gp_agents.evaluation.rollout import Episode, cause, rollout
from gp_agents.evaluation.work import AGENT, EPISODE, derived_seed, simulating
from gp_agents.threads import one_thread
from gp_envs import TrackingEnv
from gp_envs.checks import whole

_MAX_JOBS = 256
_FAILED = dict.fromkeys(("start", "settled", "travel", "whole"), inf)


def run_batch(
    agents: Any = ("gp-mpc", "relay"),
    *,
    family: str = "standard",
    subset: Subset = None,
    seed: int = 0,
    jobs: int = 1,
    out: str | os.PathLike[str] | None = None,
) -> BatchResults:
    """Score agents from cold. A plant's scores do not depend on `subset`, `jobs` or other agents.

    Args:
        agents: Names, or functions from a spec to an agent, alone, in a list or named in a dict.
            A function that has an argument `seed` is given one.
        family: "standard" for the 133 of GPBatch-v0, or "held-out" for 100 of `random_loop`.
        subset: Names ("P1-0.5"), groups ("P1"), indices or slices ("::5"); all if None.
        seed: Draws each plant's levels and noise, and seeds the agents.
        jobs: Worker processes.
        out: A folder for batch.csv and batch.png.
    """
    if family not in FAMILIES:
        raise ValueError(f"unknown family {family!r}; use one of {', '.join(FAMILIES)}")
    whole("seed", seed, 0, 2**63 - 1)
    whole("jobs", jobs, 1, _MAX_JOBS)
    indices = FAMILIES[family].chosen(subset)
    entries = agent_entries(agents, {FAMILIES[family].plant(index).spec for index in indices})
    if out is not None:
        Path(out).mkdir(parents=True, exist_ok=True)  # a bad folder should fail before the work
    work = (delayed(_plant_rows)(family, index, entries, seed) for index in indices)
    finished = Parallel(jobs, return_as="generator")(work)
    progress = tqdm(finished, total=len(indices), unit="plant", leave=False, disable=None)
    results = BatchResults(pd.DataFrame([row for rows in progress for row in rows]))
    if out is not None:
        results.save(out)
    return results


def episode_scores(episode: Episode) -> dict[str, float]:
    """The IAE of the true outputs at the start, after it and in all; and mean |du| after it."""
    if episode.failure:
        return _FAILED
    errors = np.abs(episode.true_y - episode.r).sum(axis=1)
    moves = np.abs(np.diff(episode.u[START_SAMPLES - 1 :], axis=0)).sum(axis=1)
    return {
        "start": float(errors[:START_SAMPLES].sum()),
        "settled": float(errors[START_SAMPLES:].sum()),
        "travel": float(moves.mean()),
        "whole": float(errors.sum()),
    }


@one_thread
@simulating()
def _plant_rows(
    family: str, index: int, entries: dict[str, AgentEntry], seed: int
) -> list[dict[str, Any]]:
    name = FAMILIES[family].names[index]
    plant = FAMILIES[family].plant(index)
    assert plant.model is not None

    def run(entry: AgentEntry) -> tuple[dict[str, float], str]:
        env = TrackingEnv(plant)
        try:
            agent = entry.build(env, derived_seed(seed, AGENT, index))
        except Exception as error:
            return _FAILED, cause(error)
        episode = rollout(env, agent, derived_seed(seed, EPISODE, index))
        return episode_scores(episode), episode.failure

    baselines = {kind: run(AgentEntry(kind)) for kind in (RobustPID, RelayTuner)}
    for kind, (_, failure) in baselines.items():
        if failure:
            raise RuntimeError(f"the baseline {kind.__name__} failed on {name}: {failure}")
    pid = baselines[RobustPID][0]
    relay = baselines[RelayTuner][0]
    dead_time = plant.model.paths[0][0].normalised_dead_time()

    rows = []
    for agent, entry in entries.items():
        already_run = isinstance(entry.source, type) and entry.source in baselines
        scores, failure = baselines[entry.source] if already_run else run(entry)
        rows.append(
            {
                "plant": name,
                "agent": agent,
                "dead_time": dead_time,
                "start": scores["start"] / pid["start"],
                "settled": scores["settled"] / pid["settled"],
                "travel": scores["travel"] / pid["travel"],
                "against_relay": scores["whole"] / relay["whole"],
                "start_iae": scores["start"],
                "settled_iae": scores["settled"],
                "mean_move": scores["travel"],
                "failure": failure,
            }
        )
    return rows
