"""Figures of a comparison. They are returned, never shown."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from gp_agents.evaluation.scores import Scores
from gp_agents.evaluation.work import CURVE_RUNS
from gp_envs.checks import Array

_MOST_POINTS = 2000


def plain(text: str) -> str:
    """Stops Matplotlib from reading a name as mathematics."""
    return text.replace("$", r"\$")


def _colour(results: Scores, agent: str) -> Any:
    return colormaps["tab10"](results.agents.index(agent) % 10)


def _finished(results: Scores, env: str) -> dict[str, dict[str, Array]]:
    """The trajectories of agents that finished at least one run."""
    pairs = ((agent, results.trajectories[env, agent]) for agent in results.agents)
    return {agent: arrays for agent, arrays in pairs if np.isfinite(arrays["y"][:, -1]).any()}


def _band(axes: Any, time: Array, values: Array, colour: Any) -> None:
    kept = slice(None, None, len(time) // _MOST_POINTS + 1)
    low, middle, high = np.nanquantile(values[:, kept], [0.05, 0.5, 0.95], axis=0)
    axes.fill_between(time[kept], low, high, color=colour, alpha=0.3, linewidth=0)
    axes.plot(time[kept], middle, color=colour)


def tracking(results: Scores, env: str) -> Figure:
    """A row an agent: median and 5-95% band of each output and input.

    Where the reference differs from run to run, a tracked output is shown as its error.
    """
    spec, finished = results.spec(env), _finished(results, env)
    rows, columns = max(len(finished), 1), spec.n_y + spec.n_u
    figure = Figure(figsize=(min(5 * columns, 13), 0.7 + 1.5 * rows), layout="constrained")
    grid = figure.subplots(rows, columns, sharex=True, sharey="col", squeeze=False)
    titles = [*spec.y_names, *spec.u_names]
    for row, (agent, arrays) in zip(grid, finished.items(), strict=False):
        signals = np.concatenate([arrays["y"], arrays["u"]], axis=2)
        time, reference = spec.dt * np.arange(1, signals.shape[1] + 1), arrays["r"]
        common = np.all(np.nanmax(reference, axis=0) == np.nanmin(reference, axis=0))
        for channel, j in enumerate(spec.tracked):
            wanted = np.nanmax(reference[..., channel], axis=0) if common else 0 * time
            row[j].plot(time, wanted, "k--", linewidth=0.8, zorder=3)
            if not common:
                signals[..., j] -= reference[..., channel]
                titles[j] = f"{spec.y_names[j]} less its reference"
        for j, axes in enumerate(row):
            _band(axes, time, signals[..., j], _colour(results, agent))
        row[0].set_ylabel(plain(agent))
    for axes, (middle, half) in zip(grid[0], spec.y_scale.T, strict=False):
        low, high = axes.get_ylim()
        if high - low > 6 * half:  # one wild agent must not flatten the rest
            axes.set_ylim(max(low, min(middle, 0) - 3 * half), min(high, max(middle, 0) + 3 * half))
    for top, bottom, title in zip(grid[0], grid[-1], titles, strict=True):
        top.set_title(plain(title))
        bottom.set_xlabel("time")
    return figure


def _log_axes(xlabel: str, ylabel: str, **scales: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.add_subplot(xlabel=xlabel, ylabel=ylabel, yscale="log", **scales)
    axes.grid(alpha=0.3)
    return figure, axes


def sample_efficiency(results: Scores, env: str) -> Figure | None:
    """Error against training samples: the median and range over training seeds."""
    curves = {agent: results.curve(env, agent) for agent in results.agents}
    curves = {
        agent: curve[(curve.samples > 0) & np.isfinite(curve.j1)]
        for agent, curve in curves.items()
        if len(curve)
    }
    if not any(map(len, curves.values())):
        return None
    figure, axes = _log_axes("plant samples", "mean squared error, learning off", xscale="log")
    for agent, curve in curves.items():
        colour = _colour(results, agent)
        axes.fill_between(
            curve.samples, curve.low, curve.high, color=colour, alpha=0.12, linewidth=0
        )
        axes.plot(curve.samples, curve.j1, ".-", color=colour, label=plain(agent))
    if (floor := results.floor(env, CURVE_RUNS).mean()) > 0:
        axes.axhline(floor, color="k", linewidth=1, label="oracle")
        axes.axhline(1.5 * floor, color="k", linewidth=1, linestyle=":", label="1.5 x oracle")
    figure.legend(loc="outside right upper")
    return figure


def step_cost(results: Scores, env: str) -> Figure | None:
    """The median time in the agent at each step."""
    if not (finished := _finished(results, env)):
        return None
    figure, axes = _log_axes("step", "microseconds in act and observe")
    for agent, arrays in finished.items():
        stride = arrays["seconds"].shape[1] // _MOST_POINTS + 1
        times = 1e6 * np.nanmedian(arrays["seconds"][:, ::stride], axis=0)
        steps = 1 + stride * np.arange(len(times))
        axes.plot(steps, times, color=_colour(results, agent), label=plain(agent))
    figure.legend(loc="outside right upper")
    return figure


def learnt_functions(results: Scores, env: str) -> Figure | None:
    """f and g of y+ = f + g u after the first run, with two deviations either side."""
    learnt = {agent: arrays for agent, arrays in _finished(results, env).items() if "f" in arrays}
    if not learnt:
        return None
    spec = results.spec(env)
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), "fg", strict=True):
        axes.set(title=name, xlabel=plain(spec.y_names[spec.tracked[0]]))
        for agent, arrays in learnt.items():
            at, value, reach = arrays["at"], arrays[name], 2 * arrays[f"{name}_std"]
            colour = _colour(results, agent)
            axes.fill_between(
                at, value - reach, value + reach, color=colour, alpha=0.2, linewidth=0
            )
            axes.plot(at, value, color=colour, label=plain(agent))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")
    return figure
