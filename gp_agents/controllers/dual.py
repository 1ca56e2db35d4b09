"""Bicriterial dual control (Prüher & Král, 2015): one law over a regressor of y+ = f + g u."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gp_agents.controllers.agent import UNMODELLED, Agent, UnsuitablePlant
from gp_agents.gp import affine
from gp_agents.gp.affine import MU, NU, AffineRegressor, F, G
from gp_agents.gp.bank import KernelBank
from gp_agents.gp.exact import ExactGP
from gp_agents.gp.full import DEFAULT_POINTS, EveryStepLearner, FullGP
from gp_agents.gp.kernels import Kernel, control_affine
from gp_agents.gp.recursive import MAX_BASIS, RecursiveGP
from gp_envs.checks import Array, non_negative, numbers
from gp_envs.env import spec_of
from gp_envs.jit import compiled
from gp_envs.spec import LoopSpec

if TYPE_CHECKING:
    from gp_agents.models.model import Model

MAX_REGRESSORS = 16
PROBE = 0.09  # of half the input's range


@dataclass(frozen=True)
class DualDecision:
    """The last input's two parts, and the output expected of it, in physical units."""

    prediction: float
    variance: float
    cautious: float
    probe: float


@compiled
def _law(moments: Array, reference: float, settings: Array, parts: Array, u: Array) -> None:
    """Eq. 27 and 32 in scaled units, in which inputs span [-1, 1] and zero lies at `u_zero`."""
    q, u_zero, eta, fading, tie = settings[0], settings[1], settings[2], settings[3], settings[4]
    f, g, mu, nu = moments[F], moments[G], moments[MU], moments[NU]
    if g == 0 and eta == 0:  # with no probe and no data, the loop would never start
        g = 0.3 * np.sign(tie) * np.sqrt(mu)
    cautious = ((reference - f) * g - nu / 2 + q * u_zero) / max(g * g + mu + q, 1e-300)
    cautious = min(max(cautious, -1.0), 1.0)
    if fading:
        eta *= mu / max(g * g + mu, 1e-300)
    below, above = max(cautious - eta, -1.0), min(cautious + eta, 1.0)
    slope = mu * (below + above) + nu  # its sign says which end has the greater variance
    u[0] = above if (slope if abs(slope) > 1e-12 else tie) > 0 else below
    parts[0], parts[1] = affine.prediction(moments, u[0])
    parts[2], parts[3] = cautious, u[0] - cautious


@compiled
def _expect(moments: Array, u: float, now: Array, output: int, doubt: float, out: Array) -> None:
    for j in range(out.shape[1]):
        out[0, j], out[1, j] = now[j], UNMODELLED
    out[0, output], variance = affine.prediction(moments, u)
    out[1, output] = variance + doubt


class DualController(Agent):
    """Cautious control plus a probe, over any regressor of scaled signals.

    Args:
        q: Weight of u^2 in the criterion, in physical units.
        eta: Size of the probe in the input's units; 0 gives cautious control.
        fading: Whether the probe shrinks by mu / (g^2 + mu), the gain's relative uncertainty.
        model: An identified model to start from.
    """

    def __init__(
        self,
        env: Any,
        regressor: AffineRegressor,
        *,
        q: float = 0.0,
        eta: float | None = None,
        fading: bool = True,
        model: "Model | None" = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, seed=seed)
        spec = suitable_spec(env)
        self.regressor = regressor
        self._output, self._past = spec.tracked[0], spec.past_size
        u_middle, u_half = spec.u_scale[:, 0]
        weight = non_negative("q", q) * (u_half / spec.y_scale[1, self._output]) ** 2
        probe = PROBE if eta is None else non_negative("eta", eta) / u_half
        tie = self.rng.random() - 0.5  # with no data, the probe has no reason to go either way
        self._settings = np.array([weight, -u_middle / u_half, probe, fading, tie])
        # The published models are overconfident, so only absurd samples count as their outliers.
        self._doubt = 1.0 if isinstance(regressor, EveryStepLearner) else 0.0
        self._parts, self._u = np.full(4, np.nan), np.zeros(1)
        self._compile(type(getattr(regressor, "gp", regressor)))
        if model is not None:
            for x, u, y in zip(*model.examples(spec, self.rng), strict=True):
                regressor.focus(x)
                regressor.update(u[0], y[self._output])

    @property
    def decision(self) -> DualDecision:
        """What the last call of `act` did; NaN before the first."""
        prediction, variance, cautious, probe = self._parts.tolist()
        y_middle, y_half = self.spec.y_scale[:, self._output].tolist()
        u_middle, u_half = self.spec.u_scale[:, 0].tolist()
        return DualDecision(
            y_middle + y_half * prediction,
            y_half**2 * variance,
            u_middle + u_half * cautious,
            u_half * probe,
        )

    def functions(self, outputs: Any) -> dict[str, Array]:
        """The learnt f and g, and their deviations, in physical units.

        They are taken where every lag of the tracked output equals an entry of `outputs`, and the
        other regressors are at the middle of their ranges.
        """
        spec = self.spec
        y_middle, y_half = spec.y_scale[:, self._output]
        u_zero, u_half = self._settings[1], spec.u_scale[1, 0]
        rows, x = [], np.zeros(self._past)
        for y in numbers("outputs", outputs).ravel():
            x[self._output : spec.y_lags * spec.n_y : spec.n_y] = (y - y_middle) / y_half
            self.regressor.focus(x)
            moments = self.regressor.moments
            f, variance = affine.prediction(moments, u_zero)
            rows.append([f, variance - moments[affine.NOISE], moments[G], moments[MU]])
        f, f_variance, g, g_variance = np.array(rows).T
        return {
            "f": y_middle + y_half * f,
            "f_std": y_half * np.sqrt(np.maximum(f_variance, 0)),
            "g": g * y_half / u_half,
            "g_std": np.sqrt(g_variance) * y_half / u_half,
        }

    def _decide(self) -> Array:
        now, regressor = self.signals.now, self.regressor
        regressor.focus(now[: self._past])
        _law(regressor.moments, now.item(self._past), self._settings, self._parts, self._u)
        return self._u

    def _digest(self) -> None:
        signals, regressor = self.signals, self.regressor
        u = signals.applied.item()
        regressor.focus(signals.now[: self._past])
        _expect(regressor.moments, u, signals.now, self._output, self._doubt, signals.expected)
        if signals.screen() and self.learning and not signals.patched:
            regressor.update(u, signals.expected.item(2, self._output))


class BDRGP(DualController):
    """Dual control over a bank of recursive GPs: constant time and memory a step.

    `basis_size` is the number of basis points; the other options are those of `DualController`.
    """

    def __init__(
        self,
        env: Any,
        *,
        q: float = 0.0,
        eta: float | None = None,
        basis_size: int | None = None,
        model: "Model | None" = None,
        seed: int | None = None,
    ) -> None:
        spec = suitable_spec(env)
        bank = KernelBank(
            spec.past_size, scaled_noise(spec), persistent=spec.tracked[0], slots=basis_size
        )
        super().__init__(spec, bank, q=q, eta=eta, model=model, seed=seed)

    @classmethod
    def paper(
        cls, env: Any, *, q: float = 0.0, eta: float | None = None, seed: int | None = None
    ) -> Self:
        """The published algorithm, with its 7 x 5 grid (7 for each further regressor)."""
        spec = suitable_spec(env)
        if 5 * 7**spec.past_size > MAX_BASIS:
            raise UnsuitablePlant(
                f"the paper's grid is too large for {spec.past_size} regressors: use BDRGP(env)"
            )
        axes = [np.linspace(-1, 1, 7)] * spec.past_size + [np.linspace(-0.5, 0.5, 5)]
        grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
        kernel, noise = _paper_prior(spec)
        start = np.random.default_rng(seed).spawn(1)[0].uniform(0, 0.5, len(grid))
        # Eq. 17 and eq. 14a each add the noise.
        gp = RecursiveGP(kernel, 2 * noise, grid, basis_noise=noise, mean=start)
        return _published(cls, spec, EveryStepLearner(gp, iterations=5), q, eta, seed)


class BDFGP(DualController):
    """Dual control over an exact GP of at most `max_points` samples.

    The other options are those of `DualController`.
    """

    def __init__(
        self,
        env: Any,
        *,
        q: float = 0.0,
        eta: float | None = None,
        max_points: int = DEFAULT_POINTS,
        model: "Model | None" = None,
        seed: int | None = None,
    ) -> None:
        spec = suitable_spec(env)
        gp = FullGP(
            spec.past_size, scaled_noise(spec), persistent=spec.tracked[0], max_points=max_points
        )
        super().__init__(spec, gp, q=q, eta=eta, model=model, seed=seed)

    @classmethod
    def paper(
        cls, env: Any, *, q: float = 0.0, eta: float | None = None, seed: int | None = None
    ) -> Self:
        """The published algorithm, which refits theta on all the data at every step."""
        spec = suitable_spec(env)
        learner = EveryStepLearner(ExactGP(*_paper_prior(spec)), iterations=10)
        return _published(cls, spec, learner, q, eta, seed)

    def _rehearse(self) -> None:
        self.regressor.gp.learn_kernel(1)  # type: ignore[attr-defined]


def suitable_spec(env: Any) -> LoopSpec:
    """The loop's spec, if one-step control can handle it."""
    spec = spec_of(env)
    if spec.n_u > 1 or spec.n_tracked > 1:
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
    output = spec.tracked[0]
    if spec.noise_std is None:
        return None
    return float(min(spec.noise_std[output] / spec.y_scale[1, output], 1.0) ** 2)


def _paper_prior(spec: LoopSpec) -> tuple[Kernel, float]:
    """Theta = [0, 0, 0, 0], in logarithms, for ranges of [-2, 2], which are twice the scaled."""
    lengths, noise = np.full(spec.past_size, 0.5), scaled_noise(spec)
    noise = affine.UNKNOWN_NOISE if noise is None else max(noise, affine.LEAST_NOISE)
    return control_affine(lengths, lengths, 0.25, 1.0), noise


def _published(
    cls: Any,
    spec: LoopSpec,
    learner: AffineRegressor,
    q: float,
    eta: float | None,
    seed: int | None,
) -> Any:
    agent = cls.__new__(cls)
    eta = 0.01 * spec.u_scale[1, 0] if eta is None else eta
    DualController.__init__(agent, spec, learner, q=q, eta=eta, fading=False, seed=seed)
    return agent
