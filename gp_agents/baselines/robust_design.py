"""The PID gains of least IAE on a known plant and task, within limits on robustness and noise.

Differential evolution searches all five settings. A candidate is first checked in the frequency
domain, which is quick, and only one that passes is run through the task.
"""

from math import pi, sqrt
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import differential_evolution

from gp_agents.baselines.filtered_pid import Gains, feedback_response, pid_step, resting_integral
from gp_envs.checks import Array
from gp_envs.jit import compiled, inner
from gp_envs.plants.linear import flow
from gp_envs.plants.transfer import Sampled

MAX_SENSITIVITY = 1.6  # for both Ms and Mt
MAX_NOISE_GAIN = 5.0  # RMS, from white sensor noise to the input, in half-ranges

# Radians a sample. The even part follows the turns of a long dead time, the other a slow loop.
_FREQUENCIES = np.concatenate([np.geomspace(1e-4, 0.2, 160)[:-1], np.linspace(0.2, pi, 300)])
# The settings are searched as log10 of kp / Ku, of ki / (Ku w) and of kd w / Ku, where Ku and w are
# the ultimate gain and frequency; log10 of the filter's time constant; and the set-point weight.
# The IAE has up to three valleys, and one search would settle in whichever it met first.
_BOXES = (
    [(-3, 0.3), (-2.3, 0), (-3, 0.7), (-2, 1), (0, 1)],  # the usual PID
    [(-3, 0.3), (-5, -2.3), (-3, 0.7), (-2, 1), (0, 1)],  # little integral action
    [(-2, 0.7), (-5, 0), (-3, 1.5), (1, 2), (0, 1)],  # a slow filter, which the set-point bypasses
)
_POPULATION = 10  # for each setting
_AGREEMENT = 1e-3  # the search ends when the population's IAEs are this close
_MOST_GENERATIONS = 300
_REFUSED = 1e9  # above any IAE, so a candidate within the limits beats all that are not
_UNSTABLE = 1e3  # an excess above that of any loop that is worth mending


class Trial(NamedTuple):
    """One episode on one loop, in half-ranges. Each signal has an entry a sample.

    Attributes:
        path: From the valve's flow to the output.
        bend: The curvature of the valve.
        shift: Added to the input to give the valve's opening: the load, less the input at rest.
        gain: Multiplies the flow.
        unforced: y[0] to y[N] under no flow, which holds the start and other disturbances.
        first_input: What the plant was running on, and what the controller takes that to be.
        input_delay: Samples that an input waits before the load is added.
    """

    path: Sampled
    bend: float
    shift: Array
    gain: Array
    unforced: Array
    reference: Array
    noise: Array
    first_input: tuple[float, float]
    input_delay: int


@compiled
def simulated_iae(gains: Gains, trial: Trial) -> float:
    """The sum of |r - y| over the episode, with y free of noise."""
    a, b, b_older, c, delay = trial.path
    steps = len(trial.reference)
    inputs = np.full(steps + trial.input_delay, trial.first_input[0])
    flows = np.zeros(steps + delay + 1)
    states = np.zeros((steps + 1, len(c)))
    y = trial.unforced[0]
    filtered = y + trial.noise[0]
    integral = resting_integral(gains, filtered, trial.first_input[1])
    total = 0.0
    for k in range(steps):
        r = trial.reference[k]
        u, filtered, integral = pid_step(gains, filtered, integral, y + trial.noise[k], r)
        inputs[k + trial.input_delay] = u
        flows[k + delay + 1] = trial.gain[k] * flow(inputs[k] + trial.shift[k], trial.bend)
        y = trial.unforced[k + 1]
        for i in range(len(c)):
            state = b[i] * flows[k + 1] + b_older[i] * flows[k]
            for j in range(len(c)):
                state += a[i, j] * states[k, j]
            states[k + 1, i] = state
            y += c[i] * state
        total += abs(r - y)
    return total


@inner
def _squared(value: complex) -> float:
    return value.real**2 + value.imag**2


@inner
def _excess(gains: Gains, response: Array, backward: Array) -> float:
    """The greatest of Ms, Mt and the noise gain, each over its limit; huge if unstable.

    The plant has no unstable pole, so the loop is stable if its Nyquist curve, which starts below
    the real axis, crosses that axis left of -1 as often downwards as upwards.
    """
    peak = 0.0
    noise_power = 0.0
    crossings = 0
    was_above = False
    previous_noise = 0.0
    loop = 0j
    for i in range(len(response)):
        controller = feedback_response(gains, backward[i])
        loop = controller * response[i]
        sensitivity = 1 / _squared(1 + loop)
        peak = max(peak, sensitivity * max(1.0, _squared(loop)))
        noise = _squared(controller) * sensitivity
        if i:
            noise_power += (noise + previous_noise) / 2 * (_FREQUENCIES[i] - _FREQUENCIES[i - 1])
        previous_noise = noise
        above = loop.imag > 0
        if above != was_above and loop.real < -1:
            crossings += 1 if above else -1
        was_above = above
    excess = max(sqrt(peak) / MAX_SENSITIVITY, sqrt(noise_power / pi) / MAX_NOISE_GAIN)
    return excess + _UNSTABLE if crossings or loop.real < -1 else excess


@compiled
def _gains_at(point: Array, units: Array) -> Gains:
    kp = units[0] * 10 ** point[0]
    ki = units[1] * 10 ** point[1]
    kd = units[2] * 10 ** point[2]
    return Gains(kp, ki, kd, 10 ** point[3], point[4])


@compiled
def _costs(points: Array, units: Array, responses: Array, backward: Array, trial: Trial) -> Array:
    costs = np.empty(len(points))
    for index, point in enumerate(points):
        gains = _gains_at(point, units)
        excess = 0.0
        for response in responses:
            excess = max(excess, _excess(gains, response, backward))
        costs[index] = simulated_iae(gains, trial) if excess <= 1 else _REFUSED * excess
    return costs


def _search_units(response: Array) -> Array:
    """Ku, Ku w and Ku / w, with the sign of the plant's gain."""
    # At the lowest frequency a plant's phase is near 0 or, with an integrator, -90 degrees.
    sign = np.sign(response[0].real - response[0].imag)
    lagging = np.unwrap(np.angle(sign * response)) <= -pi
    ultimate = np.argmax(lagging) if lagging.any() else -1
    return sign / abs(response[ultimate]) * _FREQUENCIES[ultimate] ** np.array([0, 1, -1])


def best_gains(trial: Trial, operating_gains: Array) -> Gains:
    """The limits hold for `trial.path` times the least and the greatest of `operating_gains`."""
    extremes = np.unique([operating_gains.min(), operating_gains.max()])
    if extremes[0] * extremes[-1] <= 0:
        raise ValueError("no PID is robust on a plant whose gain reaches zero during the task")
    backward = np.exp(-1j * _FREQUENCIES)
    response = trial.path.frequency_response(_FREQUENCIES) * backward**trial.input_delay
    responses = np.outer(extremes, response)
    units = _search_units(responses[np.argmax(np.abs(extremes))])

    def search(box: Any) -> Any:
        return differential_evolution(
            lambda points: _costs(points.T.copy(), units, responses, backward, trial),
            box,
            popsize=_POPULATION,
            tol=_AGREEMENT,
            maxiter=_MOST_GENERATIONS,
            recombination=0.9,  # the settings trade against one another, so they move together
            seed=0,
            polish=False,
            vectorized=True,
            updating="deferred",
        )

    best = min(map(search, _BOXES), key=lambda found: found.fun)
    if best.fun >= _REFUSED:
        raise ValueError("found no PID that meets the limits on robustness and noise")
    return _gains_at(best.x, units)
