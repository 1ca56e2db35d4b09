import numpy as np
import pytest
from scipy import stats

from gp_agents.evaluation import statistics


@pytest.mark.parametrize(("seeds", "spread"), [(1, 0.0), (3, 1.0), (5, 1.0), (10, 0.5)])
@pytest.mark.parametrize("statistic", [statistics.mean, statistics.interquartile_mean])
def test_intervals_cover_the_truth(seeds, spread, statistic):
    rng, groups, covered = np.random.default_rng(0), np.arange(60) % seeds, []
    for _ in range(200):
        values = spread * rng.standard_normal(seeds)[groups] + rng.standard_normal(60)
        _, low, high = statistics.interval(values, groups, statistic)
        covered.append(low <= 0 <= high)
    assert 0.91 <= np.mean(covered) <= 0.995


def test_the_interval_of_independent_runs_is_students():
    values = np.random.default_rng(0).standard_normal(100)
    expected = stats.t.interval(0.95, 99, values.mean(), stats.sem(values))
    np.testing.assert_allclose(statistics.interval(values)[1:], expected, atol=0.02)


def test_the_interquartile_mean_matches_scipy():
    values = np.random.default_rng(0).exponential(size=37)
    assert statistics.interquartile_mean(values) == pytest.approx(stats.trim_mean(values, 0.25))


def test_failures_are_not_dropped():
    values = [1.0] * 19 + [np.inf]
    assert statistics.interval(values)[0] == np.inf
    assert statistics.interval(values, None, statistics.interquartile_mean)[0] == 1
    np.testing.assert_array_equal(statistics.wins([1, np.inf, np.inf], [2, 3, np.inf]), [1, 0, 0.5])
