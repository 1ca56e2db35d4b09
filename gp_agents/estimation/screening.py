"""The one rule for bad samples.

A missing output is replaced by its prediction. So is a wild one, but only if the prediction has
earned that trust, and only once: a second wild sample means that the plant itself has moved.
Unless it lies far outside the range and repeats a wild one exactly: that is an error code.
"""

from math import isfinite

from gp_agents.arrays import Records, clipped, record_type
from gp_envs.jit import inner

# An estimator's prediction of one scaled output, noise included.
EXPECTATION = record_type("mean", "variance")
# Of an output: good predictions in a row, or -1 after a wild reading; the last wild reading; and
# a count of recent repeats.
RECORD = ("calm", "code", "repeats")
UNMODELLED = 0.25**2  # the variance expected of an output that no model predicts

# A sample is wild if it misses by a quarter of the range, which no noise does, and by so many
# deviations that no honest doubt explains it.
_WILD_GAP, _WILD_DEVIATIONS = 0.5, 8.0
_CALM_SAMPLES = 3  # well-predicted in a row earn the trust
_FAR_OUTSIDE = 1.5  # half-ranges from the middle
_FROZEN = 2  # repeats; a model that learns nothing from a healthy sensor's repeats loses little
_THAW, _LONGEST_FREEZE = 2, 40.0  # the count wears off, so that the state can recover first
ABSURD = 5.0  # half-ranges: a miss of this size is doubted once, whatever the model's record


@inner
def is_bad(reading: float, expected: Records, track: Records) -> bool:
    """Judge a scaled reading, and keep the output's `RECORD` in `track`."""
    if not isfinite(reading) or (reading == track["code"] and abs(reading) > _FAR_OUTSIDE):
        return True
    repeats = track["repeats"] + (1 if reading == track["clean"] else -_THAW)
    track["repeats"] = clipped(repeats, 0.0, _LONGEST_FREEZE)
    gap, calm = abs(reading - expected["mean"]), track["calm"]
    wild = gap > _WILD_GAP and gap * gap > _WILD_DEVIATIONS**2 * expected["variance"]
    if wild:
        track["calm"], track["code"] = -1, reading
    else:
        track["calm"] = max(calm, 0) + 1 if gap <= _WILD_GAP else 0
    return wild and (calm >= _CALM_SAMPLES or (calm >= 0 and gap > ABSURD))


@inner
def is_suspect(track: Records) -> bool:
    """Whether the last reading, though taken for the state, is too odd to learn a model from."""
    return track["calm"] < 0 or track["repeats"] >= _FROZEN
