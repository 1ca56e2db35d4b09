"""Adds a GP to the rates, and keeps it only if it predicts held-back rows better.

Each fold holds back a few long blocks of the log, through which the free run goes on unaided. The
errors there also say how far a free run on new data will miss.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from gp_agents.dynamics.sensor import LEAST_NOISE
from gp_agents.gp.families import squared_exponential, usual_length
from gp_agents.gp.sparse import SparseGP
from gp_agents.identification.fitting import Fit, FreeRun
from gp_agents.identification.grey_box.search import (
    ITERATIONS,
    ROUNDS,
    log_error,
    loss,
    through_pieces,
)
from gp_agents.identification.grey_box.states import acting_inputs, states_of
from gp_agents.identification.noise import BAND, COVERAGE
from gp_envs.checks import Array

_FOLDS, _BLOCKS_PER_FOLD = 3, 2
_OPENING, _OPENING_SHARE = (
    30,
    0.25,
)  # rows of a stretch that are never held back: they set its state
_SLOTS, _NOVELTY = 32, 1e-4  # enough for a smooth function of a few columns
_LENGTH = 0.7  # of the usual: what equations miss is seldom rough
_MEMORY = 50  # samples over which a push on a state is followed, to find its effect
# A faint GP is nearly linear, and so finds no use for itself. On short pieces it can start strong.
_BOLDNESS = 30.0**2
_WHITE = 0.07  # of successive errors' correlation: about the share that a smooth term could explain
_MARGIN = 0.1  # in the logarithm of a squared error: less is not worth the parameters' meaning


def with_curves(run: FreeRun) -> Fit:
    """The run's fit with a GP of zero mean, about large enough to explain its errors."""
    fit, states, inputs = run.fit, states_of(run), acting_inputs(run.rows)
    points = np.hstack([states, inputs])
    kernel = squared_exponential(np.full(points.shape[1], _LENGTH * usual_length(points.shape[1])))
    gp = SparseGP.spanning([kernel], points, _SLOTS, _NOVELTY)
    local = fit.dynamics.simulator(fit.weights).linearise(states, inputs)
    keeps = np.median(np.abs(local.by_state.diagonal(axis1=1, axis2=2)), axis=0)
    amplitudes = np.mean(run.errors() ** 2) * np.maximum(1 - keeps, 1 / _MEMORY) ** 2
    dynamics = replace(fit.dynamics, gp=gp, amplitudes=amplitudes + LEAST_NOISE**2)
    of_curves = dynamics.prior_variance[len(fit.weights) :]
    weights = np.append(fit.weights, np.zeros(len(of_curves)))
    return Fit(dynamics, weights, block_diag(fit.cov, np.diag(of_curves)), fit.variance)


def _folds(run: FreeRun) -> Array:
    """A row a fold: which rows it holds back."""
    count = len(run.rows)
    fold = np.arange(count) * _BLOCKS_PER_FOLD * _FOLDS // count % _FOLDS
    for stretch in run.stretches:
        opening = min(_OPENING, int(_OPENING_SHARE * (stretch.stop - stretch.start)))
        fold[stretch.start : stretch.start + opening] = -1
    return fold == np.arange(_FOLDS)[:, None]


def _fitted(fit: Fit, like: FreeRun, used: Array, by_pieces: bool = False) -> FreeRun:
    if by_pieces:
        rows = like.data.rows(like.rows.lags, like.rows.index[used])
        bold = replace(fit.dynamics, amplitudes=_BOLDNESS * fit.dynamics.amplitudes)
        fit = through_pieces(fit._replace(dynamics=bold), like.data, rows)[-1].fit
    run = FreeRun(fit, like.data, like.rows, used)
    run.solve(ROUNDS if fit.dynamics.gp.slots else 1, ITERATIONS)
    return run


def _miss(errors: Array) -> Array:
    """A deviation whose 95% band holds these errors."""
    band = np.quantile(np.abs(errors), COVERAGE, axis=0) / BAND
    return np.maximum(band, np.sqrt(np.mean(errors**2, axis=0)))


def _is_white(run: FreeRun) -> bool:
    """Whether the errors look like a sensor's noise: they have no memory, and are as small as a
    one-step model's."""
    errors = run.errors()
    memory = np.sum(errors[1:] * errors[:-1], axis=0) / (np.sum(errors**2, axis=0) + LEAST_NOISE)
    return loss(run) < np.log(run.fit.variance).mean() and bool(np.all(memory < _WHITE))


def judged(run: FreeRun, may_add: bool) -> tuple[Fit, Array]:
    """The run's fit, or one with a GP; and the deviation of its held-back errors."""
    folds = _folds(run)
    without = [_fitted(run.fit, run, ~held).errors()[held] for held in folds]
    plain = run.fit, _miss(np.vstack(without))
    if not may_add or _is_white(run):
        return plain
    start = with_curves(run)
    routes = {way: _fitted(start, run, run.rows.all, way) for way in (False, True)}
    by_pieces, curved = min(routes.items(), key=lambda route: loss(route[1]))
    if loss(curved) > loss(run) - _MARGIN:  # it does not even help on the rows that it fitted
        return plain
    helped = [_fitted(start, run, ~held, by_pieces).errors()[held] for held in folds]
    wins = sum(log_error(new) < log_error(old) for new, old in zip(helped, without, strict=True))
    gain = log_error(np.vstack(without)) - log_error(np.vstack(helped))
    return (curved.fit, _miss(np.vstack(helped))) if 2 * wins > _FOLDS and gain > _MARGIN else plain
