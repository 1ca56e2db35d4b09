"""Cells as numbers."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from gp_agents.logs.table import refusal

_MISSING = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")
# Bad, I/O Timeout, #DIV/0! and ****, but not a number with something stuck to it.
_STATUS_WORD = r"[^\W\d_]{2}.*|[#?*].*|\D+"
_MOST_STATUS_WORDS = 0.2  # beyond this share, words such as "off" are likely to be values
_EITHER_MARK = r"[-+−]?[1-9]\d{0,2},\d{3}"


def is_text(cells: pd.Series) -> bool:
    return cells.dtype == object


def is_missing(cells: pd.Series) -> pd.Series:
    return cells.str.casefold().isin(_MISSING) if is_text(cells) else cells.isna()


def _with_commas(cells: pd.Series) -> pd.Series:
    if is_text(cells) and "," in "".join(cells.to_numpy()):
        return cells[cells.str.contains(",", regex=False)]
    return pd.Series([], dtype=object)


def has_decimal_comma(columns: Iterable[pd.Series]) -> bool:
    """Whether commas are decimal marks, as some number must show beyond doubt."""
    columns = [_with_commas(cells) for cells in columns]
    for cells in columns:
        decimal = cells.str.fullmatch(r"\D?[\d.\s']*,\d+([eE][-+]?\d+)?")
        if not cells[decimal].str.fullmatch(_EITHER_MARK).all():
            return True
    for cells in columns:
        doubtful = cells.str.fullmatch(_EITHER_MARK)
        if doubtful.any() and not cells.str.contains(r",\d{3}\.").any():
            problem = "may have a decimal comma or a thousands separator: save it without either"
            raise refusal(cells, doubtful.idxmax(), problem)
    return False


def _plain(cells: pd.Series, decimal_comma: bool) -> pd.Series:
    """Numbers as Python writes them. Thousands are trusted only beside a decimal mark."""
    mark, separator = (",", r"[.\s']") if decimal_comma else (".", r"[,\s']")
    cells = cells.str.replace("−", "-")
    grouped = cells[cells.str.contains(separator)]
    grouped = grouped[grouped.str.fullmatch(rf"[-+]?\d{{1,3}}({separator}\d{{3}})+([{mark}]\d+)?")]
    if grouped.str.contains(mark, regex=False).any():
        cells[grouped.index] = grouped.str.replace(separator, "", regex=True)
    if decimal_comma:
        cells = cells.mask(cells.str.contains(".", regex=False), "").str.replace(",", ".")
    return cells


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return np.nan


def numbers(cells: pd.Series, decimal_comma: bool) -> pd.Series:
    """NaN where a cell is missing or is no finite number."""
    if is_text(cells):
        # Most columns need no rewriting, which takes longer than all the rest.
        values = cells.map(_number)
        if decimal_comma or (cells[values.isna()].str.contains(r"\d")).any():
            values = _plain(cells, decimal_comma).map(_number)
    else:
        values = cells.astype(float)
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
