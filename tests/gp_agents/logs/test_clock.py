import numpy as np
import pandas as pd
import pytest

from gp_agents import read_log

START = pd.Timestamp("2024-03-04 10:00")


@pytest.fixture
def read(tmp_path):
    """Reads a log with these times, whose y is the row's place in the file."""

    def run(times, name="time", **options):
        path = tmp_path / "log.csv"
        rows = "".join(f"{time},{i % 3},{i}\n" for i, time in enumerate(times))
        path.write_text(f"{name},u,y\n{rows}", encoding="utf-8")
        return read_log(path, "u", "y", **options)

    return run


def stamps(seconds, start=START):
    return pd.Timestamp(start) + pd.to_timedelta(seconds, unit="s")


def serial(times):
    return (times - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)


def assert_rows(log, count, breaks=()):
    np.testing.assert_array_equal(
        log.y[:, 0], np.insert(np.arange(float(count)), list(breaks), np.nan)
    )


FORMS = {
    "ISO": lambda t: t.astype(str),
    "mm:ss.0": lambda t: t.strftime("%M:%S.0"),
    "mm:ss": lambda t: t.strftime("%M:%S"),
    "time of day": lambda t: t.strftime("%H:%M:%S"),
    "am and pm": lambda t: t.strftime("%I:%M:%S %p"),
    "run together": lambda t: t.strftime("%Y%m%d%H%M%S"),
    "with milliseconds": lambda t: t.strftime("%Y%m%d%H%M%S000"),
    "with a short year": lambda t: t.strftime("%y%m%d%H%M%S"),
    "underscore": lambda t: t.strftime("%Y%m%d_%H%M%S"),
    "hhmmss": lambda t: t.strftime("%H%M%S"),
    "day first": lambda t: t.strftime("%d/%m/%Y %H:%M:%S").str.removesuffix(" 00:00:00"),
    "month first": lambda t: t.strftime("%m/%d/%Y %I:%M:%S %p"),
    "zone": lambda t: t.strftime("%d-%b-%y %H:%M:%S CET"),
    "serial": serial,
    "serial, five decimals": lambda t: np.round(serial(t), 5),
    "Unix": lambda t: t.as_unit("s").astype(int),
    "Unix ms": lambda t: t.as_unit("ms").astype(int),
    "duration": lambda t: (t - t[0] + pd.Timedelta("23:58:00")).astype(str),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dt", [1, 5])
def test_every_form_of_time_crosses_midnight_and_shows_a_gap(read, form, dt):
    seconds = dt * np.delete(np.arange(200), [30, 31, 32])
    log = read(FORMS[form](stamps(seconds, "2024-03-04 23:57:30")))
    assert (log.dt, log.time_unit, log.rows, log.gaps, log.runs) == (dt, "s", 197, 1, 1)
    assert_rows(log, 197, [30])


def test_minutes_and_seconds_from_zero(read):
    times = stamps(5 * np.arange(100))
    assert read(times.strftime("%M:%S.0")).dt == 5
    assert read(times.strftime("%M:%S"), "time (mm:ss)").dt == 5
    assert read(times.strftime("%M:%S"), "time (hh:mm)").dt == 300
    with pytest.raises(ValueError, match="'00:05' may be mm:ss or hh:mm"):
        read(times.strftime("%M:%S"))


@pytest.mark.parametrize("form", ["%H:%M", "%I:%M"])
def test_hours_and_minutes_run_on_for_days(read, form):
    log = read(stamps(600 * np.arange(400)).strftime(form))
    assert log.dt == 600
    assert_rows(log, 400)


@pytest.mark.parametrize(
    ("start", "dt"), [(45_000, 1), (45_000, 0.1), (45_000, 0.02), (0, 100), (100_000, 20)]
)
def test_numbers_that_only_resemble_dates_stay_numbers(read, start, dt):
    log = read(np.round(start + dt * np.arange(55), 2))
    assert (log.dt, log.time_unit) == (dt, None)
    assert_rows(log, 55)


@pytest.mark.parametrize(
    ("name", "unit"),
    [
        ("time_ms", "ms"), ("Elapsed Time", None), ("seconds", "s"), ("Time/s", "s"),
        ("t [min]", "min"), ("ElapsedMillis", "ms"), ("Zeit (s)", "s"), ("Test time (h)", "h"),
    ],
)  # fmt: skip
def test_clocks_are_known_by_name(read, name, unit):
    log = read(20 * np.delete(np.arange(40), 7), name)
    assert (log.clock, log.dt, log.time_unit) == (name, 20, unit)
    assert_rows(log, 39, [7])


def test_a_coarse_clock_is_not_ignored(read):
    with pytest.raises(ValueError, match="repeats a time"):
        read(np.arange(60) // 3, "seconds")


def test_stamps_are_a_clock_under_any_name(read):
    assert read(stamps(2 * np.arange(9)), "logged").dt == 2


@pytest.mark.parametrize(
    ("name", "values"),
    [("T (°C)", np.arange(30)), ("Residence time", np.cos(np.arange(30))), ("", np.arange(30))],
)
def test_other_columns_are_not_clocks(read, name, values):
    assert read(values, name).clock is None


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Europe/London"])
@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M", "%H:%M:%S"])
@pytest.mark.parametrize("dt", [300, 3600])
def test_the_autumn_clock_change_is_continuous(read, zone, form, dt):
    times = stamps(dt * np.arange(90), "2025-10-25 20:00Z").tz_convert(zone)
    log = read(times.strftime(form))
    assert log.dt == dt
    assert_rows(log, 90)


def test_an_hour_back_by_day_is_refused(read):
    with pytest.raises(ValueError, match=r"row 52.*backwards"):
        read(stamps(np.r_[0:15_000:300, 11_400:20_000:300]))


def test_a_repeated_first_time_is_the_state_before_the_step(read):
    log = read([0, 0, 1, 2, 3, 0, 0, 1, 2])
    assert (log.dt, log.gaps, log.runs) == (1, 0, 2)
    assert_rows(log, 9, [5])
    with pytest.raises(ValueError, match=r"row 5.*repeats a time"):
        read([0, 1, 2, 2, 3])


@pytest.mark.parametrize("form", ["numbers", "%H:%M:%S"])
def test_a_time_that_restarts_is_a_new_run(read, form):
    seconds = np.r_[0:3600:60, 0:1200:60, 0:2400:60]
    log = read(seconds if form == "numbers" else stamps(seconds, "2024-01-01").strftime(form))
    assert (log.dt, log.gaps, log.runs) == (60, 0, 3)
    assert_rows(log, 120, [60, 80])


def test_a_log_with_the_newest_row_first_is_reversed(read):
    log = read(stamps(np.array([60, 50, 20, 10, 0])))
    np.testing.assert_array_equal(log.y[:, 0], [4, 3, 2, np.nan, 1, 0])


@pytest.mark.parametrize("second", [0.1, 0.5, 0.8, 1.1, 1.25, 1.5, 2, 10])
@pytest.mark.parametrize("counts", [(200, 200), (360, 40), (40, 360)])
def test_a_change_of_rate_is_refused_with_its_row(read, second, counts):
    times = np.append(0, np.cumsum(np.repeat([1, second], counts))).round(6)
    with pytest.raises(ValueError, match=f"from 1 to {second} at row {counts[0] + 3};"):
        read(times)


def test_a_change_of_rate_shows_through_jitter_and_between_runs(read):
    jitter = np.random.default_rng(0).normal(0, 0.05, 600)
    for times in (
        np.cumsum(np.repeat([1, 1.2], 300)) + jitter,
        np.r_[0:100, 0:100:2],
        np.r_[0:5, 5:18:2],
    ):
        with pytest.raises(ValueError, match="the sample time changes"):
            read(times)


@pytest.mark.parametrize("seed", range(3))
def test_jitter_and_dropped_rows_are_no_change_of_rate(read, seed):
    rng = np.random.default_rng(seed)
    kept = np.flatnonzero(rng.random(3000) > 0.15)
    log = read(2 * (kept + rng.uniform(-0.2, 0.2, len(kept))))
    assert log.dt == pytest.approx(2, rel=0.005)
    assert_rows(log, len(kept), np.flatnonzero(np.diff(kept) > 1) + 1)


def test_a_rounded_clock_gives_its_mean_step_or_is_refused(read):
    for dt in (1.6, 2.4):
        assert read(np.round(dt * np.arange(201))).dt == dt
    coarse = np.round(1.2 * np.arange(200))
    with pytest.raises(ValueError, match="rounded or rows are dropped"):
        read(coarse)
    assert_rows(read(coarse, time=False), 200)


def test_rows_logged_on_change_are_refused(read):
    with pytest.raises(ValueError, match=r"not evenly spaced|sample time changes"):
        read(np.cumsum(np.random.default_rng(0).exponential(1, 100)))
