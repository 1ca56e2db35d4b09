"""A device in the loop: the TCLab heater, simulated unless the marked line is changed.

python examples/heater.py log tclab.csv        logs a step test
python examples/heater.py control model.npz    holds 50 °C with a model fitted to that log

Ctrl-C or SIGTERM switches the heater off.
"""

import signal
import sys
from collections.abc import Iterator

import numpy as np
import tclab

import gp_agents
from gp_envs import ObservationBuilder

DT = 5.0  # seconds
SETPOINT = 50.0


def temperatures(lab: tclab.TCLab, count: int) -> Iterator[float]:
    """A reading after each sample time. The simulator is stepped; the board keeps real time."""
    for _ in range(count):
        if isinstance(lab, tclab.TCLabModel):
            lab.update(lab.tlast + DT)
        else:
            tclab.labtime.sleep(DT - tclab.labtime.time() % DT)
        yield lab.T1


def log(lab: tclab.TCLab, path: str) -> None:
    powers = np.repeat([0, 50, 20, 80, 40, 100, 0], [10, 80, 60, 60, 50, 40, 60])
    with open(path, "x") as file:
        print("time,Q1,T1", file=file)
        for k, temperature in enumerate(temperatures(lab, len(powers))):
            lab.Q1(powers[k])
            print(k * DT, powers[k], f"{temperature:.2f}", sep=",", file=file, flush=True)


def control(lab: tclab.TCLab, path: str) -> None:
    model = gp_agents.load(path)
    spec = model.loop_spec(u_range=(0, 100))
    agent, history, readings = gp_agents.GPMPC(spec, model=model), ObservationBuilder(spec), []
    obs = history.reset(lab.T1, SETPOINT)
    action = agent.act(obs)
    lab.Q1(action[0])
    for temperature in temperatures(lab, 240):
        next_obs = history.step(temperature, SETPOINT, action)
        agent.observe(obs, action, 0.0, next_obs)
        obs = next_obs
        action = agent.act(obs)
        lab.Q1(action[0])
        readings.append(temperature)
    error = np.sqrt(np.mean((np.array(readings[120:]) - SETPOINT) ** 2))
    print(f"RMS error over the last 10 minutes: {error:.2f} °C")


if __name__ == "__main__":
    # Leaving the `with` block switches the heater off. By default SIGTERM would skip that.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    with tclab.TCLabModel(synced=False) as device:  # for the real board: tclab.TCLab()
        {"log": log, "control": control}[sys.argv[1]](device, sys.argv[2])
