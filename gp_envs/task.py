"""A plant together with its reference, disturbances and reward."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gp_envs.checks import Array, held, non_negative, per_channel, whole
from gp_envs.plants.base import Plant
from gp_envs.references import MAX_STEPS, RandomSteps, as_reference
from gp_envs.spec import DIVERGED, MAX_DELAY, LoopSpec, channel_names

_RANGE_MARGIN = 2.0  # a measured signal's range is this many times what one episode spans
_STILL_RANGE = 0.1  # or, if it is constant, this share of its size to either side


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
        length: The episode's samples, if the reference is to be cut or its last value held.
        tracked: The outputs that follow a reference, if only some of the plant's are to, or none.
        measured: The parameters that an observation shows as disturbances, and "load" if that is
            one. By default, the `d_names` of the plant's spec.
        d_range: Their expected range. By default the spec's, or twice what each signal spans.
        d_preview: How many samples of them it shows: the present, then a forecast.
        d_noise_std: Deviation of the noise on their readings.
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
    length: int | None = None
    tracked: Any = None
    measured: Any = None
    d_range: Any = None
    d_preview: int | None = None
    d_noise_std: Any = 0.0

    def __post_init__(self) -> None:
        non_negative("q", self.q)
        if self.length is not None:
            whole("length", self.length, 1, MAX_STEPS)
        named = {*(self.parameters or {}), *(name for name in self._measured if name != "load")}
        unknown = named - set(self.plant.parameters)
        if unknown:
            known = ", ".join(self.plant.parameters) or "none"
            raise ValueError(f"unknown parameter {min(unknown)!r}; this plant has: {known}")
        if len(set(self._measured)) < len(self._measured):
            raise ValueError(f"measured must name each signal once, got {self.measured!r}")
        unused = self.d_range is not None or self.d_preview not in (None, 1)
        if not self._measured and (unused or np.any(self.d_noise_std)):
            raise ValueError("d_range, d_preview and d_noise_std need a signal in measured=")
        self.example, self.d_noise_levels  # noqa: B018  (working them out once checks them)

    @property
    def _measured(self) -> tuple[str, ...]:
        names = self.plant.spec.d_names if self.measured is None else self.measured
        return (names,) if isinstance(names, str) else tuple(names)

    @cached_property
    def measured_columns(self) -> dict[str, int]:
        """For each disturbance by name, its column of the schedule."""
        n_u, found = self.plant.spec.n_u, dict[str, int]()
        for name in self._measured:
            if name in self.plant.parameters:
                found[name] = n_u + list(self.plant.parameters).index(name)
            else:
                found.update(zip(channel_names(name, None, name, n_u), range(n_u), strict=True))
        return found

    @cached_property
    def d_noise_levels(self) -> Array:
        levels = per_channel("d_noise_std", self.d_noise_std, self.spec.n_d)
        return np.array([non_negative("d_noise_std", level) for level in levels.tolist()])

    def _usual_d_range(self) -> Any:
        """From a draw of its own, so that it does not change with the reference."""
        if not self._measured:
            return None
        spec, schedule = self.plant.spec, self._schedule(np.random.default_rng(0))
        scales = dict(zip(spec.d_names, spec.d_scale.T, strict=True))
        ends = []
        for name, column in self.measured_columns.items():
            low, high = schedule[:, column].min(), schedule[:, column].max()
            half = _RANGE_MARGIN * (high - low) / 2 or _STILL_RANGE * abs(low) or 1.0
            middle, half = scales.get(name, ((low + high) / 2, half))
            ends.append((middle - half, middle + half))
        return np.transpose(ends)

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
            tracked=spec.tracked if self.tracked is None else self.tracked,
            d_range=self._usual_d_range() if self.d_range is None else self.d_range,
            d_names=tuple(self.measured_columns),
            d_preview=spec.d_preview if self.d_preview is None else self.d_preview,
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
        reference = self._reference(rng)
        if self.length:
            reference = held(reference, self.length)
        middle, half = spec.y_scale[:, list(spec.tracked)]
        if np.any(np.abs(reference - middle) > DIVERGED * half):
            raise ValueError(f"reference must stay within {DIVERGED:g} half-ranges of y_range")
        return reference, self._schedule(rng)

    def _reference(self, rng: np.random.Generator) -> Array:
        own, tracked = self.plant.spec.tracked, self.spec.tracked
        if self.reference is not None:
            return _sample("reference", self.reference, len(tracked), rng)
        if unset := set(tracked) - set(own):
            raise ValueError(f"the plant has no reference for output {min(unset)}: give one")
        reference = _sample("reference", self.plant.reference, len(own), rng)
        return np.ascontiguousarray(reference[:, [own.index(j) for j in tracked]])

    def _schedule(self, rng: np.random.Generator) -> Array:
        parameters = {**self.plant.parameters, **(self.parameters or {})}
        load = self.plant.load if self.load is None else self.load
        parts = [_sample("load", load, self.plant.spec.n_u, rng)]
        parts += [_sample(name, signal, 1, rng) for name, signal in parameters.items()]
        return np.hstack([held(part, max(map(len, parts))) for part in parts])

    def for_training(self) -> "Task":
        """The same plant under random steps that span this task's reference and a tenth more."""
        if not self.spec.tracked:
            return self
        reference = self.example[0]
        low, high = reference.min(axis=0), reference.max(axis=0)
        half = self.spec.y_scale[1, list(self.spec.tracked)]
        margin = 0.1 * np.maximum(high - low, half / 2)
        steps = int(np.clip(self.steps, 20, 1000))
        hold = (1, max(steps // 4, self.spec.preview))
        wanted = RandomSteps(low - margin, high + margin, steps, hold)
        return replace(self, reference=wanted, length=None)


def _sample(name: str, signal: Any, channels: int, rng: np.random.Generator) -> Array:
    try:
        values = as_reference(signal).sample(rng)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    if values.shape[1] not in (1, channels):
        raise ValueError(f"{name} must have shape (steps, {channels}), got {values.shape}")
    return np.ascontiguousarray(np.broadcast_to(values, (len(values), channels)))
