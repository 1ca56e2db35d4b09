"""The RL agents' settings and wrappers, against Stable-Baselines3's own account of them."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise

import gp_agents
from gp_agents import PPO, SAC, TD3
from gp_agents.baselines.rl_settings import ACTIVATIONS
from gp_envs import TrackingEnv

OBSERVATIONS = np.random.default_rng(0).uniform(-3, 3, (20, 2))


def trained(build, settings=None, env=None, steps=20):
    env = env or TrackingEnv("GPAffine-v0")
    agent = build(env, settings=settings, seed=0)
    agent.learn(env, steps)
    return agent


def assert_acts_as_trained(agent):
    trainer = agent._trainer
    seen = trainer.normalised.normalize_obs(trainer.normalised.venv.features(OBSERVATIONS))
    theirs = trainer.normalised.venv.physical(trainer.model.predict(seen, deterministic=True)[0])
    np.testing.assert_allclose([agent.act(obs) for obs in OBSERVATIONS], theirs, atol=1e-5)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_is_trained_evaluated_and_saved(name, tmp_path):
    layer = getattr(torch.nn, name)
    agent = trained(TD3, {"policy_kwargs": {"activation_fn": layer, "net_arch": [8, 8]}})
    assert type(agent._trainer.model.actor.mu[1]) is layer
    assert_acts_as_trained(agent)
    agent.save(tmp_path / "agent.npz")
    loaded = gp_agents.load(tmp_path / "agent.npz")
    np.testing.assert_array_equal(loaded.act(OBSERVATIONS[0]), agent.act(OBSERVATIONS[0]))


@pytest.mark.parametrize(
    ("build", "policy"),
    [(SAC, {}), (SAC, {"clip_mean": 0.0}), (PPO, {}), (PPO, {"squash_output": True})],
)
def test_state_dependent_exploration_acts_as_trained(build, policy):
    env = TrackingEnv("GPAffine-v0")
    agent = trained(build, {"use_sde": True, "policy_kwargs": policy}, env)
    model = agent._trainer.model
    last = model.policy.action_net if build is PPO else model.actor.mu
    with torch.no_grad():  # far enough out for clipping and squashing to show
        next(last.parameters()).mul_(30)
    agent.learn(env, 0)
    assert_acts_as_trained(agent)


@pytest.mark.parametrize("wrap", [lambda env: env, Monitor])
@pytest.mark.parametrize("train_freq", [4, (4, "step")])
def test_the_sample_count_is_never_overrun(train_freq, wrap):
    env = wrap(TrackingEnv("GPAffine-v0"))
    agent = trained(SAC, {"train_freq": train_freq, "lanes": 2}, env, steps=21)
    assert env.unwrapped.lanes.meter[0] == 16
    agent.learn(env, 3)
    assert env.unwrapped.lanes.meter[0] == 24


def test_a_schedule_a_device_a_noise_and_verbosity_are_honoured(capsys):
    settings = {
        "learning_rate": lambda left: 1e-3 + left,
        "device": "cpu",
        "action_noise": NormalActionNoise(np.array([5.0]), np.zeros(1)),
        "learning_starts": 38,
        "verbose": 1,
    }
    agent = trained(TD3, settings, gym.make("GPAffine-v0", max_episode_steps=5), steps=40)
    model = agent._trainer.model
    assert model.actor.optimizer.param_groups[0]["lr"] == 1e-3 and not agent.learns_in_stages
    assert np.all(model.replay_buffer.actions[:40] == 1)
    assert "total_timesteps" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("build", "settings", "name"),
    [
        (SAC, {"train_freq": (1, "episode")}, "train_freq"),
        (SAC, {"train_freq": 0}, "train_freq"),
        (SAC, {"device": "cuda"}, "device"),
        (SAC, {"seed": 1}, "seed"),
        (SAC, {"learning_rte": 1}, "learning_rte"),
        (SAC, {"learning_rate": abs, "half_rate_after": 5}, "half_rate_after"),
        (TD3, {"use_sde": True}, "use_sde"),
        (TD3, {"exploration": 0.1, "action_noise": NormalActionNoise(0, 1)}, "action_noise"),
        (PPO, {"exploration": 0.1}, "exploration"),
        (PPO, {"policy_kwargs": {"activation_fn": torch.nn.PReLU}}, "activation_fn"),
        (PPO, {"policy_kwargs": {"features_extractor_class": object}}, "features_extractor"),
        (PPO, {"policy_kwargs": {"squash_output": True}}, "squash_output"),
    ],
)
def test_other_settings_are_refused_by_name(build, settings, name):
    with pytest.raises(ValueError, match=name):
        build(TrackingEnv("GPAffine-v0"), settings=settings)


def test_training_keeps_to_the_agents_own_ranges():
    env = TrackingEnv("GPAffine-v0")
    agent = TD3(replace(env.loop_spec, u_range=(0, 1), y_range=(-1, 5)), seed=0)
    agent.learn(env, 20)
    assert_acts_as_trained(agent)


def test_a_time_limit_ends_training_episodes():
    agent = trained(TD3, env=gym.make("GPAffine-v0", max_episode_steps=6))
    assert list(np.flatnonzero(agent._trainer.model.replay_buffer.timeouts[:20])) == [5, 11, 17]


def test_a_monitor_sees_every_sample_even_if_the_environment_is_used_between_calls():
    env = Monitor(TrackingEnv("GPAffine-v0"))
    agent = trained(PPO, env=env, steps=256)
    gp_agents.rollout(env, agent, 0)
    agent.learn(env, 256)
    assert env.get_episode_lengths() == [60] * 9 and env.get_total_steps() == 572


def test_a_wrapper_that_only_watches_leaves_the_rewards_alone():
    envs = TrackingEnv("GPAffine-v0"), Monitor(TrackingEnv("GPAffine-v0"))
    rewards = [trained(TD3, env=env)._trainer.model.replay_buffer.rewards[:20] for env in envs]
    np.testing.assert_array_equal(*rewards)


def test_a_wrappers_reward_is_the_one_maximised():
    class PaidForInput(gym.Wrapper):
        def step(self, action):
            obs, _, *rest = self.env.step(action)
            return obs, 1 - (action[0] - 1) ** 2, *rest

    agent = trained(PPO, env=PaidForInput(TrackingEnv("GPAffine-v0")), steps=2560)
    assert agent.act([0.0, -1.0]) == pytest.approx(1, abs=0.25)


def test_a_missing_measurement_does_not_reach_the_weights():
    class Dropout(gym.Wrapper):
        def step(self, action):
            obs, *rest = self.env.step(action)
            return np.array([np.nan, obs[1]]) if action[0] > 0 else obs, *rest

    agent = trained(TD3, {"learning_starts": 15}, Dropout(TrackingEnv("GPAffine-v0")))
    assert all(np.isfinite(weights).all() for weights in agent.weights.values())
