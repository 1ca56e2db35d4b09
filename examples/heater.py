"""Both heaters of the TCLab board, from cold, under a temperature limit, with no model or log.

python examples/heater.py tclab.csv            on the simulator, flat out
python examples/heater.py tclab.csv --board    on the real board, which takes 50 minutes

The heaters are switched off at the end, and on any error, Ctrl-C or SIGTERM.
"""

import argparse

import tclab

import gp_agents
from gp_envs import LoopSpec

LIMIT = 55.0  # °C
SETPOINTS = [(45, 40), (60, 42), (40, 42), (48, 45)]  # °C, a stage each; 60 is over the limit
STAGE, DT = 750.0, 5.0  # seconds
SPEC = LoopSpec(
    u_range=([0, 0], [100, 100]),
    y_range=([20, 20], [70, 70]),
    dt=DT,
    u_names=["Q1", "Q2"],
    y_names=["T1", "T2"],
)


def control(lab: tclab.TCLab, log: str) -> gp_agents.DeviceRun:
    simulated = isinstance(lab, tclab.TCLabModel)

    def read() -> tuple[float, float]:
        if simulated:
            lab.update(lab.tlast + DT)
        return lab.T1, lab.T2

    return gp_agents.run_device(
        gp_agents.GPMPC(SPEC, y_limits=(None, LIMIT)),
        read,
        write=lambda power: (lab.Q1(power[0]), lab.Q2(power[1])),
        setpoint=lambda time: SETPOINTS[int(time // STAGE) % len(SETPOINTS)],
        safe=0,
        applied=0,
        steps=round(len(SETPOINTS) * STAGE / DT),
        log=log,
        real_time=not simulated,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Control both heaters of a TCLab.")
    parser.add_argument("log", help="the CSV file to write, or to add to")
    parser.add_argument("--board", action="store_true", help="use the real board")
    arguments = parser.parse_args()
    with tclab.TCLab() if arguments.board else tclab.TCLabModel(synced=False) as device:
        print(control(device, arguments.log))
