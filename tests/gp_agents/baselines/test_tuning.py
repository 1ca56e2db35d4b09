"""`tune_pid`, against python-control and a PID that is written from the printed text."""

import re
import warnings
from functools import cache

import control
import numpy as np
import pytest
from click.testing import CliRunner

import gp_agents
from gp_agents import TunedPID, identify_arx, tune_pid
from gp_agents.baselines.coprime import Factors, factors, predictor_gain
from gp_agents.baselines.filtered_pid import Gains
from gp_agents.baselines.robust_design import FREQUENCIES
from gp_agents.baselines.tuning.figures import worst_ms
from gp_agents.cli import main
from gp_envs import LoopSpec, ObservationBuilder
from gp_envs.plants.transfer import Transfer

DT = 2.0
# Numerator, denominator, and dead time in samples.
PLANTS = {
    "lags": ([3], [600, 70, 1], 4),
    "cooler": ([-0.5], [30, 1], 2),
    "integrating": ([0.02], [1, 0], 3),
    "unstable": ([1], [60, -1], 1),
    "long delay": ([2], [6, 1], 60),
}


def sampled(name):
    numerator, denominator, delay = PLANTS[name]
    return control.tf(numerator, denominator).sample(DT) * control.tf(1, [1] + [0] * delay, DT)


def quietly(fit, *arguments, **options):
    with warnings.catch_warnings(action="ignore"):
        return fit(*arguments, **options)


@cache
def model_of(name):
    """From a log about 40 and 100, under enough feedback to hold the unstable plant."""
    rng, (_, denominator, delay) = np.random.default_rng(0), PLANTS[name]
    plant = control.ss(sampled(name))
    x, u, y = np.zeros(plant.nstates), np.repeat(rng.uniform(-10, 10, 40), 15), []
    for k in range(len(u)):
        y.append((plant.C @ x).item() + 0.003 * rng.standard_normal())
        u[k] -= 3 * y[-1] * (name == "unstable")
        x = plant.A @ x + plant.B[:, 0] * u[k]
    order = len(denominator) - 1
    lags = {"y_lags": order, "u_lags": order - 1, "delay": delay}
    model = quietly(identify_arx, 40 + u, 100 + np.array(y), **lags)
    return model.copied(dt=DT, u_names=("valve",), y_names=("T",))


@cache
def tuned(name):
    return tune_pid(model_of(name), u_range=(0, 100), y=100)


def printed(text):
    """Each setting by the name under which it is printed."""
    head = text.partition("The law")[0]
    return {name: float(value) for name, value in re.findall(r"(\w+) = (-?[\d.e+-]*\d)", head)}


def controller(numbers):
    z, dt = control.tf([1, 0], 1, DT), numbers["dt"]
    difference = (z - 1) / (z * dt)
    terms = 1 + 1 / (numbers["Ti"] * difference) + numbers["Td"] * difference
    return numbers["Kc"] * terms / (1 + numbers["Tf"] * difference)


def loop_response(numbers, plant):
    frequencies = np.geomspace(1e-4, np.pi, 3000) / DT
    z = np.exp(1j * frequencies * DT)
    return controller(numbers)(z) * plant(z), frequencies


@pytest.mark.parametrize("name", PLANTS)
def test_the_printed_settings_have_the_printed_margins_on_the_true_plant(name):
    tuning = tuned(name)
    numbers, margins = printed(tuning.text()), tuning.margins
    closed = control.feedback(control.ss(controller(numbers)) * control.ss(sampled(name)))
    assert np.abs(closed.poles()).max() < 1
    loop, frequencies = loop_response(numbers, sampled(name))
    assert np.abs(1 / (1 + loop)).max() == pytest.approx(margins.ms, abs=0.03)
    assert np.abs(loop / (1 + loop)).max() == pytest.approx(margins.mt, abs=0.03)
    assert 1.3 < margins.ms < 1.61 and margins.worst_ms < 1.85
    data = np.abs(loop), np.degrees(np.unwrap(np.angle(loop))), frequencies
    gains, phases, _, _, crossovers, _ = control.stability_margins(data, returnall=True)
    assert gains[gains > 1].min() == pytest.approx(margins.gain, rel=0.03)
    assert phases[0] == pytest.approx(margins.phase, abs=1)
    assert np.radians(phases[0]) / crossovers[0] == pytest.approx(margins.delay, rel=0.03)
    assert tuning.settings.action == ("direct" if name == "cooler" else "reverse")
    if name == "unstable":
        assert margins.low_gain == pytest.approx(gains[gains < 1].max(), rel=0.05)


@pytest.mark.parametrize("name", ["lags", "cooler", "integrating"])
def test_the_printed_law_gives_the_predicted_response_and_the_agent_runs_it(name, tmp_path):
    tuning, plant = tuned(name), control.ss(model_of(name).to_control(y=100))
    predicted, text = tuning.response, tuning.text()
    law = "\n".join(re.findall(r"^  ((?:PVf|I|OP) += .*)", text, re.M))
    plc = printed(text) | {"SP": predicted.setpoint, "PVf": tuning.y}
    plc["I"] = tuning.u - plc["Kp"] * (plc["b"] * tuning.y - tuning.y)
    tuning.agent().save(tmp_path / "pid.npz")
    agent = gp_agents.load(tmp_path / "pid.npz")
    history = ObservationBuilder(agent.spec)
    agent.reset(applied=tuning.u)
    at_rest = history.reset(tuning.y, tuning.y, tuning.u)
    obs, x = history.step(tuning.y, predicted.setpoint, tuning.u), np.zeros(plant.nstates)
    agent.observe(at_rest, tuning.u, 0.0, obs)
    for time, u, y in zip(predicted.time, predicted.u, predicted.y, strict=True):
        before = plc["I"]
        plc |= {"PV": tuning.y + (plant.C @ x).item(), "PVf_old": plc["PVf"], "I_old": before}
        exec(law, plc)
        rest = plc["OP"] - plc["I"]
        plc["I"] = np.clip(plc["I"], min(before, 0 - rest), max(before, 100 - rest))
        sent, action = np.clip(rest + plc["I"], 0, 100), agent.act(obs)
        assert (plc["PV"], sent, action[0]) == pytest.approx((y, u, u), abs=0.05)
        load = predicted.load * (time >= predicted.load_time)
        x = plant.A @ x + plant.B[:, 0] * (sent + load - tuning.u)
        obs, last = history.step(tuning.y + plant.C @ x, predicted.setpoint, action), obs
        agent.observe(last, action, 0.0, obs)

    first = predicted.time < predicted.load_time
    info = control.step_info(
        predicted.y[first] - tuning.y, predicted.time[first], yfinal=predicted.step,
        SettlingTimeThreshold=0.05, RiseTimeLimits=(0, 0.9),
    )  # fmt: skip
    assert 100 * predicted.overshoot == pytest.approx(info["Overshoot"], abs=1e-6)
    assert predicted.rise_time == info["RiseTime"]
    assert predicted.settling_time == info["SettlingTime"]


def test_stability_agrees_with_the_poles():
    rng, seen = np.random.default_rng(0), set()
    for denominator in (20, -1), (5, 1, 0), (9, -0.3, 1), (9, 0.5, 1), (1, 0, 0):
        path = Transfer((1.0,), denominator, 1.0).sampled(1.0)
        plants = Factors(*(part[None] for part in factors(path, predictor_gain(path), FREQUENCIES)))
        plant = control.tf(1, denominator).sample(1.0) * control.tf(1, [1, 0], 1.0)
        for _ in range(30):
            kp, ki, kd = 10 ** rng.uniform([-2, -3, -1], [1, -1, 1]) * rng.choice([1, 1, 1, -1])
            top = np.polyadd([kp + ki + kd, -kp - 2 * kd, kd], 0)
            poles = control.feedback(control.tf(top, [1, -1, 0], 1.0) * plant).poles()
            stable = np.abs(poles).max() < 1
            assert (worst_ms(Gains(kp, ki, kd, 0.0, 1.0), plants) < np.inf) == stable
            seen.add(stable)
    assert seen == {True, False}


def test_options_are_kept():
    model = model_of("lags")
    tuning = tune_pid(model, u_range=(0, 100), derivative=False, ms=1.3, weight=0, u=45)
    assert (tuning.settings.td, tuning.settings.weight, tuning.u) == (0, 0, pytest.approx(45))
    loop, _ = loop_response(printed(tuning.text()), sampled("lags"))
    assert np.abs(1 / (1 + loop)).max() == pytest.approx(1.3, abs=0.02)
    assert tuning.proportional_band(200) == pytest.approx(50 / tuning.settings.kc)
    assert tune_pid(model, u_range=(0, 100), input_noise=2e-5).margins.input_noise < 0.00201


def test_doubt_about_the_model_lowers_the_gains():
    model = model_of("cooler")
    rival = model.copied(weights=model.weights * [1 if w > 0.5 else 1.6 for w in model.weights])
    careful = tune_pid(model.copied(rivals=(rival,)), u_range=(0, 100))
    loop, _ = loop_response(printed(careful.text()), 1.6 * sampled("cooler"))
    assert np.abs(1 / (1 + loop)).max() < 1.87
    loop, _ = loop_response(printed(tuned("cooler").text()), 1.6 * sampled("cooler"))
    assert np.abs(1 / (1 + loop)).max() > 2


def test_doubt_that_the_log_rules_out_is_set_aside_with_a_note():
    model = model_of("cooler")
    runaway = model.copied(weights=model.weights * [1.3 if w > 0.5 else 1 for w in model.weights])
    wild = model.copied(cov=np.eye(len(model.weights)), rivals=(runaway,))
    tuning = tune_pid(wild, u_range=(0, 100), y=100)
    assert "scaled down" in tuning.notes[0] and "rival 1 runs away" in tuning.notes[1]
    assert tuning.settings.kc == pytest.approx(tuned("cooler").settings.kc, rel=0.15)
    with pytest.raises(ValueError, match="stable on every plant"):
        tune_pid(wild.copied(miss=np.array([5.0])), derivative=False)


def test_a_nonlinear_plant_gets_a_schedule():
    class Valve(gp_agents.PlainDynamics):
        def step(self, x, u, weights):
            return weights[0] * x + weights[1] * u**2

        def output(self, x):
            return x

        def start(self, y, u):
            return y

    rng = np.random.default_rng(0)
    u, y = np.repeat(rng.uniform(1, 4, 12), 12), [4.0]
    for value in u[:-1]:
        y.append(0.8 * y[-1] + 0.2 * value**2)
    y = y + 1e-3 * rng.standard_normal(len(u))
    model = quietly(gp_agents.fit_dynamics, Valve(weights=[0.7, 0.3], spread=0.2), u, y)
    tuning = tune_pid(model, u_range=(0, 5), derivative=False)
    assert len(tuning.schedule) == 5 and "Gain schedule" in tuning.text()
    assert [point.y for point in tuning.schedule] == pytest.approx(
        sorted(point.u**2 for point in tuning.schedule), rel=0.01
    )
    products = [point.settings.kc * point.u for point in tuning.schedule]
    assert products == pytest.approx([np.mean(products)] * 5, rel=0.15)


@cache
def two_by_two(disturbed):
    """Steady gains of [[2, 1], [1, 2]], whose relative gain is 4/3."""
    rng = np.random.default_rng(0)
    u, y = np.repeat(rng.uniform(-1, 1, (40, 2)), 8, axis=0), np.zeros((320, 2))
    for k in range(319):
        y[k + 1] = 0.9 * y[k] + 0.1 * np.array([[2, 1], [1, 2]]) @ u[k]
    y += 1e-3 * rng.standard_normal(y.shape)
    lags = {"y_lags": 1, "u_lags": 0, "delay": 0}
    if disturbed:
        return quietly(identify_arx, u[:, 0], y[:, 0], d=10 * u[:, 1], **lags)
    return quietly(identify_arx, u, y, **lags)


def test_one_pair_of_several_is_named_and_its_interaction_stated():
    model = two_by_two(False)
    with pytest.raises(ValueError, match="name the input"):
        tune_pid(model)
    tuning = tune_pid(model, input="u2", output=1, derivative=False)
    assert "relative gain is 1.33" in tuning.notes[0] and tuning.agent().spec.u_names == ("u2",)
    assert "choose another pair" in tune_pid(model, input=0, output=1, derivative=False).notes[0]


def test_a_measured_disturbance_gets_feedforward_and_is_no_input():
    model = two_by_two(True)
    tuning = tune_pid(model, derivative=False, u=0.1, d=2)
    assert tuning.feedforward == {"d": pytest.approx(-0.05, rel=0.01)}
    assert tuning.y == pytest.approx(0.4, abs=0.01) and tuning.agent().spec.n_d == 1
    with pytest.raises(ValueError, match="'d' is no input"):
        tune_pid(model, input="d")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ms": 1}, "above 1"),
        ({"weight": 2}, "from 0 to 1"),
        ({"input_noise": 0}, "input_noise"),
        ({"u_range": (60, 100)}, "outside u_range"),
        ({"u_range": (0, 1, 2)}, "low, high"),
        ({"output": "level"}, "the model has 'T'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        tune_pid(model_of("lags"), **options)


def test_an_ms_that_cannot_be_had_is_refused_and_so_are_bad_settings():
    with pytest.raises(ValueError, match="try an ms of"):
        tune_pid(model_of("unstable"), ms=1.02, derivative=False)
    with pytest.raises(ValueError, match="ti must"):
        TunedPID(LoopSpec((0, 1), (0, 1)), kc=1, ti=0)
    with pytest.raises(ValueError, match="logged at dt = 2"):
        tuned("lags").agent(LoopSpec((0, 1), (0, 1)))


def test_the_command(tmp_path):
    model, picture, out = (str(tmp_path / name) for name in ("model.npz", "pid.png", "pid.npz"))
    model_of("cooler").save(model)
    options = ["--u-range", "0", "100", "--at-output", "100", "--picture", picture, "--out", out]
    result = CliRunner().invoke(main, ["tune", model, *options])
    assert tuned("cooler").text() in result.output
    assert gp_agents.load(out).gains == tuned("cooler").agent().gains
    assert (tmp_path / "pid.png").read_bytes().startswith(b"\x89PNG")
    assert "--force" in CliRunner().invoke(main, ["tune", model, *options]).output
    assert "is the model" in CliRunner().invoke(main, ["tune", model, "--out", model]).output
    assert "need a model" in CliRunner().invoke(main, ["tune", out]).output
