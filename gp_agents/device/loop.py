"""The samples of a run: read, observe, act, write, and only then keep the records.

Every tick is a transition for the agent and a row for the log, whether or not it was sampled. At
one that was missed, the outputs are NaN and the input is the one that was really on. So an overrun
changes the time scale of neither.
"""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from gp_agents.device.collector import collector
from gp_agents.device.connection import Connection
from gp_agents.device.ending import Ending
from gp_agents.device.log import Sample
from gp_agents.device.pace import Pace
from gp_agents.device.sharing import SharedAgent
from gp_envs.checks import Array
from gp_envs.observations import ObservationBuilder

_LONGEST_BRIDGE = 100  # missed samples; to predict across more would cause the next overrun
_LONGEST_BLIND_START = 20  # samples for which the input is held: a sensor may be slow to wake
_STEP_TIMES_KEPT = 100_000  # so that a run of months takes no more memory than one of hours

_logger = logging.getLogger("gp_agents")


class Loop:
    """Passes every period, sampled or missed, to `record`.

    Args:
        period: In seconds; None to run flat out.
    """

    def __init__(
        self,
        shared: SharedAgent,
        device: Connection,
        period: float | None,
        record: Callable[[Sample], None],
    ) -> None:
        self._shared, self._device, self._period, self._record = shared, device, period, record
        self._spec = spec = shared.agent.spec
        self._history, self._tick, self._blind_samples = ObservationBuilder(spec), 0, 0
        self._obs: Array | None = None  # None while the agent has yet to take over
        self._u = spec.idle_input
        self._setpoint: Array | None = None
        self._no_y = np.full(spec.n_y, np.nan)
        self._no_d = np.full(spec.n_d, np.nan) if spec.n_d else None
        self.samples = self.overruns = self.missed = 0
        self.step_times: deque[float] = deque(maxlen=_STEP_TIMES_KEPT)
        self.longest_step = 0.0

    def run(self, steps: int | None, ending: Ending) -> Iterator[Sample]:
        """Yields after each write."""
        self._u = self._device.running_input()
        pace = Pace(self._period, ending.is_due)
        while not ending.is_due() and self.samples != steps:
            missed_before = self.missed
            if self.samples:
                self._miss(pace.next_tick())
                self._miss(pace.wait())
                if ending.is_due():
                    return
            collector.pause()
            self._setpoint = self._device.setpoint(self._tick * self._spec.dt)
            d, y = self._device.disturbance(), self._device.read()
            self._miss(pace.catch_up())  # a slow reading dates from when it came
            action = self._u if self._is_blind(y, d) else self._decide(y, d)
            if ending.forced:
                return
            u = self._device.write(action)
            collector.resume()
            self.samples += 1
            sample = self._settle(u, y, d, late=pace.catch_up())
            if self.missed > missed_before:
                self._count_overrun()
            yield sample

    def _is_blind(self, y: Array, d: Array | None) -> bool:
        """An agent can stand in for a missing reading, but not for the one that it starts from."""
        if self._obs is not None or np.isfinite([*y, *_first(d, self._spec.n_d)]).all():
            self._blind_samples = 0
            return False
        self._blind_samples += 1
        if self._blind_samples > _LONGEST_BLIND_START:
            raise RuntimeError(
                f"cannot take over: no complete reading came in {_LONGEST_BLIND_START} samples"
            )
        return True

    def _decide(self, y: Array, d: Array | None) -> Array:
        started = time.perf_counter()
        with self._shared.stepping() as agent:
            self._observe(y, d)
            action = agent.act(self._obs)
        self.step_times.append(time.perf_counter() - started)
        self.longest_step = max(self.longest_step, self.step_times[-1])
        return action

    def _observe(self, y: Array, d: Array | None) -> None:
        agent, before = self._shared.agent, self._obs
        if before is None:
            self._obs = self._history.reset(y, self._setpoint, self._u, d)
            agent.reset(applied=self._u)
        else:
            self._obs = self._history.step(y, self._setpoint, self._u, d)
            agent.observe(before, self._u, 0.0, self._obs)

    def _settle(self, u: Array, y: Array, d: Array | None, late: int) -> Sample:
        """An input that was written `late` periods after its sample acts only from then on."""
        status = "waiting" if self._blind_samples else str(self._shared.agent.status)
        sample = self._sample(y, d, status)
        if late:
            self._end_period(sample)
            self._miss(late, last_input=u)
        else:
            self._end_period(replace(sample, u=u))
        self._u = u
        return replace(sample, u=u.copy())

    def _miss(self, ticks: int, last_input: Array | None = None) -> None:
        """The actuator stays as it is, unless `last_input` comes on in the last of them."""
        self.missed += ticks
        if ticks > _LONGEST_BRIDGE:
            self._tick, self._obs = self._tick + ticks, None
            return
        for left in reversed(range(ticks)):
            if self._obs is not None:
                with self._shared.stepping(), self._shared.unjudged():
                    self._observe(self._no_y, self._no_d)
            if not left and last_input is not None:
                self._u = last_input
            self._end_period(self._sample(self._no_y, self._no_d, "missed"))

    def _sample(self, y: Array, d: Array | None, status: str) -> Sample:
        spec = self._spec
        setpoint, present = _first(self._setpoint, spec.n_tracked), _first(d, spec.n_d)
        return Sample(self._tick * spec.dt, self._u, y, setpoint, present, status)

    def _end_period(self, sample: Sample) -> None:
        self._tick += 1
        self._record(sample)

    def _count_overrun(self) -> None:
        self.overruns += 1
        if str(self.overruns).rstrip("0") == "1":  # the first, the tenth, the hundredth
            _logger.warning("overruns: %d, with %d samples missed", self.overruns, self.missed)


def _first(rows: Array | None, channels: int) -> Array:
    """The present values, without any preview."""
    return np.empty(0) if rows is None else rows.ravel()[:channels]
