"""Shares jobs out on this machine or on a Dask cluster, and yields each result as it ends."""

import queue
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from time import monotonic
from typing import Any

from gp_agents.evaluation.provenance import source_digest
from gp_agents.evaluation.runners import Worker
from gp_agents.evaluation.work import Job, Part
from gp_agents.extras import require

NO_WORKER_SECONDS = 60.0  # how long a cluster may be empty, for workers to start or restart
_POLL_SECONDS = 0.5


def _perform(job: Job, worker: Worker, stamp: bool) -> Part:
    part = job.perform(worker)
    part.source = source_digest() if stamp else None
    return part


class Machine:
    """Workers last for one comparison, so none holds code from before an edit."""

    def __init__(self, processes: int, stamp: bool) -> None:
        self._workers, self._stamp = [Worker() for _ in range(processes)], stamp
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(processes)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.close()

    def _perform(self, job: Job) -> Part:
        worker = self._idle.get()
        try:
            return _perform(job, worker, self._stamp)
        finally:
            self._idle.put(worker)

    def run(self, jobs: Mapping[str, Job]) -> Iterator[tuple[str, Part]]:
        if len(self._workers) == 1:  # on the caller's thread, which Ctrl-C reaches
            yield from ((key, self._perform(job)) for key, job in jobs.items())
            return
        keys = {self._threads.submit(self._perform, job): key for key, job in jobs.items()}
        for future in as_completed(keys):
            yield keys[future], future.result()


class _ClusterTask:
    """A plain object, so that Dask does not look inside the job."""

    def __init__(self, job: Job, stamp: bool) -> None:
        self._job, self._stamp = job, stamp

    def __call__(self) -> Part:
        with closing(Worker()) as worker:
            return _perform(self._job, worker, self._stamp)


class Cluster:
    """Dask reruns a lost worker's jobs elsewhere. Workers need no shared disk."""

    def __init__(self, address: str, stamp: bool) -> None:
        self._distributed, self._stamp = require("distributed", "cluster"), stamp
        self._client = self._distributed.Client(address, timeout=10, set_as_default=False)

    def close(self) -> None:
        self._client.close()

    def run(self, jobs: Mapping[str, Job]) -> Iterator[tuple[str, Part]]:
        suspects = []
        for key, part in self._attempt(jobs):
            if part is None:
                suspects.append(key)
            else:
                yield key, part
        # Dask blames all the jobs that a dying worker held. One at a time shows which is guilty.
        for key in suspects:
            [(_, part)] = self._attempt({key: jobs[key]})
            yield key, part or jobs[key].failed("the Dask worker died each time that it ran this")

    def _attempt(self, jobs: Mapping[str, Job]) -> Iterator[tuple[str, Part | None]]:
        """None for a job that Dask gave up, because its workers kept dying."""
        ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
        keys = {
            self._client.submit(_ClusterTask(job, self._stamp), pure=False): key
            for key, job in jobs.items()
        }
        for future in keys:
            future.add_done_callback(ended.put)
        self._staffed = monotonic()
        while keys:
            try:
                future = ended.get(timeout=_POLL_SECONDS)
                part = future.result(timeout=NO_WORKER_SECONDS)
            except queue.Empty:
                self._check_staffed()
                continue
            except TimeoutError:  # the result went with its worker, and is being made again
                ended.put(future)
                self._check_staffed()
                continue
            except self._distributed.KilledWorker:
                part = None
            yield keys.pop(future), part
            self._staffed = monotonic()

    def _check_staffed(self) -> None:
        if self._client.nthreads():
            self._staffed = monotonic()
        elif monotonic() - self._staffed > NO_WORKER_SECONDS:
            raise ConnectionError(
                f"the Dask cluster has had no worker for {NO_WORKER_SECONDS:g} s: start some, "
                "and run the comparison again"
            )
