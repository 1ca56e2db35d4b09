"""The command that gives PID settings for a saved model."""

from pathlib import Path
from typing import Any

import click

_NEW_FILE = click.Path(dir_okay=False, path_type=Path)
_POINT = "at the operating point; repeat for each of the model's."


@click.command()
@click.argument("model", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--u-range", type=(float, float), help="The actuator's limits; else the logged ones.")
@click.option("--pi", is_flag=True, help="Leave the derivative out.")
@click.option("--ms", type=float, help="The most that Ms and Mt may be; 1.6 if it can be had.")
@click.option("--weight", type=float, help="The set-point weight, if it is not to be chosen.")
@click.option("--input-noise", type=float, help="RMS, as a share of the range; 0.0125 by default.")
@click.option("--at-input", type=float, multiple=True, help=f"The input {_POINT}")
@click.option("--at-output", type=float, multiple=True, help=f"The output {_POINT}")
@click.option("--input", help="The name of the input to move, if the model has several.")
@click.option("--output", help="The name of the output to hold, if the model has several.")
@click.option("--span", type=float, help="The transmitter's, for the proportional band.")
@click.option("--no-schedule", is_flag=True, help="Leave out a nonlinear model's gain schedule.")
@click.option("--picture", type=_NEW_FILE, help="Draw the predicted response here, as PNG.")
@click.option("--out", type=_NEW_FILE, help="Save an agent that runs the settings here.")
@click.option("--force", is_flag=True, help="Replace those files if they exist.")
def tune(
    model: Path, pi: bool, at_input: tuple[float, ...], at_output: tuple[float, ...],
    span: float | None, no_schedule: bool, picture: Path | None, out: Path | None, force: bool,
    **options: Any,
) -> None:  # fmt: skip
    """Print robust PID settings for a model that `fit` saved."""
    from gp_agents.baselines.tuning.tune import tune_pid
    from gp_agents.files.loading import load
    from gp_agents.storage import atomic_write

    if picture and out and picture.resolve() == out.resolve():
        raise click.UsageError("--picture and --out must be different files")
    for target in filter(None, (picture, out)):
        if not target.parent.is_dir():
            raise click.ClickException(f"there is no folder {target.parent}")
        if target.exists() and target.samefile(model):
            raise click.ClickException(f"{target} is the model: choose another name")
        if target.exists() and not force:
            raise click.ClickException(f"{target} exists: choose another name, or add --force")

    tuning = tune_pid(
        load(model),
        derivative=not pi,
        u=at_input or None,
        y=at_output or None,
        schedule=not no_schedule,
        **{name: value for name, value in options.items() if value is not None},
    )
    click.echo(tuning.text(span))
    if picture:
        with atomic_write(picture) as file:
            tuning.plot().savefig(file, format="png")
        click.echo(f"Picture: {picture}")
    if out:
        tuning.agent().save(out)
        click.echo(f"Agent: {out}")
