"""The floor: control with the true plant, state, parameters and load, but not the noise to come."""

from typing import Any

import numpy as np

from gp_agents.arrays import NUDGE
from gp_agents.controllers.agent import Agent, UnsuitablePlant
from gp_agents.controllers.planner import Planner, shifted
from gp_agents.controllers.timing import MAX_MOVES, Timing
from gp_agents.estimation.estimator import NO_DOUBT
from gp_agents.scale import scaled, unscaled
from gp_envs.checks import Array
from gp_envs.env import TrackingEnv
from gp_envs.lanes import CLOCK

_LEAST_SIZE = 1e-3  # of a state, for the step of its finite difference
_GRID, _ZOOMS = np.linspace(0, 1, 21), 5  # find an input to a millionth of its range
_ITERATIONS, _FIRST_ITERATIONS = 5, 20  # with a warm start and without: enough to converge
_MOVE_WEIGHT = 1e-6  # makes the plan unique, and costs nothing that shows


class Oracle(Agent):
    """The one-step inverse of `env`'s plant, or exact-model NMPC where one step is not enough.

    It reads the state of the environment that it was built on, so it must drive that one.
    """

    def __init__(self, env: Any, *, horizon: int | None = None, seed: int | None = None) -> None:
        true = getattr(env, "unwrapped", env)
        if not isinstance(true, TrackingEnv) or not true.task.plant.lookahead:
            raise UnsuitablePlant(
                "Oracle needs an environment whose equations and state it can see: use GPMPC"
            )
        if not true.loop_spec.tracked:
            raise UnsuitablePlant("Oracle follows a reference, but no output is tracked: use GPMPC")
        super().__init__(env, seed=seed)
        spec, self._env = self.spec, true
        longest = MAX_MOVES // spec.n_u
        horizon = min(true.task.plant.lookahead, longest) if horizon is None else horizon
        squares = spec.y_scale[1, list(spec.tracked)] ** 2
        self._q = true.task.q * spec.u_scale[1] ** 2 / squares.mean()
        self._planner = Planner(
            spec,
            Timing.every_sample(spec, horizon, tail=horizon - 1),
            weights=squares / squares.mean(),
            q=self._q,
            rate=np.full(spec.n_u, np.inf),
            move_weight=_MOVE_WEIGHT,
        )
        self.reset()

    def reset(self, applied: Any = None) -> None:
        super().reset(applied)
        self._warm: Array | None = None
        self._plan: Array | None = None
        self._last = np.zeros(self.spec.n_u) if applied is None else self.actuator.last

    def _settings(self) -> dict[str, Any]:
        raise TypeError("an Oracle cannot be saved: it holds its environment")

    def learn(self, env: Any, steps: int) -> None:
        """There is nothing to learn, so no samples are taken."""

    def _advance(self, states: Array, inputs: Array) -> Array:
        """The states one sample on from each row, under the present parameters and load."""
        lanes, n_u = self._env.lanes, self.spec.n_u
        row = lanes.schedule[0, min(lanes.counters[0, CLOCK], lanes.schedule.shape[1] - 1)]
        states = states.copy()
        self._env.task.plant.advance(
            states, inputs + row[:n_u], row[None, n_u:].repeat(len(states), 0)
        )
        return states

    def _scaled(self, states: Array) -> Array:
        return scaled(states[:, : self.spec.n_y], self.spec.y_scale)

    def _forecast(self, plan: Array, steps: int, derivatives: bool) -> tuple[Array, Any, Array]:
        spec, (u_middle, u_half) = self.spec, self.spec.u_scale
        inputs = u_middle + u_half * plan[np.minimum(np.arange(steps), len(plan) - 1)]
        path = [self._state]
        for u in inputs[:, None]:
            path.append(self._advance(path[-1], u))
        states = np.concatenate(path)
        if not derivatives:
            return self._scaled(states[1:]), None, NO_DOUBT
        size = states.shape[1]
        nudges = np.zeros((steps, size + spec.n_u))
        nudges[:, :size] = NUDGE * (np.abs(states).max(axis=0) + _LEAST_SIZE)
        nudges[:, size:] = NUDGE * np.where(inputs > u_middle, -u_half, u_half)  # within range
        points = np.hstack([states[:-1], inputs])[:, None] + nudges[:, None] * np.eye(
            size + spec.n_u
        )
        points = points.reshape(-1, size + spec.n_u)
        moved = self._advance(points[:, :size], points[:, size:]).reshape(steps, -1, size)
        jacobians = ((moved - states[1:, None]) / nudges[:, :, None]).transpose(0, 2, 1)
        sensitivity, slopes = np.zeros((size, plan.size)), np.empty((steps, spec.n_y, plan.size))
        for step, jacobian in enumerate(jacobians):
            first = min(step, len(plan) - 1) * spec.n_u
            sensitivity = jacobian[:, :size] @ sensitivity
            sensitivity[:, first : first + spec.n_u] += jacobian[:, size:] * u_half
            slopes[step] = sensitivity[: spec.n_y]
        return self._scaled(states[1:]), slopes / spec.y_scale[1][:, None], NO_DOUBT

    def _invert(self, reference: float) -> Array:
        """Zoom in on the best single input; among equals, the nearest to the last."""
        spec, low, high = self.spec, -1.0, 1.0
        states = self._state.repeat(len(_GRID), axis=0)
        zero = scaled(0.0, spec.u_scale[:, 0])
        for _ in range(_ZOOMS):
            u = low + (high - low) * _GRID
            after = self._advance(states, unscaled(u[:, None], spec.u_scale))
            errors = self._scaled(after)[:, spec.tracked[0]] - reference
            cost = np.nan_to_num(errors**2 + self._q * (u - zero) ** 2, nan=np.inf)
            crossings = np.flatnonzero(errors[:-1] * errors[1:] <= 0)
            if len(crossings) and not self._q:
                best = int(crossings[np.argmin(np.abs(u[crossings] - self._last))])
                low, high = u[best], u[best + 1]
            else:
                best = int(np.argmin(cost))
                low, high = u[max(best - 1, 0)], u[min(best + 1, len(u) - 1)]
        return np.array([(low + high) / 2])

    def _decide(self) -> Array:
        planner, task = self._planner, self._env.task
        reference = self.signals.references(task.delay)
        self._state = self._env.lanes.state
        for pending in self._env.lanes.queue[0, :, None]:
            self._state = self._advance(self._state, pending)
        if planner.horizon == self.spec.n_u == self.spec.n_tracked == 1:
            return self._invert(reference.item(0))
        start = np.zeros((planner.horizon, self.spec.n_u)) if self._warm is None else self._warm
        iterations = _FIRST_ITERATIONS if self._warm is None else _ITERATIONS
        planner.aim(self._last, reference)
        plan = planner.solve(self._forecast, start, iterations)
        self._plan = plan.inputs
        return plan.inputs[0]

    def _digest(self) -> None:
        super()._digest()
        self._last = self.signals.applied.copy()
        self._warm = None if self._plan is None else shifted(self._plan)
