"""Whether a log was taken in closed loop: whether its inputs respond to its outputs.

An input responds if the outputs predict it better than a longer past of the inputs does (Granger's
test). The test is made on all rows, and again without those where the input jumps, since moves of a
set-point would drown the controller's reaction to noise. A link within one row could also be direct
feedthrough, and counts only if it does not look like that. And a plant that is unstable can have
stayed in range only under feedback.

Feedback on a stable plant goes unseen if next to none of the input's movement comes from noise or
loads. Such a log is as good as one taken in open loop.
"""

from typing import Any

import numpy as np
from scipy.signal import correlate

from gp_agents.identification.checks.regression import (
    MOST_ROWS,
    WHITE,
    Regression,
    bridged,
    lagged,
    roughness,
    rounding_step,
    sample_rows,
)
from gp_envs.checks import Array

_LAW_LAGS = 4  # enough for a PID with a filter, logged a sample late
_OWN_LAGS = (1, 2, 4, 8, 16, 32)  # of the inputs; a law with outputs may use all but the last
_ROWS_PER_REGRESSOR = 6
_LEAST_MOVES = 10  # fewer may follow the output by chance
_LEAST_EFFECT = 0.05  # the share of an input's unpredicted variance that the outputs must explain
_LEAST_EVIDENCE = 15.0  # on the Bayesian information criterion
_FORESEEN = 1e-4  # of a half-range: an input that is predictable to this follows a programme
_JUMP = 5.0  # times the median error: over three deviations of Gaussian noise
_TRIMMINGS = 3  # fits, each without the jumps that the one before showed
_HELD = 0.5  # the share of rows in which a stepped input stands still, at least
_GOES_ON = 1.3  # a plant's response grows at least this much beyond its feedthrough
_RUNAWAY = 10.0  # time constants of growth in one log: no plant left to itself stays in range


def is_closed_loop(u: Array, y: Array, n_d: int = 0) -> bool:
    """For scaled signals with NaN gaps, where u[k] acts on y[k+1] and so may depend on y[k].

    The last `n_d` inputs are disturbances, which no controller sets.
    """
    index = sample_rows(u, y, _LAW_LAGS)
    if len(index) < _ROWS_PER_REGRESSOR * (u.shape[1] + 2 * y.shape[1]):
        return False
    u, y = bridged(u), bridged(y)
    free = [j for j in range(u.shape[1] - n_d) if not _is_programme(u[:, j], index)]
    return any(_responds(u, y, j, index) for j in free) or (
        bool(free) and _is_unstable(u, y, index)
    )


def _is_programme(values: Array, index: Any) -> bool:
    """Whether an input makes only a few moves, repeats itself exactly, or is a sum of sines."""
    if np.count_nonzero(values[index] != values[index - 1]) < _LEAST_MOVES:
        return True
    moves = np.diff(values[:MOST_ROWS])
    likeness = np.abs(correlate(moves, moves)[len(moves) :])
    energy = np.cumsum(moves**2)
    overlap = np.maximum(energy[-2::-1], energy[-1] - energy[:-1])
    repeats = (overlap - likeness < _FORESEEN**2 * len(moves)) & (overlap > energy[-1] / 4)
    if repeats[_LAW_LAGS:].any():
        return True
    lags = min(_OWN_LAGS[-1], len(index) // _ROWS_PER_REGRESSOR)
    late = index[index >= lags]
    own = Regression.of(values[late], lagged(values, late, range(1, lags + 1)))
    return bool(own.variance < _FORESEEN**2)


def _responds(u: Array, y: Array, j: int, index: Any) -> bool:
    most = len(index) // (_ROWS_PER_REGRESSOR * u.shape[1])
    orders = [lags for lags in _OWN_LAGS if lags <= max(most, 2)]
    index = index[index >= orders[-1]]
    calm = _without_jumps(u, j, index)
    if any(_outputs_help(u, y, j, rows, orders, newest=1) for rows in (index, calm)):
        return True
    # A white input with much smoother outputs drives them, and does not follow them.
    smoothed = 2 * roughness(y, index).max() < roughness(u, index)[j] > WHITE
    if smoothed or _response_goes_on(u, y, j, index):
        return False
    stepped = np.mean(u[index, j] == u[index - 1, j]) > _HELD
    trials = [calm] if stepped else [index, calm]
    return any(_outputs_help(u, y, j, rows, orders, newest=0) for rows in trials)


def _without_jumps(u: Array, j: int, index: Any) -> Any:
    past = lagged(u, index, range(1, _LAW_LAGS + 1))
    error = u[index, j] - u[index - 1, j]
    least = _FORESEEN + 1.5 * rounding_step(u[index, j])  # a move by one step is no jump
    for _ in range(_TRIMMINGS):
        kept = np.abs(error) <= _JUMP * np.median(np.abs(error)) + least
        error = u[index, j] - past @ Regression.of(u[index[kept], j], past[kept]).weights
        error -= np.median(error)
    return index[kept]


def _outputs_help(u: Array, y: Array, j: int, index: Any, orders: list[int], newest: int) -> bool:
    """Whether the best law with outputs, from lag `newest`, beats the best one without."""

    def criterion(u_lags: int, y_lags: int) -> float:
        inputs = lagged(u, index, range(1, u_lags + 1))
        fit = Regression.of(u[index, j], inputs, lagged(y, index, newest + np.arange(y_lags)))
        misfit = len(index) * np.log(fit.variance + _FORESEEN**2)
        return float(misfit + fit.size * np.log(len(index)))

    without = min(criterion(lags, 0) for lags in orders)
    laws = [(0, 1), *((lags, min(lags + 1, _LAW_LAGS)) for lags in orders[:-1])]
    gain = without - min(criterion(*law) for law in laws)
    return gain > max(_LEAST_EVIDENCE, _LEAST_EFFECT * len(index))


def _response_goes_on(u: Array, y: Array, j: int, index: Any) -> bool:
    """Whether the link within a row is the start of the outputs' response to a step in the input.

    Under feedback it is not: a controller moves against the plant's gain.
    """
    n_u, n_y, lags = u.shape[1], y.shape[1], 2 * _LAW_LAGS
    past = lagged(y, index, range(1, lags + 1)), lagged(u, index, range(lags + 1))
    weights = Regression.of(y[index], *past).weights
    on_y = weights[: lags * n_y].reshape(lags, n_y, n_y).sum(axis=0)
    on_u = weights[lags * n_y :].reshape(lags + 1, n_u, n_y)[:, j]
    final = np.linalg.lstsq(np.eye(n_y) - on_y.T, on_u.sum(axis=0))[0]
    return bool(final @ on_u[0] > _GOES_ON * on_u[0] @ on_u[0])


def _is_unstable(u: Array, y: Array, index: Any) -> bool:
    """Whether linear models of every low order that fits agree on a pole that would run away."""
    n_y, growths, variances = y.shape[1], [], []
    for order in range(1, _LAW_LAGS + 1):
        lags = range(1, order + 1)
        fit = Regression.of(y[index], lagged(y, index, lags), lagged(u, index, lags))
        companion = np.eye(order * n_y, k=-n_y)
        companion[:n_y] = fit.weights[: order * n_y].T
        growths.append(np.abs(np.linalg.eigvals(companion)).max() - 1)
        variances.append(fit.variance.prod())
    fits = np.array(variances) < 2 * min(variances)
    return bool(np.all(np.array(growths)[fits] * len(index) > _RUNAWAY))
