"""What a grey box must know of its states, learnt from those of a fitted free run: how large they
are, how to guess the hidden ones from logged values, and how a disturbance moves them.
"""

from dataclasses import replace

import numpy as np

from gp_agents.dynamics import analysis
from gp_agents.dynamics.ode import OdeDynamics
from gp_agents.dynamics.sensor import LEAST_NOISE
from gp_agents.dynamics.simulation import Simulator
from gp_agents.identification.fitting import Fit, FreeRun
from gp_agents.identification.model import ANCHORS
from gp_agents.identification.rows import Rows, thinned
from gp_agents.scale import scaled, unscaled
from gp_envs.checks import Array
from gp_envs.spec import middle_and_half_width

LOOSE = 3.0**2  # the variance of a hidden first state that is to be fitted: no real constraint
_LEAST_SIZE = 1e-3  # of the size it had, for a state that hardly moves
_RIDGE = 1e-3  # keeps a guess from leaning on a small difference between regressors
_CAUTION, _LEAST_DOUBT = 2.0**2, 0.03**2  # a guess does worse on new runs than on the fitted one
_LEAST_GAIN = 1e-12  # for an output that no state moves


def acting_inputs(rows: Rows) -> Array:
    return rows.lags.split(rows.x, rows.y.shape[1])[1][:, 0].copy()


def _state_runs(run: FreeRun) -> tuple[Simulator, list[tuple[Array, Array]]]:
    """A simulator whose outputs are the states; and each stretch's first state and inputs."""
    dynamics, inputs = run.fit.dynamics, acting_inputs(run.rows)
    bare = replace(dynamics, output=None, y_scale=dynamics.x_scale, entry=np.eye(dynamics.n_x))
    starts = zip(run.starts.copy(), run.stretches, strict=True)
    return bare.simulator(run.fit.weights), [(x, inputs[stretch]) for x, stretch in starts]


def states_of(run: FreeRun) -> Array:
    """The state from which each row is predicted."""
    simulator, stretches = _state_runs(run)
    parts = []
    for x, inputs in stretches:
        parts += [x.copy(), simulator.outputs(x, simulator.no_load, inputs, len(inputs))[:-1]]
    return np.vstack(parts)


def _with_states_held(run: FreeRun) -> Array:
    """The weights' covariance, if the hidden states are to keep their meaning.

    A change of weights that only rescales a hidden state leaves the outputs alone, so the log
    allows it. A filter would take it for great noise. So the states count as measured too, on the
    scale of the outputs' errors, in one typical row.
    """
    (simulator, stretches), size = _state_runs(run), len(run.fit.weights)
    gram = np.zeros((size, size))
    for x, inputs in stretches:
        slopes = simulator.by_weights(x, inputs)[1][:, :, :size].reshape(-1, size)
        gram += slopes.T @ slopes
    precision = gram / (np.sum(run.errors() ** 2) + len(run.rows) * LEAST_NOISE)
    cov = np.linalg.solve(np.eye(size) + run.fit.cov @ precision, run.fit.cov)
    return (cov + cov.T) / 2


def _regression(regressors: Array, states: Array) -> Array:
    centred = regressors - regressors.mean(axis=0)
    gram = centred.T @ centred + _RIDGE * len(centred) * np.eye(centred.shape[1])
    slopes = np.linalg.solve(gram, centred.T @ states)
    return np.vstack([states.mean(axis=0) - regressors.mean(axis=0) @ slopes, slopes])


def with_loose_states(dynamics: OdeDynamics, states: Array) -> OdeDynamics:
    """For fitting: what the outputs do not show of a first state is left free."""
    shown = dynamics.measured(states[thinned(len(states), ANCHORS)])[1].mean(axis=0)
    entry = np.ascontiguousarray(np.linalg.pinv(shown))
    hidden = np.clip(1 - np.diag(entry @ shown), 0, 1)
    return replace(dynamics, entry=entry, doubt=LOOSE * hidden + _LEAST_GAIN)


def rescaled(run: FreeRun) -> Fit:
    """The fit, which has no GP, with states that span -1 to 1 and start as the run's did."""
    old, firsts = run.fit.dynamics, [stretch.start for stretch in run.stretches]
    physical = unscaled(states_of(run), old.x_scale)
    x_scale = middle_and_half_width(physical.min(axis=0), physical.max(axis=0))
    x_scale[1] = np.maximum(x_scale[1], _LEAST_SIZE * old.x_scale[1])
    states = scaled(physical, x_scale)
    state_map = _regression(run.rows.x[firsts], states[firsts])
    dynamics = replace(old, x_scale=x_scale, state_map=state_map)
    return run.fit._replace(dynamics=with_loose_states(dynamics, states))


def for_filtering(run: FreeRun) -> Fit:
    """The fit, able to start anywhere in the trained region, and to take up a disturbance."""
    states, regressors = states_of(run), run.rows.x
    dynamics = replace(run.fit.dynamics, state_map=_regression(regressors, states))
    some, simulator = thinned(len(states), ANCHORS), dynamics.simulator(run.fit.weights)
    guesses, inputs = simulator.points(regressors[some])
    missed = _CAUTION * np.mean((guesses - states[some]) ** 2, axis=0)
    doubt = (missed + _LEAST_DOUBT) * dynamics.doubt / LOOSE
    local = simulator.linearise(states[some], inputs)
    gains = np.median(analysis.steady_gains(local, np.eye(dynamics.n_x)), axis=0)
    dynamics = replace(dynamics, doubt=doubt, entry=_entry(dynamics.entry, gains))
    return run.fit._replace(dynamics=dynamics, cov=_with_states_held(run))


def _entry(shortest: Array, gains: Array) -> Array:
    """How a load moves the states, given the shortest such move, and the steady `gains` by each.

    A push on a measured position hardly shifts where a spring settles. So the load also pushes the
    hidden states, in proportion to their lasting effect, and at most as far as the measured ones.
    """
    hidden = gains.T - shortest @ np.linalg.pinv(shortest) @ gains.T
    length = np.linalg.norm(shortest, axis=0)
    direct = np.sum(gains.T * shortest, axis=0)
    greater = np.maximum(np.abs(direct), length * np.linalg.norm(hidden, axis=0)) + _LEAST_GAIN
    return np.ascontiguousarray(shortest + hidden * np.copysign(length**2 / greater, direct))
