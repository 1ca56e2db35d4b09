"""Regressors of y = f(x) + g(x) u over the exact or the recursive GP."""

from contextlib import suppress
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from gp_agents.gp import affine, change
from gp_agents.gp.exact import MAX_POINTS, ExactGP
from gp_agents.gp.families import affine_in_input, constant, squared_exponential
from gp_agents.gp.kernels import Kernel
from gp_agents.gp.likelihood import fit_kernel
from gp_agents.gp.regressor import Regressor
from gp_envs.checks import Array, non_negative, whole

DEFAULT_POINTS = 1000
_FIT_POINTS = 120  # bounds the time of a refit; a dozen hyperparameters need no more
_FIT_ITERATIONS = 8  # each refit goes on from the last
_FIRST_FIT = 10  # samples; about as many as there are hyperparameters
_DRIFT_TIME = 60.0  # samples over which a drifting offset or gain loses its correlation
_FIRST_LENGTH, _FIRST_VARIANCE = 0.35, 0.13  # of f and g: about the middle of the bank's members
_DRIFT_VARIANCES = (1e-4, 1e-3)  # of offset and gain: too small to matter until data raise them
# Prior deviations of logarithms. Lengths are held tightest, since a few samples overfit them.
_LENGTH_SPREAD, _VARIANCE_SPREAD, _DRIFT_SPREAD = 0.4, 1.5, 3.0


def _moments(gp: Regressor, x: Array, later: tuple[float, ...] = (), mean: float = 0.0) -> tuple:
    """The moments of a GP that is affine in u, from its joint prediction at u = 0 and u = 1."""
    (f, at_one), cov = gp.joint([[*x, 0.0, *later], [*x, 1.0, *later]])
    mu = max(cov[0, 0] - 2 * cov[0, 1] + cov[1, 1], 0.0)
    return mean + f, at_one - f, mu, 2 * (cov[0, 1] - cov[0, 0]), max(cov[0, 0], 0.0), gp.noise


class EveryStepLearner(affine.AffineRegressor):
    """The paper's scheme: update a GP on points [x, u], then take some solver steps on theta."""

    overconfidence = 1.0  # fitted to a handful of samples, it can tell only an absurd one
    saved_settings = ("gp", "iterations")
    saved_state = ("gp",)

    def __init__(self, gp: Regressor, iterations: int) -> None:
        super().__init__(gp.kernel.dims - 1, None)
        self.gp, self._iterations = gp, whole("iterations", iterations, 0, 10_000)
        self._x = np.zeros(self.dims)

    def focus(self, x: Array) -> None:
        self._x[:] = x
        self.focused[0] = _moments(self.gp, x)

    def update(self, u: float, y: float) -> None:
        self.gp.update([*self._x, u], y)
        if self._iterations:
            with suppress(ValueError):  # such as a LinAlgError: the kernel stays as it was
                self.gp.learn_kernel(self._iterations)

    def kernels(self) -> tuple[Kernel, Kernel]:
        return self.gp.kernel.part("f"), self.gp.kernel.part("g")


def _prior_kernel(shape: Kernel) -> tuple[Kernel, Array]:
    """The kernel on [x, u, time], and the prior deviations of its theta.

    Its first two values are the variances of the offset and the gain.
    """
    width, u_column = shape.dims + 2, shape.dims
    levels = constant(width, affine.OFFSET_VARIANCE)
    levels += constant(width, affine.GAIN_VARIANCE, times=u_column)
    slopes = [constant(width, affine.SLOPE_VARIANCE, times=d).fixed() for d in range(shape.dims)]
    curve = shape.stretched(_FIRST_LENGTH).with_variance(_FIRST_VARIANCE)
    curves = affine_in_input(curve, curve, later_columns=1)
    over_time = [np.inf] * (width - 1) + [_DRIFT_TIME]
    drifts = squared_exponential(over_time, _DRIFT_VARIANCES[0])
    drifts += squared_exponential(over_time, _DRIFT_VARIANCES[1], times=u_column)
    curve_spreads = np.where(curves.called("lengths"), _LENGTH_SPREAD, _VARIANCE_SPREAD)
    spreads = [_VARIANCE_SPREAD] * 2, curve_spreads[curves.free], [_DRIFT_SPREAD] * 2
    kernel = reduce(add, [levels, *slopes, curves, drifts.fixed("lengths")])
    return kernel, np.concatenate(spreads)


class FullGP(affine.AffineRegressor):
    """The regressor of `BDFGP`: an exact GP on points [x, u, time], scaled to about [-1, 1].

    Theta is refitted under a prior each time the data have grown by a third. On a jump the data
    are dropped. At `max_points`, the quarter that the rest predict best is dropped.

    Args:
        noise: The least noise variance if known, else None.
        persistent: Which regressor is the last value of y.
        kernel: The shape of the nonlinear parts of f and g, as for `KernelBank`.
    """

    persistent: int
    saved_settings = ("dims", "noise", "persistent", "max_points", "kernel")
    saved_state = ("gp", "prior", "time", "surprise", "until_fit")

    def __init__(
        self,
        dims: int,
        noise: float | None = None,
        *,
        persistent: int = 0,
        max_points: int = DEFAULT_POINTS,
        kernel: Kernel | None = None,
    ) -> None:
        super().__init__(dims, persistent)
        self._max_points = whole("max_points", max_points, 10, MAX_POINTS)
        self._noise, self._kernel = noise, kernel
        first_noise, self._least_noise = affine.noise_levels(noise)
        whole_kernel, spreads = _prior_kernel(affine.shape_of(kernel, dims))
        self.gp = ExactGP(whole_kernel, first_noise)
        centre = np.append(whole_kernel.theta, np.log(first_noise))
        self._prior = np.array([centre, np.append(spreads, _VARIANCE_SPREAD)])
        self._x = np.full(dims, np.nan)
        self._time, self._surprise, self._until_fit = 0.0, 0.0, _FIRST_FIT

    def _make_room(self, state: dict[str, Any]) -> None:
        non_negative("time", state["time"])

    def focus(self, x: Array) -> None:
        if x.tobytes() != self._x.tobytes():
            self._x[:] = x
            self.focused[0] = _moments(self.gp, x, (self._time,), mean=x[self.persistent])

    def update(self, u: float, y: float) -> None:
        expected, variance = affine.prediction(self.moments, u)
        score = (y - expected) ** 2 / variance
        self._surprise = change.surprise_after(self._surprise, score)
        if self._surprise > change.ALARM or change.runs_away(score, y):
            self._start_over(y)
        elif self.gp.size >= self._max_points:
            self._thin_out()
        self.gp.update([*self._x, u, self._time], y - self._x[self.persistent])
        self._x[0] = np.nan  # the moments are out of date
        self._time += 1
        self._until_fit -= 1
        if self._until_fit == 0:
            self._until_fit = max(self.gp.size // 3, 3)
            with suppress(ValueError):  # such as a LinAlgError: the GP stays as it was
                self._refit()

    def kernels(self) -> tuple[Kernel, Kernel]:
        return self.gp.kernel.part("f"), self.gp.kernel.part("g")

    def _start_over(self, y: float) -> None:
        gp, values = self.gp, self.gp.kernel.values.copy()
        values[:2] = affine.widened_prior(y)
        gp.kernel = gp.kernel.with_values(values)
        gp.fit(gp.x[:0], gp.y[:0])
        self._surprise, self._until_fit = 0.0, _FIRST_FIT

    def _thin_out(self) -> None:
        gp, redundancy = self.gp, self.gp.redundancy()
        redundancy[-gp.size // 4 :] = 0.0  # the newest samples stay, whatever they add
        kept = np.sort(np.argsort(redundancy)[: 3 * gp.size // 4])
        gp.fit(gp.x[kept], gp.y[kept])

    def _refit(self) -> None:
        gp = self.gp.copied()
        rows = np.linspace(0, gp.size - 1, min(gp.size, _FIT_POINTS)).astype(int)
        problem = gp.kernel, gp.noise, gp.x[rows], gp.y[rows]
        centre, spread = self._prior
        gp.kernel, noise = fit_kernel(*problem, prior=(centre, spread), iterations=_FIT_ITERATIONS)
        gp.noise = max(noise, self._least_noise)
        self.gp = gp.fit(gp.x, gp.y)
