"""What a run needs to resume: the agent, and the input that the actuator was last given.

The loop only copies the agent, and a thread saves the copy. The input changes at every sample, so
it has a small file of its own, which also serves as the lock.
"""

import copy
import glob
import json
import logging
import time
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from gp_agents.controllers.agent import Agent
from gp_agents.device.disk import Writer, claim
from gp_agents.files.loading import load
from gp_envs.checks import Array, sized

_NOTE_SIZE = 1024  # bytes; a note of one size is replaced by one write, which a kill cannot split

_logger = logging.getLogger("gp_agents")


def _is_code(setting: Any) -> bool:
    return callable(setting) or hasattr(setting, "act")


def _snapshot(agent: Agent) -> Agent:
    """A copy without the settings that are functions or agents. A resumed run is given its own."""
    left_out = {name: value for name, value in agent.tuning.items() if _is_code(value)}
    snapshot = copy.deepcopy(agent, {id(value): value for value in left_out.values()})
    for name in left_out:
        setattr(snapshot, name, None)
    return snapshot


class Checkpoint:
    """Claims `path`, and puts what it holds into `agent`. A refusal leaves both as they were.

    Args:
        every: Seconds between saves.
        threaded: Whether the input is noted in the background. The agent always is saved there.

    Attributes:
        resumed: Whether there was a checkpoint.
    """

    def __init__(self, path: Path, agent: Agent, every: float, threaded: bool) -> None:
        self._path, self._agent, self._every = path, agent, every
        self._given: list[float] | None = None
        title = f"the checkpoint {path}"
        with ExitStack() as undo:
            self._note = undo.enter_context(claim(path.with_name(f"{path.name}.input"), title))
            self.resumed = path.exists()
            if self.resumed:
                self._resume()
            else:
                self._save_first()
            for unfinished in path.parent.glob(f".{glob.escape(path.name)}.????????.part"):
                unfinished.unlink()
            undo.pop_all()
        self._saved_at = time.perf_counter()
        self._saver = Writer(title, lambda snapshot: snapshot.save(path), 1, threaded=True)
        self._noter = Writer(f"the input beside {path}", self._write_note, 1, threaded)

    @property
    def failures(self) -> int:
        return self._saver.failures + self._noter.failures

    def running_input(self, given: Array) -> Array:
        """A value that the last run was given too is older than the input that it left."""
        self._given = given.tolist()
        try:
            self._note.seek(0)
            note = json.loads(self._note.read())
            left = sized("input", note["input"], len(given))
            is_stale = self.resumed and note["given"] == self._given
        except (ValueError, LookupError, TypeError):  # no run has written to the device
            return given
        if not is_stale or np.array_equal(left, given):
            return given
        _logger.warning(
            "resuming from the input %s that the last run left, and not from applied=%s; "
            "if the actuator has been moved since, give applied as a function", left, given,
        )  # fmt: skip
        return left

    def note_input(self, u: Array) -> None:
        self._noter.put(u.tolist())

    @property
    def is_due(self) -> bool:
        return time.perf_counter() - self._saved_at >= self._every

    def save(self) -> None:
        self._saved_at = time.perf_counter()
        try:
            self._saver.put(_snapshot(self._agent))
        except Exception as error:  # a user's agent may have come to hold anything
            _logger.error("cannot copy the agent for %s: %s", self._path, error)

    def close(self) -> None:
        self._noter.close()
        self._saver.close()
        self._note.close()

    def _write_note(self, u: list[float]) -> None:
        self._note.seek(0)
        self._note.write(json.dumps({"input": u, "given": self._given}).ljust(_NOTE_SIZE).encode())

    def _save_first(self) -> None:
        try:
            _snapshot(self._agent).save(self._path)
        except TypeError as error:
            raise TypeError(f"this agent cannot have a checkpoint: {error}") from None

    def _resume(self) -> None:
        agent, saved = self._agent, load(self._path)
        advice = "choose another checkpoint, or delete it to start afresh"
        if type(saved) is not type(agent):
            kinds = f"a {type(saved).__name__}, not a {type(agent).__name__}"
            raise ValueError(f"{self._path} holds {kinds}: {advice}")
        for name in (field.name for field in fields(agent.spec)):
            old, new = getattr(saved.spec, name), getattr(agent.spec, name)
            if old != new:
                raise ValueError(
                    f"{self._path} is of a spec with {name}={old}, not {new}: {advice}"
                )
        for name, value in agent.tuning.items():
            old = getattr(saved, name)
            setattr(saved, name, value)
            if not (_is_code(value) or name == "real_time" or repr(old) == repr(value)):
                _logger.warning("%s is now %s, where the checkpoint had %s", name, value, old)
        # The user keeps hold of the agent that runs. A part may refer back to the loaded one.
        agent.forget_derived()
        vars(agent).update(vars(saved))
        saved.__dict__ = vars(agent)
