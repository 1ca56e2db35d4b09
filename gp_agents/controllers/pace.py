"""Whether a loop runs in real time, judged by how its samples arrive."""

from collections import deque
from itertools import pairwise
from statistics import median
from time import perf_counter, thread_time

_SAMPLES = 16  # enough for a median that ignores a pause
_EARLIEST = 0.8  # of the sample time: samples that come sooner are simulated
_ON_THE_BEAT = 0.02  # relative: a loop that spins until its next sample is this punctual


class Pace:
    """A real loop keeps to its sample time, in seconds, or takes longer and mostly waits.

    A simulation is quicker, or else is slow because it computes.
    """

    def __init__(self, dt: float) -> None:
        self._dt, self._clocks = dt, deque[tuple[float, float]](maxlen=_SAMPLES)

    def tick(self) -> None:
        self._clocks.append((perf_counter(), thread_time()))

    @property
    def is_real(self) -> bool:
        if len(self._clocks) < 2:
            return False
        period, busy = (
            median(later - earlier for earlier, later in pairwise(times))
            for times in zip(*self._clocks, strict=True)
        )
        waits = period >= _EARLIEST * self._dt and busy < period / 2
        return waits or abs(period / self._dt - 1) < _ON_THE_BEAT
