"""A fresh interpreter, and pickled messages to and from it.

A fork would start sooner, but breaks CUDA, JAX and OpenMP. `multiprocessing` would import the
user's script again, and refuses to start from one of its own pools.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import IO, Any


def start_interpreter(module: str) -> Any:
    """A `Popen` that runs the module's `main`, and can import what this process can."""
    environment = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **os.environ}
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {module} import main; main()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
    )


def messages(pipe: IO[bytes]) -> Iterator[Any]:
    """Until the other side closes the pipe or dies."""
    try:
        while True:
            yield pickle.load(pipe)
    except (EOFError, OSError, pickle.UnpicklingError):
        return


def join_parent() -> tuple[queue.SimpleQueue[bytes], IO[bytes]]:
    """In the new interpreter: the parent's messages, and the pipe for answers.

    The process ends when the parent is gone, even in the middle of work that hangs.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # What the work reads or writes must not reach the pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    heard: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        for message in messages(incoming):
            heard.put(message)
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    return heard, outgoing
