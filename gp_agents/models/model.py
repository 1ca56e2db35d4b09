"""An identified model, in the log's own units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gp_agents.models import equation
from gp_agents.models.equation import Form, Lags
from gp_agents.models.filtering import DRIFT, PROCESS, SENSOR, run_filter
from gp_agents.models.record import Record, checked_log, lagged_columns
from gp_agents.storage import Storable
from gp_envs.checks import Array, columns, numbers
from gp_envs.custom import default_reference
from gp_envs.env import TrackingEnv
from gp_envs.plants.base import Plant
from gp_envs.spec import LoopSpec


@dataclass(eq=False, repr=False, kw_only=True)
class Model(Storable):
    """y[k+1] from `y_lags` outputs and from u[k-delay] and `u_lags` inputs before it.

    `identify` makes one. Its arrays are in scaled units: see `equation`.

    Attributes:
        u_scale: Rows: the middle and half-width of the logged inputs; `y_scale` likewise.
        noise: Rows: variances of process noise, sensor noise and the offset's drift.
        bounds: Rows: where the sensors saturate.
        anchors: A sample of the logged regressors, which marks the trained region.
        method: How the model was fitted, in words.
    """

    y_lags: int
    u_lags: int
    delay: int
    dt: float | None
    u_scale: Array
    y_scale: Array
    u_names: tuple[str, ...] | None
    y_names: tuple[str, ...] | None
    basis: tuple[Array, ...]
    weights: Array
    cov: Array
    noise: Array
    bounds: Array
    anchors: Array
    method: str

    def __repr__(self) -> str:
        return (
            f"Model({self.method}; y_lags={self.y_lags}, u_lags={self.u_lags}, delay={self.delay}, "
            f"dt={self.dt})"
        )

    @property
    def n_u(self) -> int:
        return self.u_scale.shape[1]

    @property
    def n_y(self) -> int:
        return self.y_scale.shape[1]

    @property
    def lags(self) -> Lags:
        return Lags(self.y_lags, self.u_lags, self.delay)

    @property
    def form(self) -> Form:
        return Form(*self.basis)

    @property
    def x_scale(self) -> Array:
        return np.hstack([self.y_scale] * self.y_lags + [self.u_scale] * (self.u_lags + 1))

    @property
    def noise_std(self) -> Array:
        """The deviation of each output's process and sensor noise together."""
        return np.sqrt(self.noise[PROCESS] + self.noise[SENSOR]) * self.y_scale[1]

    @property
    def slowest_pole(self) -> float:
        """The modulus of the slowest pole: its median over the trained region."""
        lagged = self.y_lags * self.n_y
        companions = np.tile(np.eye(lagged, k=-self.n_y), (len(self.anchors), 1, 1))
        companions[:, : self.n_y] = self.tabulate(self.anchors)[2][:, :, :lagged]
        return float(np.median(np.abs(np.linalg.eigvals(companions)).max(axis=1)))

    @property
    def time_constant(self) -> float:
        """That pole's time constant in samples, up to 1000, whether it decays or grows."""
        return 1 / max(abs(float(np.log(max(self.slowest_pole, 1e-6)))), 1e-3)

    def tabulate(self, points: Array) -> tuple[Array, Array, Array]:
        """Scaled means, latent variances and Jacobians at scaled regressors."""
        blocks = equation.diagonal_blocks(self.cov, self.n_y)
        return equation.tabulate(self.form, self.weights, blocks, np.ascontiguousarray(points))

    def function(self, x: Any) -> tuple[Array, Array]:
        """Mean and latent variance of y[k+1] at rows [y[k], y[k-1], ..., u[k-delay], ...]."""
        middle, half = self.x_scale
        points = np.atleast_2d(numbers("x", x))
        if points.shape[1:] != middle.shape or not np.isfinite(points).all():
            raise ValueError(
                f"x must be finite, of shape (points, {len(half)}), got {points.shape}"
            )
        means, variances, _ = self.tabulate((points - middle) / half)
        return self.y_scale[0] + self.y_scale[1] * means, self.y_scale[1] ** 2 * variances

    def simulate(self, u: Any, y_start: Any) -> Array:
        """A free run as long as u. It begins with `y_start`, which sets the state."""
        inputs, given = columns("u", u), columns("y_start", np.atleast_1d(y_start))
        if len(given) > len(inputs):
            raise ValueError(f"y_start has {len(given)} rows, more than the {len(inputs)} of u")
        known = min(self.y_lags, len(given))
        if np.isnan(inputs).any() or np.isnan(given[:known]).any():
            raise ValueError("u and the first rows of y_start must have no NaN: simulate each part")
        out = np.pad(given, ((0, len(inputs) - len(given)), (0, 0)), constant_values=np.nan)
        scaled_u, y = self._scaled(inputs, out)
        if known < len(y):
            noise = self.noise.copy()
            # A passing disturbance must not stay for the whole run, so it counts as noise.
            noise[PROCESS], noise[DRIFT] = noise[PROCESS] + 25 * noise[DRIFT], 0.0
            x = lagged_columns(scaled_u, y, np.arange(known, len(y)), self.lags)
            means, _ = self._filter(x, y[known:], noise, np.zeros((0, 0, 0)))
            out[known:] = np.where(np.isnan(out[known:]), means, out[known:])
        return out[:, 0] if np.ndim(y_start) < 2 and self.n_y == 1 else out

    def predict(self, u: Any, y: Any) -> tuple[Array, Array]:
        """Mean and deviation of each row of y given the rows before it; NaN if they are too few."""
        record = Record.of(*self._scaled(u, y), self.lags)
        blocks = equation.diagonal_blocks(self.cov, self.n_y)
        mean, std = np.full((2, len(y), self.n_y), np.nan)
        for run in record.runs():
            rows = record.rows[run]
            mean[rows], std[rows] = self._filter(record.x[run], record.y[run], self.noise, blocks)
        return mean.reshape(np.shape(y)), std.reshape(np.shape(y))

    def _scaled(self, u: Any, y: Any) -> tuple[Array, Array]:
        u, y = checked_log(u, y)
        if (u.shape[1], y.shape[1]) != (self.n_u, self.n_y):
            raise ValueError(
                f"the model has {self.n_u} inputs and {self.n_y} outputs, "
                f"got {u.shape[1]} and {y.shape[1]} columns"
            )
        return (u - self.u_scale[0]) / self.u_scale[1], (y - self.y_scale[0]) / self.y_scale[1]

    def _filter(self, x: Array, y: Array, noise: Array, blocks: Array) -> tuple[Array, Array]:
        lagged = self.y_lags * self.n_y
        means, variances = run_filter(
            self.form, self.weights, blocks, noise, self.bounds, x, lagged, y
        )
        return self.y_scale[0] + self.y_scale[1] * means, self.y_scale[1] * np.sqrt(variances)

    def loop_spec(self, u_range: Any = None, *, preview: int = 1, tracked: Any = None) -> LoopSpec:
        """A spec that fits the model. The input's range is the logged one unless given."""
        logged_u, logged_y = (
            (mid - half, mid + half) for mid, half in (self.u_scale, self.y_scale)
        )
        return LoopSpec(
            logged_u if u_range is None else u_range,
            logged_y,
            dt=self.dt or 1.0,
            y_lags=self.y_lags,
            u_lags=self.u_lags + self.delay,
            preview=preview,
            noise_std=self.noise_std,
            delay=self.delay,
            tracked=tracked,
            u_names=self.u_names,
            y_names=self.y_names,
        )

    def check_fits(self, spec: LoopSpec) -> None:
        if (spec.n_u, spec.n_y) != (self.n_u, self.n_y):
            raise ValueError(
                f"the model has {self.n_u} inputs and {self.n_y} outputs, "
                f"the spec {spec.n_u} and {spec.n_y}"
            )
        if self.dt is not None and not np.isclose(self.dt, spec.dt, rtol=0.05, atol=0):
            raise ValueError(f"the model was logged at dt = {self.dt:g}, the spec has {spec.dt:g}")

    def examples(self, spec: LoopSpec, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Noisy transitions from the trained region, in the spec's layout and scale."""
        self.check_fits(spec)
        if self.delay or (self.y_lags, self.u_lags) != (spec.y_lags, spec.u_lags):
            raise ValueError(
                f"{self!r} can start a dual controller only with no delay and the spec's lags: "
                f"identify it with y_lags={spec.y_lags}, u_lags={spec.u_lags}, delay=0"
            )
        x = self.x_scale[0] + self.x_scale[1] * rng.permutation(self.anchors)
        y = self.function(x)[0] + self.noise_std * rng.standard_normal((len(x), self.n_y))
        current = np.arange(self.n_u) + self.y_lags * self.n_y
        parts = [(np.delete(x, current, axis=1), spec.obs_scale[:, : spec.past_size])]
        parts += [(x[:, current], spec.u_scale), (y, spec.y_scale)]
        past, u, y = (np.ascontiguousarray((part - mid) / half) for part, (mid, half) in parts)
        return past, u, y

    def to_env(self, spec: LoopSpec | None = None, **options: Any) -> TrackingEnv:
        """The model as a plant that starts where the log did. `options` are those of `Task`."""
        spec = spec or self.loop_spec(preview=self.delay + 1)
        self.check_fits(spec)
        first, lagged = self.x_scale[0] + self.x_scale[1] * self.anchors[0], self.y_lags * self.n_y
        rest = first[lagged : lagged + self.n_u]
        plant = Plant(
            spec=spec,
            advance=self._advance,
            start=np.concatenate([first[:lagged], np.tile(rest, self.u_lags + self.delay)]),
            rest_input=rest,
            reference=default_reference(spec),
            process_noise=bool(np.all(self.noise[PROCESS] > self.noise[SENSOR])),
            lookahead=20 + self.delay,
        )
        return TrackingEnv(plant, **options)

    def _advance(self, states: Array, u: Array, parameters: Array) -> None:
        lagged, (middle, half) = self.y_lags * self.n_y, self.x_scale
        inputs = np.hstack([u, states[:, lagged:]])
        x = np.hstack([states[:, :lagged], inputs[:, self.delay * self.n_u :]])
        y = equation.means(self.form, self.weights, (x - middle) / half)
        y = self.y_scale[0] + self.y_scale[1] * np.clip(y, *self.bounds)
        states[:] = np.hstack([y, states[:, : lagged - self.n_y], inputs[:, : -self.n_u]])
