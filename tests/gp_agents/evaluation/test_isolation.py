import os
import random
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import gp_envs
from gp_agents import BDRGP, evaluate
from gp_agents.evaluation import executors, matchup, runners
from gp_agents.evaluation.work import AGENT, derived_seed

SPEC = gp_envs.LoopSpec((-1, 1), (-1, 1))
SCRIPT = """
import functools

@functools.cache
def half(n):
    return 1 if n == 0 else half(n - 1) / 2

class Scripted:
    def __init__(self, spec): pass
    @functools.cached_property
    def level(self): return half(2)
    def act(self, obs): return [self.level]
    def observe(self, *transition): pass
    def reset(self): print("starting")
"""


def echo(step=lambda y, u: u):
    """y+ = u towards zero, so a constant input scores its square."""
    return {"echo": gp_envs.from_function(step, SPEC, reference=np.zeros(5))}


class Half:
    """Gives 0.5, and calls `trouble` in the method named, if its seed is among `seeds`."""

    def __init__(self, spec, seed=0, *, where="", trouble=None, seeds=None):
        self.where, self.trouble = where if seeds is None or seed in seeds else "", trouble
        self.at("init")

    def at(self, where):
        if where == self.where:
            self.trouble(self)

    def act(self, obs):
        self.at("act")
        return [0.5]

    def observe(self, *transition):
        pass

    def learn(self, env, steps):
        for _ in range(3):
            env.step([0.0])
        self.at("learn")


class Noisy(Half):
    def act(self, obs):
        return [np.random.rand() * random.random()]  # noqa: NPY002


def hang(agent):
    threading.Event().wait()


def leave(agent):
    os._exit(3)


def crash(agent):
    os.kill(os.getpid(), signal.SIGKILL)


def lock_up(agent):
    agent._lock = threading.Lock()


def test_each_mishap_is_its_agents_failure_at_any_jobs(assert_same):
    def in_run(run, trouble):
        return partial(Half, where="act", trouble=trouble, seeds=[derived_seed(0, AGENT, run)])

    agents = {
        "hangs": in_run(0, hang),
        "crashes unbuilt": partial(Half, where="init", trouble=crash),
        "exits": in_run(1, leave),
        "locked": Half(SPEC, where="init", trouble=lock_up),
        "locks in training": partial(Half, where="learn", trouble=lock_up),
        "noisy": Noisy,
        "bd-rgp": "bd-rgp",
    }
    options = {"runs": 11, "training": {"locks in training": 3}, "training_seeds": 1}
    one, two = (evaluate(agents, echo(), jobs=n, time_limit=1, **options) for n in (1, 2))
    assert_same(one, two)
    j1 = dict(list(one.runs.groupby("agent").j1))
    assert list(j1["hangs"]) == [np.inf] + [0.25] * 10  # run 10 shares its job with run 0
    assert list(j1["exits"]) == [0.25, np.inf] + [0.25] * 9
    assert j1["noisy"].nunique() == 11
    assert list(j1["bd-rgp"]) == list(evaluate("bd-rgp", echo(), runs=11).runs.j1)
    failures = one.failures()
    causes = ["time limit of 1 s", "died (Killed", "exit code 3", "be pickled", "be pickled"]
    assert list(failures.runs) == [1, 11, 1, 11, 11]
    assert all(map(str.__contains__, failures.failure, causes))


def test_a_training_that_hangs_fails_and_a_job_that_keeps_dying_gives_up():
    agents = {
        "hangs": partial(Half, where="learn", trouble=hang),
        "exits": partial(Half, where="act", trouble=leave),
    }
    results = evaluate(agents, echo(), runs=4, training=3, training_seeds=1, time_limit=0.5)
    failures = list(results.runs.failure)
    assert failures[:4] == ["in training, over the time limit of 0.5 s"] * 4
    assert ["exit code 3" in text for text in failures[4:]] == [True, True, False, False]
    assert all("not tried" in text for text in failures[6:])


def test_code_runs_as_it_is_in_memory(tmp_path, monkeypatch, capsys):
    module = SCRIPT.replace("half(2)", "LOCK and LEVEL")
    module += "import threading\nLOCK, LEVEL = threading.Lock(), 1.0\n"
    module += "Scripted.lock = threading.Lock()"
    (tmp_path / "tuned_level.py").write_text(module)
    monkeypatch.syspath_prepend(tmp_path)
    import tuned_level

    tuned_level.LEVEL, names = 0.5, {"__name__": "__main__"}
    exec(SCRIPT, names)
    results = evaluate({"module": tuned_level.Scripted, "cell": names["Scripted"]}, echo(), runs=1)
    assert list(results.runs.j1) == [0.25, 0.0625]
    assert capsys.readouterr().out == "starting\n" * 2


def test_built_in_agents_need_no_process_but_have_a_time_limit(monkeypatch):
    monkeypatch.delattr(runners, "_Process")
    agents = ["pid", partial(BDRGP, eta=0.1), BDRGP(SPEC, seed=0)]
    assert not evaluate(agents, echo(), runs=1, training={"pid": 300}).summary().failures.any()
    monkeypatch.setattr(matchup, "RUN_SECONDS", 0.01)
    monkeypatch.setattr(matchup, "SECONDS_A_SAMPLE", 0)
    slow = echo(lambda y, u: time.sleep(0.02) or u)
    assert "default time limit" in evaluate("bd-rgp", slow, runs=1).runs.failure[0]


def test_a_plant_that_cannot_be_pickled_runs_here():
    lock = threading.Lock()
    plant = echo(lambda y, u: lock and u)
    assert evaluate(Half, plant, runs=1).runs.j1[0] == 0.25
    with pytest.raises(ValueError, match=r"'echo' needs jobs=1.*lock"):
        evaluate(Half, plant, jobs=2)


def test_a_cluster_blames_no_innocent_job_and_does_not_wait_for_ever(
    tmp_path, monkeypatch, assert_same
):
    import distributed

    marker, address = tmp_path / "killed", tmp_path / "scheduler.json"
    dask = [Path(sys.executable).with_name("dask")]
    shared = ["--scheduler-file", address, "--host", "127.0.0.1", "--no-dashboard"]
    shared += ["--dashboard-address", "127.0.0.1:0"]
    worker = [*dask, "worker", *shared, "--nthreads", "2", "--no-nanny"]
    commands = [[*dask, "scheduler", *shared, "--port", "0"], worker, worker]
    # So that Dask gives up on every job of the first worker that dies.
    environment = os.environ | {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}
    processes = [subprocess.Popen(command, env=environment, cwd=tmp_path) for command in commands]
    workers = [process.pid for process in processes[1:]]

    def kill_the_worker_once(agent):
        if os.getppid() in workers and not marker.exists():
            marker.touch()
            os.kill(os.getppid(), signal.SIGKILL)

    agents = {
        "unlucky": partial(Half, where="act", trouble=kill_the_worker_once),
        "exits": partial(Half, where="act", trouble=leave),
        "pid": "pid",
    }
    options = {"runs": 1, "training": {"unlucky": 0, "exits": 0, "pid": 400}}
    try:
        with distributed.Client(scheduler_file=address, timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
            scheduler = client.scheduler.address
        remote = evaluate(agents, "GPAffine-v0", scheduler=scheduler, **options)
        assert sum(process.poll() == -9 for process in processes) == 1
        for process in processes[1:]:
            process.kill(), process.wait()
        monkeypatch.setattr(executors, "NO_WORKER_SECONDS", 0.1)
        with pytest.raises(ConnectionError, match="no worker"):
            evaluate("pid", "GPAffine-v0", scheduler=scheduler)
    finally:
        for process in processes:
            process.kill(), process.wait()
    assert list(remote.summary().failures) == [0, 1, 0]
    assert_same(remote, evaluate(agents, "GPAffine-v0", **options))
