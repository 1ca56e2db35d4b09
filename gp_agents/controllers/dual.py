"""The dual controllers: one law, over a recursive or an exact GP of y+ = f + g u."""

from typing import Any, ClassVar, Self

import numpy as np

from gp_agents.controllers.agent import UnsuitablePlant
from gp_agents.controllers.dual_law import DualLaw
from gp_agents.controllers.loop import Controller
from gp_agents.controllers.readiness import READY
from gp_agents.controllers.settings import Setting
from gp_agents.controllers.status import UNSUITED, Status
from gp_agents.controllers.suitability import LEAST_GAIN, Trial
from gp_agents.dynamics.interface import Lags
from gp_agents.dynamics.nominal import NominalFunction
from gp_agents.estimation.one_step import OneStepEstimator
from gp_agents.gp import affine
from gp_agents.gp.bank import KernelBank
from gp_agents.gp.exact import ExactGP
from gp_agents.gp.families import (
    DEFAULT_KERNEL,
    KernelChoice,
    affine_in_input,
    scaled_kernel,
    usual_length,
)
from gp_agents.gp.full import DEFAULT_POINTS, EveryStepLearner, FullGP
from gp_agents.gp.kernels import Kernel
from gp_agents.gp.recursive import MAX_BASIS, RecursiveGP
from gp_agents.identification.model import Model
from gp_agents.scale import scaled, unscaled
from gp_agents.storage import Names
from gp_envs.checks import Array, numbers
from gp_envs.env import spec_of
from gp_envs.spec import LoopSpec

MAX_REGRESSORS = 16
_ADVICE = ". Dual control does not suit dead time or a slow lag: use GPMPC"

# The published algorithms, in scaled units. The paper's ranges of [-2, 2] are twice those, and its
# theta = [0, 0, 0, 0] holds logarithms.
_PAPER_LENGTH, _PAPER_F_VARIANCE, _PAPER_G_VARIANCE = 0.5, 0.25, 1.0
_PAPER_X_AXIS, _PAPER_U_AXIS = np.linspace(-1, 1, 7), np.linspace(-0.5, 0.5, 5)
_PAPER_FIRST_VALUES = (0.0, 0.5)  # the range of the random first estimate
# Where the paper is silent, these gave its figures.
_PAPER_PROBE, _RECURSIVE_ITERATIONS, _FULL_ITERATIONS = 0.01, 5, 10


class DualController(Controller):
    """Cautious control plus a probe, over any regressor of scaled signals.

    Args:
        q: Weight of u^2 in the criterion, in physical units.
        eta: Size of the probe in the input's units; 0 gives cautious control.
        fading: Whether the probe shrinks by mu / (g^2 + mu), the gain's relative uncertainty.
        nominal: A known model, `nominal(y, u)`, as the prior mean of the next output. It sees the
            spec's lags, as for `identify`.
        model: An identified model to start from.
    """

    estimator: OneStepEstimator
    law: DualLaw
    saved_settings: ClassVar[Names] = ("regressor", "q", "eta", "fading", "nominal", "fallback")
    saved_state = ("trial",)
    q = Setting()
    eta = Setting()

    def __init__(
        self,
        env: Any,
        regressor: affine.AffineRegressor,
        *,
        q: float = 0.0,
        eta: float | None = None,
        fading: bool = True,
        nominal: NominalFunction | None = None,
        model: Model | None = None,
        fallback: Any = None,
        seed: int | None = None,
    ) -> None:
        spec = suitable_spec(env)
        law = DualLaw(spec, q, eta, fading)
        estimator = OneStepEstimator(spec, regressor, nominal)
        super().__init__(spec, estimator, law, fallback=fallback, seed=seed)
        self._trial = Trial()
        law.tie = self.rng.random() - 0.5
        self._q, self._eta, self._fading, self._nominal = q, eta, fading, nominal
        self._loaded()
        if model is not None:
            for x, u, y in zip(*model.examples(spec, self.rng), strict=True):
                self.estimator.moments(x)
                self.estimator.learn(u[0], y[spec.tracked[0]])
            self._trust_model()

    @property
    def regressor(self) -> affine.AffineRegressor:
        return self.estimator.regressor

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """Those of the nonlinear parts of f and g as they stand, in physical units."""
        spec, (f, g) = self.spec, self.regressor.kernels()
        axes = Lags(spec.y_lags, spec.u_lags, 0).names(spec.y_names, spec.u_names)
        del axes[spec.y_lags * spec.n_y]  # u[k] multiplies g
        return {"f": f.describe(axes), "g": g.amplified(spec.u_scale[1, 0] ** -2).describe(axes)}

    def functions(self, outputs: Any) -> dict[str, Array]:
        """The learnt f and g, and their deviations, in physical units.

        They are taken where every lag of the tracked output equals an entry of `outputs`, and the
        other regressors are at the middle of their ranges.
        """
        spec, output = self.spec, self.spec.tracked[0]
        y_scale, u_scale = spec.y_scale[:, output], spec.u_scale[:, 0]
        rows, x = [], np.zeros(spec.past_size)
        for y in numbers("outputs", outputs).ravel():
            x[output : spec.y_lags * spec.n_y : spec.n_y] = scaled(y, y_scale)
            moments = self.estimator.moments(x)[0]
            f, variance = affine.prediction(moments, scaled(0.0, u_scale))
            rows.append([f, max(variance - moments["noise"], 0.0), moments["g"], moments["mu"]])
        f, f_variance, g, g_variance = np.array(rows).T
        return {
            "f": unscaled(f, y_scale),
            "f_std": np.sqrt(f_variance) * y_scale[1],
            "g": g * y_scale[1] / u_scale[1],
            "g_std": np.sqrt(g_variance) * y_scale[1] / u_scale[1],
        }

    @property
    def status_reason(self) -> str:
        reason = super().status_reason
        return reason + _ADVICE if self.status in (Status.OSCILLATING, Status.LOST) else reason

    def _retune(self, name: str, value: Any) -> None:
        if name in ("q", "eta"):
            self.law.retune(**{"q": self._q, "eta": self._eta, name: value})
        super()._retune(name, value)

    def _restart(self) -> None:
        """A plant that is taken over at rest is a sample too, which shows the load on it."""
        signals = self.signals
        if signals.taking_over and not signals.patched and self._learning:
            y, u = signals.history()
            self.estimator.moments(signals.past)
            self.estimator.learn(u.item(0), y.item(self.spec.tracked[0]))

    def _knows_plant(self) -> bool:
        if self._trial.passed and self._ready:
            return True
        signals, moments = self.signals, self.regressor.focused[0]
        gain, variance = float(moments["g"]), float(moments["mu"])
        if not self._trial.passed:
            j, reference = self.spec.tracked[0], signals.references().item(0)
            sample = signals.applied.item(), signals.now.item(j), signals.measured.item(j)
            self._trial.note(*sample, reference, gain, variance, self.in_charge)
        return self._ready or (variance < READY * gain**2 and abs(gain) > LEAST_GAIN)

    def _own_signs(self) -> int:
        return super()._own_signs() | UNSUITED * self._trial.failed

    def _loaded(self) -> None:
        self._compile((type(self.regressor), type(getattr(self.regressor, "gp", None))))

    def _rehearse(self) -> None:
        super()._rehearse()
        if isinstance(self.regressor, FullGP):
            self.regressor.gp.learn_kernel(1)


class BDRGP(DualController):
    """Dual control over a bank of recursive GPs: constant time and memory a step.

    Args:
        basis_size: The number of basis points.
        kernel: "squared_exponential", "matern32" or "matern52"; a function from lengths to a
            `gp.Kernel`; or a `gp.Kernel` on the observation's past, in physical units.
        published: Run the paper's algorithm, with its 7 x 5 grid (7 for each further regressor).

    The other options are those of `DualController`.
    """

    saved_settings = ("q", "eta", "basis_size", "kernel", "nominal", "published", "fallback")

    def __init__(
        self,
        env: Any,
        *,
        q: float = 0.0,
        eta: float | None = None,
        basis_size: int | None = None,
        kernel: KernelChoice = DEFAULT_KERNEL,
        nominal: NominalFunction | None = None,
        model: Model | None = None,
        published: bool = False,
        fallback: Any = None,
        seed: int | None = None,
    ) -> None:
        spec = suitable_spec(env)
        self._basis_size, self._kernel, self._published = basis_size, kernel, published
        regressor: affine.AffineRegressor
        if published:
            regressor = _published_recursive_gp(spec, kernel, seed)
            eta = _published_probe(spec, eta)
        else:
            shape, noise = _shape(spec, kernel, usual_length(spec.past_size)), scaled_noise(spec)
            regressor = KernelBank(
                spec.past_size, noise, persistent=spec.tracked[0], slots=basis_size, kernel=shape
            )
        super().__init__(
            spec,
            regressor,
            q=q,
            eta=eta,
            fading=not published,
            nominal=nominal,
            model=model,
            fallback=fallback,
            seed=seed,
        )

    @classmethod
    def paper(cls, env: Any, *, seed: int | None = None, **options: Any) -> Self:
        """The published algorithm."""
        return cls(env, published=True, seed=seed, **options)


class BDFGP(DualController):
    """Dual control over an exact GP of at most `max_points` samples.

    With `published`, it is the paper's algorithm, which refits theta on all the data at every step.
    The other options are those of `BDRGP`.
    """

    saved_settings = ("q", "eta", "max_points", "kernel", "nominal", "published", "fallback")

    def __init__(
        self,
        env: Any,
        *,
        q: float = 0.0,
        eta: float | None = None,
        max_points: int = DEFAULT_POINTS,
        kernel: KernelChoice = DEFAULT_KERNEL,
        nominal: NominalFunction | None = None,
        model: Model | None = None,
        published: bool = False,
        fallback: Any = None,
        seed: int | None = None,
    ) -> None:
        spec = suitable_spec(env)
        self._max_points, self._kernel, self._published = max_points, kernel, published
        regressor: affine.AffineRegressor
        if published:
            regressor = EveryStepLearner(ExactGP(*_published_prior(spec, kernel)), _FULL_ITERATIONS)
            eta = _published_probe(spec, eta)
        else:
            shape, noise = _shape(spec, kernel, usual_length(spec.past_size)), scaled_noise(spec)
            regressor = FullGP(
                spec.past_size,
                noise,
                persistent=spec.tracked[0],
                max_points=max_points,
                kernel=shape,
            )
        super().__init__(
            spec,
            regressor,
            q=q,
            eta=eta,
            fading=not published,
            nominal=nominal,
            model=model,
            fallback=fallback,
            seed=seed,
        )

    @classmethod
    def paper(cls, env: Any, *, seed: int | None = None, **options: Any) -> Self:
        """The published algorithm."""
        return cls(env, published=True, seed=seed, **options)


def suitable_spec(env: Any) -> LoopSpec:
    """The loop's spec, if one-step control can handle it."""
    spec = spec_of(env)
    if spec.n_u > 1 or spec.n_tracked != 1:
        raise UnsuitablePlant(
            f"dual control takes one input and one tracked output, got {spec.n_u} and "
            f"{spec.n_tracked}: use GPMPC"
        )
    if spec.delay:
        raise UnsuitablePlant(
            f"dual control cannot handle a delay, got {spec.delay} samples: use GPIMC or GPMPC"
        )
    if spec.past_size > MAX_REGRESSORS:
        raise UnsuitablePlant(
            f"dual control takes at most {MAX_REGRESSORS} past outputs and inputs, got "
            f"{spec.past_size}: use fewer lags, or GPMPC"
        )
    return spec


def scaled_noise(spec: LoopSpec) -> float | None:
    """The tracked output's noise variance in half-ranges, if the spec gives it."""
    noise = spec.scaled_noise_std
    return None if noise is None else float(min(noise[spec.tracked[0]], 1.0) ** 2)


def _shape(spec: LoopSpec, kernel: KernelChoice, length: float) -> Kernel:
    x_scale, y_half = spec.obs_scale[:, : spec.past_size], spec.y_scale[1, spec.tracked[0]]
    return scaled_kernel(kernel, x_scale, y_half, length)


def _published_probe(spec: LoopSpec, eta: float | None) -> float:
    return _PAPER_PROBE * spec.u_scale[1, 0] if eta is None else eta


def _published_prior(spec: LoopSpec, kernel: KernelChoice) -> tuple[Kernel, float]:
    shape = _shape(spec, kernel, _PAPER_LENGTH)
    f, g = shape.with_variance(_PAPER_F_VARIANCE), shape.with_variance(_PAPER_G_VARIANCE)
    return affine_in_input(f, g), affine.noise_levels(scaled_noise(spec))[0]


def _published_recursive_gp(
    spec: LoopSpec, kernel: KernelChoice, seed: int | None
) -> EveryStepLearner:
    if len(_PAPER_U_AXIS) * len(_PAPER_X_AXIS) ** spec.past_size > MAX_BASIS:
        raise UnsuitablePlant(
            f"the paper's grid is too large for {spec.past_size} regressors: use BDRGP(env)"
        )
    axes = [_PAPER_X_AXIS] * spec.past_size + [_PAPER_U_AXIS]
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
    prior, noise = _published_prior(spec, kernel)
    start = np.random.default_rng(seed).spawn(1)[0].uniform(*_PAPER_FIRST_VALUES, len(grid))
    # Eq. 17 and eq. 14a each add the noise.
    gp = RecursiveGP(prior, 2 * noise, grid, basis_noise=noise, mean=start)
    return EveryStepLearner(gp, _RECURSIVE_ITERATIONS)
