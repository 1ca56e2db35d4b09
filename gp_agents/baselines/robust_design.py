"""The PID gains of least IAE on a known plant and task, within limits on robustness and noise.

Differential evolution searches all five settings. A candidate is first checked in the frequency
domain, which is quick, and only one that passes is run through the task.
"""

from collections.abc import Sequence
from math import pi, sqrt
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import differential_evolution

from gp_agents.baselines.coprime import Factors, factors, predictor_gain
from gp_agents.baselines.filtered_pid import Gains, feedback_response, pid_step, resting_integral
from gp_envs.checks import Array
from gp_envs.jit import compiled, inner
from gp_envs.plants.linear import flow
from gp_envs.plants.transfer import Sampled

MAX_SENSITIVITY = 1.6  # for both Ms and Mt
MAX_NOISE_GAIN = 5.0  # RMS, from white sensor noise to the input, in half-ranges

# Radians a sample. The even part follows the turns of a long dead time, the other a slow loop.
FREQUENCIES = np.concatenate([np.geomspace(1e-4, 0.2, 160)[:-1], np.linspace(0.2, pi, 300)])
_BACKWARD = np.exp(-1j * FREQUENCIES)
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
UNSTABLE = 1e3  # an excess above that of any loop that is worth mending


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


class Demands(NamedTuple):
    """Plants at `FREQUENCIES` that must all be stable in the loop, and the limits on each."""

    plants: Factors
    sensitivity: Array  # for both Ms and Mt
    noise_gain: Array


@compiled
def simulated(gains: Gains, trial: Trial) -> tuple[Array, Array]:
    """Each input of the episode, and the output that followed it, free of noise."""
    a, b, b_older, c, delay = trial.path
    steps = len(trial.reference)
    inputs = np.full(steps + trial.input_delay, trial.first_input[0])
    flows = np.zeros(steps + delay + 1)
    states = np.zeros((steps + 1, len(c)))
    y = trial.unforced[0]
    filtered = y + trial.noise[0]
    integral = resting_integral(gains, filtered, trial.first_input[1])
    outputs = np.empty(steps)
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
        outputs[k] = y
    return inputs[trial.input_delay :], outputs


@compiled
def simulated_iae(gains: Gains, trial: Trial) -> float:
    return np.abs(trial.reference - simulated(gains, trial)[1]).sum()


@inner
def _squared(value: complex) -> float:
    return value.real**2 + value.imag**2


@inner
def _peaks(controller: Any, numerator: Array, denominator: Array) -> tuple[float, float, bool]:
    """The greater of Ms and Mt, the noise gain, and whether the loop is stable.

    The closed loop's poles are the zeros of (M + C N) (1 - 1/z). None is unstable if that curve
    starts on the right and does not go round the origin.
    """
    peak = 0.0
    noise_power = 0.0
    crossings = 0
    previous_noise = 0.0
    previous = 0j
    for i in range(len(controller)):
        fed_back = controller[i] * numerator[i]
        closed = denominator[i] + fed_back
        share = 1 / _squared(closed)
        peak = max(peak, share * max(_squared(denominator[i]), _squared(fed_back)))
        noise = share * _squared(controller[i] * denominator[i])
        curve = closed * (1 - _BACKWARD[i])
        if i == 0 and curve.real <= 0:
            crossings = len(controller)  # more than the rest can undo
        if i:
            noise_power += (noise + previous_noise) / 2 * (FREQUENCIES[i] - FREQUENCIES[i - 1])
            upwards = curve.imag > 0
            clockwise = (previous.conjugate() * curve).imag < 0
            if upwards != (previous.imag > 0) and upwards == clockwise:  # on the origin's left
                crossings += 1 if upwards else -1
        previous_noise = noise
        previous = curve
    return sqrt(peak), sqrt(noise_power / pi), crossings == 0 and previous.real > 0


@compiled
def excess(gains: Gains, demands: Demands) -> float:
    """The greatest of Ms, Mt and the noise gain, each over its limit; huge if unstable."""
    controller = np.empty(len(_BACKWARD), np.complex128)
    for i in range(len(controller)):
        controller[i] = feedback_response(gains, _BACKWARD[i])
    numerators, denominators = demands.plants
    worst = 0.0
    for i in range(len(numerators)):
        peak, noise_gain, stable = _peaks(controller, numerators[i], denominators[i])
        over = max(peak / demands.sensitivity[i], noise_gain / demands.noise_gain[i])
        worst = max(worst, over if stable else over + UNSTABLE)
    return worst


@compiled
def _gains_at(point: Array, units: Array) -> Gains:
    kp = units[0] * 10 ** point[0]
    ki = units[1] * 10 ** point[1]
    kd = units[2] * 10 ** point[2]
    return Gains(kp, ki, kd, 10 ** point[3], point[4])


@compiled
def _costs(points: Array, units: Array, demands: Demands, trial: Trial) -> Array:
    costs = np.empty(len(points))
    for index, point in enumerate(points):
        gains = _gains_at(point, units)
        over = excess(gains, demands)
        costs[index] = simulated_iae(gains, trial) if over <= 1 else _REFUSED * over
    return costs


def ultimate_point(plant: Factors) -> tuple[float, float]:
    """Ku, with the sign that integral action needs, and w: where the plant lags by half a turn.

    For a plant that always lags by about as much, it is where the lag has grown by 45 degrees.
    """
    sign = np.sign(plant.numerator[0].real)
    own_lag = np.unwrap(np.angle(plant.denominator))
    phase = np.unwrap(np.angle(sign * plant.numerator)) - (own_lag - own_lag[-1])
    least_lag = np.argmax(phase)
    lagging = np.flatnonzero(phase[least_lag:] <= min(-pi, phase[least_lag] - pi / 4))
    at = least_lag + lagging[0] if len(lagging) else -1
    return sign * abs(plant.denominator[at] / plant.numerator[at]), FREQUENCIES[at]


def searched(trial: Trial, demands: Demands, units: Array, boxes: Sequence[Any]) -> Gains:
    """The gains of least IAE that meet the demands or, if none do, those of least `excess`.

    `boxes` are laid out as `_BOXES`, and `units` are those of kp, ki and kd in them.
    """

    def search(box: Any) -> Any:
        return differential_evolution(
            lambda points: _costs(points.T.copy(), units, demands, trial),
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

    return _gains_at(min(map(search, boxes), key=lambda found: found.fun).x, units)


def best_gains(trial: Trial, operating_gains: Array) -> Gains:
    """The limits hold for `trial.path` times the least and the greatest of `operating_gains`."""
    extremes = np.unique([operating_gains.min(), operating_gains.max()])
    if extremes[0] * extremes[-1] <= 0:
        raise ValueError("no PID is robust on a plant whose gain reaches zero during the task")
    path = trial.path._replace(delay=trial.path.delay + trial.input_delay)
    numerator, denominator = factors(path, predictor_gain(path), FREQUENCIES)
    each = np.ones(len(extremes))
    plants = Factors(np.outer(extremes, numerator), np.outer(each, denominator))
    demands = Demands(plants, MAX_SENSITIVITY * each, MAX_NOISE_GAIN * each)
    strongest = plants.numerator[np.argmax(np.abs(extremes))]
    gain, frequency = ultimate_point(Factors(strongest, denominator))
    gains = searched(trial, demands, gain * frequency ** np.array([0, 1, -1]), _BOXES)
    if excess(gains, demands) > 1:
        raise ValueError("found no PID that meets the limits on robustness and noise")
    return gains
