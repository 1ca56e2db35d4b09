"""The loop over a belief that holds the bank from the first sample, and any fitted model."""

import logging
from collections.abc import Callable
from typing import Any, ClassVar

from gp_agents import background
from gp_agents.controllers.agent import UnsuitablePlant
from gp_agents.controllers.bank_law import BankLaw
from gp_agents.controllers.commissioning import Commissioning
from gp_agents.controllers.excitation import HOLDS, checked_excitation
from gp_agents.controllers.goal import Goal
from gp_agents.controllers.loop import Controller, Law, Phase
from gp_agents.controllers.own_fit import Fitted, Use, toy_model
from gp_agents.controllers.practice import Practice
from gp_agents.controllers.probe import room_to_move
from gp_agents.controllers.readiness import READY, UNREADY, BankDoubt
from gp_agents.controllers.status import HELD_BACK
from gp_agents.dynamics.nominal import NominalFunction
from gp_agents.estimation.bank.estimator import ResponseBank
from gp_agents.estimation.contest import Contest
from gp_agents.gp.families import DEFAULT_KERNEL, KernelChoice
from gp_agents.identification.model import Model
from gp_agents.identification.rows import MAX_CHANNELS
from gp_agents.storage import Names
from gp_envs.checks import Array, whole
from gp_envs.env import spec_of

# `learn` follows the task in its second half only if it has the samples for this many first fits.
_FITS_TO_FOLLOW_THE_TASK = 6
_CHECK_EVERY = 4  # samples between looks at the bank's doubt, each of which costs a forecast
_FAVOUR = 0.2  # nats a sample, for a law that wants its model: errors may be a fifth greater

_logger = logging.getLogger("gp_agents")


class ModelController(Controller):
    """A law over a `LoopFilter`, on a model from `model=`, `nominal=` or `learn`.

    With none of those, `BankLaw` starts the loop. A model is fitted to the samples as they grow,
    and takes over once it predicts about as well as the bank.

    Args:
        adapt: Whether the filter goes on learning the model's weights.
        excitation: (low, high). If given, `learn` keeps to these inputs: random ones, unless
            there are output limits.
        holds: The shortest and longest time, in samples, for which it holds one of those.
        kernel: As for `identify`, and so is `nominal`, which sees the spec's lags.
        exact: Fit with `identify_exact`.
        goal: `GPMPC`'s. The bank then stays for good, and leads whenever it predicts better.
    """

    default_training = 300
    estimator: Contest
    saved_settings: ClassVar[Names] = (
        *("law", "model", "adapt", "excitation", "holds"),
        *("kernel", "nominal", "exact", "rate_limit", "fallback"),
    )
    saved_state = ("bank_law", "commissioning", "model_has_loop", "until_check")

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
        fallback: Any = None,
        goal: Goal | None = None,
        seed: int | None = None,
    ) -> None:
        spec = spec_of(env)
        whole("the number of inputs", spec.n_u, 1, MAX_CHANNELS)
        whole("the number of disturbances", spec.n_d, 0, MAX_CHANNELS - spec.n_u)
        whole("the number of outputs", spec.n_y, 1, MAX_CHANNELS)
        if not (model is None or isinstance(model, Model)):
            raise TypeError(f"model must come from identify, got {type(model).__name__}")
        self._goal = goal or Goal(spec, rate_limit=rate_limit)
        # Under a rate limit, the bank starts from where the actuator is taken to be.
        bank = ResponseBank(spec, from_zero=self._goal.limits_rate)
        contest = Contest(bank, 0.0 if goal else _FAVOUR)
        super().__init__(spec, contest, law, rate_limit=rate_limit, fallback=fallback, seed=seed)
        self._has_goal, self._doubt, self._until_check = goal is not None, BankDoubt(spec), 0
        self._bank_law = BankLaw(self._goal)
        self._watch.follow(self._goal.steered)
        self._use = Use(spec, adapt, law.weighs_rivals)
        self._commissioning = Commissioning(self._use, kernel, nominal, exact=exact, eager=not goal)
        self._adapt, self._excitation = adapt, checked_excitation(excitation, spec)
        self._holds = tuple(whole("a hold", hold, 1, 10**6) for hold in holds)
        self._kernel, self._nominal, self._exact = kernel, nominal, exact
        self._model_has_loop = False
        self._model: Model | None = None
        self._parting_law: Law | None = None  # as it was, before a restart or a new model
        if model is None:
            self._commissioning.check()
        if given := model or self._commissioning.prior():
            self._adopt(self._use.of(given), may_refuse=not self._restoring)
            if not self._restoring:
                self._rely_on_model()
        elif goal:
            blank = self._commissioning.blank().filter_for(spec, learns=True)
            self.law.prepare(blank, may_refuse=False)
            contest.enter(blank, leads=False, proven=False)
        self._loaded()

    @property
    def model(self) -> Model | None:
        """The one that was given or last fitted."""
        return self._model

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """The model's, in physical units; none until there is a model."""
        return self.model.hyperparameters if self.model else {}

    def _retune(self, name: str, value: Any) -> None:
        if name in self._goal.options:
            goal = Goal(self.spec, **self._goal.options | {name: value})
            self.law.pursue(goal)
            self._bank_law.pursue(goal)
            self._goal, value = goal, goal.options[name]
            self._watch.follow(goal.steered)
            self._handover.active = False
        elif name == "learning" and not value:
            self._commissioning.end_run()
        super()._retune(name, value)

    # Running

    def _decide(self) -> Array:
        self._find_plant()
        contest = self.estimator
        if self.spec.d_range:
            contest.foresee(self.signals.disturbances)
        if self._model_has_loop:
            return self.law.decide(contest.filter, self.signals, self.actuator)
        assert contest.bank
        wanted = self._bank_law.decide(contest.bank, self.signals, self.actuator)
        if self._phase is not Phase.TRAINING:
            self._phase = Phase.PROBING if self._bank_law.probing else Phase.CONTROLLING
        return wanted

    def _at_work(self) -> tuple[Any, Any]:
        """A law, and the belief that it acts on."""
        if self._model_has_loop:
            return self.law, self.estimator.filter
        return self._bank_law, self.estimator.bank

    def _restart(self) -> None:
        self._model_has_loop = self.estimator.model_leads
        if self._phase is Phase.PROBING:
            self._phase = Phase.CONTROLLING
        law, belief = self._at_work()
        self.actuator.assume(belief.last_input)
        law.restart(belief)

    def _follow(self) -> None:
        law, belief = self._at_work()
        law.follow(belief, self.signals)
        if self._handover.undisturbed:  # a probe that is held back must not grow
            self._bank_law.end_probe()
        if not self._goal.steered and self.estimator.bank:
            self.estimator.bank.let_loads_wander()
        commissioning = self._commissioning
        wanted = commissioning.running or commissioning.awaited
        if wanted and self._learning and self._phase is not Phase.TRAINING:
            commissioning.record(self.signals.log_rows(with_d=True), self.estimator)
            if commissioning.awaited:
                self._refit()
        if self._model is None and self.estimator.has_lost:  # the blank one, which only costs time
            self.estimator.filter = None
        if self._model_has_loop != self.estimator.model_leads:
            self._parting_law = law.copied()
            self._restart()
            if not self._model_has_loop:
                self._commissioning.resume()

    # How it is doing

    def _knows_plant(self) -> bool:
        bank = self.estimator.bank
        if self._model_has_loop or not bank:
            return True
        self._until_check -= 1
        if self._until_check > 0 or (self._ready and not self._bank_law.probing):
            return self._ready
        self._until_check = _CHECK_EVERY
        return self._doubt.of(bank, self._goal.watched) < (UNREADY if self._ready else READY)

    def _own_signs(self) -> int:
        if self._ready and self._model_has_loop and not self.law.limited:
            return 0
        held_back = self._at_work()[0].limited and self.in_charge
        if held_back:
            self._handover.active = False
        return super()._own_signs() | HELD_BACK * held_back

    def _room_for_dither(self) -> float:
        return room_to_move(self._goal.limits, self.signals.now[: self.spec.n_y])

    # Coming by a model

    def _refit(self) -> None:
        contest, commissioning = self.estimator, self._commissioning
        if not (fit := commissioning.arrived(contest, self._real_time)):
            return
        self._parting_law = self._at_work()[0].copied()
        if fitted := self._adopted(fit.result, may_refuse=False):
            fitted.belief.replay(commissioning.last_run())
            contest.challenge(fitted.belief)
            if contest.model_leads:
                self._restart()

    def _adopted(self, fit: Callable[[], Fitted | None], may_refuse: bool) -> Fitted | None:
        """If the fit fails, all stays as it was."""
        try:
            if fitted := fit():
                self._adopt(fitted, may_refuse)
        except UnsuitablePlant:
            raise
        except Exception as error:
            if may_refuse and not isinstance(error, ValueError | ArithmeticError):
                raise  # a fault in the user's code, which only a running loop must outlive
            _logger.warning("%s goes on without a new fit: %s", type(self).__name__, error)
            return None
        return fitted

    def _adopt(self, fitted: Fitted, may_refuse: bool) -> None:
        self.law.prepare(fitted.belief, may_refuse)
        self._model, self.estimator.filter = fitted.model, fitted.belief
        self._watch.wait_for(max(fitted.belief.delays))

    def _rely_on_model(self) -> None:
        """Fit no more."""
        contest = self.estimator
        self._commissioning.stop()
        assert contest.filter
        if not (self._has_goal and self._adapt):
            contest.bank = None
        contest.rely_on(contest.filter, still=not self._goal.steered)
        self._model_has_loop = contest.model_leads
        self._trust_model()
        self._lose_track()

    def learn(self, env: Any, steps: int) -> None:
        """Take exactly `steps` samples, and fit the model to these and any taken before.

        The first half tours the plant. The second follows the environment's set-points with a
        dither, so that the data lie where the loop will run.
        """
        self._check_training(env, steps)
        practice = Practice(self._goal, self.signals, self._excitation, self._holds, self.rng)
        if self._excitation is not None and self._goal.limits is None:
            self._train(env, steps, practice.inputs.advance)
            return

        def follow() -> Array:
            return practice.dithered(self._decide) if self.in_charge else self._choose()

        def explore() -> Array:
            if self.fallback is None and not self._has_goal:  # IMC needs the whole range
                return practice.inputs.advance()
            practice.tour()
            return follow()

        enough = steps >= _FITS_TO_FOLLOW_THE_TASK * self._commissioning.least_samples
        following = steps // 2 if enough else 0
        self._train(env, steps - following, explore)
        if following:
            self._train(env, following, follow)

    def _train(self, env: Any, steps: int, decide: Callable[[], Array]) -> None:
        self._phase, rows = Phase.TRAINING, []
        try:
            for transition in self._transitions(env, steps, decide):
                self.observe(*transition)
                rows += self.signals.log_rows(with_d=True)
            self._commissioning.add(rows)
            if self._adopted(self._commissioning.fit(self.estimator), may_refuse=True):
                self._rely_on_model()
        finally:
            self._phase = Phase.CONTROLLING

    # Compiling

    def _loaded(self) -> None:
        if self._commissioning.running and background.is_here.get():
            toy_model()
        if bank := self.estimator.bank:
            self._doubt.of(bank, self._goal.watched)  # so that the first step need not lay it out
        members = self.model.members if self.model else ()
        kinds = tuple((type(member.dynamics), len(member.weights)) for member in members)
        self._compile((type(self.law), kinds, self._adapt, bool(self.estimator.bank)))

    def _rehearse(self) -> None:
        if self.model is None:
            self._adopt(self._use.of(self._commissioning.stand_in()), may_refuse=False)
        assert self.estimator.filter
        self._commissioning.stop()
        self._learning = True
        for leads in (False, True) if self.estimator.bank else (True,):
            self.estimator.enter(self.estimator.filter, leads=leads, proven=True)
            self._lose_track()
            super()._rehearse()
