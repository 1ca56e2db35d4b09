"""The 133 processes of Åström & Hägglund (2004), and the task that they are scored on."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from gp_envs.checks import Array, whole
from gp_envs.plants.base import Plant, transfer_plant
from gp_envs.plants.linear import TransferModel
from gp_envs.plants.transfer import INTEGRATOR, Transfer, lags
from gp_envs.references import Reference, Steps
from gp_envs.spec import LoopSpec

HOLD = 150  # samples between steps of the set-point, and between those of the load
LEVELS = 6
SETPOINT_SIZES = (0.15, 0.45)  # in half-ranges, as are the next two
LOAD_SIZES = (0.04, 0.12)
_NOISE = 0.005
_SAMPLES_A_RESIDENCE_TIME = 20

_LAGS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.3, 1.5, 2, 4, 6, 8, 10, 20, 50, 100, 200, 500)
_DELAYS = (0.01, 0.02, 0.05, 0.1, 0.3, 0.5, 0.7, 0.9, 1)


@dataclass(frozen=True)
class AlternatingSteps(Reference):
    """`LEVELS` random levels, above and below `centre` in turn, each held for `HOLD` samples.

    The signal waits at `centre` for `wait` samples, which come off the last level.
    """

    sizes: tuple[float, float]
    scale: float = 1.0
    centre: float = 0.0
    wait: int = 0

    def values(self, rng: np.random.Generator) -> Array:
        levels = rng.uniform(*self.sizes, LEVELS) * (-1.0) ** np.arange(LEVELS)
        signal = np.append(np.zeros(self.wait), Steps(levels, HOLD).values(rng))
        return self.centre + self.scale * signal[: LEVELS * HOLD]


def batch_load(scale: float = 1.0) -> AlternatingSteps:
    """A load that steps half way between the steps of the set-point."""
    return AlternatingSteps(LOAD_SIZES, scale, wait=HOLD // 2)


@cache
def _processes() -> dict[str, tuple[Transfer, float]]:
    """By name: the transfer function and its residence time."""
    found = {}
    for lag in (*_LAGS, 1000):
        found[f"P1-{lag}"] = lags(1, lag, delay=1), 1 + lag
    for lag in (0.01, *_LAGS):
        found[f"P2-{lag}"] = lags(1, lag, lag, delay=1), 1 + 2 * lag
    for lag in (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 2, 5, 10):
        found[f"P3-{lag}"] = lags(1, 1, lag, lag), 1 + 2 * lag
    for order in range(3, 9):
        found[f"P4-{order}"] = lags(1, *[1] * order), order
    for ratio in _tenths(9):
        constants = [ratio**power for power in range(4)]
        found[f"P5-{ratio:g}"] = lags(1, *constants), sum(constants)
    for delay in _DELAYS:
        # An integrator has no residence time: 4 is the time that a unit input takes to add one.
        found[f"P6-{delay}"] = lags(0.25, 1 - delay, delay=delay, poles=INTEGRATOR), 4
    for lag in (1, 2, 5, 10):
        for delay in _DELAYS:
            found[f"P7-{lag}-{delay}"] = lags(1, lag, 1 - delay, delay=delay), 1 + lag
    for zero in _tenths(11):
        found[f"P8-{zero:g}"] = lags(1, 1, 1, 1, lead=-zero), 3 + zero
    for lag in _tenths(10):
        found[f"P9-{lag:g}"] = lags(1, 1, poles=(lag**2, 1.4 * lag, 1)), 1 + 1.4 * lag
    return found


def _tenths(count: int) -> list[float]:
    return [tenths / 10 for tenths in range(1, count + 1)]


BATCH_PROCESSES = tuple(_processes())


def _index_of(process: str | int) -> int:
    if not isinstance(process, str):
        return whole("process", process, 0, len(BATCH_PROCESSES) - 1)
    if process not in BATCH_PROCESSES:
        group = [name for name in BATCH_PROCESSES if name[:2] == process[:2].upper()]
        known = ", ".join(group) or "the names in gp_envs.BATCH_PROCESSES, such as P1-0.5"
        raise ValueError(f"unknown process {process!r}; use one of {known}")
    return BATCH_PROCESSES.index(process)


def _in_samples(transfer: Transfer, dt: float, sign: float) -> Transfer:
    """The same process with the sample as its unit of time."""

    def rescaled(coefficients: tuple[float, ...], factor: float) -> tuple[float, ...]:
        powers = np.arange(len(coefficients))[::-1]
        return tuple((factor * np.array(coefficients) / dt**powers).tolist())

    numerator = rescaled(transfer.numerator, sign)
    return Transfer(numerator, rescaled(transfer.denominator, 1.0), transfer.delay / dt)


def batch_plant(process: str | int = "P1-1") -> Plant:
    """GPBatch-v0: one of 133 standard linear processes, picked by `process`, a name or an index.

    Dynamics: sampled 20 times a residence time. Those of odd index have a negative gain. Time is
        counted in samples, since the true sample time would tell an agent which process it has.
    Noise: measurement, 0.005, which the spec does not show.
    Task: 900 samples from rest. The set-point and a load step in turn, to random levels.
    """
    index = _index_of(process)
    transfer, residence_time = _processes()[BATCH_PROCESSES[index]]
    path = _in_samples(transfer, residence_time / _SAMPLES_A_RESIDENCE_TIME, (-1.0) ** index)
    return transfer_plant(
        TransferModel(((path,),), u_rest=(0.0,), y_rest=(0.0,)),
        LoopSpec((-1, 1), (-1, 1)),
        reference=AlternatingSteps(SETPOINT_SIZES),
        load=batch_load(),
        noise_std=_NOISE,
    )
