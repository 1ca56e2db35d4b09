"""The default kind of model: each output is a sparse GP of past outputs and inputs,

    y_j[k+1] = nominal_j(r) + weights_j . [1, r, features_j(mixing @ r)],

where r holds the scaled regressors that `Lags` describes. The state is r without its newest input.
"""

from functools import cached_property
from typing import Any, Self

import numpy as np

from gp_agents.arrays import add_rows, clipped, copy, dot, shaped
from gp_agents.bundle import Bundle
from gp_agents.callback import NO_CALLBACK, call_back, token_of
from gp_agents.dynamics.interface import EVERYTHING, STATE, Dynamics, Lags, Step
from gp_agents.dynamics.nominal import Nominal, NominalFunction, checked_nominal
from gp_agents.gp import sparse, table
from gp_agents.gp.kernels import Kernel
from gp_agents.gp.likelihood import likelier_amplitudes
from gp_agents.gp.sparse import SparseGP
from gp_envs.checks import Array
from gp_envs.jit import in_place, inner
from gp_envs.spec import DIVERGED

_SPARE_SLOTS = 12  # for regions that a running loop visits and the log did not
_ROOMY = 64  # slots; a basis this large replaces old centres instead of growing
_RESIDUAL_SHARE = 0.1  # of the noise: what the basis misses cannot be learnt, so it must be small
_LEAST_RESIDUAL = 1e-9  # below this, whitening a new centre would amplify rounding error


class LaggedEquations(Bundle):
    basis: sparse.Basis
    mixing: Array
    amplitudes: Array
    coefficients: Array  # the weights on raw kernel values, which makes a mean cost O(slots)
    outputs_held: int  # how many of the states are outputs
    nominal: int  # a callback's token
    regressors: Array
    mixed: Array
    by_mixed: Array
    by_regressors: Array

    def load(self, weights: Array) -> None:
        n_y, terms = self.coefficients.shape
        linear = 1 + len(self.regressors)
        for j in range(n_y):
            own = weights[j * terms : (j + 1) * terms]
            copy(own[:linear], self.coefficients[j])
            for i in range(terms - linear):
                self.coefficients[j, linear + i] = dot(self.basis.whiteners[j, i], own[linear:])

    def step(self, x: Array, u: Array, detail: Any, out: Step) -> None:
        n_y, terms = self.coefficients.shape
        linear, held, n_u = 1 + len(self.regressors), self.outputs_held, len(u)
        _gather(self, x, u)
        for j in range(n_y):
            basis, own = self.basis, self.coefficients[j]
            sparse.visit(basis, j, self.mixed)
            curve = dot(basis.kernel_values[j], own[linear:])
            out.state[j] = own[0] + dot(self.regressors, own[1:]) + curve
            if detail != STATE:
                kernel, centres = sparse.kernel_of(basis, j), basis.centres[j]
                table.gradient(kernel, centres, self.mixed, own[linear:], self.by_mixed, basis.work)
                copy(own[1:linear], self.by_regressors[j])
                add_rows(self.by_mixed, self.mixing, self.by_regressors[j])
            if detail == EVERYTHING:
                row = out.by_weights[j][j * terms : (j + 1) * terms]
                row[0] = 1.0
                copy(self.regressors, row[1:])
                residual = sparse.features(basis, j, self.mixed, row[linear:])
                out.unexplained[j] = self.amplitudes[j] * residual
        if self.nominal != NO_CALLBACK:
            call_back(self.nominal, (self.regressors, detail, out.state[:n_y], self.by_regressors))

        for j in range(n_y):
            out.state[j] = clipped(out.state[j], -DIVERGED, DIVERGED)
            if detail != STATE:
                copy(self.by_regressors[j][:held], out.by_state[j])
                copy(self.by_regressors[j][held : held + n_u], out.by_input[j])
                copy(self.by_regressors[j][held + n_u :], out.by_state[j][held:])
        for i in range(n_y, len(x)):  # the rest of the state moves back one lag
            if held <= i < held + n_u:
                out.state[i], out.by_input[i, i - held] = u[i - held], 1.0
            else:
                newer = i - (n_y if i < held else n_u)
                out.state[i], out.by_state[i, newer] = x[newer], 1.0

    def output(self, x: Array, detail: Any, out: Step) -> None:
        for j in range(len(out.y)):
            out.y[j], out.y_by_state[j, j] = x[j], 1.0


@inner
def _gather(equations: LaggedEquations, x: Array, u: Array) -> None:
    held, regressors = equations.outputs_held, equations.regressors
    copy(x[:held], regressors)
    copy(u, regressors[held:])
    copy(x[held:], regressors[held + len(u) :])
    for d in range(len(regressors)):
        equations.mixed[d] = dot(equations.mixing[d], regressors)


@in_place
def _grow(
    equations: LaggedEquations, x: Array, u: Array, posterior: Any, noise: Array, room: Any
) -> bool:
    basis, (mean, cov), (prior, phi, block) = equations.basis, posterior, room
    first, terms = len(mean) - equations.coefficients.size, equations.coefficients.shape[1]
    _gather(equations, x, u)
    grown = False
    for j in range(len(noise)):
        enough = max(_RESIDUAL_SHARE * noise[j] / equations.amplitudes[j], _LEAST_RESIDUAL)
        block[0] = first + (j + 1) * terms - len(phi)
        sparse.visit(basis, j, equations.mixed)
        sparse.features(basis, j, equations.mixed, phi)
        grown |= sparse.offer(basis, j, equations.mixed, phi, enough, (mean, cov, prior), block)
    if grown:
        equations.load(mean[first:])
    return grown


class LaggedGP(Dynamics):
    """The weights are each output's in turn.

    Args:
        gp: Has a function for each output. With no slots, the model is linear.
        mixing: Takes the regressors to the columns that the kernels see.
        amplitudes: For each output, the prior variance of its features' weights.
        linear_variance: The prior variance of offsets and slopes.
    """

    saved_settings = (
        "lags", "u_scale", "y_scale", "gp", "mixing", "amplitudes", "linear_variance", "nominal",
    )  # fmt: skip
    saved_state = ("gp",)

    def __init__(
        self,
        *,
        lags: Any,
        u_scale: Any,
        y_scale: Any,
        gp: SparseGP,
        mixing: Any,
        amplitudes: Any,
        linear_variance: float,
        nominal: NominalFunction | None = None,
    ) -> None:
        self.lags, self.gp, self.nominal = Lags.checked(*lags), gp, checked_nominal(nominal)
        self.u_scale = shaped("u_scale", u_scale, 2, None)
        self.y_scale = shaped("y_scale", y_scale, 2, len(gp.kernels))
        width = self.lags.width(self.n_y, self.n_u)
        if gp.dims != width:
            raise ValueError(f"the kernels must have {width} columns, got {gp.dims}")
        self.mixing = shaped("mixing", mixing, width, width)
        self.amplitudes = shaped("amplitudes", amplitudes, self.n_y)
        self.linear_variance = float(linear_variance)
        self.n_x = width - self.n_u
        self.entry = np.eye(self.n_x, self.n_y)
        prior = np.full((self.n_y, gp.terms), self.linear_variance)
        prior[:, 1 + width :] = self.amplitudes[:, None]
        self.prior_mean, self.prior_variance = np.zeros(prior.size), prior.ravel()

    def changed(self, **settings: Any) -> Self:
        return type(self)(**self._settings() | settings)

    @property
    def kernels(self) -> list[Kernel]:
        """Each output's, at its amplitude."""
        pairs = zip(self.gp.kernels, self.amplitudes, strict=True)
        return [kernel.amplified(amplitude) for kernel, amplitude in pairs]

    @cached_property
    def _known(self) -> Nominal | None:
        x_scale = self.lags.of_channels(self.y_scale, self.u_scale)
        return self.nominal and Nominal(self.nominal, x_scale, self.y_scale, self.lags.y_lags)

    def equations(self) -> LaggedEquations:
        width = self.gp.dims
        return LaggedEquations(
            self.gp.basis(),
            self.mixing,
            self.amplitudes,
            coefficients=np.zeros((self.n_y, self.gp.terms)),
            outputs_held=self.lags.y_lags * self.n_y,
            nominal=token_of(self._known) if self._known else NO_CALLBACK,
            regressors=np.zeros(width),
            mixed=np.zeros(width),
            by_mixed=np.zeros(width),
            by_regressors=np.zeros((self.n_y, width)),
        )

    def terms(self, regressors: Array) -> Array:
        """What multiplies each weight, as (outputs, rows, terms)."""
        linear = np.column_stack([np.ones(len(regressors)), regressors])
        mixed = regressors @ self.mixing.T
        return np.array([np.hstack([linear, self.gp.features(j, mixed)]) for j in range(self.n_y)])

    def states(self, y: Array, u: Array) -> Array:
        return np.concatenate([y.reshape(len(y), -1), u[:, 1:].reshape(len(u), -1)], axis=1)

    def state_variance(self, y_variance: Array) -> Array:
        of_inputs = np.zeros(self.lags.u_lags * self.n_u)  # they are known exactly
        return np.append(np.tile(y_variance, self.lags.y_lags), of_inputs)

    def hyperparameters(self, y_names: Any, u_names: Any) -> dict[str, Any]:
        names = self.lags.names(y_names, u_names)
        axes = [" - ".join(names[d] for d in np.flatnonzero(row)[::-1]) for row in self.mixing]
        curves = zip(y_names, self.kernels, strict=True)
        return {name: kernel.describe(axes) for name, kernel in curves if self.gp.slots}

    def with_learnt_prior(self, weights: Array, cov: Array) -> Self:
        if not (self.gp.slots and self.gp.kernels[0].scalable):
            return self
        means = weights.reshape(self.n_y, -1)[:, -self.gp.slots :]
        variances = cov.diagonal().reshape(self.n_y, -1)[:, -self.gp.slots :]
        return self.changed(amplitudes=likelier_amplitudes(self.amplitudes, means, variances))

    def extended(self, weights: Array, cov: Array) -> tuple[Array, Array]:
        """A posterior over each output's leading weights, with the prior for the rest."""
        known = np.tile(np.arange(self.gp.terms) < len(weights) // self.n_y, self.n_y)
        all_weights, all_cov = self.prior_mean.copy(), np.diag(self.prior_variance)
        all_weights[known], all_cov[np.ix_(known, known)] = weights, cov
        return all_weights, all_cov

    def with_room(self, weights: Array, cov: Array) -> tuple[Self, Array, Array]:
        spare = _SPARE_SLOTS if 0 < self.gp.slots < _ROOMY else 0
        roomy = self.changed(gp=self.gp.resized(self.gp.slots + spare))
        return roomy, *roomy.extended(weights, cov)

    @cached_property
    def _room(self) -> tuple[Array, Array, Any]:
        """What `sparse.offer` needs: the prior, placed as in a filter's belief, and two buffers."""
        prior = np.append(np.zeros(self.n_x + self.n_y), self.prior_variance)
        return prior, np.zeros(self.gp.slots), np.zeros(1, np.int64)

    def grow(self, equations: Any, x: Array, u: Array, posterior: Any, noise: Array) -> bool:
        return self.gp.slots > 0 and _grow(equations, x, u, posterior, noise, self._room)
