"""Whether a run was sound, judged on the outputs without their noise and on the inputs."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from gp_agents.evaluation.rehearsal.scenario import Scenario, Stage
from gp_envs.checks import Array

_BAND = 0.05  # of the largest step of the set-point
_LEAST_BAND = 0.02  # half-ranges of the log, for a run with small steps or none
_NOISE = 3.0  # deviations of the sensor's noise: a controller cannot be asked to see less
_INPUT_SWING = 0.2  # half-ranges of the actuator each way, which no calm loop's noise reaches
_TURNS = 2  # from one side of a band to the other and back: an overshoot makes only one


class Verdict(StrEnum):
    """From best to worst."""

    PASSES = "passes"
    UNSETTLED = "does not settle"
    BREAKS_A_LIMIT = "breaks a limit"
    CYCLES = "cycles"
    DIVERGES = "diverges"
    RAISES = "raises an error"

    @property
    def severity(self) -> int:
        return list(Verdict).index(self)


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """Row k holds u[k], and the y[k+1] and r[k+1] that followed; NaN after an early end.

    Attributes:
        plant: Its name in the table.
        detail: Where or why it failed.
        y: Without the sensor's noise.
    """

    plant: str
    verdict: Verdict
    detail: str
    u: Array
    y: Array
    r: Array


class Judge:
    """Of runs through these stages, each of which lasts alike."""

    def __init__(self, scenario: Scenario, stages: list[Stage], noise_std: Array) -> None:
        self._spec, self._limits, self._stages = scenario.spec, scenario.limits, stages
        self._tracked = list(self._spec.tracked)
        start = scenario.levels(scenario.rest)[2]
        steps = np.diff([start[self._tracked], *(stage.setpoint for stage in stages)], axis=0)
        self._slack = np.maximum(_NOISE * noise_std, _LEAST_BAND * scenario.model.y_scale[1])
        self._band = self._slack.copy()
        self._band[self._tracked] = np.maximum(
            self._slack[self._tracked], _BAND * np.abs(steps).max(axis=0)
        )

    def verdict(self, u: Array, y: Array) -> tuple[Verdict, str]:
        """The worst of any stage, and a few words on it."""
        found = [self._of_stage(*each) for each in self._by_stage(u, y)]
        return max(found, key=lambda pair: pair[0].severity)

    def settles_early(self, u: Array, y: Array) -> bool:
        """Whether each stage is settled in all of its second half."""
        return all(self._settled(stage, y[len(y) // 2 :]) for stage, _, y in self._by_stage(u, y))

    def _by_stage(self, u: Array, y: Array) -> list[tuple[Stage, Array, Array]]:
        count = len(self._stages)
        return list(zip(self._stages, np.split(u, count), np.split(y, count), strict=True))

    def _of_stage(self, stage: Stage, u: Array, y: Array) -> tuple[Verdict, str]:
        spec, half, quarter = self._spec, len(y) // 2, len(y) // 4
        settled = self._settled(stage, y[-quarter:])
        swinging = list(zip(spec.u_names, u[half:].T, _INPUT_SWING * spec.u_scale[1], strict=True))
        if not settled:
            swinging[:0] = zip(spec.y_names, y[half:].T, self._band, strict=True)
        for name, signal, band in swinging:
            if _turns(signal, band) >= _TURNS:
                return Verdict.CYCLES, f"{name} swings by {np.ptp(signal):.3g} after {stage.name}"
        beyond = np.maximum(self._limits[0] - y, y - self._limits[1]).max(axis=0)
        j = int(np.argmax(beyond / self._slack))
        if beyond[j] > self._slack[j]:
            where = f"{spec.y_names[j]} is {beyond[j]:.3g} past it after {stage.name}"
            return Verdict.BREAKS_A_LIMIT, where
        if settled:
            return Verdict.PASSES, ""
        stuck = np.any(np.all(u[-quarter:] == np.array(spec.u_range)[:, None], axis=1))
        why = ", with an input at its limit" if stuck else ""
        return Verdict.UNSETTLED, f"after {stage.name}{why}"

    def _settled(self, stage: Stage, y: Array) -> bool:
        """An output with no set-point, or with one at or past its limit, need only be steady."""
        wanted = np.full(self._spec.n_y, np.nan)
        wanted[self._tracked] = stage.setpoint
        low, high = self._limits
        reachable = (wanted > low + self._band) & (wanted < high - self._band)
        middle = (y.min(axis=0) + y.max(axis=0)) / 2
        return bool(np.all(np.abs(y - np.where(reachable, wanted, middle)) <= self._band))


def _turns(signal: Array, band: float) -> int:
    """How often it goes from one side of a band about its mean to the other."""
    offsets = signal - signal.mean()
    return int(np.count_nonzero(np.diff(np.sign(offsets[np.abs(offsets) > band]))))
