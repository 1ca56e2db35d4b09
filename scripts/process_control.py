"""GP-MPC and GP-IMC over many trainings: python scripts/process_control.py"""

from timing import heading, row  # isort: skip

import numpy as np
from scipy.signal import lfilter

from gp_agents import GPIMC, GPMPC, evaluate, rollout
from gp_envs import Steps, TrackingEnv

SEEDS = range(5000, 5020)


def tracking() -> None:
    envs = ["GPCSTR-v0", "GPFourTank-v0", "GPpH-v0"]
    runs = evaluate(["gp-mpc", "oracle"], envs, runs=40, training_seeds=40, seed=5000, jobs=2).runs
    heading("Plant", "Mean", "Median", "Worst")
    for env in envs:
        ours, floor = (
            runs.j1[(runs.env == env) & (runs.agent == a)].to_numpy() for a in ("gp-mpc", "oracle")
        )
        row(
            env,
            *(
                f"{x:.3g}"
                for x in (ours.mean() / floor.mean(), *np.percentile(ours / floor, [50, 100]))
            ),
        )


def chance_constraint() -> None:
    """Holding Ca at 0.84 would take the reactor above the limit of 326 K."""
    env, temperatures = TrackingEnv("GPCSTR-v0", reference=Steps(0.84, 210)), []
    for seed in SEEDS:
        agent = GPMPC(env, y_limits=(None, [None, 326]), seed=seed)
        agent.learn(TrackingEnv(TrackingEnv("GPCSTR-v0").task.for_training()), 300)
        temperatures.append(rollout(env, agent, seed).y[10:, 1])
    gaps = 326 - np.array(temperatures)
    print(f"Violated on {np.mean(gaps < 0):.1%}, at worst {np.mean(gaps < 0, axis=1).max():.1%};")
    print(f"  mean distance {gaps.mean():.3f} K, deviation {gaps.std():.3f} K.")


def internal_model_control() -> None:
    env, pole, rows = TrackingEnv("GPLag-v0"), np.exp(-0.25), []
    far = TrackingEnv("GPLag-v0", reference=Steps([1, 3.5], [20, 180]))
    for seed in SEEDS:
        agent = GPIMC.paper(env, seed=seed)
        agent.learn(env, 582)
        agents = agent, GPIMC.paper(env, model=agent.model, max_variance=None)
        run, free = (rollout(env, a, seed, decisions=True) for a in agents)
        gaps = [(r.y[:, 0] - [d.prediction for d in r.decisions])[120:160] for r in (free, run)]
        inside = (run.y - lfilter([1 - pole], [1, -pole], run.r, axis=0))[:120]
        rms = [np.sqrt(np.mean(e**2)) for e in (inside, run.y[185:] - 0.5, *gaps)]
        explorer = GPIMC(far, model=agent.model, filter_time=2.0, adapt=True)
        out = rollout(far, explorer, seed, decisions=True)
        arrival = np.append(np.flatnonzero(out.y[20:, 0] > 3.45), np.inf)[0]
        rows.append(
            [*rms[:2], rms[2] / rms[3], arrival, max(d.variance / d.limit for d in out.decisions)]
        )
    heading("", "Median", "Least", "Greatest")
    names = ["RMS from the ideal response", "RMS 25 samples after the return"]
    names += ["Gap at 3.5, without over with the limit", "Adaptive: samples to reach 3.45"]
    for name, values in zip(
        [*names, "Adaptive: greatest variance over limit"], np.transpose(rows), strict=True
    ):
        row(name, *(f"{x:.3g}" for x in (np.median(values), values.min(), values.max())))


if __name__ == "__main__":
    tracking()
    chance_constraint()
    internal_model_control()
