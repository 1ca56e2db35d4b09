"""Exact GP regression on a Cholesky factor that grows by one row a sample."""

from math import sqrt
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack, solve_triangular

from gp_agents.gp.kernels import Kernel
from gp_agents.gp.likelihood import fit_kernel, flat_prior, log_marginal_likelihood, noisy_cholesky
from gp_agents.gp.regressor import Regressor, floored
from gp_envs.checks import Array, whole

MAX_POINTS = 10_000


def _packed_length(rows: int) -> int:
    return rows * (rows + 1) // 2


class ExactGP(Regressor):
    """Keeps every sample, up to `MAX_POINTS`. An update or a prediction costs O(n^2).

    With L L' = k(x, x) + noise I, it holds the rows of L end to end, and L^-1 y.
    """

    saved_settings = ("kernel", "noise")
    saved_state = ("size", "x", "y", "packed", "whitened_y")

    def __init__(self, kernel: Kernel, noise: float) -> None:
        super().__init__(kernel, noise)
        self.size = 0
        self._x, self._y = np.zeros((0, kernel.dims)), np.zeros(0)
        self._packed, self._whitened_y = np.zeros(0), np.zeros(0)

    @property
    def x(self) -> Array:
        return self._x[: self.size]

    @property
    def y(self) -> Array:
        return self._y[: self.size]

    def fit(self, x: Any, y: Any) -> "ExactGP":
        """Replace the data, and factorise under the present kernel and noise."""
        x, y = self.kernel.points(x), np.array(y, dtype=np.float64)
        if y.shape != (len(x),) or not np.isfinite(y).all():
            raise ValueError(f"y must be finite and have shape ({len(x)},), got {y.shape}")
        _check_size(len(x))
        lower = noisy_cholesky(self.kernel, self.noise, x) if len(x) else np.zeros((0, 0))
        self._packed = lower[np.tri(len(x), dtype=bool)]
        self._whitened_y = solve_triangular(lower, y, lower=True, check_finite=False)
        self._x, self._y, self.size = x, y, len(x)
        return self

    def _reserve(self, capacity: int) -> None:
        room = capacity - len(self._y)
        self._x = np.pad(self._x, ((0, room), (0, 0)))
        self._y, self._whitened_y = (np.pad(a, (0, room)) for a in (self._y, self._whitened_y))
        self._packed = np.pad(self._packed, (0, _packed_length(capacity) - len(self._packed)))

    def _make_room(self, state: dict[str, Any]) -> None:
        self._reserve(whole("capacity", len(state["y"]), state["size"], MAX_POINTS))
        whole("size", state["size"], 0, MAX_POINTS)

    def _whiten(self, points: Array) -> tuple[Array, Array]:
        """L^-1 k(x, point), a row a point, and k(points, points)."""
        both = self.kernel.matrix(points, np.concatenate([self.x, points]))
        whitened = both[:, : self.size]
        for row in whitened if self.size else ():
            blas.dtpsv(self.size, self._packed, row, trans=True, overwrite_x=True)
        return whitened, both[:, self.size :]

    def _update(self, point: Array, y: float) -> None:
        size = self.size
        _check_size(size + 1)
        if size == len(self._y):
            self._reserve(min(size + size // 2 + 16, MAX_POINTS))
        (row,), prior = self._whiten(point)
        pivot = sqrt(max(prior.item() - row @ row, 0.0) + floored(self.noise, prior.item()))
        end = _packed_length(size + 1) - 1
        self._packed[end - size : end], self._packed[end] = row, pivot
        self._whitened_y[size] = (y - row @ self._whitened_y[:size]) / pivot
        self._x[size], self._y[size] = point, y
        self.size += 1

    def joint(self, x: Any) -> tuple[Array, Array]:
        whitened, prior = self._whiten(self.kernel.points(x))
        return whitened @ self._whitened_y[: self.size], prior - whitened @ whitened.T

    def learn_kernel(self, iterations: int) -> None:
        """Search from the present kernel and from the first: alone, the present one gets stuck."""
        data, home = (self.noise, self.x, self.y), flat_prior(self._first_kernel, self.noise)
        found = [
            fit_kernel(start, *data, learn_noise=False, prior=home, iterations=iterations)[0]
            for start in (self.kernel, self._first_kernel)
        ]
        self.kernel = max(found, key=lambda kernel: log_marginal_likelihood(kernel, *data)[0])
        self.fit(self.x, self.y)

    def redundancy(self) -> Array:
        """How precisely the other samples predict each one: the diagonal of (K + noise I)^-1."""
        lower = np.zeros((self.size, self.size))
        lower[np.tri(self.size, dtype=bool)] = self._packed[: _packed_length(self.size)]
        return np.square(lapack.dtrtri(lower.T, overwrite_c=True)[0]).sum(axis=1)


def _check_size(size: int) -> None:
    if size > MAX_POINTS:
        raise ValueError(f"an exact GP holds at most {MAX_POINTS:,} points, got {size:,}")
