import re

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.signal import lfilter

import gp_agents
from gp_agents.cli import main

QUICK = "--y-lags 1 --u-lags 0 --delay 0"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command on a Windows-1252 terminal."""
    monkeypatch.chdir(tmp_path)

    def invoke(line):
        result = CliRunner(charset="cp1252").invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return invoke


@pytest.fixture
def frame():
    u = np.random.default_rng(0).uniform(0, 1, 120)
    return pd.DataFrame(
        {"time_ms": 20 * np.arange(120), "u": u, "y": lfilter([0, 1], [1, -0.5], u)}
    )


def test_fit_says_how_it_read_the_log(run, frame):
    frame = frame.drop(range(40, 45)).astype(object)
    frame.loc[[70, 71], "y"] = "Bad"
    frame.rename(columns={"y": "Уровень"}).to_csv("log.csv", index=False, encoding="cp1251")
    output = run(f"fit log.csv --input u --output Уровень --encoding cp1251 {QUICK} --out m.npz")
    for line in ("Clock: 'time_ms'", "Sample time: 20 ms", "Rows: 115", "Gaps: 2", "2 ('Bad')"):
        assert line in output
    model = gp_agents.load("m.npz")
    assert model.dt == 20
    np.testing.assert_allclose(model.simulate(np.ones(4), [0]), [0, 1, 1.5, 1.75], atol=1e-2)


def test_fit_reports_both_sheets_and_a_given_sample_time(run, frame):
    with pd.ExcelWriter("log.xlsx") as book:
        frame.to_excel(book, sheet_name="a", header=False, index=False)
        frame[:80].to_excel(book, sheet_name="b", header=False, index=False)
    sheets = "--sheet a --validate-sheet b"
    output = run(f"fit log.xlsx --input 2 --output 3 {sheets} --no-clock --dt 0.02 {QUICK}")
    for line in (
        "no header",
        "Clock: none",
        "Sample time: 0.02, as given",
        "Rows: 120",
        "Rows: 80",
    ):
        assert line in output


def test_fit_takes_several_runs_and_describes_the_plant(run, frame):
    frame.to_csv("a.csv", index=False)
    frame[40:].to_csv("b.csv", index=False)
    output = run(f"fit a.csv b.csv --input u --output y {QUICK}")
    assert "Kind: linear" in output and "GP" not in output
    gain, lag = re.search(r"gain +(\S+) .*\n +time constant +(\S+) ms", output).groups()
    assert (float(gain), float(lag)) == pytest.approx((2, 20 / np.log(2)), rel=0.01)


@pytest.mark.filterwarnings("error::UserWarning")
def test_an_error_code_in_the_held_back_rows_is_noted_once_and_not_scored(run, frame):
    frame.loc[105, "y"] = -999
    frame.to_csv("log.csv", index=False)
    output = run(f"fit log.csv --input u --output y {QUICK}")
    assert output.count("-999") == 1
    assert float(re.search(r"linear, first 3/4 +(\S+)", output)[1]) < 0.2


def test_a_terminal_that_lacks_a_symbol_stops_no_command(run, monkeypatch):
    monkeypatch.setattr(gp_agents, "reproduce", lambda *args, **options: "J₁ at 20 °C")
    assert "J\\u2081 at 20 °C" in run("reproduce")
    assert "Report: \\u03b1" in run("compare --agents str --runs 2 --no-curves --out α")
