"""A first-order model with dead time from a short record, and the AMIGO rules that tune for it."""

from math import exp, floor
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq, minimize

from gp_agents.baselines.filtered_pid import Gains
from gp_envs.checks import Array
from gp_envs.jit import compiled

_LAGS = np.geomspace(0.3, 1000, 12)  # samples: from none that shows to an integrator
_DELAYS_TRIED = 30
_HOLD_DELAY = 0.5  # samples that holding the input adds to the dead time
_FILTER_SHARE = 0.1  # of the dead time: a filter this short costs no performance
_LONGEST_FILTER = 100.0  # samples
_INPUT_NOISE = 0.025  # half-ranges, RMS: as much jitter as a valve is asked to bear
# AMIGO lowers the set-point weight on lag-dominant plants to spare overshoot, but that costs IAE.
_WEIGHT = 1.0
_ONSETS_TRIED = 12
_FIT_TOLERANCE = 0.02  # in samples of dead time, and as a share of the lag
_LOAD_EVIDENCE = 0.4  # a load is believed if it leaves less than this share of the squared misfit


class FirstOrder(NamedTuple):
    """gain exp(-delay s) / (1 + lag s), with time in samples."""

    gain: float
    lag: float
    delay: float


def amigo(model: FirstOrder) -> tuple[float, float, float]:
    """Åström & Hägglund's (2004) gain, integral time and derivative time."""
    gain, lag, delay = model
    proportional = (0.2 + 0.45 * lag / delay) / gain
    integral_time = delay * (0.4 * delay + 0.8 * lag) / (delay + 0.1 * lag)
    derivative_time = 0.5 * delay * lag / (0.3 * delay + lag)
    return proportional, integral_time, derivative_time


def tuned_gains(model: FirstOrder, noise: float) -> Gains:
    """AMIGO, with the shortest filter that keeps the sensor's `noise` out of the input.

    The filter and the hold count as dead time, so a noisy loop is detuned and stays robust.
    """

    def with_filter(time_constant: float) -> Gains:
        delay = model.delay + _HOLD_DELAY + time_constant
        kp, integral_time, derivative_time = amigo(model._replace(delay=delay))
        return Gains(kp, kp / integral_time, kp * derivative_time, time_constant, _WEIGHT)

    def surplus(time_constant: float) -> float:
        return noise * _noise_gain(with_filter(time_constant)) - _INPUT_NOISE

    shortest = _FILTER_SHARE * model.delay
    if surplus(shortest) <= 0:
        return with_filter(shortest)
    if surplus(_LONGEST_FILTER) >= 0:
        return with_filter(_LONGEST_FILTER)
    return with_filter(brentq(surplus, shortest, _LONGEST_FILTER))


def _noise_gain(gains: Gains) -> float:
    """RMS, of the P and D parts, whose impulse response is geometric from its second term."""
    share = 1 / (1 + gains.filter)
    first = share * (gains.kp + gains.kd)
    second = (1 - share) * first - share * gains.kd
    return float(np.sqrt(first**2 + second**2 / (1 - (1 - share) ** 2)))


@compiled
def _regressors(u: Array, lag: float, delay: float, onset: int) -> Array:
    """Columns: the response to `u`, a level, a decay from the start, and the response to a load."""
    pole = exp(-1 / lag)
    whole = floor(delay)
    newer = 1 - exp((delay - whole - 1) / lag)
    older = 1 - pole - newer
    columns = np.zeros((len(u), 4))
    columns[:, 1] = 1.0
    columns[0, 2] = 1.0
    for k in range(1, len(u)):
        push = newer * u[max(k - 1 - whole, 0)] + older * u[max(k - 2 - whole, 0)]
        columns[k, 0] = pole * columns[k - 1, 0] + push
        columns[k, 2] = pole * columns[k - 1, 2]
        columns[k, 3] = pole * columns[k - 1, 3] + (1 - pole) * (k > onset)
    return columns


def fit_first_order(u: Array, y: Array) -> FirstOrder:
    """Least output error, from any start. u[k] follows y[k], and the record opens with u steady.

    A load that arrives during the record would bias the model, so one step of load is allowed for.
    """
    moves = u - u[0]
    longest_delay = (len(u) - np.argmax(moves != 0)) / 2

    def solved(point: Array, onset: int) -> tuple[float, float]:
        """The squared misfit and the gain, for the logarithm of a lag and a delay."""
        columns = _regressors(moves, exp(point[0]), point[1], onset)
        weights = np.linalg.lstsq(columns, y)[0]
        return float(np.sum((columns @ weights - y) ** 2)), float(weights[0])

    def misfit(point: Array, onset: int) -> float:
        return solved(point, onset)[0]

    def refined(start: Array, onset: int) -> Any:
        options = {"xatol": _FIT_TOLERANCE, "initial_simplex": start + np.eye(3, 2)}
        bounds = [np.log(_LAGS[[0, -1]]), (0, longest_delay)]
        found = minimize(misfit, start, (onset,), "Nelder-Mead", bounds=bounds, options=options)
        found.model = FirstOrder(solved(found.x, onset)[1], exp(found.x[0]), float(found.x[1]))
        return found

    never = len(u)
    delays = longest_delay * np.linspace(0, 1, _DELAYS_TRIED) ** 2
    grid = [np.array([np.log(lag), delay]) for lag in _LAGS for delay in delays]
    unloaded = refined(min(grid, key=lambda point: misfit(point, never)), never)
    onsets = np.linspace(never / 3, never, _ONSETS_TRIED, endpoint=False).astype(int)
    loaded = min((refined(unloaded.x, onset) for onset in onsets), key=lambda found: found.fun)
    return loaded.model if loaded.fun < _LOAD_EVIDENCE * unloaded.fun else unloaded.model
