"""From a user's differential equations and a log to a model.

The parameters are searched for, the states scaled to their fitted sizes, a GP and slow loads tried
on held-back rows, and the winner fitted to all of the log.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gp_agents.arrays import Records
from gp_agents.dynamics.interface import Lags
from gp_agents.dynamics.ode import OdeDynamics
from gp_agents.dynamics.unknowns import checked_guesses, unknowns_of
from gp_agents.dynamics.user_function import UserFunction
from gp_agents.gp.families import constant
from gp_agents.gp.sparse import SparseGP
from gp_agents.identification import arx
from gp_agents.identification.assembly import assembled
from gp_agents.identification.checks.experiment import PoorExperiment, check_experiment
from gp_agents.identification.corrected import CorrectedRun
from gp_agents.identification.dataset import SELECTION_ROWS, Dataset
from gp_agents.identification.fitting import Fit, FreeRun
from gp_agents.identification.grey_box import residual, search, states
from gp_agents.identification.grey_box.intervals import parameter_table
from gp_agents.identification.model import ANCHORS, Model
from gp_agents.identification.noise import estimate_noise
from gp_agents.identification.rows import Rows, spread_out, thinned
from gp_agents.scale import unscaled
from gp_agents.threads import one_thread
from gp_envs.checks import Array, numbers, positive, whole

MAX_STATES = 32
_SETTLING = 30.0  # samples in which the load takes up a small disturbance


@dataclass(eq=False, repr=False, kw_only=True)
class GreyBox(Model):
    """A model from `identify_ode`.

    Attributes:
        parameters: A row each, with its `value`, the `low` and `high` ends of its 95% interval, and
            its `status`: "fitted", "fixed", or "undetermined" if the log cannot tell it.
        x0: The fitted first state.
    """

    parameters: pd.DataFrame
    x0: Array

    saved_settings = (*Model.saved_settings, "parameters", "x0")

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{self.parameters.to_string(float_format='{:.5g}'.format)}"


@one_thread
def identify_ode(
    rates: Callable[..., Any],
    u: Any,
    y: Any,
    *,
    dt: float,
    parameters: Mapping[str, float],
    d: Any = None,
    x0: Any = None,
    output: Callable[..., Any] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    fixed: Collection[str] = (),
    gp: bool = True,
    delay: int | Sequence[int] = 0,
    u_names: Sequence[str] | None = None,
    y_names: Sequence[str] | None = None,
    d_names: Sequence[str] | None = None,
) -> GreyBox:
    """Fit dx/dt = rates(x, u, **parameters) to a log, with a GP for what it misses.

    `rates` and `output` are as for `gp_envs.from_ode`, and the log is as for `identify`.

    Args:
        parameters: A first guess at each. It keeps its sign, unless it is zero or has `bounds`.
        d: Measured disturbances. `rates` takes each by its name in `d_names`, like a parameter.
        x0: A guess at the first state. Without it, the states are the outputs.
        bounds: (low, high) for some parameters; None is no bound.
        fixed: The names of parameters that stay as given.
        gp: Whether to try a GP. It is kept only if it helps on held-back rows.
        delay: Dead time in samples, for all inputs and disturbances or for each.
    """
    if not callable(rates) or not (output is None or callable(output)):
        raise TypeError("rates, the first argument, must be a function, and so must any output")
    dt, guesses = positive("dt", dt), checked_guesses(parameters)
    names, unknowns = unknowns_of(guesses, bounds, fixed)
    data = Dataset(
        u, y, d=d, dt=dt, u_names=u_names, y_names=y_names, d_names=d_names, invents_rest=False
    )
    measured = list(data.u_names or ())[data.planned :]
    if both := set(measured) & set(guesses):
        raise ValueError(f"{min(both)!r} is a measured disturbance, so it cannot be a parameter")
    lags = _checked_lags(delay, data.n_u)
    data.check(lags)
    _check_experiment(data)
    rows = data.rows(lags)
    first_y, first_u = (part[0, 0] for part in lags.split(rows.x[:1], data.n_y))
    x = _checked_start(x0, unscaled(first_y, data.y_scale), output)
    n_x, home = len(x), np.concatenate([x, unscaled(first_u, data.u_scale), unknowns["guess"]])
    constants = {name: guess for name, guess in guesses.items() if name not in names}
    sizes = np.where(x == 0, 1.0, np.abs(x))
    counts, keywords = (n_x, data.planned), measured + names
    dynamics = OdeDynamics(
        rates=UserFunction("rates", partial(rates, **constants), counts, keywords, home, n_x),
        output=output and UserFunction("output", output, (n_x,), (), x, data.n_y),
        unknowns=unknowns,
        dt=dt,
        lags=lags,
        u_scale=data.u_scale,
        y_scale=data.y_scale,
        x_scale=np.array([x, sizes]),
        state_map=np.zeros((1 + data.width(lags), n_x)),
        doubt=np.ones(n_x),
        entry=np.eye(n_x, data.n_y),
        gp=SparseGP([constant(n_x + data.n_u)], 0),
        amplitudes=np.zeros(n_x),
    )
    model = _fitted(dynamics, data, rows, names, guesses, gp)
    data.warn()
    return model


def _fitted(
    dynamics: OdeDynamics, data: Dataset, rows: Rows, names: list[str], guesses: Any, gp: bool
) -> GreyBox:
    some = data.rows(rows.lags, spread_out(rows.index, SELECTION_ROWS))
    guess = search.with_sizes(Fit.prior(dynamics, arx.residual_variance(some)), data, some)
    found = search.best_run(guess, data, some)
    observed = isinstance(found, CorrectedRun)
    kind = CorrectedRun if observed else FreeRun
    choice, miss = residual.judged(search.solved(kind(states.rescaled(found), data, some)), gp)
    run = search.descended(choice.run.model, choice.run, rows if len(rows) > len(some) else None)
    run.update_cov()
    fit, table = states.for_filtering(run), parameter_table(run, choice.plain, names, guesses)

    if unknown := list(table.index[table["status"] == "undetermined"]):
        data.notes.append(f"the log does not determine {', '.join(unknown)}: fix some, or log more")
    if search.explains_little(run):
        data.notes.append(
            "the equations explain little of the log: check them, the guesses and delay"
        )
    corrected = isinstance(run, CorrectedRun)
    loads = corrected and not observed
    form = "equations with a GP" if fit.dynamics.gp.slots else "equations"
    form += ", net of slow loads" * loads
    method = f"grey box: {form}, fitted on {'prediction' if corrected else 'free-run'} error"
    model = assembled(data, rows, fit, _sensors(fit, data, some), method)
    own = {name: getattr(model, name) for name in Model.saved_settings}
    own["miss"] = None if observed and search.is_unstable(choice.run) else miss
    own["start_sensors"] = model.sensors.copy() if loads else None
    first_state = unscaled(run.model_starts[0], fit.dynamics.x_scale)
    return GreyBox(**own, parameters=table, x0=first_state)


def _sensors(fit: Fit, data: Dataset, rows: Rows) -> Records:
    """A filter counts doubt about the weights as noise, and the load must drift enough to match."""
    sensors, simulator = estimate_noise(fit, data, rows), fit.dynamics.simulator(fit.weights)
    points = simulator.points(rows.x[thinned(len(rows), ANCHORS)])
    doubt = np.median(simulator.linearise(*points, fit.cov).variance, axis=0)
    sensors["drift"] = np.maximum(sensors["drift"], doubt / _SETTLING**2)
    return sensors


def _check_experiment(data: Dataset) -> None:
    """Equations can make up for inputs that move together, but not for pure feedback."""
    try:
        check_experiment(data)
    except PoorExperiment as fault:
        if data.closed_loop:
            raise
        data.notes.append(f"only the equations make this log usable ({fault})")


def _checked_lags(delay: Any, n_u: int) -> Lags:
    if not np.ndim(delay):
        return Lags.checked(1, 0, delay)
    if len(delay) != n_u:
        raise ValueError(f"delay must be one number or {n_u}, one an input, got {delay!r}")
    return Lags.with_delays(1, 0, delay)


def _checked_start(x0: Any, first_y: Array, output: Any) -> Array:
    if x0 is None and output is not None:
        raise ValueError("with output=, give x0: a guess at the first value of each state")
    x = first_y if x0 is None else numbers("x0", x0).ravel()
    whole("the number of states in x0", len(x), 1, MAX_STATES)
    if not np.isfinite(x).all():
        raise ValueError(f"x0 must be finite, got {x0!r}")
    if output is None and len(x) < len(first_y):
        raise ValueError(f"x0 must start with the {len(first_y)} outputs, got {x0!r}")
    return x
