"""Files that one runner owns, and writes without ever waiting for the disk or failing with it."""

import logging
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

_LAST_WAIT = 10.0  # seconds for a disk to finish at the end, after which it is taken to have hung
_END = object()

_logger = logging.getLogger("gp_agents")

if sys.platform == "win32":
    import msvcrt

    _UNUSED_BYTE = 2**31 - 2  # nobody can read a locked byte there

    def _lock(file: FileIO) -> None:
        file.seek(_UNUSED_BYTE)
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
else:
    import fcntl

    def _lock(file: FileIO) -> None:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def claim(path: Path, title: str) -> FileIO:
    """Open or create a file, locked until it is closed or the process dies."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {title}: there is no folder {path.parent}")
    path.open("ab").close()
    file = FileIO(path, "r+")
    try:
        _lock(file)
    except (BlockingIOError, PermissionError):
        file.close()
        raise RuntimeError(f"{title} is in use by another runner") from None
    file.seek(0)
    return file


class Writer:
    """Passes items to `write` in order. One that fails is tried again when the next comes.

    Args:
        title: What is written, for messages.
        backlog: How many items may wait. Beyond that, the oldest are dropped.
        threaded: Whether to write in the background, and not in `put`.

    Attributes:
        failures: How many times `write` has raised.
    """

    def __init__(
        self, title: str, write: Callable[[Any], None], backlog: int, threaded: bool
    ) -> None:
        self._title, self._write, self._backlog = title, write, backlog
        # Unlike the locks of `threading`, this queue survives an interrupt at any point.
        self._inbox: SimpleQueue[Any] = SimpleQueue()
        self._waiting: deque[Any] = deque(maxlen=backlog)
        self.failures, self._failing = 0, False
        self._thread = threading.Thread(target=self._work, name=title, daemon=True)
        self._threaded = threaded
        if threaded:
            self._thread.start()

    def put(self, item: Any) -> None:
        if not self._threaded:
            self._take(item)
            return
        if self._inbox.qsize() >= self._backlog:
            with suppress(Empty):
                self._inbox.get_nowait()
        self._inbox.put(item)

    def close(self) -> None:
        if self._threaded:
            self._inbox.put(_END)
            self._thread.join(_LAST_WAIT)
        if self._waiting or self._thread.is_alive():
            _logger.error("the run has ended with %s out of date", self._title)

    def _work(self) -> None:
        while (item := self._inbox.get()) is not _END:
            self._take(item)

    def _take(self, item: Any) -> None:
        self._waiting.append(item)
        while self._waiting:
            oldest = self._waiting.popleft()
            try:
                self._write(oldest)
            except Exception as error:  # whatever it is, control matters more than its record
                self._waiting.appendleft(oldest)
                if not self._failing:
                    _logger.error("cannot write %s, but control goes on: %s", self._title, error)
                self.failures, self._failing = self.failures + 1, True
                return
        self._failing = False
