"""The example that drives a device keeps its limit, and leaves the device safe."""

import random
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import tclab
from numpy.testing import assert_allclose

HEATER = Path(__file__).parents[1] / "examples" / "heater.py"

# Runs the example on a simulator that prints each power it is given, and waits once it is heating.
WATCHED = """
import runpy, sys, time
import tclab

class Watched(tclab.TCLabModel):
    def Q1(self, power=None):
        applied = super().Q1(power)
        print("power", applied, flush=True)
        if applied:
            time.sleep(60)
        return applied

    def close(self):
        pass  # which would switch it off too

tclab.TCLabModel = Watched
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_the_heaters_reach_their_set_points_or_stop_short_of_the_limit(tmp_path):
    random.seed(0)
    with tclab.TCLabModel(synced=False) as lab:
        runpy.run_path(HEATER)["control"](lab, tmp_path / "log.csv")
    readings = pd.read_csv(tmp_path / "log.csv")[["T1", "T2"]]
    assert readings.max(axis=None) < 55
    assert_allclose(readings[149::150], [(45, 40), (54.5, 42), (40, 42), (48, 45)], atol=0.6)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows ends a process without a signal")
def test_the_heater_is_switched_off_when_the_example_is_stopped(tmp_path):
    command = [sys.executable, "-c", WATCHED, HEATER, tmp_path / "log.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        powers = (float(line.split()[1]) for line in process.stdout if line.startswith("power"))
        assert any(power > 0 for power in powers)
        process.send_signal(signal.SIGTERM)
        assert list(powers) == [0]
    assert process.returncode == 128 + signal.SIGTERM
