"""The public plant logs that identification is scored on, with their published splits.

The tanks, the Wiener-Hammerstein circuit, the Silverbox, the coupled drives and the EMPS are from
nonlinearbenchmark.org. The heat exchanger is S. Bittanti's, from DaISy, and the TCLab log is from
APMonitor/arduino; these two have no published split, so their last quarter is held back.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.io import loadmat

from gp_envs.checks import Array

HELD_BACK = 0.25


class Record(NamedTuple):
    """A row a sample, and a column a signal."""

    u: Array
    y: Array

    def rows(self, start: int | None, stop: int | None) -> "Record":
        return Record(self.u[start:stop], self.y[start:stop])

    def split(self, given: int) -> tuple["Record", "Record"]:
        """The first three quarters; and the last, after `given` rows that set its state."""
        split = int(len(self.y) * (1 - HELD_BACK))
        return self.rows(0, split), self.rows(split - given, None)


@dataclass(frozen=True)
class Benchmark:
    """The first `given` rows of `test` set the state. Errors times `factor` are in `unit`."""

    train: Record
    test: Record
    given: int
    unit: str
    factor: float = 1.0

    def within_training(self) -> "Benchmark":
        train, test = self.train.split(self.given)
        return replace(self, train=train, test=test)


def rmse(run: Array, record: Record, given: int) -> float:
    """Over all outputs. It is infinite for a run that is not finite."""
    with np.errstate(over="ignore", invalid="ignore"):
        error = np.sqrt(np.mean((run - record.y)[given:] ** 2))
    return float(error) if np.isfinite(error) else np.inf


def _record(table: Any, u: str, y: str) -> Record:
    return Record(*(np.asarray(table[name], dtype=float).reshape(-1, 1) for name in (u, y)))


def _tanks(folder: Path) -> Benchmark:
    table = pd.read_csv(folder / "cascaded-tanks.csv")
    return Benchmark(_record(table, "uEst", "yEst"), _record(table, "uVal", "yVal"), 50, "V")


def _wiener_hammerstein(folder: Path) -> Benchmark:
    log = _record(pd.read_csv(folder / "wiener-hammerstein.csv.gz"), "uBenchMark", "yBenchMark")
    return Benchmark(log.rows(5200, 105200), log.rows(105200, 184000), 50, "mV", 1e3)


def _silverbox(folder: Path) -> Benchmark:
    log = _record(pd.read_csv(folder / "silverbox.csv.gz"), "V1", "V2")
    return Benchmark(log.rows(40650, 105712), log.rows(100, 40575), 50, "mV", 1e3)


def _drives(folder: Path, number: int) -> Benchmark:
    log = _record(pd.read_csv(folder / "coupled-drives.csv"), f"u{number}", f"z{number}")
    return Benchmark(log.rows(0, 400), log.rows(400, 500), 10, "ticks/s")


def _emps(folder: Path) -> Benchmark:
    files = (loadmat(folder / f"emps-{part}.mat") for part in ("train", "test"))
    train, test = (_record(file, "vir", "qm") for file in files)
    return Benchmark(train, test, 20, "mm", 1e3)


def _heat_exchanger(folder: Path) -> Benchmark:
    log = _record(pd.read_csv(folder / "heat-exchanger.csv"), "q", "th")
    return Benchmark(*log.split(50), 50, "°C")


def _tclab(folder: Path) -> Benchmark:
    table = pd.read_csv(folder / "tclab-two-heaters.txt").to_numpy()
    return Benchmark(*Record(table[:, 1:3], table[:, 3:5]).split(50), 50, "°C")


LOGS: dict[str, Callable[[Path], Benchmark]] = {
    "tanks": _tanks,
    "wiener-hammerstein": _wiener_hammerstein,
    "silverbox": _silverbox,
    "drives-1": partial(_drives, number=11),
    "drives-2": partial(_drives, number=12),
    "emps": _emps,
    "heat-exchanger": _heat_exchanger,
    "tclab": _tclab,
}
