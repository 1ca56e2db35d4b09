"""Measured disturbances in a log."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.signal import lfilter

import gp_agents
from gp_agents import PoorExperiment, identify, identify_arx, identify_ode, validate
from gp_agents.cli.fitting import fit
from gp_agents.identification.checks.experiment import check_experiment
from gp_agents.identification.dataset import Dataset
from gp_envs import LoopSpec

ROWS = 400


def lag(x, gain, samples, delay):
    pole = np.exp(-1 / samples)
    return gain * lfilter([0] * (1 + delay) + [1 - pole], [1, -pole], x - x[0])


def steps(seed, hold):
    return np.repeat(np.random.default_rng(seed).uniform(-1, 1, ROWS // hold), hold)


def output(u, d):
    noise = 0.01 * np.random.default_rng(0).standard_normal(ROWS)
    return lag(u, 2, 8, 5) + lag(d, -1, 3, 2) + noise


U, D = steps(1, 20), 20 + steps(2, 25)
Y = output(U, D)
RAMP = np.linspace(0, 1, ROWS)


@pytest.fixture(scope="module")
def model():
    return identify(U, Y, d=D, d_names=["feed"], y_lags=2, u_lags=1, delay=5)


def test_a_disturbance_has_its_own_gain_lag_and_dead_time(model):
    summary = model.summary(u=0.0, d=20.5)
    feed = summary["y", "feed"]
    assert (model.n_d, model.delay, model.delays) == (1, 5, (5, 2))
    assert feed.gain.value == pytest.approx(-1, abs=0.03)
    assert feed.time_constants[0].value == pytest.approx(3, rel=0.15)
    assert summary.u == pytest.approx([0, 20.5], abs=1e-3)
    assert "feed (disturbance) -> y" in summary.text()


def test_forecasts_take_d(model):
    u, d = steps(3, 20), 20 + steps(4, 40)
    u[:20], d[:40] = U[0], D[0]
    y = output(u, d)
    assert np.std(model.simulate(u, y[:10], d=d) - y) < 0.02
    assert np.nanstd(model.predict(u, y, d=d)[0] - y) < 0.02
    table = validate({"with": model, "without": identify_arx(U, Y)}, u, y, d=d).table()
    assert 10 * table.free_run[0] < table.free_run[1]


def test_the_spec_and_a_saved_model_keep_the_disturbance(model, tmp_path):
    model.save(tmp_path / "model.npz")
    spec = gp_agents.load(tmp_path / "model.npz").loop_spec((-2, 2), d_preview=4)
    assert (spec.n_u, spec.delay, spec.d_names, spec.d_preview) == (1, 5, ("feed",), 4)
    assert np.ravel(spec.d_range) == pytest.approx([D.min(), D.max()])


def test_a_mismatch_is_named(model):
    with pytest.raises(ValueError, match="disturbance 'feed', but d has 0 columns"):
        model.simulate(U, Y[:10])
    with pytest.raises(ValueError, match="'feed', but the spec measures 0"):
        model.check_fits(LoopSpec((-1, 1), (-1, 1)))
    with pytest.raises(ValueError, match="d and y must have as many rows"):
        identify(U, Y, d=D[1:])
    with pytest.raises(ValueError, match=r"disturbance 'd' is 20 in every row.*leave it out"):
        identify(U, Y, d=np.full(ROWS, 20))


@pytest.mark.parametrize(
    "d", [RAMP, np.sin(7 * RAMP), 1.0 * (RAMP > 0.5), np.column_stack([RAMP**2, 3 * RAMP**2])]
)
def test_a_dull_disturbance_does_not_spoil_a_sound_log(d):
    data = Dataset(U, output(U, d.reshape(ROWS, -1)[:, 0]), d=d)
    check_experiment(data)
    assert not (data.few_moves or data.closed_loop)


def test_pure_feedforward_is_refused():
    u = 0.5 * (D - 20)
    with pytest.raises(PoorExperiment, match="input 'u' and disturbance 'd' move together"):
        identify(u, output(u, D), d=D)


def test_runs_and_missed_readings():
    d = D.copy()
    d[110] = np.nan
    data = Dataset([U, U], [Y, Y], d=[d, D])
    assert data.notes == ["disturbance 'd' has no reading in row 110: interpolated"]
    assert np.isnan(data.u).sum() == 2


def test_equations_take_a_disturbance_by_name():
    def rates(x, u, feed, gain):
        return (gain * u + feed - x) / 4

    y = D[0] + 2 * U[0] + lag(2 * U + D, 1, 4, 0) + 0.01 * np.sin(np.arange(ROWS) ** 2)
    found = identify_ode(rates, U, y, d=D, d_names=["feed"], dt=1, parameters={"gain": 1}, gp=False)
    assert found.parameters.value["gain"] == pytest.approx(2, abs=0.01)


def test_the_command(tmp_path):
    log, out = tmp_path / "log.csv", tmp_path / "model.npz"
    pd.DataFrame({"feed": D, "T": Y, "power": U}).to_csv(log, index=False)
    options = f"--input power --output T --disturbance feed --y-lags 2 --u-lags 1 --out {out}"
    result = CliRunner().invoke(fit, [str(log), *options.split()], catch_exceptions=False)
    assert "feed (disturbance) -> T" in result.output
    assert gp_agents.load(out).d_names == ("feed",)
