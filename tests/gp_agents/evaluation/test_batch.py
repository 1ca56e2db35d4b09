import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from gp_agents import RelayTuner, run_batch
from gp_agents.cli import main
from gp_agents.evaluation.batch.families import FAMILIES
from gp_agents.evaluation.batch.running import episode_scores
from gp_agents.evaluation.rollout import Episode
from gp_envs import LoopSpec

SUBSET = ["P1-0.5", "P4-3", "P6-1"]


class Idle:
    def __init__(self, spec):
        assert spec == LoopSpec((-1, 1), (-1, 1))

    def act(self, obs):
        return [0.0]

    def observe(self, *transition):
        pass


class Broken(Idle):
    def act(self, obs):
        raise RuntimeError("no input today")


@pytest.fixture(scope="module")
def results():
    agents = {"pid": "robust-pid", "mine": lambda spec: RelayTuner(spec), "idle": Idle}
    agents |= {"broken": Broken, "unbuilt": lambda spec: 1 / 0}
    return run_batch(agents, subset=SUBSET)


def test_scores_split_at_sample_300_and_use_the_true_output():
    ramp, zeros = np.arange(1.0, 901)[:, None], np.zeros((900, 1))
    episode = Episode(zeros, zeros, ramp**2, zeros, zeros, true_y=-ramp)
    expected = {"start": 45150, "settled": 360300, "travel": (900**2 - 300**2) / 600}
    assert episode_scores(episode) == expected | {"whole": 405450}


def test_each_baseline_scores_one_against_itself(results):
    rows = results.rows.set_index("agent")
    assert (rows.loc["pid", ["start", "settled", "travel"]] == 1).all(axis=None)
    assert (rows.loc["mine", "against_relay"] == 1).all()
    assert (rows.loc["idle", "settled"] > 2).all() and (rows.loc["idle", "travel"] == 0).all()
    assert rows.loc["pid", "dead_time"].tolist() == pytest.approx([2 / 3, 0.247, 0], abs=2e-3)


def test_failed_runs_are_counted_named_and_drawn(results):
    summary = results.summary()
    for agent in ("broken", "unbuilt"):
        row = summary.loc[agent, "settled"]
        assert (row["median"], row.worst, row.wins, row.failed) == (np.inf, np.inf, 0, 3)
    assert summary.loc["pid", "against_relay"].wins == 1
    assert "broken failed on 3, first P1-0.5: RuntimeError: no input today" in results.table()
    lines = {line.get_label(): line for line in results.plot().axes[0].lines}
    assert len(lines["broken, failed"].get_xdata()) == len(lines["idle"].get_xdata()) == 3


def test_a_plants_scores_depend_on_the_seed_but_not_on_subset_or_jobs(results):
    expected = results.rows.query("agent == 'mine' and plant == 'P4-3'").reset_index(drop=True)
    agent = {"mine": lambda spec: RelayTuner(spec)}
    pd.testing.assert_frame_equal(run_batch(agent, subset="P4-3", jobs=2).rows, expected)
    assert run_batch(agent, subset="P4-3", seed=1).rows.start[0] != expected.start[0]


def test_subsets():
    chosen = FAMILIES["standard"].chosen
    assert chosen(None) == list(range(133))
    assert chosen("P1") == list(range(21))
    assert len(chosen("P7-1")) == 9
    assert chosen(["P1-0.05", 1, "0", "130:"]) == [0, 1, 130, 131, 132]
    assert chosen("::50") == [0, 50, 100]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"subset": "P10"}, "'P10' picks no plant"),
        ({"subset": "::0"}, "picks no plant"),
        ({"subset": []}, "subset is empty"),
        ({"family": "mine"}, "unknown family.*held-out"),
        ({"jobs": 0}, "jobs"),
        ({"seed": -1}, "seed"),
        ({"agents": "nobody", "subset": 0}, "unknown agent"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        run_batch(**options)


def test_the_command_prints_a_table_and_writes_rows_and_a_picture(tmp_path):
    line = "batch --agents relay,robust-pid --family held-out --subset 0,loop-1 --out"
    result = CliRunner().invoke(main, [*line.split(), str(tmp_path)], catch_exceptions=False)
    rows = pd.read_csv(tmp_path / "batch.csv")
    assert rows.plant.tolist() == ["loop-0", "loop-0", "loop-1", "loop-1"]
    assert f"{rows.settled[rows.agent == 'relay'].max():.2f}" in result.output
    assert (tmp_path / "batch.png").read_bytes().startswith(b"\x89PNG")
