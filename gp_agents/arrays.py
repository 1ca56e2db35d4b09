"""Small array operations. Those for compiled loops allocate nothing and sum in a fixed order."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gp_envs.checks import Array, numbers
from gp_envs.jit import inner

Records = Any  # a NumPy structured array, or one entry of it, whose fields compiled code names
NUDGE = 1e-5  # of central differences: near the cube root of rounding error, where they are best


def record_type(*fields: str) -> np.dtype[Any]:
    """A structured type of float fields: as cheap to pass as a table, and it has names."""
    return np.dtype([(field, np.float64) for field in fields])


def zeros(*shapes: Any) -> list[Array]:
    """Working room: an array of each shape."""
    return [np.zeros(shape) for shape in shapes]


def shaped(name: str, value: Any, *shape: int | None) -> Array:
    """A float copy that must have this shape, in which None stands for any length."""
    array = numbers(name, value)
    lengths = zip(shape, array.shape, strict=False)
    if array.ndim != len(shape) or any(wanted not in (None, got) for wanted, got in lengths):
        raise ValueError(f"{name} must have shape {shape}, got {array.shape}")
    return array


def diagonal(matrix: Array) -> Array:
    """A view that can be written to."""
    return np.einsum("ii->i", matrix)


def slopes_of(function: Callable[[Array], Array], at: Array, sizes: Array) -> Array:
    """The Jacobian by central differences, given the typical size of each entry of `at`."""
    steps = NUDGE * sizes
    changes = [function(at + step) - function(at - step) for step in np.diag(steps)]
    return np.array(changes).T / (2 * steps)


@inner
def clipped(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@inner
def copy(source: Array, out: Array) -> None:
    for i in range(len(source)):
        out[i] = source[i]


@inner
def clear(out: Array) -> None:
    for i in range(len(out)):
        out[i] = 0.0


@inner
def dot(a: Array, b: Array) -> float:
    """Over the length of a. Four running sums let the processor overlap the additions."""
    first = second = third = fourth = 0.0
    quads = len(a) // 4
    for i in range(quads):
        first += a[4 * i] * b[4 * i]
        second += a[4 * i + 1] * b[4 * i + 1]
        third += a[4 * i + 2] * b[4 * i + 2]
        fourth += a[4 * i + 3] * b[4 * i + 3]
    for i in range(4 * quads, len(a)):
        first += a[i] * b[i]
    return (first + second) + (third + fourth)


@inner
def add_multiple(factor: float, values: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] += factor * values[i]


@inner
def add_product(a: Array, b: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] += a[i] * b[i]


@inner
def add_rows(weights: Array, matrix: Array, out: Array) -> None:
    """out += weights @ matrix. Zero weights cost nothing, so sparse structure needs no code."""
    for i in range(len(weights)):
        weight = weights[i]
        if weight != 0:
            for j in range(len(out)):
                out[j] += weight * matrix[i, j]


@inner
def multiply(a: Array, b: Array, out: Array) -> None:
    """out = a @ b."""
    for i in range(len(a)):
        clear(out[i])
        add_rows(a[i], b, out[i])
