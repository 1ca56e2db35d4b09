"""Each entry point at its usual size and at ten times that: python scripts/scaling.py

To print only some of the tables, name them: entry_points, steps, start_up.
"""

from timing import duration, heading, row, seconds  # isort: skip

import os
import resource
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import gp_agents
from gp_envs import CORE_IDS, RandomSteps, TrackingEnv

FOLDER = Path(tempfile.mkdtemp())


@cache
def log(rows: int) -> tuple[Any, Any]:
    env = TrackingEnv("GPLag-v0", reference=np.zeros(rows))
    u = RandomSteps(-3, 3, rows, hold=(2, 12)).sample(np.random.default_rng(0))
    return u, np.array([env.reset(seed=0)[0][0]] + [env.step(value)[0][0] for value in u[:-1]])


def csv(rows: int) -> Path:
    path = FOLDER / f"{rows}.csv"
    np.savetxt(
        path, np.column_stack([np.arange(rows), *log(rows)]), "%g", ",", header="t,u,y", comments=""
    )
    return path


def learn(build: Any, samples: int) -> None:
    env = TrackingEnv(TrackingEnv("GPLag-v0").task.for_training())
    build(env, seed=0).learn(env, samples)


def comparison(runs: int) -> Any:
    return gp_agents.evaluate(["bd-rgp", "str"], "GPAffine-v0", runs=runs, progress=False)


def stored(agent: Any, samples: int) -> Callable[[], Any]:
    agent.learn(TrackingEnv("GPLag-v0"), samples)
    return lambda: (agent.save(FOLDER / "agent.npz"), gp_agents.load(FOLDER / "agent.npz"))


def entry_points() -> None:
    model, spec = gp_agents.identify(*log(1000)), TrackingEnv("GPLag-v0").loop_spec
    jobs: dict[str, tuple[int, Callable[[int], Callable[[], Any]]]] = {
        "read_log, rows": (10_000, lambda n: partial(gp_agents.read_log, csv(n), "u", "y")),
        "identify, rows": (10_000, lambda n: partial(gp_agents.identify, *log(n))),
        "simulate, rows": (10_000, lambda n: partial(model.simulate, log(n)[0], [0.0])),
        "predict, rows": (10_000, lambda n: partial(model.predict, *log(n))),
        "BDRGP.learn, samples": (1000, lambda n: partial(learn, gp_agents.BDRGP, n)),
        "BDFGP.learn, samples": (1000, lambda n: partial(learn, gp_agents.BDFGP, n)),
        "GPIMC.learn, samples": (300, lambda n: partial(learn, gp_agents.GPIMC, n)),
        "GPMPC.learn, samples": (300, lambda n: partial(learn, gp_agents.GPMPC, n)),
        "PID.learn, samples": (20_000, lambda n: partial(learn, gp_agents.PID, n)),
        "PPO.learn, samples": (3000, lambda n: partial(learn, gp_agents.PPO, n)),
        "save and load BDFGP, points": (100, lambda n: stored(gp_agents.BDFGP(spec), n)),
        "evaluate, runs": (100, lambda n: partial(comparison, n)),
        "Results.save with report, runs": (100, lambda n: partial(save, comparison(n))),
    }
    heading("Entry point", "Usual size", "Time", "At ten times")
    for name, (size, prepare) in jobs.items():
        row(
            name,
            f"{size:,}",
            *(duration(seconds(prepare(n), repeats=1)) for n in (size, 10 * size)),
        )
        if name.startswith("identify"):
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"Peak memory after identify: {peak:.0f} MB")


def save(results: Any) -> None:
    results.save(tempfile.mkdtemp(dir=FOLDER))


def steps() -> None:
    agents = ["bd-rgp", "bd-fgp", "gp-imc", "gp-mpc", "pid", "ppo", "oracle"]
    results = gp_agents.evaluate(
        agents, list(CORE_IDS), runs=3, training={"ppo": 512}, training_seeds=1
    )
    times = results.summary().set_index(["env", "agent"]).step_seconds
    heading("Time of a step", *agents)
    for env in CORE_IDS:
        row(env, *(duration(times[env, a]) if times[env, a] > 0 else "-" for a in agents))


def in_new_process(code: str, cached: bool) -> None:
    with tempfile.TemporaryDirectory() as empty:
        variables = os.environ | ({} if cached else {"NUMBA_CACHE_DIR": empty})
        subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, env=variables)


def start_up() -> None:
    act = "import gp_agents as a, gp_envs as e; a.{}(e.LoopSpec((0, 1), (0, 1))).act([0, 0])"
    learn_and_act = (
        "import gp_agents as a, gp_envs as e; env = e.TrackingEnv('GPCSTR-v0'); "
        "agent = a.GPMPC(env, seed=0); agent.learn(env, 300); agent.act(env.reset(seed=0)[0])"
    )
    heading("In a new process", "Time")
    for name, code, cached in [
        ("gp-control --help", "from gp_agents.cli import main; main(['--help'])", True),
        ("import gp_envs", "import gp_envs", True),
        ("first BDRGP input", act.format("BDRGP"), True),
        ("first GPMPC input", act.format("GPMPC"), True),
        ("first BDRGP input, empty cache", act.format("BDRGP"), False),
        ("first GPMPC input after learn(300), empty cache", learn_and_act, False),
    ]:
        row(name, duration(seconds(partial(in_new_process, code, cached), repeats=3)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tables = {table.__name__: table for table in (entry_points, steps, start_up)}
    for chosen in sys.argv[1:] or tables:
        tables[chosen]()
