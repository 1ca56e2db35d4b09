"""A column of times as numbers: stamps, clock faces, serial dates, or plain numbers."""

import re
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gp_agents.logs.numbers import is_text, numbers
from gp_agents.logs.table import refusal

HOUR, DAY = 3600.0, 86400.0
CLOCK_FACE = re.compile(
    r"^(?:(?P<days>\d+) days?,? )?(?P<first>\d+):(?P<second>\d\d?)(?::(?P<third>\d\d?))?"
    r"(?:[.,:](?P<fraction>\d+))? ?(?:(?P<half>[ap])\.?m\.?)?$",
    re.IGNORECASE,
)
_SAMPLE = 50  # cells that show what kind of column it is
_SERIAL_DATES = (25_569, 73_051)  # 1970 to 2100, as spreadsheets count days
_SLOWEST_SERIAL = 0.05  # of a day; with longer steps, seconds since midnight are likelier
_UNIX_TIMES = (1e9, 4.1e9)  # 2001 to 2100
_RUN_TOGETHER = {14: ["%Y%m%d%H%M%S"], 12: ["%Y%m%d%H%M", "%y%m%d%H%M%S"], 8: ["%Y%m%d"]}


@dataclass(frozen=True)
class Times:
    """Times by row, NaN where a cell is none, and how they were written.

    `period` is where a clock face starts again. `dated` times count from a midnight.
    """

    values: pd.Series
    form: str
    unit: str | None = "s"
    period: float | None = None
    dated: bool = False


def sample_of(cells: pd.Series) -> pd.Series:
    return cells.iloc[:: max(1, len(cells) // _SAMPLE)]


def read_times(cells: pd.Series, label: str, unit: str | None, decimal_comma: bool) -> Times:
    """`label` is the column's heading in lower case, and `unit` the one that it states."""
    sample = sample_of(cells)
    filled = (sample != "").sum()
    if not is_text(cells) or 2 * numbers(sample, decimal_comma).count() >= filled:
        values = numbers(cells, decimal_comma)
        coded = _coded(cells, values, label, unit) if values.count() > 1 else None
        return coded or Times(values, "numbers", unit)
    if 2 * sample.str.match(CLOCK_FACE).sum() >= filled:
        return _clock_face(cells, label)
    return _dated(_stamps(cells), "time stamps")


def _dated(stamps: pd.Series, form: str) -> Times:
    if stamps.isna().all():
        return Times(pd.Series(np.nan, stamps.index), form)
    return Times((stamps - stamps.min().normalize()).dt.total_seconds(), form, dated=True)


def _stamps(cells: pd.Series) -> pd.Series:
    text, sample = cells, sample_of(cells)
    if sample.str.contains(r":\d\d,\d").any():
        text = text.str.replace(r"(:\d\d),", r"\1.", regex=True)
    if sample.str.match(r"\d{8}_").any():
        text = text.str.replace("_", "T")
    # Abbreviations such as CEST name no one offset, so the stamps are read as local time.
    if sample.str.contains(zone := r" [A-Z]{2,4}T$").any():
        text = text.str.replace(zone, "", regex=True)

    def parsed(text: pd.Series, form: str | None, day_first: bool = False) -> pd.Series:
        with warnings.catch_warnings(action="ignore"):
            stamps = pd.to_datetime(
                text, format=form, dayfirst=day_first, errors="coerce", utc=True
            )
        return stamps.dt.as_unit("us")

    if 2 * parsed(sample_of(text), "ISO8601").count() > len(sample):
        return parsed(text, "ISO8601")
    # Of day-first and month-first, the right one reads most rows and spans the least time.
    orders = {day_first: parsed(text, None, day_first) for day_first in (False, True)}
    read = {day_first: stamps.dropna() for day_first, stamps in orders.items()}
    day_first = min(read, key=lambda d: (-len(read[d]), read[d].diff().abs().sum()))
    stamps = orders[day_first]
    # Spreadsheets leave out a time of midnight, and a fraction of zero.
    others = text[stamps.isna()]
    others = others[others.str.contains(r"\d[-/. ]\w+[-/., ]+\d")]
    return stamps.fillna(parsed(others, "mixed", day_first))


def _clock_face(cells: pd.Series, label: str) -> Times:
    parts = cells.str.extract(CLOCK_FACE)
    days, first, second, third = (
        parts[k].astype(float) for k in ("days", "first", "second", "third")
    )
    fraction = ("0." + parts.fraction.fillna("0")).astype(float)
    if third.isna().all() and _is_minutes_and_seconds(cells, parts, label):
        return Times(60 * first + second + fraction, "mm:ss", period=HOUR)
    half = parts.half.fillna("").str.lower()
    hours = first.where(half == "", first % 12 + 12 * (half == "p")) + 24 * days.fillna(0)
    seconds = HOUR * hours + 60 * second + third.fillna(0) + fraction
    if third.isna().all():
        return Times(seconds, "hh:mm", period=DAY)
    # A stopwatch leaves out the hours until there are some.
    return Times(
        seconds.where(third.notna(), 60 * first + second + fraction), "hh:mm:ss", period=DAY
    )


def _is_minutes_and_seconds(cells: pd.Series, parts: pd.DataFrame, label: str) -> bool:
    """Whether 10:05 is mm:ss, and not hh:mm."""
    if re.search(r"\bh+:m", label) or parts.half.notna().any():
        return False
    leading = parts["first"].dropna().astype(float)
    if re.search(r"\bm+(in)?:s", label) or parts.fraction.notna().any() or leading.max() > 24:
        return True
    if leading.iloc[0] == 0 and leading.max() < 23:
        problem = "may be mm:ss or hh:mm: add '(mm:ss)' or '(hh:mm)' to the column's name"
        raise refusal(cells, leading.index[1 if len(leading) > 1 else 0], problem)
    return False


def _coded(cells: pd.Series, values: pd.Series, label: str, unit: str | None) -> Times | None:
    """Numbers that stand for dates or times of day, if these do."""
    low, high = values.min(), values.max()
    for form in _RUN_TOGETHER.get(min(len(f"{low:.0f}"), 14), []):
        # A count in a stated unit may pass for a date by chance, but not for date and time.
        if (unit is None or "%S" in form) and (times := _run_together(cells[values.notna()], form)):
            return replace(times, values=times.values.reindex(cells.index))
    if unit:
        return None
    for per_second in (1, 1e3, 1e6, 1e9):
        if _UNIX_TIMES[0] <= low / per_second and high / per_second <= _UNIX_TIMES[1]:
            return Times(((values - low) / per_second).round(6), "Unix time")
    if _SERIAL_DATES[0] <= low and high <= _SERIAL_DATES[1] and _counts_days(values, label):
        seconds = (values - np.floor(low)) * DAY
        # The few decimals that a spreadsheet saves blur the seconds.
        whole = seconds.round()
        sharper = _uneven_steps(whole) < _uneven_steps(seconds) and (whole.diff() != 0).all()
        return Times(whole if sharper else seconds.round(3), "spreadsheet dates", dated=True)
    hours, minutes, seconds = values // 10_000, values // 100 % 100, values % 100
    if 1 <= hours.max() < 24 and max(minutes.max(), seconds.max()) < 60:
        seconds = HOUR * hours + 60 * minutes + seconds
        if _uneven_steps(seconds) < _uneven_steps(values):
            return Times(seconds, "hhmmss", period=DAY)
    return None


def _run_together(cells: pd.Series, form: str) -> Times | None:
    """Stamps such as 20240304100000, with any further digits a fraction of a second."""
    width = len(pd.Timestamp(2000, 1, 1).strftime(form))
    text = cells.astype(str).str.replace(",", ".")
    stamps = pd.to_datetime(text.str[:width], format=form, errors="coerce")
    fraction = "0." + text.str[width:].str.lstrip(".")
    if not stamps.dt.year.between(1970, 2100).all() or not fraction.str.fullmatch(r"0\.\d*").all():
        return None
    times = _dated(stamps, "time stamps")
    return replace(times, values=times.values + fraction.astype(float))


def _uneven_steps(times: pd.Series) -> int:
    """How often a step differs from the one before by over a millisecond."""
    return int((times.diff().diff().abs() > 1e-3).sum())


def _counts_days(values: pd.Series, label: str) -> bool:
    """Whether numbers near 45,000 are days: people sample at round intervals, in some unit."""
    if re.search(r"(?<![a-z])dat(e|um)", label):
        return True
    steps = values.diff().abs()
    step = steps[steps <= 3 * steps.median()].mean()
    if not 0 < step < _SLOWEST_SERIAL:
        return False
    as_days = min(_off_round(step * per_day) for per_day in (24, 24 * 60, DAY))
    return as_days < _off_round(step)


def _off_round(number: float) -> float:
    """The relative distance to the nearest of 1, 1.5, 2, ... 10 times a power of ten."""
    halves = 2 * number / 10 ** np.floor(np.log10(number))
    return float(abs(halves - round(halves)) / halves)
