"""GP-MPC switched on with two ranges and nothing else."""

import numpy as np
import pytest

import gp_agents
from gp_agents import GPIMC, GPMPC, Oracle, Phase, RobustPID, identify, rollout, run_batch
from gp_agents.baselines.simc import simc_pi
from gp_agents.evaluation.batch.running import episode_scores
from gp_envs import LOOP_IDS, LoopSpec, Steps, TrackingEnv, random_loop
from gp_envs.plants.base import transfer_plant
from gp_envs.plants.batch import batch_plant
from gp_envs.plants.linear import TransferModel
from gp_envs.plants.transfer import lags

SPEC = LoopSpec((-1, 1), (-1, 1))


def loop(gain=1.0, delay=6.0, **task):
    model = TransferModel(((lags(gain, 20, 3.3, delay=delay),),), u_rest=(0.0,), y_rest=(0.0,))
    plant = transfer_plant(model, SPEC, reference=Steps(0.3, 300), noise_std=0.005)
    return TrackingEnv(plant, **task)


def test_it_beats_the_best_robust_pid_once_settled():
    rows = run_batch("gp-mpc", subset=["P1-0.1", "P2-4", "P6-0.5", "P8-0.6"], seed=3).rows
    assert rows.settled.max() < 1 and rows.start.max() < 1.6 and rows.against_relay.max() < 0.8


def test_it_stands_beside_that_pid_on_random_loops():
    starts, settled = [], []
    for seed in range(200, 206):
        env = TrackingEnv(random_loop(seed))
        ours, pid = (episode_scores(rollout(env, a, 0)) for a in (GPMPC(env), RobustPID(env)))
        starts.append(ours["start"] / pid["start"])
        settled.append(ours["settled"] / pid["settled"])
    assert np.median(settled) < 1 and max(settled) < 1.5 and max(starts) < 3


@pytest.mark.parametrize("env_id", LOOP_IDS)
def test_it_holds_each_ordinary_loop(env_id):
    env = TrackingEnv(env_id)
    episode = rollout(env, GPMPC(env), 0)
    errors = np.abs(episode.true_y - episode.r) / env.loop_spec.y_scale[1]
    assert np.median(errors[300:]) < 0.015


def test_it_decouples_the_wood_berry_column():
    env = TrackingEnv("GPWoodBerry-v0")
    ours, theirs = (episode_scores(rollout(env, a, 0)) for a in (GPMPC(env), simc_pi(env)))
    assert ours["start"] < 1.2 * theirs["start"] and ours["settled"] < 0.6 * theirs["settled"]


@pytest.mark.parametrize("env_id", ["GPAffine-v0", "GPTanh-v0", "GPCSTR-v0"])
def test_a_gp_takes_over_where_the_plant_is_nonlinear(env_id):
    env = TrackingEnv(env_id)
    agent = GPMPC(env)
    rollout(env, agent, 0)
    floor = rollout(env, Oracle(env), 1).criterion()
    assert rollout(env, agent, 1).criterion() < 1.3 * floor and "GP" in agent.model.method


@pytest.mark.parametrize("kind", [GPMPC, GPIMC])
def test_the_start_is_one_step_and_owes_nothing_to_chance(kind):
    env = loop(gain=-1.0)
    first, second = (rollout(env, kind(env, seed=seed), 0) for seed in (1, 2))
    np.testing.assert_array_equal(first.u, second.u)
    assert np.ptp(first.u[:7]) < 0.02 and abs(first.true_y[-50:] - 0.3).max() < 0.02


def test_it_probes_only_when_it_must(drive):
    env = loop(reference=Steps([0, 0.3], [40, 100]))
    agent = GPMPC(env)
    inputs, obs = drive(env, agent, env.reset(seed=0)[0], 40)
    assert np.abs(inputs).max() < 0.03 and agent.phase is Phase.CONTROLLING
    _, obs = drive(env, agent, obs, 3)
    assert agent.phase is Phase.PROBING
    drive(env, agent, obs, 40)
    assert agent.phase is Phase.CONTROLLING


@pytest.mark.parametrize("process", ["P1-4", "P2-1", "P4-5", "P6-0.3", "P6-0.5", "P9-0.5"])
def test_limits_hold_from_the_first_sample_and_calmly(process):
    env = TrackingEnv(batch_plant(process), reference=Steps(0.5, 250), load=0.0)
    episode = rollout(env, GPMPC(env, y_limits=(None, 0.2), rate_limit=0.2), 0)
    assert episode.true_y.max() < 0.22 and episode.true_y[-30:].min() > 0.16
    assert np.abs(np.diff(episode.u[-50:, 0])).mean() < 0.03


@pytest.mark.parametrize("excitation", [None, (-0.8, 0.8)])
def test_limits_hold_in_learn(excitation):
    env, seen = TrackingEnv(batch_plant("P6-0.3"), load=0.0), []
    agent = GPMPC(env, y_limits=(-0.3, 0.25), excitation=excitation, seed=0)
    observe = agent.observe
    agent.observe = lambda *transition: (seen.append(env.true_outputs[0]), observe(*transition))
    agent.learn(env, 200)
    assert -0.32 < min(seen) < -0.1 and 0.1 < max(seen) < 0.27 and agent.model


def test_a_limit_on_an_output_that_is_not_tracked():
    env = TrackingEnv("GPCSTR-v0", reference=Steps([0.9, 0.84], [20, 130]))
    temperature = rollout(env, GPMPC(env, y_limits=(None, [None, 326])), 0).true_y[20:, 1]
    assert temperature.max() < 326.2 and temperature[-30:].mean() > 325.5


@pytest.mark.parametrize(("gain", "delay"), [(0.6, 6), (1.7, 6), (1, 4), (1, 8), (1.7, 8)])
def test_a_step_test_model_that_is_off_settles_without_oscillation(gain, delay, open_loop):
    u = np.repeat([0, 0.2, 0, -0.2, 0], [30, 150, 150, 150, 150])
    model = identify(u, open_loop(loop(), u[:, None]))
    episode = rollout(loop(gain, delay), GPMPC(SPEC, model=model), 1)
    assert np.abs(episode.true_y[100:] - 0.3).max() < 0.015 and episode.u[100:].std() < 0.04


@pytest.mark.parametrize("gain", [-1.0, 3.0])
def test_it_changes_its_mind_when_the_plant_changes(gain):
    reference = Steps([0.3, -0.2] * 5, 100)
    env = loop(reference=reference, parameters={"gain": Steps([1, gain], [450, 1])})
    episode = rollout(env, GPMPC(env), 0)
    assert np.abs(episode.true_y - episode.r)[760::100].max() < 0.02


def test_other_units_change_nothing():
    env = loop(reference=Steps([0.3, -0.2], 60))
    expected = rollout(env, GPMPC(env), 0)
    agent, obs, inputs = GPMPC(LoopSpec((4, 20), (-700, 1300))), env.reset(seed=0)[0], []
    for _ in range(120):
        action = agent.act(300 + 1000 * obs)
        inputs.append((action - 12) / 8)
        agent.observe(300 + 1000 * obs, action, 0.0, 300 + 1000 * (obs := env.step(inputs[-1])[0]))
    np.testing.assert_allclose(inputs, expected.u, atol=1e-5)


@pytest.mark.parametrize("steps", [3, 30, 120])
def test_saved_at_any_stage_it_continues_identically(steps, drive, tmp_path):
    agent = GPMPC(SPEC, y_limits=(-0.5, 0.28))
    _, obs = drive(env := loop(), agent, env.reset(seed=0)[0], steps)
    agent.save(tmp_path / "agent")
    twin = gp_agents.load(tmp_path / "agent")
    for _ in range(20):
        action = agent.act(obs)
        assert twin.act(obs) == action
        transition = obs, action, 0.0, (obs := env.step(action)[0])
        agent.observe(*transition)
        twin.observe(*transition)
