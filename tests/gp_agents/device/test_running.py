"""What goes in and out of a run, and its log."""

import csv
import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gp_agents
from gp_agents.device.log import RunLog


def test_it_takes_over_without_a_bump_and_follows_a_set_point_that_changes(tank):
    samples = []
    setpoint = lambda time: 1.0 if time < 2 else 3.0  # noqa: E731
    run = tank.run(
        gp_agents.GPMPC(tank.spec), setpoint=setpoint, steps=100, callback=samples.append
    )
    assert_allclose(tank.written[:20], 2.0, atol=0.3)
    assert samples[-1].y[0] == pytest.approx(3.0, abs=0.05)
    assert run.samples == len(run.step_times) == 100 and "Samples: 100" in str(run)
    assert run.status == samples[-1].status == "controlling"


def test_what_write_returns_is_not_believed_unless_asked(tank, counter):
    def counting_bytes(u):
        tank.write(u)
        return 7

    tank.run(counter, write=counting_bytes, steps=10)
    assert_allclose(np.array(counter.seen)[:, 0], tank.written[:9])


def test_the_log_and_the_agent_get_the_input_that_was_really_applied(tank, counter, tmp_path):
    def sticky(u):
        tank.write(round(u * 7 % 10))
        return tank.valve

    tank.run(counter, write=sticky, write_reads_back=True, steps=30, log=tmp_path / "log.csv")
    log = gp_agents.read_log(tmp_path / "log.csv", "valve", "level")
    u, y = log.u[:30, 0], log.y[:30, 0]
    assert_allclose(y[1:], 0.8 * y[:-1] + 0.1 * u[:-1])
    assert_allclose(np.array(counter.seen)[:, 0], u[:-1])
    assert (log.dt, log.time_unit) == (0.1, "s")


def test_missing_readings_and_disturbances(tank, counter, tmp_path):
    spec = replace(tank.spec, y_range=([0, 0], [5, 5]), y_names=None, tracked=[1])
    agent = type(counter)(replace(spec, d_range=(0, 40), d_names="feed"))
    readings, feeds = iter([(1, 2), None, np.nan, (None, 3)]), iter([20, None, 22, 23])
    path = tmp_path / "log.csv"
    tank.run(agent, read=readings.__next__, disturbance=feeds.__next__, steps=4, log=path)
    nan = np.nan
    assert_allclose(
        np.array(agent.seen)[:, 1:], [[nan, nan, 2, 20], [nan, nan, 2, 22], [nan, 3, 2, 23]]
    )
    log = pd.read_csv(path)
    assert list(log)[:-2] == ["time (s)", "valve", "y1", "y2", "y2 setpoint", "feed"]
    assert_allclose(log.feed, [20, nan, 22, 23, nan])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"safe": None}, "safe must be"),
        ({"safe": np.inf}, "safe must be finite"),
        ({"applied": [1, 2]}, "applied must be"),
        ({"setpoint": None}, "give a setpoint"),
        ({"setpoint": np.nan}, "must be finite"),
        ({"disturbance": float}, "d_range"),
        ({"read": 3.0}, "read must be a function"),
        ({"steps": 2.5}, "steps must be"),
        ({"time_unit": "days"}, "time_unit must be"),
        ({"log": "nowhere/log.csv"}, "there is no folder"),
        ({"log": "same", "checkpoint": "./same"}, "two files"),
    ],
)
def test_bad_arguments_are_refused_before_any_write(tank, counter, options, message):
    with pytest.raises((ValueError, TypeError, OSError), match=message):
        tank.run(counter, **options)
    assert not tank.written


def test_another_thread_retunes_only_between_steps(tank, counter):
    other = threading.Thread(target=setattr, args=(counter, "rate_limit", 0.01))
    decide, limits = counter._decide, []

    def interrupted():
        if not limits:
            other.start()
            other.join(0.05)
        limits.append(counter.rate_limit)
        return decide()

    counter._decide = interrupted
    tank.run(counter, steps=2, callback=lambda _: other.join())
    assert limits == [None, (0.01,)]


@pytest.mark.parametrize("names", [("=1+1", "-ΔT, °C"), ("@a", 'two\n"lines"'), ("+5V", "hours")])
def test_names_stay_text_and_can_be_asked_for(tank, counter, tmp_path, names):
    agent = type(counter)(replace(tank.spec, u_names=names[0], y_names=names[1]))
    for _ in range(2):
        tank.run(agent, log=tmp_path / "log.csv")
    with open(tmp_path / "log.csv", encoding="utf-8") as file:
        assert not any(name[0] in "=+-@\t\r" for name in next(csv.reader(file)))
    assert_allclose(gp_agents.read_log(tmp_path / "log.csv", *names).u[:3, 0], [0.1, 0.2, 0.3])


@pytest.mark.parametrize("name", ["Level", "status", "2", " "])
def test_a_name_that_would_pick_another_column_is_refused(tank, counter, tmp_path, name):
    with pytest.raises(ValueError, match="distinct names"):
        tank.run(type(counter)(replace(tank.spec, u_names=name)), log=tmp_path / "log.csv")


@pytest.mark.parametrize(
    ("cut", "padding", "rows"), [(0, 0, 22), (1, 0, 22), (9, 0, 21), (0, 70_000, 22)]
)
def test_a_second_run_adds_to_the_log_after_a_gap(tank, counter, tmp_path, cut, padding, rows):
    path = tmp_path / "log.csv"
    tank.run(counter, log=path)
    first = path.read_bytes()
    path.write_bytes(first[: len(first) - cut] + bytes(padding))
    tank.run(counter, log=path)
    assert path.read_bytes().startswith(first[: first.rindex(b"\n", 0, -1)])
    log = gp_agents.read_log(path, "valve", "level")
    assert (log.rows, log.dt, log.gaps) == (rows, 0.1, 2)
    assert np.isnan(log.y[10, 0]) and np.isnan(log.u[rows - 11, 0])


def test_a_file_that_is_not_this_loops_log_is_left_alone(tank, counter, tmp_path):
    notes, log = tmp_path / "notes.csv", tmp_path / "log.csv"
    notes.write_text("time,valve,level\n0,1,2")
    tank.run(type(counter)(replace(tank.spec, dt=0.2)), log=log)
    for path, cause in [(notes, "columns"), (log, "sample time is 0.2")]:
        before, tank.written = path.read_bytes(), []
        with pytest.raises(FileExistsError, match=cause):
            tank.run(counter, log=path)
        assert path.read_bytes() == before and not tank.written


def test_rows_wait_while_the_disk_fails(tank, counter, tmp_path, monkeypatch, caplog):
    append = RunLog._append

    def full_for_a_while(log, data):
        if 3 <= len(tank.written) < 7:
            raise OSError("No space left on device")
        append(log, data)

    monkeypatch.setattr(RunLog, "_append", full_for_a_while)
    assert tank.run(counter, log=tmp_path / "log.csv").disk_errors == 4
    assert_allclose(pd.read_csv(tmp_path / "log.csv").valve, tank.written)
    assert caplog.text.count("No space left") == 1


def test_it_does_not_take_over_blind(tank, counter):
    tank.run(counter, read=iter([None, np.nan, 1.0]).__next__, steps=3)
    assert_allclose(tank.written, [2.0, 2.0, 0.1, 0.5])
    with pytest.raises(RuntimeError, match="no complete reading"):
        tank.run(counter, read=lambda: None, steps=None)
    assert tank.written[4:] == [2.0] * 20 + [0.5]
