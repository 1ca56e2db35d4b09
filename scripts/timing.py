"""What the benchmarks share: a clock and a table. Import it first, to keep to one thread."""

import os
from collections.abc import Callable
from statistics import median
from time import perf_counter
from typing import Any

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"


def seconds(work: Callable[[], Any], calls: int = 1, repeats: int = 5) -> float:
    """The median time of one call, after one call to warm up."""
    work()
    times = []
    for _ in range(repeats):
        start = perf_counter()
        for _ in range(calls):
            work()
        times.append((perf_counter() - start) / calls)
    return median(times)


def duration(value: float) -> str:
    unit, scale = ("s", 1) if value >= 1 else ("ms", 1e3) if value >= 1e-3 else ("µs", 1e6)
    return f"{value * scale:.3g} {unit}"


def heading(*names: str) -> None:
    row(*names)
    row(*["---"] * len(names))


def row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def versus(work: str, ours: float, peer: str, theirs: float, target: str) -> None:
    row(work, duration(ours), peer, duration(theirs), f"{theirs / ours:.3g}", target)


def stepper(env: Any, action: Any) -> Callable[[], None]:
    """Steps a single environment, resetting it when an episode ends."""
    env.reset(seed=0)

    def step() -> None:
        if any(env.step(action)[2:4]):
            env.reset()

    return step
