"""Dead time as a queue, so that it costs a model no states.

A timeline holds the inputs as they were or will be sent, a row a sample. It begins as many samples
ago as the longest dead time, and its last row is held. Each input is read from it at its own lag.
"""

import numpy as np

from gp_envs.checks import Array


def acting_inputs(timeline: Array, delays: tuple[int, ...], steps: int) -> Array:
    """The inputs that drive each of the next steps."""
    rows = np.arange(steps)[:, None] + max(delays) - delays
    return timeline[np.minimum(rows, len(timeline) - 1), np.arange(len(delays))]


def slopes_by_plan(slopes: Array, delays: tuple[int, ...], rows: int, n_d: int) -> Array:
    """Derivatives by a flat plan, from those by the inputs that act once the least delay is over.

    The plan's last row is held, so it has the effect of all that act after it as well. `delays`
    are those of the planned inputs, which `n_d` disturbances follow in each step.
    """
    n_u, by_plan = len(delays), np.empty((*slopes.shape[:2], rows * len(delays)))
    for j, delay in enumerate(delays):
        own = slopes[:, :, (delay - min(delays)) * (n_u + n_d) + j :: n_u + n_d]
        by_plan[:, :, j::n_u] = own[:, :, :rows]
        by_plan[:, :, j - n_u] += own[:, :, rows:].sum(axis=2)
    return by_plan
