"""A plant as the ratio of two stable systems, G = N / M, which an observer of it provides.

The observer predicts the output from past inputs through N, and from past outputs through 1 - M.
Both stay finite where G does not, and change little when a pole crosses the unit circle. So one
test of stability, and one way to carry doubt, serve stable, integrating and unstable plants alike.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_discrete_are

from gp_envs.checks import Array
from gp_envs.plants.transfer import Sampled

_STIR = 1e-10  # of noise on every state, so that the observer also tends modes that no input moves


class Factors(NamedTuple):
    """Frequency responses; with a row for each plant, if there are several."""

    numerator: Array
    denominator: Array


def observer_gain(a: Array, b: Array, c: Array) -> Array:
    """The Kalman filter's, from errors of the outputs to the state, with unit noise on u and y."""
    noise = np.eye(len(c))
    try:
        doubt = solve_discrete_are(a.T, c.T, b @ b.T + _STIR * np.eye(len(a)), noise)
    except np.linalg.LinAlgError:
        raise ValueError("the model has a mode that never decays, and no output shows it") from None
    return np.linalg.solve(c @ doubt @ c.T + noise, c @ doubt).T


def predictor_gain(path: Sampled) -> Array:
    """From an error of the output to the next state."""
    pushes = (path.b + path.b_older)[:, None]
    return path.a @ observer_gain(path.a, pushes, path.c[None])[:, 0]


def factors(path: Sampled, gain: Array, frequencies: Array) -> Factors:
    """Under a `predictor_gain`, at frequencies in radians a sample."""
    from_input = path._replace(a=path.a - np.outer(gain, path.c))
    from_output = Sampled(from_input.a, gain, np.zeros_like(gain), path.c, 0)
    return Factors(
        from_input.frequency_response(frequencies), 1 - from_output.frequency_response(frequencies)
    )
