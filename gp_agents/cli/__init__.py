"""The gp-control command. It parses and calls; each subcommand imports what it needs."""

import io
import sys
from typing import Any

import click

from gp_agents.catalogue import AGENTS
from gp_agents.cli.comparing import batch, compare, reproduce
from gp_agents.cli.fitting import fit
from gp_agents.cli.tuning import tune
from gp_agents.extras import MissingExtra


class _Commands(click.Group):
    def main(self, *args: Any, **options: Any) -> Any:
        # A terminal may lack a symbol of ours or a letter of the user's; stderr escapes already.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        return super().main(*args, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (ValueError, OSError, MissingExtra) as error:
            raise click.ClickException(str(error)) from error


@click.group(
    cls=_Commands,
    commands=[batch, compare, fit, reproduce, tune],
    context_settings={"show_default": True},
)
@click.version_option(package_name="gp-control")
def main() -> None:
    """Control unknown plants with Gaussian processes, and compare with reinforcement learning."""


@main.command("list")
def list_() -> None:
    """List the environments and agents."""
    from gp_envs.plants import BUILT_IN

    click.echo("Environments")
    for id_, plant in BUILT_IN.items():
        click.echo(f"  {id_:20}{(plant.__doc__ or '').splitlines()[0].partition(': ')[2]}")
    click.echo("Agents")
    for name, (_, description) in AGENTS.items():
        click.echo(f"  {name:20}{description}")
