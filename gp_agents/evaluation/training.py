"""The jobs that come before scoring: asking an agent for its budget, and training it."""

import copy
import pickle
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from gp_agents.evaluation.entries import AgentEntry
from gp_agents.evaluation.matchup import Matchup
from gp_agents.evaluation.packing import pack
from gp_agents.evaluation.rollout import rollout
from gp_agents.evaluation.work import (
    EPISODE,
    TRAINING,
    Channel,
    Part,
    Runner,
    derived_seed,
    seeded_globals,
)
from gp_agents.files.loading import load
from gp_agents.storage import Storable
from gp_agents.threads import one_thread
from gp_envs import Task, TrackingEnv

ONLINE_CURVE_SAMPLES = 200  # how far the curve goes for an agent that is not trained beforehand


def checkpoints(budget: int) -> list[int]:
    marks = [step * 10**power for power in range(8) for step in (10, 15, 20, 30, 50, 70)]
    return [*(mark for mark in marks if mark < budget), budget]


@dataclass(frozen=True)
class Budgeting:
    """Asks an agent for its `default_training`, which may take building it."""

    matchup: Matchup

    def failed(self, why: str) -> Part:
        return Part({"budget": 0, "failure": why})

    def perform(self, runner: Runner) -> Part:
        sent, stop = runner(self)
        return self.failed(stop) if stop else Part({"budget": sent[0], "failure": ""})

    def run(self, task: Task, entry: AgentEntry, channel: Channel) -> None:
        channel.allow(self.matchup.run_seconds)
        with seeded_globals(self.matchup, 0):
            channel.send(int(getattr(entry.build(TrackingEnv(task), 0), "default_training", 0)))


@dataclass(frozen=True)
class Training:
    """Trains on references apart from those scored, and traces error against samples."""

    matchup: Matchup
    seed: int
    index: int
    budget: int
    curve_runs: int
    save: bool

    def failed(self, why: str) -> Part:
        return Part({"failure": why, "samples": 0, "cost": 0.0, "seconds": 0.0, "curve": []})

    def perform(self, runner: Runner) -> Part:
        sent, stop = runner(self)
        part = sent[-1] if sent else self.failed("")
        if stop:
            part.facts["failure"] = f"in training, {stop}"
        return part

    @one_thread
    def run(self, task: Task, entry: AgentEntry, channel: Channel) -> None:
        seed = derived_seed(self.seed, TRAINING, self.index)
        with seeded_globals(self.matchup, seed):
            agent, part = self._train(task, entry, seed, channel)
        if self.budget:
            channel.allow(self.matchup.run_seconds)
            part = replace(part, pickled=pack(agent), saved=_saved(agent) if self.save else b"")
            channel.send(part)

    def _train(
        self, task: Task, entry: AgentEntry, seed: int, channel: Channel
    ) -> tuple[Any, Part]:
        part, scored, practice = self.failed(""), TrackingEnv(task), task.for_training()
        env, marks = TrackingEnv(practice), checkpoints(self.budget or ONLINE_CURVE_SAMPLES)
        allowed = self.matchup.training_seconds(marks[-1])
        channel.allow(allowed)
        agent = entry.build(env, seed)
        staged = getattr(agent, "learns_in_stages", False)
        given, seconds = 0, 0.0
        for mark in marks if staged or self.curve_runs else marks[-1:]:
            if not staged:
                env, given, seconds = TrackingEnv(practice), 0, 0.0
                channel.allow(allowed)
                agent = entry.build(env, seed)
            if not given:
                env.reset(seed=seed)
            channel.allow(allowed - seconds)
            start = perf_counter()
            try:
                agent.learn(env, mark - given)
            finally:  # samples count even if the agent fails
                given, seconds = mark, seconds + perf_counter() - start
                samples, cost = env.lanes.meter
                part.facts.update(samples=int(samples), cost=float(cost), seconds=seconds)
                channel.send(part)
            if self.curve_runs:
                part.facts["curve"].append([mark, *self._point(agent, scored, samples, channel)])
                channel.send(part)
        return agent, part

    def _point(self, agent: Any, env: TrackingEnv, samples: float, channel: Channel) -> list[float]:
        """Learning is switched off while scoring; if it cannot be, those samples count too."""
        errors = []
        for run in range(self.curve_runs):
            channel.allow(self.matchup.run_seconds)
            frozen = copy.deepcopy(agent)
            if hasattr(frozen, "learning"):
                frozen.learning = False
            errors.append(rollout(env, frozen, derived_seed(self.seed, EPISODE, run)).criterion())
        samples += 0 if hasattr(agent, "learning") else self.matchup.steps
        return [int(samples), float(np.mean(errors))]


def _saved(agent: Any) -> bytes:
    """Empty for an agent that cannot be stored and loaded, which is trained again if needed."""
    if isinstance(agent, Storable):
        with tempfile.TemporaryDirectory() as folder, suppress(TypeError, ValueError):
            path = Path(folder, "agent.npz")
            agent.save(path)
            if type(load(path)) is type(agent):
                return path.read_bytes()
    return b""


def trained_agent(part: Part) -> Any:
    if part.pickled:
        return pickle.loads(part.pickled)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "agent.npz")
        path.write_bytes(part.saved)
        return load(path)
