"""A model inside a running loop: estimates its state, forecasts, and goes on learning."""

import numpy as np

from gp_agents.gp import affine, basis
from gp_agents.models import equation, filtering
from gp_agents.models.equation import Form, chain, evaluate, push, push_rows, workspace
from gp_agents.models.filtering import DRIFT, PROCESS, SENSOR
from gp_agents.models.model import Model
from gp_envs.checks import Array
from gp_envs.jit import compiled
from gp_envs.spec import LoopSpec

_SPARE_SLOTS = 12
_MOST_SLOTS = 64  # beyond this, a new basis point replaces an old one
_NOVEL = 0.1  # of the noise variance
_SETTLING = 30.0  # samples in which the offset takes up a small disturbance, at the slowest
_LEAST_NOISE = 1e-8
_NO_BLOCKS = np.zeros((0, 0, 0))


@compiled
def load_inputs(x: Array, lagged: int, timeline: Array, newest: int) -> None:
    """Fill x's inputs from a timeline, oldest first, whose row `newest` acts next.

    Past its end, the last row is held.
    """
    n_u = timeline.shape[1]
    for i in range(len(x) - lagged):
        x[lagged + i] = timeline[min(newest - i // n_u, len(timeline) - 1), i % n_u]


@compiled
def _forecast(
    form: Form, coefs: Array, state: Array, timeline: Array, steps: int, fixed: int, planned: int
) -> tuple[Array, Array]:
    """Outputs, and their derivatives by the `planned` rows that follow the `fixed` ones."""
    outputs, dims, n_u = len(coefs), form.centres.shape[2], timeline.shape[1]
    lagged, work, x = len(state), workspace(form), np.zeros(dims)
    u_lags = (dims - lagged) // n_u - 1
    means, slopes = np.empty((steps, outputs)), np.empty((steps, outputs, planned * n_u))
    sensitivity = np.zeros((lagged, planned * n_u))
    for i in range(lagged):
        x[i] = state[i]
    for step in range(steps):
        load_inputs(x, lagged, timeline, step + u_lags)
        evaluate(form, coefs, x, work)
        chain(work.jacobian, sensitivity, slopes[step])
        for j in range(outputs):
            means[step, j] = work.mean[j]
            for i in range(dims - lagged):
                move = min(step + u_lags - i // n_u - fixed, planned - 1)
                if move >= 0:
                    slopes[step, j, move * n_u + i % n_u] += work.jacobian[j, lagged + i]
        push_rows(sensitivity, lagged, slopes[step])
        push(x, 0, lagged, work.mean)
    return means, slopes


@compiled
def _spread(
    form: Form, coefs: Array, blocks: Array, noise: Array, state: Array, cov: Array,
    timeline: Array, steps: int,
) -> Array:  # fmt: skip
    lagged, work, x = len(state), workspace(form), np.zeros(form.centres.shape[2])
    variances, cov = np.empty((steps, len(coefs))), cov.copy()
    for i in range(lagged):
        x[i] = state[i]
    for step in range(steps):
        load_inputs(x, lagged, timeline, step + (len(x) - lagged) // timeline.shape[1] - 1)
        filtering.advance(form, coefs, blocks, noise, x, lagged, cov, work)
        for j in range(len(coefs)):
            variances[step, j] = max(cov[j, j], 0.0) + noise[SENSOR, j]
    return variances


@compiled
def _grow(
    form: Form, recency: Array, weights: Array, cov: Array, lagged: int, coefs: Array, x: Array,
    noise: Array,
) -> None:  # fmt: skip
    """Make x a basis point of each output for which it is novel enough."""
    work, outputs = workspace(form), len(coefs)
    evaluate(form, coefs, x, work)
    equation.expand(form, x, work)
    joint = np.zeros(len(cov))
    for i in range(len(weights)):
        joint[lagged + i] = weights[i]
    for j in range(outputs):
        whitener, features = form.whiteners[j], work.terms[j, 1 + len(x) :]
        # What the basis misses cannot be learnt, so it must stay well below the noise.
        needed = max(_NOVEL * (noise[PROCESS, j] + noise[SENSOR, j]) / form.amplitudes[j], 1e-9)
        slot = basis.slot_for(whitener, recency[j], work.kernel[j], work.novelty[j], needed)
        if slot >= 0:
            if whitener[:, slot].any():
                mirror, first = basis.evict(whitener, slot), lagged + (1 + len(x)) * outputs + j
                basis.forget(joint, cov, first, outputs, mirror, slot, form.amplitudes[j])
            novelty = basis.whiten(whitener, work.kernel[j], features)
            basis.admit(form.centres[j], whitener, slot, work.mixed, features, novelty)
    for i in range(len(weights)):
        weights[i] = joint[lagged + i]


class Tracker:
    """One filter over a model's state, its offsets and, if `adapt`, all its weights.

    It works in the model's scale; `y_map` and `u_map` hold the offset and factor that take the
    spec's scale there. The offsets drift, so a constant disturbance leaves no lasting error.
    """

    def __init__(self, model: Model, spec: LoopSpec, *, adapt: bool) -> None:
        model.check_fits(spec)
        self.adapt, self.bounds, self.lagged = adapt, model.bounds, model.y_lags * model.n_y
        self.y_map, self.u_map = (
            np.array([ours[0] - theirs[0], ours[1]]) / theirs[1]
            for ours, theirs in ((spec.y_scale, model.y_scale), (spec.u_scale, model.u_scale))
        )
        self._observed = (spec.y_lags, spec.u_lags)
        self.delay = model.delay
        form, slots = model.form, model.form.centres.shape[1]
        spare = _SPARE_SLOTS if adapt and 0 < slots < _MOST_SLOTS else 0
        self._basis = tuple(
            form._replace(
                centres=np.pad(form.centres, ((0, 0), (0, spare), (0, 0))),
                whiteners=np.pad(form.whiteners, ((0, 0), (0, spare), (0, spare))),
            )
        )
        self._recency = np.ones((model.n_y, slots + spare))
        self.weights = np.pad(model.weights, ((0, spare), (0, 0)))
        self.coefs = equation.coefficients(self.form, self.weights)
        tracked = self.weights.size if adapt else model.n_y
        self.cov = np.zeros((self.lagged + tracked,) * 2)
        if adapt:
            own = self.cov[self.lagged :, self.lagged :]
            own[np.diag_indices(tracked)] = np.resize(form.amplitudes, tracked)
            own[: len(model.cov), : len(model.cov)] = model.cov
        self._blocks = _NO_BLOCKS if adapt else equation.diagonal_blocks(model.cov, model.n_y)
        self.noise = model.noise.copy()
        self.noise[SENSOR] += _LEAST_NOISE
        slopes = model.tabulate(model.anchors)[2][:, :, : self.lagged]
        own_slopes = np.einsum("rjlj->rj", slopes.reshape(len(slopes), model.n_y, -1, model.n_y))
        leak = np.median(np.abs(1 - own_slopes), axis=0)
        least = (self.noise[PROCESS] + leak**2 * self.noise[SENSOR]) / _SETTLING**2
        self.noise[DRIFT] = np.maximum(self.noise[DRIFT], least)
        self.state = np.zeros(self.lagged)
        self.inputs = np.zeros((model.delay + model.u_lags, model.n_u))  # oldest first
        self.last_input = np.zeros(model.n_u)
        self.regressor, self._surprise = np.zeros(len(form.mixing)), np.zeros(model.n_y)

    @property
    def form(self) -> Form:
        return Form(*self._basis)

    @property
    def blocks(self) -> Array:
        """The covariance of each output's weights."""
        if self.adapt:
            return equation.diagonal_blocks(self.cov[self.lagged :, self.lagged :], len(self.coefs))
        return self._blocks

    def restart(self, observation: Array) -> None:
        """Take the state from a scaled observation, before which the plant was at rest."""
        (y_lags, u_lags), n_y, n_u = self._observed, len(self.coefs), len(self.last_input)
        y = self.y_map[0] + self.y_map[1] * observation[: y_lags * n_y].reshape(-1, n_y)
        self.state = y[np.minimum(np.arange(self.lagged // n_y), y_lags - 1)].ravel()
        u = self.u_map[0] + self.u_map[1] * observation[y.size :][: u_lags * n_u].reshape(-1, n_u)
        u = u if u_lags else self._holding_input()[None]
        self.last_input = u[0].copy()
        self.inputs = u[np.minimum(np.arange(len(self.inputs))[::-1], len(u) - 1)]
        self.cov[: self.lagged] = self.cov[:, : self.lagged] = 0.0
        self.cov[np.diag_indices(self.lagged)] = np.resize(self.noise[SENSOR], self.lagged)
        self._surprise[:] = 0.0

    def _holding_input(self) -> Array:
        """The input that best keeps the outputs where they are."""
        u, n_y = self.u_map[0].copy(), len(self.coefs)
        repeats, work = (len(self.regressor) - self.lagged) // len(u), workspace(self.form)
        for _ in range(4):
            evaluate(self.form, self.coefs, np.append(self.state, np.tile(u, repeats)), work)
            gain = work.jacobian[:, self.lagged :].reshape(n_y, repeats, -1).sum(axis=1)
            u += np.linalg.lstsq(gain, self.state[:n_y] - work.mean)[0]
            u = np.clip(u, self.u_map[0] - self.u_map[1], self.u_map[0] + self.u_map[1])
        return u

    def timeline(self, plan: Array) -> Array:
        """Past inputs, then the plan's rows, which are in the spec's scale."""
        return np.concatenate([self.inputs, self.u_map[0] + self.u_map[1] * plan])

    def predict(self, applied: Array, expected: Array) -> None:
        """Step on, and write the outputs' mean and variance. All is in the spec's scale."""
        form, x, lagged, timeline = (
            self.form,
            self.regressor,
            self.lagged,
            self.timeline(applied[None]),
        )
        x[:lagged] = self.state
        load_inputs(x, lagged, timeline, len(self.inputs) - self.delay)
        if self.adapt and self._recency.size:
            flat = self.weights.ravel()
            _grow(form, self._recency, flat, self.cov, lagged, self.coefs, x, self.noise)
            self.coefs = equation.coefficients(form, self.weights)
        work = workspace(form)
        filtering.advance(form, self.coefs, self._blocks, self.noise, x, lagged, self.cov, work)
        self.state, self.inputs, self.last_input = x[:lagged].copy(), timeline[1:], timeline[-1]
        expected[0] = (work.mean - self.y_map[0]) / self.y_map[1]
        expected[1] = self._variance() / self.y_map[1] ** 2

    def _variance(self) -> Array:
        return np.maximum(self.cov.diagonal()[: len(self.coefs)], 0.0) + self.noise[SENSOR]

    def correct(self, measured: Array, *, learn: bool) -> None:
        """Take in the outputs that followed `predict`, in the spec's scale; NaN if missing."""
        y, n_y, lagged = self.y_map[0] + self.y_map[1] * measured, len(self.coefs), self.lagged
        if self.adapt and not learn:  # without their correlations, the other weights stay put
            self.cov[: lagged + n_y, lagged + n_y :] = self.cov[lagged + n_y :, : lagged + n_y] = 0
        errors = y - np.clip(self.state[:n_y], *self.bounds)
        for j, (error, variance) in enumerate(zip(errors.tolist(), self._variance(), strict=True)):
            if error == error:
                score = error * error / variance
                self._surprise[j] = affine.accumulate_surprise(self._surprise[j], score, 0.0)
            if self._surprise[j] > affine.ALARM:  # put it down to a jump in the offset
                self._surprise[j] = 0.0
                self.cov[np.ix_([j, lagged + j], [j, lagged + j])] += error * error
        filtering.measure(
            y, self.noise, self.bounds, self.state, lagged, self.weights.ravel(), self.cov
        )
        self.coefs = equation.coefficients(self.form, self.weights)

    def forecast(self, plan: Array, steps: int, derivatives: bool) -> tuple[Array, Array]:
        """Outputs from when the plan first acts, and if wanted their derivatives by it."""
        means, slopes = _forecast(
            self.form, self.coefs, self.state, self.timeline(plan), steps + self.delay,
            len(self.inputs), len(plan) * derivatives,
        )  # fmt: skip
        if derivatives:
            slopes *= np.tile(self.u_map[1], len(plan)) / self.y_map[1][:, None]
        return (means[self.delay :] - self.y_map[0]) / self.y_map[1], slopes[self.delay :]

    def step_responses(self, regressors: Array, steps: int) -> Array:
        """Median response (steps, outputs, inputs) to a small step, from some of the regressors."""
        n_u, responses = len(self.last_input), []
        for x in regressors[:: len(regressors) // 8 + 1]:
            state, timeline = (
                x[: self.lagged].copy(),
                x[self.lagged :].reshape(-1, n_u)[::-1].copy(),
            )
            slopes = _forecast(self.form, self.coefs, state, timeline, steps, len(timeline) - 1, 1)[
                1
            ]
            responses.append(np.abs(slopes))
        return np.median(responses, axis=0) * self.u_map[1] / self.y_map[1][:, None]

    def spread(self, plan: Array) -> Array:
        """The variance of those outputs, to first order in noise, state and weights."""
        variances = _spread(
            self.form, self.coefs, self._blocks, self.noise, self.state, self.cov,
            self.timeline(plan), len(plan) + self.delay,
        )  # fmt: skip
        return variances[self.delay :] / self.y_map[1] ** 2
