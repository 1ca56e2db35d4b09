"""How a loop is doing, in an engineer's words. Each change goes to the `gp_agents` logger."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from enum import StrEnum
from functools import cached_property

import numpy as np

from gp_agents.controllers import symptoms
from gp_agents.estimation.signals import Signals
from gp_agents.storage import Storable

# Bits that an agent adds to those of `symptoms`.
UNSURE, HELD_BACK, UNSUITED = (symptoms.SATURATED * 2**i for i in (1, 2, 3))
_LONGEST_DEAD_TIME = 45  # samples, beyond any that is known: more than the bank allows for

_logger = logging.getLogger("gp_agents")
_reporting = ContextVar("reporting", default=True)


class Status(StrEnum):
    LEARNING = "learning"
    CONTROLLING = "controlling"
    AT_LIMIT = "at a limit"
    SENSOR_FAULT = "sensor fault"
    OSCILLATING = "oscillating"
    LOST = "lost"


FAULTS = Status.SENSOR_FAULT, Status.OSCILLATING, Status.LOST
# The first that holds gives the status.
_MEANINGS = (
    (symptoms.DEAD, Status.SENSOR_FAULT, "readings are missing, or are error codes"),
    (symptoms.FROZEN, Status.SENSOR_FAULT, "a reading has stopped changing"),
    (symptoms.CHATTERING, Status.OSCILLATING, "the input swings across much of its range"),
    (symptoms.CYCLING, Status.OSCILLATING, "the output cycles about its set-point"),
    (UNSUITED, Status.LOST, "the input has too little effect within a sample"),
    (symptoms.RUNNING_AWAY, Status.LOST, "the error has grown with the input at its limit"),
    (symptoms.SURPRISED, Status.LOST, "the model has stopped predicting the plant"),
    (UNSURE, Status.LEARNING, "the model is not yet good enough to rely on"),
    (symptoms.SATURATED, Status.AT_LIMIT, "an input is at the end of its range"),
    (HELD_BACK, Status.AT_LIMIT, "an output limit holds the loop back"),
)
_WELL = Status.CONTROLLING, "nothing is amiss"


@contextmanager
def unreported() -> Iterator[None]:
    """Log no status here, as for simulated runs by the hundred."""
    token = _reporting.set(False)
    try:
        yield
    finally:
        _reporting.reset(token)


def report(message: str, *, warning: bool = False) -> None:
    if _reporting.get():
        _logger.log(logging.WARNING if warning else logging.INFO, "%s", message)


def meaning(signs: int) -> tuple[Status, str]:
    """The status that these bits stand for, and its reason."""
    return next(((status, why) for bit, status, why in _MEANINGS if signs & bit), _WELL)


class Watch(Storable):
    """Keeps the scores of `symptoms` for one loop."""

    saved_state = ("inputs", "outputs", "pushed_from")

    def __init__(self, signals: Signals) -> None:
        spec, self._signals = signals.spec, signals
        self._inputs = np.zeros(spec.n_u, symptoms.INPUT)
        self._outputs = np.zeros(spec.n_y, symptoms.OUTPUT)
        self._pushed_from = np.zeros((spec.n_y, spec.n_u))
        self._places = np.zeros(spec.n_y, np.int64)
        self._patience = np.zeros(1)
        self.follow(spec.tracked)
        self.wait_for(spec.delay)

    def follow(self, outputs: Sequence[int]) -> None:
        """Only these tracked outputs are meant to be at their set-points."""
        spec = self._signals.spec
        self._places[:] = 0
        self._places[list(outputs)] = [spec.past_size + spec.tracked.index(j) for j in outputs]

    def wait_for(self, dead_time: int) -> None:
        self._patience[:] = dead_time + _LONGEST_DEAD_TIME

    def clear(self) -> None:
        self._inputs[:] = self._outputs[:] = 0.0

    def forget_swings(self) -> None:
        """A controller that takes the loop answers only for what it does itself."""
        for records in (self._inputs, self._outputs):
            records["run"] = records["cycling"] = 0.0

    @property
    def faulty_outputs(self) -> np.typing.NDArray[np.bool_]:
        return self._outputs["dead"] + self._outputs["frozen"] > 0

    @cached_property
    def chart(self) -> symptoms.Chart:
        signals = self._signals
        seen = signals.now, signals.applied, signals.measured, signals.expected
        kept = self._inputs, self._outputs, self._pushed_from
        return symptoms.Chart(*seen, *kept, self._places, self._patience)
