"""Step times of real 100 Hz loops under `run_device`: python scripts/step_times.py [seconds]

Run it on a quiet machine. It draws docs/images/step-times.png. A step is all that lies between
`read` and `write`: the runner's checks, the observation, `observe` and `act`. Each loop starts with
no model, keeps a log, and is checkpointed every five seconds.
"""

from timing import duration, heading, row  # isort: skip

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gp_agents import BDRGP, GPIMC, GPMPC, DeviceRun, run_device
from gp_envs import LoopSpec

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "step-times.png"
DT, NOISE = 0.01, 0.005
SPEC = LoopSpec(u_range=(-1, 1), y_range=(-1, 1), dt=DT, noise_std=NOISE)
SETPOINTS, HOLD = (0.3, -0.4, 0.6, 0.0, -0.6), 0.8  # seconds
LIMITS = {"y_limits": (-0.5, 0.5), "rate_limit": 0.2}  # some set-points lie beyond them
CLOCKS = {"Wall": time.perf_counter, "Thread CPU": time.thread_time}
QUANTILES = {"Median": 0.5, "99%": 0.99, "99.9%": 0.999, "Greatest": 1.0}


def linear(x: float, y: float, u: float) -> tuple[float, float]:
    return 0.7 * x + 0.3 * u, 0.9 * y + 0.1 * x


def nonlinear(x: float, y: float, u: float) -> tuple[float, float]:
    """Its gain and its time constant vary severalfold."""
    return x, 0.8 * y - 0.3 * y**3 + 0.15 * np.sin(4 * y) + 0.1 * u + 0.4 * u**3


def affine(x: float, y: float, u: float) -> tuple[float, float]:
    return x, 0.7 * np.sin(y) + 0.3 * (2 + np.cos(3 * y)) * u


LOOPS: dict[str, tuple[Any, dict[str, Any], Any]] = {
    "GP-MPC, linear": (GPMPC, {}, linear),
    "GP-MPC, linear, limits": (GPMPC, LIMITS, linear),
    "GP-MPC, nonlinear": (GPMPC, {}, nonlinear),
    "GP-MPC, nonlinear, limits": (GPMPC, LIMITS, nonlinear),
    "GP-IMC, nonlinear": (GPIMC, {}, nonlinear),
    "BD-RGP, affine": (BDRGP, {}, affine),
}


class Rig:
    """A plant that moves on with every period that has passed, and times each step."""

    def __init__(self, advance: Any) -> None:
        self._advance, self._rng = advance, np.random.default_rng(0)
        self._state, self._u, self._periods, self._start = (0.0, 0.0), 0.0, 0, 0.0
        self._read_at: dict[str, float] = {}
        self.times: dict[str, list[float]] = {name: [] for name in CLOCKS}

    def read(self) -> float:
        self._start = self._start or time.perf_counter()
        while self._periods < round((time.perf_counter() - self._start) / DT):
            self._state, self._periods = self._advance(*self._state, self._u), self._periods + 1
        reading = self._state[1] + NOISE * self._rng.standard_normal()
        self._read_at = {name: clock() for name, clock in CLOCKS.items()}
        return reading

    def write(self, u: float) -> None:
        for name, start in self._read_at.items():
            self.times[name].append(CLOCKS[name]() - start)
        self._u, self._read_at = u, {}


def measure(agent: Any, rig: Rig, seconds: float) -> tuple[DeviceRun, int]:
    """The run, and how many fits were adopted."""
    models = [None]

    def note_model(sample: Any) -> None:
        if (model := getattr(agent, "model", None)) is not models[-1]:
            models.append(model)

    with TemporaryDirectory() as folder:
        run = run_device(
            agent,
            rig.read,
            rig.write,
            setpoint=lambda t: SETPOINTS[int(t / HOLD) % len(SETPOINTS)],
            safe=0,
            applied=0,
            steps=round(seconds / DT),
            log=f"{folder}/log.csv",
            checkpoint=f"{folder}/agent.npz",
            checkpoint_every=5,
            callback=note_model,
        )
    return run, len(models) - 1


def draw(times: dict[str, dict[str, Any]]) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, clock in zip(panels, CLOCKS, strict=True):
        for name, clocks in times.items():
            axes.ecdf(1e3 * np.asarray(clocks[clock]), complementary=True, label=name)
        axes.axvline(1e3 * DT, color="black", linestyle="--", label="The period")
        axes.set(xscale="log", yscale="log", xlabel=f"{clock} time of a step (ms)")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("Share of steps that take longer")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper")
    figure.savefig(PICTURE, dpi=110)


if __name__ == "__main__":
    seconds = float(sys.argv[1]) if len(sys.argv) > 1 else 20.0
    times: dict[str, dict[str, Any]] = {}
    heading("Loop", "Clock", *QUANTILES, "Overruns", "Samples missed", "Fits adopted")
    for name, (controller, options, plant) in LOOPS.items():
        rig = Rig(plant)
        run, fits = measure(controller(SPEC, seed=0, **options), rig, seconds)
        times[name] = rig.times
        for clock, values in times[name].items():
            spread = map(duration, np.quantile(values, list(QUANTILES.values())))
            row(name, clock, *spread, str(run.overruns), str(run.missed), str(fits))
    draw(times)
