"""Delimited text as a table."""

import csv
import io
from dataclasses import replace
from itertools import islice

from gp_agents.logs import MAX_ROWS
from gp_agents.logs.header import TOP_ROWS, Rows, is_datum, names_found, table_of
from gp_agents.logs.table import Table

_SEPARATORS = ("\t", ";", ",", "|", " ")  # on a tie, the first wins
_LONGEST_LINE = 100_000  # stays within the csv module's limit on a field
_ROWS_COMPARED = 20  # enough to show how a last line should look, too few for a signal to go far


def text_table(text: str, wanted: list[str]) -> Table:
    """The table in a file's text. A last line that was cut short is left out."""
    # A logger that loses power may leave its file padded with zero bytes.
    text = text.lstrip("\ufeff").rstrip("\0")
    if "\0" in text[:2]:
        raise ValueError("the log holds zero bytes: if it is text, give its encoding, as utf-16-le")
    separator = _separator(text, wanted)
    rows = _rows(text, separator)
    if not rows:
        raise ValueError("the log is empty")
    cut_row = rows.popitem()[0] if _is_cut_short(rows, text.endswith(("\n", "\r"))) else None
    table = table_of(rows, wanted)
    if separator == " ":
        _check_aligned(table)
    return replace(table, cut_row=cut_row)


def _separator(text: str, wanted: list[str]) -> str:
    """The one that reveals most of the wanted names, and then cuts the lines into clean data."""
    lines = islice(filter(str.strip, io.StringIO(text, newline=None)), TOP_ROWS)
    top = [line[:_LONGEST_LINE].strip("\n").removeprefix("# ") for line in lines]

    def merit(separator: str) -> tuple[int, float]:
        rows = [
            next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in top
        ]
        cells = [cell for row in rows if len(row) > 1 for cell in row if cell.strip()]
        clean = sum(is_datum(cell) and ";" not in cell and "\t" not in cell for cell in cells)
        split = sum(len(row) > 1 for row in rows)
        names = max((names_found(row, wanted) for row in rows), default=0)
        return names, split * clean / max(len(cells), 1)

    return max(_SEPARATORS, key=merit)


def _rows(text: str, separator: str) -> Rows:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    filled = ((reader.line_num, row) for row in reader if any(map(str.strip, row)))
    try:
        rows = dict(islice(filled, MAX_ROWS + 2 * TOP_ROWS))
    except csv.Error as error:
        raise ValueError(f"row {reader.line_num}: {error}") from None
    if rows and (last := rows[next(reversed(rows))][-1]).endswith("\n"):
        opened = reader.line_num - last.count("\n") + 1
        raise ValueError(f"row {opened} opens a quotation mark that is never closed")
    for row in islice(rows.values(), TOP_ROWS):
        if any(map(is_datum, row)):
            break
        # NumPy, among others, writes the header as a comment.
        if separator == " " and row[0] == "#" and len(row) > 1:
            del row[0]
        row[0] = row[0].removeprefix("# ")
    return rows


def _is_cut_short(rows: Rows, line_ended: bool) -> bool:
    """Whether the last row lacks cells, or characters of its last cell, that all above it have."""
    last, *above = islice(reversed(rows.values()), _ROWS_COMPARED + 1)
    if len(above) < _ROWS_COMPARED:
        above = [row for row in above if any(map(is_datum, row))]
    if len(above) < 2 or not any(map(is_datum, above[0])):
        return False
    if len(last) < min(map(len, above)):
        return True
    earlier = [row[len(last) - 1].strip() for row in above if len(row) >= len(last)]
    earlier = [cell.lstrip("-") for cell in earlier if is_datum(cell)]
    if line_ended or not earlier:
        return False
    cell = last[-1].strip().lstrip("-")
    lost_exponent = "e" not in cell.lower() and all("e" in other.lower() for other in earlier)
    return lost_exponent or len(cell) < min(map(len, earlier))


def _check_aligned(table: Table) -> None:
    """A name with a space in it would shift every name after it onto the wrong column."""
    last = max((i for i, name in enumerate(table.names) if name), default=None)
    if last is not None and (table.column(last) == "").all():
        raise ValueError(
            "the header has more words than the rows have values: "
            "where spaces separate the columns, quote the names that hold spaces"
        )
