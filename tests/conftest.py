import copy
import functools
import os

# Two test workers share two cores, so each keeps to one thread.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["MPLBACKEND"] = "agg"

import numpy as np
import pytest

import gp_agents
from gp_envs import TrackingEnv

AGENT_NAMES = ["BDRGP", "BDFGP", "BDRGP.paper", "BDFGP.paper", "GPIMC", "GPIMC.paper", "GPMPC"]
AGENT_NAMES += ["PID", "STR", "TD3"]


def build(name, env, **options):
    return functools.reduce(getattr, name.split("."), gp_agents)(env, **options)


@functools.cache
def _trained(name, env_id):
    env = TrackingEnv(env_id)
    agent = build(name, env, seed=0)
    samples = 3000 if name == "PID" else min(agent.default_training, 300)
    agent.learn(TrackingEnv(env.task.for_training()), samples)
    return agent


@pytest.fixture
def trained():
    """A fresh copy of an agent that has had its training."""
    return lambda name, env_id="GPLag-v0": copy.deepcopy(_trained(name, env_id))


@pytest.fixture(params=AGENT_NAMES)
def agent_name(request):
    return request.param


@pytest.fixture
def agent(agent_name, trained):
    return trained(agent_name)


@pytest.fixture
def make_agent(agent_name):
    return functools.partial(build, agent_name)


@pytest.fixture
def drive():
    """Steps a loop on from an observation, and returns the inputs and the last observation."""

    def run(env, agent, obs, steps):
        actions = []
        for _ in range(steps):
            actions.append(agent.act(obs))
            next_obs, reward, _, _, info = env.step(actions[-1])
            agent.observe(obs, info["applied_action"], reward, next_obs)
            obs = next_obs
        return np.array(actions), obs

    return run


@pytest.fixture
def open_loop():
    """Outputs y[0] to y[n - 1] of an environment under the inputs u[0] to u[n - 1]."""

    def run(env, u, seed=0):
        env = TrackingEnv(env.unwrapped.task, reference=np.zeros(len(u)))
        n_y = env.loop_spec.n_y
        rows = [env.reset(seed=seed)[0][:n_y]] + [env.step(row)[0][:n_y] for row in u[:-1]]
        return np.array(rows)

    return run
