"""`kernel=`, `nominal=` and `hyperparameters`, wherever they are offered."""

import math

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gp_agents import BDFGP, BDRGP, GPIMC, GPMPC, gp, identify, load, rollout
from gp_envs import LoopSpec, RandomSteps, Steps, from_function

SPEC = LoopSpec((0, 100), (20, 100), noise_std=0.05, u_names="power", y_names="T")
FIRST_ORDER = {"y_lags": 1, "u_lags": 0, "delay": 0}


def oven(y, u):
    return y + 0.4 * u - 0.1 * (y - 20) - 0.004 * (y - 20) ** 2


def plant(steps=15):
    return from_function(oven, SPEC, x0=40, reference=Steps([55, 75, 50], steps))


def oven_log(count=70, most=100):
    rng = np.random.default_rng(0)
    u, y = RandomSteps(0, most, count, hold=(1, 5)).sample(rng)[:, 0], [40.0]
    for power in u[:-1]:
        y.append(oven(y[-1], power))
    return u, y + 0.05 * rng.standard_normal(count)


def own_matern(a, b, variance, lengths):
    s = 3**0.5 * cdist(a / lengths, b / lengths)
    return variance * (1 + s) * np.exp(-s)


def rough(lengths):
    return gp.matern(lengths, nu=1.5)


def inputs_with(kind, kernel):
    env = plant()
    agent = kind(env, kernel=kernel, seed=0)
    if kind in (GPIMC, GPMPC):
        agent.learn(env, 50)
    episode = rollout(env, agent, 0)
    assert episode.y[-1, 0] == pytest.approx(50, abs=1)
    return episode.u, agent


@pytest.mark.parametrize("kind", [BDRGP, BDFGP, GPIMC, GPMPC])
def test_a_controller_takes_a_kernel_in_each_form(kind):
    by_name = inputs_with(kind, "matern32")[0]
    np.testing.assert_array_equal(inputs_with(kind, rough)[0], by_name)
    assert np.abs(inputs_with(kind, "squared_exponential")[0] - by_name).max() > 1e-3
    lengths = {"T[k]": 33.0} | ({"power[k]": 77.0} if kind in (GPIMC, GPMPC) else {})
    ready = gp.matern(list(lengths.values()), 25.0).fixed()
    found = inputs_with(kind, ready)[1].hyperparameters
    found = found["T" if "T" in found else "f"]
    assert found["lengths"] == lengths and found["variance"] == pytest.approx(25)


def test_identify_takes_a_kernel_in_each_form():
    (u, y), points = oven_log(), [[30.0, 20.0], [60.0, 50.0], [150.0, 90.0]]

    def learnt(kernel):
        model = identify(u, y, kernel=kernel, **FIRST_ORDER)
        assert model.function(points[1])[0].item() == pytest.approx(oven(60, 50), abs=0.2)
        return np.hstack(model.function(points))

    np.testing.assert_array_equal(learnt(rough), learnt("matern32"))
    assert abs(learnt("matern32") - learnt("squared_exponential"))[2, 0] > 0.1
    own = gp.from_covariance(own_matern, variance=400.0, lengths=[150.0, 500.0]).fixed()
    built_in = gp.matern([150.0, 500.0], 400.0, nu=1.5).fixed()
    np.testing.assert_allclose(learnt(own), learnt(built_in), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("kind", [BDRGP, BDFGP])
def test_a_kernel_in_python_controls_as_the_same_one_built_in(kind):
    own = gp.from_covariance(own_matern, variance=1.0, lengths=[40.0])
    np.testing.assert_allclose(
        inputs_with(kind, own)[0], inputs_with(kind, rough([40.0]))[0], atol=1e-3
    )


@pytest.mark.parametrize("kind", [BDRGP, BDFGP, GPIMC, GPMPC])
def test_with_a_nominal_model_the_first_samples_are_good_and_its_error_is_learnt(kind):
    def early_and_late_error(**options):
        env = plant(30)
        episode = rollout(env, kind(env, seed=0, **options), 0)
        return episode.errors[:6].sum(), episode.errors[-5:].mean()

    early, late = early_and_late_error(nominal=oven)
    # A dual controller takes the model as its mean, but stays as cautious as without it.
    share = 0.7 if kind in (BDRGP, BDFGP) else 0.01
    assert early < share * early_and_late_error()[0] and late < 0.1
    assert early_and_late_error(nominal=lambda y, u: oven(y, 0.85 * u) + 1)[1] < 0.1


def test_a_nominal_model_carries_identify_beyond_its_log():
    (u, y), far = oven_log(most=20), [[95.0, 90.0]]
    known = identify(u, y, nominal=lambda y, u: oven(y, u) - 1.0)
    assert known.function(far)[0].item() == pytest.approx(oven(95, 90), abs=0.5)
    assert abs(identify(u, y, **FIRST_ORDER).function(far)[0].item() - oven(95, 90)) > 1


def test_a_nominal_model_sees_the_lags_newest_first():
    def late(y, u):
        return 0.9 * y[0] - 0.2 * y[1] + np.sin(u[0]) + 0.1 * u[1]

    u, y = np.random.default_rng(0).uniform(-2, 2, 60), np.zeros(60)
    for k in range(2, 59):
        y[k + 1] = late([y[k], y[k - 1]], [u[k - 1], u[k - 2]])
    model = identify(u[2:], y[2:], nominal=late, y_lags=2, u_lags=1, delay=1)
    expected = late([3.0, -4.0], [5.0, -6.0])
    assert model.function([3.0, -4.0, 5.0, -6.0])[0].item() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("kind", [BDRGP, GPMPC])
def test_a_nominal_model_may_lack_a_value_in_places(kind):
    env = plant()
    agent = kind(env, nominal=lambda y, u: oven(y, u) + 0 * math.sqrt(y - 45), seed=0)
    assert rollout(env, agent, 0).y[-1, 0] == pytest.approx(50, abs=1)


@pytest.mark.parametrize(
    "build",
    [
        lambda **options: BDRGP(SPEC, **options),
        lambda **options: BDFGP(SPEC, **options),
        lambda **options: GPIMC(SPEC, **options),
        lambda **options: GPMPC(SPEC, **options),
        lambda **options: identify(*oven_log(), **options),
    ],
    ids=["BDRGP", "BDFGP", "GPIMC", "GPMPC", "identify"],
)
def test_a_wrong_kernel_or_nominal_model_is_refused_at_once(build):
    for options, cause in [
        ({"kernel": "matern"}, "one of squared_exponential, matern32"),
        ({"kernel": gp.matern([1.0] * 5)}, "a column for each"),
        ({"kernel": lambda lengths: lengths}, "must return a gp.Kernel"),
        ({"nominal": 3.0}, "nominal must be a function"),
        ({"nominal": lambda y, u: None}, "nominal has no value"),
        ({"nominal": lambda y, u: [y, u]}, "nominal must give 1 values"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            build(**options)


def test_a_models_hyperparameters_follow_a_change_of_units():
    u, y = oven_log()
    first = identify(u, y, **FIRST_ORDER).hyperparameters["y"]
    second = identify(u / 64, 1024 * y, **FIRST_ORDER).hyperparameters["y"]
    lengths = {"y[k]": 1024 * first["lengths"]["y[k]"], "u[k]": first["lengths"]["u[k]"] / 64}
    assert second["lengths"] == pytest.approx(lengths, rel=0.01)
    assert second["variance"] == pytest.approx(1024**2 * first["variance"], rel=0.01)
    assert second["noise_std"] == pytest.approx(1024 * 0.05, rel=0.4)


@pytest.mark.parametrize("kind", [BDRGP, BDFGP, BDRGP.paper, BDFGP.paper])
def test_a_dual_controllers_do_too(kind):
    first = kind(SPEC, seed=0).hyperparameters
    other = LoopSpec((0, 1), (20e3, 100e3), noise_std=50, y_names="T")
    second = kind(other, seed=0).hyperparameters
    for part, unit in ("f", 1e3), ("g", 1e3 / 1e-2):
        assert second[part]["variance"] == pytest.approx(unit**2 * first[part]["variance"])
        length = first[part]["lengths"]["T[k]"]
        assert second[part]["lengths"] == pytest.approx({"T[k]": 1e3 * length})


@pytest.mark.parametrize("kind", [BDRGP, BDFGP, GPMPC])
def test_a_built_in_kernel_is_saved(kind, tmp_path):
    lengths = [30.0, 60.0][: 1 + (kind is GPMPC)]
    _, agent = inputs_with(kind, gp.matern(lengths) * rough(lengths).fixed())
    agent.save(tmp_path / "agent")
    twin = load(tmp_path / "agent")
    assert twin.hyperparameters == agent.hyperparameters
    np.testing.assert_array_equal(rollout(plant(), twin, 1).u, rollout(plant(), agent, 1).u)
