"""Controllers meet a plant that they know nothing about: python scripts/demo.py"""

from pathlib import Path

import gp_agents

AGENTS = ["bd-rgp", "bd-fgp", "bd-rgp-paper", "bd-fgp-paper", "str", "oracle"]
PICTURE = Path("results/demo.png")

if __name__ == "__main__":
    print("Comparing on GPAffine-v0. The first run compiles, which takes a little while.")
    results = gp_agents.evaluate(AGENTS, ["GPAffine-v0"], runs=20, seed=0)
    print(results.table())
    PICTURE.parent.mkdir(exist_ok=True)
    results.plot().savefig(PICTURE, dpi=90)
    print(f"Picture: {PICTURE}")
