"""Episodes that end before their reference does."""

import gymnasium as gym
import numpy as np
import pytest

import gp_envs
from gp_agents import Results, evaluate


class Follower(gym.Env):
    """y = u, until it has had enough."""

    observation_space = action_space = gym.spaces.Box(-9, 9, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(18, 30)
        return np.zeros(1), {}

    def step(self, action):
        self.left -= 1
        return np.array(action), 0.0, False, self.left == 0, {}


class Idle:
    def act(self, obs):
        return np.zeros(1)

    def observe(self, *transition):
        pass


def test_a_time_limit_that_would_be_dropped_is_refused_by_name():
    with pytest.raises(ValueError, match=r"TimeLimit.*reference= setting its length"):
        evaluate("str", gym.make("GPAffine-v0", max_episode_steps=20), runs=1)


def test_truncated_episodes_are_scored_on_the_samples_that_they_had(tmp_path):
    env = gp_envs.from_gymnasium(Follower(), output=0, y_range=(-9, 9), reference=[2.0] * 40)
    results = evaluate({"idle": Idle(), "str": "str"}, {"short": env}, runs=4, out=tmp_path)
    y = results.trajectories["short", "idle"]["y"]
    lengths = np.isfinite(y[:, :, 0]).sum(axis=1)
    assert y.shape == (4, 40, 1) and len(set(lengths)) > 1 and lengths.max() < 30
    idle, learner = Results.load(tmp_path).summary().itertuples()
    assert idle.j1 == 4 > learner.j1 and idle.failures == learner.failures == 0
    assert idle.j15 == pytest.approx(np.mean(4 * (lengths - 14) / lengths))
