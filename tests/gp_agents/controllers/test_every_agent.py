"""The contract that every agent keeps."""

import copy
import pickle
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from joblib import Parallel, delayed

import gp_agents
from gp_agents import UnsuitablePlant, rollout
from gp_envs import ENV_IDS, LoopSpec, Steps, TrackingEnv

pytestmark = pytest.mark.filterwarnings("ignore:the model's inverse is unstable")


def started(**options):
    env = TrackingEnv("GPLag-v0", **options)
    return env, env.reset(seed=0)[0]


def test_acting_twice_and_rejected_calls_leave_the_agent_as_it_was(agent, drive):
    env, obs = started()
    _, obs = drive(env, agent, obs, 10)
    twin, twin_env = copy.deepcopy(agent), copy.deepcopy(env)
    np.testing.assert_array_equal(agent.act(obs), agent.act(obs))
    for call in (
        lambda: agent.act(obs[:1]),
        lambda: agent.act([0.0, np.nan]),
        lambda: agent.observe(obs, [np.nan], 0, obs),
        lambda: agent.observe(obs, [0, 0], 0, obs),
        lambda: agent.observe(obs, [0.1], 0, [0.0, np.inf]),
        lambda: agent.learn(env, -1),
        lambda: agent.learn(TrackingEnv("GPCSTR-v0"), 10),
    ):
        with pytest.raises(ValueError, match=r"shape|finite|steps"):
            call()
    np.testing.assert_array_equal(drive(env, agent, obs, 10)[0], drive(twin_env, twin, obs, 10)[0])


def test_saved_or_pickled_mid_run_it_continues_identically(agent, drive, tmp_path):
    env, obs = started()
    _, obs = drive(env, agent, obs, 15)
    agent.save(tmp_path / "agent.npz")
    twins = [gp_agents.load(tmp_path / "agent.npz"), pickle.loads(pickle.dumps(agent))]
    expected = drive(copy.deepcopy(env), agent, obs, 25)[0]
    for twin in twins:
        np.testing.assert_array_equal(drive(copy.deepcopy(env), twin, obs, 25)[0], expected)


def test_it_continues_identically_in_a_spawned_worker(agent, drive):
    env, obs = started()
    _, obs = drive(env, agent, obs, 5)
    (remote,) = Parallel(2, max_nbytes=None)([delayed(drive)(env, agent, obs, 10)])
    np.testing.assert_array_equal(remote[0], drive(env, agent, obs, 10)[0])


@pytest.mark.parametrize("seed", range(4))
def test_any_spec_and_any_finite_observations_give_an_input_in_range(make_agent, seed):
    rng = np.random.default_rng(seed)
    low, width = rng.normal(size=2) * 10 ** rng.uniform(-3, 5, 2), 10 ** rng.uniform(-4, 6, 2)
    lags = {"y_lags": 1 + seed % 2, "u_lags": seed // 3, "preview": 1 + seed}
    spec = LoopSpec(*zip(low, low + width, strict=True), noise_std=[None, 0][seed % 2], **lags)
    agent, (middle, half) = make_agent(spec, seed=seed), spec.obs_scale
    sizes = [[0], [0, 1], [1, 1e3, 1e200], [1e-12, 1, 1e6]][seed]
    obs = middle
    for _ in range(45):
        action = agent.act(obs)
        assert action in spec.action_space
        next_obs = middle + half * rng.choice(sizes) * rng.standard_normal(spec.obs_size)
        agent.observe(obs, action, 0.0, next_obs)
        obs = next_obs


@pytest.mark.parametrize("name", ["GPMPC", "PID"])
@pytest.mark.parametrize("size", [0, 1, 1e100])
def test_the_same_with_several_channels_and_a_delay(name, size):
    rng, ranges = np.random.default_rng(0), ((0, -1e-3), (1e4, 1e-3))
    spec = LoopSpec(ranges, ranges, delay=2, u_lags=2, preview=3)
    options = {"y_limits": ranges, "rate_limit": 1.0} if name == "GPMPC" else {"gains": np.ones(16)}
    agent, (middle, half) = getattr(gp_agents, name)(spec, seed=0, **options), spec.obs_scale
    obs = middle
    for _ in range(40):
        action = agent.act(obs)
        assert action in spec.action_space
        agent.observe(obs, action, 0.0, obs := middle + size * half * rng.normal(size=len(half)))


@pytest.mark.parametrize("fault", [np.nan, 1e4, -6.0])
def test_a_missing_or_wild_measurement_does_not_wreck_the_loop(agent_name, agent, drive, fault):
    if fault == -6 and agent_name in ("BDRGP.paper", "BDFGP.paper", "PID", "TD3"):
        fault = -40.0  # with no model to trust, only a larger jump counts as wild
    env, obs = started(reference=Steps([1, -0.5, 0.5], [20, 20, 30]))
    _, obs = drive(env, agent, obs, 50)
    clean, clean_env = copy.deepcopy(agent), copy.deepcopy(env)
    expected = drive(clean_env, clean, obs, 4)[1][0]
    action = agent.act(obs)
    faulty = env.step(action)[0]
    faulty[0] = fault
    agent.observe(obs, action, np.nan, faulty)
    assert drive(env, agent, faulty, 3)[1][0] == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("name", ["BDRGP", "BDFGP", "GPIMC", "GPIMC.paper", "GPMPC", "PID", "STR"])
def test_an_unreachable_set_point_winds_nothing_up(name, trained):
    env = TrackingEnv("GPLag-v0", reference=Steps([1, 1000, 0.5], [20, 150, 40]))
    assert np.abs(rollout(env, trained(name), 0).y[-10:] - 0.5).max() < 0.1


@pytest.mark.parametrize("name", ["GPIMC", "GPIMC.paper", "PID", "TD3"])
def test_reset_clears_filters_and_integrators(name, trained):
    agent, env = trained(name), TrackingEnv("GPLag-v0", load=0.2)
    np.testing.assert_allclose(rollout(env, agent, 0).u, rollout(env, agent, 0).u, atol=0.05)


@pytest.mark.parametrize("name", ["BDRGP", "BDFGP", "STR"])
def test_the_applied_input_is_learnt_not_the_proposed_one(name):
    env = TrackingEnv("GPLag-v0")
    agent, obs = getattr(gp_agents, name)(env, seed=0), env.reset(seed=0)[0]
    for u in np.random.default_rng(0).uniform(-0.5, 0.5, (80, 1)):
        agent.act(obs)
        agent.observe(obs, u, 0.0, obs := env.step(u)[0])
    assert agent.functions([0.0])["g"] == pytest.approx(2 * (1 - np.exp(-0.25)), rel=0.1)


def test_learn_takes_the_samples_asked_for_and_spans_no_reset(make_agent):
    env = TrackingEnv("GPLag-v0", noise_std=0, reference=[1.0] * 9)
    agent, seen = make_agent(env, seed=0), []
    observe = agent.observe
    agent.observe = lambda *transition: (seen.append(transition), observe(*transition))
    agent.learn(env, 40)
    pairs = [(obs[0], next_obs[0]) for obs, _, _, next_obs in seen]
    if isinstance(agent, gp_agents.TD3):  # it learns from its replay buffer, not through `observe`
        buffer = agent._trainer.model.replay_buffer
        stored = buffer.observations, buffer.next_observations
        pairs = list(zip(*(rows[: buffer.pos, 0, 0] for rows in stored), strict=True))
    assert env.lanes.meter[0] == len(pairs) == 40
    # Each episode starts from rest, where no step of the plant ends.
    rest = pairs[0][0]
    assert all(y == rest for y, _ in pairs[::9])
    assert all(next_y != rest or y == rest for y, next_y in pairs)
    assert any(next_y != rest for _, next_y in pairs[8::9])


def test_an_agent_keeps_nothing_of_the_environment(make_agent):
    stored = pickle.dumps(make_agent(gym.make("GPAffine-v0"), seed=0))
    assert b"GPAffine" not in stored and b"gp_envs.plants" not in stored


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_every_pair_runs_or_names_a_controller_that_can(make_agent, env_id):
    task = TrackingEnv(env_id).task
    env = TrackingEnv(replace(task, reference=task.example[0][:36]))
    try:
        agent = make_agent(env, seed=0)
    except UnsuitablePlant as error:
        assert env.loop_spec.n_u > 1 and "GPMPC" in str(error)
    else:
        assert rollout(env, agent, 0).failure == ""


@pytest.mark.filterwarnings("ignore:Evaluation environment is not wrapped")
def test_it_works_in_evaluate_policy():
    from stable_baselines3.common.evaluation import evaluate_policy

    env = gym.make("GPAffine-v0")
    returns, _ = evaluate_policy(gp_agents.BDRGP(env, seed=0), env, 3, return_episode_rewards=True)
    assert returns[-1] > -60 * 0.01


def test_nothing_compiles_once_an_agent_is_built(tmp_path):
    import subprocess
    import sys

    code = """
import numba.core.event, gp_agents as a, gp_envs
for build in a.BDRGP, a.BDFGP, a.BDRGP.paper, a.BDFGP.paper, a.GPIMC, a.GPIMC.paper, a.GPMPC, a.PID:
    env = gp_envs.TrackingEnv("GPLag-v0", reference=[1.0] * 20 + [-1.0] * 30)
    env.reset(), env.step([0.0])
    agent = build(env, seed=0)
    with numba.core.event.install_recorder("numba:compiler_lock") as recorder:
        assert not a.rollout(env, agent, 0).failure
    assert not recorder.buffer, build
"""
    subprocess.run([sys.executable, "-c", code], check=True)
