"""GP-MPC with no training, beyond the batch's scores: python scripts/from_cold.py

To print only some of the tables, name them: bound, limits, wrong_model, loops, core_plants.
"""

from timing import duration, heading, row  # isort: skip

import sys
from dataclasses import replace
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from scipy.linalg import toeplitz
from scipy.optimize import linprog

from gp_agents import GPMPC, Oracle, RobustPID, identify, rollout
from gp_agents.evaluation.batch.running import episode_scores
from gp_envs import BATCH_PROCESSES, CORE_IDS, LOOP_IDS, Steps, TrackingEnv, random_loop
from gp_envs.plants.base import Plant, transfer_plant
from gp_envs.plants.batch import HOLD, batch_plant

FIRST_SEED = 9000
BATCH = range(len(BATCH_PROCESSES))


def in_parallel(work: Any, cases: Any) -> Any:
    return np.array(Parallel(2)(delayed(work)(case) for case in cases))


def response(plant: Plant, u: Any, **task: Any) -> Any:
    """The measurements y[0] to y[n - 1] under the inputs u, with no load."""
    env = TrackingEnv(plant, reference=np.zeros(len(u)), load=0.0, **task)
    return np.array([env.reset(seed=0)[0][0]] + [env.step(value)[0][0] for value in u[:-1, None]])


def least_iae(pulse: Any, error: Any, u: float, wait: int) -> float:
    """Of a known error, under any inputs within their range that leave u after this wait."""
    count = len(error)
    effect, slack = toeplitz(pulse, np.zeros(count)), np.eye(count)
    moves = [(0, 0)] * wait + [(-1 - u, 1 - u)] * (count - wait)
    rows = np.block([[effect, -slack], [-effect, -slack]])
    prices = np.repeat([0, 1], count)
    return linprog(prices, rows, np.append(error, -error), bounds=moves + [(0, None)] * count).fun


def settled_bound(index: int) -> tuple[float, float]:
    """With the true plant and no noise, reacting once a load shows by one deviation."""
    plant = batch_plant(index)
    env = TrackingEnv(plant)
    ours, pid = (rollout(env, agent, FIRST_SEED + index) for agent in (GPMPC(env), RobustPID(env)))
    load, references = env.lanes.schedule[0, :, 0], ours.r[:, 0]
    step = response(plant, np.ones(HOLD // 2 + 1), noise_std=0)[1:]
    pulse, assumed_gain, total = np.diff(step, prepend=0), 0.0, 0.0
    if not BATCH_PROCESSES[index].startswith("P6"):  # an integrator rests under no net input
        assumed_gain = (-1.0) ** index
    for k in range(2 * HOLD, len(references), HOLD):
        change = np.full(len(step), references[k] - references[k - 1])
        total += least_iae(pulse, change, assumed_gain * references[k - 1] - load[k], 0)
        upset = (load[k + HOLD // 2] - load[k]) * step
        seen = int(np.argmax(np.abs(upset) > plant.noise_std)) + 1
        total += least_iae(pulse, -upset, assumed_gain * references[k] - load[k], seen)
    yardstick = episode_scores(pid)["settled"]
    return total / yardstick, episode_scores(ours)["settled"] / yardstick


def bound() -> None:
    least, ours = in_parallel(settled_bound, BATCH).T
    print(f"Settled, median: the bound {np.median(least):.3f}, GP-MPC {np.median(ours):.3f}")


def overshoot(case: tuple[Plant, int]) -> tuple[float, float, float]:
    """In shares of the range: past a limit, the same under a held input, and short at the end."""
    plant, seed = case
    rng, half = np.random.default_rng(seed), plant.spec.y_scale[1, 0]
    probe = TrackingEnv(plant)
    start, wanted = probe.reset(seed=seed)[0][[0, -1]]
    side, limit = np.sign(wanted - start), start + rng.uniform(0.4, 0.9) * (wanted - start)
    env = TrackingEnv(plant, reference=Steps(wanted, 300), load=0.0)
    agent = GPMPC(env, y_limits=(None, limit) if side > 0 else (limit, None))
    beyond = side * (rollout(env, agent, seed).true_y[:, 0] - limit) / (2 * half)
    held = response(plant, np.full(300, np.sum(plant.rest_input)), noise_std=0)
    return beyond.max(), np.max(side * (held - limit)) / (2 * half), -beyond[-50:].mean()


def limits() -> None:
    heading("Family", "Over by 1% of range", "Worst", "Over if left alone", "Final distance")
    families = {"Standard": map(batch_plant, BATCH), "Held-out": map(random_loop, range(100))}
    for name, plants in families.items():
        cases = [(plant, FIRST_SEED + i) for i, plant in enumerate(plants)]
        over, alone, short = in_parallel(overshoot, cases).T
        shares = np.mean(~(over <= 0.01)), over.max(), np.mean(alone > 0.01), np.median(short)
        row(name, *(f"{share:.1%}" for share in shares))


ERRORS = {"none": (1, 1), "gain 0.6": (0.6, 1), "gain 1.7": (1.7, 1)}
ERRORS |= {"dead time 2/3": (1, 2 / 3), "dead time 4/3": (1, 4 / 3)}  # type: ignore[dict-item]


def late_swings(index: int) -> list[float]:
    """The greatest error over samples 150 to 300, as a share of the step, for each wrong plant."""
    plant = batch_plant(index)
    assert plant.model
    u = np.repeat([0, 0.2, 0, -0.2, 0], [30, 100, 100, 100, 100])
    model, path, swings = identify(u, response(plant, u)), plant.model.paths[0][0], []
    for gain, delay in ERRORS.values():
        paths = ((replace(path, delay=delay * path.delay),),)
        task = {"reference": Steps(0.3, 300), "noise_std": plant.noise_std}
        wrong = transfer_plant(replace(plant.model, paths=paths), plant.spec, **task)
        env = TrackingEnv(wrong, parameters={"gain": gain})
        episode = rollout(env, GPMPC(env, model=model), FIRST_SEED + index)
        swings.append(np.nan_to_num(np.abs(episode.true_y[150:] / 0.3 - 1).max(), nan=np.inf))
    return swings


def wrong_model() -> None:
    heading("The plant's difference", "Median", "Worst", "Over 5%")
    for name, swings in zip(ERRORS, in_parallel(late_swings, BATCH).T, strict=True):
        row(name, f"{np.median(swings):.1%}", f"{swings.max():.1%}", str(np.sum(swings > 0.05)))


def loops() -> None:
    heading("Loop", "Median error", "Mean move", "Step")
    for env_id in LOOP_IDS:
        env = TrackingEnv(env_id)
        runs = [rollout(env, GPMPC(env), FIRST_SEED + seed) for seed in range(10)]
        y_range, u_range = 2 * env.loop_spec.y_scale[1], 2 * env.loop_spec.u_scale[1]
        errors = [np.median(np.abs(run.true_y - run.r)[300:] / y_range) for run in runs]
        moves = [np.mean(np.abs(np.diff(run.u[300:], axis=0)) / u_range) for run in runs]
        step = duration(float(np.mean([run.seconds for run in runs])))
        row(env_id, f"{np.max(errors):.2%}", f"{np.max(moves):.2%}", step)


def two_episodes(case: tuple[str, int]) -> tuple[float, float, float]:
    """J15 of the first, then J1 of the second and the oracle's."""
    env, seed = TrackingEnv(case[0]), FIRST_SEED + 2 * case[1]
    agent = GPMPC(env)
    first, second = (rollout(env, agent, seed + episode) for episode in range(2))
    return first.criterion(15), second.criterion(), rollout(env, Oracle(env), seed + 1).criterion()


def core_plants() -> None:
    heading("Plant", "First J₁₅", "Second J₁ over the oracle's", "Worst")
    for env_id in CORE_IDS:
        first, second, floor = in_parallel(two_episodes, [(env_id, s) for s in range(30)]).T
        figures = first.mean(), second.mean() / floor.mean(), np.max(second / floor)
        row(env_id, *(f"{figure:.3g}" for figure in figures))


if __name__ == "__main__":
    tables = {table.__name__: table for table in (bound, limits, wrong_model, loops, core_plants)}
    for chosen in sys.argv[1:] or tables:
        tables[chosen]()
