"""What a grey box must know of its states, learnt from those of a fitted run: how large they
are, how to guess the hidden ones from logged values, and how a disturbance moves them.
"""

from copy import copy
from dataclasses import replace

import numpy as np

from gp_agents.dynamics import analysis
from gp_agents.dynamics.ode import OdeDynamics
from gp_agents.dynamics.simulation import Linearisation
from gp_agents.identification.fitting import Fit, FreeRun
from gp_agents.identification.model import ANCHORS
from gp_agents.identification.rows import thinned
from gp_agents.scale import scaled, unscaled
from gp_envs.checks import Array
from gp_envs.spec import middle_and_half_width

_LOOSE = 3.0**2  # the variance of a hidden first state that is to be fitted: no real constraint
_LEAST_SIZE = 1e-3  # of the size it had, for a state that hardly moves
_RIDGE = 1e-3  # keeps a guess from leaning on a small difference between regressors
_CAUTION, _LEAST_DOUBT = 2.0**2, 0.03**2  # a guess does worse on new runs than on the fitted one
_LEAST_GAIN = 1e-12  # for an output that no state moves
_NUDGE = 0.03  # deviations of the weights, within which the states respond linearly


def points_of(run: FreeRun) -> tuple[Array, Array]:
    """The state and the acting input in each row."""
    return run.model_states(), run.inputs[:, : run.data.n_u].copy()


def linearised(run: FreeRun) -> Linearisation:
    """The plant's model, in each row."""
    return run.model.dynamics.simulator(run.model.weights).linearise(*points_of(run))


def _with_states_held(run: FreeRun) -> Array:
    """The weights' covariance, if the hidden states are to keep their meaning.

    A change of weights that only rescales a hidden state leaves the outputs alone, so the log
    allows it. A filter would take it for great noise. So the states count as measured too, on the
    scale of the outputs' errors, in one typical row.
    """
    variances, directions = np.linalg.eigh(run.model.cov)
    root, states, nudged = directions * np.sqrt(np.abs(variances)), run.model_states(), copy(run)
    some, moves = thinned(len(states), ANCHORS), []
    for step in np.pad(root, ((0, len(run.fit.weights) - len(root)), (0, 0))).T:
        nudged.fit = run.fit._replace(weights=run.fit.weights + _NUDGE * step)
        moves.append((nudged.model_states() - states)[some].ravel() / _NUDGE)
    precision = np.inner(moves, moves) / (len(some) * run.power().sum())
    cov = root @ np.linalg.solve(np.eye(len(root)) + precision, root.T)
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
    return replace(dynamics, entry=entry, doubt=_LOOSE * hidden + _LEAST_GAIN)


def rescaled(run: FreeRun) -> Fit:
    """The plant's fit, which has no GP, with states that span -1 to 1, start as the run's did,
    and take up a load."""
    old, firsts = run.model.dynamics, [stretch.start for stretch in run.stretches]
    states, inputs = points_of(run)
    physical = unscaled(states, old.x_scale)
    x_scale = middle_and_half_width(physical.min(axis=0), physical.max(axis=0))
    x_scale[1] = np.maximum(x_scale[1], _LEAST_SIZE * old.x_scale[1])
    states, some = scaled(physical, x_scale), thinned(len(states), ANCHORS)
    state_map = _regression(run.rows.x[firsts], states[firsts])
    dynamics = with_loose_states(replace(old, x_scale=x_scale, state_map=state_map), states)
    local = dynamics.simulator(run.model.weights).linearise(states[some], inputs[some])
    gains = np.median(analysis.steady_gains(local, np.eye(dynamics.n_x)), axis=0)
    return run.model._replace(dynamics=replace(dynamics, entry=_entry(dynamics.entry, gains)))


def for_filtering(run: FreeRun) -> Fit:
    """The plant's fit, able to start anywhere in the trained region."""
    fit, states, regressors = run.model, run.model_states(), run.rows.x
    dynamics = replace(fit.dynamics, state_map=_regression(regressors, states))
    some = thinned(len(states), ANCHORS)
    guesses = dynamics.simulator(fit.weights).points(regressors[some])[0]
    missed = _CAUTION * np.mean((guesses - states[some]) ** 2, axis=0)
    dynamics = replace(dynamics, doubt=(missed + _LEAST_DOUBT) * dynamics.doubt / _LOOSE)
    return fit._replace(dynamics=dynamics, cov=_with_states_held(run))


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
