"""What controllers over an identified model share: gathering data and fitting the model."""

from abc import abstractmethod
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from gp_agents.controllers.agent import Agent
from gp_agents.models.identification import identify
from gp_agents.models.log import MAX_REGRESSORS, MIN_ROWS
from gp_agents.models.model import Model
from gp_agents.models.record import MAX_CHANNELS, columns_of, rows_with_history
from gp_agents.models.tracker import Tracker
from gp_envs.checks import Array, per_channel, whole
from gp_envs.spec import MAX_LAGS

HOLDS = (1, 12)  # samples for which an excitation level is held, uniform in the logarithm
_DITHER = 0.25  # of half the input's range
_LAST_REFIT = 250  # samples; up to here a self-started controller refits as its data double


class Excitation:
    """Random input levels in the spec's scale, each channel on its own clock."""

    def __init__(self, low: Array, high: Array, holds: tuple[int, int]) -> None:
        self._low, self._high, self.holds = low, high, holds
        self.level, self._left = np.zeros(len(low)), np.zeros(len(low))

    def advance(self, rng: np.random.Generator) -> Array:
        self._left -= 1
        due = self._left <= 0
        if due.any():
            shortest, longest = self.holds
            holds = np.floor(shortest * ((longest + 1) / shortest) ** rng.random(len(due)))
            self._left = np.where(due, holds, self._left)
            self.level = np.where(due, rng.uniform(self._low, self._high), self.level)
        return self.level


@cache
def toy_model() -> Model:
    """Fitting it reaches all the compiled code of identification."""
    u = np.sin(np.arange(40.0) ** 2)
    return identify(u, np.roll(np.sin(3 * u), 1), y_lags=1, u_lags=0, delay=0)


class ModelController(Agent):
    """Gets its model from `model=`, from `learn`, or else by itself while it runs.

    By itself, it excites the plant for some 20 samples, fits, and refits each time its data
    have doubled, up to 250 samples. Those few steps take as long as `identify` does.

    Args:
        excitation: The range (low, high) of the excitation. If given, `learn` stays within it.
    """

    default_training = 300

    def __init__(self, env: Any, *, adapt: bool, excitation: Any, seed: int | None) -> None:
        super().__init__(env, seed=seed)
        spec = self.spec
        whole("the number of inputs", spec.n_u, 1, MAX_CHANNELS)
        whole("the number of outputs", spec.n_y, 1, MAX_CHANNELS)
        self.adapt, self._open_loop = adapt, excitation is not None
        ends = [per_channel("excitation", end, spec.n_u) for end in excitation or spec.u_range]
        low, high = np.clip((ends - spec.u_scale[0]) / spec.u_scale[1], -1, 1)
        if np.any(low >= high):
            raise ValueError(f"excitation must be (low, high) within u_range, got {excitation!r}")
        self._excitation = Excitation(low, high, HOLDS)
        self._excitation.advance(self.rng)
        self.model: Model | None = None
        self._tracker: Tracker | None = None
        self._log = np.zeros((0, spec.n_u + spec.n_y))
        self._self_started, self._running = True, False
        self._until_fit = self._least_samples()

    def _start(self, model: Model | None) -> None:
        """The end of a subclass's constructor."""
        if model is not None:
            if not isinstance(model, Model):
                raise TypeError(f"model must come from identify, got {type(model).__name__}")
            self._self_started = False
            self._adopt(model)
        else:
            lags = self._spec_lags()
            whole("u_lags beyond the delay", lags["u_lags"], 0, MAX_LAGS)
            width = lags["y_lags"] * self.spec.n_y + (lags["u_lags"] + 1) * self.spec.n_u
            whole("the number of regressors", width, 1, MAX_REGRESSORS)
        self._loaded()

    def _loaded(self) -> None:
        if self._self_started:
            toy_model()
        self._compile(self.model is None)

    @abstractmethod
    def _control(self, tracker: Tracker) -> Array: ...

    def _prepare(self, model: Model, tracker: Tracker) -> None:
        """Set up for a new model, or raise before anything has changed."""

    def _restart(self, tracker: Tracker) -> None:
        tracker.restart(self.signals.now)

    def _follow(self, tracker: Tracker) -> None:
        """Called after each transition, once the tracker has taken it in."""

    def _identify(self, u: Array, y: Array) -> Model:
        spec = self.spec
        # The spec's lags hold unless they are only the default and the log is long enough to tell.
        chosen = spec.y_lags == 1 and len(u) > 100
        lags = {"delay": spec.delay or None} if chosen else self._spec_lags()
        names: dict[str, Any] = {"u_names": spec.u_names, "y_names": spec.y_names}
        return identify(u, y, dt=spec.dt, feedback=True, **lags, **names)

    def _spec_lags(self) -> dict[str, Any]:
        spec = self.spec
        return {
            "y_lags": spec.y_lags,
            "u_lags": max(spec.u_lags - spec.delay, 0),
            "delay": spec.delay,
        }

    def _least_samples(self) -> int:
        spec = self.spec
        return max(MIN_ROWS + 5, 3 * (spec.past_size + spec.n_u) - 3 * spec.delay * spec.n_u)

    def _adopt(self, model: Model) -> None:
        if model.delay < self.spec.delay:
            raise ValueError(
                f"the spec has a delay of {self.spec.delay}, the model {model.delay}: "
                f"identify it with delay={self.spec.delay}"
            )
        tracker = Tracker(model, self.spec, adapt=self.adapt)
        self._prepare(model, tracker)
        self.model, self._tracker, self._running = model, tracker, False

    def reset(self) -> None:
        super().reset()
        self._running = False

    def learn(self, env: Any, steps: int) -> None:
        """Take exactly `steps` samples, and fit the model to these and any taken before.

        The first half excites the plant. The second controls it along the environment's
        reference, with a dither, so that the data lie where the loop will run.
        """
        self._check_training(env, steps)
        (middle, half), excite = self.spec.u_scale, self._excitation.advance
        closed = 0 if self._open_loop or steps < 6 * self._least_samples() else steps // 2
        self._gather(env, steps - closed, lambda obs: middle + half * excite(self.rng))
        if closed:
            self._gather(env, closed, lambda obs: self.act(obs) + _DITHER * half * excite(self.rng))

    def _gather(self, env: Any, steps: int, policy: Any) -> None:
        self._self_started, rows = False, []
        for transition in self._transitions(env, steps, policy):
            self.observe(*transition)
            rows += self.signals.log_rows()
        self._fit(rows)
        self._self_started = self.model is None

    def _fit(self, rows: Iterable[Array]) -> None:
        spec = self.spec
        self._log = np.vstack([self._log, *rows])
        u, y = columns_of(self._log, spec.n_u)
        u, y = spec.u_scale[0] + spec.u_scale[1] * u, spec.y_scale[0] + spec.y_scale[1] * y
        usable = len(rows_with_history(u, y, max(spec.y_lags, spec.u_lags + 1, spec.delay + 1)))
        self._until_fit = self._least_samples() - usable
        if self._until_fit <= 0 and np.all(np.nanmax(u, axis=0) > np.nanmin(u, axis=0)):
            self._adopt(self._identify(u, y))
            self._until_fit = usable

    def _decide(self) -> Array:
        if self._tracker is None:
            return self._excitation.level
        if not (self._running and self.signals.continues):
            self._restart(self._tracker)
        return self._control(self._tracker)

    def _digest(self) -> None:
        signals, tracker = self.signals, self._tracker
        if tracker is None:
            super()._digest()
        else:
            if not (self._running and signals.continues):
                self._restart(tracker)
            tracker.predict(signals.applied, signals.expected)
            signals.screen()
            tracker.correct(signals.expected[2], learn=self.learning)
            self._follow(tracker)
            self._running = True
        if self._self_started and self.learning:
            self._commission()

    def _commission(self) -> None:
        self._excitation.advance(self.rng)
        rows = self.signals.log_rows()
        self._log = np.vstack([self._log, *rows])[-4 * (_LAST_REFIT + self.spec.delay) :]
        self._until_fit -= 1
        if self._until_fit <= 0:
            self._fit([])
            self._self_started = self.model is None or 2 * self._until_fit <= _LAST_REFIT
