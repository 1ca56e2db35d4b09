import numpy as np
import pytest
from scipy.signal import lfilter

import gp_agents
from gp_agents import gp, identify, identify_arx, identify_exact, validate
from gp_envs import RandomSteps, TrackingEnv


def steps(count, seed, low=-1.0, high=1.0):
    return RandomSteps(low, high, count, hold=(2, 12)).sample(np.random.default_rng(seed))


def rms(values):
    return np.sqrt(np.nanmean(np.square(values), axis=0))


def test_a_delay_is_found_and_the_free_run_is_exact():
    def plant(u):
        return lfilter([0] * 8 + [0.3], [1, -1.2, 0.4], u[:, 0])

    u, test = steps(400, 0), steps(200, 1)
    model = identify(u, plant(u) + 0.003 * np.random.default_rng(0).standard_normal(400))
    simulated = model.simulate(test, plant(test)[:20])
    assert model.delay == 7 and simulated.shape == (200,)
    np.testing.assert_array_equal(simulated[:20], plant(test)[:20])
    assert rms(simulated - plant(test)) < 0.005


def test_it_beats_arx_on_a_nonlinear_plant_with_a_noisy_sensor(open_loop):
    env, u, test = (
        TrackingEnv("GPLag-v0", noise_std=0.05),
        steps(400, 0, -3, 3),
        steps(600, 1, -3, 3),
    )
    y = open_loop(env, u)
    models = {"GP": identify(u, y), "ARX": identify_arx(u, y)}
    ours, theirs = validate(models, test, open_loop(env, test, seed=1)).table().itertuples()
    assert ours.free_run < 0.07 < theirs.free_run / 2 and ours.one_step < theirs.one_step
    assert 0.9 <= ours.coverage <= 0.99


@pytest.mark.parametrize("seed", range(3))
def test_it_is_not_worse_than_arx_where_arx_is_right(seed):
    rng = np.random.default_rng(seed)
    u = rng.standard_normal(900)
    y = lfilter([0, 0.5, 0.2], [1, -0.9, 0.2], u) + lfilter(
        [0.2], [1, -0.9, 0.2], rng.standard_normal(900)
    )
    models = {"GP": identify(u[:300], y[:300]), "ARX": identify_arx(u[:300], y[:300])}
    ours, theirs = validate(models, u[300:], y[300:]).table().free_run
    assert ours < 1.1 * theirs


def test_outputs_a_million_apart_each_keep_their_scale():
    rng, u = np.random.default_rng(0), steps(250, 0, (-1, 100), (1, 300))
    clean = np.column_stack([lfilter([0, 0.3], [1, -0.7], x) for x in (u[:, 0], u[:, 1] / 100 - 2)])
    y = (clean + 0.01 * rng.standard_normal(clean.shape)) * [1e-3, 1e3]
    model = identify(u, y, y_lags=1, u_lags=0, delay=0)
    np.testing.assert_allclose(np.nanmedian(model.predict(u, y)[1], axis=0), [1e-5, 10], rtol=0.3)
    assert np.all(rms(model.simulate(u, y[:5]) - y) < [1.5e-5, 15])


def test_no_regressor_spans_a_gap():
    u = steps(200, 0)[:, 0]
    parts = [
        lfilter([0, 0.3], [1, -0.7], part) + level * 0.7 ** np.arange(50)
        for part, level in zip(u.reshape(4, 50), [0, 5, -5, 5], strict=True)
    ]
    u, y = (np.insert(x, [50, 100, 150], np.nan) for x in (u, np.concatenate(parts)))
    mean, _ = identify(u, y, y_lags=1, u_lags=0, delay=0).predict(u, y)
    assert np.isnan(mean[[50, 51]]).all() and rms(mean - y) < 1e-3


@pytest.mark.parametrize("delay", [0, 20])
def test_a_single_step_soon_after_the_start(delay):
    def plant(u):
        return lfilter([0] * (1 + delay) + [0.004], np.poly([0.98, 0.8]), u)

    u, test = np.repeat([0.0, 1.0], [5, 400]), steps(300, 0, 0, 1)[:, 0] * (np.arange(300) > 30)
    model = identify(u, plant(u) + 0.003 * np.random.default_rng(0).standard_normal(len(u)))
    assert rms(model.simulate(test, np.zeros(20)) - plant(test)) < 0.02


def test_a_saturating_sensor_is_modelled():
    u = steps(400, 0)[:, 0]
    y = lfilter([0, 0.3], [1, -0.7], u) + 0.005 * np.random.default_rng(0).standard_normal(400)
    y = np.minimum(y, 0.4)
    simulated = identify(u, y, y_lags=1, u_lags=0, delay=0).simulate(u, y[:3])
    assert simulated.max() == pytest.approx(0.4) and rms(simulated - y) < 0.01


def test_the_papers_model_is_the_exact_gp(open_loop):
    u = steps(200, 0)
    y = open_loop(TrackingEnv("GPTanh-v0"), u)
    model = identify_exact(u, y)
    middle, found = model.x_scale[0], model.hyperparameters["y"]
    kernel = gp.squared_exponential(list(found["lengths"].values()), found["variance"])
    exact = gp.ExactGP(kernel, model.noise_std[0] ** 2).fit(
        np.hstack([y, u])[:-1], y[1:, 0] - middle[0]
    )
    points = np.random.default_rng(1).uniform(-1.5, 1.5, (30, 2))
    mean, variance = exact.predict(points)
    np.testing.assert_allclose(
        np.hstack(model.function(points)).T, [mean + middle[0], variance], atol=1e-3
    )


def test_free_run_derivatives_match_finite_differences(trained):
    model = trained("GPMPC", "GPFourTank-v0").model
    simulator, size = model.simulator(), len(model.weights)
    (start, *_), inputs = simulator.points(model.anchors[:15])
    outputs, slopes = simulator.by_weights(start.copy(), inputs)
    direction = 1e-9 * np.random.default_rng(0).standard_normal(slopes.shape[2])
    simulator.load(model.weights + direction[:size])
    change = simulator.outputs(start + direction[size:], simulator.no_load, inputs, 15) - outputs
    np.testing.assert_allclose(change, slopes @ direction, atol=1e-11, rtol=1e-3)


def test_a_model_becomes_an_environment(open_loop):
    u = steps(200, 0)
    model = identify(u, open_loop(TrackingEnv("GPLag-v0", delay=2), u), y_lags=2, u_lags=1, delay=2)
    env, test = model.to_env(noise_std=0), steps(60, 1)
    y = open_loop(env, test)
    np.testing.assert_allclose(model.simulate(test, y[:30])[40:], y[40:], atol=1e-3)
    results = gp_agents.evaluate(["pid", "ppo"], {"rehearsal": env}, runs=1, training=512)
    assert not results.summary().failures.any()


def test_a_long_log_and_a_constant_output():
    u = steps(12_000, 0)
    y = np.hstack([np.tanh(lfilter([0, 0.4], [1, -0.7], u, axis=0)), np.full_like(u, 7)])
    model = identify(u, y, y_lags=1, u_lags=0, delay=0)
    assert len(model.weights) / model.n_y < 60
    assert np.all(rms(model.simulate(u, y[:2]) - y) < [0.01, 1e-4])


@pytest.mark.parametrize(
    ("u", "y", "options", "cause"),
    [
        ([1], [1], {}, "too few rows"),
        (np.ones(50), np.arange(50), {"u_names": ["valve"]}, "'valve' is 1 in every row"),
        (np.arange(50), np.arange(49), {}, "as many rows"),
        (np.arange(50), np.append(np.arange(49), np.inf), {}, r"y\[49, 0\]"),
        (np.arange(50), np.arange(50), {"y_lags": 10**6}, "y_lags"),
        (np.arange(50), np.arange(50), {"delay": 45}, "too few rows"),
        (np.zeros(3_000_000), np.zeros(3_000_000), {}, "number of rows"),
    ],
)
def test_bad_logs_are_named(u, y, options, cause):
    with pytest.raises(ValueError, match=cause):
        identify(u, y, **options)


@pytest.mark.parametrize("count", [60, 300])
def test_a_dead_sensor_gives_a_constant_model(count):
    u = np.repeat(np.random.default_rng(0).uniform(0, 1, 38), 8)[:count]
    y = np.column_stack([np.full(count, 21.5), np.append(0, u[:-1])])
    with pytest.warns(UserWarning, match="21.5 in every row"):
        model = identify(u, y)
    np.testing.assert_allclose(model.simulate(u[::-1], y[:1])[:, 0], 21.5, atol=1e-6)
