"""`identify_ode` on logs that SciPy integrates, and its models in closed loop."""

import math

import numpy as np
import pytest
from scipy.integrate import odeint
from scipy.optimize import curve_fit
from scipy.signal import lfilter

import gp_agents
import gp_envs
from gp_agents import identify_ode
from gp_agents.identification.dataset import Dataset

TRUE = {"a": 0.1, "b": 0.12, "k": 0.08}


def tanks(x, u, a, b, k):
    return [a * math.sqrt(x[1]) - b * math.sqrt(x[0]), k * u - a * math.sqrt(x[1])]


def with_a_weak_pump(x, u):
    return tanks(x, u * (1.15 - 0.06 * u), **TRUE)


def logged(rates, x0, dt, span, seed, rows=500, noise=0.012):
    rng = np.random.default_rng(seed)
    u, x = np.repeat(rng.uniform(*span, rows // 20), 20), [np.array(x0, float)]
    for held in u[:-1]:
        x.append(odeint(lambda x, t, held=held: rates(x, held), x[-1], [0, dt])[-1])
    return u, np.array(x)[:, 0] + noise * rng.standard_normal(rows)


def rmse(model, u, y):
    return np.sqrt(np.mean((model.simulate(u, y[:50]) - y)[50:] ** 2))


@pytest.fixture(scope="module")
def mended():
    """A model whose equations lack the weak pump."""
    u, y = logged(with_a_weak_pump, [4, 5], 4, (1, 4), seed=0)
    return identify_ode(tanks, u, y, dt=4, x0=[5, 5], parameters=TRUE)


def test_right_equations_give_their_parameters_from_far_off_and_no_gp():
    def spring(x, u, k, c, gain, hardening, offset, mass):
        return x[1], (gain * u - k * x[0] - c * x[1] - hardening * x[0] ** 3 + offset) / mass

    true = {"k": 80, "c": 2, "gain": 0.06, "hardening": 4e7, "offset": -0.01, "mass": 2}
    guesses = {"k": 10, "c": 15, "gain": 0.3, "hardening": 5e6, "offset": 0, "mass": 2}
    u, y = logged(lambda x, u: spring(x, u, **true), [5e-4, 2e-3], 0.05, (-1, 1), 1, noise=5e-6)
    model = identify_ode(
        spring, u, y, dt=0.05, x0=[0, 0], parameters=guesses, fixed=["mass"], bounds={"c": (0, 20)}
    )
    table = model.parameters
    assert "GP" not in model.method and "hardening" in repr(model)
    assert list(table["status"]) == ["fitted"] * 5 + ["fixed"]
    assert np.allclose(table["value"], list(true.values()), rtol=0.02)
    assert np.allclose(model.x0, [5e-4, 2e-3], rtol=0.05)


def test_intervals_match_least_squares_and_show_what_the_log_cannot_tell():
    def response(u, rate, gain, start):
        pole = np.exp(-rate)
        return lfilter([0, gain / rate * (1 - pole)], [1, -pole], u) + start * pole ** np.arange(
            400
        )

    rng = np.random.default_rng(2)
    u = np.repeat(rng.uniform(0, 1, 20), 20)
    y = response(u, 0.1, 0.6, 2.0) + 0.05 * rng.standard_normal(400)
    best, cov = curve_fit(response, u, y, [0.1, 0.6, 2.0])
    with pytest.warns(UserWarning, match="does not determine valve, pipe"):
        table = identify_ode(
            lambda x, u, rate, valve, pipe: valve * pipe * u - rate * x,
            *(u, y),
            dt=1,
            parameters={"rate": 0.5, "valve": 1, "pipe": 3},
        ).parameters
    value, low, high, _ = table.loc["rate"]
    assert value == pytest.approx(best[0], rel=1e-3)
    assert (high - low) / 2 == pytest.approx(1.96 * cov[0, 0] ** 0.5, rel=0.35)
    assert list(table.loc["pipe"])[1:] == [0, np.inf, "undetermined"]
    assert table["value"]["valve"] * table["value"]["pipe"] == pytest.approx(best[1], rel=1e-3)


def test_a_gp_mends_wrong_equations_and_the_band_holds(mended):
    u, y = logged(with_a_weak_pump, [2, 3], 4, (1.2, 3.8), seed=3)
    assert "GP" in mended.method and rmse(mended, u, y) < 1.15 * 0.012
    mean, deviation = mended.free_run(u, y[:50])
    assert 0.9 <= np.mean(np.abs(mean - y)[50:] < 1.96 * deviation[50:]) < 1


@pytest.mark.parametrize("adapt", [False, True])
@pytest.mark.parametrize("controller", [gp_agents.GPMPC, gp_agents.GPIMC])
def test_controllers_leave_no_offset_on_a_plant_with_a_leak(mended, controller, adapt):
    spec = mended.loop_spec(u_range=(0, 5))
    plant = gp_envs.from_ode(
        lambda x, u: np.subtract(with_a_weak_pump(np.abs(x), u), [0.02, 0]),
        spec,
        x0=[4, 5],
        reference=gp_envs.Steps(3.0, hold=200),
    )
    y = gp_agents.rollout(plant, controller(spec, model=mended, adapt=adapt), seed=0).y
    assert abs(y[-30:].mean() - 3) < 0.015


def test_it_serves_as_a_plant_and_starts_a_dual_controller(mended):
    plant = mended.to_env(reference=gp_envs.Steps(3.0, hold=200))
    y = gp_agents.rollout(plant, gp_agents.GPMPC(plant, model=mended), seed=0).y
    assert abs(y[0, 0] - 4) < 0.1 and abs(y[-30:].mean() - 3) < 0.015
    spec = gp_envs.LoopSpec((1, 4), (1, 7), dt=4, y_lags=2, u_lags=1)
    informed, blank = gp_agents.BDRGP(spec, model=mended, seed=0), gp_agents.BDRGP(spec, seed=0)
    obs = gp_envs.ObservationBuilder(spec).reset(2.0, setpoint=6.0, applied=2.0)
    assert informed.act(obs)[0] > 3.9 and informed.act(obs)[0] != blank.act(obs)[0]


def test_saving_is_refused_and_writes_nothing(mended, tmp_path):
    for owner in mended, gp_agents.GPMPC(mended.loop_spec(), model=mended):
        with pytest.raises(TypeError, match="cannot save a model from identify_ode"):
            owner.save(tmp_path / "file.npz")
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("error")
def test_runs_of_a_gusty_upright_pendulum_under_pd_give_its_parameters_and_description():
    def pendulum(x, u, gravity, friction, motor):
        return x[1], gravity * math.sin(x[0]) - friction * x[1] + motor * u

    def run(rng):
        x, u, y = np.zeros(2), [], [0.0]
        for wanted in np.repeat(rng.uniform(-0.6, 0.6, 6), 50):
            y.append(x[0] + 0.002 * rng.standard_normal())
            u.append(15 * (wanted - y[-1]) - 50 * (y[-1] - y[-2]))
            torque = u[-1] + 0.5 * rng.standard_normal()
            x = odeint(lambda x, t, held: pendulum(x, held, *true), x, [0, 0.05], (torque,))[-1]
        return np.array(u), np.array(y[1:])

    true, rng = [9.8, 0.5, 2.0], np.random.default_rng(20)
    u, y = zip(run(rng), run(rng), strict=True)
    guesses = {"gravity": 3, "friction": 2, "motor": 0.5}
    model = identify_ode(pendulum, u, y, dt=0.05, x0=[0, 0], parameters=guesses)
    value, low, high, _ = (column for _, column in model.parameters.items())
    assert "GP" not in model.method and np.all((low < true) & (true < high))
    assert np.allclose(value[["gravity", "motor"]], [9.8, 2.0], rtol=0.03)
    poles = np.exp(0.05 * np.roots([1, 0.5, -9.8]))
    assert np.allclose(np.sort(model.to_control(y=0).poles()), np.sort(poles), rtol=0.01)
    assert "unstable" in str(model.summary())
    fresh_u, fresh_y = run(rng)
    mean, deviation = model.predict(fresh_u, fresh_y)
    assert 0.9 < np.mean(np.abs(mean - fresh_y)[10:] < 1.96 * deviation[10:]) < 0.995


def test_a_slow_load_is_found_and_spares_the_parameters():
    rng, pole = np.random.default_rng(6), math.exp(-0.1)
    u = np.repeat(rng.uniform(-1, 1, 30), 20)
    load = lfilter([0.02], [1, -0.995], rng.standard_normal(600))
    y = lfilter([0, 6 * (1 - pole)], [1, -pole], u + load) + 0.02 * rng.standard_normal(600)
    model = identify_ode(lambda x, u, a, b: b * u - a * x, u, y, dt=1, parameters={"a": 1, "b": 1})
    assert "slow loads" in model.method and "GP" not in model.method
    assert np.allclose(model.parameters["value"], [0.1, 0.6], rtol=0.04)


def test_a_step_test_gets_no_invented_rest():
    u = np.repeat([0.0, 1.0], [5, 95])
    y = lfilter([0, 0.2], [1, -0.9], u)
    assert len(Dataset(u, y).y) > len(y)
    data = Dataset(u, y, invents_rest=False)
    assert len(data.y) == len(y) and not data.notes


@pytest.mark.filterwarnings("error")
def test_an_unstable_plant_behind_an_output_function_and_a_delay():
    rng, x, u, y = np.random.default_rng(4), 0.0, [0.0], []
    for wanted in np.repeat(rng.uniform(-1, 1, 15), 20):
        y.append(math.exp(x / 2) + 1e-3 * rng.standard_normal())
        u.append(0.8 * (wanted - 2 * math.log(y[-1])))
        x = math.exp(0.1) * x + 0.4 * math.expm1(0.1) / 0.1 * u[-2]
    model = identify_ode(
        lambda x, u, a, b: a * x + b * u,
        *(u[1:], y),
        dt=1,
        x0=0,
        output=lambda x: np.exp(x / 2),
        parameters={"a": 0.5, "b": 0.1},
        delay=1,
        gp=False,
    )
    assert np.allclose(model.parameters["value"], [0.1, 0.4], rtol=0.02)


def test_inputs_that_move_together_will_do_but_pure_feedback_is_refused():
    def fit(u, y):
        rates = lambda x, u, a, b: b * np.mean(u) - a * x  # noqa: E731
        return identify_ode(rates, u, y, dt=1, parameters={"a": 0.5, "b": 0.1}, gp=False)

    rng = np.random.default_rng(5)
    noise, u = rng.standard_normal(300), np.repeat(rng.uniform(-1, 1, 30), 10)
    pole = math.exp(-0.2)
    with pytest.warns(UserWarning, match="only the equations"):
        model = fit(np.c_[u, u], lfilter([0, 2 * (1 - pole)], [1, -pole], u) + 0.01 * noise)
    assert np.allclose(model.parameters["value"], [0.2, 0.4], rtol=0.01)
    y = lfilter([1], [1, 2 * (1 - pole) - pole], noise)
    with pytest.raises(gp_agents.PoorExperiment):
        fit(-y, y)


def test_equations_that_cannot_follow_the_log_are_refused():
    u, y = logged(with_a_weak_pump, [4, 5], 4, (1, 4), seed=0, rows=40)
    with pytest.raises(ValueError, match="far from the log"):
        identify_ode(lambda x, u, **p: 9 + p["k"] * u, u, y, dt=4, parameters={"k": 1})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x0": [5]}, "rates fails at x0"),
        ({"x0": [5, 5, 5]}, "rates must give 3 values"),
        ({"x0": [5, -1]}, "math domain error"),
        ({"x0": [5, np.nan]}, "x0 must be finite"),
        ({"x0": None, "output": sum}, "give x0"),
        ({"output": lambda x: x}, "output must give 1 values"),
        ({"parameters": {"a": 1, "b": 1}}, "missing 1 required"),
        ({"parameters": TRUE | {"a": "big"}}, "'a' needs a finite number"),
        ({"bounds": {"z": (0, 1)}}, r"bounds names \['z'\]"),
        ({"bounds": {"a": (1, 2)}}, "strictly between"),
        ({"bounds": {"a": 1}}, r"must be \(low, high\)"),
        ({"fixed": list(TRUE)}, "at least one to fit"),
        ({"delay": [1, 2]}, "delay must be one number or 1"),
        ({"dt": None}, "dt must be"),
    ],
)
def test_bad_arguments_are_named(options, message):
    u, y = logged(with_a_weak_pump, [4, 5], 4, (1, 4), seed=0, rows=100)
    with pytest.raises(ValueError, match=message):
        identify_ode(tanks, u, y, **{"dt": 4, "x0": [5, 5], "parameters": TRUE} | options)
