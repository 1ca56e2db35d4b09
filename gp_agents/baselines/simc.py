"""Decentralised PI loops by Skogestad's SIMC rules, from the true plant."""

from typing import Any

import numpy as np

from gp_agents.baselines.pid import PID
from gp_agents.controllers.agent import UnsuitablePlant
from gp_envs.checks import positive
from gp_envs.env import spec_of
from gp_envs.plants.transfer import Transfer


def _is_lag_with_delay(path: Transfer) -> bool:
    return len(path.denominator) == 2 and path.denominator[1] != 0 and path.delay > 0


def simc_pi(env: Any, detuning: float = 2.0) -> PID:
    """A PI from each input to the output of its index, with a closed-loop lag of one dead time.

    Each gain is divided by `detuning`. The default is the relative gain of the Wood-Berry column.
    """
    spec = spec_of(env)
    positive("detuning", detuning)
    task = getattr(getattr(env, "unwrapped", env), "task", None)
    model = task and task.plant.model
    paths = [model.paths[i][i] for i in range(spec.n_y)] if model and spec.n_u == spec.n_y else []
    if not paths or not all(map(_is_lag_with_delay, paths)):
        raise UnsuitablePlant(
            "simc_pi needs an environment with one lag and a dead time from each input to its "
            "output, such as GPWoodBerry-v0: use PID or GPMPC"
        )
    gains = np.zeros((4, spec.n_u, spec.n_y))
    for i, path in enumerate(paths):
        static_gain = path.numerator[0] / path.denominator[1]
        lag = path.denominator[0] / path.denominator[1]
        response_time = 2 * path.delay  # the closed loop's time constant and the dead time
        kp = lag / (static_gain * response_time * detuning)
        integral_time = min(lag, 4 * response_time)
        gains[:, i, i] = kp, kp * spec.dt / integral_time, 0.0, kp
    return PID(env, gains=gains)
