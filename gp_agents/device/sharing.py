"""The runner's hold on an agent. Another thread that assigns a setting waits for a step to end."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any

from gp_agents.controllers.agent import Agent

_running: set[int] = set()


class SharedAgent:
    """An agent that the runner and the user both hold.

    Attributes:
        lock: Held while the agent changes.
        is_whole: False if a step was broken off, and may have left the agent half updated.
    """

    def __init__(self, agent: Agent) -> None:
        self.agent, self.lock, self.is_whole = agent, threading.RLock(), True

    @contextmanager
    def claimed(self) -> Iterator[None]:
        if id(self.agent) in _running:
            raise RuntimeError("this agent is in use by another runner")
        _running.add(id(self.agent))
        try:
            yield
        finally:
            _running.remove(id(self.agent))

    @contextmanager
    def guarded(self, real_time: bool) -> Iterator[None]:
        """Every assignment goes through `_retune`, which meanwhile takes the lock."""

        def _retune(agent: Agent, name: str, value: Any) -> None:
            with self.lock:
                type(agent)._retune(agent, name, value)

        before, self.agent.real_time = self.agent.real_time, real_time
        vars(self.agent)["_retune"] = MethodType(_retune, self.agent)
        try:
            yield
        finally:
            del vars(self.agent)["_retune"]
            self.agent.real_time = before

    @contextmanager
    def stepping(self) -> Iterator[Agent]:
        with self.lock:
            self.is_whole = False
            yield self.agent
            self.is_whole = True

    @contextmanager
    def unjudged(self) -> Iterator[None]:
        """For samples that nobody took, which must not pass for a sensor's fault."""
        vars(self.agent)["_supervise"] = lambda: None
        try:
            yield
        finally:
            del vars(self.agent)["_supervise"]
