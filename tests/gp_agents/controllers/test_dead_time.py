from dataclasses import replace

import numpy as np
import pytest

from gp_agents import GPIMC, GPMPC, load, rollout
from gp_envs import Steps

TWO_INPUTS = (-1, -1), (1, 1)


def lag(time, gain=1.0):
    pole = np.exp(-1 / time)
    return [1, -pole], [gain * (1 - pole)]


@pytest.fixture
def staggered(linear_plant):
    return linear_plant([1, -1.5, 0.56], [[0.02, 0.01], [-0.01, 0.05]], (2, 30))


def errors(env, agent):
    episode = rollout(env, agent, 0)
    return np.abs(episode.y - episode.r)[: len(episode.u), 0]


def spec_for(model):
    """Its scale is the plant's own."""
    return replace(model.loop_spec(TWO_INPUTS), y_range=(-1, 1))


def test_a_model_as_a_plant_keeps_each_delay(staggered, open_loop):
    model = staggered.model()
    env = model.to_env(replace(spec_for(model), noise_std=0.0))
    u = np.random.default_rng(1).uniform(-1, 1, (200, 2))
    assert open_loop(env, u)[120:, 0] == pytest.approx(staggered.outputs(u)[119:-1], abs=1e-6)


@pytest.mark.parametrize("delay", [2, 0])
@pytest.mark.parametrize("replayed", [False, True])
def test_forecasts_and_their_slopes_keep_each_delay(staggered, replayed, delay):
    model, rng = staggered.model(), np.random.default_rng(1)
    spec = spec_for(model)
    belief = model.filter_for(spec, learns=False, delay=delay)
    past, plan = rng.uniform(-1, 1, (80, 2)), rng.uniform(-1, 1, (5, 2))
    y = staggered.outputs(past)
    if replayed:
        belief.replay(np.column_stack([past, y]))
    else:
        signals = GPMPC(spec, model=model).signals
        signals.read([*y[:-3:-1], *past[::-1][: spec.u_lags].ravel(), 0.0])
        belief.restart(signals)

    def truth(plan):
        u = np.vstack([past, plan, np.tile(plan[-1], (60, 1))])
        return staggered.outputs(u)[80 + delay :][:50]

    outputs, slopes, _ = belief.forecast(plan, 50, derivatives=True)
    nudged = [truth(plan + nudge.reshape(plan.shape)) - truth(plan) for nudge in np.eye(plan.size)]
    assert len(belief.state) == 4
    assert outputs[:, 0] == pytest.approx(truth(plan), abs=1e-5)
    assert slopes[:, 0] == pytest.approx(np.transpose(nudged), abs=1e-5)


def test_doubt_about_a_gain_shows_once_its_input_acts(linear_plant):
    model = linear_plant([1, 0.0], [[0.5], [0.5]], (2, 30)).model(hold=3)
    model = replace(model, cov=np.diag([0, 0, 0, 0.01]))
    belief = model.filter_for(spec_for(model), learns=False)
    spread = belief.spread(np.ones((1, 2)), 40)[:, 0]
    assert np.diff(spread).argmax() + 1 == 30 - 2 and spread[27] < spread[28] / 10


@pytest.mark.parametrize("adapt", [False, True])
def test_two_inputs_with_their_own_delays_are_controlled(staggered, adapt):
    model = staggered.model()
    env = staggered.env(spec_for(model), Steps([0.9, -0.8], 150))  # neither input alone will do
    missed = errors(env, GPMPC(env, model=model, adapt=adapt))
    assert max(missed[90:149].max(), missed[240:].max()) < 0.04


def test_a_limit_is_kept_from_an_input_that_acts_beyond_the_horizon(staggered):
    model = staggered.model()
    env = staggered.env(spec_for(model), Steps(1.0, 150))
    y = rollout(env, GPMPC(env, model=model, y_limits=(None, 0.8), horizon=10, adapt=False), 0).y
    assert y.max() < 0.81 and y[-30:].mean() > 0.74


@pytest.mark.parametrize("kind", [GPMPC, GPIMC])
@pytest.mark.parametrize(("time", "delay", "hold"), [(10, 150, 600), (1000, 0, 1500)])
def test_a_long_dead_time_or_lag_is_controlled(linear_plant, kind, time, delay, hold):
    a, b = lag(time)
    plant = linear_plant(a, [b], (delay,))
    model = plant.model(hold=max(time, 40))
    env = plant.env(model.loop_spec((-1, 1)), Steps(0.3, hold), load=0.05)
    assert errors(env, kind(env, model=model))[-100:].mean() < 0.01


def test_the_bank_moves_to_a_dead_time_that_the_spec_omits(linear_plant, drive, tmp_path):
    (a, b), stronger = lag(10), lag(10, gain=1.2)[1]
    model = linear_plant(a, [b], (150,)).model(hold=40)
    spec = replace(model.loop_spec((-1, 1)), delay=0, u_lags=0)
    env = linear_plant(a, [stronger], (157,)).env(spec, Steps(0.4, 900))
    agent = GPMPC(env, model=model)
    assert errors(env, agent)[-100:].mean() < 0.01

    agent.save(tmp_path / "agent.npz")
    runs = [
        drive(env, one, env.reset(seed=1)[0], 5)[0] for one in (load(tmp_path / "agent.npz"), agent)
    ]
    assert np.array_equal(*runs)


def test_a_replay_finds_the_load_behind_a_long_dead_time(linear_plant):
    plant = linear_plant([1, -0.8], [[0.2]], (40,))
    model, u = plant.model(), np.random.default_rng(0).uniform(-1, 1, (150, 1))
    model.sensors["drift"] = model.sensors["noise"]
    belief = model.filter_for(replace(model.loop_spec((-1, 1)), y_range=(-1, 1)), learns=False)
    belief.replay(np.column_stack([u, plant.outputs(u) + 0.3]))
    assert belief.load == pytest.approx([0.3 * 0.2], rel=0.05)
