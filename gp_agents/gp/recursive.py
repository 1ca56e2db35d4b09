"""Huber's recursive GP on a fixed basis (Prüher & Král, eq. 14, 15 and 24)."""

from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from gp_agents.gp.kalman import correct
from gp_agents.gp.kernels import Kernel
from gp_agents.gp.likelihood import fit_kernel, flat_prior, noisy_cholesky
from gp_agents.gp.regressor import Regressor, floored
from gp_envs.checks import Array, non_negative, whole
from gp_envs.jit import in_place

MAX_BASIS = 2000

_correct = in_place(correct)


class RecursiveGP(Regressor):
    """Tracks the function's values at `basis`, at a cost that does not grow with the data.

    Args:
        basis_noise: Added to the diagonal of the basis's kernel matrix.
        mean: The first estimate of the values; zero if None.
    """

    saved_settings = ("kernel", "noise", "basis", "basis_noise")
    saved_state = ("mean", "cov", "whitener")

    def __init__(
        self, kernel: Kernel, noise: float, basis: Any, *, basis_noise: float = 0, mean: Any = None
    ) -> None:
        super().__init__(kernel, noise)
        self.basis = kernel.points(basis)
        whole("the number of basis points", len(self.basis), 1, MAX_BASIS)
        self.basis_noise = non_negative("basis_noise", basis_noise)
        self.mean = np.zeros(len(self.basis))
        self.mean += 0.0 if mean is None else mean
        lower = self._factorise()
        self.cov = lower @ lower.T

    def _factorise(self) -> Array:
        lower = noisy_cholesky(self.kernel, self.basis_noise, self.basis)
        inverse = solve_triangular(lower, np.eye(len(lower)), lower=True, check_finite=False)
        self._whitener = np.ascontiguousarray(inverse)
        return lower

    def _project(self, points: Array) -> tuple[Array, Array, Array]:
        """Eq. 15: the points' mean and covariance, and their covariance with the basis values."""
        whitened = self.kernel.matrix(points, self.basis) @ self._whitener.T
        gain = whitened @ self._whitener
        cross = gain @ self.cov
        residual = self.kernel.matrix(points, points) - whitened @ whitened.T
        return gain @ self.mean, residual + cross @ gain.T, cross

    def joint(self, x: Any) -> tuple[Array, Array]:
        return self._project(self.kernel.points(x))[:2]

    def _update(self, point: Array, y: float) -> None:
        mean, cov, cross = self._project(point)
        noise = floored(self.noise, self.kernel.matrix(point, point).item())
        _correct(self.mean, self.cov, cross[0], y - mean.item(), max(cov.item(), 0.0) + noise)

    def learn_kernel(self, iterations: int) -> None:
        """Eq. 24: the estimated values stand in for data, and their covariance is left as it is."""
        data = self.basis_noise, self.basis, self.mean
        home = flat_prior(self._first_kernel, self.basis_noise)
        self.kernel, _ = fit_kernel(
            self.kernel, *data, learn_noise=False, prior=home, iterations=iterations
        )
        self._factorise()
