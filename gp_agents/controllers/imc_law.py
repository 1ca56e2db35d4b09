"""Internal model control with a variance-limited inverse (Gregorčič & Lightbody, 2002).

A model runs beside the plant, and the mismatch between them is taken off the set-point. The law
inverts the model for a first-order approach to what is left, among the inputs at which the model's
variance is within a limit. The model gets any measured disturbances too,
so its inverse cancels them.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import exp, inf, isnan, nan
from typing import Any, Literal

import numpy as np

from gp_agents.arrays import zeros
from gp_agents.controllers import inverse, lookahead
from gp_agents.controllers.actuator import Actuator
from gp_agents.controllers.agent import UnsuitablePlant
from gp_agents.controllers.loop import Law
from gp_agents.dynamics.analysis import slowest_pole, time_constant
from gp_agents.estimation.loop_filter import LoopFilter
from gp_agents.estimation.signals import Signals
from gp_agents.scale import unscaled
from gp_envs.checks import Array, non_negative, positive
from gp_envs.spec import LoopSpec

Limit = float | Literal["auto"] | Callable[[Array], float] | None
# "auto" is this many times the greatest variance over the training data. The default model has a
# linear part, so it can be trusted further out than the published one.
_AUTO_LIMIT, _PUBLISHED_AUTO_LIMIT = 10.0, 1.5
_SPEED_UP = 4.0  # by default the loop is this many times quicker than the model
_SLOWEST_DEFAULT = 15.0  # samples: an integrator's own time constant says nothing of its loop's
_QUICK_SHARE = 0.25  # of its trained region; where it is nearly unstable, any filter would crawl
_MISMATCH_SAMPLES = 4.0  # by default the mismatch is smoothed over these at least, against noise


@dataclass(frozen=True)
class IMCDecision:
    """The last step, in physical units.

    Attributes:
        prediction: The model's output once the input acts.
        variance: Its latent variance, which `limit` bounds.
        limited: Whether the limit changed the input.
        mismatch: Plant minus model, as fed back.
    """

    prediction: float
    variance: float
    limit: float
    limited: bool
    mismatch: float


class IMCLaw(Law):
    """The options are those of `GPIMC`."""

    saved_state = ("state", "y", "mismatch", "trained", "request", "answer", "fed_back")

    def __init__(
        self, spec: LoopSpec, filter_time: float | None, max_variance: Limit, published: bool
    ) -> None:
        if spec.n_u > 1 or spec.n_tracked != 1:
            raise UnsuitablePlant(
                f"GPIMC takes one input and one tracked output, got {spec.n_u} and "
                f"{spec.n_tracked}: use GPMPC"
            )
        self._dt, self._published = spec.dt, published
        self.retune(filter_time, max_variance, None)
        self._output, self._y_scale = spec.tracked[0], spec.y_scale
        self.lookahead, self._measures = 1, spec.n_d > 0
        self._state, self._y = np.zeros(0), np.zeros(spec.n_y)  # of the parallel model
        self._mismatch, self._fed_back, self._trained = 0.0, nan, np.zeros(2)
        self._request = np.full(1, nan, inverse.REQUEST)
        self._answer = np.full(1, nan, inverse.ANSWER)

    def retune(self, filter_time: float | None, max_variance: Limit, estimator: Any) -> None:
        """The parallel model and the mismatch stay."""
        if not (max_variance in ("auto", None) or callable(max_variance)):
            positive("max_variance, unless 'auto', None or a function,", max_variance)
        time = None if filter_time is None else non_negative("filter_time", filter_time)
        self._samples, self._max_variance = time and time / self._dt, max_variance
        if estimator:
            self._set_filter(estimator, may_refuse=False)

    def _set_filter(self, estimator: LoopFilter, may_refuse: bool) -> None:
        if (samples := self._samples) is None:
            own = time_constant(slowest_pole(estimator.trained, _QUICK_SHARE))
            samples = min(max(own / _SPEED_UP - 1, 0.0), _SLOWEST_DEFAULT)
        pole = exp(-1 / samples) if samples else 0.0
        self.lookahead = self._safe_lookahead(estimator, pole, may_refuse)
        self._share = 1 - pole**self.lookahead
        self._smoothing = (
            exp(-1 / max(samples, _MISMATCH_SAMPLES)) if self._samples is None else 0.0
        )
        self.forget_derived()

    def prepare(self, estimator: LoopFilter, may_refuse: bool) -> None:
        j, stable = self._output, estimator.slowest_pole < 1
        self._set_filter(estimator, may_refuse)
        # A parallel model cannot follow a plant that noise drives or that is unstable, so there
        # the model continues from its estimated state, and its load takes up the mismatch.
        can_follow = stable and not estimator.noise_driven[j] and not estimator.learns
        self._parallel = self._published or can_follow
        self._trained = np.array([estimator.anchors[:, j].min(), estimator.anchors[:, j].max()])
        factor = _PUBLISHED_AUTO_LIMIT if self._published else _AUTO_LIMIT
        self._auto_limit = factor * float(estimator.trained.variance[:, j].max())
        self._estimator, self._state = estimator, np.zeros(len(estimator.state))

    def _safe_lookahead(self, estimator: LoopFilter, pole: float, may_refuse: bool) -> int:
        local = estimator.trained, self._output, pole
        hold = 1 if self._published else lookahead.shortest_calm_hold(*local)
        if lookahead.has_unstable_inverse(*local):
            problem = "the model's inverse is unstable (it is non-minimum phase)"
            cured = hold not in (1, None)
            if may_refuse and not cured:
                raise UnsuitablePlant(f"{problem}, so GPIMC cannot control it: use GPMPC")
            outcome = "holds its input over several samples" if cured else "may lose the plant"
            warnings.warn(f"{problem}, so GPIMC {outcome}; GPMPC handles such plants", stacklevel=2)
        return hold or 1

    @cached_property
    def _problem(self) -> inverse.Problem:
        estimator = self._estimator
        n_x, n_y, cov = len(estimator.state), len(estimator.y), estimator.model_cov
        checked = (
            2 if estimator.learns else 1
        )  # an explorer must also be able to stay where it goes
        inputs = max(self.lookahead, checked) if self._measures else 1, estimator.dynamics.n_u
        shapes = n_x, n_y, inputs, n_x, n_y, (n_y, n_x), (2, len(cov)), inverse.GRID + 1
        sizes = self._request, self._answer, self._output, self.lookahead, checked
        return inverse.Problem(estimator.simulator.system, cov, *sizes, *zeros(*shapes))

    def restart(self, estimator: LoopFilter) -> None:
        self._state[:], self._y, self._mismatch = estimator.state, estimator.y.copy(), 0.0

    def decide(self, estimator: LoopFilter, signals: Signals, actuator: Actuator) -> Array:
        problem, j = self._problem, self._output
        if self._parallel:
            problem.state[:], problem.load[:], y = self._state, estimator.resting_load, self._y
        else:
            problem.state[:], problem.load[:], y = estimator.state, estimator.load, estimator.y
        # The filter starts from the model's own output, so it cannot wind up.
        here = now = y.item(j)
        inputs, delay = estimator.pending, estimator.delay
        if self._measures:
            inputs = estimator.acting_under(estimator.last_input[None], delay + len(problem.inputs))
            problem.inputs[:] = inputs[delay:]
        if delay:
            here = estimator.simulator.outputs(problem.state, problem.load, inputs, delay)[-1, j]
        wanted = signals.references(estimator.delay).item(0) - self._mismatch
        last = estimator.last_input.item()
        self._request[0] = here, wanted, self._share, last, self._limit(y), self._home(wanted, now)
        self._fed_back = self._mismatch
        inverse.invert(problem)
        return self._answer["u"]

    def _limit(self, y: Array) -> float:
        limit = self._max_variance
        if limit is None or isinstance(limit, str):
            return inf if limit is None else self._auto_limit
        if callable(limit):
            limit = positive(
                "max_variance's result", np.asarray(limit(unscaled(y, self._y_scale))).item()
            )
        return limit / self._y_scale.item(1, self._output) ** 2

    def _home(self, wanted: float, now: float) -> float:
        """The trained output on the way to `wanted`, if that is in the region or across it."""
        lowest, highest = self._trained.tolist()
        centre, nearest = (lowest + highest) / 2, min(max(wanted, lowest), highest)
        return nearest if nearest == wanted or (wanted - centre) * (now - centre) < 0 else nan

    def follow(self, estimator: LoopFilter, signals: Signals) -> None:
        j = self._output
        if estimator.learns:
            lowest, highest = self._trained.tolist()
            self._trained[:] = min(lowest, estimator.y[j]), max(highest, estimator.y[j])
        if self._parallel:
            simulator = estimator.simulator
            self._y = simulator.outputs(self._state, estimator.resting_load, estimator.acting, 1)[0]
            gap = signals.measured.item(j) - self._y.item(j)
            if not isnan(gap):
                self._mismatch += (1 - self._smoothing) * (gap - self._mismatch)

    @property
    def decision(self) -> IMCDecision:
        """NaN until there is a model."""
        scale = self._y_scale[:, self._output]
        (_, prediction, variance, limited) = self._answer.item()
        half = scale.item(1)
        return IMCDecision(
            prediction=float(unscaled(prediction, scale)),
            variance=half**2 * variance,
            limit=half**2 * self._request["limit"].item(),
            limited=limited == 1,
            mismatch=half * self._fed_back,
        )
