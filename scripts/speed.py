"""Speed beside the peers, in one run on one thread: python scripts/speed.py"""

from timing import heading, seconds, stepper, versus  # isort: skip

from time import perf_counter
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.linalg.blas import dtpsv
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

import gp_agents
from gp_agents import gp
from gp_envs import RandomSteps

RNG = np.random.default_rng(0)


def step_times(agent: Any, steps: int) -> Any:
    env = gym.make("GPAffine-v0", reference=RandomSteps(-1.5, 1.5, steps))
    return gp_agents.rollout(env, agent(env, seed=0), 0).seconds


def scipy_append(n: int) -> float:
    """Add a point to a packed Cholesky factor, then predict mean and variance at another."""
    x, whitened = RNG.uniform(-2, 2, (n + 2, 2)), RNG.standard_normal(n + 1)
    packed = np.linalg.cholesky(RBF()(x[:-1]) + 0.01 * np.eye(n + 1))[np.tril_indices(n + 1)]

    def solve(size: int) -> Any:
        return dtpsv(size, packed, np.exp(-0.5 * ((x[:size] - x[size]) ** 2).sum(axis=1)), trans=1)

    def work() -> Any:
        row = solve(n)
        packed[-n - 1 : -1], packed[-1] = row, np.sqrt(1.01 - row @ row)
        v = solve(n + 1)
        return v @ whitened, 1 - v @ v

    return seconds(work, 500)


def dual_control() -> None:
    times = step_times(gp_agents.BDRGP, 101_000)
    versus("BD-RGP step", times.mean(), "SciPy append, n = 500", scipy_append(500), "3")
    early = np.median([step_times(gp_agents.BDRGP, 200)[50:150].mean() for _ in range(20)])
    late = np.median(times[99_000:].reshape(-1, 100).mean(axis=1))
    versus("BD-RGP step 100,000", late, "its step 100", float(early), "about 1")
    tail, middle = np.percentile(times, [99, 50])
    versus("BD-RGP 99th percentile", tail, "its median", middle, "0.1")
    x, y = RNG.uniform(-2, 2, (500, 2)), RNG.standard_normal(500)
    peer = GaussianProcessRegressor(ConstantKernel() * RBF([1, 1]), alpha=0.01, optimizer=None)
    refit = seconds(lambda: peer.fit(x, y).predict(x[:1], return_std=True), 10)
    full = step_times(gp_agents.BDFGP, 500).mean()
    versus("BD-FGP, steps 1 to 500", full, "scikit-learn refit, n = 500", refit, "10")


def internal_model_control() -> None:
    env = gym.make("GPLag-v0", reference=np.zeros(582))
    u = RandomSteps(-1, 1, 583, hold=(2, 12)).sample(RNG)
    y = np.array([env.reset(seed=0)[0][0]] + [env.step(value)[0][0] for value in u[:-1]])
    x, start = np.column_stack([y, u])[:-1], gp.squared_exponential([1, 1])
    peer = GaussianProcessRegressor(ConstantKernel() * RBF([1, 1]) + WhiteKernel(0.01))
    ours = seconds(lambda: gp.fit_kernel(start, 0.01, x, y[1:]))
    versus("Fit θ, 582 points", ours, "scikit-learn", seconds(lambda: peer.fit(x, y[1:])), "3")
    reached = gp.log_marginal_likelihood(*gp.fit_kernel(start, 0.01, x, y[1:]), x, y[1:])[0]
    if reached < peer.log_marginal_likelihood_value_ - 1e-3:
        print(f"Lower likelihood: {reached} against {peer.log_marginal_likelihood_value_}")
    env = gym.make("GPLag-v0")
    prediction = seconds(lambda: peer.predict(x[:1], return_std=True), 200)
    for name, build, fit in (
        ("GP-IMC step, published", gp_agents.GPIMC.paper, gp_agents.identify_exact),
        ("GP-IMC step, default", gp_agents.GPIMC, gp_agents.identify),
    ):
        agent = build(env, model=fit(u, y))
        step = np.median([gp_agents.rollout(env, agent, seed).seconds.mean() for seed in range(5)])
        versus(name, float(step), "one scikit-learn prediction", prediction, "1")


def environments() -> None:
    pendulum = seconds(stepper(gym.make("Pendulum-v1"), np.zeros(1, np.float32)), 12_000)
    ours = seconds(stepper(gym.make("GPAffine-v0"), np.zeros(1)), 12_000)
    versus("GPAffine step", ours, "Pendulum-v1", pendulum, "1")
    times = []
    for name in ("GPAffine-v0", "CartPole-v1"):
        vector = gym.make_vec(name, 1024)
        vector.reset(seed=0)
        actions = vector.action_space.sample()
        times.append(seconds(lambda v=vector, a=actions: v.step(a), 1000))  # type: ignore[misc]
    versus("GPAffine step, 1,024 lanes", times[0], "CartPole-v1", times[1], "1")
    runs = seconds(lambda: gp_agents.evaluate("bd-rgp", "GPAffine-v0", runs=1000, progress=False))
    versus("1,000 runs of BD-RGP", runs, "60,000 Pendulum steps", 60_000 * pendulum, "0.33")


def parallel() -> None:
    """Starting the workers is included."""
    times = []
    for jobs in (2, 1):
        start = perf_counter()
        gp_agents.evaluate("bd-fgp", "GPLag-v0", runs=1000, jobs=jobs, progress=False)
        times.append(perf_counter() - start)
    versus("1,000 runs of BD-FGP, 2 jobs", times[0], "1 job", times[1], "1.7")


if __name__ == "__main__":
    heading("Work", "Ours", "Peer", "Theirs", "Theirs / ours", "Target")
    for benchmark in (dual_control, internal_model_control, environments, parallel):
        benchmark()
