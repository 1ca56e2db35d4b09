"""From logged inputs and outputs to a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from gp_agents.dynamics.interface import Dynamics, Lags
from gp_agents.dynamics.nominal import NominalFunction
from gp_agents.dynamics.sensor import sensors_with
from gp_agents.gp.families import DEFAULT_KERNEL, KernelChoice, checked_choice, scaled_kernel
from gp_agents.gp.kernels import Kernel
from gp_agents.gp.likelihood import fit_kernel
from gp_agents.gp.regressor import floored
from gp_agents.identification import arx, lagged_models
from gp_agents.identification.assembly import assembled
from gp_agents.identification.candidates import ITERATIONS, Candidate
from gp_agents.identification.dataset import MIN_ROWS, SELECTION_ROWS, Dataset
from gp_agents.identification.experiment import check_experiment
from gp_agents.identification.fitting import Fit, FreeRun
from gp_agents.identification.model import Model
from gp_agents.identification.noise import estimate_noise
from gp_agents.identification.rows import spread_out
from gp_agents.identification.selection import Selection, most_trials
from gp_agents.threads import one_thread
from gp_envs.checks import whole
from gp_envs.spec import DIVERGED

MAX_EXACT_ROWS = 2000
# A basis that spans the data this closely gives the exact GP's predictions, at less cost.
_EXACT_SLOTS, _EXACT_NOVELTY = 300, 1e-10
_EXACT_FIRST_NOISE, _EXACT_RESTARTS = 1e-2, 2  # the likelihood often has a second, noisy optimum
_NO_LINEAR_PART = 1e-30  # a prior variance that pins offsets and slopes at zero
_SENSOR_PRICE = 10.0  # in twice the log likelihood: the noise was in the process until now
_ROUNDS_FROM_A_GUESS = 5  # the errors' variance falls a long way from that of a user's first guess


@one_thread
def identify(
    u: Any,
    y: Any,
    *,
    y_lags: int | None = None,
    u_lags: int | None = None,
    delay: int | None = None,
    dt: float | None = None,
    kernel: KernelChoice = DEFAULT_KERNEL,
    nominal: NominalFunction | None = None,
    u_names: Sequence[str] | None = None,
    y_names: Sequence[str] | None = None,
    feedback: bool = False,
    progress: bool = False,
) -> Model:
    """Fit a model for free-run accuracy. u[k] acts on y[k+1]; a row with NaN is a gap.

    Lags and delay are chosen unless given. Linear ARX is one of the candidates.

    Args:
        kernel: "squared_exponential", "matern32" or "matern52"; a function from lengths to a
            `gp.Kernel`; or a `gp.Kernel` on the regressors, in physical units.
        nominal: A known model, `nominal(y, u)`, as the prior mean of y[k+1]. It gets the past
            outputs and the acting inputs, each flat and newest first, or a plain number if there is
            one. With it, or with a `gp.Kernel`, lags that are not given are the least: 1 and 0.
        feedback: Let one-step accuracy count most, as suits a closed loop that noise drives.
    """
    data = Dataset(u, y, dt=dt, u_names=u_names, y_names=y_names, nominal=nominal, trusted=feedback)
    if nominal or isinstance(checked_choice(kernel), Kernel):
        y_lags, u_lags = 1 if y_lags is None else y_lags, u_lags or 0
    choices = arx.lags_to_try(data, y_lags, u_lags, delay)
    check_experiment(data)
    data.warn()
    index = data.usable(max(lags.history for lags in choices))
    index = spread_out(index, SELECTION_ROWS // data.n_y)
    shared = {lags: data.rows(lags, index) for lags in choices}
    # A step test tries no kernel, but a wrong one is refused all the same.
    scaled_kernel(kernel, choices[0].of_channels(data.y_scale, data.u_scale), 1.0, 1.0)
    total = most_trials(len(choices)) + 1
    with tqdm(total=total, desc="fitting", disable=not progress, leave=False) as bar:
        best = Selection(data, shared, kernel, feedback, bar.update).winner()
        rows = data.rows(best.model.lags)
        fit = best.fit(data, rows, rows.all).fit
        sensors = estimate_noise(fit, data, shared[rows.lags])
    return assembled(data, rows, fit, sensors, best.describe())


@one_thread
def identify_arx(
    u: Any,
    y: Any,
    *,
    y_lags: int | None = None,
    u_lags: int | None = None,
    delay: int | None = None,
    trusted: bool = False,
) -> Model:
    """The baseline: linear least squares on one-step error, with lags by BIC unless given."""
    data = Dataset(u, y, trusted=trusted)
    data.warn()
    rows = data.rows(arx.lags_to_try(data, y_lags, u_lags, delay)[-1])
    linear = Candidate.linear(data, rows)
    fit = lagged_models.fit_one_step(linear.model, rows, rows.all, linear.variance)
    return assembled(data, rows, fit, sensors_with(linear.variance), "linear ARX")


@one_thread
def identify_one_step(
    u: Any, y: Any, lags: Lags, *, kernel: KernelChoice = DEFAULT_KERNEL, **options: Any
) -> Model:
    """Just the GP of greatest one-step likelihood: quick, and right if noise drives the plant."""
    data = Dataset(u, y, trusted=True, **options)
    rows = data.rows(lags)
    candidate = Candidate.linear(data, rows).with_likeliest_kernel(rows, kernel)
    fit = lagged_models.fit_one_step(candidate.model, rows, rows.all, candidate.variance)
    return assembled(
        data, rows, fit, estimate_noise(fit, data, rows, _SENSOR_PRICE), candidate.describe()
    )


@one_thread
def identify_exact(
    u: Any,
    y: Any,
    *,
    y_lags: int = 1,
    u_lags: int = 0,
    delay: int = 0,
    dt: float | None = None,
    kernel: KernelChoice = DEFAULT_KERNEL,
    nominal: NominalFunction | None = None,
    trusted: bool = False,
) -> Model:
    """Gregorčič & Lightbody's model: a GP of greatest one-step likelihood, with no linear part."""
    data = Dataset(u, y, dt=dt, nominal=nominal, trusted=trusted)
    data.warn()
    lags = Lags.checked(y_lags, u_lags, delay)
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


@one_thread
def fit_dynamics(dynamics: Dynamics, u: Any, y: Any, *, dt: float | None = None) -> Model:
    """Fit the weights of a model of your own kind for free-run accuracy, and estimate its noise."""
    if not isinstance(dynamics, Dynamics):
        raise TypeError(f"dynamics must be a gp_agents.Dynamics, got {type(dynamics).__name__}")
    data = Dataset(u, y, dt=dt)
    data.warn()
    if (data.n_u, data.n_y) != (dynamics.n_u, dynamics.n_y):
        raise ValueError(
            f"the dynamics have {dynamics.n_u} inputs and {dynamics.n_y} outputs, "
            f"the log {data.n_u} and {data.n_y}"
        )
    data.check(dynamics.lags)
    rows = data.rows(dynamics.lags)
    run = FreeRun(Fit.prior(dynamics, arx.residual_variance(rows)), data, rows, rows.all)
    if not np.abs(run.errors()).max() < DIVERGED:
        raise ValueError("the free run under the first weights diverges: give a closer guess")
    fit = run.solve(_ROUNDS_FROM_A_GUESS, ITERATIONS)
    some_rows = data.rows(rows.lags, spread_out(rows.index, SELECTION_ROWS))
    sensors = estimate_noise(fit, data, some_rows)
    return assembled(
        data, rows, fit, sensors, f"{type(dynamics).__name__}, fitted on free-run error"
    )
