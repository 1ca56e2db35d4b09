"""A candidate's fits, each without some blocks of the log, and its errors on those blocks."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from gp_agents.dynamics import analysis
from gp_agents.dynamics.sensor import LEAST_NOISE
from gp_agents.dynamics.state_space import StateSpaceGP
from gp_agents.identification.corrected import CorrectedRun
from gp_agents.identification.dataset import Dataset
from gp_agents.identification.fitting import FreeRun, bounded
from gp_agents.identification.lagged_models import one_step_errors
from gp_agents.identification.rows import thinned
from gp_envs.checks import Array

Criterion = Literal["one-step", "free-run", "prediction"]
_FOLDS = 3
_BLOCKS = 9  # so that each fold holds out some of every part of the log
_STEP_TEST_BLOCKS = 45  # no fold can spare a whole transient
_LONG_LOG, _LONG_LOG_BLOCKS = 4000, 18  # rows times outputs from which one fold tells enough
_EDGE_SHARE = 0.25  # of a block: the rows beside it that tell the load
_POINTS = 15  # at which the poles are found


class Folds:
    """Every third block of `count` rows is held out together.

    Attributes:
        used: For each fold, a mask of the rows that it fits.
        held: Each block that is held out, as its fold and its number.
    """

    def __init__(self, data: Dataset, count: int) -> None:
        long = count * data.n_y >= _LONG_LOG
        blocks = _STEP_TEST_BLOCKS if data.few_moves else _LONG_LOG_BLOCKS if long else _BLOCKS
        edges = np.linspace(0, count, min(blocks, count) + 1).astype(int)
        self.blocks, self.length = [slice(*ends) for ends in pairwise(edges)], count / blocks
        fold_of = (np.arange(len(self.blocks)) + 1) % _FOLDS  # one fold alone has the last block
        folds = 1 if long else _FOLDS
        self.used = [np.repeat(fold_of != fold, np.diff(edges)) for fold in range(folds)]
        self.held = [(fold, b) for b, fold in enumerate(fold_of) if fold < folds]
        self._lengths = np.diff(edges)[fold_of < folds]

    def gathered(self, errors: list[Array]) -> Array:
        """From each fold's errors in all rows, those that were held out."""
        return np.concatenate([errors[fold][self.blocks[b]] for fold, b in self.held])

    def means(self, held_out: Array) -> Array:
        """Of gathered values, as (blocks, outputs)."""
        return (
            np.add.reduceat(held_out, np.cumsum(self._lengths) - self._lengths)
            / self._lengths[:, None]
        )

    def sizes(self, held_out: Array) -> Array:
        return np.sqrt(self.means(held_out**2) + LEAST_NOISE)

    def without_loads(self, errors: Array) -> Array:
        """Less, in each block, the line through the errors on either side of it."""
        time, edge = np.arange(len(errors)), max(int(_EDGE_SHARE * self.length), 1)
        heads = [slice(block.start, block.start + edge) for block in self.blocks]
        tails = [slice(block.stop - edge, block.stop) for block in self.blocks]
        left = errors.copy()
        for b, block in enumerate(self.blocks):
            first = tails[b - 1] if b else tails[2]
            second = heads[b + 1] if b + 1 < len(heads) else heads[b - 2]
            start, level = time[first].mean(), errors[first].mean(axis=0)
            slope = (errors[second].mean(axis=0) - level) / (time[second].mean() - start)
            left[block] -= level + np.outer(time[block] - start, slope)
        return left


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
        return [run.freed() if isinstance(run, CorrectedRun) else run for run in self.runs]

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
