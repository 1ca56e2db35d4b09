"""The settings of least IAE on a model, within limits that hold on all that its log allows.

The search is that of the best robust PID. Its task is a step of the set-point and then one of a
load, sized and timed by the plant's own response, so that no unit or sample time matters.
"""

from dataclasses import dataclass
from math import log10

import numpy as np

from gp_agents.baselines.coprime import Factors
from gp_agents.baselines.filtered_pid import Gains
from gp_agents.baselines.robust_design import (
    FREQUENCIES,
    UNSTABLE,
    Demands,
    Trial,
    excess,
    searched,
    simulated,
    simulated_iae,
    ultimate_point,
)
from gp_agents.baselines.tuning.pair import Pair
from gp_agents.identification.describing.operating import Rest
from gp_agents.identification.describing.responses import TIMES, linear_steps, times_in_reach
from gp_envs.checks import Array

SETTLED = 0.05  # of a step, or of a load's peak
# A plant that the log allows may exceed Ms by this factor, which takes 1.6 to a little under 2.
_LEEWAY = 1.15
_LATER = 0.5  # samples: a model's dead time is whole, so its weights' doubt does not cover this
_CONCENTRATION = 7.0  # a wrong shape shows on a step's steep part, at this many times its RMS
_MOST_LAG = 0.7  # radians at the ultimate frequency: larger errors are loads, not a wrong shape
_EASED = 1.15  # times the least Ms that can be had: at the very least there is no integral action
# Half-ranges of the actuator. The load is large, since most loops are there to reject one.
_STEP, _LOAD = 0.6, 0.3
_WORTH = 0.98  # of a PI's IAE: a derivative that gains less is left out
_SLOWER = 20.0  # the set-point's step is what `_STEP` does this far below the ultimate frequency
_PERIODS = 8  # ultimate ones between events: a robust loop settles in about three
_SHORTEST, _LONGEST = 75, 20_000  # samples between events
_LEAST_FILTER = 0.03  # radians of lag at the ultimate frequency: it costs little, and bounds N
_ATTEMPTS = 4
_TINY_NOISE = 1e-4  # half-ranges: even a log without noise gives no licence for any gain


@dataclass(frozen=True)
class Wishes:
    """The options of `tune_pid` that shape the design, checked."""

    ms: float
    insists: bool  # on that Ms
    derivative: bool
    weight: float | None
    input_noise: float


@dataclass(frozen=True, eq=False)
class Design:
    """`eased` is the factor by which the limits had to be raised; 1 if they are kept."""

    gains: Gains
    trial: Trial
    eased: float


def designed(pair: Pair, rest: Rest, doubts: Factors, wishes: Wishes) -> Design:
    plant = pair.plant(rest)
    noise = max(pair.spec.noise_std[0] / pair.spec.y_scale[1, 0], _TINY_NOISE)
    gain, frequency = ultimate_point(plant)
    later = max(min(_hidden_delay(pair, rest), _MOST_LAG / frequency), _LATER)
    demands = _demands(plant, later, doubts, wishes.ms, 2 * wishes.input_noise / noise)
    slow = np.searchsorted(FREQUENCIES, frequency / _SLOWER)
    reach = _STEP * abs(plant.numerator[slow] / plant.denominator[slow])
    hold = int(np.clip(_PERIODS * 2 * np.pi / frequency, _SHORTEST, _LONGEST))
    size, eased = 1.0, 1.0
    for _ in range(_ATTEMPTS):
        trial = _trial(pair, rest, size * reach * np.sign(gain), size * _LOAD, hold, noise)
        gains = _best(trial, _raised(demands, eased), gain, frequency, wishes)
        over = excess(gains, _raised(demands, eased))
        if over > UNSTABLE:
            raise ValueError(
                f"found no {'PID' if wishes.derivative else 'PI'} that is stable on every plant "
                "that the log allows: check that the input acts on the output, log a larger or "
                "longer test, or use GPMPC"
            )
        if over > 1 and wishes.insists:
            raise ValueError(
                f"found no settings that keep Ms and Mt within {wishes.ms:g} and the input's noise "
                f"within its limit: try an ms of {wishes.ms * over * _EASED:.2g}, allow more "
                "noise, or leave ms out"
            )
        if over > 1:
            eased *= over * _EASED
            gains = _best(trial, _raised(demands, eased), gain, frequency, wishes)
        u, y = simulated(gains, without_noise(trial))
        if np.abs(u[hold - 1 :: hold]).max() >= 1:  # the plant ran away from the actuator
            size /= 3
        elif _settles(y - trial.reference) or hold == _LONGEST:
            break
        else:
            hold = min(3 * hold, _LONGEST)
    return Design(gains, trial, eased)


def _best(trial: Trial, demands: Demands, gain: float, frequency: float, wishes: Wishes) -> Gains:
    """`gain` and `frequency` are the ultimate ones. Noise can keep the gains far below them."""
    units = gain * frequency ** np.array([0, 1, -1])
    weights = (0, 1) if wishes.weight is None else (wishes.weight,) * 2
    filters = log10(_LEAST_FILTER / frequency), max(log10(1 / frequency), 1)
    box = [(-4, 0.5), (-7, 0), (-2.5, 1), filters, weights]
    pi = searched(trial, demands, units * [1, 1, 0], [box])
    if not wishes.derivative:
        return pi
    pid = searched(trial, demands, units, [box])

    def rank(gains: Gains, share: float) -> tuple[float, float]:
        return max(excess(gains, demands), 1.0), share * simulated_iae(gains, trial)

    return pi if rank(pi, _WORTH) <= rank(pid, 1.0) else pid


def without_noise(trial: Trial) -> Trial:
    return trial._replace(noise=np.zeros_like(trial.noise))


def _settles(errors: Array) -> bool:
    """Whether the error after each event is small for the last third of the time to the next."""
    each = np.abs(errors).reshape(2, -1)
    late = each[:, -each.shape[1] // 3 :]
    return bool(np.all(late.max(axis=1) <= SETTLED * each.max(axis=1)))


def _hidden_delay(pair: Pair, rest: Rest) -> float:
    """Samples of dead time that could lie in the model's errors on rows that it was not fitted to.

    The weights' doubt takes the model's form to be right. A simple one is often early.
    """
    model, j = pair.model, pair.output
    if model.miss is None:
        return 0.0
    unexplained = model.miss[j] ** 2 - (model.noise_std[j] / model.y_scale[1, j]) ** 2
    response = linear_steps([rest])[0]
    step = 2 * response[: times_in_reach(response), j, pair.input]  # across the logged range
    steepest = np.abs(np.diff(step) / np.diff(TIMES[: len(step)])).max()
    return float(_CONCENTRATION * np.sqrt(unexplained) / steepest) if unexplained > 0 else 0.0


def _demands(
    plant: Factors, delay: float, doubts: Factors, ms: float, noise_gain: float
) -> Demands:
    later = plant.numerator * np.exp(-1j * delay * FREQUENCIES)
    plants = Factors(
        np.vstack([plant.numerator, later, doubts.numerator]),
        np.vstack([plant.denominator, plant.denominator, doubts.denominator]),
    )
    others = np.ones(len(plants.numerator) - 1)
    return Demands(
        plants, ms * np.append(1, _LEEWAY * others), np.append(noise_gain, np.inf * others)
    )


def _raised(demands: Demands, factor: float) -> Demands:
    return Demands(demands.plants, factor * demands.sensitivity, factor * demands.noise_gain)


def _trial(pair: Pair, rest: Rest, step: float, load: float, hold: int, noise: float) -> Trial:
    """Both events ask for the input to move towards its farther limit."""
    running = pair.resting_input(rest)
    towards = -1.0 if running > 0 else 1.0
    return Trial(
        path=pair.path(rest),
        bend=0.0,
        shift=np.repeat([0.0, -towards * load], hold) - running,
        gain=np.ones(2 * hold),
        unforced=np.zeros(2 * hold + 1),
        reference=np.full(2 * hold, towards * step),
        noise=noise * np.random.default_rng(0).standard_normal(2 * hold),
        first_input=(running, running),
        input_delay=0,
    )
