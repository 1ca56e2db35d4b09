import numpy as np
import pytest
from scipy.signal import lfilter

from gp_agents import gp
from gp_agents.dynamics.interface import Lags
from gp_agents.identification import lagged_models
from gp_agents.identification.dataset import Dataset
from gp_agents.identification.fitting import FreeRun
from gp_agents.identification.search.candidates import linear_fit
from gp_agents.identification.search.evidence import FreeRunEvidence


def two_scales(lengths):
    return gp.matern(lengths, nu=1.5) + gp.squared_exponential(3 * lengths).fixed("lengths")


@pytest.mark.parametrize(
    ("outputs", "lags", "kernel"),
    [(1, Lags(2, 1, 0), "squared_exponential"), (2, Lags(1, 0, 1), two_scales)],
)
def test_the_gradient_matches_finite_differences(outputs, lags, kernel):
    rng = np.random.default_rng(0)
    u = np.repeat(rng.uniform(-1, 1, 30), 3)
    y = np.column_stack([np.tanh(lfilter([0, 0.6], [1, -pole], u)) for pole in (0.7, 0.3)])
    y = y[:, :outputs] + 0.02 * rng.standard_normal((len(u), outputs))
    y[40] = np.nan
    data = Dataset(u, y)
    rows = data.rows(lags)
    linear = linear_fit(data, rows)
    model = lagged_models.with_likeliest_kernels(linear.dynamics, rows, kernel, linear.variance)
    run = FreeRun(lagged_models.fit_one_step(model[0], rows, rows.all, model[1]), data, rows)
    run.solve(2, 5)
    evidence = FreeRunEvidence(run)
    pulls, nudges = 0.5 * rng.standard_normal(evidence.size), 1e-4 * np.eye(evidence.size)
    changes = [evidence.cost(pulls + step)[0] - evidence.cost(pulls - step)[0] for step in nudges]
    np.testing.assert_allclose(evidence.cost(pulls)[1], np.array(changes) / 2e-4, atol=1e-4)
