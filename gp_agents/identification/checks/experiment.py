"""Whether a log's experiment can identify a plant, and what would if it cannot.

Each input needs movement of its own. What a controller does in answer to the outputs is not that,
nor is what copies another input, and one sine or one ramp shows the plant at a single frequency.
So each such cause is fitted to the input. If it explains nearly all, and the outputs show no sign
of the little that is left, then many plants fit the log equally well, and it is refused. Nobody
chooses how a measured disturbance moves, so what is poor in one of those is only noted.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from gp_agents.identification.checks.control_laws import leftovers
from gp_agents.identification.checks.feedback import is_closed_loop as is_closed_loop
from gp_agents.identification.checks.regression import (
    WHITE,
    Past,
    Regression,
    bridged,
    roughness,
    sample_rows,
)
from gp_agents.identification.checks.screening import column_name
from gp_agents.identification.dataset import Dataset
from gp_envs.checks import Array

# Shares of an input's variance, below which the outputs must show that its own part is real.
_SLIGHT = 0.03  # if that part is white, as noise in the reading would be
_TINY = 1e-3  # whatever it is like
_BESIDE_WAVE = 0.01
_KICK = 0.5  # in a single row, more is a move of a set-point, however rare
_SHOWN = 0.95  # a part shows if it cuts the variance of prediction errors to this share, at least
_INVOLVED = 0.1  # an input's weight in a combination that stands still, from which it is named
_HARMONICS = 5  # of a sine, in a nonlinear plant's steady answer
_TRANSIENT = 2.0  # times the largest later departure from the steady answer
_LEAST_TRANSIENT = 1e-3  # of a half-range, for a log with no noise
_STEPS = "steps of several sizes and lengths, a PRBS or a chirp"


class PoorExperiment(ValueError):
    """The log cannot identify the plant. The message says which experiment would."""


class _Wave(NamedTuple):
    """An input that is a ramp or a sine."""

    kind: str
    steady: Array  # regressors for a plant's answer, once its start-up has died away
    left: Array  # the input less the wave


def check_experiment(data: Dataset) -> None:
    """Raise a `PoorExperiment`, or add to the notes any doubt that falls short of that."""
    if data.trusted:
        return
    index = sample_rows(*data.logged, 1)
    _check_outputs(data)
    if np.any(np.ptp(data.logged[0][index], axis=0) == 0):
        return  # a long log, whose few moves lie outside the sample
    _check_inputs_differ(data, index)
    waves = {j: wave for j, u in enumerate(data.logged[0].T) if (wave := _wave_of(u, index))}
    for j in sorted(waves.keys() - range(data.planned)):
        fact = f"{data.input_name(j)} is {waves.pop(j).kind}"
        data.notes.append(f"{fact}, so the log says little of its lag and dead time")
    if waves:
        _check_waves(data, waves, index)
    for j in range(data.planned):
        if j not in waves and data.closed_loop:
            _check_feedback(data, j, index)


def _named(data: Dataset, kind: str, columns: Any) -> str:
    if kind == "input":
        return " and ".join(data.input_name(int(j)) for j in columns)
    return " and ".join(column_name(kind, data.y_names, int(j)) for j in columns)


def _shows(part: Array, inputs: Array, y: Array, index: Any) -> bool:
    """Whether this part of an input helps to predict an output, beside the past of the rest."""
    rest = np.column_stack([inputs, y])
    sizes = len(index), rest.shape[1] + 1
    known, added = Past(rest, *sizes).before(index), Past(part, *sizes).before(index)
    full, without = Regression.of(y[index], known, added), Regression.of(y[index], known)
    return bool(np.any(full.beats(without) & (full.variance < _SHOWN * without.variance)))


def _is_doubtful(part: Array, variance: float, index: Any) -> bool:
    """Whether the part is so little of an input with this variance that it may be no movement."""
    share = _SLIGHT if roughness(part, index) > WHITE else _TINY
    return part[index].var() < share * variance and np.max(part[index] ** 2) < _KICK * variance


def _check_outputs(data: Dataset) -> None:
    y = data.logged[1]
    constant = np.flatnonzero(np.nanmin(y, axis=0) == np.nanmax(y, axis=0))
    facts = [
        f"{_named(data, 'output', [j])} is {data.y_scale[0, j]:g} in every row" for j in constant
    ]
    if len(constant) == data.n_y:
        raise PoorExperiment(
            f"{', and '.join(facts)}, so the log shows no response. Check the sensor, or make "
            "larger or longer steps in the input"
        )
    data.notes += [f"{fact}, so its model is a constant" for fact in facts]


def _check_inputs_differ(data: Dataset, index: Any) -> None:
    u, y = data.logged
    standard = bridged((u - u[index].mean(axis=0)) / u[index].std(axis=0))
    variances, combinations = np.linalg.eigh(standard[index].T @ standard[index] / len(index))
    for weights in combinations.T[variances < _SLIGHT]:
        part, involved = standard @ weights, np.flatnonzero(np.abs(weights) > _INVOLVED)
        # The part may be noise in the reading of any one input, or of all alike.
        rests = [np.delete(standard, j, axis=1) for j in involved]
        rests.append(standard - np.outer(part, weights))
        if all(_shows(part, rest, y, index) for rest in rests):
            continue
        names, cure = _named(data, "input", involved), "them at different times, or leave one out"
        if involved[0] >= data.planned:
            data.notes.append(f"{names} move together, so the model holds only while they do")
            continue
        if involved[-1] >= data.planned:
            cure = "the input by itself too, as in steps of the set-point"
        if _is_doubtful(part, 1.0, index):
            raise PoorExperiment(
                f"{names} move together, so the log cannot tell their effects apart. Move {cure}"
            )
        data.notes.append(f"{names} nearly move together, which blurs their effects: move {cure}")


def _check_feedback(data: Dataset, j: int, index: Any) -> None:
    u, y = data.logged
    for leftover, is_rounding in leftovers(u, y, j):
        rest = u - np.outer(leftover, np.arange(data.n_u) == j)
        doubtful = _is_doubtful(leftover, u[index, j].var(), index)
        if is_rounding or (doubtful and not _shows(leftover, rest, y, index)):
            raise PoorExperiment(
                f"{_named(data, 'input', [j])} only answers the outputs, as under feedback at a "
                "constant set-point, so the log shows the controller and not the plant. Leave the "
                "loop closed and step the set-point several times, or add a PRBS to the input; "
                "make either well above the noise"
            )


def _check_waves(data: Dataset, waves: dict[int, _Wave], index: Any) -> None:
    """One input's poverty is only noted if there are others, whose effects can still be found."""
    u, y = data.logged
    facts = [f"{_named(data, 'input', [j])} is {wave.kind}" for j, wave in waves.items()]
    problem = f"{', and '.join(facts)}, which is not rich enough"
    steady = np.hstack([wave.steady for wave in waves.values()])
    left = np.column_stack([wave.left for wave in waves.values()])
    if len(waves) < data.planned or _shows(left, u - left, y, index):
        data.notes.append(f"{problem} to be sure of the plant's response: log {_STEPS}")
    elif _starts_unsteady(steady, y, index):
        data.notes.append(f"{problem}, so the model rests on the start-up alone: log {_STEPS}")
    else:
        raise PoorExperiment(f"{problem}: it shows the plant at one frequency only. Log {_STEPS}")


def _wave_of(values: Array, index: Any) -> _Wave | None:
    values, time = bridged(values), np.arange(len(values))

    def sines(cycles: float, harmonics: int, rows: Any) -> Array:
        angles = np.outer(2 * np.pi * cycles * rows / len(time), np.arange(1, harmonics + 1))
        return np.hstack([np.sin(angles), np.cos(angles)])

    def misfit(cycles: float) -> float:
        return float(Regression.of(values[index], sines(cycles, 1, index)).variance)

    ramp, most = time[:, None] / len(time), _BESIDE_WAVE * values[index].var()
    fit = Regression.of(values[index], ramp[index])
    if fit.variance < most:
        return _Wave("a ramp", ramp, values - fit.offset - ramp @ fit.weights)
    peak = np.abs(np.fft.rfft(values - values.mean(), 2 * len(values))).argmax() / 2
    cycles = minimize_scalar(misfit, bounds=(peak - 0.5, peak + 0.5), options={"xatol": 1e-9}).x
    fit = Regression.of(values[index], sines(cycles, 1, index))
    if fit.variance > most:
        return None
    left = values - fit.offset - sines(cycles, 1, time) @ fit.weights
    return _Wave("a single sine", sines(cycles, _HARMONICS, time), left)


def _starts_unsteady(steady: Array, y: Array, index: Any) -> bool:
    """Whether an output departs early on from the steady answer of the log's second half."""
    early, late = np.array_split(index, 2)
    fit = Regression.of(y[late], steady[late])
    departure = np.abs(y[early] - fit.offset - steady[early] @ fit.weights).max(axis=0)
    usual = _TRANSIENT * np.abs(fit.residual).max(axis=0)
    return bool(np.any(departure > usual + _LEAST_TRANSIENT))
