"""One agent on one task, in the form in which jobs carry them."""

import logging
import pickle
from dataclasses import dataclass, replace

from gp_agents.evaluation.entries import AgentEntry
from gp_agents.evaluation.packing import pack
from gp_agents.evaluation.provenance import fingerprint
from gp_envs import LoopSpec, Task

# Default limits in seconds. They only end hangs, so they are generous: the slowest built-in agents
# take about 0.02 s a sample, and the first use after installing compiles for up to a minute.
RUN_SECONDS, TRAINING_SECONDS, SECONDS_A_SAMPLE = 120.0, 900.0, 0.25

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Matchup:
    """Whoever supervises a job sees only plain data, and so never runs the user's code.

    Attributes:
        fingerprint: None if the agent or the plant holds code of the user's.
        contents: The task and the agent, or their pickle if they are to run in a worker process.
        failure: Why no job of it can run, or "".
    """

    env: str
    agent: str
    spec: LoopSpec
    steps: int
    time_limit: float | None
    fingerprint: str | None
    contents: tuple[Task, AgentEntry] | bytes
    failure: str = ""

    @property
    def run_seconds(self) -> float:
        return self.time_limit or RUN_SECONDS + SECONDS_A_SAMPLE * self.steps

    def training_seconds(self, samples: int) -> float:
        return self.time_limit or TRAINING_SECONDS + SECONDS_A_SAMPLE * samples


def match(
    names: tuple[str, str],
    task: Task,
    entry: AgentEntry,
    time_limit: float | None,
    *,
    parallel: bool,
    cluster: bool,
) -> Matchup:
    """Decide where a pair runs. A worker takes a second to start, which our own agents are spared.

    A Dask worker is shared with other jobs, so there the user's plants are kept apart too.
    """
    contents = task, entry
    here = Matchup(*names, task.spec, task.steps, time_limit, fingerprint(contents), contents)
    own_agent = fingerprint(entry) is None
    if not (parallel or own_agent or time_limit or (cluster and here.fingerprint is None)):
        return here
    try:
        return replace(here, contents=pack(contents))
    except pickle.PicklingError as error:
        failure = f"the agent {error}"
    try:
        pack(task)
    except pickle.PicklingError as error:
        if parallel or cluster:
            raise ValueError(f"environment {here.env!r} needs jobs=1, since it {error}") from None
        _log.warning(
            "%s runs in this process, where a crash or a call that hangs cannot be stopped, "
            "since %s %s",
            *(here.agent, here.env, error),
        )
        return here
    return replace(here, contents=b"", failure=failure)
