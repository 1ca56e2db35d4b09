"""A model's answers to a step: the linear ones near rest, and those of its own equations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gp_agents.dynamics.simulation import Simulator
from gp_agents.extras import require
from gp_agents.identification.describing.operating import (
    Fitted,
    Plants,
    Rest,
    drawn,
    names_of,
    operating_point,
)
from gp_agents.scale import unscaled
from gp_agents.threads import one_thread
from gp_envs.checks import Array, per_channel, whole
from gp_envs.spec import DIVERGED

TAILS = 0.025, 0.975
_PER_OCTAVE, _OCTAVES = 16, 16
# Samples since a step began to act: each at first, then ever sparser, up to about two million.
_STRIDES = np.repeat(2 ** np.arange(_OCTAVES + 1), [2 * _PER_OCTAVE] + [_PER_OCTAVE] * _OCTAVES)
TIMES = np.append(0, np.cumsum(_STRIDES))
# A step of one half-range that takes an output this many away ends where no log has been. Whether
# the plant would ever come to rest there is unknown, and of no use to a controller.
_FAR = 20.0
_LOST = 0.5  # nor is it known once the band beyond the logged range is this share of the response
_SETTLED = 0.01  # of a response's peak
_USUAL_STEP = 0.2  # half-ranges: a tenth of the logged range
_LEAST_STEPS, _USUAL_STEPS, _MOST_STEPS = 10, 20_000, 100_000


def linear_steps(rests: Sequence[Rest]) -> Array:
    """Unit step responses at `TIMES`, as (rests, times, outputs, inputs), without dead time."""
    a, b, c = map(np.array, zip(*((rest.a, rest.b, rest.c) for rest in rests), strict=True))
    x, stride = np.zeros_like(b), 1
    outputs = [c @ x]
    with np.errstate(all="ignore"):
        for wanted in _STRIDES.tolist():
            if wanted > stride:
                a, b, stride = a @ a, a @ b + b, wanted
            x = a @ x + b
            outputs.append(c @ x)
    return _bounded(np.stack(outputs, axis=1))


def _bounded(values: Array) -> Array:
    return np.clip(np.nan_to_num(values, nan=DIVERGED), -DIVERGED, DIVERGED)


def times_in_reach(response: Array, doubt: Array | float = 0.0, far: float = _FAR) -> int:
    """How many of `TIMES` a response can be followed for, if it is known to within `doubt`."""
    size = np.maximum.accumulate(np.abs(response))
    gone = ((size > far) | ((size > 1) & (doubt > _LOST * size))).any(axis=(1, 2))
    return max(int(np.argmax(gone)), _LEAST_STEPS) if gone.any() else len(TIMES)


def times_to_settle(response: Array) -> int:
    """How many of its times it takes for a response to stay near its last value, and some more."""
    response = response.reshape(len(response), -1)
    away = np.abs(response - response[-1]) > _SETTLED * np.abs(response).max()
    last = np.flatnonzero(away.any(axis=1)).max(initial=0)
    return min(max(int(last) + _PER_OCTAVE // 2, _LEAST_STEPS), len(response))


@dataclass(frozen=True, eq=False)
class StepResponse:
    """The outputs' change from rest after a step in each input alone, in physical units.

    Attributes:
        time: From the step, in the units of `dt`, or in samples if that is unknown.
        change: (samples, outputs, inputs). `low` and `high` bound its 95% band.
        size: Each input's step.
        u: The inputs at rest before it; `y` likewise.
    """

    time: Array
    change: Array
    low: Array
    high: Array
    size: Array
    u: Array
    y: Array


def _simulated(simulator: Simulator, rest: Rest, sizes: Array, steps: int) -> Array:
    change = np.zeros((steps + 1, len(rest.y), len(sizes)))

    def run(u: Array) -> Array:
        return simulator.outputs(rest.x.copy(), simulator.no_load, u[None], steps)

    unmoved = rest.y if rest.steady else run(rest.u)
    for i, (push, delay) in enumerate(zip(np.diag(sizes), rest.delays, strict=True)):
        change[1 + delay :, :, i] = (run(rest.u + push) - unmoved)[: max(steps - delay, 0)]
    return _bounded(change)


@one_thread
def step_response(
    model: Fitted, u: Any, y: Any, size: Any, steps: int | None, seed: int
) -> StepResponse:
    half_u, half_y = model.u_scale[1], model.y_scale[1]
    size = _USUAL_STEP * half_u if size is None else per_channel("size", size, len(half_u))
    if not np.isfinite(size).all():
        raise ValueError(f"size must be finite, got {size.tolist()}")
    rest, firm = operating_point(model, u, y)
    if steps is None:
        linear = linear_steps([rest])[0]
        if times_in_reach(linear) < len(TIMES):  # it never settles, so show it cross the range
            linear = linear[: times_in_reach(linear, far=2 / _USUAL_STEP)]
        steps = min(int(TIMES[times_to_settle(linear) - 1]) + max(rest.delays), _USUAL_STEPS)
    steps = whole("steps", steps, 1, _MOST_STEPS)

    def changes(plants: Plants) -> list[Array]:
        return [np.array([_simulated(*plant, size / half_u, steps) for plant in plants])]

    change = _simulated(model.simulator(), rest, size / half_u, steps)
    low, high = np.quantile(drawn(model, rest, firm, seed, changes)[0], TAILS, axis=0)
    return StepResponse(
        time=np.arange(steps + 1.0) * (model.dt or 1.0),
        change=half_y[:, None] * change,
        low=half_y[:, None] * np.fmin(low, change),
        high=half_y[:, None] * np.fmax(high, change),
        size=size,
        u=unscaled(rest.u, model.u_scale),
        y=unscaled(rest.y, model.y_scale),
    )


def to_control(model: Fitted, u: Any, y: Any) -> Any:
    """The linear system at rest, with a state for each sample that an input waits."""
    control = require("control", "control")
    rest, _ = operating_point(model, u, y)
    (n_x, n_u), n_y = rest.b.shape, len(rest.y)
    size = n_x + sum(rest.delays)
    system = np.zeros((size, size + n_u))  # [A, B]
    system[:n_x, :n_x] = rest.a
    free = n_x
    for i, delay in enumerate(rest.delays):
        queue = [size + i, *range(free, free + delay)]  # from the input to the value that acts
        system[queue[1:], queue[:-1]] = 1.0
        system[:n_x, queue[-1]] = rest.b[:, i] / model.u_scale[1, i]
        free += delay
    c = np.pad(model.y_scale[1][:, None] * rest.c, ((0, 0), (0, size - n_x)))
    # python-control keeps the dot for a subsystem's signals.
    inputs, outputs = ([name.replace(".", "_") for name in names] for names in names_of(model))
    return control.ss(
        system[:, :size], system[:, size:], c, np.zeros((n_y, n_u)), model.dt or True,
        inputs=inputs, outputs=outputs,
    )  # fmt: skip
