"""What a rehearsal asks of a controller: steps that its actuator can follow, and then a load."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gp_agents.identification.describing.operating import Rest, held_point, rest_near
from gp_agents.identification.describing.responses import (
    TIMES,
    linear_steps,
    times_in_reach,
    times_to_settle,
)
from gp_agents.identification.model import Model
from gp_agents.scale import scaled, unscaled
from gp_envs.checks import Array, numbers
from gp_envs.spec import LoopSpec

_STEP = 0.6  # half-ranges of the log, which the inputs and outputs share between them
_LOAD = 0.15  # half-ranges of the log or of the actuator, whichever is less
_ROOM = 0.6  # of the way to a limit that a step may need, so that a weaker plant can follow too
_HALVINGS = 6
_NOISE_SAMPLES = 500  # which give a deviation to 3%
_BEGUN = 0.05  # of a response or of the log's half-range: the apparent dead time is over


class Stage(NamedTuple):
    """What is held from one event to the next, in physical units."""

    name: str
    setpoint: Array
    load: Array
    disturbance: Array


@dataclass(frozen=True, eq=False)
class Scenario:
    """`limits` has a row of low and one of high limits, in physical units."""

    model: Model
    spec: LoopSpec
    rest: Rest
    limits: Array

    @classmethod
    def at(cls, model: Model, spec: LoopSpec, limits: Array, u: Any, y: Any) -> "Scenario":
        """If no point is given and the middle of the log breaks a limit, it starts inside."""
        moved = list(range(spec.n_u))
        rest = held_point(model, u, y, moved, spec.u_range)[0]
        low, high = scaled(limits, model.y_scale)
        if np.any((rest.y < low) | (rest.y > high)):
            if u is not None or y is not None:
                raise ValueError("the operating point is outside y_limits: choose another")
            margin = np.minimum(_STEP, high - low) / 2
            inside = unscaled(np.clip(rest.y, low + margin, high - margin), model.y_scale)
            rest = held_point(model, None, inside, moved, spec.u_range)[0]
        return cls(model, spec, rest, limits)

    def levels(self, rest: Rest) -> tuple[Array, Array, Array]:
        """Physical inputs, measured disturbances and outputs."""
        u, d = np.split(unscaled(rest.u, self.model.u_scale), [self.spec.n_u])
        return u, d, unscaled(rest.y, self.model.y_scale)

    def stages(self, setpoints: Any) -> list[Stage]:
        spec, model, tracked = self.spec, self.model, list(self.spec.tracked)
        index = np.arange(len(self.rest.point))
        is_output = np.isin(index - model.n_u, tracked)
        is_disturbance = (index >= spec.n_u) & (index < model.n_u)
        if setpoints is None:
            steps = [sign * _STEP * is_output for sign in (1, -1) if tracked]
            visited = [self._within_reach(self.rest, step, is_disturbance) for step in steps]
            rows = [self.levels(rest)[2][tracked] for rest in visited]
            last = visited[-1] if visited else self.rest
        else:
            rows, wanted = list(_checked_rows(setpoints, len(tracked))), self.rest.point
            wanted[model.n_u + np.array(tracked)] = scaled(rows[-1], model.y_scale[:, tracked])
            last = rest_near(model.simulator(), wanted, is_output | is_disturbance)

        u, d, _ = self.levels(last)
        stages = [Stage(f"set-point {k}", row, 0 * u, d) for k, row in enumerate(rows, 1)]
        size = _LOAD * np.minimum(spec.u_scale[1], model.u_scale[1, : spec.n_u])
        load = np.where(u > spec.u_scale[0], size, -size)  # so the input moves to where it has room
        stages.append(Stage("the load", rows[-1] if rows else np.zeros(0), load, d))
        if spec.n_d:
            step = _STEP / 2 * is_disturbance
            moved = self.levels(self._within_reach(last, step, is_output | is_disturbance))[1]
            stages.append(stages[-1]._replace(name="the measured disturbance", disturbance=moved))
        return stages

    def _within_reach(self, start: Rest, step: Any, firm: Any) -> Rest:
        """The steady state nearest to a step in [u, y], which is halved until it leaves room."""
        simulator, (u, _, y) = self.model.simulator(), self.levels(start)
        here, ends = np.append(u, y), np.hstack([self.spec.u_range, self.limits])
        low, high = here + _ROOM * (ends - here)
        for halvings in range(_HALVINGS):
            found = rest_near(simulator, start.point + step / 2**halvings, firm, start.x)
            u, _, y = self.levels(found)
            if found.steady and np.all((low <= np.append(u, y)) & (np.append(u, y) <= high)):
                return found
        return start

    def sensor_noise(self) -> Array:
        """The deviation that would give the model's one-step errors their logged size.

        It is less than theirs where the model predicts from past readings, which adds their noise.
        """
        model, (u, d, y) = self.model, self.levels(self.rest)
        rows = np.ones((_NOISE_SAMPLES + model.lags.history, 1))
        readings = np.random.default_rng(0).normal(rows * y, model.noise_std)
        expected = model.predict(rows * u, readings, d=rows * d if len(d) else None)[0]
        errors = np.nanstd((readings - expected)[-_NOISE_SAMPLES:], axis=0)
        return model.noise_std**2 / np.fmax(errors, model.noise_std)

    def times(self) -> tuple[Array, int]:
        """In samples: each input's apparent dead time, and how long the plant takes to settle."""
        response = linear_steps([self.rest])[0]
        response = response[: times_in_reach(response)]
        sizes = np.abs(response).max(axis=1)
        begun = np.argmax(sizes > _BEGUN * np.minimum(sizes.max(axis=0), 1), axis=0)
        dead_times = np.array(self.rest.delays) + TIMES[np.maximum(begun - 1, 0)]
        return dead_times, int(TIMES[times_to_settle(response) - 1] + max(self.rest.delays))


def _checked_rows(setpoints: Any, channels: int) -> Array:
    if not channels:
        raise ValueError("the agent tracks no output, so it takes no setpoints")
    rows = numbers("setpoints", setpoints)
    if not rows.size or not np.isfinite(rows).all():
        raise ValueError(f"setpoints must be finite, and at least one, got {setpoints!r}")
    if rows.ndim > 2 or ((channels > 1 or rows.ndim == 2) and rows.shape[-1:] != (channels,)):
        raise ValueError(f"each of setpoints needs {channels} values, got shape {rows.shape}")
    return rows.reshape(-1, channels)
