"""95% intervals for the fitted parameters, and which of them the log determines.

About the optimum, the estimate's error is H^-1 (J' errors + the pull of the priors), where J holds
the run's derivatives and H is the cost's curvature. The errors may be correlated, so the
first term's covariance comes from an autoregression on them. A parameter whose variance comes
much from the second term is only as good as the guesses.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import solve_toeplitz
from scipy.signal import lfilter

from gp_agents.arrays import Records
from gp_agents.dynamics.sensor import LEAST_NOISE, pinned
from gp_agents.dynamics.unknowns import value_of
from gp_agents.identification.fitting import FreeRun, solve
from gp_agents.identification.noise import BAND
from gp_envs.checks import Array

# A parameter is not determined if it owes this share of its variance to the guesses, or if its
# weight has this variance: its interval then spans a factor of 50, and the linearisation fails.
_GUESSED, _VAGUE = 0.3, 1.0
_LONGEST_ORDER = 50  # enough for a slow drift under a sensor's noise
_MOST_INFLATION = 4.4  # of the errors' deviation for their correlation, as in the fit


def _autoregression(errors: Array) -> tuple[Array, float]:
    """The filter that whitens the errors, and the deviation left. By Yule-Walker, and Akaike."""
    count = len(errors)
    lags = range(min(round(count**0.5), _LONGEST_ORDER) + 1)
    covariances = np.array([errors[lag:] @ errors[: count - lag] for lag in lags]) / count
    covariances[0] += LEAST_NOISE
    choices = [(np.ones(1), covariances[0])]
    for order in lags[1:]:
        ahead = covariances[1 : order + 1]
        slopes = solve_toeplitz(covariances[:order], ahead)
        choices.append((np.append(1.0, -slopes), covariances[0] - slopes @ ahead))
    whitener, variance = min(choices, key=lambda each: count * np.log(each[1]) + 2 * len(each[0]))
    return whitener, float(np.sqrt(variance))


def _variances(run: FreeRun) -> tuple[Array, Array]:
    """Each parameter's weight's, and the part of it that comes from the guesses."""
    dynamics, size, errors = run.fit.dynamics, len(run.fit.weights), run.errors()
    filters = [_autoregression(each) for each in errors.T]
    # Weigh each output as the fit does, by the variance that matters over a long run.
    deviations = np.array([noise / whitener.sum() for whitener, noise in filters])
    deviations = np.minimum(
        deviations, _MOST_INFLATION * np.sqrt(np.mean(errors**2, axis=0) + LEAST_NOISE)
    )
    stiffness, trust = 1 / dynamics.prior_variance, 1 / dynamics.state_variance(run.fit.variance)
    guessed = np.arange(size) < len(run.model.dynamics.unknowns)
    doubt = np.pad(run.model.dynamics.doubt, (0, dynamics.n_x - run.model.dynamics.n_x))
    curvature, from_guesses = np.diag(stiffness), np.diag(stiffness * guessed)
    from_log = np.diag(stiffness * ~guessed)
    for number, stretch in enumerate(run.stretches):
        means, slopes = run.slopes(number)
        counted = np.logical_not(pinned(run.data.sensors, run.rows.y[stretch], means))
        slopes = slopes * (counted / deviations)[:, :, None]
        by_weights, by_start = np.split(slopes.reshape(means.size, -1), [size], axis=1)
        # The first state follows the weights, so it takes up part of their effect.
        follows = solve(by_start.T @ by_start + np.diag(trust), by_start.T @ by_weights)
        left = (by_weights - by_start @ follows).reshape(*means.shape, size)
        for j, (whitener, noise) in enumerate(filters):
            coloured = lfilter([noise / deviations[j]], whitener, left[::-1, j], axis=0)
            curvature += left[:, j].T @ left[:, j]
            from_log += coloured.T @ coloured
        hidden = trust * doubt * trust
        curvature += follows.T * trust @ follows
        from_guesses += follows.T * hidden @ follows
        from_log += follows.T * (trust - hidden) @ follows
    inverse = solve(curvature, np.eye(size))[guessed]
    of_log, of_guesses = (
        np.sum(inverse @ part * inverse, axis=1) for part in (from_log, from_guesses)
    )
    return of_log + of_guesses, of_guesses


def _interval(unknown: Records, weight: float, reach: float) -> tuple[float, float]:
    """One that keeps within any bounds, and is otherwise symmetric about the value."""
    if np.isfinite([unknown["low"], unknown["high"]]).any():
        return value_of(unknown, weight - reach), value_of(unknown, weight + reach)
    value, half_width = value_of(unknown, weight), reach * unknown["unit"] * np.cosh(weight)
    return value - half_width, value + half_width


def _intervals(run: FreeRun) -> tuple[Array, Any]:
    """A row of two ends for each parameter, and whether the log determines it."""
    variances, of_guesses = _variances(run)
    parts = run.model.dynamics.unknowns, run.fit.weights, BAND * np.sqrt(variances)
    ends = np.array([_interval(*each) for each in zip(*parts, strict=False)])
    return ends, (of_guesses < _GUESSED * variances) & (variances < _VAGUE)


def parameter_table(
    run: FreeRun, plain: FreeRun, names: list[str], guesses: dict[str, float]
) -> pd.DataFrame:
    """A row a parameter. Those that are not among the `names` were fixed.

    `plain` is the run with no GP. A GP can stand in for a term of the equations, and then only its
    prior divides the effect between them. So an interval spans those of both runs.
    """
    ends, known = _intervals(run)
    if run.model.dynamics.gp.slots:
        other_ends, also_known = _intervals(plain)
        ends, known = np.hstack([ends, other_ends]), known & also_known
    rows = {name: (guess, guess, guess, "fixed") for name, guess in guesses.items()}
    for i, (name, unknown) in enumerate(zip(names, run.model.dynamics.unknowns, strict=True)):
        value = value_of(unknown, run.fit.weights[i])
        if known[i]:
            rows[name] = value, ends[i].min(), ends[i].max(), "fitted"
        else:
            rows[name] = value, unknown["low"], unknown["high"], "undetermined"
    return pd.DataFrame.from_dict(rows, "index", columns=["value", "low", "high", "status"])
