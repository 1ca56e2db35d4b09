"""Transfer functions with dead time, and their exact sampled form under a held input."""

from dataclasses import dataclass
from functools import reduce
from math import floor
from typing import NamedTuple

import numpy as np
from scipy.linalg import expm

from gp_envs.checks import Array, non_negative

# The step response that gives the apparent dead time: this many points over so many times the
# sum of the time constants and the dead time, by when it has passed 63% of its final value.
_RESPONSE_POINTS = 3000
_RESPONSE_SPAN = 3.0


class Sampled(NamedTuple):
    """x[k+1] = a x[k] + b u[k - delay] + b_older u[k - delay - 1], and y[k] = c x[k]."""

    a: Array
    b: Array
    b_older: Array
    c: Array
    delay: int

    def frequency_response(self, frequencies: Array) -> Array:
        """At frequencies in radians a sample."""
        z = np.exp(1j * frequencies)[:, None]
        resolvent = z[:, :, None] * np.eye(len(self.a)) - self.a
        pushes = self.b + self.b_older / z
        states = np.linalg.solve(resolvent, pushes[:, :, None])[:, :, 0]
        return states @ self.c / z[:, 0] ** self.delay


@dataclass(frozen=True)
class Transfer:
    """numerator(s) / denominator(s) * exp(-delay s). Coefficients run from the highest power."""

    numerator: tuple[float, ...]
    denominator: tuple[float, ...]
    delay: float = 0.0

    def __post_init__(self) -> None:
        non_negative("delay", self.delay)
        if len(self.numerator) >= len(self.denominator) or self.denominator[0] == 0:
            raise ValueError("a transfer function needs more poles than zeros")

    def sampled(self, dt: float) -> Sampled:
        """Exact: a dead time that ends inside a sample splits it between two inputs."""
        order = len(self.denominator) - 1
        # The controllable form, with one more state that holds the input.
        rates = np.eye(order + 1, k=-1)
        rates[0, :order] = -np.array(self.denominator[1:]) / self.denominator[0]
        rates[0, order] = 1.0
        rates[order] = 0.0
        c = np.zeros(order)
        c[-len(self.numerator) :] = np.array(self.numerator) / self.denominator[0]

        delay = floor(self.delay / dt)
        whole_sample = expm(rates * dt)[:order]
        last_part = expm(rates * ((delay + 1) * dt - self.delay))[:order]
        b = last_part[:, order].copy()
        return Sampled(whole_sample[:, :order].copy(), b, whole_sample[:, order] - b, c, delay)

    def normalised_dead_time(self) -> float:
        """L / (L + T), from 0 for an integrator to 1 for a pure delay.

        The steepest tangent to the step response leaves zero at L, and it reaches 63% at L + T.
        """
        if self.denominator[-1] == 0:
            return 0.0
        duration = _RESPONSE_SPAN * np.sum(1 / np.abs(np.roots(self.denominator)))
        dt = duration / _RESPONSE_POINTS
        path = Transfer(self.numerator, self.denominator).sampled(dt)
        state = np.zeros(len(path.a))
        response = np.zeros(_RESPONSE_POINTS)
        for k in range(1, _RESPONSE_POINTS):
            state = path.a @ state + path.b
            response[k] = path.c @ state
        response *= self.denominator[-1] / self.numerator[-1]
        slopes = np.diff(response)
        steepest = np.argmax(slopes)
        apparent = self.delay + dt * (steepest - response[steepest] / slopes[steepest])
        return float(apparent / (self.delay + dt * np.argmax(response >= 1 - np.exp(-1))))


def lags(
    gain: float,
    *time_constants: float,
    delay: float = 0.0,
    lead: float = 0.0,
    poles: tuple[float, ...] = (1.0,),
) -> Transfer:
    """gain (1 + lead s) exp(-delay s) over each (1 + T s) and the polynomial `poles`."""
    factors = [(constant, 1.0) for constant in time_constants if constant]
    denominator = reduce(np.convolve, factors, np.array(poles, dtype=np.float64))
    numerator = (gain * lead, gain) if lead else (gain,)
    return Transfer(numerator, tuple(denominator.tolist()), delay)


INTEGRATOR = (1.0, 0.0)  # the polynomial s, as `poles`
