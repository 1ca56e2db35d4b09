"""The interface that the exact and the recursive GP share."""

from abc import ABC, abstractmethod
from math import isfinite
from typing import Any, ClassVar

import numpy as np

from gp_agents.gp.kernels import Kernel
from gp_agents.storage import Names, Storable
from gp_envs.checks import Array, non_negative

NOISE_FLOOR = 1e-9  # of the prior variance: keeps duplicate, noise-free points well posed
_CHUNK = 8  # points a joint prediction, whose cost is quadratic, when only variances are wanted


class Regressor(Storable, ABC):
    """Zero-mean GP regression, one sample at a time. `noise` is a variance."""

    saved_state: ClassVar[Names] = ("kernel_values", "noise")

    def __init__(self, kernel: Kernel, noise: float) -> None:
        self.kernel = self._first_kernel = kernel
        self.noise = non_negative("noise", noise)

    def _settings(self) -> dict[str, Any]:
        return {**super()._settings(), "kernel": self._first_kernel}

    @property
    def _kernel_values(self) -> Array:
        return self.kernel.values

    @_kernel_values.setter
    def _kernel_values(self, values: Array) -> None:
        self.kernel = self.kernel.with_values(values)

    def update(self, x: Any, y: float) -> None:
        """Learn that y was measured at the point x."""
        point = self.kernel.points(x)
        if len(point) != 1 or not isfinite(y):
            raise ValueError(f"expected one point and a finite y, got {len(point)} and {y}")
        self._update(point, float(y))

    def predict(self, x: Any) -> tuple[Array, Array]:
        """Mean and variance of the latent function at each row of x."""
        rows = self.kernel.points(x)
        parts = [self.joint(rows[i : i + _CHUNK]) for i in range(0, len(rows), _CHUNK)]
        variance = np.concatenate([np.diag(cov) for _, cov in parts])
        return np.concatenate([mean for mean, _ in parts]), np.maximum(variance, 0.0)

    @abstractmethod
    def joint(self, x: Any) -> tuple[Array, Array]:
        """Mean and covariance matrix of the latent function at the rows of x."""

    @abstractmethod
    def _update(self, point: Array, y: float) -> None: ...

    @abstractmethod
    def learn_kernel(self, iterations: int) -> None:
        """Move the kernel's hyperparameters towards greater likelihood."""


def floored(noise: float, prior_variance: Any) -> Any:
    """The noise variance, or as much of it as rounding error calls for."""
    return np.maximum(noise, NOISE_FLOOR * prior_variance + 1e-300)
