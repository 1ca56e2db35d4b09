"""Finds the parameters that fit a log best, from guesses that may be far off.

A long free run has many false optima, and under a poor guess it may diverge. A run that an observer
corrects has neither fault. So the search descends on prediction errors and then on the free run,
from the guess and then from points around it, until several agree. Under feedback, and where the
equations are unstable, a free run misleads, and the prediction errors alone count.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from gp_agents.dynamics.sensor import LEAST_NOISE
from gp_agents.dynamics.unknowns import SPREAD
from gp_agents.identification.corrected import CorrectedRun
from gp_agents.identification.dataset import Dataset
from gp_agents.identification.fitting import ITERATIONS, Fit, FreeRun
from gp_agents.identification.grey_box.states import linearised, rescaled, with_loose_states
from gp_agents.identification.rows import Rows
from gp_envs.checks import Array

_ROUNDS = 3  # the errors' variance falls a long way from that of a guess
_MOST_DESCENTS, _AGREEING, _SAME = 10, 3, 0.03  # the last is in the logarithm of a squared error
_USELESS = 0.5  # a free run that leaves this share of the variance has explained nothing
_CLUMSY = 2.0  # nor has a predictor whose squared error is this many times that of least squares
_RUNAWAY = 3.0  # factors of e: a free run cannot follow a plant in which an upset grows by more
_GLIMPSE = 200  # rows of a free run that show the sizes of things
_ASTRAY = 3.0  # half-ranges: a run that errs by more has run away
_DECADES = 10.0 ** np.arange(-15, 16)
_FELT = 0.1  # of a half-range: the effect of one unit of a parameter that was guessed to be zero


def with_sizes(fit: Fit, data: Dataset, rows: Rows) -> Fit:
    """A guess of zero says nothing of size, so take that from a free run under the guesses."""
    glimpse, dynamics = data.rows(rows.lags, rows.index[:_GLIMPSE]), fit.dynamics
    near = np.all(np.abs(FreeRun(fit, data, glimpse).errors()) < _ASTRAY, axis=1)
    run = FreeRun(fit, data, data.rows(rows.lags, glimpse.index[: np.cumprod(near).sum() + 2]))
    moved = np.abs(run.model_states())
    sizes = [np.median(each[each > 0]) if each.any() else 1.0 for each in moved.T]
    guess, size = dynamics.x_scale
    x_scale = np.array([guess, np.where(guess == 0, size * sizes, size)])
    dynamics = with_loose_states(replace(dynamics, x_scale=x_scale), np.zeros((1, dynamics.n_x)))
    unknowns, inputs = dynamics.unknowns.copy(), run.inputs
    simulator = dynamics.simulator(fit.weights)
    start = simulator.points(glimpse.x[:1])[0][0]

    def outputs(weights: Array) -> Array:
        simulator.load(weights)
        return simulator.outputs(start.copy(), simulator.no_load, inputs, len(inputs))

    usual = outputs(fit.weights)
    for i in np.flatnonzero(unknowns["guess"] == 0):
        trials = (np.arcsinh(unit) * np.eye(len(unknowns))[i] for unit in _DECADES)
        felt = (np.abs(outputs(weights) - usual).max() > _FELT for weights in trials)
        unknowns["unit"][i] = next((u for u, yes in zip(_DECADES, felt, strict=True) if yes), 1.0)
    return fit._replace(dynamics=replace(dynamics, unknowns=unknowns))


def descended(
    fit: Fit, like: FreeRun, rows: Rows | None = None, used: Any = None, rounds: int = _ROUNDS
) -> FreeRun:
    """The same kind of run as `like`, from its observer and, on its rows, from its first states."""
    starts, rows = like.model_starts if rows is None else None, rows or like.rows
    if isinstance(like, CorrectedRun):
        return solved(CorrectedRun(fit, like.data, rows, used, starts, like), rounds)
    return solved(FreeRun(fit, like.data, rows, used, starts), rounds)


@np.errstate(all="ignore")
def solved(run: FreeRun, rounds: int = _ROUNDS) -> FreeRun:
    run.solve(rounds, ITERATIONS)
    return run


def is_unstable(run: FreeRun) -> bool:
    """Whether the poles along some part of the run would let an upset run away."""
    by_state = np.nan_to_num(linearised(run).by_state)
    rates = np.log(np.abs(np.linalg.eigvals(by_state)).max(axis=1) + LEAST_NOISE)
    growth = np.cumsum(rates)
    return bool(np.max(growth - np.minimum.accumulate(growth)) > _RUNAWAY)


def explains_little(run: FreeRun) -> bool:
    corrected = isinstance(run, CorrectedRun)
    most = _CLUMSY * run.fit.variance if corrected else _USELESS * run.rows.y.var(axis=0)
    return bool(np.any(run.power() > most + LEAST_NOISE))


def best_run(guess: Fit, data: Dataset, rows: Rows) -> FreeRun:
    """A corrected one if a free run would mislead."""
    rng = np.random.default_rng(0)
    corrected: list[FreeRun] = []
    free: list[FreeRun] = []
    runs = free
    for number in range(_MOST_DESCENTS):
        scatter = SPREAD / 2 * rng.standard_normal(len(guess.weights)) * (number > 1)
        fit = guess._replace(weights=guess.weights + scatter)
        if runs is corrected and number == 1:  # it would repeat the first
            continue
        if runs is corrected or number % 2 == 0:
            corrected.append(solved(CorrectedRun(fit, data, rows)))
            fit = rescaled(corrected[-1])
            misleads = data.closed_loop or is_unstable(min(corrected, key=FreeRun.misfit))
            runs = corrected if misleads else free
        if runs is free:
            free.append(solved(FreeRun(fit, data, rows)))
        best, misfits = min(runs, key=FreeRun.misfit), np.array([run.misfit() for run in runs])
        agreed = np.sum(misfits < misfits.min() + _SAME) >= _AGREEING
        if agreed and not explains_little(best):
            return best
    if misfits.min() > 2 * np.log(_ASTRAY):
        raise ValueError(
            "the equations go far from the log under all parameters tried: check them, "
            "their signs and units, and the guesses"
        )
    return best
