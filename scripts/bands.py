"""GP-MPC's bands and response times: python scripts/bands.py [first seed]

A surge tank must keep its level within a band while its valve moves as little as it can. GP-MPC is
told the band alone. Both PI controllers know the true plant, and the second is chosen afterwards,
from some 3,000, as the one with the least travel that held the band on that very episode.
"""

from timing import heading, row  # isort: skip

import sys
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from gp_agents import GPMPC, Model, identify, rollout
from gp_envs import LoopSpec, RandomSteps, Sine, Steps, TrackingEnv
from gp_envs.checks import Array
from gp_envs.plants.base import transfer_plant
from gp_envs.plants.linear import TransferModel
from gp_envs.plants.transfer import INTEGRATOR, Transfer, lags

STEPS, REST, NOISE, RESOLUTION = 800, 50.0, 0.2, 0.1
SEEDS = 3


@dataclass(frozen=True)
class Tank:
    """Times are in samples. `rate` is the level's change in one, for each percent of the valve."""

    rate: float
    lag: float
    delay: float
    band: tuple[float, float]
    inflow: Any

    @property
    def path(self) -> Transfer:
        return lags(self.rate, self.lag, delay=self.delay, poles=INTEGRATOR)


def _steps(*levels: float, hold: int = 200) -> Steps:
    return Steps([0, *levels], [hold // 2] + [hold] * len(levels))


SURGE = _steps(-10, 8, -6, 5)
TANKS = {
    "GPSurgeTank, 30 to 70": Tank(-0.02, 3, 2, (30, 70), SURGE),
    "GPSurgeTank, 40 to 60": Tank(-0.02, 3, 2, (40, 60), SURGE),
    "GPSurgeTank, 20 to 80": Tank(-0.02, 3, 2, (20, 80), SURGE),
    "Inlet valve, steps": Tank(0.03, 5, 1, (25, 75), _steps(8, 14, -4, 2, -9, hold=150)),
    "Slow, steps": Tank(-0.008, 8, 5, (35, 65), _steps(12, -10, 6, hold=250)),
    "Random steps": Tank(-0.015, 2, 3, (30, 70), RandomSteps(-12, 12, STEPS, hold=(40, 160))),
    "Quick, random steps": Tank(0.05, 1, 0, (20, 80), RandomSteps(-8, 8, STEPS, hold=(30, 120))),
    "Slow wave": Tank(-0.02, 4, 2, (30, 70), Sine(period=500, steps=STEPS, amplitude=15)),
    "Quicker wave": Tank(0.025, 3, 1, (30, 70), Sine(period=220, steps=STEPS, amplitude=15)),
    "Long lag, steps": Tank(0.012, 12, 4, (20, 60), _steps(-9, 4, 13, -3, hold=180)),
    "Lopsided, random steps": Tank(-0.03, 2, 1, (35, 85), RandomSteps(-10, 10, STEPS, (90, 220))),
    "Very slow wave": Tank(0.01, 5, 3, (25, 75), Sine(period=900, steps=STEPS, amplitude=20)),
}


def loop(path: Transfer, tracked: list[int], **task: Any) -> TrackingEnv:
    spec = LoopSpec((0, 100), (0, 100), u_lags=1, tracked=tracked)
    model = TransferModel(((path,),), u_rest=(REST,), y_rest=(REST,))
    return TrackingEnv(transfer_plant(model, spec, noise_std=NOISE, resolution=RESOLUTION, **task))


def from_a_log(path: Transfer, seed: int) -> Model:
    """Pairs of opposite steps, so that an integrator stays in range."""
    rng = np.random.default_rng(seed)
    sizes, holds = np.outer(rng.uniform(5, 15, 4), [1, -1, -1, 1]), rng.integers(12, 35, 4)
    u = REST + np.repeat(sizes.ravel(), np.repeat(holds, 4))
    env = loop(path, [0], reference=np.zeros(len(u)))
    y = [env.reset(seed=seed)[0][0]] + [env.step(each)[0][0] for each in u[:-1, None]]
    return identify(u, y)


def under_pi(tank: Tank, seed: int, gains: Array, resets: Array, filters: Array) -> Array:
    """For each tuning: the travel, the largest move, and how far the level left the band."""
    env = loop(tank.path, [], reference=np.zeros(STEPS), load=tank.inflow)
    drift, noise = np.zeros(STEPS + 1), np.zeros(STEPS + 1)  # of the level with the valve at rest
    noise[0] = env.reset(seed=seed)[0][0] - REST
    for k in range(1, STEPS + 1):
        measured = env.step(np.array([REST]))[0][0]
        drift[k] = env.true_outputs[0] - REST
        noise[k] = measured - env.true_outputs[0]
    plant, (low, high) = tank.path.sampled(1.0), tank.band
    x, u = np.zeros((len(plant.a), len(gains))), np.zeros((STEPS + plant.delay + 1, len(gains)))
    filtered, integral, outside = np.zeros((3, len(gains)))
    for k in range(STEPS):
        level = REST + drift[k] + plant.c @ x
        outside = np.maximum(outside, np.maximum(low - level, level - high))
        filtered += (level + noise[k] - (low + high) / 2 - filtered) / (1 + filters)
        integral += filtered / resets
        wanted = -np.sign(tank.rate) * gains * (filtered + integral)
        u[k + plant.delay + 1] = np.clip(wanted, -REST, REST)
        x = plant.a @ x + np.outer(plant.b, u[k + 1]) + np.outer(plant.b_older, u[k])
    moves = np.abs(np.diff(u, axis=0))
    return np.column_stack([moves.sum(axis=0), moves.max(axis=0), outside])


def averaging_pis(tank: Tank, seed: int) -> tuple[Array, Array]:
    """The standard tuning is critically damped, and the largest change takes it to the limit."""
    env = loop(tank.path, [], reference=np.zeros(STEPS), load=tank.inflow)
    env.reset(seed=seed)
    inflow = np.append(0.0, env.lanes.schedule[0, :STEPS, 0])
    change = np.ptp(inflow) / 2 if isinstance(tank.inflow, Sine) else np.abs(np.diff(inflow)).max()
    gain = 2 / np.e * change / (np.ptp(tank.band) / 2)
    reset = 4 / (gain * abs(tank.rate))
    grid = np.meshgrid(
        gain * np.geomspace(0.05, 4, 60),
        reset * np.array([0.25, 0.5, 1, 2, 4, 10, np.inf]),
        [0, 2, 4, 7, 12, 20, 35],
    )
    found = under_pi(tank, seed, *map(np.append, (gain, reset, 0.0), grid))
    return found[0], found[np.lexsort((found[:, 0], found[:, 2]))[0]]


def under_mpc(tank: Tank, seed: int, model: Model | None) -> Array:
    env = loop(tank.path, [], reference=np.zeros(STEPS), load=tank.inflow)
    run = rollout(env, GPMPC(env, model=model, y_limits=tank.band, seed=seed), seed)
    moves, level = np.abs(np.diff(run.u[:, 0], prepend=REST)), run.true_y[:, 0]
    outside = np.max([tank.band[0] - level, level - tank.band[1]], initial=0.0)
    return np.array([moves.sum(), moves.max(), outside])


def bands(first_seed: int) -> None:
    print("Mean travel / mean of the largest move / the worst distance outside the band, in %.\n")
    heading("Tank", "From cold", "From a log", "Standard PI", "Least-travel PI")
    for name, tank in TANKS.items():
        model = from_a_log(tank.path, first_seed)
        found = np.array([
            [under_mpc(tank, seed, None), under_mpc(tank, seed, model), *averaging_pis(tank, seed)]
            for seed in range(first_seed, first_seed + SEEDS)
        ])  # fmt: skip
        figures = zip(*found.mean(axis=0).T[:2], found.max(axis=0)[:, 2], strict=True)
        row(name, *("{:.0f} / {:.1f} / {:.1f}".format(*each) for each in figures))


PLANTS = {
    "Quick lag": lags(1.2, 2),
    "Lag and dead time": lags(-1.0, 12, delay=6),
    "Two lags and dead time": lags(1.5, 20, 4, delay=2),
    "Long dead time": lags(0.9, 5, delay=15),
    "Integrator": lags(0.05, 2, delay=1, poles=INTEGRATOR),
}
RESPONSE_TIMES, STEP, SETTLED = (3, 6, 12, 30, 80, 250), 5.0, 40


def step_response(path: Transfer, agent: GPMPC, time: int, seed: int) -> float:
    """The time to 63% of a step after the dead time, over the time asked for."""
    env = loop(path, [0], reference=Steps([REST, REST + STEP], [SETTLED, 2 * time + 40]))
    agent.response_time = time
    y = rollout(env, agent, seed).true_y[SETTLED - 1 :, 0]
    risen = np.maximum.accumulate((y - y[0]) / (REST + STEP - y[0]))
    reached = np.interp(1 - 1 / np.e, risen, np.arange(len(y)), right=np.inf)
    return float(reached - path.delay) / time


def response_times(seed: int) -> None:
    print("\nThe measured response time over the one asked for, which is in samples.\n")
    heading("Plant", "Controller", *map(str, RESPONSE_TIMES))
    for name, path in PLANTS.items():
        model = from_a_log(path, seed)
        env = loop(path, [0], reference=Steps([REST + 2 * STEP, REST], 80))
        agents = {
            "from cold, third step": GPMPC(env),
            "given a model, first step": GPMPC(env, model=model),
            "the same with `adapt=False`": GPMPC(env, model=model, adapt=False),
        }
        rollout(env, agents["from cold, third step"], seed)
        for label, agent in agents.items():
            found = [step_response(path, deepcopy(agent), time, seed) for time in RESPONSE_TIMES]
            row(name, label, *(f"{ratio:.2f}" for ratio in found))


if __name__ == "__main__":
    chosen_seed = int(sys.argv[1]) if sys.argv[1:] else 6000
    bands(chosen_seed)
    response_times(chosen_seed)
