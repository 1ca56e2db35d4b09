"""Picks the column that is the log's clock."""

import re
from dataclasses import dataclass

import pandas as pd

from gp_agents.logs.numbers import is_missing, is_text
from gp_agents.logs.table import Table, folded
from gp_agents.logs.times import CLOCK_FACE, Times, read_times, sample_of

_TIME_WORDS = {"time", "timestamp", "datetime", "elapsed", "clock", "epoch", "uptime", "runtime"}
_TIME_WORDS |= {"zeit", "uhrzeit", "zeitstempel", "heure", "tiempo", "hora", "tempo", "tijd", "tid"}
_DATE_WORDS = {"date", "datum", "fecha"}
_QUALIFIERS = {"stamp", "utc", "local", "unix", "relative", "in", "of"}
_CLOCK_WORDS = _TIME_WORDS | _DATE_WORDS | {"millis", "milliseconds", "seconds", "minutes", "hours"}
_AMBIGUOUS = {"t", "ts", "dt", "temps", "tout", "ms", "sec", "secs", "min"}  # or temperatures, say
_UNITS = {
    "ns": "ns nanoseconds",
    "µs": "us μs usec micros microseconds",
    "ms": "ms msec millis millisecond milliseconds",
    "s": "s sec secs second seconds",
    "min": "min mins minute minutes",
    "h": "h hr hrs hour hours",
    "d": "day days",
}
_UNIT_OF = {word: unit for unit, words in _UNITS.items() for word in words.split()}
_RISING = 0.8  # of a clock's steps; restarts and repeats make up the rest, and noise gives 0.5


@dataclass(frozen=True)
class Clock:
    cells: pd.Series
    times: Times


@dataclass(frozen=True)
class Candidate:
    """A column that may be the clock. A `certain` one must be, unless another does better."""

    cells: pd.Series
    label: str
    certain: bool

    @property
    def words(self) -> list[str]:
        return _words(self.label)

    def read(self, decimal_comma: bool) -> Clock:
        unit = next((_UNIT_OF[word] for word in reversed(self.words) if word in _UNIT_OF), None)
        return Clock(self.cells, read_times(self.cells, folded(self.label), unit, decimal_comma))


def _words(label: str) -> list[str]:
    """`ElapsedTime_ms` is elapsed, time and ms. A format such as hh:mm:ss is left out."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", label)
    return re.findall(r"[^\W_]+|[°%]", re.sub(r"[a-z]+(:[a-z]+)+", "", folded(spaced)))


def _label(table: Table, position: int) -> str:
    return f"{table.names[position]} {table.units[position] if table.units else ''}"


def _is_clock_name(name: str) -> bool:
    """Whether a name can mean nothing else, as `Elapsed time (s)` and `seconds` cannot."""
    subject = set(_words(re.split(r"[(\[/]", name)[0])) - _QUALIFIERS
    return bool(subject & _CLOCK_WORDS) and subject <= _CLOCK_WORDS | set(_UNIT_OF)


def _may_be_clock_name(label: str) -> bool:
    words = set(_words(label))
    return bool(words & _CLOCK_WORDS) or (
        bool(words & _AMBIGUOUS) and words <= _AMBIGUOUS | set(_UNIT_OF) | _QUALIFIERS
    )


def candidates(table: Table, signals: list[int], time: str | None) -> list[Candidate]:
    """The column that `time` gives; else those that name or look suggest, the likeliest first."""

    def candidate(i: int, certain: bool = False) -> Candidate:
        return Candidate(table.column(i), _label(table, i), certain)

    free = [i for i in range(len(table.names)) if i not in signals]
    found = [candidate(i, certain=True) for i in free if _is_clock_name(table.names[i])]
    found.sort(key=lambda c: not set(c.words) & _TIME_WORDS)
    dates = [c for c in found if set(c.words) & _DATE_WORDS and not _has_time(c.cells)]
    if time is not None:
        found = [candidate(table.position(time), certain=True)]
    else:
        rest = [i for i in free if not _is_clock_name(table.names[i])]
        if not found:
            found = [c for c in map(candidate, rest) if _holds_stamps(c.cells)]
        found += [candidate(i) for i in rest if _may_be_clock_name(_label(table, i))]
        if not table.has_header and 0 in rest:
            found.append(candidate(0))
    return [_with_date(c, dates[0]) if dates else c for c in found]


def _holds_stamps(cells: pd.Series) -> bool:
    return is_text(cells) and sample_of(cells).str.contains(r"\d:\d\d|\d{4}-\d\d-\d\d").mean() > 0.5


def _has_time(cells: pd.Series) -> bool:
    """Whether dates carry their time of day. A sheet gives plain dates that of midnight."""
    text = sample_of(cells).astype(str).str.removesuffix(" 00:00:00")
    return bool(text.str.contains(":").any() or text.str.fullmatch(r"\d{5}([.,]\d+)?").all())


def _with_date(time: Candidate, date: Candidate) -> Candidate:
    if not is_text(time.cells) or sample_of(time.cells).str.match(CLOCK_FACE).mean() <= 0.5:
        return time
    stamps = date.cells.astype(str).str.removesuffix(" 00:00:00") + " " + time.cells
    name = f"{date.cells.name} + {time.cells.name}"
    return Candidate(stamps.str.strip().astype(object).rename(name), time.label, time.certain)


def choose_clock(found: list[Candidate], decimal_comma: bool) -> Clock | None:
    """The first that runs like a clock; else the first that must be one, or gives a sample time."""
    clocks = []
    for candidate in found:
        clocks.append(clock := candidate.read(decimal_comma))
        steps = clock.times.values.diff().dropna()
        if (steps > 0).mean() >= _RISING or (clock.times.dated and (steps < 0).mean() >= _RISING):
            return clock
    for candidate, clock in zip(found, clocks, strict=True):
        stamped = clock.times.form != "numbers" and clock.times.values.notna().mean() > 0.5
        if candidate.certain or stamped or is_sample_time(clock):
            return clock
    return None


def is_sample_time(clock: Clock) -> bool:
    values = clock.times.values
    given_once = clock.times.form == "numbers" and values.count() == 1 and values.max() > 0
    return bool(given_once and (~is_missing(clock.cells)).sum() == 1)
