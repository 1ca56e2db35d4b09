"""The program of a worker process: it reads jobs from stdin, and answers on stdout.

Each message is a pickled pair of a `Say` and a value.
"""

import io
import pickle
import sys
import threading
from enum import Enum, auto
from typing import IO, Any

from numba.core import event

from gp_agents.evaluation.rollout import cause
from gp_agents.evaluation.work import simulating
from gp_agents.processes import join_parent


class Say(Enum):
    ALLOW = auto()  # seconds that the next step may take
    ITEM = auto()  # something finished
    PRINT = auto()  # text that the job printed
    COMPILING = auto()  # whether Numba is at work, for which the clock stops
    END = auto()  # why the job ended early, or ""


class _Line:
    """A job's `Channel` to the parent process."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe, self._lock = pipe, threading.RLock()

    def say(self, what: Say, value: Any) -> None:
        with self._lock:
            self._pipe.write(pickle.dumps((what, value)))
            self._pipe.flush()

    def allow(self, seconds: float) -> None:
        self.say(Say.ALLOW, seconds)

    def send(self, item: Any) -> None:
        self.say(Say.ITEM, item)


class _Printed(io.RawIOBase):
    """Hands printed text to the parent, whose own stdout may be a notebook's."""

    def __init__(self, line: _Line) -> None:
        self._line = line

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 1

    def write(self, data: Any) -> int:
        self._line.say(Say.PRINT, bytes(data).decode(errors="replace"))
        return len(data)


class _Compiling(event.Listener):
    """Only the first run in a process compiles, so that time is no run's own."""

    def __init__(self, line: _Line) -> None:
        self._line, self._depth = line, 0

    def on_start(self, _: Any) -> None:
        self._depth += 1
        if self._depth == 1:
            self._line.say(Say.COMPILING, True)

    def on_end(self, _: Any) -> None:
        self._depth -= 1
        if not self._depth:
            self._line.say(Say.COMPILING, False)


def main() -> None:
    jobs, pipe = join_parent()
    line = _Line(pipe)
    sys.stdout = io.TextIOWrapper(io.BufferedWriter(_Printed(line)), "utf-8", line_buffering=True)
    event.register("numba:compiler_lock", _Compiling(line))
    while True:
        job, stop = pickle.loads(jobs.get()), ""
        try:
            with simulating():
                job.run(*pickle.loads(job.matchup.contents), line)
        except BaseException as error:
            stop = cause(error)
        sys.stdout.flush()
        line.say(Say.END, stop)
