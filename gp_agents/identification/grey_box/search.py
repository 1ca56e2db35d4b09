"""Finds the parameters of greatest free-run accuracy, from guesses that may be far off.

A long free run has many false optima, and under a poor guess it may diverge. Short pieces, each
from a fitted state, have neither fault. So the search descends both on the whole log and through
pieces of growing length, from the guess and then from points around it, until several agree.
"""

from dataclasses import replace

import numpy as np

from gp_agents.dynamics import analysis
from gp_agents.dynamics.sensor import LEAST_NOISE
from gp_agents.dynamics.unknowns import SPREAD
from gp_agents.identification.dataset import Dataset
from gp_agents.identification.fitting import Fit, FreeRun
from gp_agents.identification.grey_box.states import acting_inputs, states_of, with_loose_states
from gp_agents.identification.rows import Rows, spread_out
from gp_envs.checks import Array
from gp_envs.spec import DIVERGED

ROUNDS, ITERATIONS = 3, 12  # the errors' variance falls a long way from that of a guess
_PIECES, _PIECE_ROWS = (12, 48), 1000  # their lengths, and the most rows that they need in all
_MOST_DESCENTS, _AGREEING, _SAME = 10, 3, 0.03  # the last is in the logarithm of a squared error
USELESS = 0.5  # a free run that leaves this share of the variance has explained nothing
_GLIMPSE = 200  # rows of a free run that show the sizes of things
_ASTRAY = 4.0  # half-ranges: a run that errs by more has run away
_DECADES = 10.0 ** np.arange(-15, 16)
_FELT = 0.1  # of a half-range: the effect of one unit of a parameter that was guessed to be zero


def log_error(errors: Array) -> float:
    """The mean, over the outputs, of the logarithm of the squared error."""
    errors = np.nan_to_num(errors, nan=DIVERGED).clip(-DIVERGED, DIVERGED)
    return float(np.log(np.mean(errors**2, axis=0) + LEAST_NOISE).mean())


def loss(run: FreeRun) -> float:
    return log_error(run.errors())


def with_sizes(fit: Fit, data: Dataset, rows: Rows) -> Fit:
    """A guess of zero says nothing of size, so take that from a free run under the guesses."""
    glimpse, dynamics = data.rows(rows.lags, rows.index[:_GLIMPSE]), fit.dynamics
    near = np.all(np.abs(FreeRun(fit, data, glimpse, glimpse.all).errors()) < _ASTRAY, axis=1)
    glimpse = data.rows(rows.lags, glimpse.index[: np.cumprod(near).sum() + 2])
    moved = np.abs(states_of(FreeRun(fit, data, glimpse, glimpse.all)))
    sizes = [np.median(each[each > 0]) if each.any() else 1.0 for each in moved.T]
    guess, size = dynamics.x_scale
    x_scale = np.array([guess, np.where(guess == 0, size * sizes, size)])
    dynamics = with_loose_states(replace(dynamics, x_scale=x_scale), np.zeros((1, dynamics.n_x)))
    unknowns, inputs = dynamics.unknowns.copy(), acting_inputs(glimpse)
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


def descended(fit: Fit, data: Dataset, rows: Rows) -> FreeRun:
    run = FreeRun(fit, data, rows, rows.all)
    run.solve(ROUNDS, ITERATIONS)
    return run


def _in_pieces(data: Dataset, rows: Rows, index: np.ndarray, length: int) -> Rows:
    """Leaving out a row breaks the run."""
    return data.rows(rows.lags, index[np.arange(len(index)) % (length + 1) < length])


def through_pieces(fit: Fit, data: Dataset, rows: Rows) -> list[FreeRun]:
    runs, index = [], spread_out(rows.index, _PIECE_ROWS)
    for length in _PIECES:
        runs.append(descended(fit, data, _in_pieces(data, rows, index, length)))
        fit = runs[-1].fit
    return runs


def best_run(guess: Fit, data: Dataset, rows: Rows) -> FreeRun:
    """Over all the rows; or over pieces of them, if the plant is unstable."""
    rng, noise = np.random.default_rng(0), np.log(guess.variance).mean()
    wholes: list[tuple[float, FreeRun]] = []
    ladders: list[list[FreeRun]] = []
    for number in range(_MOST_DESCENTS):
        scatter = SPREAD / 2 * rng.standard_normal(len(guess.weights)) * (number > 1)
        fit = guess._replace(weights=guess.weights + scatter)
        if number % 2 == 0:
            ladders.append(through_pieces(fit, data, rows))
            fit = ladders[-1][-1].fit
        run = descended(fit, data, rows)
        wholes.append((loss(run), run))
        least, best = min(wholes, key=lambda whole: whole[0])
        useless = least > np.log(USELESS * rows.y.var(axis=0) + LEAST_NOISE).mean()
        agreeing = sum(value < least + _SAME for value, _ in wholes)
        if least < noise or (agreeing >= _AGREEING and not useless):
            return best
        if useless and (short := _if_unstable(min((each[0] for each in ladders), key=loss))):
            return descended(short.fit, data, _in_pieces(data, rows, rows.index, _PIECES[0]))
    if least > 2 * np.log(_ASTRAY):
        raise ValueError(
            "the free run goes far from the log under all parameters tried: check the equations, "
            "their signs and units, and the guesses"
        )
    return best


def _if_unstable(run: FreeRun) -> FreeRun | None:
    """The run, if it fits as well as a one-step model would, and its equations are unstable."""
    simulator = run.fit.dynamics.simulator(run.fit.weights)
    local = simulator.linearise(states_of(run), acting_inputs(run.rows))
    fits = loss(run) < np.log(_PIECES[0] * run.fit.variance).mean()
    return run if fits and analysis.slowest_pole(local) > 1 else None
