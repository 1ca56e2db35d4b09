"""Runs jobs here, in worker processes or on a Dask cluster, yielding each result as it ends."""

from collections.abc import Iterator, Mapping
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from joblib import Parallel, delayed

from gp_agents.evaluation.work import Part, Scoring, Training
from gp_agents.extras import require

Jobs = Mapping[str, Training | Scoring]
_DIED = "the worker process died"


def _run(key: str, job: Training | Scoring) -> tuple[str, Part]:
    return key, job()


def run_locally(jobs: Jobs, processes: int) -> Iterator[tuple[str, Part]]:
    # Memory-mapped arguments would be read-only, and agents write to their arrays.
    options: dict[str, Any] = {
        "return_as": "generator_unordered",
        "batch_size": 1,
        "max_nbytes": None,
    }
    left = dict(jobs)
    try:
        for key, part in Parallel(processes, **options)(
            delayed(_run)(*item) for item in jobs.items()
        ):
            del left[key]
            yield key, part
    except BrokenProcessPool:  # one at a time shows which job kills its worker
        for key, job in left.items():
            try:
                yield from Parallel(processes, **options)([delayed(_run)(key, job)])
            except BrokenProcessPool:
                yield key, job.failed(_DIED)


def run_on_cluster(jobs: Jobs, address: str) -> Iterator[tuple[str, Part]]:
    """Dask reruns a lost worker's jobs elsewhere. Workers need no shared disk."""
    distributed = require("distributed", "cluster")
    with distributed.Client(address, timeout=10, set_as_default=False) as client:
        keys = {client.submit(job.__call__, pure=False): key for key, job in jobs.items()}
        for future in distributed.as_completed(keys, loop=client.loop):
            key = keys.pop(future)
            try:
                yield key, future.result()
            except distributed.KilledWorker:
                yield key, jobs[key].failed(_DIED)
