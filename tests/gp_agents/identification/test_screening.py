"""Error codes and spikes are taken out of a log, and true data are left as they are."""

import numpy as np
import pytest
from scipy.signal import lfilter, max_len_seq

from gp_agents import identify_arx
from gp_agents.identification.checks.screening import screened
from gp_agents.identification.dataset import Dataset

ROWS = 600
SLOW, QUICK = ([0, 0.025], [1, -0.95]), ([0, 0, 0, 0.45], [1, -0.1])
RESONANT = [0, 0.5], [1, 1.2, 0.9]


def steps(seed=0):
    return np.repeat(np.random.default_rng(seed).uniform(20, 100, ROWS // 30), 30)


def response(u, plant=SLOW, noise=0.05):
    return 40 + lfilter(*plant, u - u[0]) + noise * np.random.default_rng(1).normal(size=len(u))


def pulses(*rows):
    return 50.0 * np.isin(np.arange(ROWS), rows)


def repaired(u, y):
    u, y, notes = screened(u[:, None], y[:, None], ["valve"], ["level"])
    return u[:, 0], y[:, 0], notes


@pytest.mark.parametrize("code", [-999, -127, 32767, 0, 85])
@pytest.mark.parametrize("rows", [[100], [100, 260, 410], [200, 201, 202], range(5, 595, 13)])
def test_codes_in_an_output_are_interpolated(code, rows):
    u, rows = steps(), list(rows)
    y = response(u)
    y[rows] = code
    new_u, new_y, (note,) = repaired(u, y)
    assert np.flatnonzero(new_y != y).tolist() == rows and np.array_equal(new_u, u)
    assert np.abs(new_y - response(u, noise=0)).max() < 1
    assert note.startswith(f"output 'level' reads {code} in row") and str(rows[0]) in note


@pytest.mark.parametrize("code", [-999, 32767, 0])
@pytest.mark.parametrize("in_output_too", [False, True])
def test_codes_in_an_input_are_held(code, in_output_too):
    u, y, rows = steps(), response(steps()), [100, 260, 261, 410]
    u[rows] = code
    y[rows] = code if in_output_too else y[rows]
    new_u, new_y, notes = repaired(u, y)
    assert np.array_equal(new_u, steps()) and np.abs(new_y - response(steps())).max() < 1
    assert f"input 'valve' reads {code} in rows 100, 260 to 261, 410" in notes[-1]


def test_spikes_inside_the_outputs_range_are_found():
    u, y = steps(), response(steps())
    y[[77, 315, 502]] += [4, -6, 9]
    assert np.flatnonzero(repaired(u, y)[1] != y).tolist() == [77, 315, 502]


@pytest.mark.parametrize("column", [0, 1])
@pytest.mark.parametrize("rows", [range(305, 325), [0], [ROWS - 1]])
def test_a_long_run_of_codes_or_one_at_an_end_becomes_a_gap(column, rows):
    log = [steps(), response(steps())]
    log[column][list(rows)] = -999
    *new, notes = repaired(*log)
    assert np.flatnonzero(np.isnan(new[column])).tolist() == list(rows)
    assert np.array_equal(new[1 - column], log[1 - column]) and "left out" in notes[0]


def test_missing_readings_are_filled_but_not_a_break_or_a_long_gap():
    u, y = steps(), response(steps())
    y[[50, 120, 121, 300, 301, *range(400, 410)]] = u[300] = np.nan
    _, new_y, notes = repaired(u, y)
    assert np.flatnonzero(np.isnan(new_y)).tolist() == [300, 301, *range(400, 410)]
    assert new_y[50] == pytest.approx(response(u, noise=0)[50], abs=0.15)
    assert notes == ["output 'level' has no reading in rows 50, 120 to 121: interpolated"]


def test_a_quick_plant_is_interpolated_by_its_dynamics():
    u = np.random.default_rng(0).normal(size=ROWS)
    y = response(u, RESONANT, noise=0)
    y[[50, 120, 121]] = np.nan
    assert repaired(u, y)[1] == pytest.approx(response(u, RESONANT, noise=0), abs=1e-6)


TRUE_INPUTS = {
    "steps": steps(),
    "one step": 50.0 * (np.arange(ROWS) >= 3),
    "one pulse": pulses(100),
    "pulses on steps": steps() + 4 * pulses(100, 222, 431),
    "switched on late": np.where(np.arange(ROWS) < 60, 0, 500 + steps()),
    "prbs": 50.0 * np.resize(max_len_seq(8)[0], ROWS),
    "white": np.random.default_rng(2).normal(50, 20, ROWS),
}


@pytest.mark.parametrize("name", TRUE_INPUTS)
@pytest.mark.parametrize("plant", [SLOW, QUICK, RESONANT])
@pytest.mark.parametrize("noise", [0, 0.05])
def test_true_data_are_left_alone(name, plant, noise):
    assert repaired(TRUE_INPUTS[name], response(TRUE_INPUTS[name], plant, noise))[2] == []


def test_saturation_rectification_and_process_noise_are_left_alone():
    rng = np.random.default_rng(3)
    white, noise = rng.normal(size=(2, ROWS))
    assert repaired(steps(), np.clip(response(steps(), QUICK), 30, 35))[2] == []
    assert repaired(white, np.maximum(np.roll(white, 1) - 1.3, 0) + 0.01 * noise)[2] == []
    assert repaired(white, lfilter([1], [1, -0.3], np.roll(white, 1) + 3 * noise))[2] == []


def test_the_gain_is_right_in_spite_of_a_code_and_the_caller_is_told_once():
    u, y = steps(), response(steps(), noise=0.002)
    y[100] = -999
    with pytest.warns(UserWarning, match="reads -999 in row 100") as caught:
        model = identify_arx(u, y)
    low, high = (model.simulate(np.full(300, level), [40.0])[-1] for level in (40, 60))
    assert (high - low) / 20 == pytest.approx(0.025 / 0.05, rel=0.02)
    assert [warning.filename for warning in caught] == [__file__]
    assert model.notes == (str(caught[0].message),) and y[100] == -999


def test_a_trusted_log_is_taken_as_it_is():
    u, y = steps(), response(steps())
    y[100], y[200] = -999, np.nan
    data = Dataset(u, y, trusted=True)
    assert data.y[100, 0] == pytest.approx(-1) and np.isnan(data.y[200]) and data.notes == []


def test_spikes_inside_an_inputs_range_are_found_between_any_steps():
    u, rows = steps(), list(range(45, ROWS - 30, 60))
    y = response(u)
    u[rows] += np.where(u[rows] > 60, -40, 40)
    assert np.array_equal(repaired(u, y)[0], steps())
