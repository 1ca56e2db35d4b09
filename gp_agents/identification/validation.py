"""A model's errors on data that it did not fit, beside those of a baseline."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from gp_agents.dynamics.interface import Lags
from gp_agents.identification.describing.operating import names_of
from gp_agents.identification.describing.picture import Panels
from gp_agents.identification.describing.summary import Summary
from gp_agents.identification.model import Model
from gp_agents.identification.noise import BAND
from gp_agents.identification.rows import Rows, apart, disturbed_log
from gp_envs.checks import Array, whole

if TYPE_CHECKING:
    from matplotlib.figure import Figure

GIVEN = 50  # rows that set the state, as in the field's benchmarks
_QUIET = 0.1  # of a half-range: an output that varies less has not been put to the test
# Shares of an output's variance that a free run explains.
_NEARLY_NOTHING, _POOR = 0.25, 0.7


class Prediction(NamedTuple):
    """A row a sample, with NaN in rows that are not scored."""

    free_run: Array
    mean: Array  # one step ahead
    std: Array
    free_run_std: Array


def rms(errors: Array) -> Array:
    """Of each column. A run that broke down has infinite error."""
    with np.errstate(over="ignore"):
        return np.sqrt(np.mean(np.where(np.isnan(errors), np.inf, errors) ** 2, axis=0))


@dataclass(frozen=True, eq=False)
class Validation:
    """Measured `u` and `y`, a mask of the rows that are `scored`, and models' predictions by name.

    `u` ends with any disturbances. The first model is the subject of the findings and the picture.
    """

    u: Array
    y: Array
    scored: Any
    models: dict[str, Model]
    predictions: dict[str, Prediction]

    @property
    def names(self) -> tuple[str, ...]:
        return names_of(next(iter(self.models.values())))[1]

    @cached_property
    def summaries(self) -> dict[str, Summary]:
        return {name: model.summary() for name, model in self.models.items()}

    def stability(self, name: str, output: int) -> str:
        """The summary's, unless the model is unstable there but not where most of its log lay."""
        found = self.summaries[name].stability_of(output)
        return "stable" if found == "unstable" and self.models[name].slowest_pole < 1 else found

    def errors(self, name: str) -> tuple[Array, Array]:
        """A model's one-step and free-run errors in the scored rows."""
        prediction = self.predictions[name]
        return (self.y - prediction.mean)[self.scored], (self.y - prediction.free_run)[self.scored]

    def table(self) -> pd.DataFrame:
        """RMS errors, and the shares of them that the 95% bands cover: `coverage` is one step's.

        A free run says little of a model whose `stability` is not "stable".
        """
        rows = []
        for j, output in enumerate(self.names):
            for name, prediction in self.predictions.items():
                one, free = (errors[:, j] for errors in self.errors(name))
                rows.append(
                    {
                        "output": output,
                        "model": name,
                        "one_step": rms(one),
                        "free_run": rms(free),
                        "coverage": self._covered(one, prediction.std[:, j]),
                        "free_run_coverage": self._covered(free, prediction.free_run_std[:, j]),
                        "stability": self.stability(name, j),
                    }
                )
        return pd.DataFrame(rows)

    def _covered(self, errors: Array, std: Array) -> float:
        return float(np.mean(np.abs(errors) <= BAND * std[self.scored]))

    def findings(self, name: str | None = None) -> list[str]:
        """In plain words, where a model fails or where its figures mean little."""
        name = name or next(iter(self.models))
        one, free = map(rms, self.errors(name))
        spread, quiet = self.y[self.scored].std(axis=0), _QUIET * self.models[name].y_scale[1]
        unchanged = rms(np.diff(self.y, axis=0)[self.scored[1:]])
        found = []
        for j, output in enumerate(self.names):
            stability = self.stability(name, j)
            with np.errstate(all="ignore"):
                explained = 1 - (free[j] / spread[j]) ** 2
            if stability != "stable":
                found.append(
                    f"The model of {output} is {stability}, so its free run drifts off even if it "
                    "is right. Judge it one step ahead, where assuming no change gives an RMSE of "
                    f"{unchanged[j]:.3g}. If the plant is stable, the model is wrong."
                )
                if one[j] >= unchanged[j]:
                    found.append(f"The model explains nearly nothing of {output}: do not use it.")
            elif max(spread[j], free[j]) < quiet[j]:
                found.append(f"{output} hardly moves in these rows, so they test little.")
            elif explained < _POOR:
                much = "nearly nothing" if explained < _NEARLY_NOTHING else f"only {explained:.0%}"
                found.append(
                    f"The model explains {much} of {output} in these rows: its free run is off by "
                    f"{free[j]:.3g}, and their mean by {spread[j]:.3g}. Do not rely on it."
                )
        return found

    def plot(self) -> "Figure":
        """For each output: the free runs; the first model's errors; and what that model says."""
        from matplotlib.figure import Figure

        name, prediction = next(iter(self.predictions.items()))
        panels = Panels(self.models[name], self.u, self.y)
        runs = {name: each.free_run for name, each in self.predictions.items()}
        figure = Figure(figsize=(13, 8 * len(self.names)), layout="constrained")
        grid = figure.add_gridspec(3 * len(self.names), 3)
        for j, errors in enumerate((self.y - prediction.mean).T):
            stability = self.stability(name, j)
            title = "free run and 95% band"
            title += f", which mean little: the model is {stability}" * (stability != "stable")
            top = figure.add_subplot(grid[3 * j, :])
            panels.free_run(top, j, runs, prediction.free_run_std, title)
            axes = [figure.add_subplot(grid[3 * j + 1 + k // 3, k % 3]) for k in range(6)]
            panels.one_step(axes[0], errors, prediction.std[:, j])
            panels.autocorrelation(axes[1], errors)
            panels.cross_correlation(axes[2], errors)
            panels.step_response(axes[3], j)
            panels.static_curve(axes[4], j)
            panels.trained_region(axes[5], j)
        return figure


def longest_history(*models: Model) -> int:
    return max(member.lags.history for model in models for member in model.members)


def validate(
    models: Model | dict[str, Model],
    u: Any,
    y: Any,
    *,
    d: Any = None,
    given: int = GIVEN,
    first: int = 0,
) -> Validation:
    """Score models on the same rows: each unbroken stretch, less the `given` that set the state.

    At most half of a stretch is given, unless a model looks further back. Rows before `first` only
    set the state. A model that was identified without the measured disturbances `d` ignores them.
    """
    models = {"model": models} if isinstance(models, Model) else models
    u, y, n_d = disturbed_log(u, y, d)
    whole("given", given, 1, len(y) + GIVEN)
    whole("first", first, 0, len(y) - 1)
    history, rows = longest_history(*models.values()), Rows.of(u, y, Lags(1, 0, 0))
    runs, scored = [], np.zeros(len(y), bool)
    for stretch in rows.stretches():
        start, stop = rows.index[stretch.start] - 1, rows.index[stretch.stop - 1] + 1
        known = max(start + min(given, (stop - start) // 2), start + history, first)
        if known < stop:
            runs.append((start, known, stop))
            scored[known:stop] = True
    if not runs:
        raise ValueError(f"too few rows to validate on: {history + 1} unbroken ones are needed")
    predictions = {}
    for name, model in models.items():
        free = np.full((2, *y.shape), np.nan)
        planned, measured = apart(u, n_d)
        if not model.n_d:
            measured = None
        for start, known, stop in runs:
            some = np.append(np.arange(start, stop - 1), stop - 2)  # the last one has no effect
            d = None if measured is None else measured[some]
            free[:, start:stop] = model.free_run(planned[some], y[start:known], d=d)
        parts = free[0], *model.predict(planned, y, d=measured), free[1]
        predictions[name] = Prediction(*np.where(scored[:, None], parts, np.nan))
    return Validation(u, y, scored, models, predictions)
