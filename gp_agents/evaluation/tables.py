"""Tables for people and for spreadsheets. Users' names stay text in every format."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

_TEXT = ("env", "agent", "rival", "failure")
_FORMULA_START = r"^(?=[=+\-@\t\r'])"
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}"}


def number(value: float) -> str:
    if np.isnan(value):
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"


def readable(summary: pd.DataFrame) -> pd.DataFrame:
    """The main columns of a summary, as text; those with no figures are left out."""

    def with_interval(name: str) -> list[str]:
        ends = summary[[name, f"{name}_low", f"{name}_high"]].to_numpy()
        return [
            number(value) + (f" [{number(low)}, {number(high)}]" if np.isfinite(low) else "")
            for value, low, high in ends
        ]

    columns = {
        "env": summary.env,
        "agent": summary.agent,
        "J1 mean [95%]": with_interval("j1"),
        "J1 IQM": summary.j1_iqm.map(number),
        "J15": summary.j15.map(number),
        "x oracle": summary.times_oracle.map(number),
        "trained on": summary.training_samples.map(number),
        "to 1.5x": summary.samples_to_target.map(number),
        "regret": summary.regret.map(number),
        "effort": summary.effort.map(number),
        "us/step": (1e6 * summary.step_seconds).map(number),
        "failed": [f"{row.failures}/{row.runs}" for row in summary.itertuples()],
    }
    table = pd.DataFrame(columns)
    empty = [name for name in table if name not in _TEXT and (table[name] == "-").all()]
    return table.drop(columns=empty + ["env"] * (summary.env.nunique() == 1))


def validation(table: pd.DataFrame) -> pd.DataFrame:
    """A model's validation figures, as text. A free run that means little gets none."""
    stable = table.stability == "stable"
    figures = {
        "one-step RMSE": table.one_step.map(number),
        "95% band covers": table.coverage.map("{:.1%}".format),
        "free-run RMSE": table.free_run.map(number).where(stable, "(" + table.stability + ")"),
        "its band covers": table.free_run_coverage.map("{:.1%}".format).where(stable, "-"),
    }
    return table[["output", "model"]].assign(**figures)


def render(table: pd.DataFrame, style: str) -> str:
    """A table of text as "text", "markdown" or "latex"."""
    rows = [list(table.columns), *table.to_numpy().tolist()]
    rows = [[re.sub(r"[\x00-\x1f\x7f]", " ", str(cell)) for cell in row] for row in rows]
    if style == "text":
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    elif style == "markdown":
        cells = [
            [re.sub(r"([\\`*_<>|&!$]|\](?=\())", r"\\\1", cell) for cell in row] for row in rows
        ]
        lines = [
            f"| {' | '.join(row)} |" for row in [cells[0], ["---"] * len(cells[0]), *cells[1:]]
        ]
    elif style == "latex":
        cells = [[re.sub(r"[\\~^<>\[\]&%$#_{}]", _latex, cell) for cell in row] for row in rows]
        body = [" & ".join(row) + r" \\" for row in cells]
        opening = rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}"
        lines = [opening, body[0], r"\hline", *body[1:], r"\end{tabular}"]
    else:
        raise ValueError(f"style must be 'text', 'markdown' or 'latex', got {style!r}")
    return "\n".join(lines) + "\n"


def _latex(match: re.Match[str]) -> str:
    return _LATEX.get(match[0], "\\" + match[0])


def to_csv(table: pd.DataFrame) -> str:
    """A leading apostrophe stops a spreadsheet from reading a name as a formula."""
    guarded = {
        name: [re.sub(_FORMULA_START, "'", cell) for cell in table[name]]
        for name in _TEXT
        if name in table
    }
    return table.assign(**guarded).to_csv(index=False)


def from_csv(path: Path) -> pd.DataFrame:
    types = dict.fromkeys(_TEXT, str)
    table = pd.read_csv(path, dtype=types, keep_default_na=False, na_values=[""])
    texts = {name: table[name].fillna("").str.removeprefix("'") for name in _TEXT if name in table}
    return table.assign(**texts)
