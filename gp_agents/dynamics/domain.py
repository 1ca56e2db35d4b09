"""Extends a user's function to points where it has no value, such as the root of a negative level.

Estimates and plans stray there, though the plant never does, and one NaN would end a filter.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gp_envs.checks import Array, sized

NO_VALUE = ArithmeticError, ValueError  # what `math` raises where NumPy gives NaN
HALVINGS = 24  # find the edge of the domain to well within a numerical derivative's nudge


class Extended:
    """A function from a point to the next values of its `size` leading entries.

    Outside its domain, they change by as much as at its edge, on the way to a point inside.

    Args:
        name: What an error calls the function.
        trials: Typical points. A function with no value at any is a mistake, and is refused.
    """

    def __init__(
        self, name: str, function: Callable[[Array], Any], size: int, trials: Array
    ) -> None:
        self._name, self._function, self._size = name, function, size
        cause: object = "it is not finite"
        for point in trials:
            value, error = self._tried(point)
            if np.isfinite(value).all():
                self._home = point
                return
            cause = error or cause
        raise ValueError(f"{name} has no value at typical points such as {trials[0]}: {cause}")

    def _tried(self, point: Array) -> tuple[Array, Exception | None]:
        try:
            with np.errstate(all="ignore"):
                result = self._function(point.copy())
        except NO_VALUE as error:
            return np.full(self._size, np.nan), error
        return sized(self._name, result, self._size), None

    def __call__(self, point: Array) -> Array:
        value = self._tried(point)[0]
        if np.isfinite(value).all():
            return value
        inside, outside, value = self._home, point, self._tried(self._home)[0]
        for _ in range(HALVINGS):
            middle = (inside + outside) / 2
            found = self._tried(middle)[0]
            if np.isfinite(found).all():
                inside, value = middle, found
            else:
                outside = middle
        return value + (point - inside)[: self._size]
