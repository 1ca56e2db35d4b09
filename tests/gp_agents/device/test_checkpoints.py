"""A run resumes with what was learnt, and its files never get in the way of control."""

import threading
from dataclasses import replace
from types import MethodType

import pytest
from numpy.testing import assert_allclose

import gp_agents
from gp_agents import GPMPC


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent.npz"


def test_a_resumed_agent_acts_as_the_one_that_was_saved_would(tank, path):
    first, second, twin = GPMPC(tank.spec), GPMPC(tank.spec), type(tank)()
    assert not tank.run(first, steps=40, checkpoint=path).resumed
    twin.level, twin.valve, tank.written = tank.level, tank.valve, []
    assert tank.run(second, checkpoint=path).resumed
    twin.run(first, applied=0.5)
    assert_allclose(tank.written, twin.written)
    assert second.decision is not None


def test_todays_settings_win(tank, path, caplog):
    tank.run(GPMPC(tank.spec, y_limits=(None, 4)), setpoint=3, steps=60, checkpoint=path)
    levels, agent = [], GPMPC(tank.spec, y_limits=(None, 2.5))
    tank.level = 1.0
    tank.run(agent, setpoint=3, steps=40, checkpoint=path, callback=lambda s: levels.append(s.y[0]))
    assert 2.3 < max(levels) < 2.5 and "y_limits is now" in caplog.text
    assert gp_agents.load(path).y_limits[1] == 2.5


@pytest.mark.parametrize(("applied", "taken"), [(2.0, 0.5), (7.0, 7.0), (lambda: 2.0, 2.0)])
def test_the_input_that_was_left_counts_unless_the_user_knows_better(
    tank, counter, path, applied, taken
):
    tank.run(counter, checkpoint=path)
    again = type(counter)(tank.spec)
    tank.run(again, checkpoint=path, applied=applied)
    assert again.resets == [taken] and again.acts == 20


def test_a_checkpoint_of_something_else_is_refused_and_kept(tank, counter, path):
    tank.run(counter, checkpoint=path)
    before, tank.written = path.read_bytes(), []
    with pytest.raises(ValueError, match="holds a Counter, not a GPMPC"):
        tank.run(GPMPC(tank.spec), checkpoint=path)
    with pytest.raises(ValueError, match=r"dt=0\.1, not 0\.2"):
        tank.run(type(counter)(replace(tank.spec, dt=0.2)), checkpoint=path)
    assert path.read_bytes() == before
    path.write_bytes(before[:100])
    with pytest.raises(ValueError, match="damaged"):
        tank.run(counter, checkpoint=path)
    assert not tank.written


def test_an_agent_that_cannot_be_saved_is_refused(tank, counter, path):
    counter.acts = print
    with pytest.raises(TypeError, match="cannot have a checkpoint"):
        tank.run(counter, checkpoint=path)
    assert not tank.written and not path.exists()


def test_an_agent_that_broke_off_a_step_is_not_saved(tank, counter, path):
    def spoil(sample):
        counter.acts, counter._decide = 77, None

    with pytest.raises(TypeError):
        tank.run(counter, checkpoint=path, callback=spoil)
    assert gp_agents.load(path).acts == 0


def test_control_goes_on_while_the_disk_hangs_and_then_fails(
    clock, tank, counter, path, monkeypatch
):
    save, hanging, over = type(counter).save, threading.Event(), threading.Event()

    def bad_save(agent, path):
        if agent.acts:
            hanging.set()
            assert over.wait(10)
            raise OSError("No space left on device")
        save(agent, path)

    def callback(sample):
        if counter.acts == 10:
            assert hanging.wait(10)
        if counter.acts == 50:
            over.set()

    monkeypatch.setattr(type(counter), "save", bad_save)
    options = {"checkpoint": path, "checkpoint_every": 0.3, "real_time": True}
    run = tank.run(counter, steps=50, callback=callback, **options)
    assert run.samples == 50 and run.disk_errors and gp_agents.load(path).acts == 0


@pytest.mark.parametrize("shared", ["log", "checkpoint", "agent"])
def test_two_runners_cannot_share(tank, counter, path, shared):
    other, options = type(tank)(), {} if shared == "agent" else {shared: path}

    def second_runner(sample):
        with pytest.raises(RuntimeError, match="in use by another runner"):
            other.run(counter if shared == "agent" else type(counter)(tank.spec), **options)

    assert tank.run(counter, steps=2, callback=second_runner, **options).samples == 2
    assert not other.written


def test_a_fallback_that_is_code_is_neither_saved_nor_copied(tank, path):
    tank.port, tank.manual = threading.Lock(), lambda obs: 3.0
    tank.run(GPMPC(tank.spec, fallback=MethodType(lambda self, obs: 1.0, tank)), checkpoint=path)
    assert gp_agents.load(path).fallback is None
    agent = GPMPC(tank.spec, fallback=tank.manual)
    run = tank.run(agent, checkpoint=path)
    assert run.resumed and not run.disk_errors and agent.fallback is tank.manual
