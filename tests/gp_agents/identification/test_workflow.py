from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from scipy.signal import lfilter

from gp_agents import identify_arx, validate
from gp_agents.evaluation import tables
from gp_agents.identification import workflow
from gp_agents.identification.describing.picture import correlation
from gp_agents.logs.log import PlantLog

QUICK = {"y_lags": 1, "u_lags": 0, "delay": 0}
U, NOISE = np.random.default_rng(0).standard_normal((2, 800))
Y = lfilter([0, 1], [1, -0.7], U) + 0.02 * NOISE


def log(u, y, dt=1.0):
    return PlantLog(u[:, None], y[:, None], dt, ("$u^",), ("$\\y$",))


@pytest.fixture
def fit(monkeypatch):
    """The workflow round a quick fit, whose model of all the rows `spoil` may change."""

    def run(u, y, spoil=lambda model: model, **lags):
        def identify(some_u, some_y, *, dt, progress, u_names, y_names, d_names, **lags):
            model = replace(identify_arx(some_u, some_y, **lags), u_names=u_names, y_names=y_names)
            return spoil(model) if len(some_y) == len(y) else model

        monkeypatch.setattr(workflow, "identify", identify)
        checked = workflow.fit_and_validate([log(u, y)], **QUICK | lags)
        return checked, " ".join(checked.findings)

    return run


@pytest.mark.parametrize(("factor", "kept"), [(1, "all rows"), (1.1, "first 3/4"), (2, "3/4")])
def test_the_first_figures_are_those_of_the_model_that_is_kept(fit, factor, kept):
    checked, findings = fit(U, Y, lambda model: replace(model, weights=factor * model.weights))
    first = checked.validation.table().iloc[0]
    assert first.model.startswith("linear") and first.model.endswith(kept)
    assert ("did worse" in findings) == (factor > 1)
    errors = (checked.model.simulate(U, Y[:600]) - Y)[600:]
    assert first.free_run == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-3)
    assert first.free_run < 0.03


def test_a_model_of_noise_is_called_useless(fit):
    assert "explains nearly nothing" in fit(U, NOISE)[1]
    assert "explains" not in fit(U, Y)[1]


@pytest.mark.parametrize(("row", "said"), [(100, "test little"), (700, "NOT VALIDATED")])
def test_a_single_step_gives_a_model_and_no_false_comfort(fit, row, said):
    u = 1.0 * (np.arange(800) >= row)
    checked, findings = fit(u, lfilter([0, 0.2], [1, -0.9], u) + 0.001 * NOISE)
    assert said in findings and "nearly nothing" not in findings
    assert checked.summary[0, 0].gain.value == pytest.approx(2, rel=0.02)


def test_a_long_dead_time_costs_no_held_back_rows(fit):
    checked, _ = fit(U, np.append(np.zeros(150), Y[:-150]), delay=150)
    assert checked.validation.scored.sum() == 200
    assert checked.validation.table().free_run.max() < 0.03


def test_an_integrator_gets_no_free_run_figure(fit):
    checked, findings = fit(U, lfilter([0, 1], [1, -1], U + 0.1 * NOISE))
    assert set(tables.validation(checked.validation.table())["free-run RMSE"]) == {"(integrating)"}
    assert "drifts off even if it is right" in findings and "nearly nothing" not in findings


def test_a_rivals_history_counts_and_the_free_run_band_is_scored():
    model, late = (identify_arx(U, Y, **QUICK | {"delay": delay}) for delay in (0, 70))
    assert validate(replace(model, rivals=(late,)), U, Y).scored.argmax() == 71
    mean, std = model.free_run(U, Y[:50])
    inside = np.abs(mean - Y)[50:] <= 1.96 * std[50:]
    assert validate(model, U, Y).table().free_run_coverage[0] == pytest.approx(inside.mean())


def test_logs_must_share_a_sample_time():
    with pytest.raises(ValueError, match="dt = 1, but another 2"):
        workflow.fit_and_validate([log(U, Y), log(U, Y, dt=2.0)])


def test_the_picture_finds_a_missed_lag_and_keeps_names_as_text(fit):
    assert correlation(np.roll(U, 7) + NOISE, U, 20).argmax() == 7
    figure = fit(U, Y)[0].validation.plot()
    figure.savefig(BytesIO(), format="png", dpi=20)
    titles = " ".join(axes.get_title() for axes in figure.axes)
    for panel in "free run", "step response", "static curve", "autocorrelation", "trained region":
        assert panel in titles
