"""How much a sample speaks for the model that predicted it.

Errors are taken to follow Student's t, so that one freak sample cannot decide between models.
"""

from math import log

from gp_envs.jit import inner


@inner
def log_student(score: float, variance: float, degrees: float) -> float:
    """The log density, less a constant. `score` is the squared error over its `variance`."""
    return -log(variance) / 2 - (degrees + 1) / 2 * log(1 + score / degrees)
