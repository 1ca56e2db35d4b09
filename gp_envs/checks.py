"""Argument checks whose errors name the argument, what was expected and what came."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def whole(name: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ValueError(f"{name} must be a whole number from {low} to {high:,}, got {value!r}")
    return int(value)


def non_negative(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number, zero or more, got {value!r}")
    return float(value)


def positive(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number above zero, got {value!r}")
    return float(value)


def numbers(name: str, value: Any) -> Array:
    """A fresh C-ordered float64 copy, the one array type that compiled code is built for."""
    try:
        return np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None


def sized(name: str, value: Any, size: int) -> Array:
    """A flat array of exactly `size` numbers."""
    values = numbers(name, value).ravel()
    if len(values) != size:
        raise ValueError(f"{name} must give {size} values, got {len(values)}")
    return values


def per_channel(name: str, value: Any, channels: int) -> Array:
    """One entry a channel, from a scalar or a sequence of that length."""
    array = numbers(name, value)
    if array.shape not in ((), (1,), (channels,)) or np.isnan(array).any():
        raise ValueError(f"{name} must be one number or {channels}, one a channel, got {value!r}")
    return np.full(channels, array)


def columns(name: str, value: Any) -> Array:
    """A (samples, channels) array; a flat sequence is one channel."""
    array = numbers(name, value)
    if array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(
            f"{name} must have shape (samples,) or (samples, channels), got {array.shape}"
        )
    return array.reshape(len(array), -1)


def held(rows: Array, count: int) -> Array:
    """A copy that is cut to this many rows, or has the last one held."""
    return rows[np.minimum(np.arange(count), len(rows) - 1)]


def copy_into(buffer: Array, name: str, value: Any) -> None:
    """Fill a buffer from a value of the same shape; a number may stand for one entry."""
    shape = value.shape if type(value) is np.ndarray else numbers(name, value).shape
    if shape != buffer.shape and (shape or buffer.size != 1):
        raise ValueError(f"{name} must have shape {buffer.shape}, got {shape}")
    buffer[...] = value
