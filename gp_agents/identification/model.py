"""An identified model, in the log's own units."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gp_agents.arrays import Records, shaped
from gp_agents.dynamics.sensor import in_units
from gp_agents.estimation.loop_filter import LoopFilter
from gp_agents.estimation.mixture import FittedBelief, Mixture
from gp_agents.gp.affine import LEAST_NOISE
from gp_agents.identification import forecasts
from gp_agents.identification.describing import responses
from gp_agents.identification.describing.summary import Summary, summarise
from gp_agents.identification.posterior import Posterior
from gp_agents.identification.rehearsal import ModelPlant, short_runs
from gp_agents.identification.rows import apart, disturbed_log
from gp_agents.scale import scaled, seen_from, unscaled
from gp_agents.storage import Storable
from gp_envs.checks import Array, columns, per_channel, positive
from gp_envs.env import TrackingEnv
from gp_envs.spec import LoopSpec, channel_names

ANCHORS = 300  # regressors kept to mark the trained region
_DT_TOLERANCE = 0.05  # a logger's clock is seldom better, and a model seldom so exact


@dataclass(eq=False, repr=False, kw_only=True)
class Model(Posterior, Storable):
    """y[k+1] from `y_lags` outputs and from u[k-delay] and `u_lags` inputs before it.

    `identify` makes one. It is a `Posterior`, with its rivals and what is known of its log.

    Attributes:
        method: How the model was fitted, in words.
        rivals: Other models that the log cannot tell from this one. `simulate` and `predict`
            average over all, each by its `share`.
        miss: The deviation of free runs on held-back rows, for each output, if there were any.
        start_sensors: The noise under which a free run finds its state, and any drifting load.
        notes: What was done to the log, or found in it, that its owner should know.
    """

    dt: float | None
    u_names: tuple[str, ...] | None
    y_names: tuple[str, ...] | None
    method: str
    rivals: tuple["Model", ...] = ()
    share: float = 1.0
    miss: Array | None = None
    start_sensors: Records = None
    notes: tuple[str, ...] = ()

    saved_settings = (*Posterior.__annotations__, *__annotations__)  # every field

    def __post_init__(self) -> None:
        super().__post_init__()
        start = self.start_sensors
        if start is not None and (start.dtype, start.shape) != (self.sensors.dtype, (self.n_y,)):
            raise ValueError("start_sensors must have a sensor for each output")
        self.dt = self.dt and positive("dt", self.dt)
        self.share, self.notes = positive("share", self.share), tuple(map(str, self.notes))
        self.miss = None if self.miss is None else shaped("miss", self.miss, self.n_y)
        self.rivals = tuple(self.rivals)
        sizes = self.n_u, self.n_y, self.n_d
        if any((rival.n_u, rival.n_y, rival.n_d) != sizes for rival in self.rivals):
            raise ValueError("a model's rivals must have its inputs and outputs")

    @property
    def members(self) -> tuple["Model", ...]:
        """This model and its rivals, each on its own."""
        return replace(self, rivals=()), *self.rivals

    @property
    def d_names(self) -> tuple[str, ...]:
        """Those of the measured disturbances, with which `u_names` ends."""
        return channel_names("u_names", self.u_names, "u", self.n_u)[self.planned :]

    def _loaded(self) -> None:
        self.dynamics.equations()  # lays the kernels out, which checks them

    def __repr__(self) -> str:
        delay = self.delays if self.lags.stagger else self.delay
        disturbances = f", d={self.d_names}" * bool(self.n_d)
        return (
            f"Model({self.method}; y_lags={self.y_lags}, u_lags={self.u_lags}, delay={delay}, "
            f"dt={self.dt}{disturbances})"
        )

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """For each output by name, its kernel's and its noise's, in physical units."""
        y_names = channel_names("y_names", self.y_names, "y", self.n_y)
        u_names = channel_names("u_names", self.u_names, "u", self.n_u)
        own = self.dynamics.hyperparameters(y_names, u_names)
        noises = zip(y_names, self.noise_std.tolist(), strict=True)
        return {name: own.get(name, {}) | {"noise_std": noise} for name, noise in noises}

    def simulate(self, u: Any, y_start: Any, *, d: Any = None) -> Array:
        """A free run as long as u. It begins with `y_start`, which sets the state."""
        return self._free_run(u, y_start, d, with_variance=False)[0]

    def free_run(self, u: Any, y_start: Any, *, d: Any = None) -> tuple[Array, Array]:
        """`simulate`'s outputs, and the deviation of what a sensor would read about them."""
        return self._free_run(u, y_start, d, with_variance=True)

    def _free_run(
        self, u: Any, y_start: Any, d: Any, *, with_variance: bool
    ) -> tuple[Array, Array]:
        inputs, given = columns("u", u), columns("y_start", np.atleast_1d(y_start))
        if len(given) > len(inputs):
            raise ValueError(f"y_start has {len(given)} rows, more than the {len(inputs)} of u")
        members = self.members
        if np.isnan(inputs).any() or np.isnan(given[: max(m.y_lags for m in members)]).any():
            raise ValueError("u and the first rows of y_start must have no NaN: simulate each part")
        out = np.pad(given, ((0, len(inputs) - len(given)), (0, 0)), constant_values=np.nan)
        if d is not None and len(d := columns("d", d)) != len(inputs):
            raise ValueError(f"u and d must have as many rows, got {len(inputs)} and {len(d)}")
        inputs = self._checked(inputs, out, d)[0]
        if np.isnan(inputs).any():
            raise ValueError("d must have no NaN: simulate each part")
        runs = [forecasts.free_run(member, inputs, given, with_variance) for member in members]
        miss = self.noise_std if self.miss is None else self.miss * self.y_scale[1]
        mean, variance = forecasts.averaged(runs, [member.share for member in members], miss)
        # `miss` includes the usual doubt, so it is a floor.
        least = np.minimum(self.noise_std, miss)
        found = (
            np.where(np.isnan(out), mean, out),
            np.sqrt(np.maximum(variance + least**2, miss**2)),
        )
        flat = np.ndim(y_start) < 2 and self.n_y == 1
        return (found[0][:, 0], found[1][:, 0]) if flat else found

    def predict(self, u: Any, y: Any, *, d: Any = None) -> tuple[Array, Array]:
        """Mean and deviation of each row of y given the rows before it; NaN if they are too few."""
        log, members = self._checked(u, y, d), self.members
        each = [forecasts.one_step(member, *log) for member in members]
        mean, variance = forecasts.averaged(
            each, [member.share for member in members], self.noise_std
        )
        shape = len(mean) if self.n_y == 1 and np.asarray(y, dtype=object).ndim < 2 else mean.shape
        return mean.reshape(shape), np.sqrt(variance).reshape(shape)

    def _checked(self, u: Any, y: Any, d: Any) -> tuple[Array, Array]:
        u, y, n_d = disturbed_log(u, y, d)
        if n_d != self.n_d:
            raise ValueError(f"the model has {self._disturbances}, but d has {n_d} columns")
        if (u.shape[1], y.shape[1]) != (self.n_u, self.n_y):
            raise ValueError(
                f"the model has {self.planned} inputs and {self.n_y} outputs, "
                f"got {u.shape[1] - n_d} and {y.shape[1]} columns"
            )
        return u, y

    @property
    def _disturbances(self) -> str:
        """As messages give them."""
        names = ", ".join(map(repr, self.d_names))
        noun = "measured disturbance" + "s" * (self.n_d > 1)
        return f"the {noun} {names}" if names else f"no {noun}"

    def resting_inputs(self, u: Any, d: Any) -> Any:
        """All of an operating point's. Beside u, a d that is not given is the logged mean."""
        if d is not None and not (self.n_d and u is not None):
            raise ValueError(f"give d only with u, and to a model that has it; {self!r} was asked")
        if u is None or not self.n_d:
            return u
        usual = unscaled(self.lags.split(self.anchors, self.n_y)[1].mean(axis=(0, 1)), self.u_scale)
        d = usual[self.planned :] if d is None else per_channel("d", d, self.n_d)
        return np.append(per_channel("u", u, self.planned), d)

    def summary(self, *, u: Any = None, y: Any = None, d: Any = None, seed: int = 0) -> Summary:
        """Gains, time constants, dead times and stability, with 95% intervals. Print it.

        They hold at the steady state with inputs `u` and disturbances `d`, or with outputs `y`, or
        else at the one nearest to the middle of the log.
        """
        return summarise(self, self.resting_inputs(u, d), y, seed, self.n_d)

    def step_response(
        self,
        *,
        u: Any = None,
        y: Any = None,
        d: Any = None,
        size: Any = None,
        steps: int | None = None,
        seed: int = 0,
    ) -> responses.StepResponse:
        """To a step in each input, from a steady state chosen as in `summary`.

        By default `size` is a tenth of the logged range, and `steps` is enough samples to settle.
        """
        return responses.step_response(self, self.resting_inputs(u, d), y, size, steps, seed)

    def to_control(self, *, u: Any = None, y: Any = None, d: Any = None) -> Any:
        """A discrete `control.StateSpace` for changes from a steady state, as in `summary`."""
        return responses.to_control(self, self.resting_inputs(u, d), y)

    def loop_spec(
        self, u_range: Any = None, *, preview: int = 1, tracked: Any = None, d_preview: int = 1
    ) -> LoopSpec:
        """A spec that fits the model. The input's range is the logged one unless given.

        Each end of `u_range` is one number for all inputs, or one for each.
        """
        if np.iterable(u_range):
            u_range = [per_channel("each end of u_range", end, self.planned) for end in u_range]
        ends = np.array([[-1.0], [1.0]])
        logged_u, logged_y = unscaled(ends, self.u_scale), unscaled(ends, self.y_scale)
        logged_u, logged_d = apart(logged_u, self.n_d)
        return LoopSpec(
            logged_u if u_range is None else u_range,
            logged_y,
            dt=self.dt or 1.0,
            y_lags=self.y_lags,
            u_lags=max(self.u_lags + self.lags.longest_delay, 1),  # shows the running input
            preview=preview,
            noise_std=self.noise_std,
            delay=self.delay,
            tracked=tracked,
            u_names=self.u_names and self.u_names[: self.planned],
            y_names=self.y_names,
            d_range=logged_d,
            d_names=self.d_names,
            d_preview=d_preview,
        )

    def check_fits(self, spec: LoopSpec) -> None:
        if spec.n_d != self.n_d:
            raise ValueError(
                f"the model has {self._disturbances}, but the spec measures {spec.n_d}: identify "
                "with a column of d for each in d_range, or take the spec from model.loop_spec()"
            )
        if spec.d_names != self.d_names and set(spec.d_names) == set(self.d_names):
            raise ValueError(
                f"the model has d in the order {self.d_names}, the spec {spec.d_names}"
            )
        if (spec.n_u, spec.n_y) != (self.planned, self.n_y):
            raise ValueError(
                f"the model has {self.planned} inputs and {self.n_y} outputs, "
                f"the spec {spec.n_u} and {spec.n_y}"
            )
        if self.dt is not None and not np.isclose(self.dt, spec.dt, rtol=_DT_TOLERANCE, atol=0):
            raise ValueError(f"the model was logged at dt = {self.dt:g}, the spec has {spec.dt:g}")

    def belief_for(self, spec: LoopSpec, *, learns: bool) -> FittedBelief:
        """The model and any rivals as the belief of a running loop."""
        members = self.members
        delay = min(member.delay for member in members)
        filters = [member.filter_for(spec, learns=learns, delay=delay) for member in members]
        return Mixture(filters, [member.share for member in members]) if self.rivals else filters[0]

    def filter_for(self, spec: LoopSpec, *, learns: bool, delay: int | None = None) -> LoopFilter:
        """The model alone. Its forecasts begin after `delay`, which by default is its own."""
        self.check_fits(spec)
        scale = seen_from(spec.y_scale, self.y_scale)
        sensors, least_noise = in_units(self.sensors, scale), LEAST_NOISE * scale[1] ** 2
        x_scale = self.lags.of_channels(spec.y_scale, spec.input_scale)
        anchors = scaled(unscaled(self.anchors, self.x_scale), x_scale)
        return LoopFilter(
            spec,
            self.dynamics,
            self.weights,
            self.cov,
            sensors,
            anchors,
            delay=self.delay if delay is None else delay,
            least_noise=least_noise,
            learns=learns,
        )

    def examples(self, spec: LoopSpec, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Noisy transitions from the trained region, in the spec's layout and scale."""
        self.check_fits(spec)
        if self.n_d:
            raise ValueError("a dual controller cannot use measured disturbances: use GPMPC")
        if self.lags.longest_delay:
            raise ValueError(
                f"{self!r} can start a dual controller only with no delay: "
                "identify it with delay=0, or use GPMPC"
            )
        anchors = rng.permutation(self.anchors)
        u, y = short_runs(self.simulator(), anchors, spec.y_lags, spec.u_lags, rng)
        u, y = unscaled(u, self.u_scale), unscaled(y, self.y_scale)
        reached = y[:, 0] + self.noise_std * rng.standard_normal((len(y), self.n_y))
        past = np.hstack([y[:, 1:].reshape(len(y), -1), u[:, 1:].reshape(len(u), -1)])
        past = scaled(past, spec.obs_scale[:, : spec.past_size])
        return past, scaled(u[:, 0], spec.u_scale), scaled(reached, spec.y_scale)

    def to_env(self, spec: LoopSpec | None = None, **options: Any) -> TrackingEnv:
        """The model as a plant that starts where the log did. `options` are those of `Task`."""
        spec = spec or self.loop_spec(preview=self.lags.longest_delay + 1)
        self.check_fits(spec)
        stand_in = ModelPlant(self.dynamics, self.weights, in_units(self.sensors, self.y_scale))
        return TrackingEnv(stand_in.plant(spec, unscaled(self.anchors[0], self.x_scale)), **options)
