import subprocess
import sys
from pathlib import Path

EVERY = 13  # of some 9,000 forgeries; `forge.py FOLDER 1` tries them all


def test_a_forged_file_is_refused_or_runs_and_never_crashes_the_process(tmp_path):
    command = [sys.executable, Path(__file__).with_name("forge.py"), tmp_path, str(EVERY)]
    finished = subprocess.run(command, capture_output=True, text=True)
    lines = finished.stdout.splitlines()
    assert finished.returncode == 0, (lines[-1:], finished.stderr)
    assert not [line for line in lines if not line.endswith((": refused", ": ran"))]
    assert sum(line.endswith("ran") for line in lines) > 20
    assert sum(line.endswith("refused") for line in lines) > 200
