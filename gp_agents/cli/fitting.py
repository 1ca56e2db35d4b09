"""The command that identifies a model from a log."""

import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from gp_agents.logs.log import PlantLog

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_WIDTH = 100
_COLUMN = "A column's name, or its number from 1; repeat for more."


@click.command()
@click.argument("logs", type=_FILE, nargs=-1, required=True)
@click.option("--input", "inputs", multiple=True, required=True, help=_COLUMN)
@click.option("--output", "outputs", multiple=True, required=True, help=_COLUMN)
@click.option("--disturbance", "disturbances", multiple=True, help=f"A measured one. {_COLUMN}")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save the model here, and a picture beside it.",
)
@click.option("--force", is_flag=True, help="Replace those files if they exist.")
@click.option("--time", help="The time column, if its name does not give it away.")
@click.option(
    "--no-clock", is_flag=True, help="Take the rows as evenly spaced, whatever the times."
)
@click.option(
    "--encoding", help="Of text that is neither Unicode nor Windows-1252, such as cp1251."
)
@click.option("--sheet", help="The sheet of a workbook, if several hold the columns.")
@click.option("--validate", type=_FILE, help="A second log; else the last quarter is held back.")
@click.option("--validate-input", multiple=True, help="Validation columns, if named otherwise.")
@click.option("--validate-output", multiple=True)
@click.option("--validate-disturbance", multiple=True)
@click.option("--validate-sheet", help="The validation sheet, if it is another.")
@click.option("--y-lags", type=int, help="Past outputs; chosen if not given, as are the next two.")
@click.option("--u-lags", type=int, help="Past inputs before the newest that acts.")
@click.option("--delay", type=int, help="Dead time in samples.")
@click.option("--dt", type=float, help="Sample time, in place of the time column's.")
def fit(
    logs: tuple[Path, ...], inputs: tuple[str, ...], outputs: tuple[str, ...], out: Path | None,
    force: bool, time: str | None, no_clock: bool, encoding: str | None, sheet: str | None,
    validate: Path | None, validate_input: tuple[str, ...], validate_output: tuple[str, ...],
    disturbances: tuple[str, ...], validate_disturbance: tuple[str, ...],
    validate_sheet: str | None, **options: Any,
) -> None:  # fmt: skip
    """Identify a model from a log (CSV, .xlsx, .mat, .gz), and validate it beside linear ARX.

    Several logs are taken as separate runs of one plant.
    """
    from gp_agents.evaluation import tables
    from gp_agents.identification.describing.summary import one_line
    from gp_agents.identification.workflow import fit_and_validate
    from gp_agents.logs.reading import read_log
    from gp_agents.storage import atomic_write

    if time and no_clock:
        raise click.UsageError("give --time or --no-clock, not both")
    sources = [*logs, validate or logs[0]]
    if validate_disturbance and len(validate_disturbance) != len(disturbances):
        raise click.UsageError("give a --validate-disturbance for each --disturbance, or none")
    other_columns = validate_input or validate_output or validate_disturbance
    other_data = validate or other_columns or validate_sheet
    if other_data and not validate and len(logs) > 1:
        raise click.UsageError("with several logs, name the validation file with --validate")
    targets = [out, out.with_name(f"{out.stem}-validation.png")] if out else []
    for target in targets:
        if not target.parent.is_dir():
            raise click.ClickException(f"there is no folder {target.parent}")
        if target.exists() and any(map(target.samefile, sources)):
            raise click.ClickException(f"{target} is a log: choose another --out")
        if target.exists() and not force:
            raise click.ClickException(f"{target} exists: choose another --out, or add --force")

    def read(
        title: str,
        path: Path,
        u: Sequence[str],
        y: Sequence[str],
        d: Sequence[str],
        sheet: str | None,
    ) -> "PlantLog":
        click.echo(f"{title}: {path}")
        found = read_log(
            path,
            u,
            y,
            disturbances=d,
            time=False if no_clock else time,
            encoding=encoding,
            sheet=sheet,
        )
        click.echo(textwrap.indent(found.summary(options["dt"]), "  "))
        return found

    runs, test = [read("Log", log, inputs, outputs, disturbances, sheet) for log in logs], None
    if other_data:
        columns = validate_input or inputs, validate_output or outputs
        page = validate_sheet or (None if validate else sheet)
        test = read("Validation", sources[-1], *columns, validate_disturbance or disturbances, page)
    checked = fit_and_validate(runs, test, progress=sys.stderr.isatty(), **options)
    time_unit = runs[0].time_unit if options["dt"] is None else None
    click.echo(f"\n{checked.model}\n{checked.summary.text(time_unit)}\n")
    click.echo(tables.render(tables.validation(checked.validation.table()), "text"))
    for finding in checked.findings:
        click.echo(textwrap.fill(one_line(finding), _WIDTH))
    if targets:
        checked.model.save(targets[0])
        with atomic_write(targets[1]) as file:
            checked.validation.plot().savefig(file, format="png")
        click.echo(f"Model: {targets[0]}\nPicture: {targets[1]}")
