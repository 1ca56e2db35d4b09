"""Damages saved files one value at a time, and uses each: python forge.py FOLDER EVERY.

It runs apart from pytest, since a failure may be a crash. A line names each forgery before it is
tried. Set NUMBA_BOUNDSCHECK=1 and a fresh NUMBA_CACHE_DIR to catch a stray index that gets by.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np

import gp_agents
from gp_agents import gp
from gp_envs import TrackingEnv


def originals():
    env, late = TrackingEnv("GPSecondOrder-v0"), TrackingEnv("GPLag-v0", delay=1)
    u = np.random.default_rng(0).uniform(-1, 1, 30)
    kernel = gp.matern([1.0] * 3) * gp.constant(3, times=2) + gp.squared_exponential([2.0] * 3)
    model = gp_agents.identify_exact(u, np.roll(np.sin(u), 2), u_lags=1, delay=1, kernel=kernel)
    yield "model", model
    limits = {"y_limits": (-2, 2), "rate_limit": 1}
    for name, agent, loop in [
        ("bd-rgp", gp_agents.BDRGP(env, basis_size=3, seed=0), env),
        ("bd-fgp", gp_agents.BDFGP(env, max_points=10, seed=0), env),
        ("bd-rgp-paper", gp_agents.BDRGP.paper(lag := TrackingEnv("GPLag-v0"), seed=0), lag),
        ("dual", gp_agents.DualController(lag, gp.KernelBank(1, slots=2), seed=0), lag),
        ("gp-imc", gp_agents.GPIMC(lag, model=gp_agents.identify_arx(u, np.roll(u, 1))), lag),
        (
            "gp-mpc",
            gp_agents.GPMPC(late, model=model, horizon=3, **limits),
            late,
        ),
        ("pid", gp_agents.PID(env, gains=(1, 0.3, 0, 1)), env),
    ]:
        obs = loop.reset(seed=0)[0]
        for _ in range(5):
            action = agent.act(obs)
            agent.observe(obs, action, 0.0, obs := loop.step(action)[0])
        yield name, agent


def other_values(node):
    if isinstance(node, bool) or node is None:
        return [not node, 2]
    if isinstance(node, int):
        return [-1, 0, node + 1, 10**6, 2**63, 0.5, None]
    if isinstance(node, float):
        return [-1.0, 0.0, np.nan, 1e300, None]
    if isinstance(node, str):
        return ["", "array0", "linear", "SparseGP", 1]
    if isinstance(node, list):
        return [[], node[:-1], node + node[-1:], node[::-1]]
    return [{}, dict(list(node.items())[1:]), node | {"extra": 1}]


def forged_documents(node, where=""):
    yield from ((f"{where} = {str(value)[:40]}", value) for value in other_values(node))
    if isinstance(node, list | dict):
        for key in node if isinstance(node, dict) else range(len(node)):
            inside = f"{where}.{key}" if isinstance(key, str) else where
            for label, value in forged_documents(node[key], inside):
                changed = node.copy()
                changed[key] = value
                yield label, changed


def other_arrays(array):
    yield from (array.ravel()[:0], array[None], array.T, np.zeros(array.shape, np.int8))
    for axis in range(array.ndim):
        yield from (array.repeat(2, axis), np.delete(array, slice(1), axis))
    if array.dtype.kind in "fV":
        yield from (np.full(array.shape, value, array.dtype) for value in (np.nan, -1, 0, 1e300))


def forgeries(path):
    arrays = dict(np.load(path))
    for label, document in forged_documents(json.loads(arrays["document"].tobytes())):
        yield label, arrays | {"document": np.frombuffer(json.dumps(document).encode(), np.uint8)}
    for name, array in arrays.items():
        for other in other_arrays(array):
            label = f"{name} {array.shape} = {other.shape} of {other.ravel()[:1]}"
            yield label, arrays | {name: other}


def use(loaded):
    if isinstance(loaded, gp_agents.Model):
        u, y = np.zeros((9, loaded.n_u)), np.zeros((9, loaded.n_y))
        assert loaded.simulate(u, y[:3]).shape == loaded.predict(u, y)[0].shape == y.shape
        return
    middle, half = loaded.spec.obs_scale
    for obs in middle + half * np.sin(np.arange(4))[:, None]:
        action = loaded.act(obs)
        assert action in loaded.spec.action_space
        loaded.observe(obs, action, 0.0, obs)


def main(folder, every):
    warnings.simplefilter("ignore")
    forged = folder / "forged.npz"
    for name, original in originals():
        original.save(folder / name)
        for label, arrays in list(forgeries(folder / name))[::every]:
            np.savez(forged, **arrays)
            print(name, label, end=": ", flush=True)
            try:
                loaded = gp_agents.load(forged)
            except ValueError as error:
                print("refused" if str(forged) in str(error) else f"FAILED {error!r}")
                continue
            try:
                use(loaded)
                print("ran")
            except Exception as error:
                print(f"FAILED {error!r}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
