"""Splits a model's errors into process noise, sensor noise and drift of the load."""

from itertools import product

import numpy as np

from gp_agents.arrays import Records
from gp_agents.dynamics.sensor import LEAST_NOISE
from gp_agents.estimation.filter import Filter
from gp_agents.identification.dataset import Dataset
from gp_agents.identification.fitting import Fit
from gp_agents.identification.rows import Rows
from gp_envs.checks import Array

BAND, COVERAGE = 1.96, 0.95  # deviations, and the share of the errors that they hold
# The ratios tried, from all noise in the process to all of it in the sensor.
_PROCESS_AND_SENSOR: list[tuple[float, float]] = [(1, 1e-4), (1, 0.3)]
_PROCESS_AND_SENSOR += [(process, 1) for process in (0.3, 0.05, 1e-2, 1e-3, 1e-4, 1e-6)]
_DRIFTS = [0, 1e-7, 1e-5, 1e-3, 0.03, 1]
_DRIFT_PRICE = 4.0  # in twice the log likelihood: a test at 5%


def sensors_for(data: Dataset, shares: tuple[float, float, float], variance: Array) -> Records:
    """The dataset's, with process noise, sensor noise and drift as shares of a variance."""
    sensors = data.sensors.copy()
    sensors["process"], sensors["noise"], sensors["drift"] = np.outer(shares, variance)
    return sensors


def filtered(fit: Fit, data: Dataset, rows: Rows, sensors: Records) -> tuple[Array, Array]:
    """The Kalman filter's one-step errors, and their variances."""
    kalman = Filter(fit.dynamics, fit.weights, None, sensors, data.scales)
    runs = [kalman.run_from_rest(rows.x[stretch], rows.y[stretch]) for stretch in rows.stretches()]
    expected = np.concatenate(runs)
    return rows.y - expected["mean"], expected["variance"]


def estimate_noise(fit: Fit, data: Dataset, rows: Rows, sensor_price: float = 0.0) -> Records:
    """The likeliest ratios on a grid, scaled so that the 95% band holds.

    Those that put most of the noise in the sensor must be likelier by `sensor_price`.
    """
    least, best = np.full(data.n_y, np.inf), sensors_for(data, (1, 1, 1), fit.variance)
    for (process, sensor), drift in product(_PROCESS_AND_SENSOR, _DRIFTS):
        shares = process, sensor, drift
        errors, variances = filtered(fit, data, rows, sensors_for(data, shares, fit.variance))
        scores = errors**2 / variances
        scale = scores.mean(axis=0) + LEAST_NOISE
        misfit = len(scores) * np.log(variances * scale).mean(axis=0) + _DRIFT_PRICE * (drift > 0)
        misfit += sensor_price * (sensor > process)
        scale = np.maximum(scale, np.quantile(scores, COVERAGE, axis=0) / BAND**2)
        better = misfit < least
        least[better] = misfit[better]
        best[better] = sensors_for(data, shares, scale * fit.variance)[better]
    return best
