"""Opens a text file, a workbook, a MATLAB file or a DataFrame as a table."""

import codecs
import datetime
import gzip
import io
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd

from gp_agents.logs import MAX_BYTES, MAX_ROWS
from gp_agents.logs.delimited import text_table
from gp_agents.logs.header import TOP_ROWS, Rows, names_found, table_of
from gp_agents.logs.table import Table, check_length

# Given every encoding to choose from, the library takes a lone ° for Cyrillic or Chinese.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # how .ods, .zip and .xls files begin
_WIDEST_MATRIX = 1000  # one that is larger both ways is an image or a grid, not channels


def file_table(path: Path, wanted: list[str], encoding: str | None, sheet: str | None) -> Table:
    name = path.name.lower()
    if sheet is not None and not name.removesuffix(".gz").endswith(_WORKBOOKS):
        raise ValueError(f"{path} is not an .xlsx workbook, so it has no sheet {sheet!r}")
    too_large = ValueError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
    if path.stat().st_size > MAX_BYTES:
        raise too_large
    content = path.read_bytes()
    if name.endswith(".gz"):
        with _opened_as(path, "gzip"):
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise too_large
        name = name.removesuffix(".gz")
    if name.endswith(_WORKBOOKS):
        return _workbook_table(path, content, wanted, sheet)
    if name.endswith(".mat"):
        return _matlab_table(path, content, wanted)
    if content.startswith(_OTHER_WORKBOOKS):
        raise ValueError(f"{path} is not a text file: save it as CSV or .xlsx")
    return text_table(_decoded(path, content, encoding), wanted)


@contextmanager
def _opened_as(path: Path, kind: str) -> Iterator[None]:
    """Libraries raise all sorts on a damaged file, and warn of features that a log does not use."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:
        raise ValueError(f"{path} cannot be read as {kind}: {error}") from error


def _decoded(path: Path, content: bytes, encoding: str | None) -> str:
    try:
        allowed = [codecs.lookup(encoding).name.removesuffix("-sig")] if encoding else _ENCODINGS
    except LookupError:
        raise ValueError(f"there is no encoding {encoding!r}") from None
    # A table is not prose, so no amount of symbols counts against an encoding.
    readings = charset_normalizer.from_bytes(
        content, cp_isolation=allowed, threshold=np.inf, enable_fallback=False
    )
    # Nearly any bytes are valid Windows-1252, so it ranks last.
    text = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)
    if text is None:
        expected = encoding or "UTF-8, UTF-16 or Windows-1252"
        raise ValueError(f"{path} is not text in {expected}: give its encoding, or save it as CSV")
    return str(text)


def _workbook_table(path: Path, content: bytes, wanted: list[str], sheet: str | None) -> Table:
    import openpyxl

    with _opened_as(path, "a workbook"):
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        tops = {page.title: _sheet_rows(page, TOP_ROWS) for page in book.worksheets}
    with closing(book):
        title = _sheet_title({title: top for title, top in tops.items() if top}, wanted, sheet)
        with _opened_as(path, "a workbook"):
            rows = _sheet_rows(book[title], MAX_ROWS + 2 * TOP_ROWS)
    return table_of(rows, wanted)


def _sheet_title(tops: dict[str, Rows], wanted: list[str], sheet: str | None) -> str:
    """The sheet that was asked for, or else the only one that holds the wanted names."""
    if not tops:
        raise ValueError("the log is empty")
    if sheet is not None:
        if sheet not in tops:
            known = ", ".join(map(repr, tops))
            raise ValueError(f"there is no sheet {sheet!r} with data; the sheets are {known}")
        return sheet
    found = {
        title: max(names_found(row, wanted) for row in top.values()) for title, top in tops.items()
    }
    best = [title for title in tops if found[title] == max(found.values())]
    if len(best) > 1:
        problem = "each hold" if found[best[0]] else "have no header with"
        raise ValueError(f"the sheets {', '.join(map(repr, best))} {problem} those names: name one")
    return best[0]


def _sheet_rows(page: Any, most: int) -> Rows:
    page.reset_dimensions()  # some programs state a wrong size, which would cut the sheet short
    rows = enumerate(([_as_text(cell) for cell in row] for row in page.values), start=1)
    return dict(islice(((number, row) for number, row in rows if any(map(str.strip, row))), most))


def _as_text(cell: Any) -> str:
    if isinstance(cell, bool):
        return str(int(cell))
    if isinstance(cell, datetime.timedelta):
        return str(pd.Timedelta(cell))
    return "" if cell is None else str(cell)


def _matlab_table(path: Path, content: bytes, wanted: list[str]) -> Table:
    from scipy.io import loadmat

    with _opened_as(path, "a MATLAB file (save it with -v7)"):
        vectors = dict(_vectors(loadmat(io.BytesIO(content), simplify_cells=True)))
    names, values = list(vectors), list(vectors.values())
    every = Table(names, lambda i: pd.Series(values[i], range(1, len(values[i]) + 1)))
    lengths = {name: len(values[every.position(name)]) for name in wanted}
    rows = max(lengths.values())
    check_length(rows)
    if set(lengths.values()) - {rows, 1}:
        raise ValueError(f"the variables differ in length: {lengths}")
    # A scalar is a column with one value, as a sample time is. Other lengths are of other records.
    index = pd.RangeIndex(1, rows + 1)
    names = [name if len(vectors[name]) in (1, rows) else "" for name in names]
    return Table(names, lambda i: every.cells(i).reindex(index))


def _vectors(variables: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Real vectors by name: `run.y` is a field of a struct, and `data.2` a channel of a matrix."""
    for name, value in variables.items():
        if isinstance(value, dict):
            yield from _vectors(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray | int | float) and not name.startswith("__"):
            array = np.atleast_1d(value)
            if array.dtype.kind not in "biuf" or array.size == 0:
                continue
            if array.ndim == 1:
                yield prefix + name, array.astype(float)
            elif array.ndim == 2 and min(array.shape) <= _WIDEST_MATRIX:
                channels = array.T if len(array) >= array.shape[1] else array
                numbered = {str(i): channel for i, channel in enumerate(channels, start=1)}
                yield from _vectors(numbered, f"{prefix}{name}.")


def frame_table(frame: pd.DataFrame) -> Table:
    """An index that has a name or holds times counts as the last columns."""
    check_length(len(frame))
    if len(frame) < 2:
        raise ValueError(f"too few rows: the log has {len(frame)} with data")
    columns: list[Any] = [column for _, column in frame.items()]
    names = [str(name).strip() for name in frame.columns]
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if name is not None or values.dtype.kind in "mM":
            columns.append(values)
            names.append("index" if name is None else str(name))

    def cells(i: int) -> pd.Series:
        column = pd.Series(columns[i].array, pd.RangeIndex(1, len(frame) + 1))
        if column.dtype.kind in "biuf":
            return column
        return column.astype(str).str.strip().astype(object).where(column.notna(), "")

    return Table(names, cells)
