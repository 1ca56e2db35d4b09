"""Kernels: sums of products of factors, with named hyperparameters. `families` makes them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gp_agents.arrays import NUDGE, shaped
from gp_agents.gp import table
from gp_agents.gp.factors import Factor, Layout, Terms
from gp_agents.scale import unscaled
from gp_agents.storage import Storable
from gp_envs.checks import Array, numbers, whole

MAX_DIMS = 10_000


class Kernel(Storable):
    """An immutable covariance function of points with `dims` columns. `+` and `*` combine them.

    Args:
        values: All the hyperparameters, which the factors refer to by place.
        free: Which of them a search may move. `theta` holds the logarithms of those.
        overall: Which are variances that, multiplied together by a number, multiply the kernel.
    """

    saved_settings = ("dims", "terms", "values", "free", "overall")

    def __init__(self, dims: int, terms: Terms, values: Any, free: Any, overall: Any) -> None:
        self.dims, self.terms = whole("a kernel's dimensions", dims, 1, MAX_DIMS), terms
        self.values = shaped("values", values, None)
        self.free = shaped("free", free, len(self.values)).astype(bool)
        self.overall = shaped("overall", overall, len(self.values)).astype(bool)

    def __init_subclass__(cls) -> None:
        raise TypeError("for a kernel of your own, pass its function to gp.from_covariance")

    def __repr__(self) -> str:
        formula = " + ".join(" * ".join(factor.name for factor in term) for term in self.terms)
        return f"Kernel({formula}; {self.hyperparameters})"

    # Evaluating

    def __call__(self, a: Any, b: Any) -> Array:
        """The matrix k(a, b), for a row of each a point."""
        return self.matrix(self.points(a), self.points(b))

    def points(self, x: Any) -> Array:
        """Check one point, or a row of `x` a point, and return the rows."""
        rows = np.atleast_2d(numbers("x", x))
        if rows.ndim != 2 or rows.shape[1] != self.dims:
            raise ValueError(f"x must have shape (points, {self.dims}), got {np.shape(x)}")
        if not np.isfinite(rows).all():
            raise ValueError("x must be finite")
        return rows

    def matrix(self, a: Array, b: Array, *, lower: bool = False) -> Array:
        """k(a, b) for checked points. With `lower`, it is zero above the diagonal."""
        out, work = np.zeros((len(a), len(b))), table.workspace(len(self.table.factors), len(b))
        table.fill_matrix(self.table, a, b.T.copy(), lower, out, work)
        return out

    def gradient(self, x: Array, weights: Array) -> Array:
        """d/d theta of sum(weights * k(x, x)), given the symmetric weights' lower triangle."""
        places = self._layout.places
        found, work = np.zeros(places.shape), table.workspace(len(places), len(x))
        table.add_derivatives(self.table, x, x.T.copy(), weights, found, np.empty(len(x)), work)
        slopes = np.zeros(len(self.values) + 1)
        np.add.at(slopes, places, found)
        for place in self._layout.python_places():
            if self.free[place]:
                slopes[place] = self._numerical_slope(place, x, weights)
        return slopes[:-1][self.free]

    def _numerical_slope(self, place: int, x: Array, weights: Array) -> float:
        """One entry of `gradient`, for a hyperparameter of a user's function."""
        nudge = np.exp(NUDGE * (np.arange(len(self.values)) == place))
        above, below = (self.with_values(self.values * by) for by in (nudge, 1 / nudge))
        change = weights * (above.matrix(x, x, lower=True) - below.matrix(x, x, lower=True))
        return float(2 * change.sum() - change.trace()) / (2 * NUDGE)

    @cached_property
    def _layout(self) -> Layout:
        return Layout(self.dims, self.terms)

    @cached_property
    def _table_and_callbacks(self) -> tuple[table.Table, Any]:
        return self._layout.table(self.values)

    @property
    def table(self) -> table.Table:
        """The form that compiled code takes, valid while this kernel lives."""
        return self._table_and_callbacks[0]

    # Hyperparameters

    @property
    def theta(self) -> Array:
        return np.log(self.values[self.free])

    def with_theta(self, theta: Array) -> "Kernel":
        values = self.values.copy()
        values[self.free] = np.exp(theta)
        return self.with_values(values)

    def with_values(self, values: Array) -> "Kernel":
        return self.copied(values=values, _layout=self._layout)

    def _places(self) -> dict[str, Any]:
        """By name. If there are several factors, each name starts with its factor's."""
        factors = {repr(f.places): f for term in self.terms for f in term if f.places}.values()
        totals, seen = Counter(factor.name for factor in factors), Counter[str]()
        named: dict[str, Any] = {}
        for factor in factors:
            seen[factor.name] += 1
            number = f"_{seen[factor.name]}" if totals[factor.name] > 1 else ""
            prefix = f"{factor.name}{number}." if len(factors) > 1 else ""
            named |= {prefix + name: place for name, place in factor.places.items()}
        return named

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """The values by name, in the units that the kernel was made in."""
        return {name: self.values[place].tolist() for name, place in self._places().items()}

    def describe(self, axes: Sequence[str]) -> dict[str, Any]:
        """The hyperparameters, with each length under the name of its column."""
        return {
            name: dict(zip(axes, value, strict=False)) if name.endswith("lengths") else value
            for name, value in self.hyperparameters.items()
        }

    def called(self, name: str) -> Any:
        """Which values have this name, in full or after a factor's."""
        found = np.zeros(len(self.values), dtype=bool)
        for full_name, place in self._places().items():
            found[place] |= name in (full_name, full_name.rpartition(".")[2])
        return found

    def fixed(self, *names: str) -> "Kernel":
        """A copy in which no search moves these hyperparameters; all of them if none is named."""
        free = self.free & bool(names)
        for name in names:
            if not self.called(name).any():
                raise ValueError(f"no hyperparameter is called {name!r}: {list(self._places())}")
            free &= ~self.called(name)
        return Kernel(self.dims, self.terms, self.values, free, self.overall)

    @property
    def scalable(self) -> bool:
        """Whether the kernel's overall variance is free."""
        return bool(self.overall.any() and self.free[self.overall].all())

    def amplified(self, factor: float) -> "Kernel":
        """The kernel times a number, through its variances."""
        return self.with_values(np.where(self.overall, factor * self.values, self.values))

    def with_variance(self, variance: float) -> "Kernel":
        """Amplified to this variance for points of about unit size, unless that is fixed."""
        return self.amplified(variance / self.typical_variance) if self.scalable else self

    @property
    def typical_variance(self) -> float:
        corners = np.outer([-1.0, 1.0], np.ones(self.dims))
        return float(self.matrix(corners, corners).diagonal().mean())

    def stretched(self, factor: float) -> "Kernel":
        """With each length that is not fixed multiplied by a number."""
        moved = self.called("lengths") & self.free
        return self.with_values(np.where(moved, factor * self.values, self.values))

    # Combining

    def __add__(self, other: "Kernel") -> "Kernel":
        terms = self.terms + self._following(other)
        both = self.overall.any() and other.overall.any()  # or no number would multiply the sum
        return self._joined(other, terms, np.append(self.overall, other.overall) & both)

    def __mul__(self, other: "Kernel") -> "Kernel":
        following = self._following(other)
        terms = tuple(ours + theirs for ours in self.terms for theirs in following)
        second = other.scalable and not self.scalable  # one side's variances carry the product's
        overall = np.append(self.overall & (not second), other.overall & second)
        return self._joined(other, terms, overall)

    def _following(self, other: "Kernel") -> Terms:
        if not isinstance(other, Kernel):
            raise TypeError(f"a kernel combines only with a kernel, got {type(other).__name__}")
        if other.dims != self.dims:
            raise ValueError(f"cannot combine kernels of {self.dims} and {other.dims} dimensions")
        return other._changed(lambda factor, _: factor.moved(len(self.values))).terms

    def _joined(self, other: "Kernel", terms: Terms, overall: Any) -> "Kernel":
        values, free = np.append(self.values, other.values), np.append(self.free, other.free)
        return Kernel(self.dims, terms, values, free, overall)

    def _changed(self, change: Callable[[Factor, int], Factor]) -> "Kernel":
        """Apply `change` to each factor and its position in its term."""
        terms = tuple(tuple(change(f, i) for i, f in enumerate(term)) for term in self.terms)
        return Kernel(self.dims, terms, self.values, self.free, self.overall)

    def divided(self, variance: float) -> "Kernel":
        """The kernel over a number, as in a change of units: its hyperparameters stay."""

        def change(factor: Factor, position: int) -> Factor:
            return replace(factor, gain=factor.gain / variance) if position == 0 else factor

        return self._changed(change)

    def rescaled(self, x_scale: Array, y_half: float) -> "Kernel":
        """The same kernel for scaled points and values. Its hyperparameters keep their units."""

        def change(factor: Factor, _: int) -> Factor:
            middle, half = x_scale[:, : factor.x_scale.shape[1]]
            both = np.array([unscaled(middle, factor.x_scale), half * factor.x_scale[1]])
            return replace(factor, x_scale=both)

        return self._changed(change).divided(y_half**2)

    def padded(self, columns: int) -> "Kernel":
        """The same kernel for points with further columns, which it ignores."""
        return Kernel(self.dims + columns, self.terms, self.values, self.free, self.overall)

    def labelled(self, label: str) -> "Kernel":
        """Marked, so that `part` can find it again in a sum."""
        return self._changed(lambda factor, _: replace(factor, label=label))

    def part(self, label: str) -> "Kernel":
        terms = tuple(term for term in self.terms if term[0].label == label)
        return Kernel(self.dims, terms, self.values, self.free, self.overall)
