"""Draws an episode so far: outputs against the reference, measured disturbances, and inputs."""

from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from gp_envs.checks import Array
from gp_envs.spec import LoopSpec


class Renderer:
    def __init__(self, spec: LoopSpec, steps: int) -> None:
        self._spec, self._steps = spec, steps
        self._history: list[tuple[Array, Array]] = []
        self._window: Figure | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_window": None}

    def record(self, clock: int, obs: Array, action: Array) -> None:
        self._history[clock:] = [(obs.copy(), action.copy())]

    def picture(self) -> Any:
        canvas = FigureCanvasAgg(Figure(figsize=(6.4, 4.8), dpi=100))
        self._draw(canvas.figure)
        canvas.draw()
        return np.array(canvas.buffer_rgba())[..., :3].copy()

    def show(self, seconds: float) -> None:
        from matplotlib import pyplot as plt

        self._window = self._window or plt.figure("gp-control")
        self._draw(self._window)
        if self._window.canvas.required_interactive_framework:
            plt.pause(seconds)

    def close(self) -> None:
        if self._window:
            from matplotlib import pyplot as plt

            plt.close(self._window)
            self._window = None

    def _draw(self, figure: Figure) -> None:
        spec = self._spec
        figure.clear()
        *outputs, inputs = figure.subplots(spec.n_y + spec.n_d + 1, sharex=True)
        inputs.set(xlim=(0, self._steps * spec.dt), xlabel="time")
        inputs.set_ylabel(", ".join(spec.u_names), parse_math=False)
        if not self._history:
            return
        obs, actions = map(np.array, zip(*self._history, strict=True))
        time = spec.dt * np.arange(len(obs))
        columns = [*range(spec.n_y), *range(spec.d_start, spec.d_start + spec.n_d)]
        for axes, column, name in zip(outputs, columns, spec.y_names + spec.d_names, strict=True):
            axes.plot(time, obs[:, column])
            axes.set_ylabel(name, parse_math=False)
        for column, j in enumerate(spec.tracked, spec.past_size):
            outputs[j].plot(time + spec.dt, obs[:, column], "k--", drawstyle="steps-mid")
        inputs.plot(time, actions, drawstyle="steps-pre")
