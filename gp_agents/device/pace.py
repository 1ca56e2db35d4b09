"""When samples are taken.

Tick k is due k periods after the first, so lateness never adds up. A tick that has gone by is
missed, and is never made up for.
"""

import math
import time
from collections.abc import Callable

_TOLERANCE = 0.25  # of a period: a sample that is only this late is better than none
_LONGEST_NAP = 0.05  # seconds, so that a slow loop can be stopped at once


class Pace:
    """Each method that moves on returns how many ticks it passed over.

    Args:
        period: In seconds; None to run flat out, where no tick is ever waited for or missed.
        stopping: Whether to give up waiting.
    """

    def __init__(self, period: float | None, stopping: Callable[[], bool]) -> None:
        self._period, self._stopping = period, stopping
        self._first, self._tick = time.perf_counter(), 0

    def next_tick(self) -> int:
        """Move to the first one that can still be kept."""
        self._tick += 1
        return self._pass_over(math.ceil(self._lateness() - _TOLERANCE))

    def wait(self) -> int:
        """Sleep until the tick. If woken late, take the nearest one."""
        while self._period and (early := -self._lateness()) > 0 and not self._stopping():
            time.sleep(min(early * self._period, _LONGEST_NAP))
        return self._pass_over(round(self._lateness()))

    def catch_up(self) -> int:
        """Move to the tick whose period is running now."""
        return self._pass_over(math.floor(self._lateness()))

    def _lateness(self) -> float:
        """In periods."""
        if self._period is None:
            return 0.0
        return (time.perf_counter() - self._first) / self._period - self._tick

    def _pass_over(self, ticks: int) -> int:
        ticks = max(ticks, 0)
        self._tick += ticks
        return ticks
