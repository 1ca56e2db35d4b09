"""What the bank expects of a plan: the outputs' mean, and how far they may be from it.

A few hypotheses, picked in proportion to their probability, stand for the mixture. Under each, an
output is linear in the filter's state, so its mean and variance are exact. So are their slopes by
the plan, which lets the planner weigh the doubt that a move would add.
"""

from typing import Any

import numpy as np

from gp_agents.arrays import add_multiple, add_product, clear, copy, zeros
from gp_agents.bundle import Bundle
from gp_agents.estimation.bank import responses
from gp_agents.estimation.bank.disturbances import terms_for
from gp_agents.estimation.bank.layout import (
    LEVEL,
    LOAD,
    NOISE,
    ODDS,
    RISE,
    WEIGHTS,
    Filters,
    input_weights_end,
    place,
    row_at,
)
from gp_agents.estimation.bank.responses import CUBE, DX, OWN_TERMS, SQUARE, TERMS, X
from gp_envs.checks import Array
from gp_envs.jit import in_place, inner
from gp_envs.spec import LoopSpec

LONGEST = 100  # samples that can be forecast
PICKS = 8  # a hypothesis with under half a pick's odds may be passed over


class Room(Bundle):
    """Row 0 of `factors` and `firsts` is for the output, and row 1 + m for its slope by move m."""

    starts: Any  # the sample at which each row of a plan begins
    times: Any  # the samples forecast, counted from the next
    weights: Array  # of each output and time in `effects`
    run: Array  # the rows of `responses` under the plan
    factors: Array  # (rows, states, times): what multiplies each state
    image: Array  # one row of those, times the state's second moment
    firsts: Array  # (rows, times): the mixture's means
    effects: Array  # for a step of each input: the mean square of its response, and its variance


def room_for(spec: LoopSpec, delay: int, starts: Any, times: Any, weights: Array) -> Room:
    """The times count from when the delay has passed."""
    rows, count = 1 + len(starts) * spec.n_u, len(times)
    states = WEIGHTS + spec.n_u * TERMS + terms_for(spec.n_d)
    tracked = np.isin(range(spec.n_y), spec.tracked)
    run = np.zeros((times[-1] + 1, responses.ROW))
    moments = zeros((rows, states, count), (states, count), (rows, count), (spec.n_u, 2))
    return Room(starts, times + delay, np.outer(tracked, weights / weights.sum()), run, *moments)


@inner
def _states_of(row: int, inputs: int, states: int) -> tuple[int, int]:
    """The range of states that a row depends on."""
    first = WEIGHTS + (row - 1) % inputs * TERMS
    return (first, first + TERMS) if row else (0, states)


@inner
def _fill_factors(filters: Filters, room: Room, h: int, plan: Array) -> None:
    """For hypothesis h. A move is a pulse, which is the difference of two steps."""
    p, times, starts, factors = filters.pair[h], room.times, room.starts, room.factors
    poles, steps, run = filters.poles[p], filters.steps[p], room.run
    for k in range(len(times)):
        step = steps[times[k] + 1]
        factors[0, LOAD, k], factors[0, LEVEL, k] = step[X], 1 - step[X]
        factors[0, RISE, k] = step[DX] * poles[1] / poles[0]
    for i in range(plan.shape[1]):
        delay, first, row = filters.delays[i, h], WEIGHTS + i * TERMS, 0
        before = filters.history[row_at(filters, 0), p, i]
        for t in range(times[-1] + 1 - delay):
            if row + 1 < len(plan) and t >= starts[row + 1]:
                row += 1
            responses.respond(poles, before, plan[row, i], run[t])
            before = run[t]
        for k in range(len(times)):
            t = times[k] - delay
            terms = run[t] if t >= 0 else filters.history[row_at(filters, -1 - t), p, i]
            for term in range(TERMS):
                factors[0, first + term, k] = terms[term]
        for row in range(len(plan)):
            slopes, u = factors[1 + row * plan.shape[1] + i][first:], plan[row, i]
            end = starts[row + 1] if row + 1 < len(plan) else len(steps)
            for k in range(len(times)):
                on = steps[max(times[k] + 1 - delay - starts[row], 0)]
                off = steps[max(times[k] + 1 - delay - end, 0)]
                for term in range(SQUARE):
                    slopes[term, k] = on[term] - off[term]
                slopes[SQUARE, k], slopes[CUBE, k] = 2 * u * slopes[X, k], 3 * u * u * slopes[X, k]


@inner
def _fill_disturbances(filters: Filters, room: Room, h: int) -> None:
    """Their factors under hypothesis h, which no move changes."""
    p, delay, times, run = filters.pair[h], filters.delays[0, h], room.times, room.run
    inputs, factors = len(filters.delays), room.factors[0][input_weights_end(filters) :]
    w = 0
    for i in range(inputs, filters.history.shape[2]):
        before = filters.history[row_at(filters, 0), p, i]
        for t in range(times[-1] + 1 - delay):
            responses.respond(filters.poles[p], before, filters.coming[t, i - inputs], run[t])
            before = run[t]
        for term in OWN_TERMS:
            for k in range(len(times)):
                t = times[k] - delay
                terms = run[t] if t >= 0 else filters.history[row_at(filters, -1 - t), p, i]
                factors[w, k] = terms[term]
            w += 1
    for s in range(filters.shared.shape[1]):
        for k in range(len(times)):
            factors[w + s, k] = filters.shared[times[k] + 1, s]


@inner
def _add_moments(
    filters: Filters, room: Room, j: int, h: int, share: float, seconds: Array
) -> None:
    """Add hypothesis h's share of the first and second moments of output j and its slopes."""
    mean, cov, inputs = filters.means[j, :, h], filters.covs[j, :, h], len(filters.delays)
    factors, image = room.factors, room.image
    for row in range(len(factors)):
        first, stop = _states_of(row, inputs, len(mean))
        for a in range(first, stop):
            add_multiple(share * mean[a], factors[row, a], room.firsts[row])
        for b in range(WEIGHTS if row else 0, input_weights_end(filters) if row else len(mean)):
            clear(image[b])
            for a in range(first, stop):
                moment = share * (cov[place(a, b)] + mean[a] * mean[b])
                add_multiple(moment, factors[row, a], image[b])
        for other in range(row, len(factors)):
            first, stop = _states_of(other, inputs, len(mean))
            for b in range(first, stop):
                add_product(image[b], factors[other, b], seconds[row, other])


@inner
def _add_effects(room: Room, weights: Array, doubt: Array) -> None:
    """A step of an input moves every row of the plan."""
    inputs = len(room.effects)
    for row in range(1, len(doubt)):
        effect = room.effects[(row - 1) % inputs]
        for other in range(1 + (row - 1) % inputs, len(doubt), inputs):
            for k in range(len(weights)):
                effect[0] += weights[k] * room.firsts[row, k] * room.firsts[other, k]
                effect[1] += weights[k] * doubt[row, other, k]


@in_place
def forecast(
    filters: Filters, room: Room, plan: Array, y: Array, slopes: Array, doubts: Array
) -> None:
    """Write a planner's forecast, into `doubts` that are zero."""
    firsts = room.firsts
    for effect in room.effects:
        clear(effect)
    for j in range(y.shape[1]):
        for row in range(len(firsts)):
            clear(firsts[row])
        odds, doubt, noise = filters.ledgers[j, ODDS], doubts[j], 0.0
        reached, picked = 0.5, 0  # a pick falls wherever the running sum passes a whole number
        for h in range(len(odds)):
            reached += PICKS * odds[h]
            if reached >= picked + 1 and picked < PICKS:
                picks = min(int(reached), PICKS) - picked
                _fill_factors(filters, room, h, plan)
                _fill_disturbances(filters, room, h)
                _add_moments(filters, room, j, h, picks / PICKS, doubt)
                noise += picks / PICKS * filters.ledgers[j, NOISE, h]
                picked += picks
        for row in range(len(firsts)):
            for other in range(row, len(firsts)):
                for k in range(len(y)):
                    doubt[row, other, k] -= firsts[row, k] * firsts[other, k]
                copy(doubt[row, other], doubt[other, row])
            copy(firsts[row], slopes[:, j, row - 1] if row else y[:, j])
        for k in range(len(y)):
            doubt[0, 0, k] = max(doubt[0, 0, k], 0.0) + noise
        _add_effects(room, room.weights[j], doubt)
