"""The ways from a `Dataset` to a `Model`."""

import numpy as np
from tqdm.auto import tqdm

from gp_agents.dynamics.interface import Lags
from gp_agents.dynamics.sensor import sensors_with
from gp_agents.gp.families import DEFAULT_KERNEL, KernelChoice
from gp_agents.gp.likelihood import fit_kernel
from gp_agents.gp.regressor import floored
from gp_agents.identification import arx, delays, lagged_models
from gp_agents.identification.assembly import assembled
from gp_agents.identification.dataset import MIN_ROWS, Dataset
from gp_agents.identification.model import Model
from gp_agents.identification.noise import estimate_noise
from gp_agents.identification.search.candidates import likeliest_fit, linear_fit
from gp_agents.identification.search.finishing import chosen_model
from gp_agents.identification.search.order import searched
from gp_agents.threads import one_thread
from gp_envs.checks import whole

MAX_EXACT_ROWS = 2000
# A basis that spans the data this closely gives the exact GP's predictions, at less cost.
_EXACT_SLOTS, _EXACT_NOVELTY = 300, 1e-10
_EXACT_FIRST_NOISE, _EXACT_RESTARTS = 1e-2, 2  # the likelihood often has a second, noisy optimum
_NO_LINEAR_PART = 1e-30  # a prior variance that pins offsets and slopes at zero
_SENSOR_PRICE = 10.0  # in twice the log likelihood: the noise was in the process until now


@one_thread
def best_model(data: Dataset, given: arx.GivenLags, kernel: KernelChoice, progress: bool) -> Model:
    """Lags and kernels belong to lagged models, so a choice of either rules out hidden states."""
    hidden_states = given.y_lags is None and given.u_lags is None and kernel == DEFAULT_KERNEL
    with tqdm(desc="fitting", unit=" models", disable=not progress, leave=False) as bar:
        found = searched(
            data, given, kernel, in_loop=False, hidden_states=hidden_states, tick=bar.update
        )
        return chosen_model(data, found)


@one_thread
def lagged_model(data: Dataset, given: arx.GivenLags, kernel: KernelChoice) -> Model:
    """The best single one, for a controller. Its curves keep the amplitudes that were judged."""
    found = searched(data, given, kernel, in_loop=True, hidden_states=False)
    return chosen_model(data, found, most=1, rounds=1)


@one_thread
def arx_model(data: Dataset, given: arx.GivenLags) -> Model:
    given.least(data)
    rows = data.rows(arx.lags_to_try(data, delays.scan(data, given.delay), given)[-1])
    fit = linear_fit(data, rows)
    return assembled(data, rows, fit, sensors_with(fit.variance), "linear ARX")


@one_thread
def one_step_model(data: Dataset, lags: Lags, kernel: KernelChoice) -> Model:
    """Just the GP of greatest one-step likelihood: quick, and right if noise drives the plant."""
    rows = data.rows(lags)
    fit = likeliest_fit(linear_fit(data, rows), rows, kernel)
    method = f"GP on {fit.dynamics.gp.slots} basis points, fitted on one-step error"
    return assembled(data, rows, fit, estimate_noise(fit, data, rows, _SENSOR_PRICE), method)


@one_thread
def exact_model(data: Dataset, lags: Lags, kernel: KernelChoice) -> Model:
    data.check(lags)
    rows = data.rows(lags)
    whole("the number of rows for an exact GP", len(rows), MIN_ROWS, MAX_EXACT_ROWS)
    linear = lagged_models.linear_model(rows.lags, *data.scales, data.nominal)
    flat = linear.changed(linear_variance=_NO_LINEAR_PART)
    starts = lagged_models.kernels_for(flat, kernel, 1.0, np.ones(data.n_y))
    found = [
        fit_kernel(start, _EXACT_FIRST_NOISE, rows.x, target, restarts=_EXACT_RESTARTS)
        for start, target in zip(starts, rows.unknown.T, strict=True)
    ]
    variance = np.array([floored(noise, fitted.typical_variance) for fitted, noise in found])
    kernels = [fitted for fitted, _ in found]
    model = lagged_models.with_curves(flat, kernels, rows.x, _EXACT_SLOTS, _EXACT_NOVELTY)
    fit = lagged_models.fit_one_step(model, rows, rows.all, variance)
    sensors = data.sensors.copy()
    sensors["process"] = variance
    return assembled(data, rows, fit, sensors, "exact one-step GP")
