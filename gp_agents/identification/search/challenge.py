"""Runs a model on inputs that its log did not hold, which is what its user will do.

A model can fit a log by a hair: an unstable mode that the first state just cancels, or a curve that
turns away where the log happened not to go. Held-out rows lie among fitted ones, and do not show
that.
"""

import numpy as np

from gp_agents.identification.fitting import FreeRun
from gp_envs.checks import Array

_ROWS = 2500  # of each kind of input, at most
_LARGER = 1.3
_HOLDS = 12  # of the inputs, each for an equal share of the rows


def other_inputs(inputs: Array) -> tuple[Array, Array]:
    """The log's inputs backwards, with some of them then held for long; and the log's, larger."""
    some, middle = inputs[:_ROWS], inputs.mean(axis=0)
    held = np.repeat(
        np.random.default_rng(0).permutation(some)[:_HOLDS], len(some) // _HOLDS, axis=0
    )
    return np.vstack([some[::-1], held]), middle + _LARGER * (some - middle)


def response(run: FreeRun, inputs: Array) -> Array:
    """From the state that the log's first row suggests."""
    simulator = run.simulator
    simulator.load(run.fit.weights)
    start = simulator.points(run.rows.x[:1])[0][0]
    return simulator.outputs(start, simulator.no_load, inputs, len(inputs))
