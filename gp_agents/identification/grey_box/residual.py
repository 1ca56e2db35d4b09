"""Tries a GP in the rates, and an observer of slow loads, and keeps what predicts held-back rows.

Each fold holds back some blocks of the log. Where a free run can be judged it goes through them
unaided, and a fit with loads is judged net of them. Otherwise prediction errors are compared. The
free runs through those blocks also say how far one on new data will miss.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from gp_agents.gp.families import squared_exponential, usual_length
from gp_agents.gp.sparse import SparseGP
from gp_agents.identification.corrected import CorrectedRun
from gp_agents.identification.fitting import Fit, FreeRun, bounded
from gp_agents.identification.grey_box.search import descended, solved
from gp_agents.identification.grey_box.states import linearised, points_of
from gp_agents.identification.noise import BAND, COVERAGE
from gp_agents.identification.search.folds import Folds
from gp_envs.checks import Array

_OPENING, _OPENING_SHARE = 30, 0.25  # a stretch's first rows set its state, so all folds fit them
_SLOTS, _NOVELTY = 32, 1e-4  # enough for a smooth function of a few columns
_LENGTH = 0.7  # of the usual: what equations miss is seldom rough
_MEMORY = 50  # samples over which a push on a state is followed, to find its effect
# A faint GP is nearly linear, and so finds no use for itself. So a bold one is tried too.
_BOLDNESS = 30.0**2
_WHITE = 0.07  # of successive errors' correlation: about the share that a smooth term could explain
# In the logarithm of a squared error. A GP that gains less is not worth the parameters' meaning,
# and loads are told a block's level by its neighbours.
_GP_PRICE, _LOAD_PRICE = 0.1, 0.15


class Choice(NamedTuple):
    """A run on all rows, the same kind of run with no GP, and the runs without each fold."""

    run: FreeRun
    plain: FreeRun
    folds: list[FreeRun]


def _with_curves(run: FreeRun, boldness: float = 1.0) -> Fit:
    """The plant's fit with a GP of zero mean, about large enough to explain the run's errors."""
    fit, points = run.model, np.hstack(points_of(run))
    kernel = squared_exponential(np.full(points.shape[1], _LENGTH * usual_length(points.shape[1])))
    gp = SparseGP.spanning([kernel], points, _SLOTS, _NOVELTY)
    keeps = np.median(np.abs(linearised(run).by_state.diagonal(axis1=1, axis2=2)), axis=0)
    amplitudes = boldness * run.power().mean() * np.maximum(1 - keeps, 1 / _MEMORY) ** 2
    dynamics = replace(fit.dynamics, gp=gp, amplitudes=amplitudes)
    of_curves = dynamics.prior_variance[len(fit.weights) :]
    weights = np.append(fit.weights, np.zeros(len(of_curves)))
    return Fit(dynamics, weights, block_diag(fit.cov, np.diag(of_curves)), fit.variance)


def _curved(plain: FreeRun, folds: list[Array]) -> list[Choice]:
    """The better fit from a faint GP and from a bold one, if it helps on the rows that it fits."""
    starts = [_with_curves(plain, boldness) for boldness in (1.0, _BOLDNESS)]
    tries = [(descended(start, plain), start) for start in starts]
    run, start = min(tries, key=lambda each: each[0].misfit())
    if run.misfit() > plain.misfit() - _GP_PRICE:
        return []
    return [Choice(run, plain, [descended(start, plain, used=used) for used in folds])]


def _openings(run: FreeRun) -> Array:
    lengths = [stretch.stop - stretch.start for stretch in run.stretches]
    return np.concatenate([np.arange(n) < min(_OPENING, _OPENING_SHARE * n) for n in lengths])


def _is_white(run: FreeRun) -> bool:
    """Whether it is a free run that leaves only a sensor's noise: errors that have no memory, and
    are as small as a one-step model's."""
    if isinstance(run, CorrectedRun) or run.misfit() >= np.log(run.fit.variance).mean():
        return False
    errors = run.errors()
    return bool(np.all(np.mean(errors[1:] * errors[:-1], axis=0) < _WHITE * run.power()))


def _miss(runs: list[FreeRun], folds: Folds) -> Array:
    """A deviation whose 95% band holds the errors of these free runs where they were held back."""
    free = [run.freed() if isinstance(run, CorrectedRun) else run for run in runs]
    errors = folds.gathered([bounded(run.errors()) for run in free])
    band = np.quantile(np.abs(errors), COVERAGE, axis=0) / BAND
    return np.maximum(band, np.sqrt(np.mean(errors**2, axis=0)))


def judged(plain: FreeRun, may_add: bool) -> tuple[Choice, Array]:
    """The best choice, and the deviation of its held-back free runs."""
    folds, free = Folds(plain.data, len(plain.rows)), not isinstance(plain, CorrectedRun)
    used = [rows | _openings(plain) for rows in folds.used]

    def score(choice: Choice) -> float:
        price = _GP_PRICE * (choice.run is not choice.plain)
        errors = [bounded(run.errors()) for run in choice.folds]
        if free and (observed := [run for run in choice.folds if isinstance(run, CorrectedRun)]):
            errors = [folds.without_loads(bounded(run.uncorrected_errors())) for run in observed]
            price += _LOAD_PRICE
        return float(2 * np.log(folds.sizes(folds.gathered(errors)).mean(axis=0)).mean()) + price

    def choices_from(run: FreeRun) -> list[Choice]:
        refits = [descended(run.model, run, used=rows, rounds=1) for rows in used]
        tries_gp = may_add and not _is_white(run)
        return [Choice(run, run, refits), *(_curved(run, used) if tries_gp else [])]

    choices = choices_from(plain)
    if free and not _is_white(min(choices, key=score).run):
        observed = CorrectedRun(plain.fit, plain.data, plain.rows, starts=plain.starts)
        choices += choices_from(solved(observed))
    best = min(choices, key=score)
    return best, _miss(best.folds, folds)
