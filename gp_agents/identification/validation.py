"""A model's errors on data that it did not fit, beside those of a baseline."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gp_agents.dynamics.interface import Lags
from gp_agents.identification.model import Model
from gp_agents.identification.noise import BAND
from gp_agents.identification.rows import Rows, checked_log
from gp_envs.checks import Array, whole

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Validation:
    """Measured outputs `y`, and by model name each (free run, one-step mean, one-step deviation).

    All have a row a sample, with NaN in rows that are not scored.
    """

    names: tuple[str, ...]
    y: Array
    predictions: dict[str, tuple[Array, Array, Array]]

    def table(self) -> pd.DataFrame:
        rows = []
        for j, output in enumerate(self.names):
            for name, parts in self.predictions.items():
                scored = ~np.isnan(parts[0][:, j])
                y, free, mean, std = (part[scored, j] for part in (self.y, *parts))
                errors = [np.sqrt(np.mean((y - guess) ** 2)) for guess in (mean, free)]
                rows.append([output, name, *errors, np.mean(np.abs(y - mean) <= BAND * std)])
        return pd.DataFrame(rows, columns=["output", "model", "one_step", "free_run", "coverage"])

    def plot(self) -> "Figure":
        from matplotlib.figure import Figure

        figure = Figure(figsize=(12, 0.6 + 3 * len(self.names)), layout="constrained")
        grid = figure.subplots(len(self.names), 2, sharex=True, squeeze=False)
        shown, (_, mean, std) = slice(5000), next(iter(self.predictions.values()))
        for j, (left, right) in enumerate(grid):
            left.plot(self.y[shown, j], "k", linewidth=1, label="measured")
            left.set_ylabel(self.names[j], parse_math=False)
            low, high = left.get_ylim()
            for name, (free, _, _) in self.predictions.items():
                left.plot(free[shown, j], linewidth=1.2, label=name)
            left.set_ylim(low - (high - low) / 4, high + (high - low) / 4)
            reach = BAND * std[shown, j]
            right.fill_between(np.arange(len(reach)), -reach, reach, alpha=0.3, linewidth=0)
            right.plot((self.y - mean)[shown, j], "k.", markersize=2)
        grid[0, 0].set_title("free run")
        grid[0, 0].legend()
        grid[0, 1].set_title("one-step error and 95% band")
        for axes in grid[-1]:
            axes.set_xlabel("sample")
        return figure


def validate(models: Model | dict[str, Model], u: Any, y: Any, *, given: int = 50) -> Validation:
    """Score models on the same rows: each unbroken stretch, less the `given` that set the state.

    At most half of a stretch is given.
    """
    models = {"model": models} if isinstance(models, Model) else models
    (u, y), first = checked_log(u, y), next(iter(models.values()))
    whole("given", given, 1, len(y) + 50)
    history = max(model.lags.history for model in models.values())
    rows = Rows.of(u, y, Lags(1, 0, 0))
    stretches = [
        (rows.index[run.start] - 1, rows.index[run.stop - 1] + 1)
        for run in rows.stretches()
        if run.stop - run.start >= history
    ]
    if not stretches:
        raise ValueError(f"too few rows to validate on: {history + 1} unbroken ones are needed")
    predictions = {}
    for name, model in models.items():
        free = np.full_like(y, np.nan)
        for start, stop in stretches:
            known = max(min(given, (stop - start) // 2), history)
            inputs = np.vstack([u[start : stop - 1], u[stop - 2]])  # the last one has no effect
            free[start + known : stop] = model.simulate(inputs, y[start : start + known])[known:]
        mean, std = np.where(np.isnan(free), np.nan, model.predict(u, y))
        predictions[name] = (free, mean, std)
    return Validation(first.y_names or tuple(f"y{j + 1}" for j in range(first.n_y)), y, predictions)
