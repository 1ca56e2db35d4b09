"""What settings do on a model: the loop's margins, and its answer to a set-point and a load."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gp_agents.baselines.coprime import Factors
from gp_agents.baselines.filtered_pid import Gains, feedback_response
from gp_agents.baselines.robust_design import (
    FREQUENCIES,
    UNSTABLE,
    Demands,
    Trial,
    excess,
    simulated,
)
from gp_agents.baselines.tuning.design import SETTLED, without_noise
from gp_agents.baselines.tuning.pair import Pair
from gp_agents.scale import unscaled
from gp_envs.checks import Array
from gp_envs.plants.transfer import Sampled

_FINE = np.geomspace(FREQUENCIES[0] / 10, np.pi, 6000)  # steps of 0.2%, which margins are good to
_RISEN = 0.9  # of a step


def _controller(gains: Gains, frequencies: Array) -> Array:
    return np.array([feedback_response(gains, each) for each in np.exp(-1j * frequencies)])


def sensitivities(gains: Gains, plants: Factors) -> Array:
    """S = 1 / (1 + C G) of each plant, at `FREQUENCIES`."""
    fed_back = _controller(gains, FREQUENCIES) * plants.numerator
    return plants.denominator / (plants.denominator + fed_back)


def worst_ms(gains: Gains, plants: Factors) -> float:
    """Infinite if the loop is unstable on any of them."""
    any_peak = np.full(len(plants.numerator), np.inf)
    if excess(gains, Demands(plants, any_peak, any_peak)) >= UNSTABLE:
        return np.inf
    return float(np.abs(sensitivities(gains, plants)).max())


@dataclass(frozen=True)
class Margins:
    """Of the sampled loop on the model at its operating point.

    Attributes:
        ms: The peak of the sensitivity; `mt` is that of the complementary sensitivity.
        worst_ms: The greatest Ms over plants drawn from the model's uncertainty and rivals.
        gain: The factor on the plant's gain at which the loop turns unstable.
        low_gain: The same below 1, which an unstable plant has; 0 if there is none.
        phase: In degrees.
        delay: The further dead time at which it turns unstable, in the unit of `dt`.
        input_noise: The deviation that the sensor's noise gives the input, in its own units.
    """

    ms: float
    mt: float
    worst_ms: float
    gain: float
    low_gain: float
    phase: float
    delay: float
    input_noise: float

    @classmethod
    def of(cls, gains: Gains, pair: Pair, path: Sampled, doubts: Factors) -> Self:
        controller = _controller(gains, _FINE)
        loop = controller * path.frequency_response(_FINE)
        sensitivity = np.abs(1 / (1 + loop))
        on_axis = np.append(_where_zero(loop.imag, loop.real), loop[-1].real)
        critical = -1 / on_axis[on_axis < 0]
        crossovers = _where_zero(np.abs(loop) - 1, _FINE)
        spare_lags = np.angle(-_where_zero(np.abs(loop) - 1, loop))
        noise_power = np.trapezoid(np.abs(controller * sensitivity) ** 2, _FINE) / np.pi
        return cls(
            ms=float(sensitivity.max()),
            mt=float(np.abs(loop * sensitivity).max()),
            worst_ms=max(worst_ms(gains, doubts), float(sensitivity.max())),
            gain=float(critical[critical > 1].min(initial=np.inf)),
            low_gain=float(critical[critical < 1].max(initial=0.0)),
            phase=float(np.degrees(np.abs(spare_lags).min(initial=np.pi))),
            delay=pair.spec.dt * float((spare_lags % (2 * np.pi) / crossovers).min(initial=np.inf)),
            input_noise=float(np.sqrt(noise_power) * pair.unit * pair.spec.noise_std[0]),
        )


def _where_zero(signal: Array, values: Array) -> Array:
    """`values`, interpolated wherever `signal` changes sign."""
    at = np.flatnonzero(signal[:-1] * signal[1:] < 0)
    share = signal[at] / (signal[at] - signal[at + 1])
    return values[at] + share * (values[at + 1] - values[at])


@dataclass(frozen=True, eq=False, repr=False)
class Response:
    """The loop on the linearised model, from rest and with no noise, in physical units.

    The set-point moves by `step` at time 0, and `load` is added to the input from `load_time` on.
    At `time[k]` the controller reads `y[k]` and sends `u[k]`. A time never reached is infinite.
    """

    time: Array
    y: Array
    u: Array
    step: float
    load: float
    load_time: float

    @classmethod
    def of(cls, gains: Gains, pair: Pair, trial: Trial, resting_output: float) -> Self:
        running, share = trial.first_input[0], min(1.0, 1 / abs(trial.reference[0]))
        loads = share * (trial.shift + running)  # the design's events, made to fit in the log
        trial = trial._replace(reference=share * trial.reference, shift=loads - running)
        spec, (u, y) = pair.spec, simulated(gains, without_noise(trial))
        half_u, half_y = spec.u_scale[1, 0], spec.y_scale[1, 0]
        return cls(
            time=spec.dt * np.arange(len(u), dtype=np.float64),
            y=resting_output + half_y * np.append(0.0, y[:-1]),
            u=unscaled(u, spec.u_scale),
            step=float(half_y * trial.reference[0]),
            load=float(half_u * loads[-1]),
            load_time=spec.dt * (len(u) // 2),
        )

    @property
    def setpoint(self) -> float:
        return float(self.y[0] + self.step)

    @property
    def overshoot(self) -> float:
        """As a share of the step."""
        return max(float((self._errors[0] / self.step).max()), 0.0)

    @property
    def rise_time(self) -> float:
        """From the step until the output has gone 90% of the way."""
        risen = np.flatnonzero(1 + self._errors[0] / self.step >= _RISEN)
        return float(self.time[risen[0]]) if len(risen) else np.inf

    @property
    def settling_time(self) -> float:
        """From the step until the error stays within 5% of it."""
        return self._time_to_stay(self._errors[0], self.step)

    @property
    def load_peak(self) -> float:
        """The largest error that the load causes."""
        return float(np.abs(self._errors[1]).max())

    @property
    def recovery_time(self) -> float:
        """From the load until the error stays within 5% of that peak."""
        return self._time_to_stay(self._errors[1], self.load_peak)

    @property
    def _errors(self) -> Array:
        return (self.y - self.setpoint).reshape(2, -1)

    def _time_to_stay(self, errors: Array, size: float) -> float:
        after = np.flatnonzero(np.abs(errors) > SETTLED * abs(size)).max(initial=-1) + 1
        return float(self.time[after]) if after < len(errors) else np.inf
