"""Controllers on loops with measured disturbances."""

import copy
from dataclasses import replace

import numpy as np
import pytest

import gp_agents
from gp_agents import BDRGP, GPIMC, GPMPC, PID, Oracle, identify, rollout
from gp_agents.estimation.signals import Signals
from gp_agents.estimation.steadying import Steadied
from gp_envs import LoopSpec, ObservationBuilder, RandomSteps, Steps, TrackingEnv
from gp_envs.plants.base import transfer_plant
from gp_envs.plants.linear import TransferModel
from gp_envs.plants.transfer import lags

SPEC = LoopSpec((-1, 1), (-1, 1), u_lags=1, d_range=(9, 11))
D = Steps([10, 10.4, 9.7, 10.3, 9.8], hold=40)


def loop(d_path, **options):
    model = TransferModel(((lags(1, 5, delay=3), d_path),), (0.0, 10.0), (0.0,))
    plant = transfer_plant(
        model, SPEC, disturbances={"d": D}, reference=Steps([0.3, 0], [20, 180]), noise_std=0.002
    )
    return TrackingEnv(plant, **options)


LATE, EARLY = lags(1, 8, delay=5), lags(1, 8)


class RandomInputs:
    def __init__(self):
        self.inputs = iter(RandomSteps(-1, 1, 300, (5, 20)).sample(np.random.default_rng(0)))

    def act(self, obs):
        return next(self.inputs)

    def observe(self, *transition):
        pass


def model_of(d_path):
    env = loop(d_path, length=300, parameters={"d": RandomSteps(9, 11, 300, (5, 20))})
    log = rollout(env, RandomInputs(), seed=1)
    return identify(log.u[1:], log.y[:-1], d=log.d[1:], y_lags=2, u_lags=1)


@pytest.fixture(scope="module")
def late_model():
    return model_of(LATE)


@pytest.fixture(scope="module")
def early_model():
    return model_of(EARLY)


def worst_error(env, agent, start=110):
    episode = rollout(env, agent, seed=0)
    assert not episode.failure
    return np.abs(episode.true_y - episode.r)[start:].max()


# Feedback sees a step of 0.6 only after a sample, and cannot answer it for four more.
UNANSWERED = 0.6 * (1 - np.exp(-4 / 8))


@pytest.mark.parametrize("kind", [GPMPC, GPIMC])
def test_a_model_cancels_a_disturbance_that_comes_after_the_input(kind, late_model):
    env = loop(LATE)
    assert late_model.delays == (3, 5)
    assert worst_error(env, kind(env, model=late_model)) < UNANSWERED / 8


@pytest.mark.parametrize("kind", [GPMPC, GPIMC])
def test_one_that_comes_sooner_needs_a_forecast(kind, early_model):
    now, ahead = loop(EARLY), loop(EARLY, d_preview=10)
    unavoidable = 0.6 * (1 - np.exp(-3 / 8))
    assert worst_error(now, kind(now, model=early_model)) == pytest.approx(unavoidable, rel=0.2)
    assert worst_error(ahead, kind(ahead, model=early_model)) < unavoidable / 4


def test_from_cold_the_bank_learns_to_feed_forward():
    env, blind = loop(LATE), loop(LATE, measured=[])
    assert worst_error(env, GPMPC(env, seed=0)) < UNANSWERED / 4
    assert worst_error(blind, GPMPC(blind, seed=0)) > UNANSWERED


def test_an_irrelevant_noisy_disturbance_does_little_harm():
    env = loop(lags(0, 8), d_noise_std=0.05)
    assert worst_error(env, GPMPC(env, seed=0)) < 0.01


def test_an_own_fit_includes_the_disturbance():
    env = loop(LATE)
    agent = GPIMC(env, seed=0)
    agent.learn(env, 200)
    assert agent.model.d_names == ("d",)
    assert worst_error(env, agent) < UNANSWERED / 3


def test_a_forecast_has_the_slopes_of_its_outputs(early_model):
    spec = replace(SPEC, d_preview=4)
    belief, signals = early_model.filter_for(spec, learns=False), Signals(spec)
    signals.read([0.1, 0.2, 0.0, 10, 10.5, 9, 9.5])
    assert signals.disturbances.ravel().tolist() == [0, 0.5, -1, -0.5]
    belief.restart(signals)
    plan = np.array([[0.3], [-0.2]])
    y, slopes, _ = belief.forecast(plan, 8, True)
    moved = [belief.forecast(plan + push[:, None], 8, False)[0] - y for push in np.eye(2)]
    assert slopes == pytest.approx(np.stack(moved, axis=2), abs=1e-8)


@pytest.mark.parametrize("kind", [GPMPC, GPIMC, "cold"])
def test_taking_over_is_bumpless(kind, late_model):
    agent = GPMPC(SPEC) if kind == "cold" else kind(SPEC, model=late_model)
    history, level, d, u = ObservationBuilder(SPEC), 0.5, 10.8, -0.1  # with a load of -0.2
    agent.reset(applied=u)
    obs = history.reset(level, level, u, disturbance=d)
    for _ in range(5):
        action = agent.act(obs)
        assert action == pytest.approx(u, abs=0.01)
        agent.observe(obs, action, 0.0, obs := history.step(level, level, action, d))


def test_a_saved_agent_continues_as_it_would_have(tmp_path):
    env = loop(LATE, d_noise_std=0.02)
    agent, obs = GPMPC(env, seed=0), env.reset(seed=0)[0]
    twins = []
    for k in range(48):
        if k == 42:
            agent.save(tmp_path / "agent.npz")
            twins = [gp_agents.load(tmp_path / "agent.npz"), copy.deepcopy(agent)]
        action = agent.act(obs)
        assert all(np.array_equal(twin.act(obs), action) for twin in twins)
        before, obs = obs, env.step(action)[0]
        for each in agent, *twins:
            each.observe(before, action, 0.0, obs)


def test_a_model_rehearses_with_its_disturbance(late_model):
    env = late_model.to_env(parameters={"d": D}, reference=Steps(0.0, 200))
    assert worst_error(env, GPMPC(env, model=late_model)) < UNANSWERED / 8


@pytest.mark.parametrize("kind", [PID, BDRGP, Oracle])
def test_other_agents_ignore_it(kind):
    inputs = []
    for measured in ["d"], []:
        env = loop(LATE, measured=measured, length=10)
        agent = kind(env, seed=0)
        agent.learn(env, 60)
        inputs.append(rollout(env, agent, seed=0).u)
    assert np.isfinite(inputs).all() and np.array_equal(*inputs)


def test_steadying_leaves_a_clean_signal_and_calms_a_noisy_one():
    clean = np.append(np.repeat([0.0, 1.0], 100), np.linspace(1, 0, 100))
    readings = np.column_stack([clean, clean + np.random.default_rng(0).normal(0, 0.05, 300)])
    steadied, levels = Steadied(2), []
    steadied.restart(readings[0])
    for d in readings:
        levels.append(steadied.level_at(d))
        steadied.follow(d)
    errors = np.array(levels) - clean[:, None]
    assert not errors[:, 0].any()
    assert errors[:200, 1].std() < 0.03 and abs(errors[100, 1]) < 0.15
