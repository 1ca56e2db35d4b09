"""A plant together with its reference, disturbances and reward."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gp_envs.checks import Array, non_negative, per_channel, whole
from gp_envs.plants.base import Plant
from gp_envs.references import RandomSteps, as_reference
from gp_envs.spec import DIVERGED, MAX_DELAY, LoopSpec


@dataclass(frozen=True)
class Task:
    """The options of every environment. A signal is a number, an array or a `Reference`.

    Args:
        reference: r[1]...r[N]; its length is the episode's. The plant's own if None.
        noise_std: Deviation of the plant's own noise, process or measurement.
        sensor_noise_std: Deviation of further measurement noise.
        resolution: The step to which measurements are rounded; 0 for none, None for the plant's.
        load: A signal added to the input after the actuator's limit; its last value is held.
            The plant's own if None.
        delay: Dead time in samples. The spec declares it, and the observation grows to cover it.
        parameters: A signal for each parameter that should differ, drift or jump.
        q: Weight of the input in the reward, -(y - r)^2 - q u^2.
        preview: How many coming references an observation shows.
    """

    plant: Plant
    _: KW_ONLY
    reference: Any = None
    noise_std: Any = None
    sensor_noise_std: Any = 0.0
    resolution: Any = None
    load: Any = None
    delay: int = 0
    parameters: Mapping[str, Any] | None = None
    q: float = 0.0
    preview: int | None = None

    def __post_init__(self) -> None:
        non_negative("q", self.q)
        unknown = set(self.parameters or {}) - set(self.plant.parameters)
        if unknown:
            known = ", ".join(self.plant.parameters) or "none"
            raise ValueError(f"unknown parameter {min(unknown)!r}; this plant has: {known}")
        self.example  # noqa: B018  (drawing the signals once checks them)

    @cached_property
    def noise_levels(self) -> Array:
        """Rows: the deviation of process noise and of measurement noise, a column an output."""
        spec = self.plant.spec
        choices = (self.noise_std, self.plant.noise_std, spec.noise_std, 0.0)
        own = next(choice for choice in choices if choice is not None)
        own = per_channel("noise_std", own, spec.n_y)
        sensor = per_channel("sensor_noise_std", self.sensor_noise_std, spec.n_y)
        for name, level in (("noise_std", own), ("sensor_noise_std", sensor)):
            for entry in level.tolist():
                non_negative(name, entry)
        if self.plant.process_noise:
            return np.array([own, sensor])
        return np.array([np.zeros(spec.n_y), np.hypot(own, sensor)])

    @cached_property
    def rounding(self) -> Array:
        """The resolution of each output's sensor."""
        chosen = self.plant.resolution if self.resolution is None else self.resolution
        steps = per_channel("resolution", chosen, self.plant.spec.n_y)
        return np.array([non_negative("resolution", step) for step in steps.tolist()])

    @cached_property
    def spec(self) -> LoopSpec:
        spec = self.plant.spec
        delay = whole("delay", self.delay, 0, MAX_DELAY)
        known = spec.noise_std is not None or self.noise_std is not None
        return replace(
            spec,
            delay=spec.delay + delay,
            u_lags=spec.u_lags + delay,
            preview=max(spec.preview, delay + 1) if self.preview is None else self.preview,
            noise_std=np.hypot(*self.noise_levels) if known else None,
        )

    @cached_property
    def example(self) -> tuple[Array, Array, bool]:
        """One draw of the signals, and whether another draw could differ."""
        rng = np.random.default_rng(0)
        before = rng.bit_generator.state
        return *self.draw(rng), rng.bit_generator.state != before

    @property
    def steps(self) -> int:
        return len(self.example[0])

    def draw(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """An episode's reference, and its schedule: columns of load, then of parameters."""
        spec = self.spec
        wanted = self.plant.reference if self.reference is None else self.reference
        reference = _sample("reference", wanted, spec.n_tracked, rng)
        middle, half = spec.y_scale[:, list(spec.tracked)]
        if np.any(np.abs(reference - middle) > DIVERGED * half):
            raise ValueError(f"reference must stay within {DIVERGED:g} half-ranges of y_range")
        parameters = {**self.plant.parameters, **(self.parameters or {})}
        load = self.plant.load if self.load is None else self.load
        parts = [_sample("load", load, spec.n_u, rng)]
        parts += [_sample(name, signal, 1, rng) for name, signal in parameters.items()]
        rows = np.arange(max(map(len, parts)))
        return reference, np.hstack([part[np.minimum(rows, len(part) - 1)] for part in parts])

    def for_training(self) -> "Task":
        """The same plant under random steps that span this task's reference and a tenth more."""
        reference = self.example[0]
        low, high = reference.min(axis=0), reference.max(axis=0)
        half = self.spec.y_scale[1, list(self.spec.tracked)]
        margin = 0.1 * np.maximum(high - low, half / 2)
        steps = int(np.clip(self.steps, 20, 1000))
        hold = (1, max(steps // 4, self.spec.preview))
        return replace(self, reference=RandomSteps(low - margin, high + margin, steps, hold))


def _sample(name: str, signal: Any, channels: int, rng: np.random.Generator) -> Array:
    try:
        values = as_reference(signal).sample(rng)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    if values.shape[1] not in (1, channels):
        raise ValueError(f"{name} must have shape (steps, {channels}), got {values.shape}")
    return np.ascontiguousarray(np.broadcast_to(values, (len(values), channels)))
