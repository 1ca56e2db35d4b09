"""From logged inputs and outputs to a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from gp_agents.gp import kernels
from gp_agents.gp.likelihood import fit_kernel
from gp_agents.models import arx, forms, selection
from gp_agents.models.fitting import fit_one_step
from gp_agents.models.log import MIN_ROWS, SELECTION_ROWS, Log, structures
from gp_agents.models.model import Model
from gp_agents.models.noise import estimate_noise
from gp_agents.models.record import spread_out
from gp_agents.threads import one_thread
from gp_envs.checks import whole

MAX_EXACT_ROWS = 2000


@one_thread
def identify(
    u: Any,
    y: Any,
    *,
    y_lags: int | None = None,
    u_lags: int | None = None,
    delay: int | None = None,
    dt: float | None = None,
    u_names: Sequence[str] | None = None,
    y_names: Sequence[str] | None = None,
    feedback: bool = False,
    progress: bool = False,
) -> Model:
    """Fit a model for free-run accuracy. u[k] acts on y[k+1]; a row with NaN is a gap.

    Lags and delay are chosen unless given. Linear ARX is one of the candidates. With `feedback`,
    one-step accuracy counts most in that choice, as suits a plant that noise drives in closed loop.
    """
    log = Log(u, y, dt, u_names, y_names)
    choices = structures(log, y_lags, u_lags, delay)
    rows = log.rows(max(lags.history for lags in choices))
    rows = spread_out(rows, SELECTION_ROWS // log.y.shape[1])
    records = {lags: log.record(lags, rows) for lags in choices}
    total = selection.most_trials(len(choices)) + 1
    with tqdm(total=total, desc="fitting", disable=not progress, leave=False) as bar:
        best = selection.select(records, log, feedback, bar.update)
        record = log.record(best.lags)
        fit = best.fit(record, np.ones(len(record.x), dtype=bool), log.bounds).fit
        noise = estimate_noise(fit, records[best.lags], log.bounds)
    return log.model(best.lags, fit, noise, record, best.describe())


@one_thread
def identify_arx(
    u: Any,
    y: Any,
    *,
    y_lags: int | None = None,
    u_lags: int | None = None,
    delay: int | None = None,
) -> Model:
    """The baseline: linear least squares on one-step error, with lags by BIC unless given."""
    log = Log(u, y, None, None, None)
    log.bounds[:] = [[-np.inf], [np.inf]]
    lags = structures(log, y_lags, u_lags, delay)[-1]
    record = log.record(lags)
    variance = arx.residual_variance(record)
    fit = fit_one_step(forms.linear_form(record), record, slice(None), variance)
    return log.model(lags, fit, np.outer([1, 0, 0], variance), record, "linear ARX")


@one_thread
def identify_exact(
    u: Any, y: Any, *, y_lags: int = 1, u_lags: int = 0, delay: int = 0, dt: float | None = None
) -> Model:
    """Gregorčič & Lightbody's model: a squared-exponential GP of greatest one-step likelihood.

    The basis spans the data to within 1e-10 of the prior variance, so predictions are the exact
    GP's at a fraction of the cost.
    """
    log = Log(u, y, dt, None, None)
    (lags,) = structures(log, y_lags, u_lags, delay)
    record = log.record(lags)
    whole("the number of rows for an exact GP", len(record.x), MIN_ROWS, MAX_EXACT_ROWS)
    start = kernels.squared_exponential(np.ones(record.x.shape[1]))
    found = [fit_kernel(start, 1e-2, record.x, target, restarts=2) for target in record.y.T]
    table = np.vstack([kernel.table for kernel, _ in found])
    amplitudes, rates = table[:, kernels.VARIANCE].copy(), table[:, kernels.RATES :].copy()
    variance = np.maximum([noise for _, noise in found], 1e-9 * amplitudes)
    form = forms.linear_form(record)
    form = form._replace(
        linear=np.full_like(form.linear, 1e-30), rates=rates, amplitudes=amplitudes
    )
    fit = fit_one_step(forms.placed(form, record.x, 300, 1e-10), record, slice(None), variance)
    return log.model(lags, fit, np.outer([1, 0, 0], variance), record, "exact one-step GP")
