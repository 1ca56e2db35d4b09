"""Tries lagged models: linear ones under every choice of lags, then GPs under the leading ones."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np

from gp_agents.dynamics.interface import Lags
from gp_agents.dynamics.lagged import LaggedGP
from gp_agents.gp.families import KernelChoice, usual_length
from gp_agents.identification import arx, lagged_models
from gp_agents.identification.corrected import CorrectedRun
from gp_agents.identification.dataset import Dataset
from gp_agents.identification.fitting import ITERATIONS, Fit, FreeRun
from gp_agents.identification.rows import Rows
from gp_agents.identification.search import evidence
from gp_agents.identification.search.selection import Selection
from gp_agents.identification.search.trials import Trial
from gp_envs.checks import Array

_LINEAR_ROUNDS, _CURVED_ROUNDS = 2, 3  # a curve's amplitude must settle too
_BROAD_SIZE = 4.0  # half-ranges by which a broad kernel's prior may move a free run
_GREATEST_GAIN = 1e4  # of an offset, for a run that is unstable
_LEADERS = 2  # the choices of lags that get each kind of free-run GP; more never won
_SHORT, _LONG = 0.45, 2.5  # lengths of broad kernels: one to fit with, one to learn a kernel from


def linear_fit(data: Dataset, rows: Rows) -> Fit:
    """ARX: least squares on one-step error."""
    model = lagged_models.linear_model(rows.lags, *data.scales, data.nominal)
    return lagged_models.fit_one_step(model, rows, rows.all, arx.residual_variance(rows))


def likeliest_fit(linear: Fit, rows: Rows, kernel: KernelChoice) -> Fit:
    """The GP of greatest one-step likelihood."""
    model, noise = lagged_models.with_likeliest_kernels(
        linear.dynamics, rows, kernel, linear.variance
    )
    return lagged_models.fit_one_step(model, rows, rows.all, noise)


def best_guess(kind: type[FreeRun], plain: FreeRun, pole: float) -> FreeRun:
    """A run to descend from: of plain least squares, or of those smoothed with this pole."""
    smoothed = arx.smoothed_weights(plain.rows, plain.used, pole)
    guesses = plain.fit, plain.fit._replace(weights=smoothed)
    return min((kind(fit, plain.data, plain.rows, plain.used) for fit in guesses), key=kind.misfit)


class LaggedSearch:
    """It adds its trials to `selection`.

    Args:
        pole: Of the smoothing under which least squares gives a good first guess.
        observers: Whether to fit by prediction error too.
    """

    def __init__(
        self,
        data: Dataset,
        selection: Selection,
        kernel: KernelChoice,
        pole: float,
        observers: bool,
    ) -> None:
        self._data, self._selection, self._kernel = data, selection, kernel
        self._pole, self._observers = pole, observers
        self._plain: dict[Lags, tuple[Fit, Rows]] = {}
        self.free: dict[Lags, Trial] = {}
        self.corrected: dict[Lags, Trial] = {}

    def _by_one_step(self, fit: Fit, rows: Rows) -> Trial:
        """Fit this model again in each fold."""
        runs = []
        for used in self._selection.folds.used:
            own = lagged_models.fit_one_step(fit.dynamics, rows, used, fit.variance)
            runs.append(FreeRun(own, self._data, rows, used))
        return self._selection.add(Trial(runs, "one-step"))

    def _solved(self, runs: Iterable[FreeRun]) -> Trial:
        solved = list(map(_solved, runs))
        corrected = isinstance(solved[0], CorrectedRun)
        return self._selection.add(Trial(solved, "prediction" if corrected else "free-run"))

    def try_linear(self, rows: Rows) -> None:
        self._plain[rows.lags] = linear_fit(self._data, rows), rows
        plain = self._by_one_step(*self._plain[rows.lags]).runs
        self.free[rows.lags] = self._solved(best_guess(FreeRun, run, self._pole) for run in plain)
        if self._observers:
            runs = (best_guess(CorrectedRun, run, self._pole) for run in plain)
            self.corrected[rows.lags] = self._solved(runs)

    def _leading_lags(self) -> list[Lags]:
        ranked = self._selection.ranked(self._selection.far)
        return list(dict.fromkeys(trial.dynamics.lags for trial in ranked))

    def try_curved(self) -> None:
        selection, leading, data = self._selection, self._leading_lags(), self._data
        learnt = [
            self._by_one_step(likeliest_fit(linear, rows, self._kernel), rows)
            for linear, rows in map(self._plain.__getitem__, leading)
        ]
        best, *rest = selection.ranked(selection.far, learnt)
        # Sensor noise harms a one-step fit most if it has few lags, so that one gets a second try.
        simplest = sorted(rest, key=lambda trial: trial.dynamics.n_x)[:1]
        kinds = [] if selection.unstable else [FreeRun]
        if self._observers and selection.wants_observer:
            kinds.append(CorrectedRun)
        for trial, kind in product([best, *simplest], kinds):
            self._solved(kind(run.fit, data, run.rows, run.used) for run in trial.runs)
        if selection.unstable:
            return
        for lags in leading[:_LEADERS]:
            self._from_linear(self._with_broad_kernel(lags, _SHORT))
        broad = self._with_broad_kernel(self._leading_lags()[0], _LONG)
        linear = self.free[broad.lags].runs[0]
        if kernels := evidence.free_run_kernels(_solved(_extended(linear, broad, linear.rows.all))):
            self._from_linear(lagged_models.with_curves(broad, kernels, linear.rows.x))

    def _with_broad_kernel(self, lags: Lags, length: float) -> LaggedGP:
        """A GP that ignores one-step likelihood, which noise misleads."""
        linear = self.free[lags].runs[0]
        model = lagged_models.differenced(linear.fit.dynamics, linear.rows, self._kernel)
        length *= usual_length(linear.rows.x.shape[1])
        variances = (_BROAD_SIZE / _offset_gains(linear)) ** 2
        kernels = lagged_models.kernels_for(model, self._kernel, length, variances)
        return lagged_models.with_curves(model, kernels, linear.rows.x)

    def _from_linear(self, model: LaggedGP) -> None:
        self._solved(_extended(run, model, run.used) for run in self.free[model.lags].runs)


def _solved(run: FreeRun) -> FreeRun:
    run.solve(_CURVED_ROUNDS if run.model.dynamics.gp.slots else _LINEAR_ROUNDS, ITERATIONS)
    return run


def _extended(linear: FreeRun, model: LaggedGP, used: Any) -> FreeRun:
    _, weights, cov, variance = linear.fit
    fit = Fit(model, *model.extended(weights, cov), variance)
    return FreeRun(fit, linear.data, linear.rows, used, linear.starts)


def _offset_gains(run: FreeRun) -> Array:
    """By how much each output's own offset moves its free run, over the longest stretch."""
    longest = int(np.argmax([stretch.stop - stretch.start for stretch in run.stretches]))
    _, slopes = run.slopes(longest)
    outputs = np.arange(run.data.n_y)
    by_own_offset = slopes[:, outputs, outputs * run.fit.dynamics.gp.terms]
    with np.errstate(over="ignore"):
        return np.fmin(np.sqrt(np.mean(by_own_offset**2, axis=0)), _GREATEST_GAIN)
