"""The loop over an identified model, and the phases in which it gets one."""

import logging
from collections.abc import Callable
from typing import Any, ClassVar

from gp_agents.controllers.agent import UnsuitablePlant
from gp_agents.controllers.commissioning import Commissioning, toy_model
from gp_agents.controllers.excitation import HOLDS, Excitation
from gp_agents.controllers.loop import Controller, Law, Phase
from gp_agents.dynamics.nominal import NominalFunction
from gp_agents.estimation.estimator import Estimator
from gp_agents.estimation.loop_filter import LoopFilter
from gp_agents.gp.families import DEFAULT_KERNEL, KernelChoice
from gp_agents.identification.model import Model
from gp_agents.identification.rows import MAX_CHANNELS
from gp_agents.storage import Names
from gp_envs.checks import Array, whole

_DITHER = 0.25  # of half the input's range: enough to identify in closed loop
# `learn` controls in its second half only if it has the samples for this many first fits.
_FITS_TO_CLOSE_THE_LOOP = 6
_LAST_REFIT = 250  # samples; beyond, a refit stalls the loop for longer than it is worth
_LOG_ROWS_PER_SAMPLE = 4  # room for the rows that gaps and restarts waste

_logger = logging.getLogger("gp_agents")


class ModelController(Controller):
    """A law over a `LoopFilter`, on a model from `model=`, `nominal=` or `learn`.

    With none of those, it excites the plant for some 20 samples, fits, and refits each time its
    data have doubled, up to 250 samples. Those few steps take as long as `identify` does.

    Args:
        adapt: Whether the filter goes on learning the model's weights.
        excitation: The range (low, high) of the excitation. If given, `learn` stays within it.
        holds: The shortest and longest time, in samples, for which the excitation holds a level.
        kernel: As for `identify`, and so is `nominal`, which sees the spec's lags.
        exact: Fit with `identify_exact`.
    """

    default_training = 300
    saved_settings: ClassVar[Names] = (
        "law",
        "model",
        "adapt",
        "excitation",
        "holds",
        "kernel",
        "nominal",
        "exact",
        "rate_limit",
    )
    saved_state = ("exciter", "commissioning", "until_fit")

    def __init__(
        self,
        env: Any,
        law: Law,
        *,
        model: Model | None = None,
        adapt: bool = True,
        excitation: Any = None,
        holds: tuple[int, int] = HOLDS,
        kernel: KernelChoice = DEFAULT_KERNEL,
        nominal: NominalFunction | None = None,
        exact: bool = False,
        rate_limit: Any = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, Estimator(), law, rate_limit=rate_limit, seed=seed)
        spec = self.spec
        whole("the number of inputs", spec.n_u, 1, MAX_CHANNELS)
        whole("the number of outputs", spec.n_y, 1, MAX_CHANNELS)
        if not (model is None or isinstance(model, Model)):
            raise TypeError(f"model must come from identify, got {type(model).__name__}")
        self._exciter = Excitation(spec, excitation, holds)
        self._exciter.advance(self.rng)
        self._commissioning = Commissioning(spec, kernel, nominal, exact=exact)
        self._adapt, self._excitation = adapt, None if excitation is None else self._exciter.ends
        self._holds, self._kernel, self._nominal, self._exact = holds, kernel, nominal, exact
        self._rate_limit = self.actuator.rate_limit
        self.model: Model | None = None
        self.phase, self._until_fit = Phase.EXCITING, self._commissioning.least_samples
        if model is None:
            self._commissioning.check()
        if model := model or self._commissioning.prior():
            self._adopt(model, may_refuse=not self._restoring)
            self.phase = Phase.CONTROLLING
        self._loaded()

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """The model's, in physical units; none until there is a model."""
        return self.model.hyperparameters if self.model else {}

    def learn(self, env: Any, steps: int) -> None:
        """Take exactly `steps` samples, and fit the model to these and any taken before.

        The first half excites the plant. The second controls it along the environment's
        reference, with a dither, so that the data lie where the loop will run.
        """
        self._check_training(env, steps)
        enough = steps >= _FITS_TO_CLOSE_THE_LOOP * self._commissioning.least_samples
        closed = steps // 2 if enough and self._excitation is None else 0
        self._train(env, steps - closed, lambda: self._exciter.advance(self.rng))
        if closed:
            self._train(
                env, closed, lambda: self._decide() + _DITHER * self._exciter.advance(self.rng)
            )

    def _train(self, env: Any, steps: int, decide: Callable[[], Array]) -> None:
        self.phase, rows = Phase.TRAINING, []
        try:
            for transition in self._transitions(env, steps, decide):
                self.observe(*transition)
                rows += self.signals.log_rows()
            self._commissioning.add(rows)
            self._fit(may_refuse=True)
        finally:
            self.phase = Phase.CONTROLLING if self.model else Phase.EXCITING

    def _decide(self) -> Array:
        return super()._decide() if self.model else self._exciter.level

    def _restart(self) -> None:
        if isinstance(self.estimator, LoopFilter):
            self.actuator.assume(self.estimator.last_input)
            super()._restart()

    def _follow(self) -> None:
        if self.model:
            super()._follow()
        if self.phase in (Phase.EXCITING, Phase.REFINING) and self.learning:
            self._commission()

    def _commission(self) -> None:
        """Log the sample, and fit if it is time to."""
        commissioning = self._commissioning
        self._exciter.advance(self.rng)
        commissioning.add(self.signals.log_rows())
        commissioning.log = commissioning.log[
            -_LOG_ROWS_PER_SAMPLE * (_LAST_REFIT + self.spec.delay) :
        ]
        self._until_fit -= 1
        if self._until_fit <= 0:
            self._fit(may_refuse=False)
            if self.model:
                self.phase = (
                    Phase.REFINING if 2 * self._until_fit <= _LAST_REFIT else Phase.CONTROLLING
                )

    def _fit(self, may_refuse: bool) -> None:
        """Adopt a model of the log. If that fails, all stays as it was until the next try."""
        usable, least = self._commissioning.usable_samples(), self._commissioning.least_samples
        if usable < least:
            self._until_fit = least - usable
            return
        try:
            self._adopt(self._commissioning.fit(), may_refuse)
        except UnsuitablePlant:
            raise
        except (ValueError, ArithmeticError) as error:
            kept = "keeps its model" if self.model else "goes on exciting the plant"
            _logger.warning(
                "%s could not fit %d samples, and %s: %s", type(self).__name__, usable, kept, error
            )
        self._until_fit = usable if self.model else least

    def _adopt(self, model: Model, may_refuse: bool) -> None:
        if model.delay < self.spec.delay:
            raise ValueError(
                f"the spec has a delay of {self.spec.delay}, the model {model.delay}: "
                f"identify it with delay={self.spec.delay}"
            )
        estimator = model.filter_for(self.spec, learns=self._adapt)
        self.law.prepare(estimator, may_refuse)
        self.model, self.estimator = model, estimator
        self._lose_track()

    def _loaded(self) -> None:
        fits_later = self.phase in (Phase.EXCITING, Phase.REFINING)
        if fits_later and not self._restoring:
            toy_model()
        self._compile((type(self.law), self.model and type(self.model.dynamics)))

    def _rehearse(self) -> None:
        if self.model is None:
            self._adopt(self._commissioning.stand_in(), may_refuse=False)
        self.phase = Phase.CONTROLLING
        super()._rehearse()
