import gymnasium as gym
import numpy as np
import pytest

from gp_envs import ENV_IDS, TrackingVectorEnv


@pytest.mark.parametrize("env_id", ENV_IDS)
@pytest.mark.parametrize("options", [{}, {"delay": 2, "sensor_noise_std": 0.01}])
def test_lanes_equal_seeded_single_environments(env_id, options):
    vector = gym.make_vec(env_id, 3, **options)
    singles = gym.make_vec(env_id, 3, vectorization_mode="sync", **options)
    assert isinstance(vector, TrackingVectorEnv)
    np.testing.assert_array_equal(vector.reset(seed=7)[0], singles.reset(seed=7)[0])
    vector.action_space.seed(0)
    for _ in range(650):  # past the noise that is drawn ahead
        actions = vector.action_space.sample()
        for ours, theirs in zip(vector.step(actions)[:4], singles.step(actions)[:4], strict=True):
            np.testing.assert_array_equal(ours, theirs)


def test_it_truncates_by_itself_and_the_reset_step_is_not_a_sample():
    env = gym.make_vec("GPAffine-v0", 2, max_episode_steps=3)
    env.reset(seed=0)
    steps = [env.step(np.ones((2, 1))) for _ in range(5)]
    assert [step[3][0] for step in steps] == [False, False, True, False, False]
    assert not steps[3][1].any() and not steps[3][4]["_applied_action"].any()
    assert env.lanes.meter[0] == 8


def test_a_mask_restarts_only_its_lanes():
    env = gym.make_vec("GPAffine-v0", 2)
    env.reset(seed=0)
    before = env.step(np.ones((2, 1)))[0]
    after, _ = env.reset(options={"reset_mask": np.array([True, False])})
    assert after[0, 0] == 0 and after[1, 0] == before[1, 0]
