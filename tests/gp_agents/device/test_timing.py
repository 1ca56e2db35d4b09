"""The period is kept, on a fake clock, and a missed sample changes no time scale."""

import gc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gp_agents

NAN = np.nan


@pytest.fixture
def timed(clock, tank, counter, tmp_path):
    """Runs with extra seconds in some calls. Gives the summary, the times of reading, the log."""

    def run(steps, slow=None, work=0.03, **options):
        times, start = [], clock.now

        def spend(place):
            clock.now += (slow or {}).get((place, len(times) - 1), 0.0)

        def read():
            times.append(clock.now - start)
            spend("read")
            return len(times) / 10

        def write(u):
            clock.now += work
            spend("write")

        summary = tank.run(
            counter, read=read, write=write, callback=lambda _: spend("callback"), steps=steps,
            real_time=True, log=tmp_path / "log.csv", **options,
        )  # fmt: skip
        return summary, times, pd.read_csv(tmp_path / "log.csv")[:-1]

    return run


def test_neither_work_nor_late_waking_makes_the_period_drift(timed, clock):
    clock.oversleep = 0.004
    summary, times, _ = timed(300)
    assert_allclose(times, 0.1 * np.arange(300), atol=0.0041)
    assert (summary.samples, summary.overruns, summary.missed) == (300, 0, 0)


@pytest.mark.parametrize(("unit", "period"), [("ms", 1e-4), ("min", 6.0)])
def test_dt_may_be_in_another_unit(timed, unit, period):
    asked = []
    _, times, log = timed(3, work=0, time_unit=unit, setpoint=lambda t: asked.append(t) or 2)
    assert_allclose(times, period * np.arange(3), atol=1e-8)
    assert_allclose([asked, log[f"time ({unit})"]], [[0, 0.1, 0.2]] * 2)


@pytest.mark.parametrize(
    ("place", "reads", "valve", "level"),
    [
        ("callback", [0, 1, 4, 5], [1, 2, 2, 2, 3, 4], [1, 2, NAN, NAN, 3, 4]),
        ("write", [0, 1, 4, 5], [1, 1, 1, 2, 3, 4], [1, 2, NAN, NAN, 3, 4]),
        ("read", [0, 1, 4, 5], [1, 1, 1, 2, 3, 4], [1, NAN, NAN, 2, 3, 4]),
    ],
)
def test_a_stall_is_not_made_up_for_and_all_keeps_its_true_time(
    timed, counter, place, reads, valve, level
):
    summary, times, log = timed(4, {(place, 1): 0.22})
    assert_allclose(10 * np.array(times), reads, atol=1e-6)
    assert (summary.samples, summary.overruns, summary.missed) == (4, 1, 2)
    assert_allclose(10 * log[["time (s)", "valve", "level"]].T, [range(6), valve, level])
    assert list(log.status == "missed") == list(np.isnan(level))
    assert_allclose(10 * np.array(counter.seen)[:, :2].T, [valve[:-1], level[1:]])


def test_a_slightly_late_sample_is_still_taken(timed):
    summary, times, _ = timed(4, {("callback", 1): 0.08})
    assert_allclose(times, [0, 0.1, 0.21, 0.3], atol=1e-6)
    assert summary.missed == 0


def test_a_loop_that_always_wakes_late_still_samples_and_its_log_is_read(timed, clock, tmp_path):
    clock.oversleep = 0.12
    summary, _, _ = timed(40)
    assert summary.samples == 40 and summary.overruns == 39
    assert gp_agents.read_log(tmp_path / "log.csv", "valve", "level").dt == 0.1


def test_after_a_long_stall_the_agent_takes_over_afresh(timed, counter):
    summary, _, log = timed(4, {("callback", 1): 3600.0})
    assert summary.missed == 36_000
    assert_allclose(counter.resets, [2.0, 0.2])
    assert len(counter.seen) == 2
    assert_allclose(log["time (s)"], [0, 0.1, 3600.2, 3600.3])


@pytest.mark.parametrize("real_time", [False, True])
def test_the_agent_is_told_the_pace_and_only_for_the_run(clock, tank, counter, real_time):
    start, told = clock.now, set()
    tank.run(counter, real_time=real_time, callback=lambda _: told.add(counter.real_time))
    assert told == {real_time} and counter.real_time is None
    assert clock.now - start == pytest.approx(0.9 * real_time)


def test_garbage_is_collected_but_never_between_a_read_and_its_write(tank, counter):
    events = []

    def read():
        events.append("read")
        for _ in range(3 * gc.get_threshold()[0]):
            cycle = []
            cycle.append(cycle)
        return 1.0

    gc.callbacks.append(lambda phase, info: events.append("collect"))
    try:
        tank.run(counter, read=read, write=lambda u: events.append("write"))
    finally:
        gc.callbacks.pop()
    story = " ".join(events)
    assert story.count("read write collect") == 10
    assert gc.isenabled() and gc.get_freeze_count() == 0


def test_missed_samples_are_no_sensor_fault_but_missing_ones_are(clock, tank):
    samples, agent = [], gp_agents.GPMPC(tank.spec, fallback=0.0)

    def stall_once(sample):
        samples.append(sample)
        clock.now += 2.0 * (len(samples) == 30)

    read = lambda: tank.read() if len(samples) < 50 else None  # noqa: E731
    run = tank.run(agent, read=read, steps=60, callback=stall_once, real_time=True)
    assert run.missed == 19 and min(tank.written[25:50]) > 3
    assert run.status == "sensor fault" and samples[-1].u == 0
