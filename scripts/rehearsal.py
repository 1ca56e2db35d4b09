"""How often a rehearsal's verdict is that of the true plant: python scripts/rehearsal.py [SEED]

Each plant is logged and identified. Controllers from sound to reckless are rehearsed on the model,
and run on the plant: as it was logged, and after its gain and dead time have drifted. Those runs
have their own events, and their own test of what is sound.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gp_agents import GPIMC, GPMPC, Agent, Model, TunedPID, identify, rehearse, tune_pid
from gp_agents.controllers.status import unreported
from gp_envs import ObservationBuilder
from gp_envs.checks import Array
from gp_envs.plants.transfer import INTEGRATOR, lags

# The gain, the dead time in samples, the rest of the transfer function, and the valve's curvature.
PLANTS: dict[str, tuple[float, float, dict[str, Any], float]] = {
    "lag": (1.5, 2.4, {"poles": (25, 1)}, 0.0),
    "pipe": (-0.8, 14.5, {"poles": (4, 1)}, 0.0),
    "three lags": (1.0, 1.3, {"poles": (160, 100, 19, 1)}, 0.0),
    "resonance": (1.0, 2.2, {"poles": (16, 2.8, 1)}, 0.0),
    "inverse response": (1.2, 0.6, {"poles": (60, 16, 1), "lead": -5}, 0.0),
    "tank": (0.04, 3.7, {"poles": INTEGRATOR}, 0.0),
    "curved valve": (1.0, 5.5, {"poles": (36, 15, 1)}, 0.8),
    "slow cooler": (-2.0, 7.8, {"poles": (200, 45, 1)}, 0.0),
}
NOISE, DRIFT = 0.004, 0.2
STEP_TEST = np.repeat([0, 0.3, -0.3, 0.3, 0], [20, 60, 110, 50, 60])
HOLD = 400
EVENTS = (0.15, 0.0), (-0.1, 0.0), (-0.1, 0.08)  # set-points and loads


def running(name: str, more_gain: float = 1.0, more_delay: float = 1.0) -> Callable[[float], float]:
    """A function from an input to the next output."""
    gain, delay, shape, bend = PLANTS[name]
    path = lags(more_gain * gain, delay=more_delay * delay, **shape).sampled(1.0)
    state, flows = np.zeros(len(path.a)), [0.0] * (path.delay + 1)

    def step(u: float) -> float:
        flows.append(np.expm1(bend * u) / bend if bend else u)
        older, acting = flows[-2 - path.delay], flows[-1 - path.delay]
        state[:] = path.a @ state + path.b * acting + path.b_older * older
        return float(path.c @ state)

    return step


def controllers(model: Model) -> Iterator[tuple[str, Callable[[], Agent]]]:
    spec = model.loop_spec((-1, 1))
    pid = asdict(tune_pid(model, u_range=(-1, 1), schedule=False).settings)
    for k in 1.0, 1.7, 2.4, 3.5:
        yield f"PID, gain x {k}", partial(TunedPID, spec, **pid | {"kc": k * pid["kc"]})
    yield "GP-MPC", partial(GPMPC, spec, model=model)
    yield "GP-MPC, fixed", partial(GPMPC, spec, model=model, adapt=False)
    for t in 2.0, 8.0:
        yield f"GP-IMC, fixed, {t}", partial(GPIMC, spec, model=model, adapt=False, filter_time=t)


def is_sound(agent: Agent, plant: Callable[[float], float], rng: np.random.Generator) -> bool:
    """Whether, late after every event, the error is small and the input calm."""
    agent.real_time = False
    agent.reset(applied=0.0)
    history = ObservationBuilder(agent.spec)
    obs = history.reset(0.0, 0.0, 0.0)
    for setpoint, load in EVENTS:
        rows: list[Array] = []
        for _ in range(HOLD):
            u = agent.act(obs)
            y = plant(u[0] + load)
            before, obs = obs, history.step(rng.normal(y, NOISE), setpoint, u)
            agent.observe(before, u, 0.0, obs)
            rows.append(np.array([y - setpoint, u[0]]))
        errors, inputs = np.transpose(rows[-HOLD // 4 :])
        if np.sqrt(np.mean(errors**2)) > 0.01 or inputs.std() > 0.1:
            return False
    return True


def main(seed: int) -> None:
    rng, rows = np.random.default_rng(seed), []
    for name in PLANTS:
        y = [0.0, *map(running(name), STEP_TEST[:-1])]
        with warnings.catch_warnings(action="ignore"):
            model = identify(STEP_TEST, rng.normal(y, NOISE), dt=1.0)
        drifts = 1 + DRIFT * rng.choice([-1, 1], 2)
        for label, make in controllers(model):
            try:
                agent = make()
            except ValueError as error:
                print(f"{name}, {label}: not built: {error}")
                continue
            verdict = str(rehearse(agent, model, y=0.0, seed=seed).verdict)
            with unreported():
                logged = is_sound(make(), running(name), rng)
                drifted = is_sound(make(), running(name, *drifts), rng)
            rows.append((name, label, verdict, logged, drifted))
            print(*rows[-1], sep=" | ", flush=True)
    table = pd.DataFrame(rows, columns=["plant", "agent", "verdict", "as logged", "drifted"])
    passed = (table.verdict == "passes").rename("passed")
    for truth in "as logged", "drifted":
        print(f"\nSound on the plant {truth}:\n{pd.crosstab(passed, table[truth])}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1)
