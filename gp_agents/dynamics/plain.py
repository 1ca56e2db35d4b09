"""A kind of model written in plain Python and physical units. Derivatives are numerical."""

from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from gp_agents.arrays import copy, shaped, slopes_of
from gp_agents.bundle import Bundle
from gp_agents.callback import call_back, token_of
from gp_agents.dynamics.domain import Extended
from gp_agents.dynamics.interface import EVERYTHING, STATE, Dynamics, Lags, Step
from gp_agents.scale import identity
from gp_agents.storage import Names
from gp_envs.checks import Array, numbers, per_channel


class _PlainEquations(Bundle):
    weights: Array
    step_token: int
    output_token: int

    def load(self, weights: Array) -> None:
        copy(weights, self.weights)

    def step(self, x: Array, u: Array, detail: Any, out: Step) -> None:
        call_back(self.step_token, (x, u, self.weights, detail, out))

    def output(self, x: Array, detail: Any, out: Step) -> None:
        call_back(self.output_token, (x, detail, out))


class PlainDynamics(Dynamics):
    """Subclass it with `step`, `output` and `start`, on 1-D arrays. `fit_dynamics` then fits it.

    Args:
        weights: A first guess at the unknown numbers, and the mean of their prior.
        spread: The prior's deviation, for all or for each.
        u: Typical inputs; `y` likewise. They give the number of channels, and should not be zero.
        delay: Dead time in samples.
    """

    saved_settings: ClassVar[Names] = ("weights", "spread", "u", "y", "delay")

    def __init__(
        self, weights: Any, spread: Any, *, u: Any = 1.0, y: Any = 1.0, delay: int = 0
    ) -> None:
        self._weights, self._spread, self._u, self._y, self._delay = weights, spread, u, y, delay
        self.lags = Lags.checked(1, 0, delay)
        self.prior_mean = shaped("weights", np.atleast_1d(weights), None)
        self.prior_variance = per_channel("spread", spread, len(self.prior_mean)) ** 2
        if not np.all(self.prior_variance > 0):
            raise ValueError(f"spread must be above zero, got {spread!r}")
        u, y = (numbers(name, value).ravel() for name, value in (("u", u), ("y", y)))
        self.u_scale, self.y_scale = identity(len(u)), identity(len(y))
        x = numbers("start's result", self.start(y, u)).ravel()
        self.n_x, self._u_size, self._x_size = len(x), _sizes(u), _sizes(x)
        self._typical = np.concatenate([x, u, self.prior_mean])
        self._by_outputs = slopes_of(lambda at: self._start(at, u), y, _sizes(y))
        y_by_state = slopes_of(self._output, x, self._x_size)
        self.entry = shaped("entry", np.linalg.pinv(y_by_state), self.n_x, self.n_y)

    @abstractmethod
    def step(self, x: Array, u: Array, weights: Array) -> Any:
        """The state one sample on."""

    @abstractmethod
    def output(self, x: Array) -> Any:
        """The outputs in this state."""

    @abstractmethod
    def start(self, y: Array, u: Array) -> Any:
        """A guess at the state of a plant that shows these outputs under these inputs."""

    @cached_property
    def _extended_step(self) -> Extended:
        def step(point: Array) -> Any:
            return self.step(point[: self.n_x], point[self.n_x : first], point[first:])

        first = self.n_x + self.n_u  # of the weights
        return Extended("step", step, self.n_x, self._typical[None])

    def _step(self, x: Array, u: Array, weights: Array) -> Array:
        return self._extended_step(np.concatenate([x, u, weights]))

    def _output(self, x: Array) -> Array:
        return shaped("output's result", np.ravel(self.output(x.copy())), self.n_y)

    def _start(self, y: Array, u: Array) -> Array:
        return shaped("start's result", np.ravel(self.start(y, u)), self.n_x)

    def _write_step(self, x: Array, u: Array, weights: Array, detail: int, out: Step) -> None:
        out.state[:] = self._step(x, u, weights)
        if detail != STATE:
            out.by_state[:] = slopes_of(lambda at: self._step(at, u, weights), x, self._x_size)
            out.by_input[:] = slopes_of(lambda at: self._step(x, at, weights), u, self._u_size)
        if detail == EVERYTHING:
            sizes = np.sqrt(self.prior_variance)
            out.by_weights[:] = slopes_of(lambda at: self._step(x, u, at), weights, sizes)

    def _write_output(self, x: Array, detail: int, out: Step) -> None:
        out.y[:] = self._output(x)
        if detail != STATE:
            out.y_by_state[:] = slopes_of(self._output, x, self._x_size)

    @cached_property
    def _callbacks(self) -> tuple[Any, Any]:
        return self._write_step, self._write_output

    def equations(self) -> _PlainEquations:
        return _PlainEquations(self.prior_mean.copy(), *map(token_of, self._callbacks))

    def states(self, y: Array, u: Array) -> Array:
        return np.array([self._start(*newest) for newest in zip(y[:, 0], u[:, 0], strict=True)])

    def state_variance(self, y_variance: Array) -> Array:
        return self._by_outputs**2 @ y_variance


def _sizes(typical: Array) -> Array:
    return np.where(typical == 0, 1.0, np.abs(typical))
