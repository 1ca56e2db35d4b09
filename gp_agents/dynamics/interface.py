"""The one interface between a kind of model and everything that uses models:

    x[k+1] = f(x[k], u[k - delay], weights)
    y[k]   = h(x[k])

A kind of model has two halves. `Equations` evaluates f and h inside compiled loops, and `Dynamics`
describes them to Python. Simulation, filtering, forecasting, inversion and fitting know no more.
Dead time is left to those, which keep the waiting inputs in a queue, so that it costs no states. A
measured disturbance is an input that nobody plans.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from gp_agents.bundle import Bundle
from gp_agents.storage import Storable
from gp_envs.checks import Array, whole
from gp_envs.spec import MAX_DELAY, MAX_LAGS

# How much a step must work out: the next state; its slopes by state and input too; or everything.
STATE, SLOPES, EVERYTHING = (np.int64(detail) for detail in range(3))


class Lags(NamedTuple):
    """The logged values that set a model's state and drive its next step: its regressors,

    [y[k], ..., y[k - y_lags + 1], u[k - delay], ..., u[k - delay - u_lags]].

    Where inputs differ in dead time, `stagger` says by how much each is later than `delay`.
    """

    y_lags: int
    u_lags: int
    delay: int
    stagger: tuple[int, ...] = ()

    @classmethod
    def checked(cls, y_lags: Any, u_lags: Any, delay: Any, stagger: Any = ()) -> "Lags":
        lags = whole("y_lags", y_lags, 1, MAX_LAGS), whole("u_lags", u_lags, 0, MAX_LAGS)
        delay = whole("delay", delay, 0, MAX_DELAY)
        later = tuple(whole("delay", delay + extra, delay, MAX_DELAY) - delay for extra in stagger)
        return cls(*lags, delay, later if any(later) else ())

    @classmethod
    def with_delays(cls, y_lags: int, u_lags: int, delays: Any) -> "Lags":
        """From each input's dead time."""
        least = min(delays)
        return cls.checked(y_lags, u_lags, least, [delay - least for delay in delays])

    def delays(self, n_u: int) -> tuple[int, ...]:
        """Each input's dead time."""
        return tuple(self.delay + extra for extra in self.stagger or (0,) * n_u)

    @property
    def longest_delay(self) -> int:
        return self.delay + max(self.stagger, default=0)

    @property
    def history(self) -> int:
        """How many rows a prediction looks back."""
        return max(self.y_lags, self.u_lags + self.longest_delay + 1)

    def width(self, n_y: int, n_u: int) -> int:
        return self.y_lags * n_y + (self.u_lags + 1) * n_u

    def of_channels(self, for_y: Array, for_u: Array) -> Array:
        """A column for each regressor, from a column for each output and each input."""
        return np.hstack([for_y] * self.y_lags + [for_u] * (self.u_lags + 1))

    def names(self, y_names: Any, u_names: Any) -> list[str]:
        lagged = [(name, lag) for lag in range(self.y_lags) for name in y_names]
        inputs = list(zip(u_names, self.delays(len(u_names)), strict=True))
        lagged += [(name, delay + lag) for lag in range(self.u_lags + 1) for name, delay in inputs]
        return [f"{name}[k-{lag}]" if lag else f"{name}[k]" for name, lag in lagged]

    def split(self, regressors: Array, n_y: int) -> tuple[Array, Array]:
        """Outputs and inputs, each (rows, lags, channels) with the newest first."""
        y, u = regressors[:, : self.y_lags * n_y], regressors[:, self.y_lags * n_y :]
        n_u = u.shape[1] // (self.u_lags + 1)
        return y.reshape(-1, self.y_lags, n_y), u.reshape(-1, self.u_lags + 1, n_u)


class Step(Bundle):
    """What equations write. Entries that they never touch stay zero."""

    state: Array  # (n_x,)
    by_state: Array  # (n_x, n_x)
    by_input: Array  # (n_x, n_u)
    by_weights: Array  # (n_x, n_weights)
    unexplained: Array  # (n_y,): the variance that no choice of weights could account for
    y: Array  # (n_y,)
    y_by_state: Array  # (n_y, n_x)


class Equations(Protocol):
    """A `Bundle` of arrays and numbers, whose methods compiled code calls."""

    def load(self, weights: Array) -> None:
        """Take the weights that later steps use."""

    def step(self, x: Array, u: Array, detail: Any, out: Step) -> None:
        """Write f, and as many of its derivatives as `detail` asks for."""

    def output(self, x: Array, detail: Any, out: Step) -> None:
        """Write h, and its derivative unless `detail` is `STATE`."""


class Dynamics(Storable, ABC):
    """A kind of model, without the values of its weights.

    Attributes:
        n_x: The number of states.
        u_scale: Takes physical inputs to those that the equations see; `y_scale` likewise.
        prior_mean: Of the weights, which are independent a priori, with `prior_variance`.
        entry: (n_x, n_y): how the state moves when a disturbance raises each output by one.
    """

    lags: Lags
    n_x: int
    u_scale: Array
    y_scale: Array
    prior_mean: Array
    prior_variance: Array
    entry: Array

    @property
    def n_u(self) -> int:
        return self.u_scale.shape[1]

    @property
    def n_y(self) -> int:
        return self.y_scale.shape[1]

    @abstractmethod
    def equations(self) -> Equations:
        """New ones, with working room of their own."""

    @abstractmethod
    def states(self, y: Array, u: Array) -> Array:
        """The states that go with rows of regressors, as `Lags.split` gives them."""

    @abstractmethod
    def state_variance(self, y_variance: Array) -> Array:
        """How uncertain each of those states is, if the outputs have this variance."""

    # A kind that can do more overrides what follows.

    def hyperparameters(self, y_names: Any, u_names: Any) -> dict[str, Any]:
        return {}

    def with_learnt_prior(self, weights: Array, cov: Array) -> Self:
        """With the prior that makes this posterior of the weights more likely."""
        return self

    def with_room(self, weights: Array, cov: Array) -> tuple[Self, Array, Array]:
        """A copy that `grow` may change, and the posterior over its weights."""
        return self, weights, cov

    def grow(self, equations: Any, x: Array, u: Array, posterior: Any, noise: Array) -> bool:
        """Make room among the weights to learn about this state and input. True if it did.

        `posterior` is a mean and covariance that end with the weights; `noise` is the outputs'.
        """
        return False
