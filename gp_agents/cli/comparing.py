"""The commands that score agents."""

import os
import sys
from pathlib import Path
from typing import Any

import click

_FOLDER = click.Path(file_okay=False, path_type=Path)


def _listed(values: tuple[str, ...]) -> list[str]:
    return [item.strip() for value in values for item in value.split(",") if item.strip()]


def _budgets(values: tuple[str, ...], agents: list[str]) -> dict[str, int]:
    budgets: dict[str, int] = {}
    for item in _listed(values):
        name, _, samples = item.rpartition("=")
        if not samples.isdecimal():
            raise click.BadParameter(
                f"expected N or AGENT=N, got {item!r}", param_hint="--training"
            )
        budgets |= dict.fromkeys([name] if name else agents, int(samples))
    return budgets


@click.command()
@click.option("--env", "envs", multiple=True, default=["GPAffine-v0"], help="Ids or module:name.")
@click.option(
    "--agents",
    multiple=True,
    default=["bd-rgp,bd-fgp,gp-imc,pid,str,oracle"],
    help="Names or module:Class.",
)
@click.option("--runs", default=100, help="Scored episodes of each agent.")
@click.option("--seed", default=0)
@click.option("--training", multiple=True, help="Training samples: N, or AGENT=N,...")
@click.option("--training-seeds", default=5, help="Independent trainings of each agent.")
@click.option("--curves/--no-curves", default=True, help="Trace error against samples.")
@click.option("--jobs", default=1, help="Worker processes.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@click.option(
    "--time-limit",
    type=float,
    metavar="SECONDS",
    help="For one run or training; else 2 or 15 minutes, and 0.25 s a sample.",
)
@click.option("--out", type=_FOLDER, help="Folder for results; the same command resumes there.")
@click.option(
    "--reuse-own", is_flag=True, help="Resume your own agents and plants too: they are unchanged."
)
def compare(
    envs: tuple[str, ...], agents: tuple[str, ...], training: tuple[str, ...], **options: Any
) -> None:
    """Score agents on environments over common seeds."""
    from gp_agents import evaluate

    sys.path.append(os.getcwd())  # where module:name is looked for
    names = _listed(agents)
    results = evaluate(names, _listed(envs), training=_budgets(training, names), **options)
    click.echo(results.table(), nl=False)
    for row in results.failures().itertuples():
        click.echo(f"{row.agent} on {row.env}, {row.runs} failed: {row.failure}")
    if options["out"]:
        click.echo(f"Report: {options['out'] / 'report.html'}")


@click.command()
@click.option("--agents", multiple=True, default=["gp-mpc,relay"], help="Names or module:Class.")
@click.option("--family", type=click.Choice(["standard", "held-out"]), default="standard")
@click.option("--subset", multiple=True, help="Names (P1-0.5), groups (P1), indices, slices (::5).")
@click.option("--seed", default=0)
@click.option("--jobs", default=1, help="Worker processes.")
@click.option("--out", type=_FOLDER, default="results/batch", help="Folder for scores and picture.")
def batch(agents: tuple[str, ...], subset: tuple[str, ...], out: Path, **options: Any) -> None:
    """Score agents from cold on many loops, against the best robust PID."""
    from gp_agents import run_batch

    sys.path.append(os.getcwd())  # where module:name is looked for
    chosen = _listed(subset) if subset else None
    click.echo(run_batch(_listed(agents), subset=chosen, out=out, **options))
    click.echo(f"Scores: {out / 'batch.csv'}\nPicture: {out / 'batch.png'}")


@click.command()
@click.option(
    "--out", type=_FOLDER, default="results/papers", help="Folder for tables and figures."
)
@click.option("--runs", default=100, help="Runs for Table 1: half on the reference, half mirrored.")
@click.option("--seed", default=0)
@click.option("--jobs", default=1, help="Worker processes.")
def reproduce(out: Path, runs: int, seed: int, jobs: int) -> None:
    """Redo both papers' tables and figures."""
    import gp_agents

    click.echo(gp_agents.reproduce(out, runs=runs, seed=seed, jobs=jobs))
    click.echo(f"Tables and figures: {out}")
