import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize

from gp_agents import GPMPC, Oracle, identify, rollout
from gp_envs import Steps, TrackingEnv

NO_LIMIT = None


@pytest.mark.parametrize(("env_id", "most"), [("GPCSTR-v0", 1.2), ("GPpH-v0", 1.3)])
def test_one_training_comes_near_the_oracle(env_id, most, trained):
    env = TrackingEnv(env_id)
    floor = rollout(env, Oracle(env), 0).criterion()
    assert rollout(env, trained("GPMPC", env_id), 0).criterion() < most * floor


def test_the_usual_training_on_the_four_tanks_comes_near_the_oracle():
    """A single one may miss a region, and then has twice the oracle's error."""
    env, errors = TrackingEnv("GPFourTank-v0"), []
    for seed in range(3):
        agent = GPMPC(env, seed=seed)
        agent.learn(TrackingEnv(env.task.for_training()), 300)
        errors.append(rollout(env, agent, 0).criterion())
    floor = rollout(env, Oracle(env), 0).criterion()
    assert np.median(errors) < 1.3 * floor and max(errors) < 2.5 * floor


def test_an_active_chance_constraint_is_kept_closely(trained):
    env = TrackingEnv("GPCSTR-v0", reference=Steps(0.84, 400))
    limits = (NO_LIMIT, [NO_LIMIT, 326.0])
    agent = GPMPC(env, model=trained("GPMPC", "GPCSTR-v0").model, y_limits=limits)
    temperature = rollout(env, agent, 0).y[10:, 1]
    assert np.mean(temperature > 326) <= 0.05
    assert 326 - temperature.mean() < 3 * temperature.std() < 0.3


def test_an_infeasible_problem_is_reported_and_violated_least(trained):
    env = TrackingEnv("GPLag-v0", reference=Steps(0, 30))
    agent = GPMPC(env, model=trained("GPMPC").model, y_limits=(2.5, 3.2))
    episode = rollout(env, agent, 0, decisions=True)
    assert not episode.decisions[0].feasible and episode.u[0, 0] == pytest.approx(4)
    assert episode.decisions[-1].feasible and 2.47 < episode.y[-1, 0] < 2.65


def test_rate_limits_hold_and_a_load_leaves_no_offset(trained):
    env = TrackingEnv(
        "GPLag-v0", reference=Steps([1, -1], [30, 170]), load=Steps([0, 0.5], [60, 1])
    )
    for adapt in True, False:
        agent = GPMPC(env, model=trained("GPMPC").model, rate_limit=0.3, adapt=adapt)
        episode = rollout(env, agent, 0)
        assert 0.29 < np.abs(np.diff(episode.u[:, 0])).max() <= 0.3 + 1e-9
        assert episode.y[-50:].mean() == pytest.approx(-1, abs=0.01)


def test_dead_time_and_preview():
    env = TrackingEnv("GPLag-v0", delay=5, preview=15, reference=Steps([0, 1, -1], 30))
    agent = GPMPC(env, seed=0)
    agent.learn(TrackingEnv(env.task.for_training()), 200)
    episode = rollout(env, agent, 0)
    assert episode.u[24, 0] < 0.5 < episode.u[25, 0] and episode.criterion() < 0.005


def test_it_improves_online_in_constant_memory():
    env = TrackingEnv("GPLag-v0", reference=Steps([2.5, -2, 3, 0], 15))
    agent = GPMPC(env, excitation=(-0.5, 0.5), seed=0)
    agent.learn(env, 80)
    frozen = copy.deepcopy(agent)
    frozen.learning = False
    rollout(env, agent, 0)
    misses = []
    for each in agent, frozen:
        episode = rollout(env, each, 1, decisions=True)
        misses.append(np.std(episode.y - [d.prediction[0] for d in episode.decisions]))
    assert misses[0] < misses[1] / 2
    long = TrackingEnv(env.task, reference=np.tile(env.task.example[0], (15, 1)))
    sizes = [len(pickle.dumps(agent)) for seed in range(3) if rollout(long, agent, seed)]
    assert sizes[2] < sizes[1] + 100


def test_propagated_uncertainty_matches_monte_carlo(open_loop):
    rng, env = np.random.default_rng(0), TrackingEnv("GPLag-v0")
    u = np.repeat(rng.uniform(-1.5, 1.5, 20), 3)
    model = identify(u, open_loop(env, u), y_lags=1, u_lags=0, delay=0)
    model.sensors["drift"], model.sensors["process"] = 1e-6, 1e-5
    agent = GPMPC(env, model=model, horizon=12)
    agent.act([0.2, 0.6])
    plan, unit, draws = agent.decision, model.y_scale[1, 0], []
    process, sensor, drift = np.sqrt(model.sensors[["process", "noise", "drift"]].item())
    for weights in rng.multivariate_normal(model.weights, model.cov, 600, method="eigh"):
        sampled, y, path = replace(model, weights=weights), 0.2, []
        y += unit * sensor * rng.standard_normal()
        for move in plan.inputs[:, 0]:
            y = sampled.function([y, move])[0].item() + unit * process * rng.standard_normal()
            sampled.weights[0] += drift * rng.standard_normal()
            path.append(y + unit * sensor * rng.standard_normal())
        draws.append(path)
    np.testing.assert_allclose(np.mean(draws, axis=0), plan.prediction[:, 0], atol=0.01)
    np.testing.assert_allclose(np.std(draws, axis=0), np.sqrt(plan.variance[:, 0]), rtol=0.12)


def test_the_oracles_plan_is_optimal():
    env = TrackingEnv("GPCSTR-v0", noise_std=0, reference=Steps([0.86, 0.89], [4, 4]))

    def cost(inputs):
        env.reset(seed=0)
        return -1e4 * sum(env.step([u])[1] for u in inputs)

    best = minimize(cost, np.full(8, 299.0), bounds=[(295, 302)] * 8).fun
    assert 8e4 * rollout(env, Oracle(env), 0).criterion() == pytest.approx(best, rel=0.02)


@pytest.mark.parametrize(
    "bad",
    [
        {"horizon": 10**6},
        {"y_limits": (2, 1)},
        {"y_limits": 3},
        {"confidence": 1},
        {"rate_limit": 0},
    ],
)
def test_bad_options(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        GPMPC(TrackingEnv("GPLag-v0"), **bad)
