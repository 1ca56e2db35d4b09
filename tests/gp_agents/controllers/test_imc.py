import numpy as np
import pytest
from scipy.signal import lfilter

import gp_envs
from gp_agents import GPIMC, UnsuitablePlant, identify, identify_exact, rollout
from gp_envs import LoopSpec, Steps, TrackingEnv

POLE = np.exp(-0.25)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def ideal(episode, delay=0):
    return lfilter(
        [1 - POLE], [1, -POLE], np.where(np.arange(len(episode.r)) < delay, 0, episode.r[:, 0])
    )


@pytest.fixture(scope="module")
def model():
    env = TrackingEnv("GPLag-v0")
    agent = GPIMC.paper(env, seed=3)
    agent.learn(env, 582)
    return agent.model


def run(model, **options):
    env = TrackingEnv("GPLag-v0")
    episode = rollout(env, GPIMC.paper(env, model=model, **options), 1, decisions=True)
    return episode, episode.y[:, 0] - [decision.prediction for decision in episode.decisions]


def test_the_papers_experiment(model):
    (limited, gap), (_, free_gap) = run(model), run(model, max_variance=None)
    assert rms((limited.y[:, 0] - ideal(limited))[:120]) <= 0.015
    assert rms(free_gap[120:160]) >= 5 * rms(gap[120:160])
    bound = [decision for decision in limited.decisions if decision.limited]
    assert len(bound) > 30 and all(d.variance <= d.limit * 1.001 for d in bound[:30])


@pytest.mark.parametrize("limit", ["auto", 4e-5, 4e-6, 1e-12, lambda y: 4e-6 / (1 + y[0] ** 2)])
def test_the_limit_never_traps_the_loop(model, limit):
    assert rms(run(model, max_variance=limit)[0].y[185:] - 0.5) <= 0.02


def test_it_crosses_from_one_untrained_set_point_to_the_opposite_one(model):
    env = TrackingEnv("GPLag-v0", reference=Steps([3.5, -3.5], 40))
    assert rollout(env, GPIMC.paper(env, model=model, max_variance=4e-6), 0).y[-1, 0] < -0.5


def test_adaptation_reaches_an_untrained_set_point_within_the_limit(model):
    env = TrackingEnv("GPLag-v0", reference=Steps([1, 3.5], [20, 180]))
    fixed, adaptive = (
        rollout(env, GPIMC(env, model=model, filter_time=2.0, adapt=adapt), 0, decisions=True)
        for adapt in (False, True)
    )
    assert fixed.y[-20:].max() < 2.5 and adaptive.y[-20:].min() > 3.4
    assert all(d.variance <= d.limit * 1.001 for d in adaptive.decisions)


def test_a_known_delay_is_compensated():
    env = TrackingEnv("GPLag-v0", delay=4, reference=Steps([0.5, 1, -0.5], 30))
    agent = GPIMC(env, filter_time=2.0, excitation=(-1.5, 1.5), seed=0)
    agent.learn(env, 400)
    episode = rollout(env, agent, 0)
    assert rms(episode.y[:, 0] - ideal(episode, 4)) < 0.025


def test_it_keeps_to_its_branch_and_takes_the_closest_where_there_is_no_solution(open_loop):
    u = np.random.default_rng(0).uniform(-np.pi, np.pi, 300)
    model = identify_exact(u, open_loop(TrackingEnv("GPTanh-v0"), u))
    spec = LoopSpec((-np.pi, np.pi), (-2, 2), u_lags=1)
    agent = GPIMC(spec, model=model, filter_time=0, max_variance=None)
    for last, reference, expected in (
        (0.2, 0.5, np.pi / 6),
        (3, 0.5, 5 * np.pi / 6),
        (0, 2, np.pi / 2),
    ):
        assert agent.act([0, last, reference])[0] == pytest.approx(expected, abs=0.12)


def test_an_unstable_inverse_is_never_used_silently(open_loop):
    spec = LoopSpec((-1, 1), (-4, 4), u_lags=1, noise_std=0.01)
    env = gp_envs.from_function(
        lambda x, u: [0.7 * x[0] - 0.5 * u + 1.3 * x[1], u],
        spec,
        x0=[0, 0],
        output=lambda x: x[0],
        reference=Steps([1, -1], 60),
    )
    u = np.random.default_rng(0).uniform(-1, 1, 200)
    model = identify(u, open_loop(env, u), y_lags=1, u_lags=1, delay=0)
    with pytest.raises(UnsuitablePlant, match="GPMPC"):
        GPIMC.paper(spec, model=model)
    with pytest.warns(UserWarning, match="GPMPC"):
        agent = GPIMC(spec, model=model)
    assert agent.lookahead > 1 and rms(rollout(env, agent, 0).y[-20:] + 1) < 0.05
    with pytest.warns(UserWarning, match="may lose the plant; GPMPC"):
        rollout(env, GPIMC.paper(spec, seed=0), 0)


def test_a_plant_that_is_not_affine(trained):
    episode = rollout(TrackingEnv("GPCubic-v0"), trained("GPIMC", "GPCubic-v0"), 0)
    assert np.median(episode.errors) < 0.003


def test_with_a_spec_and_nothing_else_it_starts_itself():
    env = TrackingEnv("GPLag-v0", reference=Steps([1, -1, 0.5], 50), load=0.1)
    assert rms(rollout(env, GPIMC(env.loop_spec, seed=0), 0).y[-25:] - 0.5) < 0.03


def test_bad_options(model):
    spec = TrackingEnv("GPLag-v0").loop_spec
    for options in {"max_variance": "never"}, {"max_variance": -1}, {"filter_time": -1}:
        with pytest.raises(ValueError, match=next(iter(options))):
            GPIMC(spec, model=model, **options)
    with pytest.raises(ValueError, match="dt"):
        GPIMC(LoopSpec((-4, 4), (-4, 4), dt=2), model=model)


@pytest.mark.parametrize("pole", [0.9995, 1.0005])
def test_the_default_filter_suits_an_integrator(pole, linear_plant):
    plant = linear_plant([1, -pole], [[0.03]], (2,))
    env = plant.env(LoopSpec((-1, 1), (-1, 1), noise_std=0.002), Steps(0.3, 150))
    run = rollout(env, GPIMC(env, model=plant.model()), 0)
    assert np.abs(run.y[80:] - 0.3).max() < 0.02 and np.abs(np.diff(run.u[80:, 0])).mean() < 0.03
