"""Measured disturbances: GP-MPC and GP-IMC against PI with feedforward.

    python scripts/feedforward.py [--plants heater faster ...] [--seeds 20] [--first-seed 100]

The PI's gains and set-point weight give the least IAE on the true plant and task, with Ms at most
1.6. Its static feedforward has the true gain. The lead-lag has that gain too, and the lead, lag and
delay of least IAE. The GP controllers get the spec, and some a model of one log for each seed.
"""

import argparse
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import differential_evolution
from scipy.signal import lfilter

import gp_agents
from gp_agents import GPIMC, GPMPC
from gp_envs import RandomSteps, Steps, TrackingEnv
from gp_envs.checks import Array
from gp_envs.plants.base import Plant, transfer_plant
from gp_envs.plants.linear import TransferModel
from gp_envs.plants.loops import heater
from gp_envs.plants.transfer import INTEGRATOR, Transfer, lags

D_NOISE, FORECAST, LOG_ROWS = 0.1, 20, 600
MOST_SENSITIVITY, MOST_LEAD = 1.6, 5.0  # the latter in lags: it is the gain on the sensor's noise
SETPOINT_HOLD, SETPOINT_WINDOW = 150, 60  # after a set-point's window, errors are a disturbance's
FREQUENCIES = np.geomspace(1e-3, np.pi, 400)


def variant(u_path: Transfer, *d_paths: Transfer) -> Plant:
    """The heater's task on other dynamics. A second disturbance steps 25 samples later."""
    own = heater()
    signals = {"feed": own.parameters["feed"], "air": Steps([20, 24, 17, 22], [100, 150, 150, 150])}
    return transfer_plant(
        TransferModel(((u_path, *d_paths),), (50.0, *[20.0] * len(d_paths)), (50.0,)),
        own.spec,
        disturbances=dict(list(signals.items())[: len(d_paths)]),
        reference=own.reference,
        noise_std=own.noise_std,
        resolution=own.resolution,
    )


PLANTS = {
    "heater": heater(),
    "faster": variant(lags(0.8, 45, 15, delay=21), lags(-0.8, 15, delay=6)),
    "slower": variant(lags(-0.7, 30, delay=9), lags(1.5, 120, 30, delay=45)),
    "integrator": variant(
        lags(0.012, 9, delay=9, poles=INTEGRATOR), lags(-0.02, 15, delay=15, poles=INTEGRATOR)
    ),
    "two": variant(lags(0.7, 50, 8, delay=12), lags(0.8, 25, delay=21), lags(-1, 70, delay=9)),
    "irrelevant": variant(lags(0.6, 60, 10, delay=18), lags(0, 40)),
}


def environment(plant: Plant, **options: Any) -> TrackingEnv:
    return TrackingEnv(plant, measured=list(plant.parameters)[1:], d_noise_std=D_NOISE, **options)


class PI:
    """With a lead-lag on each disturbance: rows of gain, lead, lag and delay, in samples."""

    def __init__(self, gains: Array, feedforward: Array, first_d: int) -> None:
        self.gains, self.feedforward, self.first_d = gains, feedforward, first_d

    def reset(self) -> None:
        self.seen: list[Array] = []
        self.integral = 0.0

    def act(self, obs: Array) -> Array:
        self.seen.append(obs)
        (y0, u0), (y, _, r), (kp, ki, weight) = self.seen[0][:2], obs[:3], self.gains
        d = np.array(self.seen)[:, self.first_d :] - self.seen[0][self.first_d :]
        u = u0 + kp * (weight * (r - y0) - (y - y0)) + fed_forward(self.feedforward, d)[-1]
        self.integral += ki * (r - y)
        applied = np.clip(u + self.integral, 0, 100)
        self.integral = applied - u  # no windup
        return np.array([applied])

    def observe(self, *transition: Any) -> None:
        pass


def fed_forward(feedforward: Array, d: Array) -> Array:
    total = np.zeros(len(d))
    for (gain, lead, lag, delay), values in zip(feedforward, d.T, strict=True):
        late = np.append(np.zeros(round(delay)), values)[: len(values)]
        total += gain * lfilter([1 + lead, -lead], [1 + lag, -lag], late)
    return total


def response(path: Transfer, dt: float, values: Array) -> Array:
    """y[k] from rest."""
    advance, state = TransferModel(((path,),), (0.0,), (0.0,)).equation(dt)
    states, outputs = state[None].copy(), []
    for value in values:
        outputs.append(states[0, 0])
        advance(states, np.array([[value]]), np.ones((1, 1)))
    return np.array(outputs)


def baselines(plant: Plant) -> dict[str, PI]:
    """Designed on the true plant, which is linear while the input is within its range."""
    assert plant.model
    task, dt, (u_path, *d_paths) = environment(plant).task, plant.spec.dt, plant.model.paths[0]
    r, schedule = task.example[0][:, 0] - plant.model.y_rest[0], task.example[1]
    d = schedule[np.minimum(np.arange(len(r)), len(schedule) - 1), 2:] - plant.model.u_rest[1:]
    rng = np.random.default_rng(0)
    read_d, noise = d + rng.normal(0, D_NOISE, d.shape), rng.normal(0, plant.noise_std, len(r))
    unforced = sum(response(path, dt, values) for path, values in zip(d_paths, d.T, strict=True))
    pulse, g = (
        response(u_path, dt, np.eye(len(r))[0]),
        u_path.sampled(dt).frequency_response(FREQUENCIES),
    )
    sign = np.sign(u_path.numerator[-1])

    def iae(gains: Array, feedforward: Array) -> float:
        kp, ki, weight = gains
        sensitivity = np.abs(1 / (1 + g * (kp + ki / (1 - np.exp(-1j * FREQUENCIES))))).max()
        if sensitivity > MOST_SENSITIVITY:
            return 1e6 * sensitivity
        u = kp * (weight * r - noise) + ki * np.cumsum(r - noise) + fed_forward(feedforward, read_d)
        loop = np.append(1.0, (kp * pulse + ki * np.cumsum(pulse))[1:])
        y = lfilter([1], loop, np.convolve(pulse, u)[: len(r)] + unforced)
        return min(float(np.nan_to_num(np.abs(y[1:] - r[:-1]).sum(), nan=1e6)), 1e6)

    def best(cost: Any, bounds: list[tuple[float, float]]) -> Array:
        return differential_evolution(cost, bounds, seed=0, tol=1e-3, polish=False).x

    def pi(x: Array) -> Array:
        return np.array([sign * np.exp(x[0]), sign * np.exp(x[1]), x[2]])

    static = np.array([(-path.numerator[-1] / u_path.numerator[-1], 0, 0, 0) for path in d_paths])

    def lead_lag(x: Array) -> Array:
        ratio, lag, delay = x.reshape(-1, 3).T
        return np.column_stack([static[:, 0], ratio * lag, lag, delay])

    bounds = [(-2.0, 2.0), (-7.0, -1.0), (0.0, 2.0)]
    alone, gains = (
        pi(best(lambda x, ff=ff: iae(pi(x), ff), bounds)) for ff in (0 * static, static)
    )
    shapes = [(0.0, MOST_LEAD), (0.0, 60.0), (0.0, 30.0)] * len(d_paths)
    both = best(lambda x: iae(pi(x), lead_lag(x[3:])), bounds + shapes)
    return {
        "PI": PI(alone, 0 * static, task.spec.d_start),
        "PI, static feedforward": PI(gains, static, task.spec.d_start),
        "PI, lead-lag feedforward": PI(pi(both), lead_lag(both[3:]), task.spec.d_start),
    }


def logged_model(plant: Plant, keeper: PI, seed: int) -> gp_agents.Model:
    """From a log under the plain PI, while set-point and disturbances step at random."""
    steps = {name: RandomSteps(16, 24, LOG_ROWS, (30, 90)) for name in list(plant.parameters)[1:]}
    env = environment(plant, reference=RandomSteps(44, 58, LOG_ROWS, (30, 70)), parameters=steps)
    log, spec = gp_agents.rollout(env, keeper, seed=10_000 + seed), env.loop_spec
    return gp_agents.identify(log.u[1:], log.y[:-1], d=log.d[1:], dt=spec.dt, d_names=spec.d_names)


def scores(env: TrackingEnv, agent: Any, seed: int) -> dict[str, Any]:
    episode, dt = gp_agents.rollout(env, agent, seed), env.loop_spec.dt
    errors = dt * np.abs(episode.true_y - episode.r)[:, 0]
    disturbed = np.arange(len(errors)) % SETPOINT_HOLD >= SETPOINT_WINDOW
    return {
        "IAE": errors.sum(),
        "disturbances": errors[disturbed].sum(),
        "second half": errors[len(errors) // 2 :].sum(),
        "travel": np.abs(np.diff(episode.u[:, 0])).mean(),
        "failed": bool(episode.failure),
    }


def compare(plant: Plant, seeds: range) -> pd.DataFrame:
    env, ahead, blind = (
        environment(plant),
        environment(plant, d_preview=FORECAST),
        TrackingEnv(plant),
    )
    fixed, rows = baselines(plant), []
    for seed in seeds:
        model = logged_model(plant, fixed["PI"], seed)
        runs: dict[str, Any] = {name: (env, agent) for name, agent in fixed.items()} | {
            "GP-MPC, cold, no d": (blind, GPMPC(blind, seed=seed)),
            "GP-MPC, cold": (env, GPMPC(env, seed=seed)),
            "GP-MPC, cold, forecast": (ahead, GPMPC(ahead, seed=seed)),
            "GP-MPC, log": (env, GPMPC(env, model=model, seed=seed)),
            "GP-MPC, log, forecast": (ahead, GPMPC(ahead, model=model, seed=seed)),
            "GP-IMC, log": (env, GPIMC(env, model=model, seed=seed)),
        }
        rows += [{"agent": name, **scores(on, agent, seed)} for name, (on, agent) in runs.items()]
    groups = pd.DataFrame(rows).groupby("agent", sort=False)
    return groups.median().assign(worst=groups.IAE.max(), failed=groups.failed.sum())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", nargs="+", choices=PLANTS, default=["heater"])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=100)
    given = parser.parse_args()
    for name in given.plants:
        table = compare(PLANTS[name], range(given.first_seed, given.first_seed + given.seeds))
        print(f"\n{name}: medians, and the worst IAE\n{table.round(2).to_string()}", flush=True)
