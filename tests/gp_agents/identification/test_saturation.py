"""A plateau is not a sensor's ceiling."""

import numpy as np
import pytest
from scipy.signal import lfilter

import gp_agents
from gp_agents.identification.dataset import Dataset
from gp_envs import RandomSteps, Steps, from_function

# Each settles at 20 + u / 2.
PLANTS = {
    "slow": ([0, 0.025], [1, -0.95]),
    "quick": ([0, 0.15], [1, -0.7]),
    "very quick": ([0, 0.4], [1, -0.2]),
    "static": ([0, 0.5], [1]),
    "late": ([0] * 8 + [0.05], [1, -0.9]),
    "second order": ([0, 0.01], np.poly([0.9, 0.8])),
}
STEP_TESTS = {
    "from rest": np.repeat([0.0, 60, 0, 60, 0, 60, 0], 200),
    "by stages": np.repeat([0.0, 30, 60, 40, 60, 55, 20, 60, 10], 200),
    "jittery": np.repeat([0.0, 60, 20, 60, 0, 60], 200) + 0.01 * (np.arange(1200) % 2),
}


def logged(plant, u, step=0.1, noise=0.0, ceiling=np.inf):
    y = 20 + lfilter(*PLANTS[plant], u) + noise * np.random.default_rng(0).normal(size=len(u))
    return np.minimum(step * np.round(y / step), ceiling)


def limits(u, y):
    data = Dataset(u, y)
    levels = np.array(data.sensors[["floor", "ceiling"]].item())
    return (data.y_scale[0] + data.y_scale[1] * levels).tolist()


@pytest.mark.parametrize("plant", PLANTS)
@pytest.mark.parametrize("test", STEP_TESTS)
def test_a_step_test_that_settles_at_50_three_times_shows_no_limit(plant, test):
    u = STEP_TESTS[test]
    for step, noise in (0.1, 0), (0.1, 0.01), (0.1, 0.03), (0.5, 0.05), (1, 0), (1e-9, 0):
        assert limits(u, logged(plant, u, step, noise)) == [-np.inf, np.inf], (step, noise)


@pytest.mark.parametrize("plant", ["slow", "quick", "late", "second order"])
@pytest.mark.parametrize(("step", "noise"), [(0.1, 0), (0.1, 0.05), (1e-9, 0.05)])
def test_a_true_ceiling_or_floor_is_found(plant, step, noise):
    u = RandomSteps(0, 100, 1500, hold=(10, 60)).sample(np.random.default_rng(0))[:, 0]
    y = logged(plant, u, step, noise, ceiling=50)
    assert limits(u, y) == pytest.approx([-np.inf, 50])
    assert limits(u, -y) == pytest.approx([-50, np.inf])


def held_at_60(model):
    """Where GP-MPC leaves a plant whose sensor has no ceiling, and what it predicts there."""
    spec = model.loop_spec(u_range=(0, 100))
    env = from_function(lambda y, u: 6 + 0.7 * y + 0.15 * u, spec, x0=20, reference=Steps(60, 60))
    agent = gp_agents.GPMPC(spec, model=model, seed=0)
    return gp_agents.rollout(env, agent, 0).y[-1, 0], agent.decision.prediction[0, 0]


def test_mpc_goes_past_a_plateau():
    u = STEP_TESTS["from rest"]
    model = gp_agents.identify(u, logged("quick", u), y_lags=1, u_lags=0, delay=0)
    assert model.simulate(np.full(40, 80.0), [20.0])[-1] == pytest.approx(60, abs=0.5)
    assert held_at_60(model) == pytest.approx((60, 60), abs=0.3)


def test_a_reading_beyond_a_ceiling_disproves_it():
    u = RandomSteps(0, 100, 300, hold=(5, 20)).sample(np.random.default_rng(0))[:, 0]
    model = gp_agents.identify(u, logged("quick", u, ceiling=50), y_lags=1, u_lags=0, delay=0)
    assert held_at_60(model) == pytest.approx((60, 60), abs=0.3)
    assert model.predict(u, logged("quick", u))[0][1:].max() > 60
    # The model itself keeps the ceiling of the sensor that it was fitted on.
    assert model.simulate(np.full(40, 80.0), [20.0])[-1] == pytest.approx(50)
