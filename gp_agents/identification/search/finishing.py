"""Makes one `Model` of the trials that were kept.

Each fold's fit goes on to the whole log. Fits that then answer other inputs alike are one model,
and those that do not are rivals.
"""

from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from gp_agents.arrays import Records
from gp_agents.dynamics.sensor import without_drift
from gp_agents.dynamics.state_space import StateSpaceGP
from gp_agents.identification import lagged_models
from gp_agents.identification.assembly import assembled
from gp_agents.identification.corrected import CorrectedRun
from gp_agents.identification.dataset import SELECTION_ROWS, Dataset
from gp_agents.identification.fitting import ITERATIONS, FreeRun
from gp_agents.identification.model import Model
from gp_agents.identification.noise import BAND, COVERAGE, estimate_noise
from gp_agents.identification.rows import spread_out
from gp_agents.identification.search import challenge
from gp_agents.identification.search.folds import Folds
from gp_agents.identification.search.selection import Selection
from gp_agents.identification.search.state_space_models import in_fixed_coordinates
from gp_agents.identification.search.trials import Trial, as_in_use
from gp_envs.checks import Array

_MEMBERS = 6
_WORK, _MOST_ROWS = 4e10, 200_000  # multiplications and rows, which bound the time
_MEDIAN_SQUARE = 0.455  # of a standard normal variable
_WORSE = 2.0  # times the error of a fold's fit, at which the fit to all rows has gone wrong
_LOADS_NOTE = (
    "a trend or slow loads that no input explains were left out of the model; a free run keeps the "
    "load that it starts with"
)
_MOSTLY = 0.9  # two runs that are within the held-out error in this share of rows are one model's


def chosen_model(
    data: Dataset, selection: Selection, most: int = _MEMBERS, rounds: int = 2
) -> Model:
    """Of `most` members at most. With several `rounds`, the final fits learn their priors anew."""
    trials, far = selection.kept()[:most], selection.far
    errors = np.mean([selection.verdict(trial, far).errors for trial in trials], axis=0)
    size = selection.folds.sizes(errors).mean(axis=0)
    # Every trial's best fold comes first, then every trial's second best.
    ranked = [[(trial, run) for run in sorted(trial.runs, key=_misfit_of_all)] for trial in trials]
    fits = list(chain.from_iterable(zip(*ranked, strict=True)))[: most if far else 1]

    members: list[Model] = []
    answers: list[Array] = []
    for number, (trial, run) in enumerate(fits):
        whole = _final_fit(trial, run, selection, rounds, _WORK / 2 ** (number + 1))
        answer = challenge.response(whole, selection.usual_inputs)
        alike: list[Any] = [
            np.all(np.quantile(abs(answer - other), _MOSTLY, axis=0) <= size) for other in answers
        ]
        if data.few_moves:  # the doubt about a dead time must show
            delays = whole.rows.lags.delays(data.n_u)
            alike = [same and m.delays == delays for same, m in zip(alike, members, strict=True)]
        if any(alike):
            members[alike.index(True)].share += 1
        else:
            answers.append(answer)
            members.append(_model(trial, whole))

    miss = _miss(selection.folds, trials)
    loads = selection.verdict(trials[0], True).net_of_loads and not selection.unstable
    for member in members:
        member.miss, member.start_sensors = miss, _start_sensors(member.sensors, size, far, loads)
        member.notes += (_LOADS_NOTE,) * loads
    first, *rivals = members
    return replace(first, rivals=tuple(rivals))


def _miss(folds: Folds, trials: list[Trial]) -> Array:
    """The deviation of held-out free runs, such that the 95% band holds.

    What lasts for a whole block counts twice: the fit took up as much again as an offset.
    """
    errors = np.mean([folds.gathered(trial.forecast_errors) for trial in trials], axis=0)
    lasting = np.median(folds.means(errors) ** 2, axis=0) / _MEDIAN_SQUARE
    return np.sqrt(np.quantile(errors**2, COVERAGE, axis=0) / BAND**2 + lasting)


def _start_sensors(sensors: Records, size: Array, far: bool, loads: bool) -> Records:
    """The noise under which a free run finds its first state, and any load that it then keeps."""
    if loads:
        return sensors.copy()
    sensors = without_drift(sensors)
    # A model that was chosen for its free run need not be right in finer detail than it errs there.
    sensors["noise"] = np.maximum(sensors["noise"], far * size**2)
    return sensors


def _misfit_of_all(run: FreeRun) -> float:
    return float(np.nan_to_num(np.abs(run.errors()).mean(), nan=np.inf))


def _final_fit(
    trial: Trial, run: FreeRun, selection: Selection, rounds: int, work: float
) -> FreeRun:
    """To the whole log, unless that does worse there than the fit that was judged."""
    whole = as_in_use(_refitted(trial, run, rounds, work))
    if selection.far:
        judged = FreeRun(as_in_use(run).fit, run.data, whole.rows)
        if selection.runs_away(whole) or _misfit_of_all(whole) > _WORSE * _misfit_of_all(judged):
            if trial.criterion != "one-step":
                run.update_cov()
            return as_in_use(run)
    return whole


def _refitted(trial: Trial, run: FreeRun, rounds: int, work: float) -> FreeRun:
    data, fit = run.data, as_in_use(run).fit
    rows = data.rows(run.rows.lags)
    if trial.criterion == "one-step":
        return FreeRun(
            lagged_models.fit_one_step(fit.dynamics, rows, rows.all, fit.variance), data, rows
        )
    rows = data.rows(rows.lags, spread_out(rows.index, _MOST_ROWS))
    starts = run.model_starts if np.array_equal(rows.index, run.rows.index) else None
    if isinstance(run, CorrectedRun):
        whole: FreeRun = CorrectedRun(fit, data, rows, None, starts, run)
    else:
        whole = FreeRun(fit, data, rows, None, starts)
    whole.weigh_errors()
    whole.settle()
    whole.solve(rounds, int(np.clip(work / whole.work / rounds, 1, ITERATIONS)))
    whole.update_cov()
    return whole


def _model(trial: Trial, run: FreeRun) -> Model:
    data, rows = run.data, run.rows
    some = data.rows(rows.lags, spread_out(trial.runs[0].rows.index, SELECTION_ROWS // data.n_y))
    fit = in_fixed_coordinates(run) if isinstance(run.fit.dynamics, StateSpaceGP) else run.fit
    return assembled(data, rows, fit, estimate_noise(fit, data, some), trial.describe())
