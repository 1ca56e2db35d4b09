"""Named columns of cells, whatever they came from."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from gp_agents.logs import MAX_ROWS

_NAMES_SHOWN = 30


def folded(name: str) -> str:
    """A name without what people do not see as a difference: case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def refusal(cells: pd.Series, row: int, problem: str) -> ValueError:
    return ValueError(f"column {cells.name!r}, row {row}: {str(cells[row])!r} {problem}")


def check_length(rows: int) -> None:
    if rows > MAX_ROWS:
        raise ValueError(f"the log has more than the limit of {MAX_ROWS:,} rows")


@dataclass(frozen=True)
class Table:
    """`cells` gives a column, as numbers or stripped text, indexed by the row that a user sees.

    It is a function so that a wide file costs little more than the columns that are used.
    """

    names: list[str]
    cells: Callable[[int], pd.Series]
    units: list[str] | None = None
    has_header: bool = True
    cut_row: int | None = None

    def column(self, position: int) -> pd.Series:
        return self.cells(position).rename(self.names[position] or str(position + 1))

    def position(self, wanted: str) -> int:
        """Where a column is, given its name or else its number, counted from 1."""
        exact = [i for i, name in enumerate(self.names) if name == wanted.strip()]
        found = exact or [i for i, name in enumerate(self.names) if folded(name) == folded(wanted)]
        if len(found) > 1:
            raise ValueError(f"{len(found)} columns are named {wanted!r}: give the number of one")
        if found:
            return found[0]
        if wanted.isdecimal() and 1 <= int(wanted) <= len(self.names):
            return int(wanted) - 1
        if not self.has_header:
            raise ValueError(
                f"there is no column {wanted!r}: the log has no header, "
                f"so give its columns by number, from 1 to {len(self.names)}"
            )
        known = ", ".join(repr(name) for name in self.names[:_NAMES_SHOWN] if name)
        raise ValueError(f"there is no column {wanted!r}; the columns are {known or 'not named'}")
