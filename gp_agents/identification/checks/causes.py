"""Tells true glitches from false ones, by the evidence of a log's other signals.

An output's glitch is true if an input accounts for it: by the output's usual response, or because
glitches follow something unusual in that input, at one delay, more often than chance allows. An
input's glitch is false only if a linear model says that the outputs would have shown it, and they
do not.
"""

from itertools import compress
from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.signal import correlate
from scipy.stats import gamma, rankdata

from gp_agents.identification.checks.glitches import Glitch, without
from gp_agents.identification.checks.regression import REACH, Past, Regression, bridged, sample_rows
from gp_agents.identification.rows import thinned
from gp_envs.checks import Array

_COINCIDENCE = 3e-4  # the chance at which glitches are taken to follow an input without delay
_UNUSUAL = 0.3  # an input is then the cause of one glitch if it was in this tail of its values
_MOST_COMPARED = 200  # glitches; more add no certainty
_SLACK = 3  # rows over which a quick response is spread
_ROUGHLY = 0.25  # a linear model may be this far off in the size of a nonlinear plant's response
_NEGLIGIBLE = 0.05  # of the expected answer; even a saturated actuator passes on more
_PLAIN, _NO_TRACE = 6.0, 4.0  # deviations: an answer that could not be missed, and one not seen


def _moves(values: Array) -> Array:
    return np.nan_to_num(np.diff(values, prepend=values[0]))


def unexplained(
    found: list[Glitch], values: Array, u: Array, pulses: list[list[Glitch]]
) -> list[Glitch]:
    """Those of an output's glitches that no input accounts for. `pulses` are the inputs' own."""
    if not found:
        return []
    calm, ends = without(found, values), {(glitch.start, glitch.stop) for glitch in found}
    true = np.zeros(len(found), dtype=bool)
    for inputs, own in zip(u.T, pulses, strict=True):
        # A logger that fails writes its code in every column, which explains nothing.
        shared = [g for g in own if (g.start, g.stop) in ends]
        codes = {g for g in shared if g.far or inputs[g.start] == values[g.start]}
        inputs = np.nan_to_num(without(codes, inputs))
        true |= _are_echoes(found, [g for g in own if not g.far and g not in codes])
        true |= _follow(found, np.abs(_moves(inputs)), both_ends=True)
        true |= _follow(found, inputs) | _follow(found, -inputs)
        true |= _are_responses(found, values, calm, inputs, without(own, inputs))
    return list(compress(found, ~true))


def _are_echoes(found: list[Glitch], pulses: list[Glitch]) -> Any:
    """Which come after an input's pulses, if at least half of those are followed at one delay."""
    starts = np.array([glitch.start for glitch in found])
    causes = np.array([pulse.start for pulse in pulses if pulse.is_short], dtype=int)
    counts = [np.isin(causes[:_MOST_COMPARED] + delay, starts).sum() for delay in range(REACH)]
    if 2 * max(counts) < len(causes[:_MOST_COMPARED]):
        return False
    return np.isin(starts, causes[:, None] + np.argmax(counts) + np.arange(1 - _SLACK, _SLACK))


def _follow(found: list[Glitch], sign: Array, both_ends: bool = False) -> Any:
    """Which come after high values of `sign`, if too many do at one delay (Fisher's test)."""
    rarity = np.append(-np.log(rankdata(-sign, "max") / len(sign)), 0.0)
    ends = np.array([(g.start, g.stop) if both_ends else (g.start,) for g in found])
    compared, delays = ends[thinned(len(ends), _MOST_COMPARED)].ravel(), np.arange(REACH)
    evidence = rarity[np.maximum(compared - delays[:, None], -1)].sum(axis=1)
    # Long delays are many and seldom, so each needs more evidence.
    chance = gamma.logsf(evidence, len(compared)) + np.log1p(delays)
    follows = rarity[np.maximum(ends - np.argmin(chance), -1)].max(axis=1) > -np.log(_UNUSUAL)
    return follows & (chance.min() < np.log(_COINCIDENCE))


def _are_responses(
    found: list[Glitch], values: Array, calm: Array, inputs: Array, calm_inputs: Array
) -> Any:
    """Which are about what the output's sharpest response to the input's moves would be."""
    moves = _moves(calm_inputs)
    if not moves.any():
        return False
    response = np.abs(correlate(_moves(calm), moves)[len(moves) - 1 :][:REACH]) / (moves @ moves)
    expected = response.max() * maximum_filter1d(np.abs(_moves(inputs)), _SLACK)
    expected, sizes = np.append(np.zeros(response.argmax()), expected), np.abs(values - calm)

    def is_response(glitch: Glitch) -> bool:
        edges = [row for row in (glitch.start, glitch.stop) if 0 < row < len(values)]
        jump = expected[edges[:1] if glitch.is_short else edges].min()
        return bool(jump > _ROUGHLY * np.nanmax(sizes[glitch.rows]))

    return np.array([is_response(glitch) for glitch in found])


def unanswered(found: list[list[Glitch]], u: Array, y: Array) -> list[list[Glitch]]:
    """For each input, those of its glitches that the outputs show to be false."""
    index = sample_rows(u, y, 1)
    if not any(found) or not len(index):
        return [[] for _ in found]
    calm = np.column_stack([without(*pair) for pair in zip(found, u.T, strict=True)])
    answers = _Answers(calm, bridged(u) - calm, y, index)
    return [answers.missing(own, j) for j, own in enumerate(found)]


class _Answers:
    """A linear model of the outputs, fitted to the inputs less their glitches, the `excess`."""

    def __init__(self, calm: Array, excess: Array, y: Array, index: Any) -> None:
        spread = np.ptp(calm, axis=0)
        spread[spread == 0] = 1.0
        self._calm, self._excess = (calm - calm[0]) / spread, excess / spread
        self._y = (y - np.nanmean(y, axis=0)) / np.maximum(np.nanstd(y, axis=0), 1e-300)
        # An output at its extreme may be a saturated sensor, which answers nothing.
        self._blind = (y == np.nanmin(y, axis=0)) | (y == np.nanmax(y, axis=0))
        self._index, self._sizes = index, (len(index), calm.shape[1] + y.shape[1])

    def missing(self, found: list[Glitch], j: int) -> list[Glitch]:
        if not found:
            return []
        index, target = self._index, self._y[self._index]
        others = np.column_stack([np.delete(self._calm, j, axis=1), self._y])
        pasts = Past(self._calm[:, j], *self._sizes), Past(others, *self._sizes)
        own, rest = (past.before(index) for past in pasts)
        # The glitches get weights of their own, so that true ones do not spoil the fit.
        excess = self._excess / np.maximum(np.abs(self._excess).max(axis=0), 1.0)
        excess = Past(excess, *self._sizes).before(index)
        fit = Regression.of(target, own, rest, excess)
        known, deviation = fit.beats(Regression.of(target, rest, excess)), np.sqrt(fit.variance)
        any_answer = fit.beats(Regression.of(target, own, rest)).any()

        def is_missing(glitch: Glitch) -> bool:
            height = np.abs(self._excess[glitch.rows, j]).max()
            beyond_doubt = glitch.far and height > 1 / _ROUGHLY
            if not known.any():
                return beyond_doubt and not any_answer
            if glitch.start == 0 and (glitch.is_short or not beyond_doubt):
                # It may be the rest before a step.
                return glitch.far and glitch.is_short and (beyond_doubt or not any_answer)
            rows = np.arange(max(glitch.start - 1, 0), min(glitch.stop + REACH, len(self._y)))
            inside = (rows >= glitch.start) & (rows < glitch.stop)
            pulse = Past(np.where(inside, self._excess[rows, j], 0.0), *self._sizes)
            expected = pulse.before(rows - rows[0]) @ fit.weights[: own.shape[1]]
            regressors = np.hstack([past.before(rows) for past in pasts])
            errors = self._y[rows] - fit.offset - regressors @ fit.weights[: regressors.shape[1]]
            seen = known & ~np.isnan(errors) & (glitch.far | ~self._blind[rows])
            expected, errors = (expected / deviation)[seen], (errors / deviation)[seen]
            size = np.linalg.norm(expected)
            if size < _PLAIN:
                return glitch.far and glitch.is_short
            most = _NO_TRACE / size + self._hidden(glitch, j) / height
            most = np.clip(most, _NEGLIGIBLE, 0.5)
            return bool(abs(errors @ expected) / size**2 < most)

        false = [glitch for glitch in found if is_missing(glitch)]
        # Where most pulses are true, the rest are more likely lost in a nonlinearity than false.
        pulses = sum(glitch.is_short and not glitch.far for glitch in found)
        habit = 2 * sum(not glitch.far for glitch in false) < pulses
        return [glitch for glitch in false if glitch.far or not habit]

    def _hidden(self, glitch: Glitch, j: int) -> float:
        """How far the input may really have moved under a false reading. The plant answers that."""
        if glitch.far and not glitch.is_short:
            return 1.0
        moves = np.abs(_moves(self._calm[max(glitch.start - REACH, 0) : glitch.stop + 1, j]))
        return float(moves[-1] + _NO_TRACE * np.quantile(moves, 0.75))
