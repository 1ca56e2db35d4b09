import numpy as np
import pytest

from gp_agents import read_log

CLEAN = "time,u,y\n0,0.5,10.25\n2,1.5,11.5\n4,-2,12\n"


def read(tmp_path, text, encoding="utf-8", **options):
    path = tmp_path / "log.csv"
    path.write_bytes(text.encode(encoding))
    return read_log(path, "u", "y", **options)


def stamped(*stamps, header="Timestamp"):
    rows = zip(stamps, ["0.5,10.25", "1.5,11.5", "-2,12"], strict=True)
    return f"{header},u,y\n" + "".join(f"{stamp},{rest}\n" for stamp, rest in rows)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.upper(),
        CLEAN + "Total,0,33.75\n",
        CLEAN + "End of log\n",
        CLEAN + "\0\0\0",
        "# " + CLEAN,
        "# " + CLEAN.replace(",", " "),
        CLEAN.replace("\n2,", "\n# paused\n2,"),
        CLEAN.replace("y\n", "y\ns,%,m3/h\n"),
        "\ufeff" + CLEAN,
        "Rig 4, step test; morning\n\n" + CLEAN,
        '"u","y","Ts",\n0.5,10.25,2,\n1.5,11.5,,\n-2,12,,\n\n',
        stamped("2026-03-01T23:59:58Z", "2026-03-02T00:00:00Z", "2026-03-02T01:00:02+01:00"),
        stamped("01/03/2026 23:59:58", "02/03/2026 00:00:00", "02/03/2026 00:00:02"),
        stamped("03/01/2026 11:59:58 PM", "03/02/2026 12:00:00 AM", "03/02/2026 12:00:02 AM"),
        stamped("10:00:58", "10:01:00", "10:01:02", header="Time (h:m:s)"),
        stamped("1.3.2026,23:59:58", "2.3.2026,00:00:00", "2.3.2026,00:00:02", header="Date,Time"),
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    log = read(tmp_path, text)
    assert log.dt == 2
    np.testing.assert_array_equal(np.hstack([log.u, log.y]), [[0.5, 10.25], [1.5, 11.5], [-2, 12]])


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    assert read(tmp_path, "Température en °C\n" + CLEAN, encoding).y[0] == 10.25


def test_empty_cells_and_jumps_in_time_are_gaps(tmp_path):
    log = read(tmp_path, CLEAN + "6,1,\n20,1,13\n22,1,NaN\n")
    np.testing.assert_array_equal(log.y[:, 0], [10.25, 11.5, 12, np.nan, np.nan, 13, np.nan])


@pytest.mark.parametrize("text", ['u,y\n1,"1,234.5"\n2,"2,000"\n', "u;y\n1;1.234,5\n2;2 000\n"])
def test_thousands_separators_beside_a_decimal_mark(tmp_path, text):
    np.testing.assert_array_equal(read(tmp_path, text).y[:, 0], [1234.5, 2000])


def test_files_joined_with_their_headers_are_runs(tmp_path):
    log = read(tmp_path, CLEAN + CLEAN)
    assert (log.runs, log.gaps, log.status_cells) == (2, 0, 0)
    np.testing.assert_array_equal(log.y[:, 0], [10.25, 11.5, 12, np.nan, 10.25, 11.5, 12])


def test_a_temperature_called_t_is_not_a_clock(tmp_path):
    assert read(tmp_path, "T,u,y\n20,1,2\n19,2,3\n21,3,4\n").dt is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace(",y", ",level"), "no column 'y'; the columns are 'time', 'u', 'level'"),
        ("title\n" + CLEAN.replace("11.5", "off"), "column 'y', row 4: 'off' is not a number"),
        (CLEAN.replace("\n4,", "\n1,"), "column 'time', row 4.*backwards"),
        (CLEAN.replace("\n4,", "\nlate,"), "column 'time', row 4.*not a time"),
        ("u;y\n1;1,234\n2;2,345\n", "column 'y', row 2.*thousands"),
        ("u,y\n1,5,2,5\n2,5,3,5\n", "row 2 has 4 values"),
        ("u,y,y\n1,2,3\n2,3,4\n", "2 columns are named 'y'"),
        (CLEAN.replace("11.5", "11.5 V"), "row 3: '11.5 V' is not a number"),
        ("t (s) u y z\n0 1 2 3\n1 2 3 4\n", "quote the names"),
        ('u,y,note\n1,2,\n2,3,\n3,4,"oops\n4,5,\n', "row 4 opens a quotation"),
        ("u,y\n", "too few rows"),
        ("", "empty"),
    ],
)
def test_bad_files_name_the_column_and_row(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, text)
