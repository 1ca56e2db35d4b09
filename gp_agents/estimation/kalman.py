"""The extended Kalman filter, for any kind of model.

Its belief is a Gaussian over z = [state, loads, weights]; a filter that does not learn leaves the
weights out, and counts their uncertainty as noise. With F = [by_state, entry, by_weights]:

    predict:  state <- f(state, u, weights) + entry loads
              the state's rows and columns of P <- F P, and F P F' + entry Q entry' where they meet
    correct:  condition on each output in turn, through its derivative by the state

The loads drift, so a constant disturbance leaves no lasting error.
"""

from math import isnan

from gp_agents.arrays import Records, add_rows, clear, clipped, copy, dot, multiply
from gp_agents.bundle import Bundle
from gp_agents.dynamics import sensor as sensing
from gp_agents.dynamics.interface import EVERYTHING, SLOPES
from gp_agents.dynamics.simulation import System, advance, latent_variance, read
from gp_agents.gp import change, kalman
from gp_envs.checks import Array
from gp_envs.jit import in_place, inner
from gp_envs.spec import DIVERGED

_ROUNDING = 1e-9  # of an output's variance: keeps a correction from taking it below zero


class Belief(Bundle):
    system: System
    sensors: Records
    mean: Array
    cov: Array
    fixed_cov: Array  # of loads and weights, if the weights are uncertain but not in z; else empty
    doubt_as_drift: Array  # for each output, the share of their variance that its load drifts by
    y: Array  # the outputs in the mean state
    y_by_state: Array
    rows: Array  # room for F P
    columns: Array  # for its transpose
    corner: Array  # for F P F'
    room: Array  # for two vectors as long as z would be with the weights


@inner
def _times_f(belief: Belief, matrix: Array, out: Array) -> None:
    step, (n_x, n_y) = belief.system.out, belief.system.entry.shape
    multiply(step.by_state, matrix, out)
    for i in range(n_x):
        add_rows(belief.system.entry[i], matrix[n_x:], out[i])
        if len(matrix) > n_x + n_y:
            add_rows(step.by_weights[i], matrix[n_x + n_y :], out[i])


@inner
def _predict(belief: Belief, u: Array) -> None:
    system, mean, cov, entry = belief.system, belief.mean, belief.cov, belief.system.entry
    n_x, n_y = entry.shape
    learns, doubts = len(mean) > n_x + n_y, len(belief.fixed_cov) > 0
    advance(system, mean[:n_x], u, mean[n_x:], EVERYTHING if learns or doubts else SLOPES)
    read(system, mean[:n_x], SLOPES, belief.y, belief.y_by_state)

    _times_f(belief, cov, belief.rows)
    for i in range(n_x):
        for k in range(len(cov)):
            cov[i, k] = cov[k, i] = belief.columns[k, i] = belief.rows[i, k]
    _times_f(belief, belief.columns, belief.corner)
    for i in range(n_x):
        for k in range(i):
            cov[i, k] = cov[k, i] = belief.corner[i, k]
        cov[i, i] = clipped(belief.corner[i, i], 0.0, DIVERGED * DIVERGED)

    for j in range(n_y):
        noise, drift = belief.sensors[j].process, belief.sensors[j].drift
        if learns:
            noise += system.out.unexplained[j] * system.y_scale[1, j] * system.y_scale[1, j]
        elif doubts:
            latent = latent_variance(system, belief.y_by_state[j], belief.fixed_cov, belief.room)
            # The sensor's own drift keeps pace with the noise, so only doubt beyond that counts.
            drift += belief.doubt_as_drift[j] * max(latent - noise - belief.sensors[j].noise, 0.0)
            noise += latent
        for i in range(n_x):
            for k in range(n_x):
                cov[i, k] += entry[i, j] * entry[k, j] * noise
        cov[n_x + j, n_x + j] += drift


@inner
def _output_variance(belief: Belief, j: int) -> float:
    """Without the sensor's noise. The output's covariance with z is left in `room[0]`."""
    cross = belief.room[0][: len(belief.mean)]
    clear(cross)
    add_rows(belief.y_by_state[j], belief.cov, cross)
    return max(dot(belief.y_by_state[j], cross), 0.0)


@inner
def _correct(belief: Belief, readings: Array) -> None:
    n_x, n_y = belief.system.entry.shape
    for j in range(n_y):
        sensor, reading = belief.sensors[j], readings[j]
        sensing.disprove_limits(sensor, reading)
        if not (isnan(reading) or sensing.pinned(sensor, reading, belief.y[j])):
            variance = _output_variance(belief, j) * (1 + _ROUNDING) + sensor.noise
            cross = belief.room[0][: len(belief.mean)]
            kalman.correct(belief.mean, belief.cov, cross, reading - belief.y[j], variance)
            read(belief.system, belief.mean[:n_x], SLOPES, belief.y, belief.y_by_state)


@in_place
def run(belief: Belief, inputs: Array, readings: Array, expected: Records) -> None:
    """Step through the inputs, and write what is expected of the sensors after each.

    While there are rows of `readings`, each corrects its step. NaN is a missing reading.
    """
    for k in range(len(inputs)):
        _predict(belief, inputs[k])
        for j in range(len(belief.y)):
            sensor = belief.sensors[j]
            expected[k, j].mean = clipped(belief.y[j], sensor.floor, sensor.ceiling)
            expected[k, j].variance = _output_variance(belief, j) + sensor.noise
        if k < len(readings):
            _correct(belief, readings[k])


@in_place
def correct_live(belief: Belief, readings: Array, expected: Records, surprise: Array) -> bool:
    """Correct the last step of a running loop. True if it seems that a load has jumped."""
    entry, jump, jumped = belief.system.entry, belief.room[0], False
    n_x, n_y = entry.shape
    for j in range(n_y):
        error = readings[j] - expected[j].mean
        if not isnan(error):
            surprise[j] = change.surprise_after(surprise[j], error * error / expected[j].variance)
        if surprise[j] > change.ALARM:  # allow for a jump of this error's size, one sample ago
            surprise[j], jumped = 0.0, True
            clear(jump)
            copy(entry[:, j], jump)
            jump[n_x + j] = 1.0
            for i in range(n_x + n_y):
                for k in range(n_x + n_y):
                    belief.cov[i, k] += jump[i] * jump[k] * (error * error)
    _correct(belief, readings)
    if len(belief.mean) > n_x + n_y:
        belief.system.equations.load(belief.mean[n_x + n_y :])
    return jumped
