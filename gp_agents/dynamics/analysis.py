"""What a model's linearisations over its trained region say about it."""

from math import log

import numpy as np
from scipy.linalg import solve_discrete_are

from gp_agents.dynamics.simulation import Linearisation
from gp_envs.checks import Array

LONGEST_TIME_CONSTANT = 1000.0  # samples; a slower plant is an integrator to any controller
_LEAK = 1e-9  # gives an integrator a steady state, and so a very large gain for an infinite one


def slowest_pole(local: Linearisation, quantile: float = 0.5) -> float:
    """The modulus of the slowest pole: its median over the points, or another quantile."""
    return float(np.quantile(np.abs(np.linalg.eigvals(local.by_state)).max(axis=1), quantile))


def time_constant(pole: float) -> float:
    """In samples, whether the pole decays or grows."""
    return 1 / max(abs(log(pole)), 1 / LONGEST_TIME_CONSTANT) if pole else 0.0


def steady_gains(local: Linearisation, drive: Array) -> Array:
    """C (I - A)^-1 drive at each point: where the outputs settle under a constant push."""
    identity = (1 + _LEAK) * np.eye(local.by_state.shape[1])
    return local.y_by_state @ np.linalg.solve(identity - local.by_state, drive)


@np.errstate(all="ignore")
def kalman_gains(a: Array, c: Array, process: Array, noise: Array) -> Array:
    """The steady ones that correct a state by its readings. A ValueError if there are none."""
    cov = solve_discrete_are(a.T, c.T, process, noise)
    return np.linalg.solve(c @ cov @ c.T + noise, c @ cov).T
