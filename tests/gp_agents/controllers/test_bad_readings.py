"""Long after a sensor's fault, a loop does about as well as one that never had it."""

import numpy as np
import pytest

import gp_agents
from gp_envs import TrackingEnv

STEPS = np.tile(np.repeat([1, -0.5, 0.3, -1, 0.6], 20), 5)


def late_error(agent, env, fault):
    obs, costs = env.reset(seed=0)[0], []
    for k in range(env.task.steps):
        action = agent.act(obs)
        next_obs, reward, *_ = env.step(action)
        next_obs[0] = fault(k, obs[0], next_obs[0])
        agent.observe(obs, action, 0.0, next_obs)
        costs.append(-reward)
        obs = next_obs
    return np.mean(costs[-200:])


FAULTS = {
    "two error codes": lambda k, last, y: -999 if k in (70, 71) else y,
    "error codes first": lambda k, last, y: -999 if k < 2 else y,
    "frozen at the start": lambda k, last, y: last if k < 30 else y,
    "stuck": lambda k, last, y: last if 55 < k < 95 else y,
}


@pytest.mark.filterwarnings("ignore:the model's inverse is unstable")
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", ["BDRGP", "BDFGP", "GPIMC", "GPMPC"])
def test_a_fault_does_no_lasting_harm(name, fault):
    env = TrackingEnv("GPAffine-v0", reference=STEPS)
    noise = env.loop_spec.noise_std[0] ** 2
    assert late_error(getattr(gp_agents, name)(env, seed=0), env, FAULTS[fault]) < 1.6 * noise


@pytest.mark.parametrize("name", ["BDRGP", "GPMPC"])
def test_an_error_code_in_the_first_observation_is_missing(name):
    env = TrackingEnv("GPAffine-v0")
    inputs = [getattr(gp_agents, name)(env, seed=0).act([y, 1.0]) for y in (-999.0, np.nan)]
    assert inputs[0] == inputs[1]


def test_a_stuck_sensor_after_a_long_noise_free_hold():
    reference = np.concatenate([STEPS[:80], np.full(3000, 0.5), STEPS, STEPS])
    env = TrackingEnv("GPAffine-v0", reference=reference, noise_std=0)
    agent = gp_agents.BDRGP(env, seed=0)
    assert late_error(agent, env, lambda k, last, y: last if 3075 < k < 3280 else y) < 1e-5
