"""A model in place of the plant: to rehearse a controller on, or to give one its first samples."""

from functools import cached_property

import numpy as np

from gp_agents.arrays import Records
from gp_agents.derived import Derives
from gp_agents.dynamics.interface import Dynamics
from gp_agents.dynamics.simulation import Simulator
from gp_agents.scale import identity
from gp_envs.checks import Array
from gp_envs.plants.base import Plant
from gp_envs.references import Steps, default_disturbances, default_reference
from gp_envs.spec import LoopSpec

_LOOKAHEAD = 20  # samples past the delay that the oracle plans over
_FIRST_HOLD = 25  # samples before a disturbance first steps


def short_runs(
    simulator: Simulator, regressors: Array, y_lags: int, u_lags: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """A step's input and outputs, and these lags of each: (runs, lags, channels), newest first.

    Each run goes on from a row of regressors, under other rows' inputs, only until it has enough
    lags. So even an unstable model stays near its trained region.
    """
    lags = simulator.dynamics.lags
    y, u = lags.split(regressors, simulator.dynamics.n_y)
    states, inputs = simulator.points(regressors)
    for step in range(1 + max(y_lags - lags.y_lags, u_lags - lags.u_lags, 0)):
        if step:
            inputs = rng.permutation(inputs)
            u = np.hstack([inputs[:, None], u])
        reached = simulator.linearise(states, inputs)
        states, y = reached.state, np.hstack([reached.y[:, None], y])
    return u[:, : u_lags + 1], y[:, : y_lags + 1]


class ModelPlant(Derives):
    """In physical units.

    A lane's state is the outputs, the same before the environment added noise to them or a sensor
    clipped them, the model's state, and the inputs of the longest dead time, newest first.
    """

    def __init__(self, dynamics: Dynamics, weights: Array, sensors: Records) -> None:
        self._dynamics, self._weights, self._sensors = dynamics, weights, sensors

    @cached_property
    def _simulator(self) -> Simulator:
        dynamics = self._dynamics
        return Simulator(dynamics, self._weights, identity(dynamics.n_u), identity(dynamics.n_y))

    def plant(self, spec: LoopSpec, regressors: Array) -> Plant:
        """One that starts from these regressors, at rest under their acting input.

        Its parameters are the measured disturbances, which start where the regressors have them.
        """
        (state,), (rest,) = self._simulator.points(regressors[None])
        y, delay = regressors[: spec.n_y], self._dynamics.lags.longest_delay
        signals = zip(default_disturbances(spec).items(), rest[spec.n_u :], strict=True)
        return Plant(
            spec=spec,
            advance=self.advance,
            start=np.concatenate([y, y, state, np.tile(rest, delay)]),
            rest_input=rest[: spec.n_u],
            parameters={name: Steps(d, _FIRST_HOLD) + signal for (name, signal), d in signals},
            reference=default_reference(spec),
            process_noise=bool(np.all(self._sensors["process"] > self._sensors["noise"])),
            lookahead=_LOOKAHEAD + delay,
        )

    def advance(self, lanes: Array, u: Array, parameters: Array) -> None:
        n_u, n_y, n_x = self._dynamics.n_u, self._dynamics.n_y, self._dynamics.n_x
        y, own_y, states, waiting = np.split(lanes, [n_y, 2 * n_y, 2 * n_y + n_x], axis=1)
        inputs, simulator = np.hstack([u, parameters, waiting]), self._simulator
        disturbed = states + (y - own_y) @ simulator.system.entry.T
        acting = n_u * np.array(self._dynamics.lags.delays(n_u)) + np.arange(n_u)
        step = simulator.linearise(disturbed, inputs.take(acting, axis=1))
        y[:] = np.clip(step.y, self._sensors["floor"], self._sensors["ceiling"])
        own_y[:], states[:], waiting[:] = step.y, step.state, inputs[:, :-n_u]
