"""Copies of one task stepped side by side. A single environment is one lane."""

from collections.abc import Sequence
from math import isfinite
from typing import Any

import numpy as np

from gp_envs.checks import Array, held, per_channel
from gp_envs.jit import in_place
from gp_envs.plants.base import Simulator
from gp_envs.task import Task

MAX_LANE_STEPS = 100_000_000  # lanes times episode length, which noise is stored for
_NOISE_BLOCK = 512  # samples drawn a call, so that a thousand generators are called rarely
# The columns of a lane's counters. They are a table, which a call takes faster than records.
CLOCK, NOISE_ROW, STATUS = range(3)
# The values of its status. As in Gymnasium, a lane whose output diverges has terminated.
RUNNING, TRUNCATED, TERMINATED, STARTING = range(4)


@in_place
def _actuate(
    action: Array, limits: Array, counters: Any, schedule: Array, queue: Array, u: Array, p: Array
) -> bool:
    """Clip the action in place, and set each lane's delayed, loaded input and its parameters."""
    lanes, n_u = action.shape
    low, high = limits[0], limits[1]
    for value in action.flat:
        if not isfinite(value):
            return False
    delay, last = queue.shape[1], schedule.shape[1] - 1
    for lane in range(lanes):
        source, row = min(lane, len(schedule) - 1), min(counters[lane, CLOCK], last)
        for j in range(n_u):
            value = min(max(action[lane, j], low[j]), high[j])
            action[lane, j] = value
            for slot in range(delay - 1, -1, -1):
                value, queue[lane, slot, j] = queue[lane, slot, j], value
            u[lane, j] = value + schedule[source, row, j]
        for j in range(p.shape[1]):
            p[lane, j] = schedule[source, row, n_u + j]
    return True


@in_place
def _measure(
    state: Array,
    action: Array,
    counters: Any,
    noise: Array,
    outputs: Array,
    reference: Array,
    layout: Any,
    q: float,
    obs: Array,
    reward: Array,
    meter: Array,
    starting: bool,
) -> None:
    """Add noise, and write the observation, reward and status of the running or starting lanes."""
    y_size, past_size, steps, preview = layout[0], layout[1], layout[2], layout[3]
    tracked = layout[4:]
    process_std, sensor_std, lowest, highest = outputs[0], outputs[1], outputs[2], outputs[3]
    resolution = outputs[4]
    n_y, n_u, n_tracked = outputs.shape[1], action.shape[1], reference.shape[2]
    sensor_column, last = noise.shape[2] - n_y, reference.shape[1] - 1
    samples, total_cost = 0, 0.0
    for lane in range(len(state)):
        if counters[lane, STATUS] != (STARTING if starting else RUNNING):
            continue
        clock = 0 if starting else counters[lane, CLOCK] + 1
        status = TRUNCATED if clock >= steps else RUNNING
        row, source, cost = counters[lane, NOISE_ROW] + clock, min(lane, len(reference) - 1), 0.0
        for j in range(y_size - 1, n_y - 1, -1):
            obs[lane, j] = obs[lane, j - n_y]
        for j in range(n_y):
            if not starting:
                state[lane, j] += process_std[j] * noise[lane, row, j]
            y = state[lane, j] + sensor_std[j] * noise[lane, row, sensor_column + j]
            if resolution[j]:
                y = resolution[j] * np.rint(y / resolution[j])
            if not lowest[j] < y < highest[j]:
                y = lowest[j] if y <= lowest[j] else highest[j]
                status = TERMINATED
            obs[lane, j] = y
        for j in range(past_size - 1, y_size - 1, -1):
            obs[lane, j] = obs[lane, j - n_u] if j >= y_size + n_u else action[lane, j - y_size]
        for j in range(n_tracked):
            cost += (obs[lane, tracked[j]] - obs[lane, past_size + j]) ** 2
            for ahead in range(preview):
                wanted = reference[source, min(clock + ahead, last), j]
                obs[lane, past_size + ahead * n_tracked + j] = wanted
        counters[lane, CLOCK], counters[lane, STATUS] = clock, status
        if starting:
            for j in range(n_y, past_size):
                if j < y_size:
                    obs[lane, j] = obs[lane, j - n_y]
                else:
                    obs[lane, j] = action[lane, (j - y_size) % n_u]
            reward[lane] = 0.0
        else:
            samples, total_cost = samples + 1, total_cost + cost
            for j in range(n_u):
                cost += q * action[lane, j] ** 2
            reward[lane] = -cost
    meter[0] += samples
    meter[1] += total_cost


class Lanes:
    """State and stepping of `count` lanes. Write `action`, call `step`, then read the arrays.

    All of an episode's noise is drawn at its start, so no controller can change it.
    `meter` sums the plant samples taken and their squared tracking error.
    """

    def __init__(self, task: Task, count: int, steps: int | None = None) -> None:
        spec, plant = task.spec, task.plant
        steps = min(task.steps, steps or task.steps)
        if count * task.steps > MAX_LANE_STEPS:
            raise ValueError(f"lanes times steps must be at most {MAX_LANE_STEPS:,}")
        self.task = task
        reference, schedule, self._random = task.example
        copies = count if self._random else 1
        self.reference = np.tile(reference, (copies, 1, 1))
        self.schedule = np.tile(schedule, (copies, 1, 1))
        self._limits = np.array(spec.u_range)
        rest = 0.0 if plant.rest_input is None else plant.rest_input
        self._rest = np.clip(per_channel("rest_input", rest, spec.n_u), *self._limits)
        space = spec.observation_space
        self._outputs = np.vstack(
            [task.noise_levels, space.low[: spec.n_y], space.high[: spec.n_y], task.rounding]
        )
        self._layout = np.array(
            [spec.y_lags * spec.n_y, spec.past_size, steps, spec.preview, *spec.tracked]
        )
        self._q = float(task.q)
        self._episode_rows = task.steps + 1
        # Drawing ahead leaves the stream unchanged only if nothing else draws from it.
        drawn = self._random or plant.restart or plant.simulator or task.d_noise_levels.any()
        alone = count > 1 and not drawn
        episodes = max(1, _NOISE_BLOCK // self._episode_rows) if alone else 1
        sources = 2 if task.noise_levels.any(axis=1).all() else 1
        self._noise = np.zeros((count, episodes * self._episode_rows, sources * spec.n_y))
        self._measures = spec.n_d > 0
        self._readings = np.zeros((count, self._episode_rows, spec.n_d))  # of the disturbances
        self._advance = plant.advance
        self._simulator = plant.simulator() if plant.simulator else None
        self._u, self._p = np.zeros((count, spec.n_u)), np.zeros((count, len(plant.parameters)))
        self.queue = np.zeros((count, task.delay, spec.n_u))
        self.state = np.zeros((count, len(plant.start)))
        self.counters = np.zeros((count, 3), dtype=np.int64)
        self.counters[:, STATUS] = TRUNCATED
        self.action = np.zeros((count, spec.n_u))
        self.obs = np.zeros((count, spec.obs_size))
        self.reward = np.zeros(count)
        self.meter = np.zeros(2)

    def reset(self, lanes: Any, rngs: Sequence[np.random.Generator], *, reseeded: bool) -> None:
        """Start an episode in the lanes with these indices; `rngs` has a generator a lane."""
        rows = self.counters[lanes, NOISE_ROW] + self._episode_rows
        spent = (rows >= self._noise.shape[1]) | reseeded
        for lane in lanes[spent].tolist():
            rngs[lane].standard_normal(out=self._noise[lane])
            if self._random:
                reference, schedule = self.task.draw(rngs[lane])
                if (len(reference), len(schedule)) != (self.task.steps, self.schedule.shape[1]):
                    raise ValueError("a random signal must have the same length in every episode")
                self.reference[lane], self.schedule[lane] = reference, schedule
        self.counters[lanes, NOISE_ROW] = rows * ~spent
        self.counters[lanes, STATUS] = STARTING
        self._restart(lanes, rngs)
        for lane in lanes.tolist() if self._measures else ():
            self._draw_readings(lane, rngs[lane])
        self.queue[lanes] = self.action[lanes] = self._rest
        self._measure(True)

    def _draw_readings(self, lane: int, rng: np.random.Generator) -> None:
        """Last of all, so that a seed gives the same episode whatever is measured."""
        task, schedule = self.task, self.schedule[lane if self._random else 0]
        readings = self._readings[lane]
        readings[:] = held(schedule[:, [*task.measured_columns.values()]], len(readings))
        if task.d_noise_levels.any():
            readings += task.d_noise_levels * rng.standard_normal(readings.shape)

    def _show_readings(self) -> None:
        spec, lanes = self.task.spec, np.arange(len(self.obs))[:, None]
        rows = self.counters[:, CLOCK, None] + np.arange(spec.d_preview)
        shown = self._readings[lanes, np.minimum(rows, self._episode_rows - 1)]
        self.obs[:, spec.d_start :] = shown.reshape(len(lanes), -1)

    def _restart(self, lanes: Any, rngs: Sequence[np.random.Generator]) -> None:
        plant = self.task.plant
        if self._simulator:
            for lane in lanes.tolist():
                self._simulator.restart(lane, self.state[lane], rngs[lane])
        elif plant.restart:
            for lane in lanes:
                plant.restart(self.state[lane], rngs[lane])
        else:
            self.state[lanes] = plant.start
        if plant.first_outputs:
            for lane in lanes:
                first = self.schedule[lane if self._random else 0, 0]
                plant.first_outputs(self.state[lane], first[plant.spec.n_u :])

    def step(self) -> None:
        if not _actuate(
            self.action, self._limits, self.counters, self.schedule, self.queue, self._u, self._p
        ):
            raise ValueError(f"action must be finite, got {self.action.squeeze()}")
        truncated = self._simulate(self._simulator) if self._simulator else ()
        self._advance(self.state, self._u, self._p)
        self._measure(False)
        for lane in truncated:
            if self.counters[lane, STATUS] == RUNNING:
                self.counters[lane, STATUS] = TRUNCATED

    @property
    def true_outputs(self) -> Array:
        return self.state[:, : self.task.spec.n_y].copy()

    def close(self) -> None:
        if self._simulator:
            self._simulator.close()
            self.counters[:, STATUS] = TRUNCATED  # its episodes are gone with it

    def _simulate(self, simulator: Simulator) -> list[int]:
        """Move the running lanes on, and list those that can go no further."""
        running = np.flatnonzero(self.counters[:, STATUS] == RUNNING).tolist()
        return [
            lane for lane in running if simulator.advance(lane, self.state[lane], self._u[lane])
        ]

    def _measure(self, starting: bool) -> None:
        _measure(
            self.state,
            self.action,
            self.counters,
            self._noise,
            self._outputs,
            self.reference,
            self._layout,
            self._q,
            self.obs,
            self.reward,
            self.meter,
            starting,
        )
        if self._measures:
            self._show_readings()
