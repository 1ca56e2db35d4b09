"""What an engineer knows about a loop before switching it on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from gp_envs.checks import Array, numbers, per_channel, positive, whole

MAX_CHANNELS = 16
MAX_LAGS = 32
MAX_DELAY = 200
MAX_PREVIEW = 500
DIVERGED = 1e6  # half-ranges from the middle of y_range


def _range(name: str, value: Any) -> tuple[tuple[float, ...], tuple[float, ...]]:
    try:
        low, high = np.broadcast_arrays(*(np.atleast_1d(numbers(name, end)) for end in value))
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a pair (low, high), got {value!r}") from None
    if low.ndim != 1 or not 1 <= len(low) <= MAX_CHANNELS:
        raise ValueError(f"{name} must have 1 to {MAX_CHANNELS} channels, got shape {low.shape}")
    if not np.all((np.abs(low) < 1e100) & (np.abs(high) < 1e100) & (high - low > 1e-100)):
        raise ValueError(f"{name} needs finite ends with low below high, got {value!r}")
    return tuple(low.tolist()), tuple(high.tolist())


def channel_names(name: str, given: Any, letter: str, count: int) -> tuple[str, ...]:
    if given is None:
        return (letter,) if count == 1 else tuple(f"{letter}{i + 1}" for i in range(count))
    names = (given,) if isinstance(given, str) else tuple(map(str, given))
    if len(names) != count:
        raise ValueError(f"{name} must have {count} entries, got {len(names)}")
    return names


@dataclass(frozen=True)
class LoopSpec:
    """Ranges, timing and observation layout of a loop, in physical units.

    An observation is flat and newest first: `y_lags` outputs from y[k] back, `u_lags` inputs
    from u[k-1] back, `preview` references from r[k+1] on, and then `d_preview` measured
    disturbances from d[k] on.

    Args:
        u_range: Actuator limits (low, high), scalars or one entry a channel.
        y_range: Expected operating range: a scale, not a limit.
        dt: Sample time.
        noise_std: Deviation of the output's noise; None if unknown.
        delay: Known dead time in samples: u[k] first acts on y[k+1+delay].
        tracked: Indices of the outputs that follow the reference; all by default.
        d_range: Expected range of each measured disturbance, if there are any. Like u[k], d[k]
            can first act on y[k+1].
        d_preview: How many samples of them an observation shows: the present, then a forecast.
    """

    u_range: Any
    y_range: Any
    dt: float = 1.0
    y_lags: int = 1
    u_lags: int = 0
    preview: int = 1
    noise_std: Any = None
    delay: int = 0
    tracked: Any = None
    u_names: Any = None
    y_names: Any = None
    d_range: Any = None
    d_names: Any = None
    d_preview: int = 1

    def __post_init__(self) -> None:
        u_range, y_range = _range("u_range", self.u_range), _range("y_range", self.y_range)
        n_u, n_y = len(u_range[0]), len(y_range[0])
        chosen = range(n_y) if self.tracked is None else np.atleast_1d(self.tracked).tolist()
        tracked = tuple(whole("tracked", index, 0, n_y - 1) for index in chosen)
        if len(set(tracked)) != len(tracked):
            raise ValueError(f"tracked must list distinct outputs, got {self.tracked!r}")
        noise = self.noise_std
        if noise is not None:
            noise = tuple(per_channel("noise_std", noise, n_y).tolist())
            if not all(0 <= level < np.inf for level in noise):
                raise ValueError(f"noise_std must be finite, zero or more, got {self.noise_std!r}")
        d_range = None if self.d_range is None else _range("d_range", self.d_range)
        n_d = len(d_range[0]) if d_range else 0
        vars(self).update(
            u_range=u_range,
            y_range=y_range,
            dt=positive("dt", self.dt),
            y_lags=whole("y_lags", self.y_lags, 1, MAX_LAGS),
            u_lags=whole("u_lags", self.u_lags, 0, MAX_LAGS + MAX_DELAY),
            preview=whole("preview", self.preview, 1, MAX_PREVIEW),
            noise_std=noise,
            delay=whole("delay", self.delay, 0, MAX_DELAY),
            tracked=tracked,
            u_names=channel_names("u_names", self.u_names, "u", n_u),
            y_names=channel_names("y_names", self.y_names, "y", n_y),
            d_range=d_range,
            d_names=channel_names("d_names", self.d_names, "d", n_d),
            d_preview=whole("d_preview", self.d_preview, 1, MAX_PREVIEW),
        )

    @property
    def n_u(self) -> int:
        return len(self.u_range[0])

    @property
    def n_y(self) -> int:
        return len(self.y_range[0])

    @property
    def n_d(self) -> int:
        return len(self.d_names)

    @property
    def n_tracked(self) -> int:
        return len(self.tracked)

    @property
    def past_size(self) -> int:
        """How many entries of an observation are past outputs and inputs."""
        return self.y_lags * self.n_y + self.u_lags * self.n_u

    @property
    def d_start(self) -> int:
        """Where in an observation the references end, and the disturbances begin."""
        return self.past_size + self.preview * self.n_tracked

    @property
    def obs_size(self) -> int:
        return self.d_start + self.d_preview * self.n_d

    @cached_property
    def u_scale(self) -> Array:
        """Rows: the middle of `u_range` and half its width."""
        return middle_and_half_width(*self.u_range)

    @cached_property
    def y_scale(self) -> Array:
        """Rows: the middle of `y_range` and half its width."""
        return middle_and_half_width(*self.y_range)

    @cached_property
    def d_scale(self) -> Array:
        """Rows: the middle of `d_range` and half its width."""
        return middle_and_half_width(*self.d_range or ((), ()))

    @cached_property
    def input_scale(self) -> Array:
        """That of a model's inputs: `u_scale`, then `d_scale`."""
        return np.hstack([self.u_scale, self.d_scale])

    @property
    def idle_input(self) -> Array:
        """The input nearest to zero, which a plant is taken to be under if nobody says."""
        return np.clip(np.zeros(self.n_u), *self.u_range)

    @property
    def scaled_noise_std(self) -> Array | None:
        """`noise_std` in half-widths of `y_range`."""
        return None if self.noise_std is None else self.noise_std / self.y_scale[1]

    @cached_property
    def obs_scale(self) -> Array:
        """Rows: the middle and the half-width of each entry of an observation."""
        parts = [self.y_scale] * self.y_lags + [self.u_scale] * self.u_lags
        parts += [self.y_scale[:, list(self.tracked)]] * self.preview
        parts += [self.d_scale] * self.d_preview
        return np.ascontiguousarray(np.hstack(parts))

    @property
    def action_space(self) -> Any:
        low, high = np.array(self.u_range)
        return spaces.Box(low, high, dtype=np.float64)

    @property
    def observation_space(self) -> Any:
        """Wide bounds: an output that reaches them has diverged."""
        middle, half = self.obs_scale
        return spaces.Box(middle - DIVERGED * half, middle + DIVERGED * half, dtype=np.float64)


def middle_and_half_width(low: Any, high: Any) -> Array:
    return np.array([np.add(low, high) / 2, np.subtract(high, low) / 2])
