"""Regressors of y = f(x) + g(x) u over the exact or the recursive GP."""

import numpy as np

from gp_agents.gp import affine, kernels
from gp_agents.gp.exact import MAX_POINTS, ExactGP
from gp_agents.gp.likelihood import fit_kernel
from gp_agents.gp.regressor import Regressor
from gp_envs.checks import Array, whole

DEFAULT_POINTS = 1000
_FIT_POINTS = 120
_FIRST_FIT = 20  # fewer samples mislead the fit more than they inform it
_DRIFT_TIME = 60.0  # samples


def _moments(gp: Regressor, x: Array, after: tuple[float, ...] = ()) -> list[float]:
    """The moments of a GP that is affine in u, from its joint prediction at u = 0 and u = 1."""
    (f, at_one), cov = gp.joint([[*x, 0.0, *after], [*x, 1.0, *after]])
    mu = max(cov[0, 0] - 2 * cov[0, 1] + cov[1, 1], 0.0)
    return [f, at_one - f, mu, 2 * (cov[0, 1] - cov[0, 0]), max(cov[0, 0], 0.0), gp.noise]


class EveryStepLearner(affine.AffineRegressor):
    """The paper's scheme: update a GP on points [x, u], then take some solver steps on theta."""

    def __init__(self, gp: Regressor, iterations: int) -> None:
        super().__init__()
        self.gp, self._iterations = gp, iterations
        self._x = np.zeros(gp.kernel.dims - 1)

    def focus(self, x: Array) -> None:
        self._x[:] = x
        self.moments[:] = _moments(self.gp, x)

    def update(self, u: float, y: float) -> None:
        self.gp.update([*self._x, u], y)
        if self._iterations:
            self.gp.learn_kernel(self._iterations)


class FullGP(affine.AffineRegressor):
    """The regressor of `BDFGP`: an exact GP on points [x, u, time], scaled to about [-1, 1].

    Theta is refitted under a prior each time the data have grown by a third. On a jump the data
    are dropped. At `max_points`, the quarter that the rest predict best is dropped.

    Args:
        noise: The least noise variance if known, else None.
        persistent: Which regressor is the last value of y.
    """

    def __init__(
        self,
        dims: int,
        noise: float | None = None,
        *,
        persistent: int = 0,
        max_points: int = DEFAULT_POINTS,
    ) -> None:
        super().__init__()
        self._max_points = whole("max_points", max_points, 10, MAX_POINTS)
        self._persistent = persistent
        self._least_noise = max(noise or 0.0, affine.LEAST_NOISE)
        width, u_column = dims + 2, dims
        over_x = np.array([dims**0.5] * dims + [np.inf, np.inf])
        over_time = [np.inf] * (dims + 1) + [_DRIFT_TIME]
        terms = [  # each with the prior deviations of its logarithms; zero holds one fixed
            (kernels.constant(width, affine.OFFSET_VARIANCE), [2.0]),
            (kernels.constant(width, affine.GAIN_VARIANCE, times=u_column), [2.0]),
            *(
                (kernels.constant(width, affine.SLOPE_VARIANCE, times=d), [0.0])
                for d in range(dims)
            ),
            (kernels.squared_exponential(0.35 * over_x, 0.13), [1.5] + [0.4] * dims),
            (kernels.squared_exponential(0.4 * over_x, 0.12, times=u_column), [1.5] + [0.4] * dims),
            (kernels.squared_exponential(over_time, 1e-4), [3.0, 0.0]),
            (kernels.squared_exponential(over_time, 1e-3, times=u_column), [3.0, 0.0]),
        ]
        kernel = sum((term for term, _ in terms[1:]), terms[0][0])
        self.gp = ExactGP(kernel, affine.UNKNOWN_NOISE if noise is None else self._least_noise)
        spread = np.concatenate([*(spread for _, spread in terms), [2.0 if noise is None else 1.0]])
        self._prior = (np.append(kernel.theta, np.log(self.gp.noise)), spread)
        self._x = np.full(dims, np.nan)
        self._time, self._surprise, self._until_fit = 0.0, 0.0, _FIRST_FIT

    def focus(self, x: Array) -> None:
        if not np.array_equal(x, self._x):
            self._x[:] = x
            self.moments[:] = _moments(self.gp, x, (self._time,))
            self.moments[affine.F] += x[self._persistent]

    def update(self, u: float, y: float) -> None:
        gp = self.gp
        expected, variance = affine.prediction(self.moments, u)
        score = (y - expected) ** 2 / variance
        self._surprise = affine.accumulate_surprise(self._surprise, score, y)
        if self._surprise > affine.ALARM:
            self._surprise, self._until_fit = 0.0, _FIRST_FIT // 2
            table = gp.kernel.table.copy()
            table[:2, kernels.VARIANCE] = affine.widened_prior(y)
            gp.kernel = kernels.Kernel(table)
            gp.fit(gp.x[:0], gp.y[:0])
        elif gp.size >= self._max_points:
            redundancy = gp.redundancy()
            redundancy[-gp.size // 4 :] = 0.0
            kept = np.sort(np.argsort(redundancy)[: 3 * gp.size // 4])
            gp.fit(gp.x[kept], gp.y[kept])
        gp.update([*self._x, u, self._time], y - self._x[self._persistent])
        self._x[0] = np.nan
        self._time += 1
        self._until_fit -= 1
        if self._until_fit == 0:
            self._until_fit = max(gp.size // 3, 3)
            self._refit()

    def _refit(self) -> None:
        gp = self.gp
        rows = np.linspace(0, gp.size - 1, min(gp.size, _FIT_POINTS)).astype(int)
        gp.kernel, noise = fit_kernel(
            gp.kernel, gp.noise, gp.x[rows], gp.y[rows], prior=self._prior, iterations=8
        )
        gp.noise = max(noise, self._least_noise)
        gp.fit(gp.x, gp.y)
