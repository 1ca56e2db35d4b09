"""A seeded family of random process loops, for judging a controller on plants it never saw."""

from dataclasses import replace
from math import ceil, log1p

import numpy as np

from gp_envs.checks import whole
from gp_envs.plants.base import Plant, transfer_plant
from gp_envs.plants.batch import LOAD_SIZES, SETPOINT_SIZES, AlternatingSteps, batch_load
from gp_envs.plants.linear import TransferModel, flow
from gp_envs.plants.transfer import Transfer, lags
from gp_envs.spec import LoopSpec

_RESIDENCE_SAMPLES = (8, 50)
_GAINS = (0.5, 3)  # half-ranges of output for one of input, at the centre of the task
_NOISE_SHARES = (0.0003, 0.01)  # of the output's range
_BENDS = (0.3, 1.0)  # at 1, the valve's slope changes sevenfold over the input's range
_OFF_CENTRE = 0.25  # half-ranges, at most, between the middle of a range and that of the task
_SPARE_INPUT = 0.1  # half-ranges left to act with, at the furthest set-point under the worst load
_SETTLING_SAMPLES = 1000  # twenty of the longest residence times


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _dynamics(rng: np.random.Generator, gain: float, dt: float) -> Transfer:
    """A dead time and one of four shapes, which together take the residence time."""
    residence = dt * _log_uniform(rng, *_RESIDENCE_SAMPLES)
    delay = residence * 0.8 * rng.random() ** 2  # short dead times are the commoner
    rest = residence - delay
    shape = rng.choice(["lags", "resonance", "lead", "inverse"], p=[0.4, 0.25, 0.25, 0.1])
    if shape == "lags":
        return lags(gain, *rest * rng.dirichlet(np.ones(rng.integers(1, 5))), delay=delay)
    if shape == "resonance":
        damping = rng.uniform(0.2, 0.7)
        period = rest * rng.uniform(0.2, 0.6)  # over 2 pi
        poles = (period**2, 2 * damping * period, 1.0)
        return lags(gain, rest - poles[1], delay=delay, poles=poles)
    # A zero takes its own time off the residence time, or adds it if the response is inverse.
    lead = rest * (rng.uniform(0.2, 1.0) if shape == "lead" else -rng.uniform(0.1, 0.3))
    slow_share = rng.uniform(0.55, 0.85)
    total = rest + lead
    return lags(gain, slow_share * total, (1 - slow_share) * total, delay=delay, lead=lead)


def _started(plant: Plant, earlier: float, running: float, samples: int) -> Plant:
    """The plant after it has settled under one input, and then had `samples` of another."""
    state = np.array([plant.start])
    for u in [earlier] * _SETTLING_SAMPLES + [running] * samples:
        plant.advance(state, np.array([[u]]), np.ones((1, 1)))
    return replace(plant, start=state[0], rest_input=running)


def random_loop(seed: int) -> Plant:
    """One member, in arbitrary units, under the task of GPBatch-v0 scaled to what it can reach.

    It has 8 to 50 samples a residence time, a gain of 0.5 to 3 in half-ranges and of either sign,
    and noise of 0.03% to 1% of range. Its dead time is followed by up to four lags, a resonance, a
    lead or an inverse response. Half the members have a curved valve. A third start at rest in the
    centre of the task, a third at rest elsewhere, and a third on the move.
    """
    rng = np.random.default_rng(whole("seed", seed, 0, 2**63 - 1))
    dt = _log_uniform(rng, 0.01, 100)
    u_half = _log_uniform(rng, 0.01, 1000)
    y_half = _log_uniform(rng, 0.01, 1000)
    u_middle = u_half * rng.uniform(-5, 5)
    y_middle = y_half * rng.uniform(-5, 5)
    spec = LoopSpec(
        (u_middle - u_half, u_middle + u_half),
        (y_middle - y_half, y_middle + y_half),
        dt=dt,
        u_lags=1,
    )

    gain = _log_uniform(rng, *_GAINS)
    bend = rng.choice([-1, 0, 0, 1]) * rng.uniform(*_BENDS)
    path = _dynamics(rng, rng.choice([-1, 1]) * gain * y_half / u_half, dt)
    u_offset = rng.uniform(-_OFF_CENTRE, _OFF_CENTRE)
    u_centre = u_middle + u_half * u_offset
    y_centre = y_middle + y_half * rng.uniform(-_OFF_CENTRE, _OFF_CENTRE)

    margin = LOAD_SIZES[1] + _SPARE_INPUT
    reach = min(flow(1 - margin - u_offset, bend), -flow(margin - 1 - u_offset, bend))
    swing = min(gain * reach, SETPOINT_SIZES[1])  # of the output, in half-ranges
    plant = transfer_plant(
        TransferModel(((path,),), (u_centre,), (y_centre,), bend / u_half),
        spec,
        reference=AlternatingSteps(SETPOINT_SIZES, y_half * swing / SETPOINT_SIZES[1], y_centre),
        load=batch_load(u_half),
        noise_std=2 * y_half * _log_uniform(rng, *_NOISE_SHARES),
    )

    def input_within_swing() -> float:
        wanted = rng.uniform(-1, 1) * swing / gain
        return u_centre + u_half * (log1p(bend * wanted) / bend if bend else wanted)

    start = rng.choice(["centre", "elsewhere", "moving"])
    if start == "centre":
        return plant
    running = input_within_swing()
    earlier = input_within_swing() if start == "moving" else running
    return _started(plant, earlier, running, ceil(path.delay / dt) + 1)
