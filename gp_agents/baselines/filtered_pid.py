"""The PID law of a plant's control system, which the robust PID and the relay tuner both set.

    f[k] = f[k-1] + (y[k] - f[k-1]) / (1 + filter)
    i[k] = i[k-1] + ki (r - f[k])
    u[k] = kp (weight r - f[k]) + i[k] - kd (f[k] - f[k-1])

The integral does not push the input further past a limit.
"""

from typing import Any, ClassVar, NamedTuple

import numpy as np

from gp_agents.controllers.agent import Agent, UnsuitablePlant
from gp_agents.storage import Names
from gp_envs.checks import Array
from gp_envs.jit import inner


class Gains(NamedTuple):
    """With the sample as the unit of time, and signals in half-ranges."""

    kp: float
    ki: float
    kd: float
    filter: float
    weight: float


@inner
def pid_step(
    gains: Gains, filtered: float, integral: float, y: float, r: float
) -> tuple[float, float, float]:
    """The input, and the filtered output and the integral to carry on."""
    change = (y - filtered) / (1 + gains.filter)
    filtered += change
    direct = gains.kp * (gains.weight * r - filtered) - gains.kd * change
    lowest = min(integral, -1 - direct)
    highest = max(integral, 1 - direct)
    integral = min(max(integral + gains.ki * (r - filtered), lowest), highest)
    return min(max(direct + integral, -1.0), 1.0), filtered, integral


@inner
def resting_integral(gains: Gains, y: float, u: float) -> float:
    """The integral with which the law gives `u` for as long as `y` is at its set-point."""
    return u + gains.kp * (1 - gains.weight) * y


@inner
def feedback_response(gains: Gains, backward: complex) -> complex:
    """From -y to u, at the frequency where a delay of one sample multiplies by `backward`."""
    difference = 1 - backward
    numerator = gains.ki + difference * (gains.kp + gains.kd * difference)
    return numerator / (difference * (1 + gains.filter * difference))


class FilteredPID(Agent):
    """The law on one loop. A subclass sets `_gains`, and each episode starts without a bump."""

    saved_state: ClassVar[Names] = ("gains", "memory", "running")

    def __init__(self, env: Any, *, seed: int | None = None) -> None:
        super().__init__(env, seed=seed)
        if self.spec.n_u != 1 or self.spec.n_tracked != 1:
            raise UnsuitablePlant(
                f"{type(self).__name__} needs one input and one tracked output: use GPMPC"
            )
        self._gains = np.zeros(len(Gains._fields))
        self._memory = np.zeros(2)  # the filtered output and the integral
        self._running = False

    @property
    def gains(self) -> Gains:
        return Gains(*self._gains.tolist())

    def reset(self, applied: Any = None) -> None:
        super().reset(applied)
        self._running = False

    def _output(self) -> float:
        return self.signals.now.item(self.spec.tracked[0])

    def _shown_input(self) -> float:
        """The input that the plant is running on; the middle of its range if none is observed."""
        inputs = self.signals.history()[1]
        return inputs.item(0) if len(inputs) else 0.0

    def _take_over(self, y: float, u: float) -> None:
        """Go on from the output `y`, with `u` as the input that would hold it."""
        self._memory[:] = y, resting_integral(self.gains, y, u)
        self._running = True

    def _step(self) -> tuple[float, float, float]:
        gains = self.gains
        y, r = self._output(), self.signals.references().item(0)
        if self._running:
            filtered, integral = self._memory.tolist()
        else:
            filtered = y
            integral = resting_integral(gains, y, self._shown_input())
            if self.signals.taking_over:  # the old controller has answered the present error
                integral -= gains.kp * gains.weight * (r - y)
        if self.signals.patched:  # an error that is not measured must not be integrated
            gains = gains._replace(ki=0.0)
        return pid_step(gains, filtered, integral, y, r)

    def _decide(self) -> Array:
        return np.array(self._step()[:1])

    def _digest(self) -> None:
        self._memory[:] = self._step()[1:]
        self._running = True
        super()._digest()
