"""From logged inputs and outputs to a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gp_agents.dynamics.interface import Dynamics, Lags
from gp_agents.dynamics.nominal import NominalFunction
from gp_agents.gp.families import DEFAULT_KERNEL, KernelChoice, checked_choice
from gp_agents.gp.kernels import Kernel
from gp_agents.identification import arx, methods
from gp_agents.identification.assembly import assembled
from gp_agents.identification.checks.experiment import check_experiment
from gp_agents.identification.dataset import SELECTION_ROWS, Dataset
from gp_agents.identification.fitting import ITERATIONS, Fit, FreeRun
from gp_agents.identification.model import Model
from gp_agents.identification.noise import estimate_noise
from gp_agents.identification.rows import spread_out
from gp_agents.threads import one_thread
from gp_envs.spec import DIVERGED

_ROUNDS_FROM_A_GUESS = 5  # the errors' variance falls a long way from that of a user's first guess


@one_thread
def identify(
    u: Any,
    y: Any,
    *,
    d: Any = None,
    y_lags: int | None = None,
    u_lags: int | None = None,
    delay: int | None = None,
    dt: float | None = None,
    kernel: KernelChoice = DEFAULT_KERNEL,
    nominal: NominalFunction | None = None,
    u_names: Sequence[str] | None = None,
    y_names: Sequence[str] | None = None,
    d_names: Sequence[str] | None = None,
    progress: bool = False,
) -> Model:
    """The model that best forecasts rows held out of its fit, with any that are as good.

    u[k] acts on y[k+1], and a row with NaN is a gap. Lists of arrays are separate runs. Linear ARX,
    lagged GPs and state-space models with GP curves all compete. Giving lags, a kernel or a nominal
    model leaves the last out. Raises `PoorExperiment` if the log cannot identify its plant.

    Args:
        d: Measured disturbances, laid out like u. They become the last of the model's inputs, and
            each has a dead time of its own, even if `delay` is given.
        kernel: "squared_exponential", "matern32" or "matern52"; a function from lengths to a
            `gp.Kernel`; or a `gp.Kernel` on the regressors, in physical units.
        nominal: A known model, `nominal(y, u)`, as the prior mean of y[k+1]. It gets the past
            outputs and the acting inputs, each flat and newest first, or a plain number if there is
            one. With it, or with a `gp.Kernel`, lags that are not given are the least: 1 and 0.
    """
    data = Dataset(
        u, y, d=d, dt=dt, u_names=u_names, y_names=y_names, d_names=d_names, nominal=nominal
    )
    if nominal or isinstance(checked_choice(kernel), Kernel):
        y_lags, u_lags = 1 if y_lags is None else y_lags, u_lags or 0
    given = arx.GivenLags(y_lags, u_lags, delay)
    given.least(data)
    check_experiment(data)
    data.warn()
    return methods.best_model(data, given, kernel, progress)


@one_thread
def identify_arx(
    u: Any,
    y: Any,
    *,
    d: Any = None,
    y_lags: int | None = None,
    u_lags: int | None = None,
    delay: int | None = None,
) -> Model:
    """The baseline: linear least squares on one-step error, with lags by BIC unless given."""
    data = Dataset(u, y, d=d)
    data.warn()
    return methods.arx_model(data, arx.GivenLags(y_lags, u_lags, delay))


@one_thread
def identify_exact(
    u: Any,
    y: Any,
    *,
    d: Any = None,
    y_lags: int = 1,
    u_lags: int = 0,
    delay: int = 0,
    dt: float | None = None,
    kernel: KernelChoice = DEFAULT_KERNEL,
    nominal: NominalFunction | None = None,
) -> Model:
    """Gregorčič & Lightbody's model: a GP of greatest one-step likelihood, with no linear part."""
    data = Dataset(u, y, d=d, dt=dt, nominal=nominal)
    data.warn()
    return methods.exact_model(data, Lags.checked(y_lags, u_lags, delay), kernel)


@one_thread
def fit_dynamics(
    dynamics: Dynamics, u: Any, y: Any, *, d: Any = None, dt: float | None = None
) -> Model:
    """Fit the weights of a model of your own kind for free-run accuracy, and estimate its noise."""
    if not isinstance(dynamics, Dynamics):
        raise TypeError(f"dynamics must be a gp_agents.Dynamics, got {type(dynamics).__name__}")
    data = Dataset(u, y, d=d, dt=dt)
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
