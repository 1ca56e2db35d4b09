"""`tune_pid` from step tests of the 133 batch processes.

    python scripts/tuning.py MODELS SEED [single] [rich]

Each model is fitted once, and kept in the folder MODELS. The tuned PID and the best robust PID,
which knows the plant and the episode, then meet the same episode of the batch's task.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from gp_agents import Model, RobustPID, identify, load, rollout, tune_pid
from gp_agents.baselines.filtered_pid import Gains, feedback_response
from gp_agents.evaluation.batch.running import episode_scores
from gp_envs import BATCH_PROCESSES, TrackingEnv
from gp_envs.plants.base import Plant
from gp_envs.plants.batch import batch_plant

# Levels of the input, and the samples for which each is held. The residence time is 20 samples.
TESTS = {
    "single": np.repeat([0, 0.3, 0], [20, 100, 100]),
    "rich": np.repeat([0, *[0.3, -0.3] * 4, 0], [20, 50, 100, 50, 20, 20, 10, 5, 5, 60]),
}
NOISE = 0.005
FREQUENCIES = np.geomspace(1e-4, np.pi, 4000)


def fitted(index: int, test: str, seed: int, folder: Path) -> Model:
    path = folder / f"{test}-{seed}-{BATCH_PROCESSES[index]}.npz"
    if not path.exists():
        plant, u = batch_plant(index), TESTS[test]
        state, y = np.array([plant.start], float), []
        for value in u:
            y.append(state[0, 0])
            plant.advance(state, np.array([[value]]), np.ones((1, 1)))
        noise = NOISE * np.random.default_rng([seed, index]).standard_normal(len(u))
        with warnings.catch_warnings(action="ignore"):
            identify(u, y + noise, dt=1.0).save(path)
    model: Model = load(path)
    return model


def true_ms(plant: Plant, gains: Gains) -> float:
    assert plant.model is not None
    controller = [feedback_response(gains, each) for each in np.exp(-1j * FREQUENCIES)]
    loop = controller * plant.model.paths[0][0].sampled(1.0).frequency_response(FREQUENCIES)
    return float(np.abs(1 / (1 + loop)).max())


def main(folder: Path, seed: int, tests: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for index, name in enumerate(BATCH_PROCESSES):
        plant, episode = batch_plant(index), 1000 * seed + index
        env = TrackingEnv(plant)
        best = episode_scores(rollout(env, RobustPID(env), episode))
        for test in tests:
            row = {"test": test, "plant": name, "iae": np.inf, "travel": np.inf, "ms": np.inf}
            try:
                agent = tune_pid(fitted(index, test, seed, folder), u_range=(-1, 1)).agent(env)
            except ValueError as error:
                print(f"{name}, {test}: {error}")
            else:
                scores = episode_scores(rollout(env, agent, episode))
                row["iae"] = scores["whole"] / best["whole"]
                row["travel"] = scores["travel"] / best["travel"]
                row["ms"] = true_ms(plant, agent.gains)
            rows.append(row)
    table = pd.DataFrame(rows)
    table.to_csv(folder / f"tuning-{seed}-{'-'.join(tests)}.csv", index=False)
    print("IAE and travel over the best robust PID's, and Ms on the true plant")
    print(table.groupby("test")[["iae", "travel", "ms"]].agg(["median", "max"]).round(3))
    for column in "iae", "ms":
        print(table.nlargest(5, column).round(2).to_string(index=False))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:] or list(TESTS))
