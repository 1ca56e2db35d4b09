"""The command that identifies a model from a log."""

import sys
from pathlib import Path
from typing import Any

import click

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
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
