import ast
import errno
import graphlib
import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import gp_agents
import gp_envs
from gp_agents import PID, Results, evaluate
from gp_agents.evaluation.folder import Folder
from gp_envs import LoopSpec

SMALL = {"runs": 6, "training": {"pid": 400}, "training_seeds": 2, "curves": True}
AGENTS = ["bd-rgp", "pid", "oracle"]


def constant(level):
    class Constant:
        def __init__(self, spec):
            assert isinstance(spec, LoopSpec)

        def act(self, obs):
            return [level() if callable(level) else level]

        def observe(self, *transition):
            pass

    return Constant


@pytest.fixture(scope="module")
def results():
    return evaluate(AGENTS, ["GPAffine-v0"], **SMALL)


def test_the_figures_follow_from_the_trajectories(results):
    summary, arrays = (
        results.summary().set_index("agent"),
        results.trajectories["GPAffine-v0", "pid"],
    )
    errors, pid = (arrays["y"] - arrays["r"])[..., 0] ** 2, summary.loc["pid"]
    assert pid.j1 == pytest.approx(errors.mean()) and pid.j1_low < pid.j1 < pid.j1_high
    assert pid.j15 == pytest.approx(errors[:, 14:].sum() / (6 * 60))
    assert pid.effort == pytest.approx(np.mean(arrays["u"] ** 2))
    assert pid.excess == pytest.approx(pid.j1 - summary.j1["oracle"])
    assert list(summary.training_samples) == [0, 400, 0]
    assert pid.regret > 60 * pid.excess and summary.regret["oracle"] == 0
    assert summary.samples_to_target["bd-rgp"] <= 200 and np.isnan(pid.samples_to_target)
    chances = results.improvement().set_index(["agent", "rival"]).probability
    assert chances["oracle", "pid"] == 1 == 1 - chances["pid", "oracle"]


def test_runs_differ_but_agents_meet_the_same_ones():
    results = evaluate({"a": constant(0.0), "b": constant(0.0)}, "GPCubic-v0", runs=3)
    a, b = (results.trajectories["GPCubic-v0", name] for name in "ab")
    np.testing.assert_array_equal([a["y"], a["r"]], [b["y"], b["r"]])
    assert (a["r"][0] != a["r"][1]).any() and (a["y"][0] != a["y"][1]).any()


def test_the_number_of_jobs_changes_no_number(results, assert_same):
    assert_same(evaluate(AGENTS, ["GPAffine-v0"], jobs=2, **SMALL), results)


def test_failures_are_counted_with_their_cause_and_stop_nothing():
    unstable = gp_envs.from_function(lambda y, u: 1.2 * y + u, LoopSpec((-1, 1), (-1, 1)))
    agents = {
        "diverges": constant(1.0),
        "raises": constant(lambda: 1 / 0),
        "nan": constant(np.nan),
        "kills": constant(lambda: os._exit(1)),
        "unbuilt": lambda spec: [][0],
        "bd-rgp": "bd-rgp",
    }
    results = evaluate(agents, {"unstable": unstable}, runs=1)
    causes = ["diverged", "ZeroDivisionError", "finite", "worker process died", "IndexError"]
    assert all(map(str.__contains__, results.runs.failure, causes))
    assert list(results.summary().failures) == [1] * 5 + [0]
    assert list(np.isinf(results.runs.j1)) == [True] * 5 + [False]
    assert results.plot().axes[0].get_ylabel() == "bd-rgp"


def test_results_load_back_and_are_never_overwritten_or_mixed(results, tmp_path, assert_same):
    results.save(tmp_path / "a")
    loaded = Results.load(tmp_path / "a")
    assert_same(loaded, results)
    assert loaded.config == results.config and "numpy" in loaded.config["versions"]
    with pytest.raises(FileExistsError, match="already holds"):
        results.save(tmp_path / "a")
    with pytest.raises(FileExistsError, match="other seed"):
        evaluate(AGENTS, ["GPAffine-v0"], seed=1, out=tmp_path / "a", **SMALL)
    with pytest.raises(FileExistsError, match="other environments"):
        noisier = gym.make("GPAffine-v0", load=0.1)
        evaluate(AGENTS, [noisier], out=tmp_path / "a", **SMALL)
    with pytest.raises(FileExistsError, match="other files"):
        results.save(tmp_path)


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_an_interrupted_comparison_resumes_without_training_again(
    results, tmp_path, monkeypatch, error, assert_same
):
    put, stored = Folder.put, []

    def failing(self, *arguments):
        if len(stored) == 6:
            raise error
        stored.append(put(self, *arguments))

    with monkeypatch.context() as patch, pytest.raises(type(error)):
        patch.setattr(Folder, "put", failing)
        evaluate(AGENTS, ["GPAffine-v0"], out=tmp_path, **SMALL)
    monkeypatch.delattr(PID, "_design")
    assert_same(evaluate(AGENTS, ["GPAffine-v0"], out=tmp_path, **SMALL), results)


def test_names_stay_text(tmp_path):
    names = ["<b>x</b>", "=1+1", "'$a_{$|", "NA"]
    evaluate(dict.fromkeys(names, "bd-rgp"), {"<i>": "GPAffine-v0"}, runs=2, out=tmp_path)
    page, csv = ((tmp_path / name).read_text() for name in ("report.html", "runs.csv"))
    assert "<b>" not in page and "<i>" not in page and "&lt;b&gt;" in page
    assert ",'=1+1," in csv and ",=" not in csv
    assert r"\<b\>" in (tmp_path / "table.md").read_text()
    assert r"\$a\_\{\$" in (tmp_path / "table.tex").read_text()
    assert list(Results.load(tmp_path).summary().agent) == names
    assert page.count('src="data:image/png') == page.count("src=") == 3


def test_pictures_are_in_physical_units():
    results = evaluate("oracle", "GPCSTR-v0", runs=1)
    _, temperature, coolant = (axes.lines[-1].get_ydata() for axes in results.plot().axes)
    assert 315 < temperature.mean() < 335 and 295 <= coolant.min() <= coolant.max() <= 302


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"agents": ["bd-rpg"]}, "unknown agent 'bd-rpg'.*bd-rgp"),
        ({"agents": ["pid", "pid"]}, "same name"),
        ({"envs": ["nowhere:plant"]}, "cannot import"),
        ({"envs": ["Pendulum-v1"]}, "from_gymnasium"),
        ({"envs": [gym.wrappers.RescaleAction(gym.make("GPpH-v0"), -1, 1)]}, "RescaleAction"),
        ({"envs": [gym.wrappers.ClipReward(gym.make("GPpH-v0"), -1, 0)]}, "ClipReward"),
        ({"envs": [gym.make("GPpH-v0", max_episode_steps=5)]}, "TimeLimit"),
        ({"runs": 10**9}, "runs"),
        ({"time_limit": 0}, "time_limit"),
        ({"training": {"sac": 5}}, "not among the agents"),
    ],
)
def test_bad_requests(options, cause):
    with pytest.raises(ValueError, match=cause):
        evaluate(**{"agents": ["pid"], "envs": ["GPAffine-v0"], **options})


def test_a_killed_command_resumes(tmp_path):
    command = [Path(sys.executable).with_name("gp-control"), "compare", "--runs", "10"]
    command += ["--agents", "bd-fgp,pid", "--no-curves", "--training-seeds", "2", "--out", tmp_path]
    process = subprocess.Popen(command)
    while process.poll() is None and not list(tmp_path.glob("parts/*.result.npz")):
        time.sleep(0.01)
    process.kill(), process.wait()
    finished = {path: path.stat().st_mtime_ns for path in tmp_path.glob("parts/*.result.npz")}
    assert finished and not (tmp_path / "runs.csv").exists()
    subprocess.run(command, check=True)
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in finished.items())
    whole = evaluate(["bd-fgp", "pid"], "GPAffine-v0", runs=10, training_seeds=2)
    np.testing.assert_array_equal(Results.load(tmp_path).runs.j1, whole.runs.j1)


def test_no_modules_of_the_harness_import_each_other_in_a_circle():
    imports = {}
    for path in Path(gp_agents.evaluation.__file__).parent.glob("*.py"):
        nodes = [n for n in ast.walk(ast.parse(path.read_bytes())) if isinstance(n, ast.ImportFrom)]
        names = {f"{node.module}.{alias.name}" for node in nodes for alias in node.names}
        imports[path.stem] = {
            n.split(".")[2] for n in names if n.startswith("gp_agents.evaluation")
        }
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("plots") < order.index("report") < order.index("results")
