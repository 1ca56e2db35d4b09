import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.signal import lfilter

import gp_agents
from gp_agents.catalogue import AGENTS
from gp_agents.cli import main
from gp_envs import ENV_IDS

MODULE = """
import gp_envs
plant = gp_envs.from_function(lambda y, u: y / 2 + u, gp_envs.LoopSpec((-1, 1), (-1, 1)))
class Inverse:
    def __init__(self, spec): pass
    def act(self, obs): return [obs[1] - obs[0] / 2]
    def observe(self, *transition): pass
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(main, line.split(), catch_exceptions=False)


def test_help_loads_nothing_heavy():
    code = "import sys, gp_agents.cli; assert not {'numpy', 'numba', 'pandas'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_list(run):
    assert all(name in run("list").output for name in (*ENV_IDS, *AGENTS))


def test_compare_takes_a_users_plant_and_agent(run, tmp_path):
    (tmp_path / "my_rig.py").write_text(MODULE)
    result = run(
        "compare --env my_rig:plant --agents my_rig:Inverse,str --runs 2 --no-curves --out r"
    )
    assert "my_rig:Inverse" in result.output
    assert gp_agents.Results.load("r").summary().j1[0] < 1e-20


def test_compare_stops_an_agent_that_hangs(run, tmp_path):
    (tmp_path / "stuck.py").write_text(MODULE.replace("return [", "\n        while True: ["))
    result = run("compare --agents stuck:Inverse --runs 1 --no-curves --time-limit 0.5 --reuse-own")
    assert "1 failed: over the time limit of 0.5 s" in result.output


@pytest.mark.parametrize(
    ("module", "line", "extra"),
    [("stable_baselines3", "--agents sac", "rl"), ("distributed", "--scheduler x", "cluster")],
)
def test_a_missing_extra_is_one_line(run, monkeypatch, module, line, extra):
    monkeypatch.setitem(sys.modules, module, None)
    result = run(f"compare {line}")
    assert result.exit_code == 1 and f"'{extra}' extra" in result.output
    assert result.output.count("\n") == 1


def test_reproduce(run, tmp_path):
    assert "10.7" in run("reproduce --runs 2 --out papers").output
    assert len(list((tmp_path / "papers").glob("*.png"))) == 8
    assert "published" in (tmp_path / "papers" / "tables.md").read_text()


def test_fit(run, tmp_path):
    u = np.random.default_rng(0).uniform(0, 1, 120)
    rows = np.column_stack([0.5 * np.arange(120), u, lfilter([0, 1], [1, -0.5], u)])
    np.savetxt("log.csv", rows, delimiter=",", header="time,U,Y", comments="")
    line = "fit log.csv --input u --output y --y-lags 1 --u-lags 0 --out model.npz"
    result = run(line)
    assert all(word in result.output for word in ("free-run", "one-step", "ARX", "covers"))
    model = gp_agents.load("model.npz")
    assert model.dt == 0.5 and (tmp_path / "model-validation.png").exists()
    np.testing.assert_allclose(model.simulate(u, [0]), rows[:, 2], atol=1e-3)
    assert "--force" in run(line).output
    assert run(f"{line} --force --validate log.csv").exit_code == 0
    assert "is a log" in run(f"{line} --force --out log.csv").output
    assert "no column 'v'" in run("fit log.csv --input v --output y").output
