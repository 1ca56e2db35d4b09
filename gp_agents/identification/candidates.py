"""The ways to fit a lagged model, and their errors on rows that they did not fit."""

from typing import Any, NamedTuple

import numpy as np

from gp_agents.dynamics.lagged import LaggedGP
from gp_agents.dynamics.sensor import LEAST_NOISE
from gp_agents.gp.families import KernelChoice, usual_length
from gp_agents.identification import arx, evidence, lagged_models, noise
from gp_agents.identification.dataset import Dataset
from gp_agents.identification.fitting import Fit, FreeRun
from gp_agents.identification.rows import Rows
from gp_envs.checks import Array

ITERATIONS = 12  # of a free-run fit, in each round; later ones gain less than noise
_LINEAR_ROUNDS, _CURVED_ROUNDS = 2, 3  # a curve's amplitude must settle too
_BROAD_SIZE = 4.0  # half-ranges by which a broad kernel's prior may move a free run
_GREATEST_GAIN = 1e4  # of an offset, for a run that is unstable
_FILTER_SHARES = (0.03, 1.0, 0.0)  # process noise, sensor noise and drift that smooth the lags
_WORST_ERROR = 4.0  # half-ranges; a run that blows up is no worse than one that is useless
# A candidate must cut the squared error by this much for each regressor, a delay, and a curve.
_REGRESSOR_PRICE, _CURVE_PRICE = 0.02, 0.03


class Candidate(NamedTuple):
    """A way to fit. A free-run fit starts from the one-step fit, or else from a linear free run."""

    model: LaggedGP
    variance: Array
    free_run: bool = False
    from_linear: bool = False

    @classmethod
    def linear(cls, data: Dataset, rows: Rows) -> "Candidate":
        return cls(_linear_model(data, rows), arx.residual_variance(rows))

    @property
    def slots(self) -> int:
        return self.model.gp.slots

    def describe(self) -> str:
        kind = f"GP on {self.slots} basis points" if self.slots else "linear"
        return f"{kind}, fitted on {'free-run' if self.free_run else 'one-step'} error"

    def fit(self, data: Dataset, rows: Rows, used: Any) -> FreeRun:
        first = _linear_model(data, rows) if self.from_linear else self.model
        one_step = lagged_models.fit_one_step(first, rows, used, self.variance)
        run = FreeRun(one_step, data, rows, used)
        if self.from_linear:
            _, weights, cov, variance = run.solve(_LINEAR_ROUNDS, ITERATIONS)
            run.continue_from(Fit(self.model, *self.model.extended(weights, cov), variance))
        if self.free_run:
            run.solve(_CURVED_ROUNDS if self.slots else _LINEAR_ROUNDS, ITERATIONS)
        return run

    def with_likeliest_kernel(self, rows: Rows, choice: KernelChoice) -> "Candidate":
        """From a linear candidate, a GP for one-step error."""
        model, found = lagged_models.with_likeliest_kernels(self.model, rows, choice, self.variance)
        return Candidate(model, found)

    def with_broad_kernel(
        self, data: Dataset, rows: Rows, choice: KernelChoice, length: float
    ) -> "Candidate":
        """From a linear one, a GP that ignores one-step likelihood, which noise misleads."""
        gains = _offset_gains(self.fit(data, rows, rows.all))
        model = lagged_models.differenced(self.model, rows, choice)
        length *= usual_length(rows.x.shape[1])
        kernels = lagged_models.kernels_for(model, choice, length, (_BROAD_SIZE / gains) ** 2)
        model = lagged_models.with_curves(model, kernels, rows.x)
        return self._replace(model=model, from_linear=True)

    def with_free_run_kernel(self, data: Dataset, rows: Rows) -> "Candidate":
        """From a GP, one with the kernel that makes its free run likeliest."""
        kernels = evidence.free_run_kernels(self.fit(data, rows, rows.all))
        if kernels is None:
            return self
        return self._replace(model=lagged_models.with_curves(self.model, kernels, rows.x))


def _linear_model(data: Dataset, rows: Rows) -> LaggedGP:
    return lagged_models.linear_model(rows.lags, *data.scales, data.nominal)


def _offset_gains(run: FreeRun) -> Array:
    """By how much each output's own offset moves its free run, over the longest stretch."""
    longest = int(np.argmax([stretch.stop - stretch.start for stretch in run.stretches]))
    _, slopes = run.slopes(longest)
    outputs = np.arange(run.data.n_y)
    by_own_offset = slopes[:, outputs, outputs * run.fit.dynamics.gp.terms]
    return np.fmin(np.sqrt(np.mean(by_own_offset**2, axis=0)), _GREATEST_GAIN)


class Score(NamedTuple):
    """Logarithms of held-out mean squared errors, averaged over outputs, plus the prices.

    `one_step` starts from measured lags, and `filtered` from smoothed or simulated ones.
    """

    free_run: float
    one_step: float
    filtered: float
    candidate: Candidate


def _log_error(errors: Array) -> float:
    return float(np.log(np.mean(errors**2, axis=0) + LEAST_NOISE).mean())


def score(candidate: Candidate, data: Dataset, rows: Rows, folds: Any) -> Score:
    """`folds` has a row for each fit, which marks the rows that it holds out."""
    parts = []
    for held in folds:
        run = candidate.fit(data, rows, ~held)
        one_step = lagged_models.one_step_errors(run.fit, rows)
        sensors = noise.sensors_for(data, _FILTER_SHARES, run.fit.variance)
        filtered, _ = noise.filtered(run.fit, data, rows, sensors)
        parts.append(np.array([run.errors(), one_step, filtered])[:, held])
    regressors = rows.x.shape[1] + (rows.lags.delay > 0)
    price = _REGRESSOR_PRICE * regressors + _CURVE_PRICE * (candidate.slots > 0)
    errors = np.clip(np.concatenate(parts, axis=1), -_WORST_ERROR, _WORST_ERROR)
    free, one, smooth = (_log_error(kind) + price for kind in errors)
    return Score(free, one, min(free, smooth), candidate)
