"""What every controller and baseline shares: the calls that users make."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import numpy as np

from gp_agents.controllers import symptoms
from gp_agents.controllers.actuator import Actuator
from gp_agents.controllers.handover import Handover
from gp_agents.controllers.settings import Setting, Tunable
from gp_agents.controllers.status import FAULTS, UNSURE, Status, Watch, meaning, report, unreported
from gp_agents.estimation.estimator import expect_no_change
from gp_agents.estimation.signals import Signals
from gp_agents.scale import scaled
from gp_agents.storage import Names
from gp_envs.checks import Array, per_channel, whole
from gp_envs.env import spec_of
from gp_envs.spec import LoopSpec
from gp_envs.wrappers import check_wrappers

MAX_TRAINING_SAMPLES = 100_000_000
_DESPITE_EXPERIMENTS = symptoms.DEAD | symptoms.FROZEN | UNSURE  # the rest may be deliberate
_compiled: set[object] = set()


class UnsuitablePlant(ValueError):
    """A controller was given a loop that it cannot handle. The message names one that can."""


class Agent(Tunable, ABC):
    """A controller for the loop that `env`, an environment or a `LoopSpec`, describes.

    A subclass works in scaled units: `_decide` turns `signals.now` into an input, and `_digest`
    learns from a transition. To be saved, it declares `saved_settings` and `saved_state`.

    Args:
        rate_limit: The largest change of an input in one sample.

    Attributes:
        learning: Set it to False to keep controlling with what has been learnt so far.
        real_time: True if no step may wait for a fit, and False if a seed must repeat exactly. By
            default it is judged by the pace of the samples.
        default_training: Samples that the harness gives `learn` unless told otherwise.
        learns_in_stages: Whether several short calls of `learn` are as good as one long one.
    """

    default_training = 0
    learns_in_stages = False
    saved_state: ClassVar[Names] = (
        *("learning", "rng", "signals", "actuator", "previous"),
        *("handover", "watch", "signs"),
    )
    learning = Setting()
    real_time = Setting()

    def __init__(self, env: Any, *, rate_limit: Any = None, seed: int | None = None) -> None:
        self.spec: LoopSpec = spec_of(env)
        self._learning, self._real_time = True, None
        self.signals, self.actuator = Signals(self.spec), Actuator(self.spec, rate_limit)
        self.rng = np.random.default_rng(seed)
        self._previous: tuple[Array, Array] | None = None
        self._handover, self._watch = Handover(self.spec), Watch(self.signals)
        self._signs, self._practising = 0, False

    @property
    def status(self) -> Status:
        """How the loop is doing, as of the last sample that was observed."""
        return meaning(self._signs)[0]

    @property
    def status_reason(self) -> str:
        return meaning(self._signs)[1]

    @property
    def in_charge(self) -> bool:
        """False while a fallback has the loop."""
        return True

    def act(self, obs: Any) -> Array:
        """The next input: finite, within `u_range` and within the rate limit. Learns nothing."""
        return self._send(obs, self._choose)

    def observe(self, obs: Any, action: Any, reward: float, next_obs: Any) -> None:
        """Learn from the input really applied. A missing output is NaN."""
        self.signals.read_transition(obs, action, next_obs)
        self.actuator.moved_to(self.signals.action)
        self._digest()
        self._supervise()

    def reset(self, applied: Any = None) -> None:
        """Start an episode: clear filters and integrators, and keep what was learnt.

        Args:
            applied: The input that the plant is running on. The agent starts from it.
        """
        running = None if applied is None else self._checked_input("applied", applied)
        self.signals.reset(running)
        self.actuator.settle()
        self._previous, self._handover.active = None, False
        if running is not None:
            self.actuator.moved_to(running)
            self._handover.begin(scaled(running, self.spec.u_scale))
        self._watch.clear()
        self._signs &= UNSURE

    def learn(self, env: Any, steps: int) -> None:
        """Practise on `env` for exactly `steps` samples."""
        for transition in self._transitions(env, steps):
            self.observe(*transition)

    def predict(
        self, obs: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Array, None]:
        """Stable-Baselines3's interface, for one environment. It observes the previous step too."""
        batch = np.array(obs, dtype=np.float64)
        if batch.ndim == 2 and len(batch) != 1:
            raise ValueError(f"an agent drives one environment, got {len(batch)} observations")
        row = batch[0] if batch.ndim == 2 else batch
        self.signals.read(row)
        if episode_start is not None and np.any(episode_start):
            self.reset()
        elif self._previous is not None:
            self.observe(*self._previous, 0.0, row)
        action = self.act(row)
        self._previous = (row, action.copy())
        return (action[None] if batch.ndim == 2 else action), None

    @abstractmethod
    def _decide(self) -> Array: ...

    def _choose(self) -> Array:
        """`_decide`, unless someone else has the loop."""
        return self._decide()

    def _digest(self) -> None:
        expect_no_change(self.signals)
        self.signals.screen()

    def _own_signs(self) -> int:
        """The bits of `status` that only the agent can know."""
        return 0

    @property
    def _experimenting(self) -> bool:
        return self._practising

    def _respond(self, signs: int) -> int:
        """Act on a sample's signs, and return those that the status is to show."""
        return signs

    def _supervise(self) -> None:
        signs = symptoms.examine(self._watch.chart) | self._own_signs()
        signs = self._respond(signs & _DESPITE_EXPERIMENTS if self._experimenting else signs)
        if signs != self._signs:
            before, self._signs = self.status, signs
            if (status := self.status) is not before:
                message = f"{type(self).__name__}: {status}: {self.status_reason}"
                report(message, warning=status in FAULTS)
        if self._handover.active:
            self._handover.follow(self.signals)

    def _send(self, obs: Any, decide: Callable[[], Array]) -> Array:
        """Every input that an agent gives a plant is made here."""
        self.signals.read(obs)
        if self.actuator.limits_rate:
            self.actuator.locate(self.signals)
        if self._handover.active:
            blind = bool(self._signs & UNSURE) and self.in_charge
            return self.actuator.send(self._handover.confined(decide(), self.signals, blind))
        return self.actuator.send(decide())

    def _checked_input(self, name: str, value: Any) -> Array:
        u = per_channel(name, value, self.spec.n_u)
        if not np.isfinite(u).all():
            raise ValueError(f"{name} must be finite, got {value!r}")
        return np.clip(u, *self.spec.u_range)

    @Setting
    def rate_limit(self) -> tuple[float, ...] | None:
        return tuple(self.actuator.rate_limit.tolist()) if self.actuator.limits_rate else None

    def _retune(self, name: str, value: Any) -> None:
        if name == "rate_limit":
            self.actuator.limit_rate(value)
        elif name == "real_time" and value not in (True, False, None):
            raise ValueError(f"real_time must be True, False or None, got {value!r}")
        elif name == "learning" and value not in (True, False):
            raise ValueError(f"learning must be True or False, got {value!r}")
        else:
            super()._retune(name, value)

    def _check_training(self, env: Any, steps: int) -> None:
        whole("steps", steps, 0, MAX_TRAINING_SAMPLES)
        check_wrappers(env, self.spec)
        shapes = (self.spec.obs_size,), (self.spec.n_u,)
        if (env.observation_space.shape, env.action_space.shape) != shapes:
            raise ValueError(
                f"the agent expects observations and actions of shapes {shapes}, but the "
                f"environment has {(env.observation_space.shape, env.action_space.shape)}"
            )

    def _transitions(
        self,
        env: Any,
        steps: int,
        decide: Callable[[], Array] | None = None,
        seed: int | None = None,
    ) -> Iterator[tuple[Array, Array, float, Array]]:
        """Run for as many episodes as `steps` takes. No transition spans a reset.

        `decide` gives scaled inputs in place of the agent's own.
        """
        self._check_training(env, steps)
        seed = int(self.rng.integers(2**63)) if seed is None else seed
        obs, self._practising = None, True
        try:
            for step in range(steps):
                if obs is None:
                    obs, _ = env.reset(seed=None if step else seed)
                    self.reset()
                action = self._send(obs, decide) if decide else self.act(obs)
                next_obs, reward, terminated, truncated, info = env.step(action)
                if terminated:  # a diverged output is clipped, so it is no measurement
                    next_obs[: self.spec.n_y] = np.nan
                yield obs, info.get("applied_action", action), reward, next_obs
                obs = None if terminated or truncated else next_obs
        finally:
            self._practising = False
        self.reset()

    def _settings(self) -> dict[str, Any]:
        return {"spec": self.spec, **super()._settings()}

    @classmethod
    def _arguments(cls) -> Names:
        """The first is the spec. The generator and the actuator are saved as state."""
        options = super()._arguments()[1:]
        return tuple(name for name in options if name not in ("seed", "rate_limit"))

    def _construct(self, settings: dict[str, Any]) -> None:
        type(self).__init__(self, settings.pop("spec"), **settings)

    def _compile(self, variant: object = None) -> None:
        """Rehearse on a copy, once a process, so that the real loop never compiles."""
        key = (type(self), variant)
        if key not in _compiled and not self._restoring:
            with unreported():
                self._understudy()._rehearse()
            _compiled.add(key)

    def _understudy(self) -> Self:
        return copy.deepcopy(self)

    def _rehearse(self) -> None:
        """Reach all the compiled code that this agent will use."""
        obs = self.spec.obs_scale[0]
        for _ in range(2):
            self.observe(obs, self.act(obs), 0.0, obs)

    def _loaded(self) -> None:
        self._compile()
