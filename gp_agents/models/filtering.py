"""An extended Kalman filter on a model's lagged outputs and, jointly, its leading weights.

The state is the lagged outputs, then the flattened weights. The offsets come first among those, so
a filter whose covariance stops after them estimates a disturbance and leaves the model alone.
"""

from math import isnan

import numpy as np

from gp_agents.gp.kalman import correct
from gp_agents.models.equation import (
    Form,
    Work,
    chain,
    coefficients,
    evaluate,
    expand,
    latent_variance,
    push,
    push_rows,
    workspace,
)
from gp_envs.checks import Array
from gp_envs.jit import compiled

# Rows of a model's noise variances, a column an output.
PROCESS, SENSOR, DRIFT = range(3)
LEAST_NOISE = 1e-10


@compiled
def advance(
    form: Form,
    coefs: Array,
    blocks: Array,
    noise: Array,
    x: Array,
    lagged: int,
    cov: Array,
    work: Work,
) -> None:
    """Predict: the next outputs enter x, whose first `lagged` entries are outputs, and `cov`.

    Weights outside `cov` add their variance as white noise, unless `blocks` is empty.
    """
    outputs, size = len(coefs), len(cov)
    joint = size > lagged + outputs
    evaluate(form, coefs, x, work)
    if joint or len(blocks):
        expand(form, x, work)
    rows = np.zeros((outputs, size))
    for j in range(outputs):
        for i in range(lagged):
            rows[j, i] = work.jacobian[j, i]
        rows[j, lagged + j] = 1.0
        for i in range(1, (size - lagged) // outputs):
            rows[j, lagged + i * outputs + j] = work.terms[j, i]
    cross, fresh = np.empty((outputs, size)), np.empty((outputs, outputs))
    chain(rows, cov, cross)
    for j in range(outputs):
        for other in range(j + 1):
            total = 0.0
            for i in range(size):
                total += cross[j, i] * rows[other, i]
            fresh[j, other] = fresh[other, j] = total
        fresh[j, j] = min(max(fresh[j, j], 0.0), 1e12) + noise[PROCESS, j]
        if joint:
            fresh[j, j] += form.amplitudes[j] * work.novelty[j]
        elif len(blocks):
            fresh[j, j] += latent_variance(form, blocks, work, j)
    for j in range(outputs):
        push(cross[j], 0, lagged, fresh[j])
    for i in range(lagged - outputs):
        push(cov[i], 0, lagged, cross[:, i + outputs].copy())
    push_rows(cov, lagged, cross)
    for i in range(lagged):
        for other in range(i):
            cov[i, other] = cov[other, i]
        for other in range(lagged, size):
            cov[other, i] = cov[i, other]
    for j in range(outputs):
        cov[lagged + j, lagged + j] += noise[DRIFT, j]
    push(x, 0, lagged, work.mean)


@compiled
def measure(
    y: Array, noise: Array, bounds: Array, x: Array, lagged: int, weights: Array, cov: Array
) -> None:
    """Correct x and the flat `weights` by each output of y that is not NaN."""
    change = np.zeros(len(cov))
    for j in range(len(y)):
        estimate = x[j] + change[j]
        pinned = max(y[j], estimate) <= bounds[0, j] or min(y[j], estimate) >= bounds[1, j]
        if not (isnan(y[j]) or pinned):
            variance = max(cov[j, j], 0.0) * (1 + 1e-9) + noise[SENSOR, j] + LEAST_NOISE
            correct(change, cov, cov[j].copy(), y[j] - estimate, variance)
    for i in range(len(cov)):
        if i < lagged:
            x[i] += change[i]
        else:
            weights[i - lagged] += change[i]


@compiled
def run_filter(
    form: Form,
    weights: Array,
    blocks: Array,
    noise: Array,
    bounds: Array,
    regressors: Array,
    lagged: int,
    y: Array,
) -> tuple[Array, Array]:
    """Mean and variance of each row of y given those before it, which may be NaN.

    Only the first row of `regressors` supplies outputs; all supply inputs.
    """
    outputs = y.shape[1]
    work, coefs, offsets = workspace(form), coefficients(form, weights), weights[0].copy()
    means, variances = np.empty_like(y), np.empty_like(y)
    x, cov = regressors[0].copy(), np.zeros((lagged + outputs, lagged + outputs))
    for i in range(lagged):
        cov[i, i] = noise[SENSOR, i % outputs]
    for row in range(len(y)):
        for i in range(lagged, len(x)):
            x[i] = regressors[row, i]
        advance(form, coefs, blocks, noise, x, lagged, cov, work)
        for j in range(outputs):
            means[row, j] = min(max(x[j], bounds[0, j]), bounds[1, j])
            variances[row, j] = max(cov[j, j], 0.0) + noise[SENSOR, j] + LEAST_NOISE
        measure(y[row], noise, bounds, x, lagged, offsets, cov)
        for j in range(outputs):
            coefs[j, 0] = offsets[j]
    return means, variances
