"""Finds the spans of one signal that look like glitches, whatever their cause.

A glitch leaves the signal by a jump and comes back by one. It is either short, or stays at one
value as an error code does. Values far outside all others are set aside first, so that however
many there are, they do not make jumps look usual.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.ndimage import find_objects, label, median_filter

from gp_agents.identification.checks.regression import bridged
from gp_envs.checks import Array

LONGEST_SPIKE = 3  # rows, or values in a run of codes
_ABRUPT = 6.0  # times the upper quartile of the moves: ten deviations of white noise
_LEAST_SIZE = 0.03  # of the signal's range; a smaller glitch does no harm
_NEIGHBOURS = 9  # moves that tell how lively the signal is, before, around and after a row
_TRACE = 0.1  # of a spike: a signal that stays further off than this was really moved
_USUAL = (0.05, 0.95)  # quantiles, between which a value is nothing special
_FAR, _CLEAR = 1.5, 0.25  # times the range of the other values: how far off a code is, and a zero


@dataclass(frozen=True)
class Glitch:
    """Rows from `start` to before `stop`.

    Attributes:
        far: Whether its values lie far outside all others.
        returns: Whether the signal goes on from where it was.
    """

    start: int
    stop: int
    far: bool
    returns: bool

    @property
    def rows(self) -> slice:
        return slice(self.start, self.stop)

    @property
    def is_short(self) -> bool:
        return self.stop - self.start <= LONGEST_SPIKE


def spans(mask: Array) -> list[slice]:
    """Each stretch of true entries."""
    return [found[0] for found in find_objects(label(mask)[0])]


def mask_of(found: Iterable[Glitch], rows: int) -> Any:
    mask = np.zeros(rows, dtype=bool)
    for glitch in found:
        mask[glitch.rows] = True
    return mask


def without(found: Iterable[Glitch], values: Array) -> Array:
    """The signal, held through these glitches and through its gaps."""
    return bridged(np.where(mask_of(found, len(values)), np.nan, values))


def glitches(values: Array, *, may_hold: bool) -> list[Glitch]:
    """In order. `may_hold` says that standing still is usual for the signal, as for an input."""
    left, found = np.flatnonzero(~np.isnan(values)), list[Glitch]()
    # Spikes go before constant runs, or the steps of an input on either side would be gone.
    for search in (_far_spans, _drop_outs, _spikes, _constant_runs):
        x = values[left]
        if len(x) < _NEIGHBOURS or np.ptp(x) == 0:
            break
        least_jump, kept = _least_jump(x, may_hold), np.ones(len(x), dtype=bool)
        low, high = np.quantile(x, _USUAL)
        for span in search(x, least_jump):
            far, returns = search is _far_spans, _returns(x, span, least_jump[span.start])
            # What is left of a true kick lingers, at values that are seldom seen otherwise.
            after = x[min(span.stop, len(x) - 1)]
            is_code = far and (low <= after <= high or np.ptp(x[span]) == 0 < len(x[span]) - 1)
            if returns or is_code or search in (_drop_outs, _constant_runs):
                found.append(Glitch(left[span.start], left[span.stop - 1] + 1, far, returns))
                kept[span] = False
        left = left[kept]
    return sorted(found, key=lambda glitch: glitch.start)


def _least_jump(x: Array, may_hold: bool) -> Array:
    """For each row, the smallest move that is abrupt there."""
    moves = np.abs(np.diff(x, prepend=x[1]))
    usual = np.quantile(moves if may_hold else moves[moves > 0], 0.75)
    shifts = np.array([-1, 0, 1]) * (_NEIGHBOURS // 2)
    nearby = np.max([median_filter(moves, _NEIGHBOURS, origin=shift) for shift in shifts], axis=0)
    return np.maximum(_ABRUPT * np.maximum(usual, nearby), _LEAST_SIZE * np.ptp(x))


def _returns(x: Array, span: slice, least_jump: float) -> bool:
    """At either end of the log, the two nearest rows stand in for those before and after."""
    ends = [span.start - 1, span.stop]
    if span.start == 0 or span.stop == len(x):
        ends = [span.stop, span.stop + 1] if span.start == 0 else [span.start - 2, span.start - 1]
    before, after = x[ends]
    size = min(abs(x[span.start] - before), abs(x[span.stop - 1] - after))
    return bool(abs(after - before) <= max(_TRACE * size, min(least_jump, size) / 2))


def _far_spans(x: Array, _: Array) -> list[slice]:
    """Of the values that a wide empty band parts from the middle half of all."""
    levels, middle = np.unique(x), np.quantile(x, [0.25, 0.75], method="nearest")
    first, last = np.searchsorted(levels, middle)
    while True:
        reach = _FAR * (levels[last] - levels[first])
        reach = reach or _FAR * np.abs(np.delete(levels, first) - levels[first]).min()
        below, above = np.searchsorted(
            levels, [levels[first] - reach, levels[last] + reach], "right"
        )
        if below >= first and above <= last + 1:
            break
        first, last = min(below, first), above - 1
    far = spans((x < levels[first]) | (x > levels[last]))
    return [span for span in far if len(np.unique(x[span])) <= LONGEST_SPIKE]


def _drop_outs(x: Array, _: Array) -> list[slice]:
    """Of zeros inside the log, if the signal never comes near zero otherwise."""
    others = x[x != 0]
    apart = max(others.min(), -others.max()) > _CLEAR * np.ptp(others) > 0
    inside = (span for span in spans(x == 0) if span.start > 0 and span.stop < len(x))
    return list(inside) if apart else []


def _constant_runs(x: Array, least_jump: Array) -> list[slice]:
    """Of two rows or more, above both their neighbours or below both."""
    edges = np.flatnonzero(np.diff(x)) + 1
    abrupt = np.abs(x[edges] - x[edges - 1]) > least_jump[edges]
    turns = np.diff(np.sign(x[edges] - x[edges - 1])) != 0
    wanted = abrupt[:-1] & abrupt[1:] & turns & (np.diff(edges) > 1)
    return [slice(*ends) for ends, run in zip(pairwise(edges), wanted, strict=True) if run]


def _spikes(x: Array, least_jump: Array) -> list[slice]:
    departure = np.abs(x - median_filter(x, 2 * LONGEST_SPIKE + 1, mode="mirror"))
    return [
        span
        for span in spans(departure > least_jump)
        if span.stop - span.start <= LONGEST_SPIKE and 0 < span.start < span.stop < len(x)
    ]
