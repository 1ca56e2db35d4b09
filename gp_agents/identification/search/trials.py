"""A candidate's fits, each without some blocks of the log, and its errors on those blocks."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from gp_agents.dynamics import analysis
from gp_agents.dynamics.state_space import StateSpaceGP
from gp_agents.identification.fitting import FreeRun, bounded
from gp_agents.identification.lagged_models import one_step_errors
from gp_agents.identification.rows import thinned
from gp_agents.identification.search.state_space_models import with_reading
from gp_envs.checks import Array

Criterion = Literal["one-step", "free-run", "prediction"]
_GIVEN_ROWS = 30  # about as many as a user has to set a state with
_POINTS = 15  # at which the poles are found


def as_in_use(run: FreeRun) -> FreeRun:
    """The plant's model running free, from the state that the first few rows of a stretch give.

    A first state that is fitted to a whole run can balance a model on a knife's edge.
    """
    fit, rows = run.model, run.rows
    if isinstance(fit.dynamics, StateSpaceGP):
        fit = with_reading(fit, rows, run.model_states())
    early = np.zeros(len(rows), bool)
    for stretch in run.stretches:
        early[stretch][: min(_GIVEN_ROWS, (stretch.stop - stretch.start) // 4 + 1)] = True
    free = FreeRun(fit, run.data, rows, early)
    free.variance = run.variance
    free.settle()
    return free


@dataclass(eq=False)
class Trial:
    """A run for each fold, fitted by this criterion."""

    runs: list[FreeRun]
    criterion: Criterion

    @property
    def dynamics(self) -> Any:
        return self.runs[0].model.dynamics

    @cached_property
    def free_runs(self) -> list[FreeRun]:
        return [as_in_use(run) for run in self.runs]

    @cached_property
    def forecast_errors(self) -> list[Array]:
        return [bounded(run.errors()) for run in self.free_runs]

    def one_step_errors(self) -> list[Array]:
        """Those of the predictor that the model was fitted as."""
        if self.criterion == "one-step":
            return [bounded(one_step_errors(run.fit, run.rows)) for run in self.runs]
        return [bounded(run.errors()) for run in self.runs]

    @cached_property
    def pole(self) -> float:
        """The modulus of the slowest, in the median fold."""
        poles = []
        for run in self.free_runs:
            points = run.simulator.points(run.rows.x[thinned(len(run.rows), _POINTS)])
            poles.append(analysis.slowest_pole(run.simulator.linearise(*points)))
        return float(np.median(poles))

    @cached_property
    def misfit(self) -> float:
        """The logarithm of the mean squared error on the rows that were fitted."""
        return float(np.mean([run.misfit() for run in self.runs]))

    def describe(self) -> str:
        model = self.dynamics
        if isinstance(model, StateSpaceGP):
            curves = f"with {model.curves} GP curve" + "s" * (model.curves > 1)
            kind = f"state space of order {model.order}"
            kind = f"{kind} {curves}" if model.curves else f"linear {kind}"
        else:
            kind = f"GP on {model.gp.slots} basis points" if model.gp.slots else "linear"
        return f"{kind}, fitted on {self.criterion} error"
