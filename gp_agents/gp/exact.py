"""Exact GP regression on a Cholesky factor that grows by one row a sample."""

from math import sqrt
from typing import Any

import numpy as np
from scipy.linalg import lapack, solve_triangular

from gp_agents.gp.kernels import Kernel, matrix
from gp_agents.gp.likelihood import fit_kernel, log_marginal_likelihood, noisy_cholesky
from gp_agents.gp.regressor import NOISE_FLOOR, Regressor
from gp_envs.checks import Array
from gp_envs.jit import compiled

MAX_POINTS = 10_000


@compiled
def _whiten(table: Array, x: Array, packed: Array, points: Array) -> Array:
    """L^-1 k(x, point) for each point, where `packed` holds the rows of L end to end."""
    out = matrix(table, points, x, False)
    for i in range(len(x)):
        row = packed[i * (i + 1) // 2 :]
        for p in range(len(points)):
            known = 0.0
            for j in range(i):
                known += row[j] * out[p, j]
            out[p, i] = (out[p, i] - known) / row[i]
    return out


@compiled
def _joint(
    table: Array, x: Array, packed: Array, whitened_y: Array, points: Array
) -> tuple[Array, Array]:
    v = _whiten(table, x, packed, points)
    mean, cov = np.zeros(len(points)), matrix(table, points, points, True)
    for p in range(len(points)):
        for i in range(len(x)):
            mean[p] += v[p, i] * whitened_y[i]
        for other in range(p + 1):
            explained = 0.0
            for i in range(len(x)):
                explained += v[p, i] * v[other, i]
            cov[p, other] = cov[other, p] = cov[p, other] - explained
    return mean, cov


@compiled
def _append(
    table: Array, x: Array, packed: Array, whitened_y: Array, point: Array, y: float, noise: float
) -> None:
    size, start = len(x), len(x) * (len(x) + 1) // 2
    v = _whiten(table, x, packed, point)[0]
    prior = matrix(table, point, point, False)[0, 0]
    latent = prior
    for i in range(size):
        packed[start + i] = v[i]
        latent -= v[i] * v[i]
        y -= v[i] * whitened_y[i]
    packed[start + size] = sqrt(max(latent, 0.0) + max(noise, NOISE_FLOOR * prior + 1e-300))
    whitened_y[size] = y / packed[start + size]


class ExactGP(Regressor):
    """Keeps every sample, up to `MAX_POINTS`. An update or a prediction costs O(n^2)."""

    def __init__(self, kernel: Kernel, noise: float) -> None:
        super().__init__(kernel, noise)
        self.size, self._first_kernel = 0, kernel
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

    def _update(self, point: Array, y: float) -> None:
        _check_size(self.size + 1)
        if self.size == len(self._y):
            room = self.size // 2 + 16
            capacity = self.size + room
            self._x = np.pad(self._x, ((0, room), (0, 0)))
            self._y, self._whitened_y = (np.pad(a, (0, room)) for a in (self._y, self._whitened_y))
            self._packed = np.pad(self._packed, (0, sum(range(capacity + 1)) - len(self._packed)))
        _append(self.kernel.table, self.x, self._packed, self._whitened_y, point, y, self.noise)
        self._x[self.size], self._y[self.size] = point, y
        self.size += 1

    def joint(self, x: Any) -> tuple[Array, Array]:
        points = self.kernel.points(x)
        return _joint(self.kernel.table, self.x, self._packed, self._whitened_y, points)

    def learn_kernel(self, iterations: int) -> None:
        """Search from the present kernel and from the first: alone, the present one gets stuck."""
        data = self.noise, self.x, self.y
        found = [
            fit_kernel(start, *data, learn_noise=False, iterations=iterations)[0]
            for start in (self.kernel, self._first_kernel)
        ]
        self.kernel = max(found, key=lambda kernel: log_marginal_likelihood(kernel, *data)[0])
        self.fit(self.x, self.y)

    def redundancy(self) -> Array:
        """How precisely the other samples predict each one: the diagonal of (K + noise I)^-1."""
        lower = np.zeros((self.size, self.size))
        lower[np.tri(self.size, dtype=bool)] = self._packed[: self.size * (self.size + 1) // 2]
        return np.square(lapack.dtrtri(lower.T, overwrite_c=True)[0]).sum(axis=1)


def _check_size(size: int) -> None:
    if size > MAX_POINTS:
        raise ValueError(f"an exact GP holds at most {MAX_POINTS:,} points, got {size:,}")
