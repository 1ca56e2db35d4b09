"""The loop that a PID closes: one input and one output of a model, with the other inputs held.

Signals are in half-ranges of the actuator and of the logged output, and time is in samples.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gp_agents.baselines.coprime import Factors, factors, predictor_gain
from gp_agents.baselines.robust_design import FREQUENCIES
from gp_agents.identification.describing.operating import Plants, Rest, drawn, names_of
from gp_agents.identification.model import Model
from gp_agents.scale import scaled, unscaled
from gp_envs.checks import Array, numbers, whole
from gp_envs.plants.transfer import Sampled
from gp_envs.spec import LoopSpec

_PAIRS = 20  # of opposite draws: the farthest of them lies about two deviations out
_SLOWLY = 1e-3  # radians a sample: a steady gain for a lag, and still finite for an integrator


@dataclass(frozen=True, eq=False)
class Pair:
    """`spec` is that of this loop alone."""

    model: Model
    input: int
    output: int
    spec: LoopSpec

    @classmethod
    def of(cls, model: Model, input: Any, output: Any, u_range: Any) -> "Pair":
        u_names, y_names = names_of(model)
        moved = _index("input", input, u_names[: model.planned])
        watched = _index("output", output, y_names)
        ends = np.array([[-1.0], [1.0]])
        if u_range is None:
            u_range = unscaled(ends, model.u_scale)[:, moved]
        elif numbers("u_range", u_range).size != 2:
            raise ValueError(f"u_range must be (low, high) of the one input, got {u_range!r}")
        spec = LoopSpec(
            u_range,
            unscaled(ends, model.y_scale)[:, watched],
            dt=model.dt or 1.0,
            u_lags=1,
            noise_std=model.noise_std[watched],
            u_names=u_names[moved],
            y_names=y_names[watched],
        )
        return cls(model, moved, watched, spec)

    @property
    def unit(self) -> float:
        """The input's half-range over the output's."""
        return float(self.spec.u_scale[1, 0] / self.spec.y_scale[1, 0])

    def levels(self, rest: Rest) -> tuple[float, float]:
        """The physical input and output."""
        u, y = unscaled(rest.u, self.model.u_scale), unscaled(rest.y, self.model.y_scale)
        return float(u[self.input]), float(y[self.output])

    def resting_input(self, rest: Rest) -> float:
        return scaled(self.levels(rest)[0], self.spec.u_scale).item()

    def path(self, rest: Rest) -> Sampled:
        b = rest.b[:, self.input] * self.spec.u_scale[1, 0] / self.model.u_scale[1, self.input]
        a, c = np.ascontiguousarray(rest.a), rest.c[self.output].copy()
        return Sampled(a, b, np.zeros_like(b), c, rest.delays[self.input])

    def plant(self, rest: Rest) -> Factors:
        path = self.path(rest)
        return factors(path, predictor_gain(path), FREQUENCIES)

    def doubts(self, rest: Rest, firm: Any, seed: int) -> Factors:
        """Plants that the log allows, from the model and its rivals."""

        def measure(plants: Plants) -> list[Array]:
            paths = [self.path(each) for _, each in plants]
            gain = predictor_gain(paths[0])
            found = [factors(path, gain, FREQUENCIES) for path in paths]
            return [np.array(part) for part in zip(*found, strict=True)]

        return Factors(*drawn(self.model, rest, firm, seed, measure, _PAIRS))

    def feedforward(self, rest: Rest) -> dict[str, float]:
        """By measured disturbance: the change of the input that cancels a lasting unit of it."""
        model = self.model
        effects = _slow_gains(rest)[self.output] / model.u_scale[1]
        gains = zip(names_of(model)[0], (-effects / effects[self.input]).real.tolist(), strict=True)
        return dict(list(gains)[model.planned :])

    def relative_gain(self, rest: Rest) -> float | None:
        """Its gain as it is, over that with the other loops closed; None if there can be none."""
        gains = _slow_gains(rest)[:, : self.model.planned]
        if min(gains.shape) < 2:
            return None
        return float((gains * np.linalg.pinv(gains).T)[self.output, self.input].real)


def _slow_gains(rest: Rest) -> Array:
    return rest.c @ np.linalg.solve(np.exp(1j * _SLOWLY) * np.eye(len(rest.a)) - rest.a, rest.b)


def _index(role: str, given: Any, names: tuple[str, ...]) -> int:
    listed = ", ".join(map(repr, names))
    if given is None and len(names) > 1:
        raise ValueError(f"a PID has one {role}, and the model has {listed}: name the {role}")
    if not isinstance(given, str):
        return whole(role, 0 if given is None else given, 0, len(names) - 1)
    if given not in names:
        raise ValueError(f"{given!r} is no {role} that a PID can use: the model has {listed}")
    return names.index(given)
