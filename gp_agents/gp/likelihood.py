"""The marginal likelihood, and its maximisation."""

from typing import Any

import numpy as np
from scipy.linalg import blas, lapack
from scipy.optimize import minimize

from gp_agents.gp.kernels import Kernel
from gp_agents.gp.regressor import NOISE_FLOOR
from gp_envs.checks import Array

_WALL = 40.0  # logarithms beyond it are pushed back; bounds would make the first step reckless
_SCOUT_POINTS = 150


def noisy_cholesky(kernel: Kernel, noise: float, x: Array) -> Array:
    """The lower Cholesky factor of k(x, x) + noise I."""
    matrix = kernel.lower_triangle(x)
    diagonal = np.einsum("ii->i", matrix)
    diagonal += np.maximum(noise, NOISE_FLOOR * diagonal + 1e-300)
    # The transpose is in Fortran order, so LAPACK works in place.
    upper, failed = lapack.dpotrf(matrix.T, overwrite_a=True, clean=False)
    if failed:
        raise np.linalg.LinAlgError("the kernel matrix is not positive definite")
    return upper.T


def log_marginal_likelihood(
    kernel: Kernel, noise: float, x: Array, y: Array
) -> tuple[float, Array]:
    """-(y' C^-1 y + log|C| + n log 2 pi) / 2, where C = k(x, x) + noise I.

    Also returns the gradient with respect to `kernel.theta` and, last, log(noise).
    """
    upper = noisy_cholesky(kernel, noise, x).T
    alpha = lapack.dpotrs(upper, y)[0]
    value = -0.5 * (y @ alpha + len(y) * np.log(2 * np.pi)) - np.log(np.diag(upper)).sum()
    weights = lapack.dpotri(upper, overwrite_c=True)[0].T
    weights = blas.dsyr(-1.0, alpha, a=weights.T, overwrite_a=True).T
    gradient = np.append(kernel.gradient(x, weights), noise * np.trace(weights))
    return float(value), -0.5 * gradient


def fit_kernel(
    kernel: Kernel,
    noise: float,
    x: Any,
    y: Any,
    *,
    learn_noise: bool = True,
    prior: tuple[Array, Array] | None = None,
    restarts: int = 0,
    iterations: int = 100,
    seed: int = 0,
) -> tuple[Kernel, float]:
    """The kernel and noise variance of greatest marginal likelihood, starting from those given.

    Args:
        prior: Mean and deviation of a Gaussian prior on [theta, log noise]. A deviation of zero
            holds that entry where it is.
        restarts: Further random starts. On many points, all starts are tried on a subset, and
            only the best is refined on the whole.
    """
    x, y = kernel.points(x), np.asarray(y, dtype=np.float64)
    if y.shape != (len(x),) or not np.isfinite(y).all():
        raise ValueError(f"y must be finite and have shape ({len(x)},), got {y.shape}")
    start = np.append(kernel.theta, np.log(max(noise, 1e-12)))
    centre, spread = prior or (start, np.full(len(start), np.inf))
    free = spread > 0
    free[-1] &= learn_noise
    centre, spread, full = centre[free], spread[free], start.copy()

    def unpack(values: Array) -> tuple[Kernel, float]:
        full[free] = values
        return kernel.with_theta(full[:-1]), float(np.exp(full[-1])) if free[-1] else noise

    def cost(values: Array, rows: Any) -> tuple[float, Array]:
        inside = np.clip(values, -_WALL, _WALL)
        value, gradient = log_marginal_likelihood(*unpack(inside), x[rows], y[rows])
        pull, beyond = (values - centre) / spread, values - inside
        slope = pull / spread + np.where(beyond, beyond, -gradient[free])
        return 0.5 * float(pull @ pull + beyond @ beyond) - value, slope

    def descend(values: Array, rows: Any, unit: Any = 1.0) -> tuple[float, Array]:
        def scaled(steps: Array) -> tuple[float, Array]:
            value, gradient = cost(steps * unit, rows)
            return value, gradient * unit

        options = {"maxiter": iterations, "gtol": 1e-4}
        found = minimize(scaled, values / unit, jac=True, method="L-BFGS-B", options=options)
        return found.fun, np.clip(found.x * unit, -_WALL, _WALL)

    rng = np.random.default_rng(seed)
    many = len(x) > 2 * _SCOUT_POINTS
    scouts = rng.choice(len(x), _SCOUT_POINTS, replace=False) if many else slice(None)
    starts = [start[free], *(start[free] + rng.normal(size=(restarts, free.sum())))]
    best = min((descend(values, scouts) for values in starts), key=lambda found: found[0])[1]
    if many:
        # Curvature on the subset scales the axes, which saves costly evaluations on the whole.
        slope = cost(best, scouts)[1]
        bends = np.diag([cost(best + 1e-3 * axis, scouts)[1] - slope for axis in np.eye(len(best))])
        best = descend(best, slice(None), np.maximum(bends * 1e3, 1.0) ** -0.5)[1]
    return unpack(best)
