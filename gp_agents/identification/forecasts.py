"""A model's forecasts over a log, and their average over its members. Units are physical."""

from typing import Protocol

import numpy as np

from gp_agents.arrays import Records
from gp_agents.dynamics.interface import Dynamics
from gp_agents.dynamics.sensor import without_drift
from gp_agents.estimation.filter import Filter
from gp_agents.identification.fitting import LONGEST_RUN
from gp_agents.identification.rows import Rows, regressors_of
from gp_agents.scale import scaled, unscaled
from gp_envs.checks import Array

Forecast = tuple[Array, Array]  # means and variances, with a row a sample
_LASTING = 1000.0  # samples of its drift, by which a lasting load is doubted at the start
_STRAY = 3.0  # usual distances from the median member: none is believed further out


class Member(Protocol):
    """What is needed here of a `Model`."""

    dynamics: Dynamics
    weights: Array
    cov: Array
    sensors: Records
    u_scale: Array
    y_scale: Array
    start_sensors: Records


def _filter(model: Member, cov: Array | None, sensors: Records) -> Filter:
    return Filter(model.dynamics, model.weights, cov, sensors, (model.u_scale, model.y_scale))


def free_run(model: Member, u: Array, y_start: Array, with_variance: bool) -> Forecast:
    """Of one member. The variance is what doubt about its weights adds after `y_start`."""
    y = np.pad(scaled(y_start, model.y_scale), ((0, len(u) - len(y_start)), (0, 0)))
    known, given, variance = (
        min(model.dynamics.lags.y_lags, len(y_start)),
        len(y_start),
        np.zeros_like(y),
    )
    if known == len(y):
        return y_start, variance
    sensors = without_drift(model.sensors) if model.start_sensors is None else model.start_sensors
    kalman = _filter(model, None, sensors)
    x = regressors_of(scaled(u, model.u_scale), y, np.arange(known, len(y)), model.dynamics.lags)
    inputs = model.dynamics.lags.split(x, model.dynamics.n_y)[1][:, 0].copy()
    kalman.start(x[0])
    loads = len(kalman.state) + np.arange(model.dynamics.n_y)
    kalman.cov[loads, loads] = _LASTING * sensors["drift"]
    y[known:given] = kalman.run(inputs[: given - known], y[known:given].copy())["mean"]

    simulator, state = kalman.simulator, kalman.state
    for first in range(given, len(y), LONGEST_RUN):
        some, rows = inputs[first - known :][:LONGEST_RUN], slice(first, first + LONGEST_RUN)
        if with_variance:
            slopes = simulator.by_weights(state.copy(), some)[1][:, :, : len(model.weights)]
            with np.errstate(all="ignore"):
                variance[rows] = np.abs(np.sum((slopes @ model.cov) * slopes, axis=2))
        y[rows] = simulator.outputs(state, kalman.load, some, len(some))
    y = np.clip(y, kalman.sensors["floor"], kalman.sensors["ceiling"])
    return unscaled(y, model.y_scale), model.y_scale[1] ** 2 * np.nan_to_num(variance, nan=np.inf)


def one_step(model: Member, u: Array, y: Array) -> Forecast:
    """Of one member, with NaN where too few rows go before."""
    rows = Rows.of(scaled(u, model.u_scale), scaled(y, model.y_scale), model.dynamics.lags)
    kalman, (mean, variance) = (
        _filter(model, model.cov, model.sensors),
        np.full((2, *y.shape), np.nan),
    )
    for stretch in rows.stretches():
        expected, index = (
            kalman.run_from_rest(rows.x[stretch], rows.y[stretch]),
            rows.index[stretch],
        )
        mean[index] = unscaled(expected["mean"], model.y_scale)
        variance[index] = model.y_scale[1] ** 2 * expected["variance"]
    return mean, variance


def averaged(forecasts: list[Forecast], shares: list[float], usual_error: Array) -> Forecast:
    """The mixture's mean and variance. One member that strays cannot take it along.

    Where the members are split evenly, the first decides which of them strays.
    """
    if len(forecasts) == 1:
        return forecasts[0]
    means, variances = map(np.array, zip(*forecasts, strict=True))
    votes = means if len(means) % 2 else np.concatenate([means, means[:1]])
    middle = np.median(votes, axis=0)
    reach = _STRAY * np.maximum(np.median(np.abs(votes - middle), axis=0), usual_error)
    means = np.clip(means, middle - reach, middle + reach)
    mean = np.average(means, axis=0, weights=shares)
    return mean, np.median(variances, axis=0) + np.average((means - mean) ** 2, 0, shares)
