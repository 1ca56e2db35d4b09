"""GP-MPC from cold on the Wood-Berry column, over detuned PI loops: python scripts/wood_berry.py"""

from collections.abc import Callable
from typing import Any

from gp_agents import GPMPC, rollout
from gp_agents.baselines.simc import simc_pi
from gp_agents.evaluation.batch.running import episode_scores
from gp_envs import LoopSpec, TrackingEnv


def ratios(make_agent: Callable[[LoopSpec], Any], seed: int = 0) -> dict[str, float]:
    """Start, settled, travel and whole, each over that of the PI loops on the same episode."""
    env = TrackingEnv("GPWoodBerry-v0")
    yardstick = episode_scores(rollout(env, simc_pi(env), seed))
    scores = episode_scores(rollout(env, make_agent(env.loop_spec), seed))
    return {name: scores[name] / yardstick[name] for name in scores}


if __name__ == "__main__":
    for seed in range(5):
        found = ratios(lambda spec: GPMPC(spec, seed=0), seed)
        print(f"seed {seed}:", ", ".join(f"{name} {ratio:.2f}" for name, ratio in found.items()))
