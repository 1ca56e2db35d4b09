"""Reads a plant log from a delimited text file."""

import csv
import io
import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd

from gp_agents.models.record import MAX_ROWS
from gp_envs.checks import Array

MAX_BYTES = 500_000_000
_SEPARATORS = ("\t", ";", ",", "|", " ")
_HEADER_LINES = 100
_MISSING = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")
_TIME_NAME = re.compile(
    r"(date[ _]?time|time[ _]?stamp|time|date|ts|t)([ _]*[(\[].*|[ _](s|sec|min))?"
)
_GAP = 1.5  # a step this many times the usual one means that samples are missing


@dataclass(frozen=True)
class PlantLog:
    """Columns of a file. A gap is a row of NaN; `dt` is in seconds for time stamps."""

    u: Array
    y: Array
    dt: float | None
    u_names: tuple[str, ...]
    y_names: tuple[str, ...]


def _folded(name: str) -> str:
    return " ".join(name.replace("\ufeff", "").casefold().split())


def _header(lines: list[str], wanted: list[str]) -> tuple[int, str, list[str]]:
    """The line, separator and names that hold most of the wanted columns; else the widest."""
    choices = [
        (
            number,
            separator,
            next(csv.reader([line], delimiter=separator, skipinitialspace=True), []),
        )
        for number, line in enumerate(lines)
        for separator in _SEPARATORS
    ]

    def fit(choice: tuple[int, str, list[str]]) -> tuple[int, bool, int]:
        _, separator, names = choice
        found = len(set(map(_folded, wanted)) & set(map(_folded, names)))
        words = sum(any(map(str.isalpha, name)) for name in names)
        return found, separator != " " and len(names) > 1, words

    return max(choices, key=fit)


def _position(names: list[str], wanted: str) -> int:
    exact = [i for i, name in enumerate(names) if name.strip() == wanted.strip()]
    found = exact or [i for i, name in enumerate(names) if _folded(name) == _folded(wanted)]
    if len(found) > 1:
        raise ValueError(f"{len(found)} columns are named {wanted!r}: rename all but one")
    if not found:
        known = ", ".join(repr(name.strip()) for name in names[:30] if name.strip())
        raise ValueError(f"there is no column {wanted!r}; the columns are {known or 'not named'}")
    return found[0]


def _refusal(cells: pd.Series, bad: pd.Series, problem: str) -> ValueError:
    row = bad.idxmax()
    return ValueError(f"column {cells.name!r}, row {row}: {cells[row]!r} {problem}")


def _numbers(cells: pd.Series, decimal_comma: bool) -> pd.Series:
    """NaN where a cell is missing or is no number."""
    plain = cells.str.replace("\u2212", "-")
    if decimal_comma:
        plain = plain.where(~plain.str.contains(".", regex=False)).str.replace(",", ".")
    values = pd.to_numeric(plain, errors="coerce").astype(float)
    return values.where(np.isfinite(values))


def _decimal_comma(columns: list[pd.Series]) -> bool:
    """Whether commas are decimal marks, as some number must show beyond doubt."""
    grouped = r"[-+]?[1-9]\d{0,2},\d{3}"
    for cells in columns:
        with_comma = cells[cells.str.fullmatch(r"\D?\d*,\d+([eE][-+]?\d+)?")]
        if not with_comma.str.fullmatch(grouped).all():
            return True
    for cells in columns:
        if (doubtful := cells.str.fullmatch(grouped)).any():
            problem = "may have a decimal comma or a thousands separator: save it without either"
            raise _refusal(cells, doubtful, problem)
    return False


def _signal(cells: pd.Series, decimal_comma: bool) -> Array:
    values = _numbers(cells, decimal_comma)
    if (bad := values.isna() & ~cells.str.casefold().isin(_MISSING)).any():
        raise _refusal(cells, bad, "is not a number" + " with a decimal comma" * decimal_comma)
    if values.isna().all():
        raise ValueError(f"column {cells.name!r} has no values")
    return values.to_numpy()


def _seconds(cells: pd.Series, decimal_comma: bool) -> pd.Series:
    """Numbers as they are, or clock times and time stamps as seconds."""
    readings = [_numbers(cells, decimal_comma)]
    if readings[0].notna().mean() < 0.5:
        text = cells.str.replace(",", ".") if cells.str.contains(r":\d\d,\d").any() else cells
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            options: list[dict[str, Any]] = [
                {"format": "ISO8601"},
                {"dayfirst": False},
                {"dayfirst": True},
            ]
            for option in options:
                stamps = pd.to_datetime(text, errors="coerce", utc=True, **option)
                readings.append((stamps - stamps.min()).dt.total_seconds())
    # Of day-first and month-first, the right one reads every row and spans the least time.
    best = min(readings, key=lambda t: (t.isna().sum(), t.diff().abs().sum()))
    if best.isna().any():
        raise _refusal(cells, best.isna(), "is not a time")
    return best


def _timing(cells: pd.Series, decimal_comma: bool) -> tuple[float, Any]:
    """The sample time, and the positions of the rows that follow a gap."""
    steps = _seconds(cells, decimal_comma).diff()
    if (steps <= 0).any():
        backwards = steps[(steps <= 0).idxmax()] < 0
        problem = "is before the row above: time runs backwards" if backwards else "repeats a time"
        raise _refusal(cells, steps <= 0, problem)
    gaps = steps > _GAP * steps.median()
    return float(f"{steps[~gaps].mean():.6g}"), np.flatnonzero(gaps)


def read_log(
    path: str | os.PathLike[str],
    inputs: str | Sequence[str],
    outputs: str | Sequence[str],
    *,
    time: str | None = None,
) -> PlantLog:
    """Read the named columns, in any letter case. Rows are numbered as the file's lines.

    The header is the line that holds those names. Unless `time` names it, the time column is one
    called time, timestamp, date, t or ts. An empty cell, or a jump in time, is a gap.
    """
    inputs, outputs = (
        [names] if isinstance(names, str) else list(names) for names in (inputs, outputs)
    )
    if Path(path).stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
    decoded = charset_normalizer.from_path(path).best()
    text = io.StringIO(str(decoded or ""), newline=None)
    lines = [text.readline(100_000).rstrip("\n") for _ in range(_HEADER_LINES)]
    if not any(map(str.strip, lines)):
        raise ValueError(f"{path} is empty, or is not a text file: save it as CSV")
    header, separator, names = _header(lines, [*inputs, *outputs])
    signals = [_position(names, name) for name in (*inputs, *outputs)]
    if not (inputs and outputs) or len(set(signals)) < len(signals):
        raise ValueError("name at least one input and one output, and each column only once")
    clocks = [i for i, name in enumerate(names) if _TIME_NAME.fullmatch(_folded(name))]
    clocks = [_position(names, time)] if time else [i for i in clocks if i not in signals]
    text.seek(0)
    for _ in range(header + 1):
        text.readline()
    table = _cells(text, separator, len(names), header + 2)
    first = table.iloc[0][signals]
    if not (first.str.casefold().isin(_MISSING).all() or first.str.match(r"\W?\d*[.,]?\d").any()):
        table = table.iloc[1:]  # a row of units
    column = [table[i].rename(names[i].strip()) for i in range(len(names))]
    decimal_comma = _decimal_comma([column[i] for i in signals + clocks])
    values = np.column_stack([_signal(column[i], decimal_comma) for i in signals])
    dt = None
    if (clock := _clock([column[i] for i in clocks], named=bool(time))) is not None:
        if (clock != "").sum() == 1:  # a sample time, given once
            dt = float(np.nanmax(_signal(clock, decimal_comma)))
        else:
            dt, gaps = _timing(clock, decimal_comma)
            values = np.insert(values, gaps, np.nan, axis=0)
    found, split = tuple(str(column[i].name) for i in signals), len(inputs)
    return PlantLog(values[:, :split], values[:, split:], dt, found[:split], found[split:])


def _cells(text: io.StringIO, separator: str, width: int, first_row: int) -> pd.DataFrame:
    """The rows that are not empty or comments, as stripped text, indexed by line."""
    rows = csv.reader(text, delimiter=separator, skipinitialspace=True)
    kept = {}
    try:
        for row in rows:
            cells, line = [cell.strip() for cell in row], first_row + rows.line_num - 1
            if any(cells[width:]):
                raise ValueError(
                    f"row {line} has {len(cells)} values, but the header names {width}"
                )
            if any(cells) and not cells[0].startswith("# "):
                kept[line] = cells[:width] + [""] * (width - len(cells))
            if len(kept) > MAX_ROWS:
                raise ValueError(f"the log has more than the limit of {MAX_ROWS:,} rows")
    except csv.Error as error:
        raise ValueError(f"row {first_row + rows.line_num - 1}: {error}") from None
    if len(kept) < 2:
        raise ValueError(f"too few rows: {len(kept)} below the header in row {first_row - 1}")
    return pd.DataFrame(list(kept.values()), index=list(kept), dtype=str)


def _clock(candidates: list[pd.Series], *, named: bool) -> pd.Series | None:
    by_name = {_folded(str(cells.name)): cells for cells in candidates}
    if "date" in by_name and "time" in by_name:
        return (by_name["date"] + " " + by_name["time"]).rename(by_name["time"].name)
    for name, cells in sorted(by_name.items(), key=lambda item: not item[0].startswith("time")):
        if named or name.startswith(("time", "date")):
            return cells
        # T or Ts may as well be a temperature, so it must look like a clock.
        values = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
        if values.count() <= 1 < (cells != "").sum() + 1 or (values.diff() > 0).mean() > 0.95:
            return cells
    return None
