"""An asymmetric relay experiment on a loop of unknown sign, noise and speed, in half-ranges.

It listens with the input steady, to measure the noise. It steps the input until the output has
clearly moved, which gives the sign. Then it switches each time the output crosses its first level.
The two sides of the relay differ in size, so that the record shows the static gain too.
"""

from enum import IntEnum

import numpy as np

from gp_agents.storage import Storable
from gp_envs.checks import Array

_LONGEST_RECORD = 400  # samples; then the model is fitted to whatever there is
_LISTENING = 8  # samples, at least
_LONGEST_WAIT = 50  # samples for the output to come to rest; an integrator may never do so
_STEADY = 0.02  # a change over the listening time that is small beside `_CLEAR_MOVE`
_FIRST_AMPLITUDE = 0.2  # a tenth of the range, the usual default of commercial tuners
_ASYMMETRY = 1.5
_STEP_PATIENCE = 25  # samples without a clear move, after which the amplitude grows
_RELAY_PATIENCE = 50  # the same between switches, where the output has to turn round first
_GROWTH = 1.04  # a sample
_HYSTERESIS = 2.5  # deviations of the noise
_LEAST_HYSTERESIS = 0.005  # a rounded sensor at rest can show no noise at all
_CLEAR_MOVE = 0.06  # beyond the hysteresis: more than the dip of an inverse response
_RUNAWAY = 0.6  # from the first level, after which the relay is not holding the loop
_SWITCHES = 3  # after the step: one whole cycle, and the way into it


class Stage(IntEnum):
    LISTENING = 0
    STEPPING = 1
    SWITCHING = 2
    DONE = 3


class RelayExperiment(Storable):
    """Send `next_input`, and `record` what was applied and what came of it, until `done`."""

    saved_state = (
        "rows",
        "count",
        "stage",
        "level",
        "hysteresis",
        "move",
        "sign",
        "switches",
        "waited",
    )

    def __init__(self) -> None:
        self._rows = np.zeros((_LONGEST_RECORD, 2))  # u[k] and y[k]
        self._count = 0
        self._stage = Stage.LISTENING
        self._level = 0.0
        self._hysteresis = 0.0
        self._move = 0.0  # of the input, from where it began
        self._sign = 0.0
        self._switches = 0
        self._waited = 0

    @property
    def done(self) -> bool:
        return self._stage is Stage.DONE

    @property
    def u(self) -> Array:
        return self._rows[: self._count, 0]

    @property
    def y(self) -> Array:
        return self._rows[: self._count, 1]

    @property
    def noise(self) -> float:
        """From second differences, whose median ignores a trend and the corners of a response."""
        gaussian_median = 0.6745 * np.sqrt(6)
        return float(np.median(np.abs(np.diff(self.y, 2))) / gaussian_median)

    def next_input(self, running: float) -> float:
        """`running` is the input that the plant is on, which matters only at the first sample."""
        return self.u.item(0) + self._move if self._count else running

    def record(self, u: float, y: float, next_y: float) -> None:
        self._rows[self._count] = u, y
        self._count += 1
        if self._stage is Stage.LISTENING:
            self._listen()
        elif self._stage is Stage.STEPPING:
            self._step(next_y - self._level)
        else:
            self._relay(next_y - self._level)
        if self._count == _LONGEST_RECORD:
            self._stage = Stage.DONE

    def _listen(self) -> None:
        if self._count < _LISTENING:
            return
        recent = self.y[-_LISTENING:]
        trend = np.polyfit(np.linspace(0, 1, _LISTENING), recent, 1)[0]
        self._hysteresis = max(_HYSTERESIS * self.noise, _LEAST_HYSTERESIS)
        if abs(trend) < _STEADY + self._hysteresis or self._count >= _LONGEST_WAIT:
            self._level = float(recent.mean())
            self._move = _FIRST_AMPLITUDE if self.u[0] <= 0 else -_FIRST_AMPLITUDE  # into the room
            self._stage = Stage.STEPPING

    def _step(self, deviation: float) -> None:
        if abs(deviation) > _CLEAR_MOVE + self._hysteresis:
            self._sign = float(np.sign(deviation * self._move))
            self._stage = Stage.SWITCHING
            self._switch()
        else:
            self._wait(_STEP_PATIENCE)

    def _relay(self, deviation: float) -> None:
        progress = deviation * self._sign * np.sign(self._move)
        if progress > self._hysteresis:
            self._switch()
        elif self._waited > _RELAY_PATIENCE and (progress < -_RUNAWAY or abs(self.u[-1]) >= 1):
            self._give_up_waiting()
        else:
            self._wait(_RELAY_PATIENCE)

    def _give_up_waiting(self) -> None:
        """The output will not cross. If it was really pushed, a drift gave the wrong sign."""
        if abs(self.u[-1] - self.u[0]) < _FIRST_AMPLITUDE:
            self._stage = Stage.DONE  # the input has no room on this side: fit what there is
            return
        self._sign = -self._sign
        self._move = float(np.copysign(_FIRST_AMPLITUDE, self._move))
        self._switches = 0
        self._switch()

    def _switch(self) -> None:
        self._move *= -_ASYMMETRY if self._switches % 2 else -1 / _ASYMMETRY
        self._switches += 1
        self._waited = 0
        if self._switches > _SWITCHES:
            self._stage = Stage.DONE

    def _wait(self, patience: int) -> None:
        """A weak plant, or a load, can keep the output from crossing: push harder."""
        self._waited += 1
        if self._waited > patience:
            self._move = float(np.clip(self._move * _GROWTH, -1, 1))
