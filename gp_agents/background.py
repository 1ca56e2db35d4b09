"""Slow work in another process, where it cannot hold up a control loop.

A thread would not do, since it would hold Python's lock for milliseconds at a time. One process
serves all the agents of a program, in turn. It starts with the first piece of work.
"""

import os
import pickle
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

import cloudpickle

from gp_agents.processes import join_parent, messages, start_interpreter

Work = Callable[[], Any]
_Orders = queue.SimpleQueue[tuple[Work, Future[Any]]]
_NICENESS = 10  # on a busy machine, the loop comes first
is_here = ContextVar("is_here", default=False)


@contextmanager
def here() -> Iterator[None]:
    """Do the work at once and in this process, where nothing is gained by sending it away."""
    token = is_here.set(True)
    try:
        yield
    finally:
        is_here.reset(token)


def submit(work: Work) -> Future[Any]:
    result: Future[Any] = Future()
    if is_here.get():
        _settle(result, work)
    else:
        _orders(os.getpid()).put((work, result))
    return result


def _settle(result: Future[Any], work: Work) -> None:
    try:
        result.set_result(work())
    except Exception as error:
        result.set_exception(error)


@cache
def _orders(pid: int) -> _Orders:
    """A forked program has lost its parent's thread, so it gets its own."""
    orders = _Orders()
    threading.Thread(target=_Courier().serve, args=(orders,), daemon=True).start()
    return orders


class _Courier:
    """Carries work to the process, and waits for the answer. It replaces a process that died."""

    _process: Any = None

    def serve(self, orders: _Orders) -> None:
        while True:
            work, result = orders.get()
            if result.set_running_or_notify_cancel():
                _settle(result, lambda work=work: self._answer(work))  # type: ignore[misc]

    def _answer(self, work: Work) -> Any:
        order = pickle.dumps(cloudpickle.dumps(work))
        if self._process is None or self._process.poll() is not None:
            self._process = start_interpreter(__name__)
        with suppress(OSError):  # if it has just died, that shows below
            self._process.stdin.write(order)
            self._process.stdin.flush()
        for answer in messages(self._process.stdout):
            failure, value = pickle.loads(answer)
            if failure:
                raise RuntimeError(failure)
            return value
        self._process.kill()
        raise ChildProcessError(f"the background process ended with code {self._process.wait()}")


def main() -> None:
    orders, pipe = join_parent()
    if sys.platform != "win32":
        os.nice(_NICENESS)
    while True:
        try:
            answer = cloudpickle.dumps(("", pickle.loads(orders.get())()))
        except Exception as error:
            answer = pickle.dumps((f"{type(error).__name__}: {error}", None))
        pipe.write(pickle.dumps(answer))
        pipe.flush()
