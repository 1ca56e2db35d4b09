from dataclasses import replace
from pathlib import Path

import control
import numpy as np
import pytest
from scipy.signal import cont2discrete, lfilter

import gp_agents
from gp_agents import identify_arx
from gp_agents.dynamics.interface import Lags

RNG = np.random.default_rng(0)
U = RNG.uniform(-1, 1, (400, 2))
DT = 0.5
OLD = Path(__file__).parents[2] / "formats" / "v1"


def sampled(numerator, denominator, u):
    b, a, _ = cont2discrete((numerator, denominator), DT)
    return lfilter(b.ravel(), a, u)


def exact(numerator, denominator, delay=0, extra_lags=0, u=U[:, 0]):
    """The model of a transfer function, from a log in units far from the scaled ones."""
    y = 300 + sampled(numerator, denominator, np.append(np.zeros(delay), 10 * u)[: len(u)])
    order = len(denominator) - 1 + extra_lags
    model = identify_arx(50 + 10 * u, y, y_lags=order, u_lags=order - 1, delay=delay)
    return replace(model, dt=DT)


def values(estimates):
    return [estimate.value for estimate in estimates]


@pytest.mark.parametrize("extra_lags", [0, 3])
def test_lags_gain_and_dead_time_whatever_poles_cancel(extra_lags):
    summary = exact([-3], np.polymul([10, 1], [3, 1]), 6, extra_lags).summary()
    channel = summary[0, 0]
    assert (summary.kind, summary.stability, summary.nonlinearity) == ("linear", "stable", 1)
    assert values(channel.time_constants) == pytest.approx([10, 3], rel=0.01)
    assert channel.gain.value == pytest.approx(-3, rel=0.01)
    assert channel.gain.high - channel.gain.low < 0.03
    assert channel.dead_time.value == pytest.approx(3, abs=0.05)
    assert not channel.inverse_response and not channel.resonances


def test_a_resonance_and_an_inverse_response():
    (resonance,) = exact([1], [4, 2 * 0.1 * 2, 1]).summary()[0, 0].resonances
    assert values(resonance) == pytest.approx([4 * np.pi, 0.1], rel=0.01)
    summary = exact([-4, 1], np.polymul([5, 1], [2, 1])).summary()
    assert summary[0, 0].inverse_response and "wrong way" in str(summary)


def test_an_integrator_has_a_slope_and_no_gain():
    channel = exact([0.2], [2, 1, 0], delay=2).summary()[0, 0]
    assert channel.stability == "integrating" and channel.gain is None
    assert channel.slope.value == pytest.approx(0.2, rel=0.01)
    assert values(channel.time_constants) == pytest.approx([2], rel=0.02)


def test_a_slow_plant_is_no_integrator():
    channel = exact([2], [500, 1], u=np.repeat(U[:8, 0], 1000)).summary()[0, 0]
    assert values([channel.gain, *channel.time_constants]) == pytest.approx([2, 500], rel=0.01)


def test_an_unstable_plant_has_a_steady_state_all_the_same():
    u, y = np.zeros((2, 400))
    for k in range(399):
        u[k] = U[k, 0] - 3 * y[k]
        y[k + 1] = 1.05 * y[k] + 0.1 * u[k]
    summary = identify_arx(u, y, y_lags=1, u_lags=0, delay=0).summary(y=0.2)
    assert summary.stability == "unstable" and summary.u == pytest.approx([-0.1], rel=1e-3)
    assert values(summary[0, 0].time_constants) == pytest.approx([-1 / np.log(1.05)], rel=0.01)
    assert "samples" in str(summary)


@pytest.fixture(scope="module")
def staggered():
    """A lag from the first input, and an integrator from the second, which comes later."""
    y = np.column_stack([sampled([2], [4, 1], U[:, 0]), sampled([0.3], [1, 0], U[:, 1])])
    model = identify_arx(U, y, y_lags=1, u_lags=0, delay=0)
    dynamics = model.dynamics.changed(lags=Lags.with_delays(1, 0, [1, 5]))
    names = {"u_names": ("FIC.OP", "steam"), "y_names": ("T\x1b[2J", "level")}
    return replace(model, dynamics=dynamics, dt=DT, **names)


def test_each_pair_has_its_own_character_and_dead_time(staggered):
    summary = staggered.summary()
    lag, ramp = summary[0, "FIC.OP"], summary["level", "steam"]
    assert (lag.stability, ramp.stability) == ("stable", "integrating")
    found = values([lag.gain, lag.dead_time, ramp.slope, ramp.dead_time])
    assert found == pytest.approx([2, 0.5, 0.3, 2.5], rel=0.01)
    assert not summary[0, 1].responds and not summary[1, 0].responds
    assert "\x1b" not in str(summary)
    with pytest.raises(KeyError, match="the output, then the input"):
        summary["steam", "level"]


def test_python_control_and_the_step_response_agree_with_the_plant(staggered):
    system, step = staggered.to_control(), staggered.step_response(size=[1, -2], steps=30)
    assert system.dt == DT and system.input_labels == ["FIC_OP", "steam"]
    expected = np.zeros((31, 2, 2))
    expected[:, 0, 0] = 2 * -np.expm1(-np.maximum(step.time - 0.5, 0) / 4)
    expected[:, 1, 1] = 0.3 * np.maximum(step.time - 2.5, 0)
    theirs = control.step_response(system, step.time).outputs.transpose(2, 0, 1)
    np.testing.assert_allclose(theirs, expected, atol=1e-3)
    np.testing.assert_allclose(step.change, expected * [1, -2], atol=1e-3)


def test_one_range_serves_every_input(staggered):
    assert staggered.loop_spec(u_range=(0, 100)).u_range == ((0, 0), (100, 100))
    assert staggered.loop_spec(u_range=(0, [1, 2])).u_range == ((0, 0), (1, 2))
    with pytest.raises(ValueError, match="u_range"):
        staggered.loop_spec(u_range=(0, [1, 2, 3]))


def noisy(gain, seed=0):
    noise = np.random.default_rng(seed).standard_normal(400)
    y = lfilter([1], [1, -0.8], np.append(0, 0.2 * gain * U[:-1, 0]) + 0.02 * noise)
    return y, identify_arx(U[:, 0], y, y_lags=1, u_lags=0, delay=0)


def test_intervals_are_those_of_least_squares():
    y, model = noisy(2)
    design = np.column_stack([y[:-1], U[:-1, 0], np.ones(399)])
    (a, b, _), (squares,), *_ = np.linalg.lstsq(design, y[1:])
    slopes = np.array([b / (1 - a) ** 2, 1 / (1 - a), 0])
    reach = 1.96 * np.sqrt(slopes @ np.linalg.solve(design.T @ design, slopes) * squares / 396)
    gain, step = model.summary()[0, 0].gain, model.step_response(size=1.0, steps=100)
    assert gain == pytest.approx(b / (1 - a) + np.array([0, -reach, reach]), abs=0.2 * reach)
    assert (step.low[-1, 0, 0], step.high[-1, 0, 0]) == pytest.approx(gain[1:], abs=0.01 * reach)
    assert model.summary()[0, 0].gain == gain


def test_rivals_widen_the_intervals_by_their_shares():
    model, rival = noisy(2)[1], noisy(3)[1]
    for share, high in (0.5, 3), (0.005, 2):
        summary = replace(model, rivals=(replace(rival, share=share),), notes=("hm",)).summary()
        assert summary[0, 0].gain == pytest.approx([2, 2, high], rel=0.05)
    assert "Note: hm" in str(summary)


class Tank(gp_agents.PlainDynamics):
    def step(self, x, u, weights):
        return x + weights[0] * u - weights[1] * np.sqrt(np.abs(x))

    def output(self, x):
        return x

    def start(self, y, u):
        return y


def test_a_tank_follows_its_closed_form():
    u, level = np.repeat([1.0, 2.0, 1.0], 40), [1.0]
    for flow in u[:-1]:
        level.append(level[-1] + 0.4 * flow - 0.4 * np.sqrt(level[-1]))
    model = gp_agents.fit_dynamics(Tank([0.3, 0.3], 0.2), u, level)
    summary = model.summary(u=1.5)  # at rest y = u², so the gain is 2u
    assert summary.kind == "nonlinear" and summary.y == pytest.approx([2.25], rel=0.01)
    assert summary[0, 0].gain.value == pytest.approx(3, rel=0.01)
    assert summary[0, 0].gain_range == pytest.approx((2, 4), rel=0.05)
    assert summary.nonlinearity == pytest.approx(2, rel=0.1)
    assert control.dcgain(model.to_control(y=1.44)) == pytest.approx(2.4, rel=0.01)
    with pytest.raises(ValueError, match=r"no steady state.*the nearest has"):
        model.summary(u=1.0, y=4.0)


def test_the_reduction_runs_away_no_faster_than_the_model():
    model = gp_agents.load(OLD / "more" / "model-lags.npz")
    growth = np.log(np.abs(model.to_control().poles()).max())
    assert all(-1 / lag.value < 1.5 * growth for lag in model.summary()[0, 0].time_constants)


def test_a_gp_in_format_1_and_a_dead_output():
    model = gp_agents.load(OLD / "model.npz")
    summary, step = model.summary(), model.step_response(size=1e-3)
    assert summary.kind == "GP"
    assert summary[0, 0].gain.value == pytest.approx(step.change[-1, 0, 0] / 1e-3, rel=0.02)
    dead = identify_arx(U[:, 0], np.full(400, 3.0)).summary()
    assert not dead[0, 0].responds and "no effect" in str(dead)


@pytest.mark.parametrize("seed", range(3))
def test_a_runaway_beside_a_slow_lag_is_no_integrator(seed):
    """(s + 0.04) / ((s - 0.06)(s + 0.01)), under a proportional controller."""
    (b,), a, _ = cont2discrete(([0.04, 0.0016], np.poly([0.06, -0.01])), 1.0)
    rng, (u, y, x) = np.random.default_rng(seed), np.zeros((3, 600))
    setpoints = np.repeat(rng.uniform(-3, 3, 12), 50)
    for k in range(2, 600):
        x[k] = b[1] * u[k - 1] + b[2] * u[k - 2] - a[1] * x[k - 1] - a[2] * x[k - 2]
        y[k] = x[k] + 0.05 * rng.standard_normal()
        u[k] = 8 * (setpoints[k] - y[k])
    channel = identify_arx(u, y, y_lags=8, u_lags=7, delay=0).summary()[0, 0]
    (runaway,) = (lag for lag in channel.time_constants if lag.value < 0)
    assert channel.stability == "unstable" and channel.integrators == 0
    assert runaway.value == pytest.approx(-1 / 0.06, rel=0.25)


def test_the_text_shows_an_operating_point_far_from_zero():
    model = identify_arx(U[:, 0], 101_325 + sampled([20], [4, 1], U[:, 0]))
    assert "y = 101327\n" in str(model.summary(u=0.1))
