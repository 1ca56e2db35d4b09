"""How long an inverse must hold its input to be stable, judged on a model's linearisations.

Inverting over one step cancels the model's zeros, which is ruinous if they are unstable. Aiming
further ahead, with the input held, moves the closed loop's poles from the zeros towards the poles.
"""

from typing import Any

import numpy as np

from gp_agents.dynamics.simulation import Linearisation

_HOLDS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192)
_POINTS = 30  # of the trained region; eigenvalues at all would take long and add nothing
_GOOD_SHARE = 0.8  # of the points; at the region's edge the model is not to be believed
_QUICK_POLE, _INTEGRATOR = 0.8, 0.9999  # a pole is never asked to be quicker, or slower, than these
_RINGING_POLE = -0.6  # one further left makes the input alternate visibly
_UNREACHABLE = 1e9  # stands for the infinite gain of an input that has no effect


def closed_loop_poles(local: Linearisation, output: int, hold: int, pole: float) -> Any:
    """Poles when the input is chosen to shrink the output by pole^hold over that time."""
    every = len(local.y) // _POINTS + 1
    a, b, c = local.by_state[::every], local.by_input[::every], local.y_by_state[::every, [output]]
    free, forced = a, b
    with np.errstate(all="ignore"):
        for _ in range(hold - 1):
            free, forced = a @ free, a @ forced + b
        loop = a + b @ ((pole**hold * c - c @ free) / (c @ forced))
    return np.linalg.eigvals(
        np.nan_to_num(loop, nan=_UNREACHABLE, posinf=_UNREACHABLE, neginf=-_UNREACHABLE)
    )


def has_unstable_inverse(local: Linearisation, output: int, pole: float) -> bool:
    return bool(np.median(np.abs(closed_loop_poles(local, output, 1, pole)).max(axis=1)) > 1)


def shortest_calm_hold(local: Linearisation, output: int, pole: float) -> int | None:
    """The shortest under which the loop is stable and does not ring, if any.

    Its poles may lie halfway from the model's own to the edge of stability.
    """
    own = np.linalg.eigvals(local.by_state[:: len(local.y) // _POINTS + 1])
    slowest = (1 + np.clip(np.abs(own).max(axis=1), max(pole, _QUICK_POLE), _INTEGRATOR)) / 2
    ringing = np.minimum(_RINGING_POLE, (np.maximum(own.real.min(axis=1), -1) - 1) / 2)
    for hold in _HOLDS:
        poles = closed_loop_poles(local, output, hold, pole)
        good = (np.abs(poles).max(axis=1) < slowest) & (poles.real.min(axis=1) > ringing)
        if good.mean() >= _GOOD_SHARE:
            return hold
    return None
