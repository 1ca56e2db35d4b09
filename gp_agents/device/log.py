"""The CSV log of a run, as `fit` reads it.

A row holds the outputs that were read at its time, and the inputs that were applied from then on.
Its time is that of its tick, so the clock has no jitter. A later run goes on from the last row
after a jump in time, which `fit` takes as a gap.
"""

import csv
import io
import logging
import math
import os
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from gp_agents.device.disk import Writer, claim
from gp_agents.logs.header import is_datum
from gp_agents.logs.table import folded
from gp_envs.checks import Array
from gp_envs.spec import LoopSpec

_BACKLOG = 100_000  # rows kept while the disk fails: some tens of megabytes
_TAIL = 65_536  # bytes that are read back: dozens of the widest rows
_LEAST_JUMP = 3  # samples between runs; `fit` may take steps of two for a rounded clock
_LEAST_STEPS = 3  # to tell a sample time by: fewer may all be jumps
# A no-break space before a formula makes it text in a spreadsheet, and `fit` ignores it in a name.
_FORMULA_START, _NO_BREAK_SPACE = r"(?:^|(?<=;))(?=[=+\-@])", "\xa0"
_FOREIGN_ROWS = "its last rows are not as a runner writes them"

_logger = logging.getLogger("gp_agents")


@dataclass(frozen=True)
class Sample:
    """One period of a run, in physical units. A value that is missing is NaN.

    Attributes:
        time: Since the run began, in the unit of `dt`.
        u: The inputs that were applied from then on.
        y: The outputs that were read then, as were the disturbances `d`.
    """

    time: float
    u: Array
    y: Array
    setpoint: Array
    d: Array
    status: str


def _header(spec: LoopSpec, time_unit: str) -> list[str]:
    setpoints = [f"{spec.y_names[i]} setpoint" for i in spec.tracked]
    signals = [*spec.u_names, *spec.y_names, *setpoints, *spec.d_names]
    names = [" ".join(name.split()) for name in (f"time ({time_unit})", *signals, "status", "utc")]
    seen = [folded(name) for name in names]
    for name in names:
        if not name or is_datum(name) or seen.count(folded(name)) > 1:
            raise ValueError(
                f"a log's columns need distinct names that are not numbers, got {name!r} "
                f"among {names}: change it in the spec"
            )
    return [re.sub(_FORMULA_START, _NO_BREAK_SPACE, name) for name in names]


def _line(cells: list[str]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue().encode()


class RunLog:
    """Claims `path`, which must be new, empty, or a log of the same columns and sample time.

    Args:
        period: The spec's `dt` in seconds.
        threaded: Whether rows are written in the background.
    """

    def __init__(
        self, path: Path, spec: LoopSpec, time_unit: str, period: float, threaded: bool
    ) -> None:
        self._path, self._spec, self._period = path, spec, period
        self._names = _header(spec, time_unit)
        self._earlier: tuple[float, datetime] | None = None  # the last row of the run before
        self._offset = 0.0
        self._last_time: float | None = None
        self._file = claim(path, f"the log {path}")
        try:
            self._prepare()
        except BaseException:
            self._file.close()
            raise
        self._writer = Writer(f"the log {path}", self._write_row, _BACKLOG, threaded)

    @property
    def failures(self) -> int:
        return self._writer.failures

    def add(self, sample: Sample) -> None:
        now = datetime.now(UTC)
        if self._last_time is None and self._earlier:
            time, stamp = self._earlier
            away = round((now - stamp).total_seconds() / self._period)
            self._offset = time + max(away, _LEAST_JUMP) * self._spec.dt
        self._last_time = sample.time
        values = np.concatenate([sample.u, sample.y, sample.setpoint, sample.d])
        self._writer.put((self._offset + sample.time, values, sample.status, now))

    def add_end(self, u: Array) -> None:
        """A last row, with the input that the actuator was left on."""
        if self._last_time is not None:
            spec = self._spec
            unread = (np.full(size, np.nan) for size in (spec.n_y, spec.n_tracked, spec.n_d))
            y, setpoint, d = unread
            self.add(Sample(self._last_time + spec.dt, u, y, setpoint, d, "stopped"))

    def close(self) -> None:
        self._writer.close()
        self._file.close()

    def _write_row(self, row: tuple[float, Array, str, datetime]) -> None:
        time, values, status, stamp = row
        cells = [f"{value:.14g}" if math.isfinite(value) else "" for value in values.tolist()]
        self._append(_line([f"{time:.14g}", *cells, status, stamp.isoformat("T", "milliseconds")]))

    def _append(self, data: bytes) -> None:
        """All of it or none, since a disk can fill in the middle of a row."""
        end = self._file.seek(0, os.SEEK_END)
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError:
            self._file.truncate(end)
            raise

    def _prepare(self) -> None:
        header, top = _line(self._names), self._file.read(_TAIL)
        if not top:
            self._append(header)
            return
        if not top.replace(b"\r\n", b"\n").startswith(header):
            raise self._refusal(f"its columns are not {self._names}")
        start, tail = self._tail()
        if b"\n" not in tail:
            raise self._refusal(_FOREIGN_ROWS)
        _, *lines, unended = tail.split(b"\n")
        is_whole = self._times_in(unended) is not None
        self._read_clock([*lines, unended] if is_whole else lines)
        if unended and not is_whole:  # once rows follow it, part of a number would pass for a value
            _logger.warning("%s ends in part of a row, now removed: %.200r", self._path, unended)
            tail = tail.removesuffix(unended)
        self._file.truncate(start + len(tail))
        if is_whole:
            self._append(b"\n")

    def _tail(self) -> tuple[int, bytes]:
        """The last bytes and where they start, without the zeros that a power cut may leave."""
        end = self._file.seek(0, os.SEEK_END)
        while True:
            start = self._file.seek(max(end - _TAIL, 0))
            tail = self._file.read(end - start).rstrip(b"\0")
            if start + len(tail) == end:
                return start, tail
            end = start + len(tail)

    def _read_clock(self, lines: list[bytes]) -> None:
        lines = [line for line in lines if line.strip()]
        rows = [row for row in map(self._times_in, lines) if row]
        if len(rows) < len(lines):
            raise self._refusal(_FOREIGN_ROWS)
        steps = np.diff([time for time, _ in rows])
        if len(steps) >= _LEAST_STEPS and not math.isclose(
            steps.min(), self._spec.dt, rel_tol=0.01
        ):
            raise self._refusal(f"its sample time is {steps.min():g}, not {self._spec.dt:g}")
        self._earlier = rows[-1] if rows else None

    def _times_in(self, line: bytes) -> tuple[float, datetime] | None:
        """None unless the line is a whole row."""
        try:
            time, *_, stamp = cells = line.decode().strip().split(",")
            times = float(time), datetime.fromisoformat(stamp)
        except ValueError:
            return None
        return times if len(cells) == len(self._names) and times[1].tzinfo else None

    def _refusal(self, cause: str) -> FileExistsError:
        return FileExistsError(f"cannot add to {self._path}, since {cause}: choose another log")
