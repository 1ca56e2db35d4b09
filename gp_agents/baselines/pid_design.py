"""The PID law, and first gains for it from a loop closed around a linear model."""

import numpy as np
from scipy.optimize import least_squares

from gp_agents.arrays import Records, clipped, record_type
from gp_agents.bundle import Bundle
from gp_agents.dynamics import analysis
from gp_agents.dynamics.interface import STATE
from gp_agents.dynamics.simulation import Simulator, System, advance, read
from gp_agents.identification.model import Model
from gp_envs.checks import Array
from gp_envs.jit import in_place, inner
from gp_envs.references import RandomSteps

MEMORY = record_type("y", "y_before", "r")  # of each tracked output, from the previous samples
_SAMPLES, _HOLDS = 600, (10, 60)  # of the simulated task: a few tens of steps
# In the log's deviations. Steps on the outputs stand for what a linear model misses, and call for
# integral action; only part of the model's one-step error is noise.
_STEP_SIZE, _UPSET_SIZE, _NOISE_SHARE = 0.5, 0.125, 0.25
_FIRST_INTEGRAL_GAINS = (0.0, 0.02, 0.3)  # times the inverse of the plant's: none, slow and quick
_EVALUATIONS = 60  # the gains are refined on the plant anyway
_RUN_AWAY = 100.0  # half-ranges; keeps the errors of an unstable trial comparable


@inner
def law(gains: Array, memory: Records, y: Array, r: Array, u: Array, out: Array) -> None:
    """Velocity form: the input moves on from the one applied, so nothing can wind up."""
    kp, ki, kd, kr = gains[0], gains[1], gains[2], gains[3]
    for i in range(len(u)):
        out[i] = u[i]
        for j in range(len(y)):
            last = memory[j]
            out[i] += (
                kp[i, j] * (last.y - y[j])
                + ki[i, j] * (last.r - y[j])
                + kd[i, j] * (2 * last.y - y[j] - last.y_before)
                + kr[i, j] * (r[j] - last.r)
            )
        out[i] = clipped(out[i], -1.0, 1.0)


@inner
def remember(memory: Records, y: Array, r: Array) -> None:
    for j in range(len(y)):
        memory[j].y_before, memory[j].y, memory[j].r = memory[j].y, y[j], r[j]


class _Trial(Bundle):
    """A simulated task, in deviations from a state of rest."""

    system: System
    load: Array
    tracked: Array
    reference: Array
    noise: Array


@in_place
def _close_loop(
    trial: _Trial, gains: Array, memory: Records, x: Array, inputs: Array, y: Array, seen: Array
) -> None:
    """Write the tracked outputs. `inputs` starts with rows of rest: one, and the delay's."""
    first = len(inputs) - len(trial.reference)
    for k in range(len(trial.reference)):
        law(gains, memory, seen[k], trial.reference[k], inputs[first + k - 1], inputs[first + k])
        remember(memory, seen[k], trial.reference[k])
        advance(trial.system, x, inputs[k + 1], trial.load, STATE)
        read(trial.system, x, STATE, y, trial.system.out.y_by_state)
        for j in range(len(trial.tracked)):
            seen[k + 1, j] = clipped(y[trial.tracked[j]], -_RUN_AWAY, _RUN_AWAY) + trial.noise[k, j]


def designed_gains(
    model: Model, tracked: list[int], spread: Array, rng: np.random.Generator
) -> Array:
    """For a linear model of scaled signals, whose tracked outputs varied by `spread` in its log."""
    centred = (
        np.array([scale[0], np.ones(scale.shape[1])]) for scale in (model.u_scale, model.y_scale)
    )
    simulator = Simulator(model.dynamics, model.weights, *centred)
    rest, inputs = simulator.points(np.zeros((1, model.anchors.shape[1])))
    local = simulator.linearise(rest, inputs)
    reference, upsets = (
        RandomSteps(-size * spread, size * spread, _SAMPLES, hold=_HOLDS).sample(rng)
        for size in (_STEP_SIZE, _UPSET_SIZE)
    )
    noise = _NOISE_SHARE * model.noise_std[tracked] * rng.standard_normal(reference.shape)
    trial = _Trial(simulator.system, -local.y[0], np.array(tracked), reference, upsets + noise)
    shape = 4, model.n_u, len(tracked)

    def errors(gains: Array) -> Array:
        u = np.zeros((1 + model.delay + _SAMPLES, model.n_u))
        seen = np.zeros((1 + _SAMPLES, len(tracked)))
        memory, y = np.zeros(len(tracked), MEMORY), np.zeros(model.n_y)
        _close_loop(trial, gains.reshape(shape), memory, rest[0].copy(), u, y, seen)
        return (seen[1:] - reference).ravel()

    starts = np.zeros((len(_FIRST_INTEGRAL_GAINS), *shape))
    steady_gain = analysis.steady_gains(local, local.by_input)[0, tracked]
    starts[:, 1] = np.multiply.outer(_FIRST_INTEGRAL_GAINS, np.linalg.pinv(steady_gain))
    found = [
        least_squares(errors, start.ravel(), loss="soft_l1", max_nfev=_EVALUATIONS)
        for start in starts
    ]
    return min(found, key=lambda fit: fit.cost).x.reshape(shape)
