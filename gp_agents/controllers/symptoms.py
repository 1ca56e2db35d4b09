"""What goes wrong in a loop, read from its signals at a constant cost a sample.

Each symptom has a score with two thresholds, so that it does not flicker. All is in half-ranges.
"""

from math import inf, isnan
from typing import Any

from gp_agents.arrays import Records, record_type
from gp_agents.bundle import Bundle
from gp_envs.checks import Array
from gp_envs.jit import in_place, inner

# Bits of the answer.
DEAD, FROZEN, SURPRISED, RUNNING_AWAY, CYCLING, CHATTERING, SATURATED = (2**i for i in range(7))

# A signal's swings from one extreme to the next. The sums and `asked`, which is how far the
# references moved, run from the last turn; `size` and `length` are those of the swing before.
_SWINGS = ("extreme", "origin", "rising", "age", "sum", "squares", "asked", "size", "length", "run")
INPUT = record_type(*_SWINGS, "cycling", "pinned")
OUTPUT = record_type(
    *_SWINGS,
    *("cycling", "reference", "last", "change", "count", "missing", "dead", "frozen"),
    *("jitter", "noise", "still", "pushed", "surprise", "surprised", "least_error", "away"),
)

_MISSING = 3  # readings in a row make a sensor dead, and as many good ones revive it
_MEMORY = 50.0  # samples over which a sensor's habits are averaged
# A sensor's jitter is the share of its readings that turn back to a new value: 2/3 for white noise,
# and less the coarser its rounding. Above the first of these, it would repeat itself for the second
# over its jitter less than once in a million samples.
_NOISY, _STILL = 0.1, 6.0
_PUSH = 0.5  # a move of the input that a quiet sensor must answer

_LEAST_SWING, _NOISE_SWING = 0.04, 12.0  # 2% of range, and about seven deviations
_GROSS_SWING = 0.5  # a quarter of the range
_INPUT_SWING, _QUICK = 0.6, 40  # an input's counts if it is 30% of range, in so many samples
_LEVERAGE = 30.0  # how much further than its reference a tight loop may move its input
_TURN = 0.3  # of the last swing: a reversal by less is a ripple on it
_SUSTAINED, _REGULAR, _SLACK = 0.75, 2.5, 3  # against the last swing: size, and length in samples
_BUSY = 0.27  # RMS over size: a sine has 0.35, and a load's blip between rests less
_ASKED = 0.2  # of a swing: if the references moved this much, they explain it
_SWINGS_ON, _SWINGS_OFF = 6.0, 2.0

_WILD, _VISIBLE = 4.0**2, 0.02  # a surprise is this many variances, and 1% of range
_SURPRISE_RATE, _SURPRISE_ON, _SURPRISE_OFF = 0.1, 0.6, 0.1
_AWAY = 0.3  # the growth of an error that the input at its limit should have prevented
_AT_LIMIT, _PINNED = 0.999, 3  # an input is at its limit after this many samples there


class Chart(Bundle):
    """The first four are those of `Signals`."""

    now: Array
    applied: Array
    measured: Array
    expected: Records
    inputs: Records
    outputs: Records
    pushed_from: Array  # (outputs, inputs): the inputs when each reading last changed
    places: Any  # of each output's reference in `now`; 0 if it has none
    patience: Array  # the samples within which an input must show in an output


@inner
def _follow_swings(swings: Records, value: float, least: float, gross: float, asked: float) -> None:
    """Count the swings of at least this size that are alike, and that nobody asked for.

    One of the `gross` size counts twice.
    """
    swings.age += 1
    swings.sum += value
    swings.squares += value * value
    swings.asked += asked
    if swings.age > _REGULAR * swings.length + _SLACK:
        swings.run = swings.size = 0.0
    back = swings.extreme - value if swings.rising else value - swings.extreme
    if back < 0:
        swings.extreme = value
    elif back > max(least, _TURN * swings.size):
        size, centre = abs(swings.extreme - swings.origin), (swings.extreme + swings.origin) / 2
        spread = (swings.squares - 2 * centre * swings.sum) / swings.age + centre * centre
        alike = size > _SUSTAINED * swings.size and _REGULAR * swings.age + _SLACK > swings.length
        busy = spread > (_BUSY * size) ** 2
        if swings.asked > _ASKED * size:
            swings.run = max(swings.run - 1, 0.0)
        else:
            longer = min(swings.run + 1 + (size > gross), _SWINGS_ON)
            swings.run = longer if alike and busy else swings.run / 2
        swings.size, swings.length, swings.rising = size, swings.age, 1 - swings.rising
        swings.origin, swings.extreme = swings.extreme, value
        swings.age = swings.sum = swings.squares = swings.asked = 0.0
    swings.cycling = swings.run >= (_SWINGS_OFF if swings.cycling else _SWINGS_ON)


@inner
def _is_frozen(chart: Chart, j: int, y: float, wanting: bool) -> bool:
    """A noisy sensor must go on jittering, and a quiet one must answer a push of the input.

    That holds only while the loop is `wanting` a change: a push may also be meant to prevent one.
    """
    output = chart.outputs[j]
    change = y - output.last if output.count else 0.0
    if change or not output.count:
        turns = change * output.change < 0
        # The repeats count among its habits only now that they have ended.
        kept = (1 - 1 / _MEMORY) ** min(output.still + 1, _MEMORY)
        output.jitter = kept * output.jitter + (turns and change != -output.change) / _MEMORY
        bend = min(abs(output.change), abs(change)) if turns else 0.0
        output.noise += (bend - output.noise) / min(output.count + 1, _MEMORY)
        output.still = output.pushed = 0.0
        for i in range(len(chart.applied)):
            chart.pushed_from[j, i] = chart.applied[i]
    else:
        output.still += 1
        push = 0.0
        for i in range(len(chart.applied)):
            push = max(push, abs(chart.applied[i] - chart.pushed_from[j, i]))
        output.pushed += wanting and push > _PUSH
    output.last, output.change, output.count = y, change, output.count + 1
    silent = output.jitter > _NOISY and output.still * output.jitter > _STILL
    return silent or output.pushed > chart.patience[0]


@inner
def _signs_of_loss(chart: Chart, j: int, error: float, saturated: bool) -> int:
    output, miss = chart.outputs[j], chart.measured[j] - chart.expected[j].mean
    wild = abs(miss) > _VISIBLE and miss * miss > _WILD * chart.expected[j].variance
    output.surprise += _SURPRISE_RATE * (wild - output.surprise)
    output.surprised = output.surprise > (_SURPRISE_OFF if output.surprised else _SURPRISE_ON)
    output.least_error = min(output.least_error, error)
    output.away = output.away + 1 if saturated and error > output.least_error + _AWAY else 0.0
    return SURPRISED * int(output.surprised) | RUNNING_AWAY * (output.away > chart.patience[0] / 2)


@in_place
def examine(chart: Chart) -> int:
    """Take in a screened transition, and return the bits of its symptoms."""
    found, asked, saturated = 0, 0.0, False
    for j in range(len(chart.outputs)):
        output = chart.outputs[j]
        reference = chart.now[chart.places[j]] if chart.places[j] else 0.0
        moved = abs(reference - output.reference) if output.count else 0.0
        output.least_error = output.least_error + moved if output.count else inf
        output.reference, asked = reference, asked + moved
    for i in range(len(chart.inputs)):
        own, u = chart.inputs[i], chart.applied[i]
        own.pinned = (
            min(own.pinned + 1, 2 * _PINNED) if abs(u) > _AT_LIMIT else max(own.pinned - 1, 0)
        )
        saturated |= own.pinned >= _PINNED
        _follow_swings(own, u, _INPUT_SWING, inf, _LEVERAGE * asked)
        found |= CHATTERING * int(own.cycling) * (own.length <= _QUICK)
    for j in range(len(chart.outputs)):
        output, y = chart.outputs[j], chart.measured[j]
        output.missing = min(max(output.missing + (1 if isnan(y) else -1), 0), _MISSING)
        output.dead = output.missing >= (1 if output.dead else _MISSING)
        found |= DEAD * int(output.dead)
        if isnan(y):
            continue
        error = abs(y - output.reference) if chart.places[j] else 0.0
        output.frozen = _is_frozen(chart, j, y, saturated or error > _VISIBLE)
        found |= FROZEN * int(output.frozen) | _signs_of_loss(chart, j, error, saturated)
        if chart.places[j]:
            least = max(_LEAST_SWING, _NOISE_SWING * output.noise)
            _follow_swings(output, y, least, _GROSS_SWING, asked)
            found |= CYCLING * int(output.cycling)
    return found | SATURATED * saturated
