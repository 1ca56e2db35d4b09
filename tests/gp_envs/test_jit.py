import os
import subprocess
import sys

HEADER = "from gp_envs.jit import compiled\n"


def test_a_change_in_a_called_function_reaches_its_cached_caller(tmp_path):
    package = tmp_path / "rig"
    package.mkdir()
    caller = "from rig.inner import inner\n@compiled\ndef outer(): return inner()\n"
    (package / "outer.py").write_text(HEADER + caller)
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
    for value in (1, 22):
        (package / "inner.py").write_text(f"{HEADER}@compiled\ndef inner(): return {value}\n")
        command = [sys.executable, "-c", "from rig.outer import outer; print(outer())"]
        assert int(subprocess.check_output(command, cwd=tmp_path, env=environment)) == value
