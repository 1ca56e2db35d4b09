"""The bank's responses, filters and forecasts, against SciPy and dense linear algebra."""

import numpy as np
import pytest
from scipy.signal import lfilter

from gp_agents.estimation.bank import filters, judging, layout, outlook
from gp_agents.estimation.bank.estimator import ResponseBank
from gp_agents.estimation.bank.grid import grid_for
from gp_envs import LoopSpec

STARTS, TIMES = np.array([0, 1, 4]), np.array([0, 1, 2, 5, 9, 20])


def terms_of(grid, h, u, known_delay=0):
    """A row a sample: the terms after each row of inputs, from rest at zero."""
    pull, momentum = grid.poles[grid.pair[h]]
    through = ([pull], [1, pull - 1 - momentum, momentum])
    columns = []
    for values, delay in zip(u.T, grid.delays[:, h] + known_delay, strict=True):
        late = np.pad(values, (delay, 0))[: len(values)]
        x = lfilter(*through, late)
        w = lfilter(*through, x)
        differences = [np.diff(v, n, prepend=[0] * n) for v in (x, w) for n in (1, 2)]
        columns += [x, *differences, lfilter(*through, late**2), lfilter(*through, late**3)]
    return np.column_stack(columns)


def transition(grid, h, size):
    pull, momentum = grid.poles[grid.pair[h]]
    matrix = np.eye(size)
    matrix[1:3, :3] = [[pull, 1 - pull, momentum], [pull, -pull, momentum]]
    return matrix


def posterior(bank, h):
    size = bank._means.shape[1]
    places = [[layout.place(a, b) for a in range(size)] for b in range(size)]
    return bank._means[0, :, h].copy(), bank._covs[0, places, h]


def started(n_u, delay=0):
    bank = ResponseBank(LoopSpec(([-1] * n_u, [1] * n_u), (-1, 1), delay=delay))
    bank.rest_under(np.zeros(n_u), known=True)
    bank.take_up(np.zeros(1))
    return bank


def feed(bank, u, y):
    filters.predict(bank._filters, u, bank.expected)
    filters.correct(bank._filters, np.array([y]), True)


@pytest.mark.parametrize(("n_u", "h"), [(1, 20), (1, 200), (1, -10), (2, 400)])
def test_a_filter_is_the_dense_kalman_filter(n_u, h):
    rng, grid, bank = np.random.default_rng(0), grid_for(n_u), started(n_u)
    u = rng.uniform(-1, 1, (60, n_u))
    terms = terms_of(grid, h, u)
    y = terms @ (0.3 * np.sqrt(grid.prior[:, h])) + 0.001 * rng.standard_normal(60)
    mean, cov = posterior(bank, h)
    step = transition(grid, h, len(mean))
    drift = filters._DRIFT * np.diag([grid.prior[0, h], 0, 0, *grid.prior[:, h]])
    for k in range(60):
        row, noise = np.append([0, 1, 0], terms[k]), bank._ledgers[0, layout.NOISE, h]
        mean, cov = step @ mean, step @ cov @ step.T + drift
        gain = cov @ row / (row @ cov @ row + noise)
        mean, cov = mean + gain * (y[k] - row @ mean), cov - np.outer(gain, row @ cov)
        feed(bank, u[k], y[k])
    assert bank._ledgers[0, layout.UNREST, h] == 0
    np.testing.assert_allclose(posterior(bank, h)[0], mean, atol=1e-7)
    np.testing.assert_allclose(posterior(bank, h)[1], cov, atol=1e-7)


@pytest.mark.parametrize(("n_u", "delay"), [(1, 0), (1, 3), (2, 0)])
def test_a_forecast_has_the_moments_of_the_mixture(n_u, delay):
    rng, grid, bank = np.random.default_rng(1), grid_for(n_u), started(n_u, delay)
    past, plan = rng.uniform(-1, 1, (15, n_u)), rng.uniform(-1, 1, (len(STARTS), n_u))
    for u in past:
        feed(bank, u, 0.05 * rng.standard_normal())
    shares = {37: 0.25, 219: 0.75}
    bank._ledgers[0, layout.ODDS] = 0.0
    bank._ledgers[0, layout.ODDS, list(shares)] = list(shares.values())

    def factors(h, plan):
        """What multiplies the state in each output."""
        held = plan[np.searchsorted(STARTS, np.arange(30), side="right") - 1]
        terms = terms_of(grid, h, np.vstack([past, held]), delay)[len(past) + delay + TIMES]
        levels = [np.linalg.matrix_power(transition(grid, h, 3), t + 1)[1] for t in delay + TIMES]
        return np.hstack([levels, terms])

    first, second, noise = 0.0, 0.0, 0.0
    for h, share in shares.items():
        nudges = 1e-5 * np.eye(plan.size).reshape(-1, *plan.shape)
        slopes = [(factors(h, plan + nudge) - factors(h, plan - nudge)) / 2e-5 for nudge in nudges]
        rows, (mean, cov) = np.array([factors(h, plan), *slopes]), posterior(bank, h)
        first += share * rows @ mean
        second += share * np.einsum("rka,ab,qkb->rqk", rows, cov + np.outer(mean, mean), rows)
        noise += share * bank._ledgers[0, layout.NOISE, h]
    spread = second - first[:, None] * first
    spread[0, 0] += noise

    room = outlook.room_for(bank._spec, bank.delay, STARTS, TIMES, np.ones(len(TIMES)))
    y, slopes, doubt = bank.forecast(room, plan, len(TIMES), True)
    np.testing.assert_allclose(np.vstack([y.T, slopes[:, 0].T]), first, atol=1e-7)
    np.testing.assert_allclose(doubt[0], spread, atol=1e-7)


@pytest.mark.parametrize("noise", [0.003, 0.02])
def test_it_finds_the_delay_and_the_noise_through_a_load_step(noise):
    rng, bank = np.random.default_rng(2), started(1)
    u = np.repeat(rng.uniform(-0.5, 0.5, 20), 20)
    driven = np.pad(u, (13, 0))[:400] + 0.1 * (np.arange(400) > 200)
    y = lfilter([-0.3], [1, -0.8], driven) + noise * rng.standard_normal(400)
    for k in range(400):
        feed(bank, u[[k]], y[k])
    odds = bank._ledgers[0, layout.ODDS]
    assert odds.sum() == pytest.approx(1) and odds.min() > 0
    assert odds @ grid_for(1).delays[0] == pytest.approx(13, abs=1.1)
    assert odds @ bank._means[0, layout.WEIGHTS] == pytest.approx(-1.5, rel=0.05)
    assert noise**2 > judging.LEAST_NOISE and bank.noise**0.5 == pytest.approx(noise, rel=0.2)
