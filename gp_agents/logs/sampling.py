"""The sample time, gaps and runs that a clock shows.

The usual step is the median one. A step within half of it is a sample. Any other is a gap, unless
the clock itself explains it: it passed midnight, was put back an hour, or restarted for a new run.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gp_agents.logs.table import refusal
from gp_agents.logs.times import DAY, HOUR, Times
from gp_envs.checks import Array

_JITTER = 0.501  # of a step: beyond a half, a row is nearer to another sample's time than its own
_STRETCH = 10  # this many steps in a row make a rate; fewer are a hiccup
_SAME_RATE = 0.05  # as closely as a model's sample time must match its controller's
_DEVIATIONS = 8  # between the extremes of many means: about four standard deviations each way
_WAY_OUT = "or ignore the clock (time=False, --no-clock) and give dt"


@dataclass(frozen=True)
class Sampling:
    """`gaps` and `restarts` are the rows that do not follow on from the row above."""

    dt: float
    gaps: pd.Index
    restarts: pd.Index


def sampling(cells: pd.Series, times: Times) -> Sampling:
    clock, rows = times.values.to_numpy(), times.values.index[1:]
    steps = np.diff(clock)
    if not (steps > 0).any() and not times.period:
        raise _out_of_order(cells, rows[0], steps[0])
    forward = steps % times.period if times.period else steps
    if not (forward > 0).any():
        raise _out_of_order(cells, rows[0], 0)
    usual = float(np.quantile(forward[forward > 0], 0.5, method="lower"))
    steps, restarts = _explained(clock, usual, times)
    # A run may open with the state before its first input, at the time of that input.
    opening = (steps == 0) & np.append(True, restarts[:-1])
    counted = ~restarts & ~opening
    steps, after = steps[counted], rows[counted]
    if (wrong := np.flatnonzero(steps <= 0)).size:
        raise _out_of_order(cells, after[wrong[0]], steps[wrong[0]])
    even = _is_sample(steps, usual)
    _check_one_rate(cells.name, steps, after, usual)
    _check_gaps(cells.name, steps, even, usual)
    return Sampling(float(f"{steps[even].mean():.6g}"), after[~even], rows[restarts])


def _is_sample(steps: Array, usual: float) -> Any:
    return np.abs(steps - usual) <= _JITTER * usual


def _out_of_order(cells: pd.Series, row: int, step: float) -> ValueError:
    if step < 0:
        return refusal(cells, row, "is before the row above: time runs backwards")
    return refusal(cells, row, f"repeats a time: save each row once, with more digits, {_WAY_OUT}")


def _explained(clock: Array, usual: float, times: Times) -> tuple[Array, Any]:
    """The steps as they truly passed, and which of them start a new run."""
    steps, landing = np.diff(clock), clock[1:]
    # A restart goes most of the way back to the beginning, and further than two swapped rows do.
    restarts = (steps < -1.5 * usual) & (landing - clock.min() < -steps)
    if times.period:
        twelve_hours = times.period == DAY and clock.max() // HOUR == 12  # 12:59, then 1:00
        wrap = DAY / 2 if twelve_hours else times.period
        wrapped = (steps < 0) & _is_sample(steps + wrap, usual)
        steps, restarts = steps + wrap * wrapped, restarts & ~wrapped
        # A long fall to anywhere but the first time is a gap across the wrap.
        across = (steps < -times.period / 2) & (np.abs(landing - clock[0]) > usual)
        steps, restarts = steps + times.period * across, restarts & ~across
    if times.dated or times.period == DAY:
        at_night = (landing + HOUR) % DAY < 5 * HOUR  # summer time ends between 23:00 and 04:00
        put_back = (steps <= 0) & at_night & _is_sample(steps + HOUR, usual)
        put_back &= times.dated | ~restarts
        steps, restarts = steps + HOUR * put_back, restarts & ~put_back
    return steps, restarts


def _check_one_rate(name: Any, steps: Array, rows: pd.Index, usual: float) -> None:
    even = _is_sample(steps, usual)
    edges = np.flatnonzero(np.diff(even, prepend=True, append=True)).reshape(-1, 2)
    for start, stop in edges[edges[:, 1] - edges[:, 0] >= _STRETCH][:1]:
        other = float(np.median(steps[start:stop]))
        change = (rows[start], usual, other) if start else (rows[stop], other, usual)
        raise _rate_change(name, *change)
    # A smaller change hides among even steps, so compare the means of ever longer windows.
    steps, rows = steps[even], rows[even]
    ahead = np.append(0, np.cumsum(steps - steps.mean()))
    # The largest difference between steps may be the change itself.
    jitter = np.sort(np.abs(np.diff(steps)))[:-1].sum() / len(steps)
    window = int(np.clip(len(steps) // 3, 1, _STRETCH))
    while window < len(steps):
        means = steps.mean() + (ahead[window:] - ahead[:-window]) / window
        allowed = usual * (_SAME_RATE + 1 / window) + _DEVIATIONS * jitter / np.sqrt(window)
        if np.ptp(means) > allowed:
            before, after = means[sorted([means.argmin(), means.argmax()])]
            raise _rate_change(name, rows[np.abs(ahead[:-1]).argmax()], before, after)
        window *= 2


def _rate_change(name: Any, row: int, before: float, after: float) -> ValueError:
    return ValueError(
        f"column {name!r}: the sample time changes from {before:.4g} to {after:.4g} at row {row}; "
        f"a model has only one, so split the log there, resample it, {_WAY_OUT}"
    )


def _check_gaps(name: Any, steps: Array, even: Any, usual: float) -> None:
    """Gaps must be the exception, and not the beat of a clock that is rounded."""
    if even.mean() < 0.5:
        raise ValueError(
            f"column {name!r}: the rows are not evenly spaced in time, with steps from "
            f"{steps.min():.4g} to {steps.max():.4g}: resample the log, {_WAY_OUT}"
        )
    # Steps of 1.25, rounded to whole numbers, are 1, 1, 1, 2, 1, 1, 1, 2.
    beats = np.diff(np.flatnonzero(_is_sample(steps - usual, usual) & ~even))
    if len(beats) >= _STRETCH and (beat := np.median(beats)) < _STRETCH:
        steady = max(np.isin(beats, [beat, beat + side]).mean() for side in (-1, 1))
        if steady > 0.9:
            raise ValueError(
                f"column {name!r}: one step in {beat:.0f} is twice the others, so either the times "
                f"are rounded or rows are dropped: save the times with more digits, {_WAY_OUT}"
            )
