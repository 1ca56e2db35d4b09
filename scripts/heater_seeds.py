"""Runs examples/heater.py on 20 seeds of the TCLab simulator, and scores its logs."""

import io
import random
import runpy
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import heading, row

# isort: split
import pandas as pd
import tclab

HEATER = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "heater.py"))
SEEDS = range(100, 120)


def scores(seed: int, folder: str) -> dict[str, float]:
    random.seed(seed)  # the simulator's noise
    with redirect_stdout(io.StringIO()), tclab.TCLabModel(synced=False) as lab:
        HEATER["control"](lab, f"{folder}/{seed}.csv")
    log = pd.read_csv(f"{folder}/{seed}.csv").dropna()
    settled = log[log["time (s)"] % HEATER["STAGE"] >= HEATER["STAGE"] * 2 / 3]
    over = settled["T1 setpoint"] > HEATER["LIMIT"]
    errors = settled[["T1", "T2"]] - settled[["T1 setpoint", "T2 setpoint"]].to_numpy()
    return {
        "Highest reading": log[["T1", "T2"]].max(axis=None),
        "Mean of T1, when asked for more than the limit": settled["T1"][over].mean(),
        "RMS error of T2 meanwhile": (errors["T2"][over] ** 2).mean() ** 0.5,
        "RMS error in the other stages": (errors[~over] ** 2).mean(axis=None) ** 0.5,
        "Greatest error in those": errors[~over].abs().max(axis=None),
    }


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        table = pd.DataFrame([scores(seed, folder) for seed in SEEDS])
    heading("°C; all but the first over the last third of a stage", "Least", "Median", "Greatest")
    for name, values in table.items():
        row(name, *(f"{value:.2f}" for value in values.quantile([0, 0.5, 1])))
