"""What a model knows about noise and sensors, a record for each output."""

import numpy as np

from gp_agents.arrays import Records, record_type
from gp_agents.scale import unscaled
from gp_envs.checks import Array
from gp_envs.jit import inner

# Variances of noise in the process, of noise in the sensor, and of the load's change in a sample;
# then the levels beyond which the sensor reads no further.
SENSOR = record_type("process", "noise", "drift", "floor", "ceiling")
LEAST_NOISE = 1e-10  # in half-ranges squared: keeps the fit of a noise-free log well posed
_PASSING = 25.0  # samples of a load's drift that are as much noise in the process
ROUNDING = 1e-9  # of a half-range: what a change of units may move a reading by


def sensors_with(process: Array, noise: Array | float = 0.0, drift: Array | float = 0.0) -> Records:
    """Sensors that never saturate."""
    sensors = np.zeros(len(process), SENSOR)
    sensors["process"], sensors["noise"], sensors["drift"] = process, noise, drift
    sensors["floor"], sensors["ceiling"] = -np.inf, np.inf
    return sensors


def without_drift(sensors: Records) -> Records:
    """For a free run, in which a passing disturbance must not stay: it counts as noise."""
    changed = sensors.copy()
    changed["process"], changed["drift"] = sensors["process"] + _PASSING * sensors["drift"], 0.0
    return changed


def in_units(sensors: Records, scale: Array) -> Records:
    """The sensors once their scaled outputs have been unscaled."""
    changed = sensors.copy()
    for variance in "process", "noise", "drift":
        changed[variance] *= scale[1] ** 2
    for level in "floor", "ceiling":
        changed[level] = unscaled(sensors[level], scale)
    return changed


@inner
def pinned(sensor: Records, reading: Array | float, estimate: Array | float) -> Array | bool:
    """Whether a reading says nothing new: it is at a limit that the estimate has reached too."""
    floor, ceiling = sensor["floor"] + ROUNDING, sensor["ceiling"] - ROUNDING
    below = (reading <= floor) & (estimate <= floor)
    return below | ((reading >= ceiling) & (estimate >= ceiling))


@inner
def disprove_limits(sensor: Records, reading: float) -> None:
    """A reading beyond a supposed limit shows that it is none."""
    if reading < sensor["floor"] - ROUNDING:
        sensor["floor"] = -np.inf
    if reading > sensor["ceiling"] + ROUNDING:
        sensor["ceiling"] = np.inf
