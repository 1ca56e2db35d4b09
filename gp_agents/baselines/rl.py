"""PPO, SAC and TD3 from Stable-Baselines3, behind `act`, `observe` and `learn`."""

from functools import cached_property
from typing import Any

import numpy as np

from gp_agents.baselines.features import CLIP, features
from gp_agents.baselines.rl_settings import ACTIVATIONS, checked, has_schedule, merged
from gp_agents.controllers.agent import Agent
from gp_envs.checks import Array


class RLAgent(Agent):
    """A policy that only `learn` trains. `act` evaluates its deterministic form in NumPy.

    Copies and saved files hold the networks and the frozen normalisation statistics, but not the
    optimiser or the replay buffer.

    Args:
        settings: Arguments for the Stable-Baselines3 algorithm, in place of ours. Also "lanes",
            the parallel copies of the plant, "half_rate_after", the updates after which the
            learning rate has halved, and for TD3 "exploration", the deviation of its noise.
            One that `act` or the sample count could not follow is refused.
    """

    _algorithm: str  # its name in Stable-Baselines3
    _actor: tuple[str, ...]  # prefixes of the actor's layers among the policy's weights
    _squashed = True
    learns_in_stages = True
    saved_settings = ("settings",)
    saved_state = ("weights", "statistics", "load")

    def __init__(
        self, env: Any, *, settings: dict[str, Any] | None = None, seed: int | None = None
    ) -> None:
        super().__init__(env, seed=seed)
        # One-step tasks need little foresight, and learn far faster without it.
        gamma = max(1 - 1.5 / self.spec.preview, 0.1)
        tuned = {"gamma": gamma, **self._tuned()}
        if settings and self._restoring:  # they were checked, and a policy acts without torch
            self.settings = settings
        else:
            self.settings = checked(self._algorithm, merged(tuned, settings or {}))
        if has_schedule(self.settings):
            self.learns_in_stages = False  # a schedule runs out within each call of `learn`
        self.weights: dict[str, Array] = {}
        size = len(features(self.spec, self.signals.now))
        self.statistics = (np.zeros(size), np.ones(size), 1e-4)  # mean, variance and count
        self._trainer: Any = None
        self._load = np.zeros(self.spec.n_u)
        self._compile()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_trainer": None}

    def _tuned(self) -> dict[str, Any]:
        return {
            "lanes": 1,
            "learning_rate": 3e-3 if self.spec.preview > 1 else 6e-3,
            "half_rate_after": 2000 if self.spec.preview > 1 else 300,
            "learning_starts": 100,
            "batch_size": 128,
            "tau": 0.02,
            "policy_kwargs": {"net_arch": [64, 64]},
        }

    def learn(self, env: Any, steps: int) -> None:
        """Train for `steps` samples, rounded down to whole rollouts. Calls continue each other."""
        from gp_agents.baselines.sb3 import Trainer

        self._check_training(env, steps)
        if self._trainer is None or self._trainer.env is not env:
            vars(self).update(settings=checked(self._algorithm, self.settings))
            seed = int(self.rng.integers(2**31))
            self._trainer = Trainer(self._algorithm, self.settings, env, self.spec, seed)
            self._trainer.restore(self.weights, self.statistics)
        self._trainer.train(steps, int(self.rng.integers(2**31)))
        vars(self).update(weights=self._trainer.weights(), statistics=self._trainer.statistics())
        self.forget_derived()

    @cached_property
    def _layers(self) -> list[tuple[Array, Array]]:
        """The weight and bias of each of the actor's layers, read from `weights`."""
        return [
            (weight.astype(np.float64), self.weights[name.removesuffix("weight") + "bias"])
            for prefix in self._actor
            for name, weight in self.weights.items()
            if name.startswith(prefix) and name.endswith("weight")
        ]

    def reset(self, applied: Any = None) -> None:
        super().reset(applied)
        self._load[:] = 0.0

    def _decide(self) -> Array:
        """After a takeover, what the policy would need to hold the plant at rest is a load."""
        signals, spec = self.signals, self.spec
        if signals.taking_over:
            at_rest = signals.now.copy()
            at_rest[spec.past_size : spec.d_start] = np.tile(at_rest[[*spec.tracked]], spec.preview)
            self._load = signals.history()[1][0] - self._policy(at_rest)
        return self._policy(signals.now) + self._load

    def _policy(self, obs: Array) -> Array:
        if not self._layers:
            return np.zeros(self.spec.n_u)
        mean, variance, _ = self.statistics
        x = np.clip((features(self.spec, obs) - mean) / np.sqrt(variance + 1e-8), -CLIP, CLIP)
        policy = self.settings["policy_kwargs"]
        activation = ACTIVATIONS[policy.get("activation_fn", "ReLU")]
        for weight, bias in self._layers[:-1]:
            x = activation(weight @ x + bias)
        x = self._layers[-1][0] @ x + self._layers[-1][1]
        if self.settings.get("use_sde") and policy.get("clip_mean", 0) > 0:
            x = np.clip(x, -policy["clip_mean"], policy["clip_mean"])
        return np.tanh(x) if policy.get("squash_output", self._squashed) else x


class PPO(RLAgent):
    """Proximal policy optimisation."""

    default_training = 100_000
    _algorithm = "PPO"
    _actor, _squashed = ("mlp_extractor.policy_net.", "action_net."), False

    def _tuned(self) -> dict[str, Any]:
        return {
            "lanes": 8,
            "n_steps": 64 if self.spec.preview > 20 else 32,
            "batch_size": 128,
            "learning_rate": 3e-3,
            "half_rate_after": 500,
            "gae_lambda": 0.95 if self.spec.preview > 20 else 0.8,
            "policy_kwargs": {"net_arch": [64, 64], "log_std_init": -1.5},
        }


class SAC(RLAgent):
    """Soft actor-critic."""

    default_training = 10_000
    _algorithm = "SAC"
    _actor = ("actor.latent_pi.", "actor.mu.")

    def _tuned(self) -> dict[str, Any]:
        return {**super()._tuned(), "ent_coef": "auto_0.01"}


class TD3(RLAgent):
    """Twin delayed deep deterministic policy gradient."""

    default_training = 10_000
    _algorithm = "TD3"
    _actor = ("actor.mu.",)

    def _tuned(self) -> dict[str, Any]:
        return {**super()._tuned(), "exploration": 0.1, "target_policy_noise": 0.05}
