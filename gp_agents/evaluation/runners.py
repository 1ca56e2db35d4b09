"""Runs a job under its time limits: in this process, or in a worker process that can be killed."""

import pickle
import queue
import signal
import threading
from contextlib import suppress
from dataclasses import replace
from math import inf
from time import monotonic
from typing import Any

from gp_agents.evaluation.rollout import cause
from gp_agents.evaluation.work import Job, simulating
from gp_agents.evaluation.worker import Say
from gp_agents.processes import messages, start_interpreter
from gp_envs.checks import Array

PREPARATION_SECONDS = 300.0  # to start a worker and load a job, or to compile within one run
_POLL_SECONDS = 0.1  # a dead worker's own children can hold its pipe open, so look at it too


class _Overdue(BaseException):
    """Passes through agents and `rollout`, which catch every `Exception`."""


class _Clock:
    """A job's `Channel`, on the side that keeps its items and its time."""

    def __init__(self) -> None:
        self.items: list[Any] = []
        self._deadline, self._paused = monotonic() + PREPARATION_SECONDS, inf
        self._pause_left = PREPARATION_SECONDS

    def allow(self, seconds: float) -> None:
        self._deadline, self._pause_left = monotonic() + seconds, PREPARATION_SECONDS

    def send(self, item: Any) -> None:
        self.items.append(item)

    def pause(self, paused: bool) -> None:
        waited = self._waited()
        self._deadline, self._pause_left = self._deadline + waited, self._pause_left - waited
        self._paused = monotonic() if paused else inf

    def _waited(self) -> float:
        return min(max(monotonic() - self._paused, 0), self._pause_left)

    def check(self) -> None:
        if monotonic() > self._deadline and monotonic() > self._deadline + self._waited():
            raise _Overdue


def _too_slow(job: Job) -> str:
    limit = job.matchup.time_limit
    if limit:
        return f"over the time limit of {limit:g} s"
    return "over the default time limit, which time_limit (--time-limit) replaces"


def _run_here(job: Job) -> tuple[list[Any], str]:
    """The time is checked whenever the plant steps."""
    assert isinstance(job.matchup.contents, tuple)
    (task, entry), clock = job.matchup.contents, _Clock()

    def advance(x: Array, u: Array, p: Array) -> None:
        clock.check()
        task.plant.advance(x, u, p)

    try:
        with simulating():
            job.run(replace(task, plant=replace(task.plant, advance=advance)), entry, clock)
    except _Overdue:
        return clock.items, _too_slow(job)
    except (Exception, SystemExit) as error:
        return clock.items, cause(error)
    return clock.items, ""


class _Process:
    """A worker, and what it has said."""

    def __init__(self) -> None:
        self.agents: set[str] = set()  # whose code has run in it
        self._popen = start_interpreter(Say.__module__)
        # Bounded, so that a job that prints for ever cannot fill the memory.
        self._heard: queue.Queue[tuple[Say, Any]] = queue.Queue(maxsize=1000)
        self._abandoned = False
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        with self._popen.stdout as pipe:
            for message in messages(pipe):
                while not self._abandoned:
                    with suppress(queue.Full):
                        self._heard.put(message, timeout=_POLL_SECONDS)
                        break

    @property
    def alive(self) -> bool:
        return self._popen.poll() is None

    def kill(self) -> None:
        self._abandoned = True
        self._popen.kill()
        self._popen.wait()
        with suppress(OSError):
            self._popen.stdin.close()

    def run(self, job: Job, clock: _Clock) -> str | None:
        """Why the job ended early, or ""; None if the process died."""
        self.agents.add(job.matchup.agent)
        with suppress(OSError):  # if it is dead already, that shows below
            self._popen.stdin.write(pickle.dumps(pickle.dumps(job)))
            self._popen.stdin.flush()
        actions: dict[Say, Any] = {
            Say.ALLOW: clock.allow,
            Say.ITEM: clock.send,
            Say.COMPILING: clock.pause,
            Say.PRINT: lambda text: print(text, end=""),
        }
        while True:
            was_alive = self.alive  # before the wait, so that its last words are heard
            try:
                what, value = self._heard.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                if not was_alive:
                    return None
            else:
                if what is Say.END:
                    return str(value)
                actions[what](value)
            if was_alive:
                clock.check()

    def obituary(self) -> str:
        code = self._popen.returncode
        how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        return f"the worker process died ({how})"


class Worker:
    """A `Runner` for one thread. Its process starts when needed, and again after a death."""

    def __init__(self) -> None:
        self._process: _Process | None = None
        self._closed, self._lock = False, threading.Lock()

    def close(self) -> None:
        """May be called from another thread, whose job then ends at once."""
        with self._lock:
            self._closed = True
            if self._process:
                self._process.kill()

    def _living_process(self) -> _Process:
        with self._lock:
            if self._closed:
                raise InterruptedError("the comparison was stopped")
            if not (self._process and self._process.alive):
                if self._process:
                    self._process.kill()
                self._process = _Process()
            return self._process

    def __call__(self, job: Job) -> tuple[list[Any], str]:
        if job.matchup.failure:
            return [], job.matchup.failure
        if not isinstance(job.matchup.contents, bytes):
            return _run_here(job)
        process, clock = self._living_process(), _Clock()
        try:
            stop = process.run(job, clock)
        except _Overdue:
            process.kill()
            return clock.items, _too_slow(job)
        if stop is None and len(process.agents) > 1:
            return self(job)  # what another agent left behind may be the cause, so try it alone
        return clock.items, process.obituary() if stop is None else stop
