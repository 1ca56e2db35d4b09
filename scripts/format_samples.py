"""Small saved files of the present format: python scripts/format_samples.py tests/formats/v2"""

import shutil
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.signal import lfilter

import gp_agents as ga
from gp_envs import Steps, TrackingEnv


def main(folder: Path) -> None:
    folder.mkdir()
    env = TrackingEnv("GPLag-v0", reference=Steps([1, -1], 15))
    run = ga.rollout(env, ga.PID(env, gains=(1, 0.3, 0, 1)), 0)
    observations = np.hstack([run.y, run.r])[:6]
    u = np.random.default_rng(0).uniform(-1, 1, 40)
    model = ga.identify(u, np.append(0, np.sin(2 * u[:-1])), y_lags=1, u_lags=0, delay=0)
    model.save(folder / "model.npz")
    long = np.random.default_rng(1).uniform(-1, 1, 200)
    hidden = ga.identify(long, lfilter([0.3], [1, -0.7], np.tanh(lfilter([0, 1], [1, -0.5], long))))
    rivals = replace(hidden, rivals=(model,))
    tiny = {"policy_kwargs": {"net_arch": [4]}}
    agents = {
        "bd-rgp": ga.BDRGP(env, basis_size=4, seed=0),
        "bd-fgp": ga.BDFGP(env, seed=0),
        "bd-rgp-paper": ga.BDRGP.paper(env, seed=0),
        "bd-rgp-matern": ga.BDRGP(env, basis_size=4, kernel="matern52", seed=0),
        "gp-imc": ga.GPIMC(env, model=model),
        "gp-mpc": ga.GPMPC(env, model=model, horizon=3, adapt=False),
        "gp-mpc-from-cold": ga.GPMPC(env, horizon=3, y_limits=(-2, 2), rate_limit=0.5),
        "gp-mpc-rivals": ga.GPMPC(env, model=rivals, horizon=3, adapt=False),
        "pid": ga.PID(env, gains=(1, 0.3, 0, 1)),
        "tuned-pid": ga.TunedPID(env, kc=1.0, ti=4.0),
        "bd-rgp-fallback": ga.BDRGP(
            env, basis_size=4, fallback=ga.TunedPID(env, kc=1.0, ti=4.0), seed=0
        ),
        "td3": ga.TD3(env, settings=tiny, seed=0),
    }
    agents["td3"].learn(env, 110)
    expected: dict[str, Any] = {"model": model.simulate(np.full(20, 0.5), [0.0])}
    for name, agent in agents.items():
        ga.rollout(env, agent, 0)
        agent.save(folder / f"agent-{name}.npz")
        actions = expected[f"agent-{name}"] = []
        for obs, next_obs in zip(observations, observations[1:], strict=False):  # noqa: RUF007
            actions.append(agent.act(obs))
            agent.observe(obs, actions[-1], 0.0, next_obs)
    np.savez(folder / "transitions.npz", observations=observations, **expected)

    results = folder / "results"
    ga.evaluate(["bd-rgp", "oracle"], "GPAffine-v0", runs=2, out=results)
    shutil.rmtree(results / "parts")
    for path in results.iterdir():
        if path.name not in ("config.json", "runs.csv", "curves.csv", "trajectories.npz"):
            path.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
