"""The one conversion between units.

A scale is an array of two rows, a column a channel: the middle of a range and half its width.
Scaled values count half-widths from the middle, so the range becomes [-1, 1].
"""

from typing import Any

import numpy as np

from gp_envs.checks import Array
from gp_envs.jit import inner


@inner
def scaled(value: Any, scale: Array) -> Any:
    return (value - scale[0]) / scale[1]


@inner
def unscaled(value: Any, scale: Array) -> Any:
    return scale[0] + scale[1] * value


def seen_from(outer: Array, scale: Array) -> Array:
    """The scale that takes values scaled by `outer` to values scaled by `scale`."""
    return np.array([scaled(scale[0], outer), scale[1] / outer[1]])


def identity(channels: int) -> Array:
    return np.array([np.zeros(channels), np.ones(channels)])
