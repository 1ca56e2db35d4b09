"""A log that has been read."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gp_envs.checks import Array

_WORDS_SHOWN = 3


@dataclass(frozen=True)
class PlantLog:
    """Inputs and outputs with a row a sample. NaN marks a gap, and a row of NaN a new run.

    `dt` is in `time_unit`, where that is known. `rows` counts the rows that were read, without
    those put in for a jump in time. `status_words` counts the cells that held each such word.
    `d` holds the measured disturbances, if any were asked for.
    """

    u: Array
    y: Array
    dt: float | None
    u_names: tuple[str, ...]
    y_names: tuple[str, ...]
    clock: str | None = None
    clock_form: str | None = None
    time_unit: str | None = None
    rows: int = 0
    gaps: int = 0
    runs: int = 1
    status_words: Mapping[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    d: Array | None = None
    d_names: tuple[str, ...] = ()

    @property
    def status_cells(self) -> int:
        return sum(self.status_words.values())

    def summary(self, dt: float | None = None) -> str:
        """How the log was read. `dt` is a sample time that is used in place of the clock's."""
        clock = f"{self.clock!r} ({self.clock_form})" if self.clock else "none"
        found = f"{self.dt:g} {self.time_unit or '(unit not stated)'}" if self.dt else None
        sample_time = found or "unknown"
        if dt is not None:
            sample_time = f"{dt:g}, as given" + (f"; the clock shows {found}" if found else "")
        lines = [
            f"Clock: {clock}",
            f"Sample time: {sample_time}",
            f"Rows: {self.rows:,}" + f" in {self.runs:,} runs" * (self.runs > 1),
            f"Gaps: {self.gaps:,}",
        ]
        if self.status_words:
            words = ", ".join(map(repr, list(self.status_words)[:_WORDS_SHOWN]))
            more = ", ..." * (len(self.status_words) > _WORDS_SHOWN)
            lines.append(
                f"Cells with a status word, read as gaps: {self.status_cells:,} ({words}{more})"
            )
        return "\n".join([*lines, *self.notes])
