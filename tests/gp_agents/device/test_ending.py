"""However a run ends, the actuator is left safe. Signals go to real child processes."""

import atexit
import multiprocessing
import os
import signal
import sys
import threading
import time

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gp_agents
from gp_agents.device import ending

SAFE = 0.5
STOPS = [getattr(signal, name, None) for name in ("SIGINT", "SIGTERM", "SIGHUP")]


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(ending, "_PAUSE", 0.0)


@pytest.fixture
def child():
    """Runs `work(say)` in a process. Gives that, and a function that waits for what it says."""
    if sys.platform != "linux":
        pytest.skip("needs to fork")
    context, started = multiprocessing.get_context("fork"), []

    def start(work):
        ours, theirs = context.Pipe()

        def main():
            for number in STOPS:  # a background job inherits some ignored
                signal.signal(number, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            try:
                work(theirs)
            except KeyboardInterrupt:
                sys.exit(130)

        def hear():
            assert ours.poll(30)
            return ours.recv()

        started.append(context.Process(target=main))
        started[-1].start()
        started[-1].hear, started[-1].tell = hear, ours.send
        return started[-1]

    yield start
    for process in started:
        process.kill()


@pytest.mark.parametrize(("keep_input", "last"), [(False, SAFE), (True, 0.3)])
def test_a_normal_end(tank, counter, keep_input, last):
    stop, handlers = threading.Event(), [signal.getsignal(n) for n in STOPS if n]
    callback = lambda sample: counter.acts == 3 and stop.set()  # noqa: E731
    run = tank.run(counter, steps=None, stop=stop, callback=callback, keep_input=keep_input)
    assert run.samples == 3 and tank.valve == pytest.approx(last)
    assert handlers == [signal.getsignal(n) for n in STOPS if n]


@pytest.mark.parametrize("failing", ["read", "setpoint", "callback", "applied"])
def test_an_exception_leaves_it_safe_and_is_passed_on(tank, counter, failing):
    with pytest.raises(ZeroDivisionError):
        tank.run(counter, keep_input=True, **{failing: lambda *_: 1 / 0})
    assert tank.valve == SAFE and counter.real_time is None


@pytest.mark.parametrize(("failures", "error"), [(1, OSError), (3, OSError), (99, RuntimeError)])
def test_a_write_that_fails(tank, counter, tmp_path, failures, error):
    calls = []

    def write(u):
        calls.append(u)
        if 3 < len(calls) <= 3 + failures:
            raise OSError("no answer")
        tank.write(u)

    with pytest.raises(error, match=r"no answer|may not be safe"):
        tank.run(counter, write=write, log=tmp_path / "log.csv")
    assert (tank.valve == SAFE) == (error is OSError)
    assert_allclose(pd.read_csv(tmp_path / "log.csv").valve, tank.written)


@pytest.mark.parametrize("second", STOPS)
@pytest.mark.parametrize("first", STOPS)
def test_a_signal_breaks_into_a_read_and_a_second_cannot_stop_the_safe_write(
    child, tank, counter, tmp_path, first, second
):
    def work(pipe):
        def read():
            if counter.acts == 3:
                pipe.send("reading")
                time.sleep(60)
            return 1.0

        def write(u):
            if counter.acts == 3 and u == SAFE:
                pipe.send("writing")
                pipe.recv()
                pipe.send("safe")

        files = {"log": tmp_path / "log.csv", "checkpoint": tmp_path / "agent.npz"}
        tank.run(counter, read=read, write=write, keep_input=True, **files)

    process = child(work)
    for moment, number in [("reading", first), ("writing", second)]:
        assert process.hear() == moment
        os.kill(process.pid, number)
    process.tell("go on")
    assert process.hear() == "safe"
    process.join(30)
    assert process.exitcode == 128 + first
    assert list(pd.read_csv(tmp_path / "log.csv").status)[3:] == ["stopped"]
    assert gp_agents.load(tmp_path / "agent.npz").acts == 3


def test_a_signal_that_is_ignored_or_swallowed_or_has_a_handler(child, tank, counter):
    def work(pipe):
        def read():
            try:
                signal.raise_signal(signal.SIGHUP if counter.acts < 2 else signal.SIGTERM)
            except BaseException:
                return None
            return 1.0

        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: pipe.send(tank.written))
        pipe.send(tank.run(counter, read=read).samples)

    process = child(work)
    assert_allclose(process.hear(), [0.1, 0.2, SAFE])
    assert process.hear() == 2


def test_a_runner_in_a_thread_is_made_safe_when_python_exits(child, tank, counter):
    def work(pipe):
        atexit._clear()
        running = threading.Event()
        options = {"steps": None, "real_time": True, "callback": lambda _: running.set()}
        threading.Thread(target=tank.run, args=[counter], kwargs=options, daemon=True).start()
        running.wait()
        atexit._run_exitfuncs()
        pipe.send(tank.written)

    written = child(work).hear()
    assert written[0] == pytest.approx(0.1) and written[-1] == SAFE


def test_a_killed_run_loses_no_row_and_resumes_from_its_last_input(child, tank, counter, tmp_path):
    files = {"log": tmp_path / "log.csv", "checkpoint": tmp_path / "agent.npz"}

    def work(pipe):
        def callback(sample):
            while counter.acts == 30 and gp_agents.load(files["checkpoint"]).acts < 29:
                time.sleep(0.01)
            if counter.acts == 30:
                pipe.send("waiting")
                time.sleep(60)

        tank.run(counter, steps=None, callback=callback, checkpoint_every=1e-9, **files)

    process = child(work)
    process.hear()
    with pytest.raises(RuntimeError, match="in use"):
        tank.run(counter, **files)
    process.kill()
    process.join()
    assert tank.run(counter, **files).resumed
    assert counter.resets == [pytest.approx(3.0)] and counter.acts == 39
    log = gp_agents.read_log(files["log"], "valve", "level")
    assert (log.rows, log.gaps) == (41, 2)
    assert sorted(os.listdir(tmp_path)) == ["agent.npz", "agent.npz.input", "log.csv"]


def test_a_disk_that_fills_in_the_middle_of_a_row(child, tank, counter, tmp_path):
    def work(pipe):
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
        pipe.send(tank.run(counter, steps=20, log=tmp_path / "log.csv"))

    run = child(work).hear()
    assert run.samples == 20 and run.disk_errors
    assert (tmp_path / "log.csv").read_text().endswith("+00:00\n")
