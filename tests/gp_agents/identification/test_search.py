"""Logs as plants make them, each from a plant whose answer is known."""

import numpy as np
import pytest
from scipy.signal import butter, lfilter

import gp_agents
from gp_agents import identify, identify_arx
from gp_agents.identification import forecasts
from gp_envs import ObservationBuilder, RandomSteps

pytestmark = pytest.mark.filterwarnings("ignore:.*resting rows")


def steps(count, seed, hold=(10, 40)):
    return RandomSteps(-1, 1, count, hold=hold).sample(np.random.default_rng(seed))[:, 0]


def noise(size, count, seed=0):
    return size * np.random.default_rng(100 + seed).standard_normal(count)


def lag(u, pole=0.9, gain=0.6, delay=0):
    return lfilter([0] * (1 + delay) + [gain * (1 - pole)], [1, -pole], u)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def step_error(model, plant, samples, column=0):
    """Of the response to a step of 0.5, as a share of the plant's greatest."""
    u = np.zeros((3 + samples, model.n_u))
    rest = model.simulate(u, np.zeros(3))
    u[3:, column] = 0.5
    true = plant(u[:, column])
    return np.abs(model.simulate(u, np.zeros(3)) - rest - true).max() / np.abs(true).max()


def under_pi(pole, push, gains, loads, seed):
    setpoints, sensor = steps(len(loads), seed, (30, 70)), noise(0.01, len(loads), seed)
    u, y, level, integral = np.zeros(len(loads)), np.zeros(len(loads)), 0.0, 0.0
    for k, load in enumerate(loads):
        y[k] = level + sensor[k]
        integral += gains[1] * (setpoints[k] - y[k])
        u[k] = gains[0] * (setpoints[k] - y[k]) + integral
        level = pole * level + push * (u[k] + load)
    return u, y


def sandwich(u):
    inner = lag(u, 0.6, 1.0)
    return lag(np.where(inner > 0.1, 0.1 + 0.25 * (inner - 0.1), inner), 0.8, 1.0)


@pytest.fixture(scope="module")
def hidden():
    u = steps(400, 0, (2, 12))
    return identify(u, sandwich(u) + noise(0.005, 400))


def test_a_curve_between_two_lags_is_found_and_holds_on_other_inputs(hidden):
    assert "state space" in hidden.method
    u = 0.8 * np.sin(0.002 * np.arange(300) ** 1.7)
    assert rms(hidden.simulate(u, sandwich(u)[:20]) - sandwich(u)) < 0.005


def test_the_free_run_band_holds(hidden):
    u = steps(3000, 1, (2, 12))
    y = sandwich(u) + noise(0.005, 3000, 1)
    mean, deviation = hidden.free_run(u, y[:30])
    assert 0.9 <= np.mean(np.abs(y - mean)[30:] < 1.96 * deviation[30:]) <= 0.99


def test_a_state_space_model_is_saved_whole_and_controls_its_plant(hidden, tmp_path):
    hidden.save(tmp_path / "model.npz")
    model, u = gp_agents.load(tmp_path / "model.npz"), steps(80, 2)
    np.testing.assert_array_equal(model.free_run(u, [0.0]), hidden.free_run(u, [0.0]))
    spec = model.loop_spec()
    agent, history, inputs = gp_agents.GPMPC(spec, model=model), ObservationBuilder(spec), []
    obs = history.reset(0.0, setpoint=0.25, applied=0.0)
    for _ in range(60):
        action = agent.act(obs)
        inputs.append(action[0])
        y = sandwich(np.append(inputs, 0.0))[-1]
        following = history.step(y, setpoint=0.25, applied=action)
        agent.observe(obs, action, 0.0, following)
        obs = following
    assert y == pytest.approx(0.25, abs=0.005)


def test_a_sensor_that_is_blind_to_direction():
    def plant(u):
        return np.abs(lfilter(np.append(0, butter(3, 0.12)[0]), butter(3, 0.12)[1], u))

    u, test = (np.repeat(np.random.default_rng(seed).choice([-1.0, 1], 90), 5) for seed in (3, 4))
    model = identify(u, plant(u) + noise(0.01, len(u)))
    assert rms(model.simulate(test, plant(test)[:40]) - plant(test)) < plant(test).std() / 2


@pytest.mark.parametrize("kind", ["trend", "walk"])
def test_a_trend_or_a_wandering_load_is_left_out_and_named(kind):
    u = steps(500, 5)
    load = np.linspace(0, 1, 500) if kind == "trend" else np.cumsum(noise(0.012, 500, 1))
    model = identify(u, lag(u) + load + noise(0.01, 500), y_lags=1, u_lags=0)
    assert step_error(model, lag, 100) < 0.08
    assert "trend or slow loads" in model.notes[0]


def test_a_loop_under_pi_control_with_set_point_moves():
    u, y = under_pi(0.9, 0.06, (3, 0.3), lfilter([0.08], [1, -0.98], noise(1, 500, 1)), 6)
    assert step_error(identify(u, y), lag, 100) < 0.1


def test_an_unstable_plant_logged_in_closed_loop():
    model = identify(*under_pi(1.05, 0.1, (3, 0.15), noise(0.05, 400, 1), 7))
    assert step_error(model, lambda u: lfilter([0, 0.1], [1, -1.05], u), 30) < 0.05


def test_each_input_gets_its_own_dead_time_however_long():
    u = np.column_stack([steps(900, seed, (20, 80)) for seed in (8, 9)])
    y = lag(u[:, 0], delay=150) + lag(u[:, 1], gain=-0.4, delay=4) + noise(0.01, 900)
    model = identify(u, y, y_lags=1, u_lags=0)
    assert model.delays == (150, 4)
    assert step_error(model, lambda u: lag(u, delay=150), 250) < 0.02


def test_a_given_delay_is_kept():
    u = steps(200, 0, (2, 12))
    model = identify(u, sandwich(u) + noise(0.005, 200), delay=2)
    assert {member.delay for member in model.members} == {2}


def test_a_thousand_samples_to_a_time_constant():
    u = steps(12_000, 10, (800, 2500))
    y = lag(u, 0.999) + noise(0.01, 12_000)
    assert step_error(identify(u, y, y_lags=1, u_lags=0), lambda u: lag(u, 0.999), 5000) < 0.01
    assert step_error(identify_arx(u, y), lambda u: lag(u, 0.999), 5000) > 0.05


def test_a_member_that_strays_does_not_take_the_average_along():
    def average(*levels):
        each = [(np.full((1, 1), level), np.zeros((1, 1))) for level in levels]
        return forecasts.averaged(each, [1] * len(levels), np.array([0.1]))[0].item()

    assert average(1.0, 1.1) == pytest.approx(1.05)
    assert average(1.0, 500.0) == pytest.approx(1.15)
    assert average(-500.0, 1.0, 1.1) == pytest.approx(0.9333, abs=1e-3)
