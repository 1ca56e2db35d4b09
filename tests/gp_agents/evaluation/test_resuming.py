import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import gp_envs
from gp_agents import BDRGP, PID, Results, evaluate
from gp_agents.evaluation import provenance, report

FORMAT_1 = Path(__file__).parents[2] / "formats" / "v1" / "results"
SPEC = gp_envs.LoopSpec((-1, 1), (-1, 1))


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr(report, "_FIGURES", ())


def test_work_that_ran_a_users_code_is_redone_and_the_old_results_are_kept(tmp_path, caplog):
    level, out = tmp_path / "level.txt", tmp_path / "out"

    class Reads:
        def __init__(self, spec):
            self.level = float(level.read_text())

        def act(self, obs):
            return [self.level]

        def observe(self, *transition):
            pass

    def compare(**options):
        agents = {"mine": Reads, "str": "str"}
        return evaluate(agents, "GPAffine-v0", runs=1, out=out, **options)

    def first_input(results):
        return results.trajectories["GPAffine-v0", "mine"]["u"][0, 0, 0]

    level.write_text("0.5")
    compare()
    level.write_text("0.25")
    assert first_input(compare()) == first_input(Results.load(out)) == 0.25
    assert first_input(Results.load(out / "earlier" / "1")) == 0.5
    assert "Redoing mine" in caplog.text and "Reusing 1 of 1 jobs of str" in caplog.text
    assert "Reusing 1 of 1 jobs of mine" not in caplog.text and "earlier" in caplog.text
    level.write_text("1.0")
    assert first_input(compare(reuse_own=True)) == 0.25
    assert "Reusing 1 of 1 jobs of mine" in caplog.text and not (out / "earlier" / "2").exists()


def test_a_change_late_in_a_users_plant_is_seen(tmp_path):
    for offset in 0.5, 0.25:
        plant = gp_envs.from_function(
            lambda x, u, offset=offset: [offset * (x[1] >= 15), x[1] + 1],
            SPEC,
            x0=[0, 0],
            reference=np.zeros(20),
        )
        results = evaluate("str", {"mine": plant}, runs=1, out=tmp_path)
        assert results.runs.j1[0] == offset**2 * 5 / 20


def test_other_settings_or_other_source_are_not_reused(tmp_path, monkeypatch, caplog, assert_same):
    def compare(eta, out=tmp_path):
        return evaluate({"dual": partial(BDRGP, eta=eta)}, "GPAffine-v0", runs=1, out=out)

    compare(0.1)
    assert_same(compare(0.2), compare(0.2, out=None))
    monkeypatch.setattr(provenance, "_digest_of_sources", lambda: "edited")
    compare(0.2)
    assert "Reusing" not in caplog.text
    compare(0.2)
    assert "Reusing" in caplog.text


def test_source_edited_under_a_running_process_has_no_digest(tmp_path, monkeypatch):
    assert provenance.source_digest()
    (tmp_path / "edited.py").touch()
    monkeypatch.setattr(provenance, "_sources", lambda: [tmp_path / "edited.py"])
    assert provenance.source_digest() is None


def test_every_built_in_plant_has_its_own_fingerprint():
    tasks = [gp_envs.TrackingEnv(id_).task for id_ in gp_envs.ENV_IDS]
    tasks += [gp_envs.Task(gp_envs.random_plant(seed)) for seed in (0, 1)]
    assert len(set(map(provenance.fingerprint, tasks)) - {None}) == len(tasks)


def test_damaged_parts_are_redone(tmp_path, monkeypatch, assert_same):
    compare = partial(evaluate, "pid", "GPAffine-v0", runs=4, training=300, out=tmp_path)
    whole, parts = compare(), tmp_path / "parts"
    flipped = bytearray((parts / "0-runs-1.result.npz").read_bytes())
    flipped[len(flipped) // 2] ^= 1
    (parts / "0-runs-1.result.npz").write_bytes(flipped)
    (parts / "0-runs-0.result.npz").write_bytes(b"")
    (parts / "0-training-0.agent.npz").write_bytes(b"PK")
    shutil.copy(parts / "0-runs-3.result.npz", parts / "0-runs-2.result.npz")
    trainings, learn = [], PID.learn
    monkeypatch.setattr(PID, "learn", lambda *arguments: trainings.append(learn(*arguments)))
    assert_same(compare(), whole)
    assert len(trainings) == 1


def test_a_folder_of_format_1_is_redone_and_still_opens(tmp_path, assert_same):
    out = shutil.copytree(FORMAT_1, tmp_path / "out")
    evaluate(["bd-rgp", "oracle"], "GPAffine-v0", runs=2, out=out)
    assert_same(Results.load(out / "earlier" / "1"), Results.load(FORMAT_1))
    assert len(list(out.glob("parts/*"))) == 4
