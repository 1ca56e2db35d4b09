"""Fits are made elsewhere: a simulation waits for them, and a loop in real time does not."""

import os
from concurrent.futures import Future

import numpy as np
import pytest

from gp_agents import GPIMC, background, load, rollout
from gp_agents.controllers import pace
from gp_envs import Steps, TrackingEnv


def affine():
    return TrackingEnv("GPAffine-v0", reference=Steps([0.5, -0.5] * 5, hold=12))


def test_a_seed_gives_the_same_bits_wherever_the_fits_are_made():
    agents = [GPIMC(affine(), seed=0) for _ in range(2)]
    away = rollout(affine(), agents[0], seed=0)
    with background.here():
        here = rollout(affine(), agents[1], seed=0)
    assert agents[0].model and np.array_equal(away.u, here.u)


def test_a_loop_in_real_time_goes_on_and_takes_the_model_when_it_comes(
    monkeypatch, drive, tmp_path
):
    orders = []
    submit = lambda work: orders.append((work, Future())) or orders[-1][1]  # noqa: E731
    monkeypatch.setattr(background, "submit", submit)
    env = affine()
    agent = GPIMC(env, seed=0)
    agent.real_time = True
    obs = drive(env, agent, env.reset(seed=0)[0], 70)[1]
    [(work, result)] = orders
    assert agent.model is None
    agent.save(tmp_path / "agent")
    result.set_result(work())
    obs = drive(env, agent, obs, 49)[1]
    assert agent.model and obs[0] == pytest.approx(-0.5, abs=0.2)

    resumed, before = load(tmp_path / "agent"), len(orders)
    resumed.real_time = True
    drive(env, resumed, env.reset(seed=0)[0], 1)
    assert len(orders) == before + 1


def test_the_background_outlives_an_error_and_its_own_death():
    first = background.submit(os.getpid).result()
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        background.submit(lambda: 1 / 0).result()
    with pytest.raises(ChildProcessError, match="code 3"):
        background.submit(lambda: os._exit(3)).result()
    assert background.submit(os.getpid).result() not in (first, os.getpid())


@pytest.mark.parametrize(
    ("period", "busy", "is_real"),
    [
        (0.0102, 0.001, True),
        (0.6, 0.001, True),  # dt is in minutes
        (0.01, 0.01, True),  # it spins
        (0.0003, 0.0003, False),
        (0.05, 0.05, False),  # a slow simulator
        (0.002, 0.0003, False),  # a simulator in another process
    ],
)
def test_real_time_is_told_by_the_pace(period, busy, is_real, monkeypatch):
    monkeypatch.setattr(pace, "perf_counter", iter(period * np.arange(20)).__next__)
    monkeypatch.setattr(pace, "thread_time", iter(busy * np.arange(20)).__next__)
    judge = pace.Pace(dt=0.01)
    for _ in range(20):
        judge.tick()
    assert judge.is_real == is_real
