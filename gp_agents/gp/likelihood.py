"""The marginal likelihood, and its maximisation."""

from math import log
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack
from scipy.optimize import minimize

from gp_agents.arrays import diagonal
from gp_agents.gp.kernels import Kernel
from gp_agents.gp.regressor import floored
from gp_envs.checks import Array

# A logarithm this far from its prior mean is pushed back. Bounds in its place would make
# L-BFGS-B's first step reckless.
_WALL = 40.0
_SCOUT_POINTS = 150  # enough to tell the starts apart, at a small share of the cost
_LEAST_FIRST_NOISE = 1e-12  # of the data's variance, since zero has no logarithm
_GRADIENT_TOLERANCE = 1e-4  # nats for each unit of theta: far less than data can tell
_BEND_STEP = 1e-3  # of theta, in the finite difference that measures curvature
_AMPLITUDE_STEP = 30.0  # the most that one round of fitting may change an amplitude by


def noisy_cholesky(kernel: Kernel, noise: float, x: Array) -> Array:
    """The lower Cholesky factor of k(x, x) + noise I."""
    matrix = kernel.matrix(x, x, lower=True)
    diagonal(matrix)[:] += floored(noise, diagonal(matrix))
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
    x = np.ascontiguousarray(x, dtype=np.float64).reshape(len(y), kernel.dims)
    upper = noisy_cholesky(kernel, noise, x).T
    alpha = lapack.dpotrs(upper, y)[0]
    value = -0.5 * (y @ alpha + len(y) * np.log(2 * np.pi)) - np.log(np.diag(upper)).sum()
    # The value changes by -sum(weights * dC) / 2, where weights = C^-1 - alpha alpha'.
    weights = lapack.dpotri(upper, overwrite_c=True)[0].T
    weights = blas.dsyr(-1.0, alpha, a=weights.T, overwrite_a=True).T
    gradient = np.append(kernel.gradient(x, weights), noise * np.trace(weights))
    return float(value), -0.5 * gradient


def likelier_amplitudes(amplitudes: Array, means: Array, variances: Array) -> Array:
    """Prior variances for groups of weights, given their posterior with a row a group.

    This is MacKay's fixed point: the squared weights over how many of them are determined.
    """
    determined = np.sum(1 - variances / amplitudes[:, None], axis=1)
    wanted = np.sum(means**2, axis=1) / np.maximum(determined, np.finfo(float).eps)
    return np.clip(wanted, amplitudes / _AMPLITUDE_STEP, amplitudes * _AMPLITUDE_STEP)


def flat_prior(kernel: Kernel, noise: float) -> tuple[Array, Array]:
    """A prior for `fit_kernel` that only says where the search is at home."""
    centre = np.append(kernel.theta, np.log(noise or 1.0))
    return centre, np.full(len(centre), np.inf)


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

    Without a prior, the start is first brought to the size of y, so the units of y do not matter.

    Args:
        prior: Mean and deviation of a Gaussian prior on [theta, log noise]. A deviation of zero
            holds that entry where it is.
        restarts: Further random starts. On many points, all starts are tried on a subset, and
            only the best is refined on the whole.
    """
    x, y = kernel.points(x), np.asarray(y, dtype=np.float64)
    if y.shape != (len(x),) or not np.isfinite(y).all():
        raise ValueError(f"y must be finite and have shape ({len(x)},), got {y.shape}")
    size = float(np.mean(y**2)) or 1.0
    if prior is None and kernel.scalable:
        gain = size / np.mean([kernel.matrix(row, row) for row in x[:_SCOUT_POINTS, None]])
        kernel = kernel.amplified(gain)
        if learn_noise:
            noise *= gain
    if learn_noise:
        noise = max(noise, _LEAST_FIRST_NOISE * size)
    search = _Search(kernel, noise, prior or flat_prior(kernel, noise), learn_noise, iterations)
    if not search.start.size:
        return kernel, noise

    rng = np.random.default_rng(seed)
    many = len(x) > 2 * _SCOUT_POINTS
    scouts = rng.choice(len(x), _SCOUT_POINTS, replace=False) if many else slice(None)
    starts = [search.start, *(search.start + rng.normal(size=(restarts, len(search.start))))]
    found = [search.descend(start, x[scouts], y[scouts]) for start in starts]
    _, best = min(found, key=lambda cost_and_values: cost_and_values[0])
    if many:
        # Curvature on the subset scales the axes, which saves costly evaluations on the whole.
        _, best = search.descend(best, x, y, search.axis_units(best, x[scouts], y[scouts]))
    return search.unpack(best)


class _Search:
    """The negative log posterior of the free entries of [theta, log noise], and its descent."""

    def __init__(
        self, kernel: Kernel, noise: float, prior: Any, learn_noise: bool, iterations: int
    ) -> None:
        centre, spread = prior
        self._kernel, self._noise, self._iterations = kernel, noise, iterations
        self._free = spread > 0
        self._free[-1] &= learn_noise
        self._all = flat_prior(kernel, noise)[0]
        self._centre, self._spread = centre[self._free], spread[self._free]
        self.start = self._all[self._free]

    def unpack(self, values: Array) -> tuple[Kernel, float]:
        self._all[self._free] = values
        noise = float(np.exp(self._all[-1])) if self._free[-1] else self._noise
        return self._kernel.with_theta(self._all[:-1]), noise

    def _inside(self, values: Array) -> Array:
        return np.clip(values, self._centre - _WALL, self._centre + _WALL)

    def _cost(self, values: Array, x: Array, y: Array) -> tuple[float, Array]:
        inside = self._inside(values)
        value, gradient = log_marginal_likelihood(*self.unpack(inside), x, y)
        value += len(y) / 2 * log(y @ y / len(y) or 1.0)  # so that tolerances ignore y's units
        pull, beyond = (values - self._centre) / self._spread, values - inside
        slope = pull / self._spread + np.where(beyond, beyond, -gradient[self._free])
        return 0.5 * float(pull @ pull + beyond @ beyond) - value, slope

    def axis_units(self, values: Array, x: Array, y: Array) -> Array:
        """For each entry, a step that changes the cost by about one: curvature^-1/2."""
        slope = self._cost(values, x, y)[1]
        nudged = [self._cost(values + step, x, y)[1] for step in _BEND_STEP * np.eye(len(values))]
        return np.maximum((np.diag(nudged) - slope) / _BEND_STEP, 1.0) ** -0.5

    def descend(self, values: Array, x: Array, y: Array, unit: Any = 1.0) -> tuple[float, Array]:
        def cost(steps: Array) -> tuple[float, Array]:
            value, gradient = self._cost(values + steps * unit, x, y)
            return value, gradient * unit

        options = {"maxiter": self._iterations, "gtol": _GRADIENT_TOLERANCE}
        found = minimize(cost, 0 * values, jac=True, method="L-BFGS-B", options=options)
        return found.fun, self._inside(values + found.x * unit)
