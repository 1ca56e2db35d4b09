"""The compiled part of `response`: dead times read from step responses, and paths after them.

`times` are a forecast's samples, and `steps` (samples, outputs, inputs) its step responses.
"""

from functools import cache
from typing import Any

import numpy as np

from gp_envs.checks import Array
from gp_envs.jit import in_place, inner

_ONSET = 0.15  # of a step response's steepest rise: the dead time is over when it rises so fast


@inner
def _rise(times: Any, step: Array, k: int) -> float:
    return abs(step[k] - step[k - 1]) / (times[k] - times[k - 1]) if k else abs(step[0])


@inner
def _onset(times: Any, step: Array) -> int:
    """The index of the first sample that is past a step response's dead time."""
    steepest = 0.0
    for k in range(len(times)):
        steepest = max(steepest, _rise(times, step, k))
    for k in range(len(times)):
        if _rise(times, step, k) > _ONSET * steepest:
            return k
    return len(times) - 1


@inner
def _reached(times: Any, step: Array, wait: float) -> float:
    """A step response, this long after its dead time."""
    k = _onset(times, step)
    time, value = (times[k - 1], step[k - 1]) if k else (-1, 0.0)
    end = time + wait
    while k < len(times) - 1 and times[k] < end:
        time, value, k = times[k], step[k], k + 1
    return value + (step[k] - value) * min((end - time) / (times[k] - time), 1.0)


@in_place
def add_effects(times: Any, steps: Array, weights: Array, wait: float, effects: Array) -> None:
    """For each input, the weighted squares of its steps' responses after this wait."""
    for j in range(len(weights)):
        for i in range(len(effects)):
            effects[i] += weights[j] * _reached(times, steps[:, j, i], wait) ** 2


@in_place
def lay_paths(
    times: Any, y: Array, steps: Array, before: Array, poles: Array, reference: Array, path: Array
) -> None:
    """Within the dead time a path is the forecast, so that it asks for nothing."""
    for j in range(len(poles)):
        onset = len(times) - 1 if poles[j] else 0
        for i in range(steps.shape[2]):
            onset = min(onset, _onset(times, steps[:, j, i]))
        for k in range(onset):
            path[times[k], j] = y[k, j]
        level = y[onset - 1, j] if onset else before[j]
        for t in range(times[onset - 1] + 1 if onset else 0, len(path)):
            wanted = reference[min(t, len(reference) - 1), j]
            path[t, j] = level = wanted + poles[j] * (level - wanted)


@cache
def compile_paths() -> None:
    """Ahead of any loop, since a response time may be assigned to one that runs."""
    times, steps, one = np.zeros(1, np.int64), np.ones((1, 1, 1)), np.ones(1)
    lay_paths(times, steps[0], steps, one, one, steps[0], np.ones((1, 1)))
    add_effects(times, steps, one, 1.0, np.ones(1))
