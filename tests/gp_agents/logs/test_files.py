import gzip

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from gp_agents import read_log

U, Y = np.random.default_rng(0).uniform(10, 99, (2, 30)).round(3)
SECONDS = 2.0 * np.arange(30)
FRAME = pd.DataFrame({"time": SECONDS, "u": U, "y": Y})
STAMPS = pd.date_range("2024-03-04 23:59:30", periods=30, freq="2s")


def assert_whole(log):
    assert (log.dt, log.rows, log.gaps) == (2, 30, 0)
    np.testing.assert_array_equal(np.hstack([log.u, log.y]), np.column_stack([U, Y]))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["T (°C)", "Füllhöhe m³", "µ ±5 ‰ €"])
def test_usual_encodings_keep_the_names(tmp_path, encoding, name):
    FRAME.rename(columns={"y": name}).to_csv(tmp_path / "a.csv", index=False, encoding=encoding)
    assert_whole(read_log(tmp_path / "a.csv", "u", name))


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("utf-16-le", "°C"),
        ("windows-1251", "Уровень"),
        ("Shift-JIS", "温度"),
        ("latin-1", "°C"),
        ("utf-8-sig", "°C"),
    ],
)
def test_a_given_encoding(tmp_path, encoding, name):
    FRAME.rename(columns={"y": name}).to_csv(tmp_path / "a.csv", index=False, encoding=encoding)
    assert_whole(read_log(tmp_path / "a.csv", "u", name, encoding=encoding))
    for wrong, cause in (("ascii", "not text in ascii"), ("nonsense", "no encoding")):
        with pytest.raises(ValueError, match=cause):
            read_log(tmp_path / "a.csv", "u", name, encoding=wrong)


def test_utf_8_is_not_taken_for_windows_1252(tmp_path):
    text = FRAME.assign(u=-U).to_csv(index=False).replace("-", "\u2212")
    (tmp_path / "a.csv").write_text(text, encoding="utf-8")
    np.testing.assert_array_equal(read_log(tmp_path / "a.csv", "u", "y").u[:, 0], -U)


def test_gzip_and_its_limit(tmp_path, monkeypatch):
    FRAME.to_csv(tmp_path / "a.csv.gz")
    assert_whole(read_log(tmp_path / "a.csv.gz", "u", "y"))
    (tmp_path / "big.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 1000))
    monkeypatch.setattr("gp_agents.logs.files.MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="limit of 1,000 bytes"):
        read_log(tmp_path / "big.csv.gz", 1, 2)


def test_the_row_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("gp_agents.logs.table.MAX_ROWS", 29)
    FRAME.to_csv(tmp_path / "a.csv")
    for source in (FRAME, tmp_path / "a.csv"):
        with pytest.raises(ValueError, match="limit of 29 rows"):
            read_log(source, "u", "y")


@pytest.mark.parametrize("name", ["a.gz", "a.xlsx", "a.mat", "a.xls"])
def test_a_damaged_or_foreign_file_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(b"\xd0\xcf\x11\xe0 and no more")
    with pytest.raises(ValueError, match=name):
        read_log(tmp_path / name, "u", "y")


@pytest.mark.parametrize(
    "clock", [{}, {"time": STAMPS}, {"time": STAMPS.time, "Date": STAMPS.date}]
)
def test_a_workbook(tmp_path, clock):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Notes": ["Rig 4"]}).to_excel(book, sheet_name="About")
        FRAME.assign(**clock).to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)
    assert_whole(read_log(tmp_path / "a.xlsx", "u", "y"))


def test_one_of_several_sheets_must_be_named(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        (2 * FRAME).to_excel(book, sheet_name="Monday")
        FRAME.to_excel(book, sheet_name="Tuesday")
    with pytest.raises(ValueError, match="'Monday', 'Tuesday' each hold"):
        read_log(tmp_path / "a.xlsx", "u", "y")
    assert_whole(read_log(tmp_path / "a.xlsx", "u", "y", sheet="Tuesday"))


def test_matlab_vectors_structs_and_matrices(tmp_path):
    path = tmp_path / "a.mat"
    savemat(path, {"u": U[:, None], "y": Y, "t": SECONDS, "gain": 3, "note": "x", "z": Y[:9]})
    assert_whole(read_log(path, "u", "y"))
    with pytest.raises(ValueError, match="differ in length"):
        read_log(path, "u", "z")
    savemat(path, {"run": {"u": U, "y": Y}, "Ts": 2})
    assert_whole(read_log(path, "run.u", "run.y"))
    savemat(path, {"data": FRAME.to_numpy()})
    assert_whole(read_log(path, "data.2", "data.3", time="data.1"))


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.astype(str),
        FRAME.convert_dtypes(),
        FRAME.set_index("time"),
        FRAME.assign(time=STAMPS.tz_localize("Europe/Berlin")),
        FRAME.assign(time=pd.to_timedelta(SECONDS, unit="s")),
        FRAME[["u", "y"]].set_index(STAMPS),
    ],
)
def test_a_dataframe(frame):
    before = frame.copy()
    assert_whole(read_log(frame, "u", "y"))
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    "style", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t", "decimal": ","}, {"sep": " "}]
)
@pytest.mark.parametrize("header", [False, True])
def test_columns_by_number(tmp_path, style, header):
    path = tmp_path / "a.csv"
    path.write_text("Step test\n" + FRAME.to_csv(index=False, header=header, **style))
    log = read_log(path, 2, "3")
    assert_whole(log)
    assert log.y_names == ("y" if header else "3",)
    assert ("no header" in log.summary()) != header
    if not header:
        with pytest.raises(ValueError, match=r"no header.*by number, from 1 to 3"):
            read_log(path, "u", "y")


@pytest.mark.parametrize("form", ["%.3f", "%.6e"])
def test_a_last_line_cut_anywhere_is_left_out(tmp_path, form):
    path = tmp_path / "a.csv"
    text, last = FRAME.to_csv(index=False, float_format=form), ",".join([form] * 3) % (60, 45, 67.8)
    for length in range(1, len(last)):
        path.write_text(text + last[:length])
        log = read_log(path, "u", "y")
        assert_whole(log)
        assert "Row 32 is cut short" in log.summary()
    path.write_text(text + last)
    assert read_log(path, "u", "y").y[-1] == 67.8


def test_status_words_are_counted_gaps(tmp_path):
    frame = FRAME.astype(object)
    frame.loc[[0, 5, 6, 20], "y"] = ["Bad", "I/O Timeout", "Bad", "#DIV/0!"]
    frame.loc[0, "u"] = "Bad"
    frame.to_csv(tmp_path / "a.csv", index=False)
    for source in (frame, tmp_path / "a.csv"):
        log = read_log(source, "u", "y")
        assert (log.status_cells, log.status_words["Bad"], log.gaps, log.rows) == (5, 3, 3, 30)
        np.testing.assert_array_equal(
            log.y[:, 0], np.where(np.isin(range(30), [0, 5, 6, 20]), np.nan, Y)
        )


def test_a_units_row_gives_the_clocks_unit(tmp_path):
    (tmp_path / "a.csv").write_text(
        FRAME.to_csv(index=False).replace("y\n", "y\nms,0-100%,1/min\n")
    )
    log = read_log(tmp_path / "a.csv", "u", "y")
    assert_whole(log)
    assert log.time_unit == "ms"
