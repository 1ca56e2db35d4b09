"""A grey box of the cascaded tanks benchmark: python scripts/tanks.py FOLDER

The folder holds cascaded-tanks.csv, from nonlinearbenchmark.org. A pump fills the upper tank, which
drains into the lower, whose level is measured. Part of the upper tank's overflow falls in too.
"""

import sys
from math import sqrt
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import gp_agents

BRIM = 10.0  # volts of the sensor; for the upper tank, which has none, this defines its unit
WEIR = 1.0  # a second: an overflow is quick beside a sample of 4 s
GIVEN = 50  # samples of the test record that set the state


def rates(
    x: Any,
    u: float,
    pump: float,
    drain: float,
    area: float,
    outlet: float,
    share: float,
    zero: float,
) -> list[float]:
    """`area` is the upper tank's over the lower's, and `zero` the reading of an empty tank."""
    lower, upper = x
    falling, spilling = drain * sqrt(max(upper, 0.0)), WEIR * max(upper - BRIM, 0.0)
    leaving = outlet * sqrt(max(lower - zero, 0.0)) + WEIR * max(lower - BRIM, 0.0)
    return [area * falling + share * spilling - leaving, pump * u - falling - spilling]


def grey_box_tanks(u: Any, y: Any) -> Any:
    guesses = {"pump": 0.05, "drain": 0.05, "area": 1, "outlet": 0.05, "share": 0.5, "zero": 0}
    return gp_agents.identify_ode(rates, u, y, dt=4, x0=[5, 5], parameters=guesses)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    log = pd.read_csv(Path(sys.argv[1]) / "cascaded-tanks.csv")
    model = grey_box_tanks(log["uEst"], log["yEst"])
    measured = log["yVal"].to_numpy()
    mean, deviation = model.free_run(log["uVal"], measured[:GIVEN])
    errors = (measured - mean)[GIVEN:]
    print(model)
    print(f"test RMSE {np.sqrt(np.mean(errors**2)):.3f} V")
    print(f"the 95% band covers {np.mean(np.abs(errors) <= 1.96 * deviation[GIVEN:]):.0%}")
