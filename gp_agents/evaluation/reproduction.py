"""Our version of both papers' tables and figures, with the published numbers beside ours."""

import os
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from gp_agents.evaluation import gregorcic_lightbody, pruher_kral, tables
from gp_agents.evaluation.folder import Folder, write_text
from gp_agents.storage import atomic_write
from gp_envs.checks import whole


def reproduce(out: str | os.PathLike[str], *, runs: int = 100, seed: int = 0, jobs: int = 1) -> str:
    """Write the figures and `tables.md` to the folder `out`, and return the tables as text."""
    whole("runs", runs, 2, 10_000), whole("seed", seed, 0, 2**32), whole("jobs", jobs, 1, 1024)
    path = Folder(out, {"command": "reproduce", "runs": runs, "seed": seed}).path
    results = pruher_kral.monte_carlo(runs, seed, jobs)
    tanh_figures, hyperparameters = gregorcic_lightbody.modelling(seed)
    lag_figures, control = gregorcic_lightbody.control(seed)
    _save(path, "pruher-kral", pruher_kral.figures(results, seed))
    _save(path, "gregorcic-lightbody", tanh_figures | lag_figures)
    sections: dict[str, pd.DataFrame] = {
        "Prüher & Král, Table 1": pruher_kral.table(results),
        "Gregorčič & Lightbody, section 2.1": hyperparameters,
        "Gregorčič & Lightbody, section 3 (the paper gives no figures to compare)": control,
    }
    pages = [f"## {title}\n\n{tables.render(t, 'markdown')}" for title, t in sections.items()]
    write_text(path / "tables.md", "\n".join(pages))
    return "\n".join(f"{title}\n{tables.render(t, 'text')}" for title, t in sections.items())


def _save(path: Path, paper: str, figures: dict[int, Figure]) -> None:
    for number, figure in figures.items():
        with atomic_write(path / f"{paper}-figure-{number}.png") as file:
            figure.savefig(file, format="png", dpi=110)
