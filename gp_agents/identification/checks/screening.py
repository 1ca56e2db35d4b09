"""Takes error codes and spikes out of a log, and fills short gaps.

`glitches` finds what looks wrong in each signal alone, and `causes` keeps what the other signals
account for. The rest is taken out. A gap costs a fit the state of its free run, so a short one is
filled: an output by interpolation, and an input by holding it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gp_agents.identification.checks.causes import unanswered, unexplained
from gp_agents.identification.checks.glitches import Glitch, glitches, mask_of, spans
from gp_agents.identification.checks.interpolation import corrections
from gp_agents.identification.rows import breaks_in
from gp_envs.checks import Array

LONGEST_FILL = 3  # rows; over more, an interpolated output or a held input would be invented data
_MOST_FAULTY = 0.2  # of a column: with more gaps it is sampled slowly, with more zeros switched off
_SHOWN = 5  # spans named in a note

Names = Sequence[str] | None


def column_name(kind: str, names: Names, j: int) -> str:
    """As messages give it. `kind` is "input" or "output"."""
    letter = "u" if kind == "input" else "y"
    return f"{kind} {names[j]!r}" if names else f"{kind} {letter}[:, {j}]"


def input_name(names: Names, j: int, planned: int) -> str:
    """The same for an input. Those after the first `planned` are disturbances, and have names."""
    return column_name("input" if j < planned else "disturbance", names, j)


def screened(
    u: Array, y: Array, u_names: Names = None, y_names: Names = None, n_d: int = 0
) -> tuple[Array, Array, list[str]]:
    """Repaired copies of a checked log, and a note on each repair. Rows count from 0.

    The last `n_d` inputs are measured disturbances, whose sensors may miss a reading too.
    """
    read, u, y, notes = y, u.copy(), y.copy(), list[str]()
    breaks, planned = breaks_in(u, y), u.shape[1] - n_d
    for j in range(planned, u.shape[1]):
        missing = np.isnan(u[:, j]) & ~breaks
        notes += _interpolate(input_name(u_names, j, planned), u[:, j], missing, breaks)
    suspects = [_suspect_inputs(values) for values in u.T]
    for j, values in enumerate(y.T):
        name, missing = column_name("output", y_names, j), np.isnan(values) & ~breaks
        false = unexplained(glitches(values, may_hold=False), values, u, suspects)
        notes += _repair(name, values, false, breaks, hold=False)
        notes += _interpolate(name, values, missing, breaks)
    for j, false in enumerate(unanswered(suspects, u, y)):
        notes += _repair(input_name(u_names, j, planned), u[:, j], false, breaks, hold=True)
    for values, readings in zip(y.T, read.T, strict=True):
        values += corrections(u, values, (values != readings) & ~np.isnan(values))
    return u, y, notes


def _suspect_inputs(values: Array) -> list[Glitch]:
    """A step up and a later one down are an input's ordinary work, unless to a code or to zero."""
    seldom_off = np.mean(values == 0) <= _MOST_FAULTY
    return [
        glitch
        for glitch in glitches(values, may_hold=True)
        if glitch.far
        or (glitch.returns and glitch.is_short)
        or (seldom_off and values[glitch.start] == 0)
    ]


def _repair(name: str, values: Array, false: list[Glitch], breaks: Any, hold: bool) -> list[str]:
    bad = mask_of(false, len(values)) & ~np.isnan(values)
    read = values.copy()
    values[bad] = np.nan
    filled = _fill(values, bad, breaks, hold)
    fates = {"held at the value before" if hold else "interpolated": filled}
    fates["left out"] = bad & ~filled
    return [
        f"{name} {_readings(read[rows])} in {_listed(rows)}, which the rest of the log "
        f"cannot account for: {fate}"
        for fate, rows in fates.items()
        if rows.any()
    ]


def _interpolate(name: str, values: Array, missing: Any, breaks: Any) -> list[str]:
    if missing.mean() > _MOST_FAULTY:
        return []
    filled = _fill(values, missing, breaks, hold=False)
    return [f"{name} has no reading in {_listed(filled)}: interpolated"] if filled.any() else []


def _fill(values: Array, wanted: Any, breaks: Any, hold: bool) -> Any:
    """Fill the wanted rows of each short gap that lies inside a run, and say which those were."""
    filled = np.zeros(len(values), dtype=bool)
    for gap in spans(np.isnan(values)) if wanted.any() else ():
        inside = gap.start > 0 and gap.stop < len(values) and not breaks[gap].any()
        if inside and gap.stop - gap.start <= LONGEST_FILL and wanted[gap].any():
            before, after = values[gap.start - 1], values[gap.start - 1 if hold else gap.stop]
            values[gap] = np.linspace(before, after, gap.stop - gap.start + 2)[1:-1]
            filled[gap] = True
    return filled & wanted


def _readings(values: Array) -> str:
    return f"reads {values[0]:g}" if np.ptp(values) == 0 else "has stray readings"


def _listed(rows: Any) -> str:
    found = spans(rows)
    shown = [f"{s.start}" + f" to {s.stop - 1}" * (s.stop > s.start + 1) for s in found[:_SHOWN]]
    more = f" and others, {rows.sum()} in all" if len(found) > _SHOWN else ""
    return f"row{'s' * bool(rows.sum() > 1)} {', '.join(shown)}{more}"
