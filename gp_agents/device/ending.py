"""How a run ends: whatever stops it, the safe input is written first.

The first signal raises an exception in the loop, which also breaks into a `read` that waits. Later
ones are ignored until all is shut down. Only then does the signal get its usual effect.
"""

import atexit
import logging
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, Self

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")
_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
_ATTEMPTS, _PAUSE = 5, 0.1  # of the safe write, and seconds between: enough for a bus to recover
_EXIT_WAIT = 30.0  # seconds that Python's exit waits for a runner in a thread, whose read may hang

_logger = logging.getLogger("gp_agents")


class _Signalled(BaseException):
    """No `except Exception` in a user's function catches it."""


class Ending:
    """Holds the signal handlers for the time of a `with` block.

    Args:
        stop: An event that asks for a normal end.

    Attributes:
        forced: Whether a signal or Python's exit has asked for the end.
    """

    def __init__(self, stop: threading.Event | None) -> None:
        self._stop, self._over = stop, threading.Event()
        self._handlers: dict[int, Any] = {}
        self._signal: int | None = None
        self._may_raise = self.forced = False

    def is_due(self) -> bool:
        return self.forced or (self._stop is not None and self._stop.is_set())

    def run(self, loop: Callable[[], None]) -> None:
        """A signal can raise only in here, and only once, so it cannot cut into what follows."""
        try:
            self._may_raise = True
            loop()
        finally:
            self._may_raise = False

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                # One that is ignored, as under nohup, is not meant to stop the run.
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._on_signal)
            return self
        atexit.register(self._on_exit)
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            _logger.warning(
                "run_device cannot catch signals in a thread: SIGTERM will leave the actuator as "
                "it is, unless the main thread handles it and sets `stop`"
            )
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        atexit.unregister(self._on_exit)
        self._over.set()
        if self._signal is None or not (error is None or isinstance(error, _Signalled)):
            return False
        handler = self._handlers[self._signal]
        if handler is signal.default_int_handler:
            raise KeyboardInterrupt from None
        if not callable(handler):  # unlike the default, this lets the user's own clean-up run
            raise SystemExit(128 + self._signal) from None
        handler(self._signal, None)
        return True

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if not self.forced:
            self.forced, self._signal = True, number
            if self._may_raise:
                raise _Signalled

    def _on_exit(self) -> None:
        self.forced = True
        self._over.wait(_EXIT_WAIT)


def insist(write_safe: Callable[[], object]) -> None:
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            write_safe()
            return
        except Exception as error:
            if not attempts_left:
                message = f"the actuator may not be safe: writing failed {_ATTEMPTS} times"
                _logger.critical("%s: %r", message, error)
                raise RuntimeError(message) from error
            time.sleep(_PAUSE)
