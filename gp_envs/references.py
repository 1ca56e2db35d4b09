"""Signals over an episode: references, and also loads and parameter schedules."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gp_envs.checks import Array, columns, numbers, positive, whole
from gp_envs.spec import LoopSpec

MAX_STEPS = 10_000_000
_DEFAULT_STEPS, _DISTURBED_STEPS, _DEFAULT_HOLDS = 200, 2000, (25, 50)


class Reference(ABC):
    """A signal of fixed length. `a + b` plays one after the other."""

    @abstractmethod
    def values(self, rng: np.random.Generator) -> Any:
        """One episode's values, of shape (steps,) or (steps, channels)."""

    def sample(self, rng: np.random.Generator) -> Array:
        """One episode's values, checked, of shape (steps, channels)."""
        values = columns("a signal", self.values(rng))
        whole("a signal's length", len(values), 1, MAX_STEPS)
        if not np.isfinite(values).all():
            row = int(np.argmin(np.isfinite(values).all(axis=1)))
            raise ValueError(f"a signal must be finite, got {values[row]} at index {row}")
        return values

    def __add__(self, other: Any) -> "Sequence":
        return Sequence(self, other)


def _clock(steps: int) -> Array:
    return np.arange(whole("steps", steps, 1, MAX_STEPS), dtype=np.float64)


@dataclass(frozen=True)
class Steps(Reference):
    """Each level in turn for `hold` samples: one number, or one a level."""

    levels: Any
    hold: Any = 1

    def values(self, rng: np.random.Generator) -> Array:
        levels = columns("levels", np.atleast_1d(self.levels))
        if np.shape(self.hold) not in ((), (len(levels),)):
            raise ValueError(f"hold must be one number or {len(levels)}, got {self.hold!r}")
        for hold in np.unique(self.hold).tolist():
            whole("hold", hold, 1, MAX_STEPS)
        holds = np.broadcast_to(self.hold, len(levels))
        whole("a signal's length", int(holds.sum()), 1, MAX_STEPS)
        return np.repeat(levels, holds, axis=0)


@dataclass(frozen=True)
class _Wave(Reference):
    _: KW_ONLY
    period: float
    steps: int
    amplitude: Any = 1.0
    offset: Any = 0.0

    @abstractmethod
    def shape(self, cycles: Array) -> Array: ...

    def values(self, rng: np.random.Generator) -> Array:
        wave = self.shape(_clock(self.steps) / positive("period", self.period))[:, None]
        return numbers("offset", self.offset) + numbers("amplitude", self.amplitude) * wave


class Square(_Wave):
    """offset + amplitude for half a period, then offset - amplitude."""

    def shape(self, cycles: Array) -> Array:
        return np.where(cycles % 1 < 0.5, 1.0, -1.0)


class Sine(_Wave):
    """offset + amplitude * sin(2 pi i / period), from i = 0."""

    def shape(self, cycles: Array) -> Array:
        return np.sin(2 * np.pi * cycles)


@dataclass(frozen=True)
class Ramp(Reference):
    """A straight line from `start` to `stop`, both included."""

    start: Any
    stop: Any
    steps: int

    def values(self, rng: np.random.Generator) -> Array:
        return np.linspace(self.start, self.stop, len(_clock(self.steps)))


@dataclass(frozen=True)
class RandomSteps(Reference):
    """Levels uniform in [low, high], each held for `hold` = (shortest, longest) samples."""

    low: Any
    high: Any
    steps: int
    hold: tuple[int, int] = (10, 30)

    def values(self, rng: np.random.Generator) -> Array:
        steps = whole("steps", self.steps, 1, MAX_STEPS)
        shortest = whole("the shortest hold", self.hold[0], 1, MAX_STEPS)
        longest = whole("the longest hold", self.hold[1], shortest, MAX_STEPS)
        holds = rng.integers(shortest, longest + 1, steps // shortest + 1)
        channels = np.broadcast(self.low, self.high).size
        levels = rng.uniform(self.low, self.high, (len(holds), channels))
        return levels[np.searchsorted(np.cumsum(holds), np.arange(steps), side="right")]


class Sequence(Reference):
    """Signals or arrays, one after the other."""

    def __init__(self, *parts: Any) -> None:
        self.parts = [as_reference(part) for part in parts]

    def values(self, rng: np.random.Generator) -> Array:
        return np.concatenate([part.sample(rng) for part in self.parts])


@dataclass(frozen=True)
class _Drawn(Reference):
    draw: Callable[[np.random.Generator], Any]

    def values(self, rng: np.random.Generator) -> Any:
        return self.draw(rng)


def as_reference(signal: Any) -> Reference:
    """Accept a `Reference`, a function of a random generator, an array or a number."""
    if isinstance(signal, Reference):
        return signal
    return _Drawn(signal) if callable(signal) else Steps(numbers("a signal", signal))


def default_reference(spec: LoopSpec, steps: int = _DEFAULT_STEPS) -> Reference:
    """Random steps in the middle half of `y_range`, for a plant that brings no task."""
    if not spec.tracked:
        return Steps(0.0, steps)  # which only sets the length
    middle, half = spec.y_scale[:, list(spec.tracked)]
    return RandomSteps(middle - half / 2, middle + half / 2, steps, hold=_DEFAULT_HOLDS)


def default_disturbances(spec: LoopSpec) -> dict[str, Reference]:
    """Likewise in `d_range`, by name. They last well beyond the default reference."""
    return {
        name: RandomSteps(middle - half / 2, middle + half / 2, _DISTURBED_STEPS, _DEFAULT_HOLDS)
        for name, (middle, half) in zip(spec.d_names, spec.d_scale.T, strict=True)
    }
