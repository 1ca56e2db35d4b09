"""Tells true glitches from false ones, by the evidence of a log's other signals.

An output's glitch is true if an input accounts for it: by the output's usual response, or because
glitches follow something unusual in that input, at one delay, more often than chance allows. An
input's glitch is false only if a linear model says that the outputs would have shown it, and they
do not.
"""

from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.signal import correlate
from scipy.stats import gamma, rankdata

from gp_agents.identification.glitches import Glitch, without
from gp_agents.identification.regression import REACH, Past, Regression, bridged, sample_rows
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
    calm = without(found, values)
    for inputs, own in zip(u.T, pulses, strict=True):
        # A logger that fails writes its code in every column, which explains nothing.
        starts = {glitch.start for glitch in found}
        same = [
            g for g in own if g.start in starts and (g.far or inputs[g.start] == values[g.start])
        ]
        inputs = np.nan_to_num(without(same, inputs))
        found = found and _not_echoes(found, [g for g in own if not g.far and g not in same])
        for sign, both_ends in ((np.abs(_moves(inputs)), True), (inputs, False), (-inputs, False)):
            found = found and _not_following(found, sign, both_ends)
        found = found and _not_responses(found, values, calm, without(own, inputs), inputs)
    return found


def _not_echoes(found: list[Glitch], pulses: list[Glitch]) -> list[Glitch]:
    """Those left, if the others follow at least half of an input's pulses at one delay."""
    starts = np.array([pulse.start for pulse in pulses if pulse.is_short], dtype=int)
    delays = np.array([glitch.start for glitch in found])[:, None] - starts[:_MOST_COMPARED]
    counts = np.bincount(delays[(delays >= 0) & (delays < REACH)], minlength=REACH)
    if not 0 < delays.shape[1] <= 2 * counts.max():
        return found
    return [g for g in found if np.abs(g.start - counts.argmax() - starts).min() >= _SLACK]


def _not_following(found: list[Glitch], sign: Array, both_ends: bool) -> list[Glitch]:
    """Those left, if the others come at one delay after high values of `sign` (Fisher's test)."""
    rarity = np.append(-np.log(rankdata(-sign, "max") / len(sign)), 0.0)
    ends = np.array([(g.start, g.stop) if both_ends else (g.start,) for g in found])
    compared, delays = ends[thinned(len(ends), _MOST_COMPARED)].ravel(), np.arange(REACH)
    evidence = rarity[np.maximum(compared - delays[:, None], -1)].sum(axis=1)
    # Long delays are many and seldom, so each needs more evidence.
    chance = gamma.logsf(evidence, len(compared)) + np.log1p(delays)
    delay = np.argmin(chance)
    if chance[delay] > np.log(_COINCIDENCE):
        return found
    follows = rarity[np.maximum(ends - delay, -1)].max(axis=1) > -np.log(_UNUSUAL)
    return [glitch for glitch, true in zip(found, follows, strict=True) if not true]


def _not_responses(
    found: list[Glitch], values: Array, calm: Array, calm_inputs: Array, inputs: Array
) -> list[Glitch]:
    """Those that are too large for the output's sharpest response to the input's moves."""
    moves = _moves(calm_inputs)
    if not moves.any():
        return found
    response = np.abs(correlate(_moves(calm), moves)[len(moves) - 1 :][:REACH]) / (moves @ moves)
    expected = response.max() * maximum_filter1d(np.abs(_moves(inputs)), _SLACK)
    expected = np.append(np.zeros(response.argmax()), expected)
    sizes = np.abs(values - calm)
    return [
        glitch
        for glitch in found
        if expected[[glitch.start, glitch.start if glitch.is_short else glitch.stop - 1]].min()
        < _ROUGHLY * np.nanmax(sizes[glitch.rows])
    ]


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
