import random

import numpy as np
import pytest

import gp_agents
from gp_agents import BDRGP, PID, STR, Oracle, rollout
from gp_envs import Steps, TrackingEnv


@pytest.mark.parametrize("env_id", ["GPAffine-v0", "GPTanh-v0", "GPSecondOrder-v0", "GPCubic-v0"])
@pytest.mark.parametrize("options", [{}, {"delay": 2, "load": 0.05, "parameters": {"gain": 1.2}}])
def test_without_noise_the_oracle_is_exact(env_id, options):
    env = TrackingEnv(env_id, noise_std=0, reference=Steps([0.3, 0.8, 0.1], 5), **options)
    assert rollout(env, Oracle(env), 0).errors[2:].max() < 1e-10


def test_pid_is_the_textbook_law():
    kp, ki, kd = 0.5, 0.2, 0.1
    env = TrackingEnv("GPLag-v0", noise_std=0, reference=Steps(1, 20))
    episode = rollout(env, PID(env, gains=(kp, ki, kd, kp)), 0)
    y = np.append(0, episode.y[:-1, 0])
    integral = np.cumsum(np.append(0, 1 - y[1:]))
    expected = kp * (1 - y) + ki * integral - kd * np.diff(y, prepend=0)
    np.testing.assert_allclose(episode.u[:, 0], expected, atol=1e-12)


def test_tuned_pid_is_as_good_as_the_published_controllers():
    env = TrackingEnv("GPAffine-v0")
    agent = PID(env, seed=0)
    agent.learn(TrackingEnv(env.task.for_training()), agent.default_training)
    assert rollout(env, agent, 0).criterion() < 0.025


def test_the_linear_regulator_shows_what_the_gp_adds():
    env = TrackingEnv("GPSecondOrder-v0")
    linear, nonlinear = (
        rollout(env, build(env, seed=0), 0).criterion(100) for build in (STR, BDRGP)
    )
    assert 2 * nonlinear < linear < 0.05


@pytest.mark.parametrize(("name", "samples"), [("PPO", 6144), ("SAC", 1000), ("TD3", 1000)])
def test_reinforcement_learning_learns(name, samples, tmp_path):
    env = TrackingEnv("GPAffine-v0")
    agent, training = getattr(gp_agents, name)(env, seed=0), TrackingEnv(env.task.for_training())
    before, states = rollout(env, agent, 0).criterion(), random.getstate()
    agent.learn(training, samples)
    assert training.lanes.meter[0] == samples and random.getstate() == states
    statistics, episode = np.hstack(agent.statistics), rollout(env, agent, 0)
    assert episode.criterion() < min(before / 10, 0.1)
    np.testing.assert_array_equal(np.hstack(agent.statistics), statistics)

    trainer, obs = agent._trainer, np.array([0.4, -0.7])
    seen = trainer.normalised.normalize_obs(trainer.normalised.venv.features(obs))
    theirs = 2 * trainer.model.predict(seen, deterministic=True)[0]
    np.testing.assert_allclose(agent.act(obs), theirs, atol=1e-5)

    agent.save(tmp_path / "policy.npz")
    np.testing.assert_array_equal(
        rollout(env, gp_agents.load(tmp_path / "policy.npz"), 0).u, episode.u
    )
