"""Cells as numbers."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from gp_agents.logs.table import refusal

_MISSING = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")
# Bad, I/O Timeout, #DIV/0! and ****, but not a number with something stuck to it.
_STATUS_WORD = r"[^\W\d_]{2}.*|[#?*].*|\D+"
_MOST_STATUS_WORDS = 0.2  # beyond this share, words such as "off" are likely to be values
_COMMA = re.compile(r"[-+−]?[\d.\s']*,\d+([eE][-+]?\d+)?")
_EITHER_MARK = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")


def is_text(cells: pd.Series) -> bool:
    return cells.dtype == object


def is_missing(cells: pd.Series) -> pd.Series:
    return cells.str.casefold().isin(_MISSING) if is_text(cells) else cells.isna()


def has_decimal_comma(columns: Iterable[pd.Series]) -> bool:
    """Whether commas are decimal marks, as some number must show beyond doubt."""
    columns = [cells for cells in columns if is_text(cells) and "," in "".join(cells.to_numpy())]
    for cells in columns:
        if any(_COMMA.fullmatch(cell) and not _EITHER_MARK.fullmatch(cell) for cell in cells):
            return True
    for cells in columns:
        doubtful = cells.str.fullmatch(_EITHER_MARK)
        if doubtful.any() and not cells.str.contains(r",\d{3}\.").any():
            problem = "may have a decimal comma or a thousands separator: save it without either"
            raise refusal(cells, doubtful.idxmax(), problem)
    return False


def _ungrouped(cells: pd.Series, mark: str) -> pd.Series:
    """Thousands separators are trusted only if some number has a decimal mark as well."""
    separator = r"[,\s']" if mark == "." else r"[.\s']"
    grouped = cells.str.fullmatch(rf"[-+]?\d{{1,3}}({separator}\d{{3}})+([{mark}]\d+)?")
    if not cells[grouped].str.contains(mark, regex=False).any():
        return cells
    return cells.mask(grouped, cells.str.replace(separator, "", regex=True))


def numbers(cells: pd.Series, decimal_comma: bool) -> pd.Series:
    """NaN where a cell is missing or is no finite number."""
    mark, other_mark = ",." if decimal_comma else ".,"

    def number(cell: str) -> float:
        if other_mark in cell or "_" in cell:
            return np.nan
        try:
            return float(cell.replace(mark, "."))
        except ValueError:
            return np.nan

    if not is_text(cells):
        values = cells.astype(float)
    elif (values := cells.map(number)).hasnans:
        unread = cells[values.isna()].str.replace("−", "-")
        values = values.fillna(_ungrouped(unread, mark).map(number))
    return values.where(np.isfinite(values))


def signal(cells: pd.Series, decimal_comma: bool) -> tuple[pd.Series, pd.Series]:
    """The values, NaN at a gap, and the cells that hold a status word in place of a value."""
    values = numbers(cells, decimal_comma)
    unread = cells[values.isna()]
    words = unread[~is_missing(unread)].astype(str)
    if (garbled := ~words.str.fullmatch(_STATUS_WORD)).any():
        problem = "is not a number" + " with a decimal comma" * decimal_comma
        raise refusal(cells, garbled.idxmax(), problem)
    if len(words) > _MOST_STATUS_WORDS * len(cells):
        problem = f"is not a number, and {len(words):,} such cells of {len(cells):,} are too many"
        raise refusal(cells, words.index[0], f"{problem} to be gaps: replace or empty them")
    if values.isna().all():
        raise ValueError(f"column {cells.name!r} has no values")
    return values, words
