"""Compares candidate models on free runs over rows that they did not fit."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gp_agents.models import arx, equation, evidence, forms
from gp_agents.models.equation import Form, Lags
from gp_agents.models.fitting import FreeRun, fit_one_step
from gp_agents.models.log import Log
from gp_agents.models.noise import filtered
from gp_agents.models.record import Record
from gp_envs.checks import Array

_FOLDS = 3
_SLOTS = 48
_ITERATIONS = 12
_SHORT, _LONG = 0.45, 2.5  # length scales with one regressor; they grow with the root of the count
_BROAD_SIZE = 4.0  # half-ranges by which the broad kernel's prior may move a free run
# A candidate must cut the squared error by this much for each regressor, a delay, and nonlinearity.
_REGRESSOR_PRICE, _NONLINEAR_PRICE = 0.02, 0.03
_DOUBT = 0.7  # on a log of a few steps, ARX stands unless its squared error is halved
_FLATTERY = 0.25
_FEEDBACK_SHARE = 0.8  # weight of the one-step error, for a model that runs under feedback
_SMOOTHING = (0.03, 1.0, 0.0)  # process noise, sensor noise and drift of the filtered lags


class Candidate(NamedTuple):
    """A way to fit. A free-run fit starts from the one-step fit, or else from a linear free run."""

    lags: Lags
    form: Form
    variance: Array
    free_run: bool = False
    from_linear: bool = False

    @property
    def slots(self) -> int:
        return self.form.centres.shape[1]

    def fit(self, record: Record, used: Any, bounds: Array) -> FreeRun:
        form = forms.linear_form(record) if self.from_linear else self.form
        starts = [record]
        if self.free_run and not form.centres.size:
            # Sensor noise biases a one-step fit. A linear model holds for smoothed rows too.
            starts += [record.smoothed(used, pole) for pole in (0.7, 0.95)]
        runs = [
            FreeRun(fit_one_step(form, s, used, self.variance), record, used, bounds)
            for s in starts
        ]
        run = (
            min(
                runs, key=lambda run: np.log(np.mean(run.errors()[used] ** 2, axis=0) + 1e-12).sum()
            )
            if runs[1:]
            else runs[0]
        )
        if self.from_linear:
            run.solve(2, _ITERATIONS)
            run.add_features(self.form)
        if self.free_run:
            run.solve(3 if self.slots else 2, _ITERATIONS)
        return run

    def describe(self) -> str:
        kind = f"GP on {self.slots} basis points" if self.slots else "linear"
        return f"{kind}, fitted on {'free-run' if self.free_run else 'one-step'} error"


class _Score(NamedTuple):
    """Logarithms of held-out mean squared errors, averaged over outputs, plus the prices.

    `one_step` starts from measured lags, and `filtered` from smoothed or simulated ones.
    """

    free_run: float
    one_step: float
    filtered: float
    candidate: Candidate


def _folds(rows: int, sparse: bool) -> Any:
    """A row a fold: which rows it holds out.

    A log of a few steps cannot spare a whole transient, so it gives up scattered rows, and its end.
    """
    index = np.arange(rows)
    if sparse:
        return np.array([index % 3 == 2, index > 0.75 * rows])
    return index * 3 * _FOLDS // rows % _FOLDS == np.arange(_FOLDS)[:, None]


def _score(candidate: Candidate, record: Record, bounds: Array, folds: Any) -> _Score:
    parts = []
    for held in folds:
        run = candidate.fit(record, ~held, bounds)
        one_step = record.y - equation.means(*run.fit[:2], record.x)
        smoothed = filtered(run.fit, record, bounds, _SMOOTHING)[0]
        parts.append(np.array([run.errors(), one_step, smoothed])[:, held])
    errors = np.concatenate(parts, axis=1)
    scores = np.log(np.mean(np.clip(errors, -4, 4) ** 2, axis=1) + 1e-10).mean(axis=1)
    scores += _REGRESSOR_PRICE * (record.x.shape[1] + (candidate.lags.delay > 0))
    scores += _NONLINEAR_PRICE * (candidate.slots > 0)
    return _Score(scores[0], scores[1], min(scores[0], scores[2]), candidate)


def most_trials(structures: int) -> int:
    return 3 * structures + 7


def select(
    records: dict[Lags, Record], log: Log, feedback: bool, tick: Callable[[], Any]
) -> Candidate:
    """The best way to fit, given the same rows under each choice of lags.

    The last choice is the ARX baseline's. `tick` counts trials.
    """
    scores: list[_Score] = []
    bounds, folds = log.bounds, _folds(len(next(iter(records.values())).x), log.few_moves)

    def loss(score: _Score) -> float:
        # If filtering the lags clearly hurts, the noise is in the process and blurs free runs.
        driven = min(s.one_step for s in scores) + 0.5 < min(s.filtered for s in scores)
        share = _FEEDBACK_SHARE * (feedback and driven)
        return (1 - share) * score.free_run + share * score.one_step

    def trials(candidates: list[Candidate]) -> list[Candidate]:
        for candidate in candidates:
            scores.append(_score(candidate, records[candidate.lags], bounds, folds))
            tick()
        ranked = sorted(scores[-len(candidates) :], key=loss)
        return [score.candidate for score in ranked]

    linear = trials(
        [
            Candidate(lags, forms.linear_form(r), arx.residual_variance(r))
            for lags, r in records.items()
        ]
    )
    if log.few_moves and log.y.shape[1] > 1:
        # Outputs that move together leave a higher order free to fit the steps and nothing else.
        linear = [candidate for candidate in linear if candidate.lags.y_lags == 1] or linear
    linear = trials([candidate._replace(free_run=True) for candidate in linear])
    if log.few_moves:  # too few to show a nonlinearity
        best, baseline = min(scores, key=loss), scores[len(records) - 1]
        return (best if loss(best) < loss(baseline) - _DOUBT else baseline).candidate
    learnt = trials([_learnt(candidate, records[candidate.lags]) for candidate in linear])
    # Free-run GPs are the costly ones, so only the leading structures get them.
    trials([candidate._replace(free_run=True) for candidate in learnt[:2]])
    trials([_broad(candidate, records[candidate.lags], bounds, _SHORT) for candidate in linear[:4]])
    lags = min(scores, key=loss).candidate.lags
    smooth = _broad(next(c for c in linear if c.lags == lags), records[lags], bounds, _LONG)
    trials([_refined(smooth, records[lags], bounds)])
    best, refined = min(scores, key=loss), scores[-1]
    # Held-out rows lie among fitted ones, which flatters a kernel that is rougher than need be.
    if best.candidate.slots and best.candidate.free_run and loss(refined) < loss(best) + _FLATTERY:
        best = refined
    spread = np.log(records[best.candidate.lags].y.var(axis=0) + 1e-10).mean()
    if best.free_run > spread + np.log(0.5):  # no model free-runs an unstable plant
        best = min(scores, key=lambda score: score.one_step)
    return best.candidate


def _placed(form: Form, record: Record) -> Form:
    return forms.placed(form, record.x, min(_SLOTS, max(16, 2 * _SLOTS // len(form.rates))), 1e-6)


def _learnt(linear: Candidate, record: Record) -> Candidate:
    form = linear.form._replace(mixing=forms.differencing(record, linear.lags))
    form, noise = forms.learnt_kernels(form, record, linear.variance)
    return Candidate(linear.lags, _placed(form, record), noise)


def _broad(linear: Candidate, record: Record, bounds: Array, length: float) -> Candidate:
    """A kernel that owes nothing to one-step likelihood, which noise can mislead."""
    gain = linear.fit(record, np.ones(len(record.x), dtype=bool), bounds).offset_gain()
    form = linear.form._replace(
        mixing=forms.differencing(record, linear.lags),
        rates=np.full_like(linear.form.rates, 1 / (record.x.shape[1] * length**2)),
        amplitudes=(_BROAD_SIZE / gain) ** 2,
    )
    return linear._replace(form=_placed(form, record), from_linear=True)


def _refined(broad: Candidate, record: Record, bounds: Array) -> Candidate:
    run = broad.fit(record, np.ones(len(record.x), dtype=bool), bounds)
    rates, amplitudes = evidence.free_run_kernels(run, record)
    form = broad.form._replace(rates=np.ascontiguousarray(rates), amplitudes=amplitudes)
    return broad._replace(form=_placed(form, record))
