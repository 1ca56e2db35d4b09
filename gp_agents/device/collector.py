"""Keeps Python's garbage collector out of a step.

A full collection visits every object of every library, which takes many periods of a quick loop.
So what exists at the start is frozen, and the rest is collected only between a write and the next
read. There is one collector a process, so the first runner in and the last one out see to it.
"""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Collector:
    def __init__(self) -> None:
        self._lock, self._runners, self._was_enabled = threading.Lock(), 0, True

    @contextmanager
    def frozen(self) -> Iterator[None]:
        with self._lock:
            if not self._runners:
                self._was_enabled = gc.isenabled()
            self._runners += 1
            gc.freeze()
        try:
            yield
        finally:
            with self._lock:
                self._runners -= 1
                if not self._runners:
                    gc.unfreeze()
                self.resume()

    def pause(self) -> None:
        gc.disable()

    def resume(self) -> None:
        if self._was_enabled:
            gc.enable()


collector = _Collector()
