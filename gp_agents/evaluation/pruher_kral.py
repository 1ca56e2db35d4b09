"""Table 1 and Figures 1 to 3 of Prüher & Král (2015)."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gp_agents.controllers.dual import BDFGP, BDRGP
from gp_agents.evaluation import statistics
from gp_agents.evaluation.harness import evaluate
from gp_agents.evaluation.results import Results
from gp_agents.evaluation.rollout import rollout
from gp_agents.evaluation.tables import number
from gp_envs import TrackingEnv

_CONTROLLERS = {"BD-FGP": BDFGP.paper, "BD-RGP": BDRGP.paper}
# J1, its variance, J15, its variance.
_PUBLISHED = {"BD-FGP": (0.108, 2.02e-4, 0.0112, 3.79e-5), "BD-RGP": (10.7, 9.66, 0.0142, 1.01e-4)}


def monte_carlo(runs: int, seed: int, jobs: int) -> Results:
    """Half the runs follow the reference and half its mirror image, so no first probe is lucky."""
    env = TrackingEnv("GPAffine-v0")
    envs = {"reference": env, "mirror": TrackingEnv(env.task, reference=-env.task.example[0])}
    return evaluate(_CONTROLLERS, envs, runs=runs // 2, seed=seed, jobs=jobs)


def table(results: Results) -> pd.DataFrame:
    rows = []
    for name, published in _PUBLISHED.items():
        runs = results.runs[results.runs.agent == name]
        ours = [x for j in (runs.j1, runs.j15) for x in (j.mean(), statistics.bootstrap(j).var())]
        failed = f"{(runs.failure != '').sum()}/{len(runs)}"
        rows += [[name, "published", *map(number, published), "-"]]
        rows += [[name, "ours", *map(number, ours), failed]]
    columns = ["controller", "source", "J1", "var(J1)", "J15", "var(J15)", "failed"]
    return pd.DataFrame(rows, columns=columns)


def figures(results: Results, seed: int) -> dict[int, Figure]:
    timing, response, variance = (Figure((10, 4), layout="constrained") for _ in range(3))
    cost = timing.add_subplot(xlabel="k", ylabel="ms", title="Mean time of a step")
    outputs = response.add_subplot(xlabel="k", ylabel="y", title="One run of each controller")
    env, k = TrackingEnv("GPAffine-v0"), np.arange(1, 61)
    for band, (name, build) in zip(
        variance.subplots(1, 2, sharey=True), _CONTROLLERS.items(), strict=True
    ):
        seconds = np.concatenate([results.trajectories[e, name]["seconds"] for e in results.envs])
        cost.plot(k, 1e3 * np.nanmean(seconds, axis=0), label=name)
        episode = rollout(env, build(env, seed=seed), seed, decisions=True)
        outputs.plot(k, episode.y, label=name)
        mean, spread = np.array([(d.prediction, 2 * d.variance**0.5) for d in episode.decisions]).T
        band.fill_between(
            k[: len(mean)], mean - spread, mean + spread, color="0.8", label="2 deviations"
        )
        band.plot(k[: len(mean)], mean, label="prediction")
        band.plot(k, episode.y, "k.", label="output")
        band.set(title=name, xlabel="k")
    outputs.plot(k, env.task.example[0], "k--", label="reference")
    for axes in (cost, outputs, band):
        axes.legend()
    return {1: timing, 2: response, 3: variance}
