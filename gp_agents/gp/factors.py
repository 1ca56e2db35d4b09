"""The factors that kernels are made of, and their translation into a table for compiled code."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gp_agents.arrays import NUDGE, shaped
from gp_agents.callback import token_of
from gp_agents.gp import profiles, table
from gp_agents.scale import unscaled
from gp_agents.storage import Storable
from gp_envs.checks import Array, whole

FAMILIES = {
    "squared_exponential": profiles.SQUARED_EXPONENTIAL,
    "matern32": profiles.MATERN32,
    "matern52": profiles.MATERN52,
    "constant": table.CONSTANT,
    "linear": table.LINEAR,
}


@dataclass(frozen=True, eq=False)
class Factor(Storable):
    """One factor of a term, apart from the values of its hyperparameters.

    Attributes:
        family: A key of `FAMILIES`, or a user's function covariance(a, b, **hyperparameters).
        places: Where each hyperparameter lies among its kernel's values: an index, or a list.
        x_scale: Takes the leading columns of a point to the units of the hyperparameters.
        gain: Takes the factor from those units to the kernel's.
        column: The one that a linear factor multiplies.
        label: Marks the factor as belonging to a named part of its kernel.
    """

    family: str | Callable[..., Any]
    places: dict[str, Any]
    x_scale: Array
    gain: float = 1.0
    column: int = 0
    label: str = ""

    saved_settings = ("family", "places", "x_scale", "gain", "column", "label")

    def __post_init__(self) -> None:
        if not (callable(self.family) or self.family in FAMILIES):
            raise ValueError(f"there is no kernel family {self.family!r}")

    @property
    def name(self) -> str:
        family = self.family
        return family if isinstance(family, str) else getattr(family, "__name__", "custom")

    def moved(self, offset: int) -> "Factor":
        """The same factor, once `offset` other values have been put before its own."""
        places = {name: np.add(place, offset).tolist() for name, place in self.places.items()}
        return replace(self, places=places)


Terms = tuple[tuple[Factor, ...], ...]


class _PythonFactor:
    """Answers compiled code's requests from a user's covariance function."""

    def __init__(self, factor: Factor, values: Array) -> None:
        self._function: Any = factor.family
        self._scale = factor.x_scale
        self._values = {name: values[place] for name, place in factor.places.items()}

    def _matrix(self, a: Array, b: Array) -> Array:
        a, b = (unscaled(points[:, : self._scale.shape[1]], self._scale) for points in (a, b))
        result = self._function(a, b, **self._values)
        matrix = shaped("a covariance function's result", result, len(a), len(b))
        if not np.isfinite(matrix).all() and np.isfinite(a).all():
            raise ValueError(f"a covariance function's result must be finite, at {self._values}")
        return matrix

    def __call__(self, request: int, centres: Array, x: Array, weights: Array, out: Array) -> None:
        if request == table.VARIANCE:
            out[0] = self._matrix(x[None], x[None]).item()
        elif request == table.VALUES:
            out[:] = self._matrix(x[None], centres.T[: len(out)])[0]
        else:
            nudges = NUDGE * np.eye(len(x))
            sums = self._matrix(np.vstack([x + nudges, x - nudges]), centres.T) @ weights
            out += (sums[: len(x)] - sums[len(x) :]) / (2 * NUDGE)


class Layout:
    """All of a kernel's table that its values leave alone, so that a search need not redo it."""

    def __init__(self, dims: int, terms: Terms) -> None:
        self._factors = [factor for term in terms for factor in term]
        count = whole("the number of factors", len(self._factors), 1, 10_000)
        self._records, self._stretch = np.zeros(count, table.FACTOR), np.zeros((count, dims))
        # A row a factor: the places of its variance and its lengths. The last place holds 1.
        self.places = np.full((count, 1 + dims), -1)
        sizes = [len(term) for term in terms]
        self._records["stop"] = np.repeat(np.cumsum(sizes), sizes)
        self._records["first"] = self._records["stop"] - np.repeat(sizes, sizes)
        for row, factor in enumerate(self._factors):
            self._lay_out(row, factor, dims)
        self._python = np.flatnonzero(self._records["family"] == table.PYTHON).tolist()

    def _lay_out(self, row: int, factor: Factor, dims: int) -> None:
        record, (middle, half) = self._records[row], factor.x_scale
        record["variance"] = factor.gain
        if not isinstance(factor.family, str):
            record["family"] = table.PYTHON
            return
        record["family"] = FAMILIES[factor.family]
        self.places[row, 0] = factor.places.get("variance", -1)
        if factor.family == "linear":
            column = record["column"] = whole("times", factor.column, 0, dims - 1)
            record["origin"] = -middle[column] / half[column]
            record["variance"] *= half[column] ** 2
        elif factor.family != "constant":
            self.places[row, 1 : 1 + len(half)] = factor.places["lengths"]
            self._stretch[row, : len(half)] = half

    def python_places(self) -> set[int]:
        places = (self._factors[row].places.values() for row in self._python)
        return {int(index) for own in places for place in own for index in np.ravel(place)}

    def table(self, values: Array) -> tuple[table.Table, list[_PythonFactor]]:
        """The table, and the callbacks that must be kept alive beside it."""
        records, chosen = self._records.copy(), np.append(values, 1.0)[self.places]
        records["variance"] *= chosen[:, 0]
        callbacks = [_PythonFactor(self._factors[row], values) for row in self._python]
        for row, callback in zip(self._python, callbacks, strict=True):
            records["token"][row] = token_of(callback)
        return table.Table(records, (self._stretch / chosen[:, 1:]) ** 2), callbacks
