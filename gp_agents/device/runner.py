"""`run_device`: checks everything, claims the files, runs the loop, and ends it safely."""

import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gp_agents.controllers.agent import Agent
from gp_agents.controllers.status import Status
from gp_agents.device.checkpoint import Checkpoint
from gp_agents.device.collector import collector
from gp_agents.device.connection import Connection
from gp_agents.device.ending import Ending, insist
from gp_agents.device.log import RunLog, Sample
from gp_agents.device.loop import Loop
from gp_agents.device.sharing import SharedAgent
from gp_envs.checks import Array, positive, whole

_SECONDS = {"ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0}
_MOST_STEPS = 10**15


@dataclass(frozen=True)
class DeviceRun:
    """How a run went.

    Attributes:
        samples: How many times the device was read and written.
        overruns: How many of those took or came so late that samples were `missed`.
        step_times: Seconds from each reading to its input, for the last 100,000 samples.
        longest_step: The greatest of those over the whole run.
        status: The agent's, at the end.
        resumed: Whether the run started from a checkpoint.
        disk_errors: How many writes to the log or the checkpoint failed.
    """

    samples: int
    overruns: int
    missed: int
    step_times: Array = field(repr=False)
    longest_step: float
    status: Status
    resumed: bool
    disk_errors: int

    def __str__(self) -> str:
        lines = [f"Samples: {self.samples:,}" + ", resumed from a checkpoint" * self.resumed]
        lines.append(f"Overruns: {self.overruns:,}, with {self.missed:,} samples missed")
        if self.samples:
            usual, longest = 1e3 * np.median(self.step_times), 1e3 * self.longest_step
            lines.append(f"Step time: median {usual:.2f} ms, greatest {longest:.2f} ms")
        if self.disk_errors:
            lines.append(f"Failed writes to disk: {self.disk_errors:,}")
        return "\n".join([*lines, f"Status: {self.status}"])


def run_device(
    agent: Agent,
    read: Callable[[], Any],
    write: Callable[[Any], Any],
    *,
    safe: Any,
    applied: Any,
    setpoint: Any = None,
    disturbance: Callable[[], Any] | None = None,
    steps: int | None = None,
    log: str | os.PathLike[str] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: float = 60.0,
    callback: Callable[[Sample], object] | None = None,
    stop: threading.Event | None = None,
    keep_input: bool = False,
    write_reads_back: bool = False,
    time_unit: str = "s",
    real_time: bool = True,
) -> DeviceRun:
    """Control a device with `agent`, a sample every `dt`, and leave it at `safe` however that ends.

    Args:
        read: Returns the outputs; None or NaN where one is missing.
        write: Takes the inputs: a number if there is one, or else an array.
        safe: The inputs to leave on. They need not be within `u_range`.
        applied: The inputs that are on now, or a function that reads them from the device. A run
            that resumes with the same value as the last one starts from the input that it left.
        setpoint: A value for each tracked output, or a function of the time since this call
            began, in the unit of `dt`.
        disturbance: Returns the measured disturbances, if the spec has any.
        steps: How many samples to take; None to go on until stopped.
        log: A CSV file for `fit`, which is created or added to.
        checkpoint: A file in which the agent is saved. If it exists, `agent` takes up what was
            learnt, and keeps its own `tuning`.
        checkpoint_every: Seconds between saves.
        callback: Called after each write, with the `Sample`.
        stop: An event that ends the run normally when it is set.
        keep_input: Leave the last input on, and not `safe`, after a normal end.
        write_reads_back: Whether `write` returns the inputs that were really applied.
        time_unit: That of `dt`: "ms", "s", "min" or "h".
        real_time: False runs a simulator flat out.
    """
    if not isinstance(agent, Agent):
        raise TypeError(f"agent must be a gp_agents.Agent, got {agent!r}")
    if time_unit not in _SECONDS:
        raise ValueError(f"time_unit must be one of {', '.join(_SECONDS)}, got {time_unit!r}")
    if not (callback is None or callable(callback)):
        raise TypeError(f"callback must be a function, got {callback!r}")
    if not (stop is None or hasattr(stop, "is_set")):
        raise TypeError(f"stop must be a threading.Event, got {stop!r}")
    steps = None if steps is None else whole("steps", steps, 1, _MOST_STEPS)
    every = positive("checkpoint_every", checkpoint_every)
    log_path, saved_path = (None if x is None else Path(x).resolve() for x in (log, checkpoint))
    if log_path and log_path == saved_path:
        raise ValueError(f"log and checkpoint must be two files, got {log} for both")
    period, shared = agent.spec.dt * _SECONDS[time_unit], SharedAgent(agent)
    device = Connection(
        agent.spec, read, write, setpoint=setpoint, disturbance=disturbance, safe=safe,
        applied=applied, reads_back=write_reads_back,
    )  # fmt: skip

    with shared.claimed(), Ending(stop) as ending, ExitStack() as stack:
        records = _Records(shared)
        if log_path:
            opened = RunLog(log_path, agent.spec, time_unit, period, threaded=real_time)
            records.log = stack.enter_context(closing(opened))
        if saved_path:
            claimed = Checkpoint(saved_path, agent, every, threaded=real_time)
            records.checkpoint = stack.enter_context(closing(claimed))
            if not callable(device.applied):
                device.applied = claimed.running_input(device.applied)
        stack.enter_context(shared.guarded(bool(real_time)))
        stack.enter_context(collector.frozen())
        loop = Loop(shared, device, period if real_time else None, records.add)

        def control() -> None:
            for sample in loop.run(steps, ending):
                if callback:
                    callback(sample)
                records.save_agent(only_if_due=True)

        stack.callback(records.save_agent, only_if_due=False)
        keeps_input = False
        try:
            ending.run(control)
            keeps_input = keep_input and not ending.forced
        finally:
            if not keeps_input:
                insist(device.write_safe)
                records.add_end(device.safe)
    return DeviceRun(
        samples=loop.samples,
        overruns=loop.overruns,
        missed=loop.missed,
        step_times=np.array(loop.step_times),
        longest_step=loop.longest_step,
        status=agent.status,
        resumed=bool(records.checkpoint and records.checkpoint.resumed),
        disk_errors=records.failures,
    )


class _Records:
    """The log and the checkpoint, of which a run may have either, both or neither."""

    def __init__(self, shared: SharedAgent) -> None:
        self._shared = shared
        self.log: RunLog | None = None
        self.checkpoint: Checkpoint | None = None

    @property
    def failures(self) -> int:
        return sum(file.failures for file in (self.log, self.checkpoint) if file)

    def add(self, sample: Sample) -> None:
        if self.checkpoint:
            self.checkpoint.note_input(sample.u)
        if self.log:
            self.log.add(sample)

    def add_end(self, u: Array) -> None:
        if self.checkpoint:
            self.checkpoint.note_input(u)
        if self.log:
            self.log.add_end(u)

    def save_agent(self, only_if_due: bool) -> None:
        if not self.checkpoint or (only_if_due and not self.checkpoint.is_due):
            return
        with self._shared.lock:
            if self._shared.is_whole:
                self.checkpoint.save()
