"""Runs any kind of model, in the units of whoever asks.

The system that is run adds a load for each output to the model's own equations,

    x[k+1] = f(x[k], u[k], weights) + entry @ load,

which is how a filter accounts for disturbances. Only the state stays in the model's own units.
"""

from typing import Any, NamedTuple

import numpy as np

from gp_agents.arrays import add_rows, clear, copy, dot, multiply
from gp_agents.bundle import Bundle
from gp_agents.dynamics.interface import EVERYTHING, SLOPES, STATE, Dynamics, Equations, Step
from gp_agents.scale import scaled, seen_from, unscaled
from gp_envs.checks import Array
from gp_envs.jit import in_place, inner


class System(Bundle):
    """Equations, the scales that take the caller's units to theirs, and room for their results."""

    equations: Equations
    u_scale: Array
    y_scale: Array
    entry: Array
    u: Array
    out: Step


@inner
def advance(system: System, x: Array, u: Array, load: Array, detail: Any) -> None:
    """Move x one sample on. `system.out` then has the step's derivatives, by the model's input."""
    for j in range(len(u)):
        system.u[j] = scaled(u[j], system.u_scale[:, j])
    system.equations.step(x, system.u, detail, system.out)
    for i in range(len(x)):
        x[i] = system.out.state[i] + dot(system.entry[i], load)


@inner
def read(system: System, x: Array, detail: Any, y: Array, y_by_state: Array) -> None:
    """Write the outputs in state x and, unless `detail` is `STATE`, their derivatives."""
    system.equations.output(x, detail, system.out)
    for j in range(len(y)):
        y[j] = unscaled(system.out.y[j], system.y_scale[:, j])
        if detail != STATE:
            for i in range(len(x)):
                y_by_state[j, i] = system.y_scale[1, j] * system.out.y_by_state[j, i]


@inner
def latent_variance(system: System, y_by_state: Array, cov: Array, room: Array) -> float:
    """The variance of one output that doubt about the model left in the last full step.

    `y_by_state` is that output's, and `cov` ends with the loads and weights.
    """
    n_y, out = system.entry.shape[1], system.out
    first, variance = len(cov) - n_y - out.by_weights.shape[1], 0.0
    slopes, cross = room[0][first : len(cov)], room[1][: len(cov)]
    clear(slopes)
    add_rows(y_by_state, system.entry, slopes[:n_y])
    add_rows(y_by_state, out.by_weights, slopes[n_y:])
    clear(cross)
    add_rows(slopes, cov[first:], cross)
    for j in range(n_y):
        reach = slopes[j] * system.y_scale[1, j]
        variance += reach * reach * out.unexplained[j]
    return variance + max(dot(slopes, cross[first:]), 0.0)


@in_place
def _load(equations: Equations, weights: Array) -> None:
    equations.load(weights)


@in_place
def _run(
    system: System, x: Array, load: Array, inputs: Array, detail: Any, fixed: int,
    y: Array, slopes: Array, sensitivity: Array, y_by_state: Array,
) -> None:  # fmt: skip
    """Write the outputs that follow, and chain their derivatives: see `Simulator`."""
    out, n_u = system.out, inputs.shape[1]
    for k in range(len(y)):
        row = min(k, len(inputs) - 1)
        advance(system, x, inputs[row], load, detail)
        read(system, x, detail, y[k], y_by_state)
        if detail == STATE:
            continue
        # The state's derivatives alternate between two buffers.
        before, after = sensitivity[k % 2], sensitivity[1 - k % 2]
        multiply(out.by_state, before, after)
        for i in range(len(x)):
            if detail == EVERYTHING:
                for w in range(out.by_weights.shape[1]):
                    after[i, w] += out.by_weights[i, w]
            elif row >= fixed:
                for j in range(n_u):
                    after[i, (row - fixed) * n_u + j] += out.by_input[i, j] / system.u_scale[1, j]
        multiply(y_by_state, after, slopes[k])


@in_place
def _trace(system: System, x: Array, load: Array, inputs: Array, states: Array) -> None:
    for k in range(len(inputs)):
        copy(x, states[k])
        advance(system, x, inputs[k], load, STATE)


class Linearisation(NamedTuple):
    """One step from each of several points; every array has a row a point."""

    state: Array
    y: Array
    variance: Array  # latent
    by_state: Array
    by_input: Array
    y_by_state: Array


@in_place
def _linearise(
    system: System, inputs: Array, load: Array, cov: Array, found: Any, room: Array
) -> None:
    out, detail = system.out, EVERYTHING if len(cov) else SLOPES
    for k in range(len(inputs)):
        advance(system, found.state[k], inputs[k], load, detail)
        read(system, found.state[k], detail, found.y[k], found.y_by_state[k])
        for i in range(len(out.state)):
            copy(out.by_state[i], found.by_state[k, i])
            copy(out.by_input[i], found.by_input[k, i])
        for j in range(len(out.y) if len(cov) else 0):
            found.variance[k, j] = latent_variance(system, found.y_by_state[k, j], cov, room)


class Simulator:
    """A model with given weights, whose inputs and outputs are scaled by `u_scale` and `y_scale`.

    It has working room, so it serves one thread. It cannot be copied: make another.
    """

    def __init__(self, dynamics: Dynamics, weights: Array, u_scale: Array, y_scale: Array) -> None:
        n_x, n_u, n_y, n_weights = dynamics.n_x, dynamics.n_u, dynamics.n_y, len(weights)
        self.dynamics, self.no_load = dynamics, np.zeros(n_y)
        u_scale = seen_from(u_scale, dynamics.u_scale)
        y_scale = seen_from(y_scale, dynamics.y_scale)
        out = Step(
            state=np.zeros(n_x),
            by_state=np.zeros((n_x, n_x)),
            by_input=np.zeros((n_x, n_u)),
            by_weights=np.zeros((n_x, n_weights)),
            unexplained=np.zeros(n_y),
            y=np.zeros(n_y),
            y_by_state=np.zeros((n_y, n_x)),
        )
        entry = np.ascontiguousarray(dynamics.entry / y_scale[1])
        self.system = System(dynamics.equations(), u_scale, y_scale, entry, np.zeros(n_u), out)
        self._y_by_state, self._nothing = np.zeros((n_y, n_x)), np.zeros((0, 0, 0))
        self.load(weights)

    def load(self, weights: Array) -> None:
        _load(self.system.equations, weights)

    def points(self, regressors: Array) -> tuple[Array, Array]:
        """The state and the acting input that go with each row of regressors."""
        y, u = self.dynamics.lags.split(regressors, self.dynamics.n_y)
        own_y, own_u = scaled(y, self.system.y_scale), scaled(u, self.system.u_scale)
        return self.dynamics.states(own_y, own_u), u[:, 0].copy()

    def state_variance(self, y_variance: Array) -> Array:
        return self.dynamics.state_variance(y_variance / self.system.y_scale[1] ** 2)

    def outputs(self, x: Array, load: Array, inputs: Array, steps: int) -> Array:
        """The outputs after each of the steps from x, which moves on. The last input is held."""
        y, nothing = np.empty((steps, len(load))), self._nothing
        _run(self.system, x, load, inputs, STATE, 0, y, nothing, nothing, self._y_by_state)
        return y

    def states(self, x: Array, inputs: Array) -> Array:
        """The state in which each input acts, with no load."""
        states = np.empty((len(inputs), len(x)))
        _trace(self.system, x, self.no_load, inputs, states)
        return states

    def by_inputs(
        self, x: Array, load: Array, inputs: Array, steps: int, fixed: int
    ) -> tuple[Array, Array]:
        """The same, and the derivatives by the flattened inputs after the `fixed` first rows."""
        sensitivity = np.zeros((2, len(x), inputs[fixed:].size))
        return self._with_slopes(x, load, inputs, steps, SLOPES, fixed, sensitivity)

    def by_weights(self, x: Array, inputs: Array) -> tuple[Array, Array]:
        """The same with no load, and the derivatives by the weights, then by the first state."""
        n_weights = self.system.out.by_weights.shape[1]
        sensitivity = np.zeros((2, len(x), n_weights + len(x)))
        sensitivity[0, :, n_weights:] = np.eye(len(x))
        return self._with_slopes(x, self.no_load, inputs, len(inputs), EVERYTHING, 0, sensitivity)

    def _with_slopes(
        self,
        x: Array,
        load: Array,
        inputs: Array,
        steps: int,
        detail: Any,
        fixed: int,
        sensitivity: Array,
    ) -> tuple[Array, Array]:
        y, slopes = np.empty((steps, len(load))), np.empty((steps, len(load), sensitivity.shape[2]))
        _run(self.system, x, load, inputs, detail, fixed, y, slopes, sensitivity, self._y_by_state)
        return y, slopes

    def linearise(self, states: Array, inputs: Array, cov: Array | None = None) -> Linearisation:
        """One step from each state under its input. `cov` is that of uncertain weights."""
        (count, n_x), n_y = states.shape, len(self.no_load)
        shapes = (n_y,), (n_y,), (n_x, n_x), (n_x, inputs.shape[1]), (n_y, n_x)
        found = Linearisation(states.copy(), *(np.zeros((count, *shape)) for shape in shapes))
        padded = np.zeros((0, 0)) if cov is None else np.pad(cov, (n_y, 0))
        _linearise(self.system, inputs, self.no_load, padded, found, np.zeros((2, len(padded))))
        found.by_input[:] /= self.system.u_scale[1]
        return found
