"""The gp-control command. It parses and calls; each subcommand imports what it needs."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from gp_agents.catalogue import AGENTS
from gp_agents.extras import MissingExtra

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (ValueError, OSError, MissingExtra) as error:
            raise click.ClickException(str(error)) from error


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


@click.group(cls=_Commands, context_settings={"show_default": True})
@click.version_option(package_name="gp-control")
def main() -> None:
    """Control unknown plants with Gaussian processes, and compare with reinforcement learning."""


@main.command("list")
def list_() -> None:
    """List the environments and agents."""
    from gp_envs.plants import BUILT_IN

    click.echo("Environments")
    for id_, plant in BUILT_IN.items():
        click.echo(f"  {id_:18}{(plant.__doc__ or '').splitlines()[0].partition(': ')[2]}")
    click.echo("Agents")
    for name, (_, description) in AGENTS.items():
        click.echo(f"  {name:18}{description}")


@main.command()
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
@click.option("--out", type=_FOLDER, help="Folder for results; the same command resumes there.")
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


@main.command()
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


@main.command()
@click.argument("log", type=_FILE)
@click.option("--input", "inputs", multiple=True, required=True, help="A column; repeat for more.")
@click.option(
    "--output", "outputs", multiple=True, required=True, help="A column; repeat for more."
)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save the model here, and a picture beside it.",
)
@click.option("--force", is_flag=True, help="Replace those files if they exist.")
@click.option("--time", help="The time column, if its name does not give it away.")
@click.option("--validate", type=_FILE, help="A second log; else the last quarter is held back.")
@click.option("--validate-input", multiple=True, help="Validation columns, if named otherwise.")
@click.option("--validate-output", multiple=True)
@click.option("--y-lags", type=int, help="Past outputs; chosen if not given, as are the next two.")
@click.option("--u-lags", type=int, help="Past inputs before the newest that acts.")
@click.option("--delay", type=int, help="Dead time in samples.")
@click.option("--dt", type=float, help="Sample time, in place of the time column's.")
def fit(
    log: Path, inputs: tuple[str, ...], outputs: tuple[str, ...], out: Path | None, force: bool,
    time: str | None, validate: Path | None, validate_input: tuple[str, ...],
    validate_output: tuple[str, ...], **options: Any,
) -> None:  # fmt: skip
    """Identify a model from a CSV log, and validate it beside linear ARX."""
    from gp_agents.evaluation import tables
    from gp_agents.models.reading import read_log
    from gp_agents.models.workflow import fit_and_validate
    from gp_agents.storage import atomic_write

    targets = [out, out.with_name(f"{out.stem}-validation.png")] if out else []
    for target in targets:
        if not target.parent.is_dir():
            raise click.ClickException(f"there is no folder {target.parent}")
        if target.exists() and any(target.samefile(source) for source in (log, validate or log)):
            raise click.ClickException(f"{target} is a log: choose another --out")
        if target.exists() and not force:
            raise click.ClickException(f"{target} exists: choose another --out, or add --force")
    data, test = read_log(log, inputs, outputs, time=time), None
    if validate or validate_input or validate_output:
        test = read_log(
            validate or log, validate_input or inputs, validate_output or outputs, time=time
        )
    model, validation = fit_and_validate(data, test, progress=sys.stderr.isatty(), **options)
    click.echo(model)
    click.echo(tables.render(tables.validation(validation.table()), "text"), nl=False)
    if targets:
        model.save(targets[0])
        with atomic_write(targets[1]) as file:
            validation.plot().savefig(file, format="png")
        click.echo(f"Model: {targets[0]}\nPicture: {targets[1]}")
