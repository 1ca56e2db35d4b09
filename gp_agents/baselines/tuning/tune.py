"""`tune_pid`: a design at the operating point and, if the plant is nonlinear, along its curve."""

from dataclasses import replace
from typing import Any

import numpy as np

from gp_agents.baselines.coprime import Factors
from gp_agents.baselines.robust_design import MAX_SENSITIVITY
from gp_agents.baselines.tuning.credible import credible
from gp_agents.baselines.tuning.design import Wishes, designed
from gp_agents.baselines.tuning.figures import Margins, Response, sensitivities, worst_ms
from gp_agents.baselines.tuning.pair import Pair
from gp_agents.baselines.tuning.result import PIDTuning
from gp_agents.baselines.tuning.settings import PIDSettings
from gp_agents.identification.describing.operating import (
    Rest,
    held_point,
    kind_of,
    names_of,
    static_curve,
)
from gp_agents.identification.model import Model
from gp_agents.threads import one_thread
from gp_envs.checks import non_negative, positive, whole

INPUT_NOISE = 0.0125  # of the actuator's range, RMS: a valve that trembles more wears out
_POINTS = 5  # of a gain schedule
_ALIKE = 0.1  # if the sensitivity changes by less than this along the curve, one tuning will do
_LITTLE_INTERACTION = 0.8, 1.25  # relative gains that the margins easily cover


@one_thread
def tune_pid(
    model: Model,
    *,
    u_range: Any = None,
    ms: float | None = None,
    derivative: bool = True,
    weight: float | None = None,
    input_noise: float = INPUT_NOISE,
    u: Any = None,
    y: Any = None,
    d: Any = None,
    input: str | int | None = None,
    output: str | int | None = None,
    schedule: bool = True,
    seed: int = 0,
) -> PIDTuning:
    """Robust PID settings for a model, with their margins and a predicted response.

    Args:
        u_range: The actuator's limits (low, high); the logged range if None.
        ms: The most that Ms and Mt may be. If None it is 1.6, and is raised, with a note, for a
            plant on which that cannot be had.
        derivative: False for a PI.
        weight: The set-point weight, if it is not to be chosen.
        input_noise: The RMS move that sensor noise may give the input, as a share of `u_range`.
        u: The inputs at the operating point; or `y`, and `d`, as in `Model.summary`.
        input: The name or index of the one that the PID moves; `output` likewise.
        schedule: False leaves out the gain schedule of a nonlinear model.
        seed: Draws the plants that stand for the model's uncertainty.
    """
    if not isinstance(model, Model):
        raise ValueError(f"PID settings need a model, from identify, got a {type(model).__name__}")
    if ms is not None and positive("ms", ms) <= 1:
        raise ValueError(f"ms must be above 1, and is usually from 1.2 to 2, got {ms}")
    if weight is not None and non_negative("weight", weight) > 1:
        raise ValueError(f"weight must be from 0 to 1, got {weight}")
    noise = positive("input_noise", input_noise)
    wishes = Wishes(ms or MAX_SENSITIVITY, ms is not None, bool(derivative), weight, noise)
    seed = whole("seed", seed, 0, 2**63 - 1)
    pair = Pair.of(model, input, output, u_range)
    rest, firm = held_point(model, model.resting_inputs(u, d), y, [pair.input], pair.spec.u_range)

    tuning = _tuning_at(pair, rest, firm, wishes, seed)
    notes = [*tuning.notes, *_interaction(pair, rest)]
    if u_range is None:
        notes.append(
            "The input's range was taken from the log. If the actuator's is wider, give it: the "
            "gains are held down so that noise moves the input by only a small share of it."
        )
    tuning = replace(tuning, notes=tuple(notes))
    if schedule and kind_of(model) != "linear":
        return _scheduled(tuning, rest, wishes, seed)
    return tuning


def _tuning_at(pair: Pair, rest: Rest, firm: Any, wishes: Wishes, seed: int) -> PIDTuning:
    model, notes = credible(pair.model, rest)
    doubts = replace(pair, model=model).doubts(rest, firm, seed)
    design = designed(pair, rest, doubts, wishes)
    settings = PIDSettings.from_gains(design.gains, pair.unit, pair.spec.dt)
    gains = settings.gains(pair.unit, pair.spec.dt)
    u, y = pair.levels(rest)
    eased = (
        f"No settings keep both Ms and Mt within {wishes.ms:g} and the input's noise within its "
        f"limit on this plant, so each limit was raised {design.eased:.2f} times. Read the margins."
    )
    spread = [sensitivities(gains, plants) for plants in (pair.plant(rest), doubts)]
    return PIDTuning(
        settings=settings,
        margins=Margins.of(gains, pair, pair.path(rest), doubts),
        response=Response.of(gains, pair, design.trial, y),
        u=u,
        y=y,
        sensitivity=np.abs(np.vstack(spread)),
        feedforward=pair.feedforward(rest),
        notes=(*notes, eased) if design.eased > 1 else tuple(notes),
        pair=pair,
    )


def _interaction(pair: Pair, rest: Rest) -> list[str]:
    model, relative = pair.model, pair.relative_gain(rest)
    held = "The settings are for this loop alone, with every other input held."
    if relative is None:
        others = [name for j, name in enumerate(names_of(model)[1]) if j != pair.output]
        if others:
            return [f"The input may also move {', '.join(others)}, which nothing here holds."]
        return [held] * (model.planned > 1)
    if relative <= 0:
        effect = "closing the other loops reverses its gain, so choose another pair"
    elif _LITTLE_INTERACTION[0] <= relative <= _LITTLE_INTERACTION[1]:
        effect = "closing the other loops hardly changes its steady gain"
    else:
        effect = (
            f"closing the other loops multiplies its steady gain by {1 / relative:.2g}, so expect "
            "to detune, with a lower Ms, or use GPMPC"
        )
    return [f"{held} Its relative gain is {relative:.2f}: {effect}. The margins omit that."]


def _scheduled(tuning: PIDTuning, rest: Rest, wishes: Wishes, seed: int) -> PIDTuning:
    pair = tuning.pair
    curve = static_curve(pair.model, rest, pair.input)
    curve = [point for point in curve if abs(pair.resting_input(point)) <= 1 or point is rest]
    plants = Factors(*map(np.array, zip(*map(pair.plant, curve), strict=True)))
    gains = tuning.settings.gains(pair.unit, pair.spec.dt)
    changes = sensitivities(gains, plants) - sensitivities(gains, pair.plant(rest))
    worst = worst_ms(gains, plants)
    if np.abs(changes).max() < _ALIKE and worst < np.inf:
        note = "The model is nonlinear, but too slightly to need a gain schedule."
        return replace(tuning, notes=(*tuning.notes, note))

    outcome = "turn unstable" if worst == np.inf else f"reach an Ms of {worst:.2f}"
    notes = [
        f"The model is nonlinear. Kept over all of the logged region, the first settings {outcome}."
        " The predicted response is that of small moves about the operating point."
    ]
    points, free = [], np.zeros(len(rest.point), bool)
    for index in np.unique(np.linspace(0, len(curve) - 1, _POINTS).round().astype(int)):
        try:
            points.append(_tuning_at(pair, curve[index], free, wishes, seed))
        except ValueError as error:
            u, y = pair.levels(curve[index])
            notes.append(f"The schedule has no row at OP = {u:.4g}, PV = {y:.4g}: {error}.")
    if len({point.settings.action for point in points}) > 1:
        notes.append("The action changes along the schedule: do not interpolate across that.")
    points = points if not points or points[0].y <= points[-1].y else points[::-1]
    return replace(tuning, schedule=tuple(points), notes=(*tuning.notes, *notes))
