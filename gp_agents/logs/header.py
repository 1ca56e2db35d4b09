"""Finds the names, the units and the data among the rows of a text file or a sheet."""

import re
from dataclasses import replace
from statistics import median_low

import pandas as pd

from gp_agents.logs.table import Table, check_length, folded

Rows = dict[int, list[str]]  # the cells of each row that is not empty, by its number in the file

TOP_ROWS = 100  # the header is among these; instruments write some dozens of lines above it
_DATUM = re.compile(r"[-+−]?[.,]?\d[-+\d.,eE]*|\d+[-/.]\d+[-/.]\d+|.*\d:\d\d.*")
_SUMMARY = re.compile(r"(grand )?totals?|sum|average|mean|min(imum)?|max(imum)?|count")


def is_datum(cell: str) -> bool:
    """Whether a cell looks like a number, a date or a time."""
    return _DATUM.fullmatch(cell.strip()) is not None


def names_found(row: list[str], wanted: list[str]) -> int:
    """How many of the wanted names a row holds. Column numbers are not names."""
    names = {folded(name) for name in wanted if not name.isdecimal()}
    return len(names & set(map(folded, row)))


def _width(row: list[str]) -> int:
    return max((i + 1 for i, cell in enumerate(row) if cell.strip()), default=0)


def _header_row(top: Rows, wanted: list[str]) -> int | None:
    """The row with most of the wanted names; else the first full row of words above the data."""
    best = max(top, key=lambda number: (names_found(top[number], wanted), _width(top[number])))
    if names_found(top[best], wanted):
        return next(number for number, row in top.items() if row == top[best])
    start = _data_start(top)
    above = [number for number in top if start is None or number < start]
    above = [number for number in above if not any(map(is_datum, top[number]))]
    widest = max(above, key=lambda number: _width(top[number]), default=None)
    if widest is None or (start is not None and _width(top[widest]) < _width(top[start])):
        return None
    return widest


def _data_start(top: Rows) -> int | None:
    """The first row with as many data as is usual, which a line such as `Rate, 10` has not."""
    counts = {number: sum(map(is_datum, row)) for number, row in top.items()}
    usual = median_low([count for count in counts.values() if count >= 2] or [2])
    return next((number for number, count in counts.items() if count >= usual), None)


def _is_summary(row: list[str]) -> bool:
    return any(_SUMMARY.fullmatch(folded(cell).rstrip(":")) for cell in row)


def table_of(rows: Rows, wanted: list[str]) -> Table:
    """The table in the rows, without the titles above it, its comments and the totals below it."""
    numbers = list(rows)
    top = {number: rows[number] for number in numbers[:TOP_ROWS]}
    header = _header_row(top, wanted)
    start = header + 1 if header else _data_start(top) or 1
    body = [n for n in numbers if n >= start and not rows[n][0].startswith("# ")]
    if header is None:
        width = max(_width(row) for number, row in top.items() if number >= start)
        return replace(_table([""] * width, rows, body), has_header=False)
    names = rows[header]
    captions: list[list[str]] = []
    for number in body[:TOP_ROWS]:
        if any(map(is_datum, rows[number])):
            body = body[len(captions) :]
            break
        captions.append(rows[number] + [""] * len(names))
    units = [" ".join(row[i] for row in captions).strip() for i in range(len(names))]
    return replace(_table(names, rows, body), units=units)


def _table(header: list[str], rows: Rows, body: list[int]) -> Table:
    names = [name.strip() for name in header]
    # A label that ends the file and is not found among the data marks totals.
    if body and not any(_is_summary(rows[n]) for n in body[: min(TOP_ROWS, len(body) // 2 + 1)]):
        while _is_summary(rows[body[-1]]):
            body.pop()
    check_length(len(body))
    if len(body) < 2:
        raise ValueError(f"too few rows: the log has {len(body)} with data")
    data, index, width = [rows[number] for number in body], pd.Index(body), len(names)
    for number, row in zip(body, data, strict=True):
        if len(row) > width and _width(row) > width:
            raise ValueError(
                f"row {number} has {_width(row)} values, but there are {width} columns"
            )

    # Files that were joined repeat their header; it stays as an empty row between them.
    data = [[] if row == header else row for row in data]

    def cells(i: int) -> pd.Series:
        return pd.Series([row[i].strip() if i < len(row) else "" for row in data], index, object)

    return Table(names, cells)
