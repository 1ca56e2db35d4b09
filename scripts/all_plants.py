"""Every controller on every plant: python scripts/all_plants.py results/all-plants"""

import sys
from pathlib import Path

import pandas as pd

import gp_agents

AGENTS = ["bd-rgp", "bd-fgp", "gp-imc", "gp-mpc", "str", "pid", "ppo", "sac", "td3", "oracle"]
TEXTBOOK = ["GPAffine-v0", "GPTanh-v0", "GPLag-v0", "GPSecondOrder-v0", "GPCubic-v0"]
PROCESS = ["GPCSTR-v0", "GPFourTank-v0", "GPpH-v0"]
HUNDRED_TIMES_MPC = dict.fromkeys(["ppo", "sac", "td3"], 30_000)


def main(folder: Path) -> None:
    groups = [("process", PROCESS, HUNDRED_TIMES_MPC), ("textbook", TEXTBOOK, None)]
    summaries = [
        gp_agents.evaluate(
            AGENTS, envs, runs=30, seed=2027, training=training, training_seeds=3, jobs=2,
            out=folder / name,
        ).summary()
        for name, envs, training in groups
    ]  # fmt: skip
    summary = pd.concat(summaries).set_index(["agent", "env"])
    print("| | " + " | ".join(TEXTBOOK + PROCESS) + " |\n" + "|---" * 9 + "|")
    for agent in AGENTS:
        rows = [summary.loc[agent, env] for env in TEXTBOOK + PROCESS]
        cells = [
            f"{row.failures:.0f} failed"
            if row.failures
            else f"{row.j1 if agent == 'oracle' else row.times_oracle:.3g}"
            for row in rows
        ]
        print(f"| {agent} | " + " | ".join(cells) + " |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
