"""Internal model control with a variance-limited inverse (Gregorčič & Lightbody, 2002)."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from math import exp, inf, nan
from typing import Any, Literal, Self

import numpy as np

from gp_agents.controllers import inverse
from gp_agents.controllers.agent import UnsuitablePlant
from gp_agents.controllers.identified import ModelController, toy_model
from gp_agents.models import equation
from gp_agents.models.filtering import PROCESS, SENSOR
from gp_agents.models.identification import identify_exact
from gp_agents.models.model import Model
from gp_agents.models.tracker import Tracker
from gp_envs.checks import Array, non_negative, positive
from gp_envs.env import spec_of

Limit = float | Literal["auto"] | Callable[[Array], float] | None
# "auto" is this many times the greatest variance over the training data. The default model has a
# linear part, so it can be trusted further out than the published one.
_AUTO_LIMIT, _PUBLISHED_AUTO_LIMIT = 10.0, 1.5
_MISMATCH_SAMPLES = 4.0  # the mismatch filter's least time constant, unless `filter_time` is set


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


class GPIMC(ModelController):
    """Runs a model beside the plant, and inverts it for the filtered set-point less the mismatch.

    Args:
        filter_time: Time constant of the closed loop, in the units of `dt`; by default a
            quarter of the model's own, less one sample.
        max_variance: Limit on the model's latent variance, in the output's units squared: a
            number, a function of the model's present outputs, "auto" for ten times the greatest
            over the training data, or None.
        adapt: Go on learning, so that the trusted region grows.
    """

    def __init__(
        self,
        env: Any,
        *,
        model: Model | None = None,
        filter_time: float | None = None,
        max_variance: Limit = "auto",
        adapt: bool = False,
        excitation: Any = None,
        seed: int | None = None,
    ) -> None:
        self._configure(env, filter_time, max_variance, adapt, excitation, seed, published=False)
        self._start(model)

    @classmethod
    def paper(
        cls,
        env: Any,
        *,
        model: Model | None = None,
        filter_time: float = 2.0,
        max_variance: Limit = "auto",
        excitation: Any = None,
        seed: int | None = None,
    ) -> Self:
        """The published algorithm: an exact one-step GP, always parallel, inverted over one step.

        It trains on the middle quarter of the input's range unless `excitation` is given, and
        its "auto" limit is 1.5 times the greatest variance over the training data.
        """
        middle, half = spec_of(env).u_scale
        excitation = excitation or (middle - half / 4, middle + half / 4)
        agent = cls.__new__(cls)
        agent._configure(env, filter_time, max_variance, False, excitation, seed, published=True)
        agent._excitation.holds, agent.default_training = (2, 12), 582
        agent._start(model)
        return agent

    def _configure(
        self, env: Any, filter_time: float | None, max_variance: Limit, adapt: bool,
        excitation: Any, seed: int | None, *, published: bool,
    ) -> None:  # fmt: skip
        super().__init__(env, adapt=adapt, excitation=excitation, seed=seed)
        spec = self.spec
        if spec.n_u > 1 or spec.n_tracked > 1:
            raise UnsuitablePlant(
                f"GPIMC takes one input and one tracked output, got {spec.n_u} and "
                f"{spec.n_tracked}: use GPMPC"
            )
        if not (max_variance in ("auto", None) or callable(max_variance)):
            positive("max_variance, unless 'auto', None or a function,", max_variance)
        self.filter_time = None if filter_time is None else non_negative("filter_time", filter_time)
        self.max_variance, self._published = max_variance, published
        self.lookahead = 1
        self._output = spec.tracked[0]
        self._last = (nan, nan, nan, False, nan)

    @property
    def decision(self) -> IMCDecision:
        """What the last call of `act` did; NaN until there is a model."""
        return IMCDecision(*self._last)

    def _identify(self, u: Array, y: Array) -> Model:
        if self._published:
            return identify_exact(u, y, dt=self.spec.dt, **self._spec_lags())
        return super()._identify(u, y)

    def _prepare(self, model: Model, tracker: Tracker) -> None:
        j = self._output
        local = inverse.Linearisation(model, j)
        samples = max(model.time_constant / 4 - 1, 0.0) if model.slowest_pole < 1 else 0.0
        samples = samples if self.filter_time is None else self.filter_time / self.spec.dt
        pole = exp(-1 / samples) if samples else 0.0
        lookahead = self._safe_lookahead(local, pole)
        # A parallel model cannot follow a plant that noise drives or that is unstable, so there
        # the model continues from its estimated state, and its offset takes up the mismatch.
        driven = model.noise[PROCESS, j] > model.noise[SENSOR, j] or model.slowest_pole >= 1
        self._parallel = self._published or not (driven or self.adapt)
        self._pole, self.lookahead = pole, lookahead
        self._smoothing = exp(-1 / max(samples, _MISMATCH_SAMPLES)) * (self.filter_time is None)
        self._weights, self._coefs = tracker.weights.copy(), tracker.coefs.copy()
        self._trained = (model.anchors[:, j].min(), model.anchors[:, j].max())
        factor = _PUBLISHED_AUTO_LIMIT if self._published else _AUTO_LIMIT
        self._auto_limit = factor * float(model.tabulate(model.anchors)[1][:, j].max())
        self._x, self._mismatch = np.zeros(model.anchors.shape[1]), 0.0

    def _safe_lookahead(self, local: inverse.Linearisation, pole: float) -> int:
        unstable = np.median(np.abs(local.closed_loop(1, pole)).max(axis=1)) > 1
        lookahead = 1 if self._published else local.lookahead(pole)
        problem = "the model's inverse is unstable (it is non-minimum phase)"
        if unstable:
            cured = lookahead not in (1, None)
            # A self-started agent is mid-loop on a rough model, so it warns and goes on.
            if not (cured or self._self_started):
                raise UnsuitablePlant(f"{problem}, so GPIMC cannot control it: use GPMPC")
            outcome = "holds its input over several samples" if cured else "may lose the plant"
            warnings.warn(f"{problem}, so GPIMC {outcome}; GPMPC handles such plants", stacklevel=2)
        return lookahead or 1

    def _restart(self, tracker: Tracker) -> None:
        super()._restart(tracker)
        self._x[: tracker.lagged], self._mismatch = tracker.state, 0.0

    def _limit(self, model: Model, state: Array) -> float:
        """In the model's scale."""
        limit = self.max_variance
        if limit is None or isinstance(limit, str):
            return inf if limit is None else self._auto_limit
        if callable(limit):
            outputs = model.y_scale[0] + model.y_scale[1] * state[: model.n_y]
            limit = positive("max_variance's result", np.asarray(limit(outputs)).item())
        return limit / model.y_scale[1, self._output] ** 2

    def _control(self, tracker: Tracker) -> Array:
        model, spec, j = self.model, self.spec, self._output
        assert model is not None
        state = self._x[: tracker.lagged] if self._parallel else tracker.state
        reference = self.signals.now[spec.past_size + min(tracker.delay, spec.preview - 1)]
        wanted = tracker.y_map[0, j] + tracker.y_map[1, j] * reference - self._mismatch
        lowest, highest = self._trained
        centre, nearest = (lowest + highest) / 2, min(max(wanted, lowest), highest)
        across = (wanted - centre) * (state[j] - centre) < 0
        home = nearest if across or nearest == wanted else nan
        limit, (u_middle, u_half) = self._limit(model, state), tracker.u_map[:, 0].tolist()
        # The filter starts from the model's own output, so it cannot wind up.
        u, prediction, variance, limited = inverse.invert(
            tracker.form, self._coefs if self._parallel else tracker.coefs, tracker.blocks, state,
            tracker.inputs, self.lookahead, j, u_middle - u_half, u_middle + u_half,
            tracker.last_input.item(), wanted, 1 - self._pole**self.lookahead, limit, home,
            2 if self.adapt else 1,  # an explorer must also be able to stay where it goes
        )  # fmt: skip
        middle, half = model.y_scale[:, j].tolist()
        scaled = (half**2 * variance, half**2 * limit, limited, half * self._mismatch)
        self._last = (middle + half * prediction, *scaled)
        return np.array([(u - u_middle) / u_half])

    def _follow(self, tracker: Tracker) -> None:
        j = self._output
        if self.adapt:
            lowest, highest = self._trained
            self._trained = (min(lowest, tracker.state[j]), max(highest, tracker.state[j]))
        if self._parallel:
            self._x[tracker.lagged :] = tracker.regressor[tracker.lagged :]
            y = equation.means(tracker.form, self._weights, self._x[None])[0]
            equation.push(self._x, 0, tracker.lagged, y)
            gap = tracker.y_map[0, j] + tracker.y_map[1, j] * self.signals.expected[2, j] - y[j]
            if gap == gap:
                self._mismatch += (1 - self._smoothing) * float(gap - self._mismatch)

    def _rehearse(self) -> None:
        if self.model is None:
            GPIMC(toy_model().loop_spec(), model=toy_model())
