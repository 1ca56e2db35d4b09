"""GP-IMC: the internal model law over an identified model."""

from typing import Any, Self

from gp_agents.controllers.excitation import HOLDS
from gp_agents.controllers.imc_law import IMCLaw, Limit
from gp_agents.controllers.model_based import ModelController
from gp_agents.controllers.settings import Setting
from gp_agents.dynamics.nominal import NominalFunction
from gp_agents.gp.families import DEFAULT_KERNEL, KernelChoice
from gp_agents.identification.model import Model
from gp_envs.env import spec_of

_PAPER_FILTER_TIME, _PAPER_SAMPLES = 2.0, 582
# The paper does not give its excitation. This one leaves its test's far set-point untrained.
_PAPER_HOLDS, _PAPER_SHARE_OF_RANGE = (2, 12), 0.25


class GPIMC(ModelController):
    """Runs a model beside the plant, and inverts it for the filtered set-point less the mismatch.

    Args:
        filter_time: Time constant of the closed loop, in the units of `dt`; by default a
            quarter of the model's own, less one sample, and at most 15 samples.
        max_variance: Limit on the model's latent variance, in the output's units squared: a
            number, a function of the model's present outputs, "auto" for ten times the greatest
            over the training data, or None.
        adapt: Go on learning, so that the trusted region grows.
        published: Run the paper's algorithm: an exact one-step GP, always parallel, inverted over
            one step, with an "auto" limit of 1.5 times the greatest variance in training.

    The other options are those of `ModelController`.
    """

    law: IMCLaw
    saved_settings = (
        "model",
        "filter_time",
        "max_variance",
        "adapt",
        "excitation",
        "kernel",
        "nominal",
        "rate_limit",
        "published",
        "fallback",
    )
    filter_time = Setting()
    max_variance = Setting()

    def __init__(
        self,
        env: Any,
        *,
        model: Model | None = None,
        filter_time: float | None = None,
        max_variance: Limit = "auto",
        adapt: bool = False,
        excitation: Any = None,
        kernel: KernelChoice = DEFAULT_KERNEL,
        nominal: NominalFunction | None = None,
        rate_limit: Any = None,
        published: bool = False,
        fallback: Any = None,
        seed: int | None = None,
    ) -> None:
        if published and adapt:
            raise ValueError("the published algorithm cannot adapt: use GPIMC(env, adapt=True)")
        self._filter_time = filter_time
        self._max_variance = max_variance
        self._published = published
        if published:
            self.default_training = _PAPER_SAMPLES
        super().__init__(
            env,
            IMCLaw(spec_of(env), filter_time, max_variance, published),
            model=model,
            adapt=adapt,
            excitation=excitation,
            holds=_PAPER_HOLDS if published else HOLDS,
            kernel=kernel,
            nominal=nominal,
            exact=published,
            rate_limit=rate_limit,
            fallback=fallback,
            seed=seed,
        )

    @classmethod
    def paper(cls, env: Any, *, seed: int | None = None, **options: Any) -> Self:
        """The published algorithm and filter. It trains on the middle quarter of `u_range`."""
        middle, half = spec_of(env).u_scale
        if options.get("excitation") is None:
            reach = _PAPER_SHARE_OF_RANGE * half
            options["excitation"] = middle - reach, middle + reach
        options.setdefault("filter_time", _PAPER_FILTER_TIME)
        return cls(env, published=True, seed=seed, **options)

    def _retune(self, name: str, value: Any) -> None:
        if name in ("filter_time", "max_variance"):
            options: Any = {"filter_time": self._filter_time, "max_variance": self._max_variance}
            self.law.retune(**options | {name: value}, estimator=self.estimator.filter)
        super()._retune(name, value)

    @property
    def lookahead(self) -> int:
        """The samples over which the input is held in the inverse."""
        return self.law.lookahead
