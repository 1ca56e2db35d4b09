"""A grey box: the user's differential equations, and a sparse GP for what they miss,

    dx/dt = rates(x, u, **parameters) + W features(x[k], u[k]),    y = output(x),

where the GP's term, like the input, is held over a sample. The weights are those of the unknown
parameters, and then each state's row of W. The states are the user's, scaled to about 1.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from gp_agents.arrays import NUDGE, Records, add_multiple, add_rows, clear, copy, dot, zeros
from gp_agents.bundle import Bundle
from gp_agents.dynamics import integration
from gp_agents.dynamics.integration import Flow, Sampled
from gp_agents.dynamics.interface import EVERYTHING, STATE, Dynamics, Lags, Step
from gp_agents.dynamics.simulation import Simulator
from gp_agents.dynamics.unknowns import SPREAD, value_of
from gp_agents.dynamics.user_function import UserFunction
from gp_agents.gp import sparse, table
from gp_agents.gp.sparse import SparseGP
from gp_agents.scale import scaled, unscaled
from gp_envs.checks import Array
from gp_envs.jit import in_place, inner

_AMPLITUDE_STEP = 30.0  # the most that one round of fitting may change an amplitude by
_MATCHING_STEPS, _LONGEST_MATCH = 4, 2.0  # of Gauss-Newton; a step spans the states' range at most


class OdeEquations(Bundle):
    flow: Flow
    measure: Sampled
    measures_states: int  # whether the outputs are the first states, and `measure` is not called
    unknowns: Records
    basis: sparse.Basis
    missed: Array  # for each output, the prior variance of the GP's effect in a sample
    coefficients: Array  # a row a state: its weights on raw kernel values
    push_slopes: Array  # this and `features` are working room
    features: Array

    def load(self, weights: Array) -> None:
        scale, count = self.flow.rates.point_scale, len(self.unknowns)
        for i in range(count):
            unknown, column = self.unknowns[i], scale.shape[1] - count + i
            above = value_of(unknown, weights[i] + NUDGE)
            below = value_of(unknown, weights[i] - NUDGE)
            scale[0, column] = value_of(unknown, weights[i])
            scale[1, column] = (above - below) / (2 * NUDGE)
        n_x, slots = self.coefficients.shape
        for i in range(n_x):
            for k in range(slots):
                own = weights[count + i * slots :]
                self.coefficients[i, k] = dot(self.basis.whiteners[0, k], own)

    def step(self, x: Array, u: Array, detail: Any, out: Step) -> None:
        flow, n_x, known = self.flow, len(x), len(x) + len(u)
        copy(x, flow.point)
        copy(u, flow.point[n_x:])
        residual = _push(self, flow.point[:known], detail) if len(self.features) else 0.0
        integration.integrate(flow, detail)
        copy(flow.point[:n_x], out.state)
        if detail == STATE:
            return
        width, slots = len(flow.point), len(self.features)
        for i in range(n_x):
            slopes, by_push = flow.by_start[i], flow.by_start[i][width:]
            add_rows(by_push, self.push_slopes, slopes[:known])
            copy(slopes[:n_x], out.by_state[i])
            copy(slopes[n_x:known], out.by_input[i])
            if detail == EVERYTHING:
                clear(out.by_weights[i])
                copy(slopes[known:width], out.by_weights[i])
                for k in range(n_x):
                    own = out.by_weights[i][width - known + k * slots :][:slots]
                    add_multiple(by_push[k], self.features, own)
        for j in range(len(self.missed)):
            out.unexplained[j] = self.missed[j] * residual

    def output(self, x: Array, detail: Any, out: Step) -> None:
        _measure(self, x, detail)
        for j in range(len(out.y)):
            out.y[j] = self.measure.value[j]
            copy(self.measure.slopes[j], out.y_by_state[j])


@inner
def _push(equations: OdeEquations, point: Array, detail: Any) -> float:
    """Write the GP's term and what `detail` asks of it. In full detail, return the residual."""
    basis = equations.basis
    sparse.visit(basis, 0, point)
    for i in range(len(equations.coefficients)):
        own, kernel = equations.coefficients[i], sparse.kernel_of(basis, 0)
        equations.flow.push[i] = dot(basis.kernel_values[0], own)
        if detail != STATE:
            slopes = equations.push_slopes[i]
            table.gradient(kernel, basis.centres[0], point, own, slopes, basis.work)
    return sparse.features(basis, 0, point, equations.features) if detail == EVERYTHING else 0.0


@inner
def _measure(equations: OdeEquations, x: Array, detail: Any) -> None:
    measure = equations.measure
    if not equations.measures_states:
        integration.visit(measure, x, 0 if detail == STATE else len(x))
        return
    for j in range(len(measure.value)):
        state_scale, y_scale = measure.point_scale[:, j], measure.value_scale[:, j]
        measure.value[j] = scaled(unscaled(x[j], state_scale), y_scale)
        measure.slopes[j, j] = state_scale[1] / y_scale[1]


@in_place
def _measure_each(equations: OdeEquations, states: Array, y: Array, slopes: Array) -> None:
    for k in range(len(states)):
        _measure(equations, states[k], EVERYTHING)
        copy(equations.measure.value, y[k])
        for j in range(y.shape[1]):
            copy(equations.measure.slopes[j], slopes[k, j])


@dataclass(eq=False, repr=False, kw_only=True)
class OdeDynamics(Dynamics):
    """`identify_ode` makes one.

    Attributes:
        output: None if the outputs are the first states.
        unknowns: A record for each parameter that `rates` takes from its point.
        x_scale: Takes the user's states to the model's.
        state_map: Takes [1, regressors] to a guess at the state, which is then made to match the
            newest outputs. `doubt` is the variance of that guess.
        gp: Has one basis, on states and inputs, for all rates. With no slots there is no GP.
        amplitudes: For each state, the prior variance of its features' weights.
    """

    rates: UserFunction
    output: UserFunction | None
    unknowns: Records
    dt: float
    lags: Lags
    u_scale: Array
    y_scale: Array
    x_scale: Array
    state_map: Array
    doubt: Array
    entry: Array
    gp: SparseGP
    amplitudes: Array

    saved_settings = tuple(__annotations__)

    def __post_init__(self) -> None:
        self.n_x = self.x_scale.shape[1]
        of_curves = np.repeat(self.amplitudes, self.gp.slots)
        self.prior_variance = np.append(np.full(len(self.unknowns), SPREAD**2), of_curves)
        self.prior_mean = np.zeros(len(self.prior_variance))

    def _settings(self) -> dict[str, Any]:
        raise TypeError(
            "cannot save a model from identify_ode, or an agent that holds one: it holds your "
            "function, and files hold data, never code. Keep the log, and fit it again"
        )

    def equations(self) -> OdeEquations:
        n_x, slots = self.n_x, self.gp.slots
        point_scale = np.hstack([self.x_scale, self.u_scale, np.zeros((2, len(self.unknowns)))])
        rate_scale = np.array([np.zeros(n_x), self.x_scale[1] / self.dt])
        rates = integration.sampled(self.rates.calls(), n_x, point_scale, rate_scale)
        measure = (self.output or self.rates).calls()
        return OdeEquations(
            integration.flow_of(rates, self.n_u),
            integration.sampled(measure, n_x, self.x_scale, self.y_scale),
            int(self.output is None),
            self.unknowns,
            self.gp.basis(),
            np.linalg.pinv(self.entry) ** 2 @ self.amplitudes,
            *zeros((n_x, slots), (n_x, n_x + self.n_u), slots),
        )

    @cached_property
    def _own_equations(self) -> OdeEquations:
        return self.equations()

    def simulator(self, weights: Array) -> Simulator:
        return Simulator(self, weights, self.u_scale, self.y_scale)

    def measured(self, states: Array) -> tuple[Array, Array]:
        """The outputs in each state, and their derivatives by it."""
        y, slopes = zeros((len(states), self.n_y), (len(states), self.n_y, self.n_x))
        _measure_each(self._own_equations, states, y, slopes)
        return y, slopes

    def states(self, y: Array, u: Array) -> Array:
        regressors = [np.ones((len(y), 1)), y.reshape(len(y), -1), u.reshape(len(u), -1)]
        states = np.hstack(regressors) @ self.state_map
        for _ in range(_MATCHING_STEPS if self.output else 1):
            shown, slopes = self.measured(states)
            step = np.einsum("kij,kj->ki", np.linalg.pinv(slopes), y[:, 0] - shown)
            states += step.clip(-_LONGEST_MATCH, _LONGEST_MATCH) if self.output else step
        return states

    def state_variance(self, y_variance: Array) -> Array:
        return self.doubt + self.entry**2 @ y_variance

    def hyperparameters(self, y_names: Any, u_names: Any) -> dict[str, Any]:
        """The GP's prior deviation in each rate, which all outputs share."""
        deviations = np.sqrt(self.amplitudes) * self.x_scale[1] / self.dt
        return {name: {"rates_std": deviations.tolist()} for name in y_names if self.gp.slots}

    def with_learnt_prior(self, weights: Array, cov: Array) -> Self:
        if not self.gp.slots:
            return self
        first, shape = len(self.unknowns), (self.n_x, self.gp.slots)
        means, variances = weights[first:].reshape(shape), cov.diagonal()[first:].reshape(shape)
        determined = np.sum(1 - variances / self.amplitudes[:, None], axis=1)
        wanted = np.sum(means**2, axis=1) / np.maximum(determined, np.finfo(float).eps)
        least, most = self.amplitudes / _AMPLITUDE_STEP, self.amplitudes * _AMPLITUDE_STEP
        return replace(self, amplitudes=np.clip(wanted, least, most))
