import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

from gp_agents import BDRGP, GPMPC, PID, STR, TD3, Oracle, rollout
from gp_envs import LoopSpec, TrackingEnv

GAINS = (0.2, 0.1, 0, 0.2)


class Logged(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.actions = []

    def step(self, action):
        self.actions.append(action)
        return self.env.step(action)


class Percent(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.action_space = gym.spaces.Box(0, 100, (1,))


class Ended(Logged):
    def __init__(self, env, how):
        super().__init__(env)
        self.how = how

    def step(self, action):
        obs, reward, *_ = super().step(action)
        over = len(self.actions) == 7
        return obs, reward, over and self.how == "terminated", over and self.how == "truncated", {}


class Device(gym.Env):
    """A lag that is held at 0.5."""

    observation_space = gym.spaces.Box(-9, 9, (2,))

    def __init__(self, high=2):
        self.action_space = gym.spaces.Box(0, high, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        self.y = 0.0
        return np.array([self.y, 0.5]), {}

    def step(self, action):
        self.y = 0.5 * self.y + 0.5 * action[0] / self.action_space.high[0]
        return np.array([self.y, 0.5]), -((self.y - 0.5) ** 2), False, False, {}


REFUSED = {
    "RescaleAction": lambda env: wrappers.RescaleAction(env, -1.0, 1.0),
    "TransformAction": lambda env: wrappers.TransformAction(env, np.negative, env.action_space),
    "NormalizeObservation": wrappers.NormalizeObservation,
    "DelayObservation": lambda env: wrappers.DelayObservation(env, 1),
    "FrameStackObservation": lambda env: wrappers.FrameStackObservation(env, 2),
    "MaxAndSkipObservation": wrappers.MaxAndSkipObservation,
    "Percent": Percent,
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_wrapper_that_changes_meanings_is_refused_by_name_before_any_step(name):
    bare = TrackingEnv("GPAffine-v0")
    env = Logged(REFUSED[name](bare))
    calls = [lambda: BDRGP(env), lambda: Oracle(env), lambda: rollout(env, STR(bare), 0)]
    calls += [lambda build=build: build(bare).learn(env, 10) for build in (STR, GPMPC, PID, TD3)]
    for call in calls:
        with pytest.raises(ValueError, match=f"wrapper {name} "):
            call()
    assert not env.actions


def test_vector_wrappers_follow_the_same_rule():
    lanes = gym.make_vec("GPAffine-v0", 2)
    assert STR(wrappers.vector.RecordEpisodeStatistics(lanes)).spec == lanes.loop_spec
    with pytest.raises(ValueError, match="NormalizeObservation"):
        STR(wrappers.vector.NormalizeObservation(lanes))


@pytest.mark.parametrize(
    "wrap",
    [
        Logged,
        wrappers.RecordEpisodeStatistics,
        wrappers.ClipAction,
        wrappers.FlattenObservation,
        wrappers.Autoreset,
        wrappers.NormalizeReward,
    ],
)
def test_a_wrapper_that_keeps_meanings_changes_no_result(wrap):
    errors = []
    for env in gym.make("GPAffine-v0"), wrap(gym.make("GPAffine-v0")):
        agent = STR(env, seed=0)
        agent.learn(env, 70)
        errors.append(rollout(env, agent, 0).errors)
    assert np.isfinite(errors).all()
    np.testing.assert_array_equal(*errors)


@pytest.mark.parametrize(
    "wrap", [lambda env: wrappers.TimeLimit(env, 7), lambda env: Ended(env, "truncated")]
)
def test_a_truncated_episode_is_scored_over_its_own_length(wrap):
    env = TrackingEnv("GPAffine-v0")
    whole, short = (rollout(e, PID(e, gains=GAINS), 0) for e in (env, wrap(env)))
    np.testing.assert_array_equal(short.u, whole.u[:7])
    assert short.criterion() == pytest.approx(whole.errors[:7].mean())


def test_termination_by_a_wrapper_is_not_called_divergence():
    env = Ended(TrackingEnv("GPAffine-v0"), "terminated")
    assert rollout(env, PID(env, gains=GAINS), 0).failure == "terminated by a wrapper"


@pytest.mark.parametrize(
    "env",
    [Device(), Logged(Device()), wrappers.RescaleAction(Device(high=100), 0.0, 2.0)],
    ids=["bare", "logged", "fitted to the spec"],
)
def test_a_device_is_learnt_through_its_wrappers(env):
    agent = STR(LoopSpec((0, 2), (0, 1)), seed=0)
    agent.learn(env, 60)
    assert env.unwrapped.y == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    "env",
    [
        wrappers.RescaleAction(Device(), -1.0, 1.0),
        wrappers.RescaleAction(Device(), 0.0, 100.0),
        wrappers.NormalizeObservation(Device()),
    ],
)
def test_a_device_rescaled_away_from_the_spec_is_refused(env):
    with pytest.raises(ValueError, match=type(env).__name__):
        STR(LoopSpec((0, 2), (0, 1))).learn(env, 10)
