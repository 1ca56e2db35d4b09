"""What one input does to one output, as an engineer would say it.

Each figure is worked out alike for a stack of linear systems: the model at its operating point,
which gives the value; plants drawn from its uncertainty, which give the 95% interval; and the model
at its other steady states, which give the range over the trained region.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gp_agents.identification.describing.operating import Fitted, Rest, drawn, names_of
from gp_agents.identification.describing.reduction import (
    BENDS,
    Reduced,
    Responses,
    refitted,
    simplest,
)
from gp_agents.identification.describing.responses import (
    TAILS,
    TIMES,
    linear_steps,
    times_in_reach,
    times_to_settle,
)
from gp_envs.checks import Array

STABILITIES = "stable", "integrating", "unstable"  # from best to worst
_NOTHING = 1e-6  # half-ranges of output for one of input
_SURE = 1.5  # times its 95% band: among a response's many times, some leave that by chance
_INSTANT = 0.25  # samples: a lag this short is over by the next one
_VISIBLE = 0.02  # the share of a response that a move the wrong way must reach
_STILL_MOVING = 0.1  # the share that it must move by in its second half, to count as unsettled
_RINGS = 0.7  # with more damping a pair of poles has no resonant peak, and passes for two lags
_SETTLES = 3.0  # time constants in a response, by which a mode is plainly no integrator
_HALF_SAMPLE = 0.5  # a model's delay is whole, so the doubt about its weights does not cover this


class Estimate(NamedTuple):
    """A value and its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def clear(self) -> bool:
        """Whether its sign is known."""
        return self.low > 0 or self.high < 0


class Resonance(NamedTuple):
    """The undamped period, and the damping ratio, which is negative if the swings grow."""

    period: Estimate
    damping: Estimate


@dataclass(frozen=True)
class Channel:
    """From one input to one output, in physical units, and time in those of `dt`.

    Attributes:
        responds: False if the model cannot tell the effect from none. Only `gain` is then given.
        stability: "stable", "integrating" or "unstable".
        gain: The output's steady change for a unit of input; None if it integrates.
        slope: If it integrates, its rate of change for a unit of input.
        integrators: How many. With two, `slope` is an acceleration.
        time_constants: Those that show, slowest first. A negative one is that of a runaway.
        dead_time: The apparent one, which takes in lags too short to show.
        inverse_response: Whether the output first moves the wrong way.
        misfit: The largest share of the step response that these figures miss.
        gain_range: The least and greatest gain, or slope, over the trained region.
        time_range: Likewise for the slowest of the time constants and periods.
    """

    input: str
    output: str
    responds: bool
    stability: str
    gain: Estimate | None
    slope: Estimate | None = None
    integrators: int = 0
    time_constants: tuple[Estimate, ...] = ()
    resonances: tuple[Resonance, ...] = ()
    dead_time: Estimate | None = None
    inverse_response: bool = False
    misfit: float = 0.0
    gain_range: tuple[float, float] | None = None
    time_range: tuple[float, float] | None = None


class Stack:
    """A model's linear systems at its operating point, in draws, and elsewhere, in that order."""

    def __init__(
        self, model: Fitted, rest: Rest, firm: Any, seed: int, elsewhere: list[Rest]
    ) -> None:
        self._model, self._rest = model, rest
        own = _figures([rest, *elsewhere])
        draws = drawn(model, rest, firm, seed, lambda plants: _figures([r for _, r in plants]))
        self._draws = slice(1, 1 + len(draws[0]))
        steps, self._gains, self._delays, growths = (
            np.concatenate([mine[:1], others, mine[1:]])
            for mine, others in zip(own, draws, strict=True)
        )
        low, high = np.quantile(steps[self._draws], TAILS, axis=0)
        count, growth = times_in_reach(steps[0], (high - low) / 2), self._estimate(growths)
        # A runaway leaves the logged range too soon to be told from a parabola, so it goes on.
        if growth.low > 0 and growth.value * TIMES[count - 1] > BENDS:
            count = max(count, int(np.searchsorted(TIMES, _SETTLES / growth.value)) + 1)
        self._steps = steps[:, :count]
        self._all_settle = self._steps.shape[1] == len(TIMES)

    def _estimate(self, values: Array) -> Estimate:
        low, high = np.quantile(values[self._draws], TAILS, method="inverted_cdf")
        return Estimate(float(values[0]), float(min(low, values[0])), float(max(high, values[0])))

    def _range(self, values: Array) -> tuple[float, float]:
        over_region = np.delete(values, self._draws)
        return float(over_region.min()), float(over_region.max())

    def _runs_on(self, steps: Array) -> bool:
        """Whether a response is clearly still on its way, or swinging, when it is cut short."""
        if self._all_settle:
            return False
        late = steps[:, np.searchsorted(TIMES, TIMES[steps.shape[1] - 1] / 2) :]
        moves = late - late[:, :1]
        largest = self._estimate(moves[:, np.argmax(np.abs(moves[0]))])
        return largest.clear and abs(largest.value) > _STILL_MOVING * np.abs(steps[0]).max()

    def _clear_moves(self, steps: Array) -> Array:
        """The response at those times when its sign is known and its size shows."""
        low, high = np.quantile(steps[self._draws], TAILS, axis=0)
        least = max(_VISIBLE * min(np.abs(steps[0]).max(), 1.0), _NOTHING)
        return steps[0, np.abs(steps[0]) > np.maximum(least, _SURE * (high - low) / 2)]

    def _reduced(self, steps: Array, moved: int) -> Reduced:
        # Errors count against the response's size, or the logged range while it outgrows that.
        so_far = np.maximum.accumulate(np.abs(steps), axis=1)
        weights = 1 / np.maximum(so_far, np.clip(so_far[:, -1:], _NOTHING, 1.0))
        times = TIMES[: steps.shape[1]] + self._delays[:, moved, None]
        responses = Responses(times, steps, weights)
        first = simplest(responses.rows(np.array([0])), self._rest.a)
        return refitted(np.repeat(first.parameters, len(steps), axis=0), first.zeros, responses)

    def channel(self, output: int, moved: int) -> Channel:
        model, steps = self._model, self._steps[:, :, output, moved]
        (u_names, y_names), dt = names_of(model), model.dt or 1.0
        unit = model.y_scale[1, output] / model.u_scale[1, moved]
        runs_on, moves = self._runs_on(steps), self._clear_moves(steps)
        # Beside an output that integrates, the least leak from it would swamp a steady gain.
        steady = runs_on or self._all_settle
        gains = unit * (self._gains[:, output, moved] if steady else steps[:, -1])
        if not len(moves):
            return Channel(u_names[moved], y_names[output], False, "stable", self._estimate(gains))

        count = times_to_settle(steps[0])
        reduced = self._reduced(steps[:, :count], moved)
        poles = reduced.poles
        integrators = self._integrators(poles * TIMES[count - 1]) if runs_on else 0
        unstable = runs_on and bool(np.any(poles[0, integrators:].real > 0))
        poles = poles[:, integrators:]
        if integrators:
            gains = unit * reduced.numerators[:, 0] / np.prod(-poles, axis=1).real / dt**integrators
        gain = self._estimate(gains)
        lags, resonances = self._modes(poles, dt)
        ends = np.sign(gain.value) * (not unstable) * gain.clear
        dead, soonest, latest = self._estimate(reduced.dead_times.round(2))
        soonest, latest = min(soonest, dead - _HALF_SAMPLE), max(latest, dead + _HALF_SAMPLE)
        return Channel(
            input=u_names[moved],
            output=y_names[output],
            responds=True,
            stability=STABILITIES[2 if unstable else min(integrators, 1)],
            gain=None if integrators else gain,
            slope=gain if integrators else None,
            integrators=integrators,
            time_constants=lags,
            resonances=resonances,
            dead_time=Estimate(dt * dead, dt * max(soonest, 0.0), dt * latest),
            inverse_response=bool(moves[0] * ends < 0),
            misfit=float(reduced.misfit[0]),
            gain_range=self._range(gains),
            time_range=self._time_range(poles, dt),
        )

    def _integrators(self, poles: Array) -> int:
        """How many modes hardly decay or grow in a response, whose length is the poles' unit."""
        rates = [self._estimate(pole.real) for pole in poles.T]
        if any(rate.low > BENDS for rate in rates):  # a runaway hides whether the others settle
            flat = np.abs(poles).max(axis=0) < BENDS
        else:
            flat = np.abs(poles[0]) < [BENDS if rate.clear else _SETTLES for rate in rates]
        return int(np.cumprod(flat).sum())

    def _modes(self, poles: Array, dt: float) -> tuple[tuple[Estimate, ...], tuple[Resonance, ...]]:
        lags, resonances, k = [], [], 0
        while k < poles.shape[1]:
            if _rings(poles[0, k]) and k + 1 < poles.shape[1]:
                frequency = np.sqrt(np.abs(poles[:, k] * poles[:, k + 1]))
                damping = -(poles[:, k] + poles[:, k + 1]).real / (2 * frequency)
                period = self._estimate(2 * np.pi * dt / frequency)
                resonances.append(Resonance(period, self._estimate(damping)))
                k += 2
            else:
                if abs(poles[0, k]) < 1 / _INSTANT:
                    lags.append(_inverse(self._estimate(_decay_rates(poles[:, k]) / dt)))
                k += 1
        return tuple(lags), tuple(resonances)

    def _time_range(self, poles: Array, dt: float) -> tuple[float, float] | None:
        if not poles.size or abs(poles[0, 0]) > 1 / _INSTANT:
            return None
        slowest = poles[:, 0]
        samples = 2 * np.pi / np.abs(slowest) if _rings(slowest[0]) else 1 / _decay_rates(slowest)
        return self._range(dt * np.maximum(np.abs(samples), _INSTANT))


def _rings(pole: complex) -> bool:
    return abs(pole.real) < _RINGS * abs(pole)


def _decay_rates(poles: Array) -> Array:
    """A well-damped pair counts as two equal lags with the same sum."""
    return -1 / (1 / poles).real


def _inverse(rate: Estimate) -> Estimate:
    """A rate that may be zero leaves its time constant unbounded."""
    low, high = (1 / end if end * rate.value > 0 else np.inf * rate.value for end in rate[:0:-1])
    return Estimate(1 / rate.value, low, high)


def _figures(rests: list[Rest]) -> list[Array]:
    """Step responses, steady gains, delays, and the quickest mode's growth in a sample."""
    gains = [rest.c @ np.linalg.lstsq(np.eye(len(rest.a)) - rest.a, rest.b)[0] for rest in rests]
    delays = np.array([rest.delays for rest in rests], float)
    growths = np.abs(np.linalg.eigvals(np.array([rest.a for rest in rests]))).max(axis=1) - 1
    return [linear_steps(rests), np.array(gains), delays, growths]
