"""Taking over, status and fallback, on plants that set none of their thresholds.

python scripts/live.py [takeover] [false_alarms] [unsuited] [frozen] [under_fallback]
"""

from timing import heading, row  # isort: skip

import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from gp_agents import BDRGP, GPIMC, GPMPC, PID, RelayTuner, RobustPID, rollout
from gp_agents.controllers.status import FAULTS
from gp_agents.evaluation.work import simulating
from gp_envs import BATCH_PROCESSES, LOOP_IDS, Steps, TrackingEnv, random_loop, random_plant
from gp_envs.plants.batch import batch_plant

FIRST_SEED = 9000
LOOPS = range(FIRST_SEED, FIRST_SEED + 100)
HEALTHY = 2.0  # times the best robust PID's error, at most
ROUGH_PID = (3, 0.1, 5, 3)


def in_parallel(work: Callable[[Any], Any], cases: Any) -> Any:
    def quietly(case: Any) -> Any:
        with simulating(), warnings.catch_warnings(action="ignore"):
            return work(case)

    return np.array(Parallel(2)(delayed(quietly)(case) for case in cases), dtype=float)


def run(env: Any, agent: Any, seed: int, frozen_from: float = np.inf) -> pd.DataFrame:
    """A row a sample, from a takeover. From `frozen_from` on, the first reading stays put."""
    obs, rows, ended = env.reset(seed=seed)[0], list[Any](), False
    agent.reset(applied=env.task.plant.rest_input)
    while not ended:
        action = agent.act(obs)
        next_obs, reward, terminated, truncated, _ = env.step(action)
        error = abs(next_obs[0] - obs[env.loop_spec.past_size])
        if len(rows) >= frozen_from:
            next_obs[0] = obs[0]
        agent.observe(obs, action, reward, next_obs)
        rows.append((action[0], error, agent.status in FAULTS, agent.in_charge))
        obs, ended = next_obs, terminated or truncated
    return pd.DataFrame(rows, columns=["u", "error", "alarm", "in_charge"])


def first(flags: Any) -> float:
    return float(np.argmax(flags) + 1) if flags.any() else np.inf


def spread(values: Any) -> str:
    return f"{np.median(values):.3g} ({np.max(values):.3g})"


def error_of_pid(env: Any, seed: int) -> float:
    episode = rollout(env, RobustPID(env), seed)
    return float(np.abs(episode.y - episode.r).sum())


def takeover() -> None:
    def drifts(env_id: str, seed: int) -> list[float]:
        plant = TrackingEnv(env_id).task.plant
        plant = replace(plant, spec=replace(plant.spec, u_lags=0))
        practice = TrackingEnv(plant)
        # The plant now rests under another input than it did in training.
        shift, width = 0.1 * np.ptp(plant.spec.u_range), np.ptp(plant.spec.u_range)
        moved = replace(plant, rest_input=(plant.rest_input or 0.0) + shift)
        still = first_parameters(practice)
        env = TrackingEnv(moved, reference=Steps(plant.start[0], 30), load=-shift, parameters=still)
        agents: list[Any] = [kind(env, seed=seed) for kind in (GPMPC, PID)]
        for agent in agents:
            agent.learn(practice, 300)
        agents += [kind(env, seed=seed) for kind in (GPMPC, GPIMC, BDRGP, RelayTuner)]
        return [abs(run(env, agent, seed).u - moved.rest_input).max() / width for agent in agents]

    heading("Loop", "GP-MPC, trained", "PID", "GP-MPC", "GP-IMC", "BD-RGP", "Relay tuner")
    for env_id in ("GPHeater-v0", "GPOven-v0", "GPSurgeTank-v0", "GPServo-v0"):
        worst = in_parallel(partial(drifts, env_id), LOOPS[:4]).max(axis=0)
        row(env_id, *(f"{share:.1%}" for share in worst))


def first_parameters(env: Any) -> dict[str, float]:
    env.reset(seed=0)
    return dict(zip(env.task.plant.parameters, env.lanes.schedule[0, 0, 1:], strict=True))


def false_alarms() -> None:
    def counts(case: Any) -> list[float]:
        kind, plant, seed = case
        env = TrackingEnv(plant)
        result = run(env, kind(env, seed=seed), seed)
        judged = env.task.plant.model is not None and env.loop_spec.n_u == 1
        healthy = not judged or result.error.sum() < HEALTHY * error_of_pid(env, seed)
        alarms = np.sum(np.diff(result.alarm.astype(int), prepend=0) > 0)
        return [len(result), alarms, result.alarm.sum(), healthy]

    standard = [batch_plant(index) for index in range(len(BATCH_PROCESSES))]
    families = {
        "GP-MPC, standard processes": (GPMPC, standard),
        "GP-MPC, random loops": (GPMPC, map(random_loop, LOOPS)),
        "GP-MPC, named loops": (GPMPC, LOOP_IDS * 5),
        "BD-RGP, random family": (BDRGP, map(random_plant, range(FIRST_SEED, FIRST_SEED + 300))),
        "BD-RGP, GPAffine and GPTanh": (BDRGP, ["GPAffine-v0", "GPTanh-v0"] * 200),
    }
    heading("From cold", "Healthy samples", "Alarms", "Samples in alarm", "Other runs", "Alarmed")
    for name, (kind, plants) in families.items():
        cases = [(kind, plant, FIRST_SEED + i) for i, plant in enumerate(plants)]
        found = in_parallel(counts, cases)
        healthy, other = found[found[:, 3] == 1], found[found[:, 3] == 0]
        totals = *healthy[:, :3].sum(axis=0), len(other), np.sum(other[:, 1] > 0)
        row(name, *(f"{total:,.0f}" for total in totals))


def unsuited() -> None:
    def verdict(seed: int) -> list[float]:
        env = TrackingEnv(random_loop(seed))
        result = run(env, BDRGP(env, seed=seed), seed)
        return [first(result.alarm), result.error.sum() / error_of_pid(env, seed)]

    said, score = in_parallel(verdict, LOOPS).T
    heading("BD-RGP's error over the PID's", "Loops", "Said so by sample 50", "Later", "Never")
    for name, chosen in (("2 or more", score >= HEALTHY), ("Less", score < HEALTHY)):
        groups = chosen, chosen & (said <= 50), chosen & (said > 50) & (said < np.inf)
        row(name, *(str(group.sum()) for group in (*groups, chosen & (said == np.inf))))


def frozen() -> None:
    def wait(seed: int) -> float:
        env = TrackingEnv(random_loop(seed))
        return first(run(env, GPMPC(env), seed, frozen_from=400).alarm[400:].to_numpy())

    heading("Samples until a frozen sensor is reported, median (worst)")
    row(spread(in_parallel(wait, LOOPS)))


def under_fallback() -> None:
    def scores(case: Any) -> list[float]:
        plant, make_pid, seed = case
        env = TrackingEnv(plant)
        ours = run(env, GPMPC(env, fallback=make_pid(env), seed=seed), seed)
        alone = run(env, make_pid(env), seed)
        ratios = ours.error.sum() / alone.error.sum(), ours.error.max() / alone.error.max()
        return [first(ours.in_charge), *ratios]

    def rough(env: Any) -> PID:
        return PID(env, gains=ROUGH_PID)

    heading("Fallback", "Samples to take over", "Error over the PID's", "Greatest error over its")
    for name, cases in {
        "Best robust PID, random loops": [(random_loop(s), RobustPID, s) for s in LOOPS],
        "Rough PID, unstable reactor": [("GPUnstableCSTR-v0", rough, s) for s in LOOPS[:30]],
    }.items():
        row(name, *map(spread, in_parallel(scores, cases).T))


if __name__ == "__main__":
    tables = (takeover, false_alarms, unsuited, frozen, under_fallback)
    for table in tables:
        if table.__name__ in sys.argv[1:] or not sys.argv[1:]:
            table()
            print()
