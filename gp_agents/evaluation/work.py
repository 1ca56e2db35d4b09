"""What the jobs of a comparison share.

A job has two halves. `run` touches the agent, so it may hang or die, and it sends each thing that
it finishes at once. `perform` has a runner carry that out, and makes a `Part` of whatever came.
A job depends on its arguments alone, so it gives the same numbers wherever and whenever it runs.
"""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from gp_agents import background
from gp_agents.controllers.status import unreported
from gp_agents.evaluation.entries import AgentEntry
from gp_agents.evaluation.matchup import Matchup
from gp_envs import Task
from gp_envs.checks import Array

CURVE_RUNS = 5  # the first runs score each point of a learning curve
EPISODE, AGENT, TRAINING, FLOOR = range(4)  # separate streams of seeds


@dataclass
class Part:
    """What a job gives back: plain facts and arrays, and from training the agent.

    Attributes:
        pickled: The agent, for this comparison's runs.
        saved: The agent as `save` writes it, for the results folder.
        source: The digest of the gp-control that did the work.
    """

    facts: dict[str, Any]
    arrays: dict[str, Array] = field(default_factory=dict)
    pickled: bytes = b""
    saved: bytes = b""
    source: str | None = None


class Channel(Protocol):
    """A running job's line to its runner."""

    def allow(self, seconds: float) -> None:
        """What comes next may take this long."""

    def send(self, item: Any) -> None: ...


class Job(Protocol):
    @property
    def matchup(self) -> Matchup: ...

    def run(self, task: Task, entry: AgentEntry, channel: Channel) -> None: ...

    def perform(self, runner: "Runner") -> Part: ...

    def failed(self, why: str) -> Part: ...


# Calls a job's `run`. Returns what that sent, and why it stopped early or "".
Runner = Callable[[Job], tuple[list[Any], str]]


def derived_seed(seed: int, stream: int, index: int) -> int:
    return int(np.random.SeedSequence([seed, stream, index]).generate_state(1, np.uint64)[0] >> 11)


@contextmanager
def simulating() -> Iterator[None]:
    """For scoring many runs: fits are made on the spot, and no status is logged."""
    with background.here(), unreported():
        yield


@contextmanager
def seeded_globals(matchup: Matchup, seed: int) -> Iterator[None]:
    """The user's code may draw from them, so seed them, and put them back after."""
    if matchup.fingerprint:
        yield
        return
    torch = getattr(sys.modules.get("torch"), "default_generator", None)
    states = random.getstate(), np.random.get_state(), torch and torch.get_state()  # noqa: NPY002
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    if torch:
        torch.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002
        if torch:
            torch.set_state(states[2])
