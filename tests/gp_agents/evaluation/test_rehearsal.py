"""`rehearse` fails the loops that theory or the true plant fails, and passes sound ones."""

import pickle
import warnings
from dataclasses import replace
from functools import cache

import control
import numpy as np
import pytest

import gp_envs
from gp_agents import GPMPC, Agent, TunedPID, identify_arx, rehearse, rollout
from gp_agents.evaluation.rehearsal.plants import Case, StandIn, cases
from gp_agents.evaluation.rehearsal.scenario import Scenario
from gp_agents.identification.describing.operating import operating_point

HEATER = control.tf(0.6, [600, 70, 1])
ONLY_THE_MODEL = {"gain_error": 0, "delay_error": 0, "draws": 0}


def fitted(u, y, **options):
    with warnings.catch_warnings(action="ignore"):
        return identify_arx(u, y, **options)


@cache
def heater():
    """With 6 samples of dead time, about an input of 40 and an output of 70."""
    rng = np.random.default_rng(0)
    u = np.repeat(rng.uniform(-20, 20, 20), 30)
    y = control.forced_response(HEATER.sample(3.0), inputs=np.append(np.zeros(6), u[:-6])).outputs
    y = 70 + y + 0.02 * rng.standard_normal(len(u))
    return fitted(40 + u, y, y_lags=2, u_lags=1, delay=6).copied(dt=3.0)


@cache
def first_order(pole, y_lags=1, disturbed=False):
    """y+ = pole y + 0.1 (u + d), logged under feedback."""
    rng = np.random.default_rng(0)
    u, d = np.repeat(rng.uniform(-1, 1, (2, 30)), 10, axis=1) * [[1], [disturbed]]
    y = np.zeros(301)
    for k in range(300):
        u[k] -= y[k]
        y[k + 1] = pole * y[k] + 0.1 * (u[k] + d[k])
    y = y[:-1] + 0.002 * rng.standard_normal(300)
    return fitted(u, y, d=d if disturbed else None, y_lags=y_lags, u_lags=y_lags - 1, delay=0)


def pid(kc, ti=70.0, u_range=(0, 100)):
    return TunedPID(heater().loop_spec(u_range), kc=kc, ti=ti)


def stepped(model, case, steps, size=1.0):
    rest = operating_point(model)[0]
    plant, (middle, half) = StandIn(model, case, rest), model.u_scale
    start = model.y_scale[0] + model.y_scale[1] * rest.y
    return np.array([plant.step(middle + half * rest.u + size) - start for _ in range(steps)])[:, 0]


def test_it_fails_an_mpc_that_is_calm_on_its_model_and_cycles_on_the_true_plant():
    model = heater()
    spec = model.loop_spec((0, 100))
    shifted = replace(spec, u_range=(-40, 60), y_range=np.subtract(spec.y_range, 70))
    late = replace(shifted, delay=0, noise_std=0.02)
    plant = gp_envs.from_control(HEATER, late, delay=8, reference=np.full(300, 3.0))
    agent = GPMPC(spec, model=model, adapt=False, move_weight=0.1)
    history = gp_envs.ObservationBuilder(spec)
    found = rehearse(agent, draws=1)
    assert (found.runs[0].verdict, found.verdict, bool(found)) == ("passes", "cycles", False)
    assert "At worst it cycles" in str(found)

    obs, inputs = history.reset(70 + plant.reset(seed=0)[0][0], 73, 40), []
    for _ in range(299):
        inputs.append(agent.act(obs))
        obs, last = history.step(70 + plant.step(inputs[-1] - 40)[0][0], 73, inputs[-1]), obs
        agent.observe(last, inputs[-1], 0.0, obs)
    assert np.std(inputs[150:]) > 20


def test_it_passes_a_sound_design_repeats_and_leaves_the_agent_alone():
    agent = pid(1.5)
    rollout(heater().to_env(agent.spec, reference=np.full(5, 70.0)), agent, seed=0)
    before = pickle.dumps(agent)
    found = rehearse(agent, heater())
    assert found.passed and len(found.runs) == 9 and pickle.dumps(agent) == before
    assert found.table().equals(rehearse(agent, heater()).table())
    assert len(found.plot().axes) == 2


def test_a_pid_fails_where_its_gain_margin_runs_out():
    z = control.tf([1, 0], 1, 3.0)
    loop = (1 + 3 / 70 * z / (z - 1)) * HEATER.sample(3.0) / z**6
    limit = control.stability_margins(control.frd(loop, np.linspace(0.01, 0.2, 200)))[0]
    found = rehearse(pid(0.7 * limit), heater(), gain_error=0.5, delay_error=0, draws=0)
    assert dict(zip(found.table().plant, found.table().verdict, strict=True)) == {
        "the model": "passes",
        "more gain": "cycles",
        "less gain": "passes",
    }


def test_each_other_verdict():
    def verdict(agent, model=None, **options):
        return rehearse(agent, model or heater(), **ONLY_THE_MODEL, **options).worst

    class Broken(Agent):
        def _decide(self):
            raise RuntimeError("no input")

    assert verdict(pid(0.2, ti=5000)).verdict == "does not settle"
    assert "at its limit" in verdict(pid(1.5), setpoints=150).detail
    assert verdict(pid(2.5, ti=40), setpoints=79, y_limits=(None, 80)).verdict == "breaks a limit"
    assert verdict(pid(1.0), setpoints=79, y_limits=(None, 85)).verdict == "passes"
    assert verdict(Broken(heater().loop_spec())).detail == "RuntimeError: no input"
    runaway = first_order(1.05)
    weak, firm = (TunedPID(runaway.loop_spec((-3, 3)), kc=kc, ti=15) for kc in (0.3, 3))
    assert verdict(weak, runaway).verdict == "diverges"
    assert rehearse(weak, runaway).plot().axes[0].get_ylim()[1] < 10
    assert rehearse(firm, runaway).passed


def test_gain_and_delay_are_wrong_about_the_operating_point():
    model = heater()
    own = stepped(model, Case("", model), 60)
    assert own[-1] == pytest.approx(control.step_response(HEATER, [0, 162]).outputs[-1], rel=0.02)
    assert stepped(model, Case("", model, 2.0, 3.0), 63)[3:] == pytest.approx(2 * own, abs=1e-5)
    halfway = (own[:-1] + own[1:]) / 2
    assert stepped(model, Case("", model, delay=-0.5), 59) == pytest.approx(halfway, abs=1e-5)
    for case in cases(model, 0.5, np.array([2.0]), 3, seed=0):
        assert stepped(model, case, 30, size=0.0) == pytest.approx(0, abs=1e-3)


def test_draws_spread_as_the_models_band_does_though_its_poles_cancel():
    model = first_order(0.9, y_lags=3)
    draws = cases(model, 0, np.zeros(1), 100, seed=0)[1:]
    responses = np.array([stepped(model, case, 30) for case in draws])
    band = model.step_response(size=1.0, steps=30)
    deviation = (band.high - band.low)[1:, 0, 0] / 3.92
    assert responses.std(axis=0) == pytest.approx(deviation, rel=0.3)


def test_the_sensor_is_as_noisy_as_the_logged_one():
    model, limits = heater(), np.array([[-np.inf], [np.inf]])
    found = Scenario.at(model, model.loop_spec(), limits, None, None).sensor_noise()
    assert found == pytest.approx(0.02, rel=0.15) and model.noise_std > 0.035


def test_a_rival_can_fail_it():
    model = first_order(0.9)
    rival = model.copied(weights=model.weights * [1 if w > 0.5 else 5 for w in model.weights])
    agent = TunedPID(model.loop_spec((-3, 3)), kc=5, ti=10)
    found = rehearse(agent, model.copied(rivals=(rival,)), **ONLY_THE_MODEL)
    assert [run.verdict for run in found.runs] == ["passes", "cycles"]


def test_a_measured_disturbance_moves_and_the_agent_is_told():
    seen = []

    class Watching(TunedPID):
        def act(self, obs):
            seen.append(obs[-1])
            return super().act(obs)

    model = first_order(0.9, disturbed=True)
    found = rehearse(Watching(model.loop_spec((-3, 3)), kc=2, ti=10), model, **ONLY_THE_MODEL)
    u = found.runs[0].u[:, 0]
    assert found.passed and seen[-1] - seen[0] > 0.1
    held = u.reshape(4, -1)[:, -20:].mean(axis=1)
    assert held[3] - held[2] == pytest.approx(seen[0] - seen[-1], abs=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": None}, "give the plant's model"),
        ({"setpoints": [70, np.nan]}, "setpoints must be finite"),
        ({"gain_error": -1}, "gain_error"),
        ({"delay_error": 1e9}, "delay_error"),
        ({"y": 75, "y_limits": (None, 72)}, "outside y_limits"),
        ({"u": 120}, "outside u_range"),
        ({"hold": 1}, "hold"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        rehearse(pid(1.0), **{"model": heater()} | options)
