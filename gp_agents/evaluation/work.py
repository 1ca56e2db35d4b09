"""The two kinds of job in a comparison: training one agent, and scoring some runs.

A job depends on its arguments alone, so it gives the same numbers wherever and whenever it runs.
"""

import copy
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np

from gp_agents.evaluation.entries import AgentEntry
from gp_agents.evaluation.rollout import SETTLED_FROM, Episode, cause, rollout
from gp_agents.threads import one_thread
from gp_envs import Task, TrackingEnv
from gp_envs.checks import Array

CURVE_RUNS = 5  # the first runs score each point of a learning curve
ONLINE_CURVE_SAMPLES = 200  # how far the curve goes for an agent that is not trained beforehand
EPISODE, AGENT, TRAINING, FLOOR = range(4)  # separate streams of seeds


@dataclass
class Part:
    """What a job gives back: plain facts, arrays and, from training, the agent."""

    facts: dict[str, Any]
    arrays: dict[str, Array] = field(default_factory=dict)
    agent: Any = None


def derived_seed(seed: int, stream: int, index: int) -> int:
    return int(np.random.SeedSequence([seed, stream, index]).generate_state(1, np.uint64)[0] >> 11)


def checkpoints(budget: int) -> list[int]:
    marks = [step * 10**power for power in range(8) for step in (10, 15, 20, 30, 50, 70)]
    return [*(mark for mark in marks if mark < budget), budget]


@dataclass(frozen=True)
class Training:
    """Trains on references apart from those scored, and traces error against samples."""

    task: Task
    entry: AgentEntry
    seed: int
    index: int
    budget: int
    curve_runs: int

    def failed(self, why: str) -> Part:
        return Part({"failure": why, "samples": 0, "cost": 0.0, "seconds": 0.0, "curve": []})

    @one_thread
    def __call__(self) -> Part:
        part, scored = self.failed(""), TrackingEnv(self.task)
        seed, task = derived_seed(self.seed, TRAINING, self.index), self.task.for_training()
        env = TrackingEnv(task)
        try:
            agent = self.entry.build(env, seed)
            staged = getattr(agent, "learns_in_stages", False)
            marks = checkpoints(self.budget or ONLINE_CURVE_SAMPLES)
            given, seconds = 0, 0.0
            for mark in marks if staged or self.curve_runs else marks[-1:]:
                if not staged:
                    env, given, seconds = TrackingEnv(task), 0, 0.0
                    agent = self.entry.build(env, seed)
                if not given:
                    env.reset(seed=seed)
                start = perf_counter()
                agent.learn(env, mark - given)
                given, seconds = mark, seconds + perf_counter() - start
                part.facts["seconds"] = seconds
                if self.curve_runs:
                    part.facts["curve"].append(self._point(agent, scored, mark, env.lanes.meter[0]))
            part.agent = agent if self.budget else None
        except (Exception, SystemExit) as error:
            part.facts["failure"] = f"in training, {cause(error)}"
        part.facts.update(samples=int(env.lanes.meter[0]), cost=float(env.lanes.meter[1]))
        return part

    def _point(self, agent: Any, env: TrackingEnv, mark: int, samples: float) -> list[float]:
        """Learning is switched off while scoring; if it cannot be, those samples count too."""
        errors = []
        for run in range(self.curve_runs):
            frozen = copy.deepcopy(agent)
            if hasattr(frozen, "learning"):
                frozen.learning = False
            errors.append(rollout(env, frozen, derived_seed(self.seed, EPISODE, run)).criterion())
        samples += 0 if hasattr(agent, "learning") else self.task.steps
        return [mark, int(samples), float(np.mean(errors))]


class _Broken:
    """Stands in for an agent that could not be made, so that its run is counted."""

    def act(self, obs: Array) -> Array:
        raise RuntimeError


@dataclass(frozen=True)
class Scoring:
    """Runs a fresh agent, or a fresh copy of a trained one, on each of some common episodes."""

    task: Task
    entry: AgentEntry
    seed: int
    runs: range
    trained: Part | None

    def failed(self, why: str) -> Part:
        env = TrackingEnv(self.task)
        part = self._part([rollout(env, _Broken(), 0) for _ in self.runs])
        part.facts["failure"] = [why] * len(self.runs)
        return part

    @one_thread
    def __call__(self) -> Part:
        if self.trained and self.trained.facts["failure"]:
            return self.failed(self.trained.facts["failure"])
        env, episodes, unmade, functions = TrackingEnv(self.task), [], {}, {}
        for position, run in enumerate(self.runs):
            try:
                agent = self.trained and copy.deepcopy(self.trained.agent)
                agent = agent or self.entry.build(env, derived_seed(self.seed, AGENT, run))
            except (Exception, SystemExit) as error:
                agent, unmade[position] = _Broken(), cause(error)
            episodes.append(rollout(env, agent, derived_seed(self.seed, EPISODE, run)))
            if run == 0 and hasattr(agent, "functions") and not episodes[0].failure:
                functions = self._functions(agent)
        part = self._part(episodes)
        part.arrays.update(functions)
        for position, why in unmade.items():
            part.facts["failure"][position] = why
        if self.entry.is_oracle and 0 in self.runs and not unmade:
            env = TrackingEnv(self.task.for_training())
            seeds = (derived_seed(self.seed, FLOOR, i) for i in range(CURVE_RUNS))
            floors = [rollout(env, self.entry.build(env, 0), seed).criterion() for seed in seeds]
            part.facts["training_floor"] = float(np.mean(floors))
        return part

    def _functions(self, agent: Any) -> dict[str, Array]:
        spec = self.task.spec
        middle, half = spec.y_scale[:, spec.tracked[0]]
        outputs = middle + half * np.linspace(-1, 1, 81)
        return {"at": outputs, **agent.functions(outputs)}

    def _part(self, episodes: list[Episode]) -> Part:
        arrays = {
            name: np.array([getattr(episode, name) for episode in episodes])
            for name in ("y", "r", "u", "seconds")
        }
        u, seconds = arrays["u"], arrays["seconds"]
        facts = {
            "run": list(self.runs),
            "j1": [episode.criterion() for episode in episodes],
            "j15": [episode.criterion(SETTLED_FROM) for episode in episodes],
            "effort": (u**2).sum(axis=2).mean(axis=1).tolist(),
            "movement": ((np.diff(u, axis=1) ** 2).sum(axis=(1, 2)) / u.shape[1]).tolist(),
            "step_seconds": seconds.mean(axis=1).tolist(),
            "failure": [episode.failure for episode in episodes],
        }
        return Part(facts, arrays)
