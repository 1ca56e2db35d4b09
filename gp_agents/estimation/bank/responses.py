"""The signals that a hypothesis weighs to explain an output. They are made from the input alone.

With G a pair of poles of unit gain, and D the difference between successive samples, they are

    x = G u                the response itself; its weight is the gain
    D x, D^2 x             a zero, or a delay that lies between those tried
    D G x, D^2 G x         what x gains when the poles move a little
    G u^2, G u^3           a curved valve: a GP on the input, with a polynomial kernel

No measurement enters them, so noise biases nothing and the model stays linear in its weights.
A row holds these terms, then what else the filters must remember.
"""

import numpy as np

from gp_envs.checks import Array
from gp_envs.jit import in_place, inner

X, DX, DDX, DW, DDW, SQUARE, CUBE, W, D_SQUARE, D_CUBE = range(10)
TERMS, ROW = CUBE + 1, D_CUBE + 1
OWN_TERMS = X, DW  # those that are weighed for a measured disturbance


@inner
def rise(poles: Array, level: float, last_rise: float, target: float) -> float:
    """G's next change, where `poles` holds (1 - p)(1 - q) and p q."""
    return poles[0] * (target - level) + poles[1] * last_rise


@inner
def respond(poles: Array, before: Array, u: float, after: Array) -> None:
    """Write the row that follows `before` under the input u."""
    after[DX] = rise(poles, before[X], before[DX], u)
    after[X], after[DDX] = before[X] + after[DX], after[DX] - before[DX]
    after[DW] = rise(poles, before[W], before[DW], after[X])
    after[W], after[DDW] = before[W] + after[DW], after[DW] - before[DW]
    after[D_SQUARE] = rise(poles, before[SQUARE], before[D_SQUARE], u * u)
    after[SQUARE] = before[SQUARE] + after[D_SQUARE]
    after[D_CUBE] = rise(poles, before[CUBE], before[D_CUBE], u * u * u)
    after[CUBE] = before[CUBE] + after[D_CUBE]


def at_rest(u: Array) -> Array:
    """A row for each input, once it has settled."""
    rows = np.zeros((len(u), ROW))
    rows[:, X], rows[:, W], rows[:, SQUARE], rows[:, CUBE] = u, u, u**2, u**3
    return rows


@in_place
def fill_steps(poles: Array, steps: Array) -> None:
    """Given zeros (pairs, samples, ROW), write the rows at each time since a unit step."""
    for p in range(len(poles)):
        for t in range(1, steps.shape[1]):
            respond(poles[p], steps[p, t - 1], 1.0, steps[p, t])
