"""Figures 1, 2, 4, 6 and 8 of Gregorčič & Lightbody (2002)."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.signal import lfilter

from gp_agents.controllers.imc import GPIMC, Limit
from gp_agents.evaluation.rollout import Episode, rollout
from gp_agents.evaluation.tables import number
from gp_agents.identification.identify import identify_exact
from gp_envs import RandomSteps, Steps, TrackingEnv
from gp_envs.checks import Array

_PUBLISHED = {"w1 (y)": 0.1971, "w2 (u)": 0.1796, "w0": 1.6931, "wn": 0.0104}
_SAMPLES = 582
_LIMITS: dict[str, Limit] = {"none": None, "4e-6 (published)": 4e-6, "4e-5": 4e-5, "auto": "auto"}


def _open_loop(plant: str, u: Array, seed: int, **options: Any) -> Array:
    """y[0] to y[len(u) - 1]."""
    env = TrackingEnv(plant, reference=np.zeros(len(u)), **options)
    return np.array([env.reset(seed=seed)[0][0]] + [env.step(value)[0][0] for value in u[:-1]])


def _panels(title: str, *labels: str) -> tuple[Figure, Any]:
    figure = Figure((10, 1 + 2 * len(labels)), layout="constrained")
    panels = figure.subplots(len(labels), sharex=True)
    for axes, label in zip(panels, labels, strict=True):
        axes.set_ylabel(label)
    panels[0].set_title(title)
    panels[-1].set_xlabel("time (s)")
    return figure, panels


def modelling(seed: int) -> tuple[dict[int, Figure], pd.DataFrame]:
    """Section 2.1: a GP model of GPTanh, validated in and beyond the trained region."""
    rng = np.random.default_rng(seed)
    u = RandomSteps(-1.5, 1.5, 200, hold=(1, 5)).sample(rng)[:, 0]
    y = _open_loop("GPTanh-v0", u, seed)
    model = identify_exact(u, y)
    training, (top, bottom) = _panels("Training data", "y", "u")
    top.plot(0.1 * np.arange(len(u)), y)
    bottom.step(0.1 * np.arange(len(u)), u, where="post")

    time = 0.1 * np.arange(160)
    u = np.sin(2 * time) + 2.1 * ((time >= 8) & (time < 11))
    y = _open_loop("GPTanh-v0", u, seed, noise_std=0.0)
    mean, variance = (part[:, 0] for part in model.function(np.column_stack([y, u])[:-1]))
    validation, (top, bottom) = _panels(
        "Validation; shaded time is outside the trained region", "y", "u"
    )
    reach = 2 * np.sqrt(variance + model.noise_std**2)
    top.fill_between(time[1:], mean - reach, mean + reach, alpha=0.3, label="2 deviations")
    top.plot(time[1:], mean, label="prediction")
    top.plot(time, y, "k--", label="noise-free output")
    top.legend()
    bottom.plot(time, u)
    bottom.axvspan(8, 11, color="0.9")

    found = model.hyperparameters["y"]
    weights = [length**-2 for length in found["lengths"].values()]
    ours = [*weights, found["variance"], found["noise_std"] ** 2]
    columns = {"hyperparameter": _PUBLISHED.keys(), "published": _PUBLISHED.values()}
    return {1: training, 2: validation}, pd.DataFrame(columns | {"ours": map(number, ours)})


def _closed_loop(title: str, episode: Episode, ideal: Array) -> Figure:
    figure, (outputs, inputs, variances) = _panels(title, "y", "u", "latent variance")
    time = 0.5 * np.arange(1, len(ideal) + 1)
    outputs.plot(time, episode.y, label="plant")
    outputs.plot(time, [d.prediction for d in episode.decisions], label="model")
    outputs.plot(time, ideal, "k--", label="ideal 2 s response")
    outputs.legend()
    inputs.step(time, episode.u, where="pre")
    variances.semilogy(time, [d.variance for d in episode.decisions])
    variances.semilogy(time, [d.limit for d in episode.decisions], "k:")
    return figure


def control(seed: int) -> tuple[dict[int, Figure], pd.DataFrame]:
    """Section 3: internal model control of GPLag, with and without the variance limit."""
    u = Steps([1, 2, 3, 4, 0, -1, -2, -3], hold=40).sample(np.random.default_rng(seed))[:, 0]
    open_loop, (top, bottom) = _panels("Equal input steps at different operating points", "y", "u")
    top.plot(0.5 * np.arange(len(u)), _open_loop("GPLag-v0", u, seed))
    bottom.step(0.5 * np.arange(len(u)), u, where="post")

    env = TrackingEnv("GPLag-v0")
    trained, pole = GPIMC.paper(env, seed=seed), np.exp(-0.5 / 2)
    trained.learn(env, _SAMPLES)
    ideal = lfilter([1 - pole], [1, -pole], env.task.example[0][:, 0])
    episodes, rows = {}, []
    for name, limit in _LIMITS.items():
        agent = GPIMC.paper(env, model=trained.model, max_variance=limit)
        episodes[name] = episode = rollout(env, agent, seed, decisions=True)
        y, model = episode.y[:, 0], np.array([d.prediction for d in episode.decisions])
        errors = (y - ideal)[:120], (y - model)[120:160], (y - 0.5)[185:]
        rows.append([name, *(number(np.sqrt(np.mean(error**2))) for error in errors)])
    columns = ["variance limit", "RMS from ideal, to 60 s", "RMS model gap at 3.5", "RMS once back"]
    figures = {
        4: open_loop,
        6: _closed_loop("No variance limit", episodes["none"], ideal),
        8: _closed_loop("With the automatic variance limit", episodes["auto"], ideal),
    }
    return figures, pd.DataFrame(rows, columns=columns)
