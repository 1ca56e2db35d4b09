"""From a file or a DataFrame to a `PlantLog`."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from gp_agents.logs.clock import Clock, candidates, choose_clock, is_sample_time
from gp_agents.logs.files import file_table, frame_table
from gp_agents.logs.log import PlantLog
from gp_agents.logs.numbers import has_decimal_comma, signal
from gp_agents.logs.sampling import Sampling, sampling
from gp_agents.logs.table import Table, refusal

Columns = str | int | Sequence[str | int]


def read_log(
    path: str | os.PathLike[str] | pd.DataFrame,
    inputs: Columns,
    outputs: Columns,
    *,
    disturbances: Columns = (),
    time: str | int | Literal[False] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> PlantLog:
    """Read columns of delimited text, .xlsx or .mat, gzipped or not, or of a DataFrame.

    Give columns by name, in any letter case, or by number, from 1. The clock is found by its name
    and look, unless `time` gives its column or is False. `encoding` is for text that is neither
    Unicode nor Windows-1252, and `sheet` for a workbook with several that hold the names.
    `disturbances` are the columns of measured ones.
    """
    inputs, outputs = _listed(inputs), _listed(outputs)
    if not (inputs and outputs):
        raise ValueError("name at least one input and one output")
    wanted = inputs + outputs + _listed(disturbances)
    named = None if time is None or time is False else str(time)
    if isinstance(path, pd.DataFrame):
        table = frame_table(path)
    else:
        table = file_table(Path(path), wanted, encoding, sheet)
    positions = [table.position(name) for name in wanted]
    if len(set(positions)) < len(positions):
        raise ValueError("name each column only once")
    columns = [table.column(i) for i in positions]
    clocks = [] if time is False else candidates(table, positions, named)
    decimal_comma = has_decimal_comma(columns + [candidate.cells for candidate in clocks])
    signals = [signal(cells, decimal_comma) for cells in columns]
    values = pd.concat([values for values, _ in signals], axis=1)

    notes = _notes(table)
    timing, dt = None, None
    clock = choose_clock(clocks, decimal_comma)
    if clock and is_sample_time(clock):
        dt = float(clock.times.values.max())
        clock = Clock(clock.cells, replace(clock.times, form="a sample time, given once"))
    elif clock:
        if clock.times.dated and clock.times.values.diff().median() < 0:
            values = values.iloc[::-1]
            notes.append("The newest row is first, so the rows were reversed.")
        values, timing = _timed(values, clock)
        dt = timing.dt
    data, gaps = _with_gaps(values, timing)
    names, split = tuple(str(cells.name) for cells in columns), len(inputs)
    first_d = split + len(outputs)
    return PlantLog(
        u=data[:, :split],
        y=data[:, split:first_d],
        dt=dt,
        u_names=names[:split],
        y_names=names[split:first_d],
        d=data[:, first_d:] if names[first_d:] else None,
        d_names=names[first_d:],
        clock=str(clock.cells.name) if clock else None,
        clock_form=clock.times.form if clock else None,
        time_unit=clock.times.unit if clock else None,
        rows=len(values),
        gaps=gaps,
        runs=1 + len(timing.restarts) if timing else 1,
        status_words=dict(Counter(word for _, words in signals for word in words).most_common()),
        notes=tuple(notes),
    )


def _listed(columns: Columns) -> list[str]:
    return [str(name) for name in ([columns] if isinstance(columns, str | int) else columns)]


def _notes(table: Table) -> list[str]:
    notes = [] if table.has_header else ["There is no header, so columns are taken by number."]
    if table.cut_row:
        notes.append(f"Row {table.cut_row} is cut short, so it was left out.")
    return notes


def _timed(values: pd.DataFrame, clock: Clock) -> tuple[pd.DataFrame, Sampling]:
    """Drops the rows with neither time nor values, such as a header that comes again."""
    times = clock.times.values.loc[values.index]
    if (untimed := times.isna() & values.notna().any(axis=1)).any():
        raise refusal(clock.cells, untimed.idxmax(), "is not a time")
    if times.count() < 2:
        raise ValueError(f"too few rows: the log has {times.count()} with a time")
    return values[times.notna()], sampling(clock.cells, replace(clock.times, values=times.dropna()))


def _with_gaps(values: pd.DataFrame, timing: Sampling | None) -> tuple[np.ndarray, int]:
    """The values with a row of NaN at each jump and restart, and the number of gaps in them."""
    data = values.to_numpy(copy=True)
    jumps, restarts = (
        values.index.get_indexer(rows)
        for rows in ((timing.gaps, timing.restarts) if timing else ([], []))
    )
    # A jump beside empty cells is one gap with them.
    missing = np.insert(np.isnan(data).any(axis=1), jumps, True)
    gaps = np.count_nonzero(np.diff(missing.astype(int), prepend=0) == 1)
    return np.insert(data, np.concatenate([jumps, restarts]), np.nan, axis=0), int(gaps)
