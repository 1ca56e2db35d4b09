"""The example that drives a device leaves it safe."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

HEATER = Path(__file__).parents[1] / "examples" / "heater.py"

# Runs the example on a simulator that prints each power it is given, and waits once it is heating.
WATCHED = """
import runpy, signal, sys, time
import tclab

class Watched(tclab.TCLabModel):
    def Q1(self, power=None):
        applied = super().Q1(power)
        print("power", applied, flush=True)
        if applied:
            time.sleep(60)
        return applied

tclab.TCLabModel = Watched
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows ends a process without a signal")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=lambda stop: stop.name)
def test_the_heater_is_switched_off_when_the_example_is_stopped(stop, tmp_path):
    command = [sys.executable, "-c", WATCHED, HEATER, "log", tmp_path / "log.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        powers = (float(line.split()[1]) for line in process.stdout if line.startswith("power"))
        assert any(power > 0 for power in powers)
        process.send_signal(stop)
        assert list(powers) == [0]
    assert process.returncode != 0
