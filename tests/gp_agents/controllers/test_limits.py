"""What reaches a device, and that the loop outlives a failed fit."""

import gymnasium as gym
import numpy as np
import pytest

import gp_agents
from gp_agents import GPIMC, GPMPC, background, rollout
from gp_envs import LoopSpec, Steps, TrackingEnv, from_function

RATE = 5


class Wild(gp_agents.Agent):
    def _decide(self):
        return self.rng.choice([-1e9, -1.5, 1.5, np.inf, np.nan], 1)


class Relay(gp_agents.Law):
    def decide(self, estimator, signals, actuator):
        return 9 * np.sign(signals.references()[0] - estimator.y)


class Device(gym.Wrapper):
    """Notes each input as it was sent, before the environment clips it."""

    def __init__(self, env):
        super().__init__(env)
        self.episodes = []

    def reset(self, **options):
        self.episodes.append([])
        return super().reset(**options)

    def step(self, action):
        self.episodes[-1].append(action[0])
        return super().step(action)


def heater(u_lags=0):
    spec = LoopSpec((0, 100), (20, 100), noise_std=0.1, u_lags=u_lags)
    task = {"x0": 20, "reference": Steps([95, 25, 70], 15)}
    return Device(from_function(lambda y, u: 4 + 0.8 * y + 0.15 * u, spec, **task))


BUILDERS = {
    "GPMPC": GPMPC,
    "GPIMC": GPIMC,
    "GPIMC.paper": GPIMC.paper,
    "nominal": lambda env, **options: GPMPC(env, nominal=lambda y, u: y + 0.1 * u - 5, **options),
    "own law": lambda env, **options: gp_agents.ModelController(env, Relay(), **options),
    "own agent": Wild,
}


@pytest.mark.filterwarnings("ignore:the model's inverse is unstable")
@pytest.mark.parametrize("name", BUILDERS)
def test_range_and_rate_hold_at_start_up_in_learn_and_after_reset(name):
    env = heater()
    agent = BUILDERS[name](env, rate_limit=RATE, seed=0)
    assert not rollout(env, agent, 0).failure
    agent.learn(env, 124)
    assert not rollout(env, agent, 1).failure
    sent = np.concatenate(env.episodes)  # a heater stays where it was left
    assert len(sent) == 45 + 124 + 45 and sent.min() >= 0 and sent.max() <= 100
    assert np.abs(np.diff(sent)).max() == pytest.approx(RATE)
    assert sent[0] <= RATE or name == "nominal"  # whose model says that 50 holds the plant


@pytest.mark.parametrize("name", ["GPMPC", "GPIMC", "own agent"])
def test_a_move_counts_from_the_input_that_the_observation_shows(name):
    agent = BUILDERS[name](heater(u_lags=1), rate_limit=RATE, seed=0)
    for applied in 90.0, 10.0, 100.0:
        agent.reset()
        assert abs(agent.act([50.0, applied, 60.0])[0] - applied) <= RATE


def test_learn_sends_nothing_out_of_range(make_agent):
    env = heater()
    make_agent(env, seed=0).learn(env, 45)
    sent = np.concatenate(env.episodes)
    assert len(sent) == 45 and sent.min() >= 0 and sent.max() <= 100


@pytest.mark.parametrize("rate", [0, -1, np.nan, [1, 2]])
def test_a_senseless_rate_limit_is_refused(rate):
    with pytest.raises(ValueError, match="rate_limit must be"):
        GPIMC(heater(), rate_limit=rate)


@pytest.mark.parametrize("kind", [GPIMC, GPMPC])
def test_one_set_point_on_a_noise_free_plant_is_held(kind):
    env = TrackingEnv("GPAffine-v0", noise_std=0, reference=Steps(0.7, hold=200))
    episode = rollout(env, kind(env, seed=0), 0)
    assert not episode.failure and episode.y[-1, 0] == pytest.approx(0.7, abs=0.01)


@pytest.mark.parametrize("kind", [GPIMC, GPMPC, gp_agents.BDRGP, gp_agents.BDFGP])
def test_a_frozen_sensor_does_not_stop_the_loop(kind):
    env = heater()
    agent, obs = kind(env, seed=0), np.array([21.5, 60.0])
    for _ in range(90):
        action = agent.act(obs)
        assert action in env.action_space
        agent.observe(obs, action, 0.0, obs)


@pytest.mark.parametrize("kind", [GPIMC, GPMPC])
@background.here()
def test_a_refit_that_fails_keeps_the_model(kind, monkeypatch, caplog):
    def fail(*arguments, **options):
        raise np.linalg.LinAlgError("not positive definite")

    env = heater()
    agent = kind(env, seed=0)
    agent.learn(env, 60)
    model = agent.model
    monkeypatch.setattr("gp_agents.identification.fitting.cho_factor", fail)
    agent.learn(env, 60)
    assert agent.model is model and "not positive definite" in caplog.text
    assert rollout(env, agent, 0).y[-1, 0] == pytest.approx(70, abs=1)
