"""Measured disturbances in specs, observations and tasks; and tasks with nothing to track."""

import control
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from gp_envs import (
    LoopSpec,
    ObservationBuilder,
    Steps,
    TrackingEnv,
    from_control,
    from_function,
    from_ode,
)

SPEC = LoopSpec((-1, 1), (-2, 2), d_range=(0, 4), d_names="feed", d_preview=3)
FEED = Steps([1.0, 3.0], hold=4)


def observations(env, steps, seed=0):
    rows = [env.reset(seed=seed)[0]]
    rows += [env.step(env.unwrapped.loop_spec.u_scale[0])[0] for _ in range(steps)]
    return np.array(rows)


def test_disturbances_come_last_in_an_observation():
    assert (SPEC.n_d, SPEC.d_start, SPEC.obs_size) == (1, 2, 5)
    assert SPEC.obs_scale[:, 2:].tolist() == [[2, 2, 2], [2, 2, 2]]
    history = ObservationBuilder(SPEC)
    assert history.reset(0.1, 0.5, disturbance=1.0).tolist() == [0.1, 0.5, 1, 1, 1]
    assert history.step(0.2, 0.5, 0.0, disturbance=[2, 3]).tolist() == [0.2, 0.5, 2, 3, 3]
    assert history.step(0.3, 0.5, 0.0, [np.nan, 4, np.nan]).tolist() == [0.3, 0.5, 2, 4, 4]


def test_a_builder_refuses_a_disturbance_that_is_missing_or_unexpected():
    with pytest.raises(ValueError, match="disturbance needs 1 values"):
        ObservationBuilder(SPEC).reset(0.0, 0.0)
    with pytest.raises(ValueError, match="first disturbance must be finite"):
        ObservationBuilder(SPEC).reset(0.0, 0.0, disturbance=np.nan)
    with pytest.raises(ValueError, match="the spec has no disturbance"):
        ObservationBuilder(LoopSpec((-1, 1), (-1, 1))).reset(0.0, 0.0, disturbance=1.0)


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
def test_measuring_changes_nothing_else():
    env = gym.make("GPHeater-v0", measured=["feed"], d_preview=5, d_noise_std=0.2)
    check_env(env.unwrapped, skip_render_check=True)
    plain, seen = observations(gym.make("GPHeater-v0"), 200), observations(env, 200)
    assert np.array_equal(seen[:, :3], plain)
    errors = seen[:, 3] - np.where(np.arange(201) < 75, 20, 16)
    assert errors.std() == pytest.approx(0.2, rel=0.15)
    assert np.array_equal(seen[:-4, -1], seen[4:, 3])


def test_the_load_is_measured_and_training_keeps_the_spec():
    env = TrackingEnv("GPWoodBerry-v0", measured="load")
    assert env.loop_spec.d_names == ("load1", "load2")
    assert observations(env, 110)[109:, -2:].tolist() == [[0, 0], [0.03, 0]]
    assert env.task.for_training().spec == env.loop_spec


def test_a_lane_equals_a_single_environment():
    options = {"measured": ["feed"], "d_preview": 2, "d_noise_std": 0.2, "length": 4}
    lanes, single = gym.make_vec("GPHeater-v0", 3, **options), gym.make("GPHeater-v0", **options)
    rows = [lanes.reset(seed=5)[0]] + [lanes.step(np.full((3, 1), 50.0))[0] for _ in range(9)]
    two_episodes = np.vstack([observations(single, 4, seed=7), observations(single, 4, seed=None)])
    assert np.array_equal(np.array(rows)[:, 2], two_episodes)


@pytest.mark.parametrize("kind", ["function", "ode", "control"])
def test_an_own_plant_takes_its_disturbance(kind):
    pole, options = np.exp(-0.5), {"parameters": {"feed": FEED}}
    if kind == "function":
        env = from_function(lambda x, u, feed: pole * x + (1 - pole) * (u + feed), SPEC, **options)
    elif kind == "ode":
        env = from_ode(lambda x, u, feed: (u + feed - x) / 2, SPEC, **options)
    else:
        env = from_control(control.ss(-0.5, [[0.5, 0.5]], 1, 0), SPEC, **options)
    seen = observations(env, 8)
    assert seen[2, 2:].tolist() == [1, 1, 3]
    assert seen[1:, 0] == pytest.approx(pole * seen[:-1, 0] + (1 - pole) * seen[:-1, 2], abs=1e-4)
    assert TrackingEnv(env.task, measured=[]).loop_spec.obs_size == 2


def test_with_no_signal_a_disturbance_steps_within_its_range():
    feed = observations(from_function(lambda x, u, feed: u, SPEC), 150)[:, 2]
    assert len(set(feed)) > 2 and np.all(np.abs(feed - 2) <= 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measured": ["wind"]}, "unknown parameter 'wind'"),
        ({"measured": ["feed", "feed"]}, "each signal once"),
        ({"d_preview": 5}, "need a signal in measured"),
        ({"measured": ["feed"], "d_noise_std": -1}, "d_noise_std must be"),
        ({"length": 0}, "length must be"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        TrackingEnv("GPHeater-v0", **options)


def test_a_function_must_take_the_disturbance():
    with pytest.raises(ValueError, match="needs an argument of that name"):
        from_function(lambda x, u: u, SPEC)


def test_a_task_may_track_nothing():
    own = from_function(lambda x, u: x / 2 + u, LoopSpec((0, 2), (0, 4), tracked=[]), length=3)
    assert observations(own, 2).tolist() == [[0], [1], [1.5]]
    assert own.step(np.ones(1))[1:4] == (0, False, True)
    tank = TrackingEnv("GPSurgeTank-v0", tracked=[])
    assert (tank.task.steps, tank.loop_spec.obs_size) == (800, 2)
    bottom = TrackingEnv("GPWoodBerry-v0", tracked=[1]).task.example[0]
    assert np.array_equal(bottom, TrackingEnv("GPWoodBerry-v0").task.example[0][:, 1:])
