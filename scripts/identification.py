"""Free-run accuracy on public plant logs, beside jax-sysid and SysIdentPy (the bench extra).

    python scripts/identification.py DATA_FOLDER [--log tanks] [--method identify]

Every method sees only the training record, and then the test record's inputs and its first few
outputs. Seconds are one core's, to choose and fit, with our code already compiled.
"""

from timing import heading, row  # isort: skip

import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from time import process_time
from typing import Any

import click
import numpy as np
from public_logs import LOGS, Benchmark, Record, rmse

import gp_agents
from gp_agents.identification.noise import BAND
from gp_envs.checks import Array

_DIVERGED = 100.0  # times the test outputs' deviation
_WARM_UP_ROWS = 300

# A free run of the test record, its deviation if the method gives one, and the seconds to fit.
Result = tuple[Array, Array | None, float]


def ours(identify: Callable[..., Any], log: Benchmark, budget: float) -> Result:
    """With default settings, so the budget is not used."""
    u = np.random.default_rng(0).uniform(-1, 1, _WARM_UP_ROWS)
    identify(u, np.sin(3 * np.convolve(u, [0, 0.5, 0.3, 0.2])[: len(u)]))
    start = process_time()
    model = identify(*log.train)
    seconds = process_time() - start
    run, deviation = model.free_run(log.test.u, log.test.y[: log.given])
    return run, deviation, seconds


def peer(kind: Callable[..., Any], log: Benchmark, budget: float) -> Result:
    """On signals of zero mean and unit deviation."""
    (u_mean, u_std), (y_mean, y_std) = ((x.mean(axis=0), x.std(axis=0)) for x in log.train)
    train, test = (
        Record((u - u_mean) / u_std, (y - y_mean) / y_std) for u, y in (log.train, log.test)
    )
    with redirect_stdout(sys.stderr):
        method = kind(train, log.given, budget)
        start = process_time()
        free_run = method.fit()
        seconds = process_time() - start
        return y_mean + y_std * free_run(test.u, test.y[: log.given]), None, seconds


def jax_sysid(log: Benchmark, budget: float) -> Result:
    from peer_jax_sysid import JaxSysid

    return peer(JaxSysid, log, budget)


def sysidentpy(log: Benchmark, budget: float) -> Result:
    from peer_sysidentpy import SysIdentPy

    return peer(SysIdentPy, log, budget)


METHODS: dict[str, Callable[[Benchmark, float], Result]] = {
    "identify": partial(ours, gp_agents.identify),
    "identify_arx": partial(ours, gp_agents.identify_arx),
    "jax-sysid": jax_sysid,
    "sysidentpy": sysidentpy,
}


def cell(method: str, log: Benchmark, budget: float) -> str:
    try:
        run, deviation, seconds = METHODS[method](log, budget)
    except (ArithmeticError, ValueError) as error:  # one failure must not lose the whole table
        click.echo(f"{method} failed: {error}", err=True)
        return f"failed: {type(error).__name__}"
    miss = rmse(run, log.test, log.given)
    score = f"{miss * log.factor:.3g}" if miss < _DIVERGED * log.test.y.std() else "diverged"
    if deviation is None:
        return f"{score} ({seconds:.1f} s)"
    covered = (np.abs(run - log.test.y) <= BAND * deviation)[log.given :]
    return f"{score} ({seconds:.1f} s, {covered.mean():.0%})"


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--log", "logs", multiple=True, type=click.Choice(LOGS), default=list(LOGS))
@click.option(
    "--method", "methods", multiple=True, type=click.Choice(METHODS), default=list(METHODS)
)
@click.option("--budget", default=60.0, help="Seconds that a peer may spend on a log.")
@click.option("--training-only", is_flag=True, help="Score on the training record's last quarter.")
def main(
    folder: Path, logs: list[str], methods: list[str], budget: float, training_only: bool
) -> None:
    if hasattr(os, "sched_setaffinity"):  # JAX has threads of its own
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    benchmarks = {name: LOGS[name](folder) for name in logs}
    scored = "the last quarter of the training record" if training_only else "the test record"
    print(f"Free-run RMSE on {scored} (seconds to fit, share inside the 95% band)\n")
    heading("Log", *methods)
    for name, log in benchmarks.items():
        log = log.within_training() if training_only else log
        row(f"{name}, {log.unit}", *(cell(method, log, budget) for method in methods))


if __name__ == "__main__":
    main()
