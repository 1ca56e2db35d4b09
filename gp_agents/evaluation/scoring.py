"""The job that scores some runs of one agent."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gp_agents.evaluation.entries import AgentEntry
from gp_agents.evaluation.matchup import Matchup
from gp_agents.evaluation.rollout import SETTLED_FROM, Episode, cause, rollout
from gp_agents.evaluation.training import trained_agent
from gp_agents.evaluation.work import (
    AGENT,
    CURVE_RUNS,
    EPISODE,
    FLOOR,
    Channel,
    Part,
    Runner,
    derived_seed,
    seeded_globals,
)
from gp_agents.threads import one_thread
from gp_envs import Task, TrackingEnv
from gp_envs.checks import Array

STOPS_IN_A_ROW = 2  # then a job gives up, since each hang costs a whole time limit
TRAJECTORIES = ("y", "r", "u", "seconds")
_RUN_FACTS = ("j1", "j15", "effort", "movement", "step_seconds", "failure")


@dataclass(frozen=True)
class Scoring:
    """Runs a fresh agent, or a fresh copy of a trained one, on each of some common episodes."""

    matchup: Matchup
    seed: int
    runs: range
    trained: Part | None = None

    def failed(self, why: str) -> Part:
        return self._part([self._unrun(why)] * len(self.runs))

    def perform(self, runner: Runner) -> Part:
        """A run that hangs or dies fails alone: the job goes on from the next."""
        if why := self.matchup.failure or (self.trained and self.trained.facts["failure"]):
            return self.failed(why)
        done: list[Part] = []
        stops = 0
        while (left := self.runs[len(done) :]) and stops < STOPS_IN_A_ROW:
            sent, stop = runner(replace(self, runs=left))
            done += sent
            if len(sent) < len(left):
                done.append(self._unrun(stop))
                stops = 1 if sent else stops + 1
        untried = self._unrun(f"not tried, after {STOPS_IN_A_ROW} runs in a row had hung or died")
        return self._part(done + [untried] * len(left))

    @one_thread
    def run(self, task: Task, entry: AgentEntry, channel: Channel) -> None:
        env, trained = TrackingEnv(task), self.trained and trained_agent(self.trained)
        for run in self.runs:
            channel.allow(self.matchup.run_seconds)
            seed = derived_seed(self.seed, AGENT, run)
            try:
                with seeded_globals(self.matchup, seed):
                    agent = copy.deepcopy(trained) if self.trained else entry.build(env, seed)
                    episode = rollout(env, agent, derived_seed(self.seed, EPISODE, run))
                    part = _scored(episode)
                    if run == 0 and hasattr(agent, "functions") and not episode.failure:
                        part.arrays |= self._functions(agent)
                    if run == 0 and entry.is_oracle:
                        part.facts["training_floor"] = self._training_floor(task, entry, channel)
            except (Exception, SystemExit) as error:
                part = self._unrun(cause(error))
            channel.send(part)

    def _training_floor(self, task: Task, oracle: AgentEntry, channel: Channel) -> float:
        env, errors = TrackingEnv(task.for_training()), []
        for index in range(CURVE_RUNS):
            channel.allow(self.matchup.run_seconds)
            seed = derived_seed(self.seed, FLOOR, index)
            errors.append(rollout(env, oracle.build(env, 0), seed).criterion())
        return float(np.mean(errors))

    def _functions(self, agent: Any) -> dict[str, Array]:
        spec = self.matchup.spec
        middle, half = spec.y_scale[:, spec.tracked[0]]
        outputs = middle + half * np.linspace(-1, 1, 81)
        learnt = {"at": outputs, **agent.functions(outputs)}
        return {name: np.array(values, dtype=np.float64) for name, values in learnt.items()}

    def _unrun(self, why: str) -> Part:
        spec, steps = self.matchup.spec, self.matchup.steps
        y, r, u = (np.full((steps, n), np.nan) for n in (spec.n_y, spec.n_tracked, spec.n_u))
        return _scored(Episode(y, r, u, seconds=y[:, 0], errors=y[:, 0], failure=why))

    def _padded(self, rows: Array) -> Array:
        """A foreign environment may end an episode early."""
        missing = np.full((self.matchup.steps - len(rows), *rows.shape[1:]), np.nan)
        return np.concatenate([rows, missing])

    def _part(self, runs: list[Part]) -> Part:
        """Joins single runs. What only the first one has is passed on as it is."""
        facts = {name: [run.facts[name] for run in runs] for name in _RUN_FACTS}
        arrays = {
            name: np.array([self._padded(run.arrays[name]) for run in runs])
            for name in TRAJECTORIES
        }
        return Part({"run": list(self.runs)} | runs[0].facts | facts, runs[0].arrays | arrays)


def _scored(episode: Episode) -> Part:
    u = episode.u
    facts = {
        "j1": episode.criterion(),
        "j15": episode.criterion(SETTLED_FROM),
        "effort": float((u**2).sum(axis=1).mean()),
        "movement": float((np.diff(u, axis=0) ** 2).sum() / len(u)),
        "step_seconds": float(episode.seconds.mean()),
        "failure": episode.failure,
    }
    return Part(facts, {name: getattr(episode, name) for name in TRAJECTORIES})
