import copy
import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from gp_envs import ENV_IDS, RandomSteps, Steps

every_id = pytest.mark.parametrize("env_id", ENV_IDS)


def middle(env):
    return env.unwrapped.loop_spec.u_scale[0].copy()


def play(env, actions):
    return np.array([env.step(action)[0] for action in actions])


def random_actions(env, count, seed=0):
    space = env.action_space
    return np.random.default_rng(seed).uniform(space.low, space.high, (count, *space.shape))


@every_id
@pytest.mark.filterwarnings("ignore:.*(symmetric|float32|interactive)")
def test_both_checkers_pass(env_id):
    from stable_baselines3.common import env_checker

    check_env(gym.make(env_id).unwrapped)
    env_checker.check_env(gym.make(env_id).unwrapped)


@every_id
def test_the_episode_is_as_long_as_the_reference_and_ends_by_truncation(env_id):
    spec = gym.make(env_id).unwrapped.loop_spec
    tracked = list(spec.tracked)
    reference = spec.y_scale[0, tracked] + np.linspace(0, 0.01, 7)[:, None]
    env = gym.make(env_id, reference=reference, q=0.3)
    obs, _ = env.reset(seed=0)
    for k, action in enumerate(random_actions(env, 7)):
        np.testing.assert_array_equal(obs[spec.past_size :][: len(tracked)], reference[k])
        obs, reward, terminated, truncated, _ = env.step(action)
        assert obs in env.observation_space
        assert (terminated, truncated) == (False, k == 6)
        cost = np.sum((obs[tracked] - reference[k]) ** 2) + 0.3 * action @ action
        assert reward == pytest.approx(-cost)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(action)


@every_id
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_made_mid_episode_continues_identically(env_id, clone):
    env = gym.make(env_id, delay=2)
    env.reset(seed=1)
    actions = random_actions(env, 20)
    play(env, actions[:10])
    twin = clone(env)
    np.testing.assert_array_equal(play(twin, actions[10:]), play(env, actions[10:]))
    np.testing.assert_array_equal(twin.reset()[0], env.reset()[0])


@every_id
def test_other_environments_and_global_draws_change_nothing(env_id):
    alone, disturbed, other = (gym.make(env_id) for _ in range(3))
    alone.reset(seed=3), disturbed.reset(seed=3), other.reset(seed=3)
    for action in random_actions(alone, 10):
        other.step(action), np.random.rand()  # noqa: NPY002
        np.testing.assert_array_equal(disturbed.step(action)[0], alone.step(action)[0])


def test_noise_and_reference_do_not_depend_on_the_inputs():
    def noise_and_reference(seed):
        env = gym.make("GPCubic-v0")
        y, actions = env.reset(seed=5)[0][0], random_actions(env, 50, seed)
        obs = play(env, actions)
        before = np.append(y, obs[:-1, 0])
        return obs[:, 0] - before / (1 + before**2) - actions[:, 0] ** 3, obs[:, 1]

    np.testing.assert_allclose(noise_and_reference(0), noise_and_reference(1), atol=1e-12)


@every_id
def test_actions_are_clipped_and_bad_ones_change_nothing(env_id):
    env, twin = gym.make(env_id), gym.make(env_id)
    env.reset(seed=0), twin.reset(seed=0)
    for bad, cause in [(middle(env) * np.nan, "finite"), (np.zeros(5), "shape"), ("x", "numbers")]:
        with pytest.raises(ValueError, match=cause):
            env.step(bad)
    obs, _, _, _, info = env.step(env.action_space.high + 100)
    np.testing.assert_array_equal(info["applied_action"], env.action_space.high)
    np.testing.assert_array_equal(obs, twin.step(env.action_space.high)[0])


@every_id
def test_a_delay_shifts_the_response_exactly_and_does_not_survive_a_reset(env_id):
    prompt, late = gym.make(env_id), gym.make(env_id, delay=3)
    rest = prompt.unwrapped.task.plant.rest_input or 0.0
    actions, n_y = random_actions(prompt, 12), prompt.unwrapped.loop_spec.n_y
    late.reset(seed=0), play(late, actions)
    prompt.reset(seed=0), late.reset(seed=0)
    shifted = np.vstack([np.full_like(actions[:3], rest), actions[:-3]])
    np.testing.assert_array_equal(play(late, actions)[:, :n_y], play(prompt, shifted)[:, :n_y])


def test_an_observation_is_newest_first():
    env = gym.make("GPSecondOrder-v0", delay=2, reference=[1, 2, 3, 4, 5, 6])
    env.reset(seed=0)
    obs = play(env, [[0.1], [0.2]])
    np.testing.assert_array_equal(obs[1], [obs[1, 0], obs[0, 0], 0.2, 0.1, 3, 4, 5])


def test_load_and_parameters_act_from_their_sample():
    options = {"load": Steps([0, 0.5], [2, 1]), "parameters": {"gain": [1, 2], "feedback": 0}}
    env = gym.make("GPCubic-v0", noise_std=0, **options)
    env.reset(seed=0)
    np.testing.assert_allclose(play(env, [[0.5]] * 4)[:, 0], [0.125, 0.25, 2, 2])


def test_sensor_noise_stays_out_of_the_state():
    env = gym.make("GPAffine-v0", noise_std=0, sensor_noise_std=0.2, reference=np.zeros(2000))
    env.reset(seed=0)
    assert play(env, np.zeros((2000, 1)))[:, 0].std() == pytest.approx(0.2, rel=0.05)
    assert env.unwrapped.lanes.state[0, 0] == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"reference": [1, np.nan]}, "reference.*finite"),
        ({"reference": np.zeros((5, 3))}, "reference.*shape"),
        ({"reference": RandomSteps(0, 1, 10**12)}, "steps"),
        ({"noise_std": -1}, "noise_std"),
        ({"delay": 10**6}, "delay"),
        ({"parameters": {"mass": 1}}, "mass.*gain"),
        ({"q": -1}, "q must"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        gym.make("GPAffine-v0", **options)


@pytest.mark.parametrize("env_id", ["GPAffine-v0", "GPFourTank-v0"])
def test_the_picture_follows_the_episode(env_id):
    env = gym.make(env_id, render_mode="rgb_array")
    env.reset(seed=0)
    first = env.render()
    play(env, random_actions(env, 5))
    assert first.dtype == np.uint8 and first.shape[2] == 3
    assert (env.render() != first).any()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(env)).render(), env.render())


def test_human_rendering_opens_a_figure_and_closes_it():
    from matplotlib import pyplot as plt

    env = gym.make("GPAffine-v0", render_mode="human")
    env.reset(seed=0), env.step([0.1])
    assert plt.fignum_exists("gp-control")
    env.close()
    assert not plt.fignum_exists("gp-control")


def test_import_is_light_and_the_prefixed_id_needs_none():
    code = (
        "import sys, gymnasium; gymnasium.make('gp_envs:GPAffine-v0');"
        "assert not {'torch', 'matplotlib', 'gp_agents'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
