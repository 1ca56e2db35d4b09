import pickle
from dataclasses import replace

import numpy as np
import pytest

import gp_envs
from gp_agents import BDFGP, BDRGP, DualController, Oracle, UnsuitablePlant, gp, identify, rollout
from gp_envs import LoopSpec, Ramp, Sine, Square, Steps, TrackingEnv, random_plant

defaults = pytest.mark.parametrize("build", [BDRGP, BDFGP])
LONG = Square(period=20, steps=100) + Sine(period=30, steps=100)


def mirrored(build, runs):
    env = TrackingEnv("GPAffine-v0")
    envs = env, TrackingEnv(env.task, reference=-env.task.example[0])
    episodes = [rollout(e, build(e, seed=s), s) for e in envs for s in range(500, 500 + runs)]
    return [np.mean([episode.criterion(m) for episode in episodes]) for m in (1, 15)]


def against_oracle(env, agent, first, seed=0):
    return rollout(env, agent, seed).criterion(first) / rollout(env, Oracle(env), seed).criterion(
        first
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_law_minimises_equations_2_and_4(seed):
    rng, spec, q, eta = np.random.default_rng(seed), LoopSpec((-1, 3), (-1, 1)), 0.05, 0.2
    x, y = rng.uniform(-1, 1, (4, 2)), rng.uniform(-1, 1, 4)
    model = gp.ExactGP(gp.control_affine(0.8, 1.1), 0.01).fit(x, y)
    agent = DualController(spec, gp.EveryStepLearner(model, 0), q=q, eta=eta, fading=False)
    obs = rng.uniform(-1, 1, 2)
    action, u = agent.act(obs), np.linspace(-1, 3, 8001)
    mean, variance = model.predict(np.column_stack([np.full_like(u, obs[0]), (u - 1) / 2]))
    cautious = u[np.argmin((mean - obs[1]) ** 2 + variance + q * u**2)]
    best = np.argmax(np.where(np.abs(u - cautious) <= eta + 1e-9, variance, -1))
    decision = agent.decision
    assert decision.cautious == pytest.approx(cautious, abs=1e-3)
    assert action[0] == pytest.approx(u[best], abs=1e-3) == decision.cautious + decision.probe
    assert decision.prediction == pytest.approx(mean[best], abs=1e-3)
    assert decision.variance == pytest.approx(variance[best] + 0.01, abs=1e-3)


def test_the_published_full_gp_is_near_table_1():
    j1, j15 = mirrored(BDFGP.paper, 10)
    assert 0.108 / 3 < j1 < 0.108 * 2 and 0.0112 / 3 < j15 < 0.0112 * 2


def test_the_published_recursive_gp_has_its_grid_and_a_constant_probe():
    env = TrackingEnv("GPAffine-v0")
    agent = BDRGP.paper(env, seed=0)
    episode = rollout(env, agent, 0, decisions=True)
    assert [len(set(axis)) for axis in agent.regressor.gp.basis.T] == [7, 5]
    np.testing.assert_allclose([abs(d.probe) for d in episode.decisions[10:]], 0.02)
    assert episode.criterion(15) < 0.1


@defaults
def test_defaults_beat_the_paper(build):
    j1, j15 = mirrored(build, 50)
    assert j1 <= 0.05 and j15 <= 0.0035


@defaults
def test_units_and_offsets_do_not_matter(build):
    def step(y, u):
        y, u = (y - 300) / 1000, (u - 5) * 100
        return 1000 * (1.5 * y / (1 + y * y) + (2 + np.cos(y)) * u) + 300

    plain = TrackingEnv("GPAffine-v0")
    spec = LoopSpec((4.98, 5.02), (-1700, 2300), noise_std=50)
    other = gp_envs.from_function(step, spec, x0=300, reference=1000 * plain.task.example[0] + 300)
    ours, theirs = (rollout(env, build(env, seed=1), 1, decisions=True) for env in (plain, other))
    assert theirs.criterion() / 1e6 == pytest.approx(ours.criterion(), rel=0.01)
    assert theirs.decisions[-1].variance / 1e6 == pytest.approx(
        ours.decisions[-1].variance, rel=0.01
    )


@defaults
def test_random_plants_with_the_noise_unknown(build):
    envs = [TrackingEnv(random_plant(seed)) for seed in range(2000, 2015)]
    ratios = [
        against_oracle(e, build(replace(e.loop_spec, noise_std=None), seed=0), 100) for e in envs
    ]
    assert np.median(ratios) <= 1.5 and max(ratios) < 10


@defaults
def test_eight_regressors_and_outputs_far_outside_the_range(build):
    plant = random_plant(2003)
    middle, half = plant.spec.y_scale[:, 0]
    spec = replace(plant.spec, y_lags=5, u_lags=3, y_range=(middle - half / 6, middle + half / 6))
    env = TrackingEnv(replace(plant, spec=spec))
    assert against_oracle(env, build(env, seed=0), 100) < 3


@defaults
@pytest.mark.parametrize(
    "gain", [Steps([1, 0.5], [75, 1]), Steps([1, -1], [75, 1]), Ramp(1, 0.5, 200)]
)
def test_a_changing_plant_is_tracked(build, gain):
    env = TrackingEnv("GPAffine-v0", reference=LONG, parameters={"gain": gain})
    assert np.median([against_oracle(env, build(env, seed=s), 106, s) for s in range(3)]) < 2


def test_the_probe_fades_and_returns_on_surprise():
    env = TrackingEnv("GPAffine-v0", reference=LONG, parameters={"gain": Steps([1, -1], [75, 1])})
    probes = np.abs(
        [d.probe for d in rollout(env, BDRGP(env, seed=0), 0, decisions=True).decisions]
    )
    assert probes[50:75].max() < probes[0] / 20 < probes[75:85].max()
    cautious = rollout(env, BDRGP(env, eta=0, seed=0), 0, decisions=True)
    assert not any(decision.probe for decision in cautious.decisions)
    assert cautious.errors[40:75].mean() < 0.01


@pytest.mark.parametrize(
    ("build", "hold"), [(BDRGP, 5000), (lambda e: BDFGP(e, max_points=60), 500)]
)
def test_long_noise_free_holds_keep_memory_flat_and_variance_positive(build, hold):
    env = TrackingEnv("GPAffine-v0", noise_std=0, reference=Steps([1, -0.5, 0, 1], hold))
    agent = build(env)
    episode = rollout(env, agent, 0, decisions=True)
    size = len(pickle.dumps(agent))
    rollout(env, agent, 1)
    assert len(pickle.dumps(agent)) < 1.5 * size
    assert min(decision.variance for decision in episode.decisions) > 0
    assert episode.errors[hold - 1 :: hold].max() < 1e-5


@defaults
def test_an_identified_model_gives_a_warm_start(build, open_loop):
    env, u = TrackingEnv("GPAffine-v0"), np.random.default_rng(0).uniform(-0.7, 0.7, 150)
    model = identify(u, open_loop(env, u), y_lags=1, u_lags=0, delay=0)
    assert rollout(env, build(env, model=model, seed=0), 1).criterion() < 0.005


def test_refusals():
    with pytest.raises(UnsuitablePlant, match="GPIMC or GPMPC"):
        BDRGP(TrackingEnv("GPAffine-v0", delay=1))
    spec = LoopSpec((0, 1), (0, 1))
    with pytest.raises(ValueError, match="basis_size"):
        BDRGP(spec, basis_size=10**6)
    with pytest.raises(ValueError, match="max_points"):
        BDFGP(spec, max_points=10**9)
    with pytest.raises(TypeError, match="LoopSpec"):
        BDRGP("GPAffine-v0")
