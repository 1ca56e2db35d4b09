import os
import subprocess
import sys

import pytest

HEADER = "from gp_envs.jit import compiled, inner\n"
CALLER = """from rig.callee import term

@compiled
def total(count):
    value = 0.0
    for i in range(1, count):
        value += term(i) / 3 + 1e9
        value -= 1e9
    return value
"""
CALLEE = """from rig.constants import GAIN

@inner
def term(i):
    return {sign} GAIN / i
"""
REPORT = "from rig.caller import total; print(total(999).hex(), len(total.stats.cache_hits))"


def in_plain_python(gain):
    value = 0.0
    for i in range(1, 999):
        value += gain / i / 3 + 1e9
        value -= 1e9
    return value


@pytest.mark.parametrize("cache_folder", [None, "elsewhere"])
def test_cached_code_gives_the_same_bits_and_follows_edits_to_other_files(tmp_path, cache_folder):
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
    environment["PYTHONDONTWRITEBYTECODE"] = "1"  # Python itself can miss so quick an edit
    if cache_folder:
        environment["NUMBA_CACHE_DIR"] = str(tmp_path / cache_folder)
    package = tmp_path / "rig"
    package.mkdir()
    (package / "caller.py").write_text(HEADER + CALLER)

    def run(sign, gain):
        """The total, and whether its code came from the cache."""
        (package / "callee.py").write_text(HEADER + CALLEE.format(sign=sign))
        (package / "constants.py").write_text(f"GAIN = {gain}\n")
        command = [sys.executable, "-c", REPORT]
        value, hits = subprocess.check_output(command, cwd=tmp_path, env=environment).split()
        return float.fromhex(value.decode()), bool(int(hits))

    assert run("+", 0.1) == (in_plain_python(0.1), False)
    if cache_folder:
        assert run("+", 0.1) == (in_plain_python(0.1), True)
        assert run("-", 0.1) == (in_plain_python(-0.1), False)
    else:
        assert run("+", 0.7) == (in_plain_python(0.7), False)
    assert len(list(tmp_path.rglob("caller.total*.nbi"))) == 1
