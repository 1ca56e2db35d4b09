"""Starting from the input that a plant is running on, and changing settings afterwards."""

from dataclasses import replace

import numpy as np
import pytest
from rig import SPEC, Heater, model, pi, run, square

import gp_agents
from gp_agents import BDRGP, GPIMC, GPMPC, PID, RelayTuner, load
from gp_envs import ObservationBuilder


@pytest.mark.parametrize("u_lags", [0, 1])
def test_every_agent_stays_near_the_applied_input(make_agent, u_lags):
    inputs = run(make_agent(replace(SPEC, u_lags=u_lags), seed=0), Heater(), 30).u
    assert np.abs(inputs - 70).max() < 3


@pytest.mark.parametrize(
    "make",
    [
        pi,
        lambda: GPMPC(SPEC, model=model()),
        lambda: GPMPC(SPEC, model=model(), adapt=False),
        lambda: GPIMC(SPEC, model=model()),
        lambda: gp_agents.SAC(SPEC),
    ],
)
def test_the_load_is_estimated_so_that_no_bump_comes_later(make):
    assert np.abs(run(make(), Heater(), 150).y - 50).max() < 0.5


def test_a_relay_tuner_tests_about_the_applied_input():
    agent = RelayTuner(SPEC)
    result = run(agent, Heater(), 400)
    assert (
        set(result.status) == {"learning", "controlling"} and np.abs(result.u[:30] - 70).max() < 3
    )
    assert agent.model.gain == pytest.approx(1.0, rel=0.4) and abs(result.y[-1] - 50) < 0.5


def test_a_change_of_set_point_is_not_held_back():
    agent = GPMPC(SPEC, model=model())
    assert run(agent, Heater(), 8, setpoint=lambda k: 50 if k < 5 else 56).u[5:].max() > 80


def test_the_first_observation_of_a_models_spec_shows_the_input():
    spec = model().loop_spec((0, 100))
    obs = ObservationBuilder(spec).reset(50.0, 50.0, applied=90.0)
    assert pi(spec).act(obs) == pytest.approx(90)
    assert GPMPC(spec, model=model(), rate_limit=2).act(obs) == pytest.approx(90, abs=2.001)


def test_the_rate_limit_counts_from_the_applied_input():
    agent = GPMPC(SPEC, model=model(), rate_limit=2)
    inputs = run(agent, Heater(rest=10.0), 10, setpoint=lambda k: 70).u
    assert inputs == pytest.approx(np.arange(12, 32, 2))


@pytest.mark.parametrize("applied", [np.nan, np.inf, [1, 2], "high"])
def test_a_bad_applied_input_is_refused(applied):
    with pytest.raises(ValueError, match="applied"):
        pi().reset(applied=applied)


@pytest.mark.parametrize("name", ["ylimits", "model", "spec", "status", "adapt"])
def test_a_name_that_is_no_setting_raises(name, tmp_path):
    GPMPC(SPEC).save(tmp_path / "agent")
    for agent in (GPMPC(SPEC), load(tmp_path / "agent")):
        with pytest.raises(AttributeError, match=f"'{name}' is no setting.* y_limits"):
            setattr(agent, name, 1)


def test_a_subclass_may_keep_what_it_likes():
    class Counting(GPMPC):
        def act(self, obs):
            self.calls = getattr(self, "calls", 0) + 1
            return super().act(obs)

    agent = Counting(SPEC)
    run(agent, Heater(), 3)
    assert agent.calls == 3


@pytest.mark.parametrize("make", [pi, lambda: GPIMC(SPEC, model=model()), lambda: BDRGP(SPEC)])
def test_any_agent_takes_a_rate_limit_while_running(make):
    agent = make()
    limit = lambda k: k == 150 and setattr(agent, "rate_limit", 0.5)  # noqa: E731
    moves = np.abs(np.diff(run(agent, Heater(), 170, square, event=limit).u))
    assert moves[149:].max() == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("make", "name", "value"),
    [
        (lambda **options: GPIMC(SPEC, model=model(), **options), "filter_time", 30.0),
        (lambda **options: BDRGP(SPEC, seed=0, **options), "eta", 1.0),
        (lambda **options: BDRGP(SPEC, seed=0, **options), "q", 0.1),
        (lambda gains=(1, 0.01, 0, 1): PID(SPEC, gains=gains), "gains", (2, 0.05, 0, 1)),
    ],
)
def test_assigning_a_setting_is_like_giving_it(make, name, value, tmp_path):
    agent = make()
    with pytest.raises(ValueError, match=name):
        setattr(agent, name, -1)
    setattr(agent, name, value)
    agent.save(tmp_path / "agent")
    given, assigned, loaded, default = (
        run(each, Heater(), 60, lambda k: 55).u
        for each in (make(**{name: value}), agent, load(tmp_path / "agent"), make())
    )
    assert np.array_equal(given, assigned) and np.array_equal(given, loaded)
    assert not np.allclose(given, default)
