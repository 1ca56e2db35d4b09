"""A log may be a list of runs."""

import numpy as np
import pytest
from scipy.signal import lfilter

from gp_agents import identify_arx, validate
from gp_agents.identification.dataset import Dataset
from gp_agents.identification.rows import checked_log


def run(u, start=0.0):
    return lfilter([0, 0.2], [1, -0.9], u) + start * 0.9 ** np.arange(len(u))


def test_runs_of_any_length_give_the_plant():
    rng = np.random.default_rng(0)
    u = [rng.normal(size=rows) for rows in (40, 5, 90)]
    y = [run(inputs, start) for inputs, start in zip(u, (3, -2, 1), strict=True)]
    model = identify_arx(u, y, y_lags=1, u_lags=0, delay=0)
    assert model.function([[1, 0], [0, 1]])[0].ravel() == pytest.approx([0.9, 0.2], abs=1e-3)
    assert validate(model, u, y).table().free_run[0] < 1e-2


def test_a_list_of_rows_is_still_one_run():
    rows = np.arange(40.0).reshape(5, 8)
    for given in (rows.tolist(), list(rows), tuple(map(tuple, rows))):
        assert np.array_equal(checked_log(given, [1, 2, 3, 4, 5])[0], rows)


@pytest.mark.parametrize(
    ("u", "y", "message"),
    [
        ([np.ones(20)] * 2, np.ones(20), "lists of as many runs.*column_stack"),
        ([np.ones(20)] * 2, [np.ones(20)] * 3, "lists of as many runs"),
        ([np.ones(20)] * 2, [np.ones(20), np.ones(19)], "in run 1, .* 20 and 19"),
        ([np.ones(20), np.ones((20, 2))], [np.ones(20)] * 2, "in run 1, .* columns"),
    ],
)
def test_runs_that_do_not_match_are_refused(u, y, message):
    with pytest.raises(ValueError, match=message):
        checked_log(u, y)


@pytest.mark.parametrize("tests", [2, 7])
def test_each_step_test_starts_from_its_own_rest(tests):
    step, levels = 1.0 * (np.arange(80) >= 2), np.arange(tests)
    data = Dataset([level + 2 * step for level in levels], [2 * (i + run(step)) for i in levels])
    assert len(data.y) == len(data.logged[1]) + tests * (80 // 4 - 2)
    firsts = np.append(0, np.flatnonzero(np.isnan(data.y)) + 1)
    rests = data.y_scale[0] + data.y_scale[1] * data.y[firsts[:, None] + np.arange(20), 0]
    assert np.allclose(rests, 2 * levels[:, None])
    assert (
        f"before {tests} step tests, and {18 * tests} resting rows were invented" in data.notes[0]
    )
