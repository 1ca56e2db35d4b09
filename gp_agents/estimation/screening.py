"""The one rule for bad samples.

A missing output is replaced by its prediction. So is a wild one, but only if the prediction has
earned that trust, and only once: a second wild sample means that the plant itself has moved.
"""

from math import isfinite

from gp_agents.arrays import Records, record_type
from gp_envs.jit import inner

# An estimator's prediction of one scaled output, noise included.
EXPECTATION = record_type("mean", "variance")
UNMODELLED = 0.25**2  # the variance expected of an output that no model predicts

# A sample is wild if it misses by a quarter of the range, which no noise does, and by so many
# deviations that no honest doubt explains it.
_WILD_GAP, _WILD_DEVIATIONS = 0.5, 8.0
_CALM_SAMPLES = 3  # well-predicted in a row earn the trust
_ABSURD_GAP = 50.0  # half-ranges: an error code, whatever the model's record


@inner
def is_bad(reading: float, expected: Records, track: Records) -> bool:
    """Judge a scaled reading. `track["calm"]` counts good predictions; -1 follows a wild one."""
    if not isfinite(reading):
        return True
    gap, calm = abs(reading - expected["mean"]), track["calm"]
    wild = gap > _WILD_GAP and gap * gap > _WILD_DEVIATIONS**2 * expected["variance"]
    if wild:
        track["calm"] = -1
    else:
        track["calm"] = max(calm, 0) + 1 if gap <= _WILD_GAP else 0
    return wild and (calm >= _CALM_SAMPLES or (calm >= 0 and gap > _ABSURD_GAP))
