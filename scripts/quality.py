"""The dual controllers' quality, and what each of their parts buys: python scripts/quality.py

Defaults were tuned on seeds and family members below 1000. These are from 5000 on.
"""

from timing import heading, row  # isort: skip

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

import gp_agents
from gp_agents import BDFGP, BDRGP, STR, DualController, Oracle, gp, rollout
from gp_envs import LoopSpec, Ramp, Sine, Square, Steps, TrackingEnv, from_function, random_plant

SEEDS = range(5000, 5100)
AFFINE = TrackingEnv("GPAffine-v0")
REFERENCE = AFFINE.task.example[0]
MIRRORED = [AFFINE, TrackingEnv(AFFINE.task, reference=-REFERENCE)]
LONG = Square(period=20, steps=100) + Sine(period=30, steps=100)


def changing(**options: Any) -> list[TrackingEnv]:
    return [TrackingEnv(AFFINE.task, reference=LONG, **options)] * 30


# Each case: its environments, and the samples over which the error is compared with the oracle's.
CASES = {
    "family": ([TrackingEnv(random_plant(seed)) for seed in SEEDS], slice(100, 200)),
    "second order": ([TrackingEnv("GPSecondOrder-v0")] * 30, slice(100, 200)),
    "gain halves": (changing(parameters={"gain": Steps([1, 0.5], [75, 1])}), slice(105, 135)),
    "gain flips": (changing(parameters={"gain": Steps([1, -1], [75, 1])}), slice(105, 135)),
    "drift": (
        changing(parameters={"gain": Ramp(1, 0.5, 200)}, load=Ramp(0, 0.3, 200)),
        slice(100, 200),
    ),
}


@cache
def errors(build: Any, case: str) -> Any:
    envs, window = CASES[case]
    runs = (
        rollout(env, build(env, seed=seed), seed) for env, seed in zip(envs, SEEDS, strict=False)
    )
    return np.nan_to_num([run.errors[window].mean() for run in runs], nan=np.inf)


def criteria(build: Any, envs: list[TrackingEnv]) -> Any:
    runs = [rollout(env, build(env, seed=seed), seed) for env in envs for seed in SEEDS]
    return np.mean([[run.criterion(1), run.criterion(15)] for run in runs], axis=0)


def variant(*, fading: bool = True, **options: Any) -> Any:
    def build(env: TrackingEnv, seed: int) -> DualController:
        spec = env.loop_spec
        noise = (spec.noise_std[0] / spec.y_scale[1, 0]) ** 2
        bank = gp.KernelBank(spec.past_size, noise, **options)
        return DualController(spec, bank, fading=fading, seed=seed)

    return build


def in_other_units(y: float, u: float) -> float:
    y, u = (y - 300) / 1000, (u - 5) * 100
    return 1000 * (1.5 * y / (1 + y * y) + (2 + np.cos(y)) * u) + 300


VARIANTS = {
    "BD-RGP": BDRGP,
    "BD-FGP": BDFGP,
    "BD-RGP, noise not given": lambda env, seed: BDRGP(
        replace(env.loop_spec, noise_std=None), seed=seed
    ),
    "without the probe": lambda env, seed: BDRGP(env, eta=0, seed=seed),
    "with a constant probe": variant(fading=False),
    "with one fixed kernel": variant(members=gp.MEMBERS[:1]),
    "without the drifting member": variant(members=[m for m in gp.MEMBERS if not m.drift]),
    "without the alarm": variant(members=[m._replace(alarm=np.inf) for m in gp.MEMBERS]),
    "with 4 basis points": variant(slots=4),
    "without the GP (STR)": STR,
    "BD-RGP as published": BDRGP.paper,
}


def main() -> None:
    heading("", "J₁", "J₁₅", *CASES, "family: worst", "diverged")
    for name, build in VARIANTS.items():
        cases = [case for case in CASES if build != BDRGP.paper or case != "family"]
        ratios = {case: errors(build, case) / errors(Oracle, case) for case in cases}
        medians = [f"{np.median(ratios[case]):.3g}" if case in ratios else "-" for case in CASES]
        family = ratios.get("family")
        tail = ["-"] * 2 if family is None else [f"{family.max():.3g}", str(np.sum(family > 1000))]
        row(name, *(f"{j:.3g}" for j in criteria(build, MIRRORED)), *medians, *tail)

    spec = LoopSpec((4.98, 5.02), (-1700, 2300), noise_std=50)
    other = [
        from_function(in_other_units, spec, x0=300, reference=300 + s * 1000 * REFERENCE)
        for s in (1, -1)
    ]
    holds = Steps([1, -0.5, 0.2, 0], 200_000) + Sine(period=50, steps=200_000)
    for name, build in ("BD-RGP", BDRGP), ("BD-FGP", BDFGP):
        change = np.abs(criteria(build, other) / 1e6 / criteria(build, MIRRORED) - 1).max()
        env = TrackingEnv("GPAffine-v0", noise_std=0, reference=holds)
        agent = BDRGP(env) if build is BDRGP else BDFGP(env, max_points=100)
        run = gp_agents.rollout(env, agent, 0, decisions=True)
        least = min(decision.variance for decision in run.decisions)
        print(f"{name}: other units change J by {change:.2%}. Over 10⁶ noise-free steps,")
        print(
            f"  the mean squared error is {run.criterion():.2g} and the least variance {least:.2g}."
        )


if __name__ == "__main__":
    main()
