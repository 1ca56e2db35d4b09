"""Sequential quadratic programming over a plan of inputs, for `GPMPC` and the oracle."""

from collections.abc import Callable
from typing import NamedTuple

import daqp
import numpy as np

from gp_envs.checks import Array, whole
from gp_envs.spec import LoopSpec

MAX_MOVES = 400  # horizon times inputs
_VIOLATION = 1e3  # price of a half-range of violation; high enough to keep limits that can be kept
_TOLERANCE = 1e-6

# Takes a plan (horizon, inputs), a number of steps, over the rest of which the last input is held,
# and whether derivatives are wanted. Gives outputs (steps, outputs) and those by the flat plan.
Forecast = Callable[[Array, int, bool], tuple[Array, Array]]


class Plan(NamedTuple):
    inputs: Array
    outputs: Array
    feasible: bool


class Planner:
    """Minimises the weighted squared tracking error plus penalties on the input and its moves.

    All is in the spec's scale. Input and rate limits are hard. Output limits are soft, so that
    where they cannot be kept the plan is the one that violates them least.

    Args:
        tail: Steps after the horizon that also count, with the last input held. They stop a plan
            from leaving a non-minimum-phase plant in a state that it cannot sustain.
        weights: Of each tracked output's squared error.
        q: Of each input's squared distance from zero.
        rate: The largest change of each input in a sample.
    """

    def __init__(
        self,
        spec: LoopSpec,
        horizon: int,
        *,
        tail: int,
        weights: Array,
        q: Array,
        rate: Array,
        move_weight: float,
    ) -> None:
        self.horizon = whole("horizon", horizon, 1, MAX_MOVES // spec.n_u)
        self.steps = horizon + tail
        self._tracked, self._roots, self._rate = list(spec.tracked), np.sqrt(weights), rate
        size = horizon * spec.n_u
        self._moves = np.eye(size) - np.eye(size, k=-spec.n_u)
        self._q, self._move_weight = np.tile(q, horizon), move_weight
        self._zero = np.tile(-spec.u_scale[0] / spec.u_scale[1], horizon)
        self._penalty = move_weight * self._moves.T @ self._moves + np.diag(self._q + 1e-10)

    def reachable(self, inputs: Array, last: Array) -> Array:
        """The nearest plan, move by move, within the input and rate limits."""
        if np.isinf(self._rate).all():
            return np.clip(inputs, -1, 1)
        rows = []
        for row in inputs:
            last = np.clip(np.clip(row, last - self._rate, last + self._rate), -1, 1)
            rows.append(last)
        return np.array(rows)

    def solve(
        self, forecast: Forecast, starts: list[Array], last: Array, reference: Array,
        limits: Array | None, iterations: int,
    ) -> Plan:  # fmt: skip
        """Improve the best of the `starts`. `limits` is (low and high, horizon, outputs)."""

        def assess(inputs: Array) -> tuple[float, Array, Array]:
            outputs, _ = forecast(inputs, self.steps, False)
            errors, moves = self._residuals(inputs, outputs, last, reference)
            cost = errors @ errors + self._move_weight * moves @ moves
            cost += self._q @ (inputs.ravel() - self._zero) ** 2
            if limits is not None:
                excess = _excess(outputs, limits)
                cost += _VIOLATION * (excess.sum() + excess @ excess)
            return (float(cost) if cost < np.inf else np.inf), inputs, outputs

        with np.errstate(all="ignore"):
            tried = [assess(self.reachable(start, last)) for start in starts]
            cost, inputs, outputs = min(tried, key=lambda trial: trial[0])
            for _ in range(iterations):
                slopes = forecast(inputs, self.steps, True)[1]
                step = self._step(inputs, outputs, slopes, last, reference, limits)
                if step is None:
                    break
                for fraction in (1.0, 0.4, 0.1, 0.02):
                    if (trial := assess(inputs + fraction * step))[0] < cost:
                        break
                else:
                    break
                before, (cost, inputs, outputs) = cost, trial
                if before - cost < 1e-3 * cost + 1e-12:
                    break
            kept = limits is None or _excess(outputs, limits).max() < 100 * _TOLERANCE
        return Plan(
            self.reachable(inputs, last), outputs[: self.horizon], bool(kept and cost < np.inf)
        )

    def _residuals(
        self, inputs: Array, outputs: Array, last: Array, reference: Array
    ) -> tuple[Array, Array]:
        moves = inputs.copy()
        moves[0] -= last
        moves[1:] -= inputs[:-1]
        return ((outputs[:, self._tracked] - reference) * self._roots).ravel(), moves.ravel()

    def _step(
        self, inputs: Array, outputs: Array, slopes: Array, last: Array, reference: Array,
        limits: Array | None,
    ) -> Array | None:  # fmt: skip
        """The Gauss-Newton step, or None if the solver fails."""
        size, flat = inputs.size, inputs.ravel()
        errors, moves = self._residuals(inputs, outputs, last, reference)
        gains = (slopes[:, self._tracked] * self._roots[:, None]).reshape(-1, size)
        hessian = gains.T @ gains + self._penalty
        gradient = errors @ gains + self._move_weight * moves @ self._moves
        gradient += self._q * (flat - self._zero)
        if not (np.isfinite(hessian).all() and np.isfinite(gradient).all()):
            return None
        slacks = 0 if limits is None else self.horizon
        rows, lower, upper = [np.zeros((0, size + slacks))], [-1 - flat], [1 - flat]
        if limits is not None:  # a slack a step, after the inputs
            tracking, hessian = hessian, _VIOLATION * np.eye(size + slacks)
            hessian[:size, :size] = tracking
            gradient = np.append(gradient, np.full(slacks, _VIOLATION / 2))
            lower.append(np.zeros(slacks))
            upper.append(np.full(slacks, np.inf))
            side, step, output = np.nonzero(np.isfinite(limits))
            sign = 2.0 * side - 1
            rows.append(np.hstack([sign[:, None] * slopes[step, output], -np.eye(slacks)[step]]))
            lower.append(np.full(len(sign), -np.inf))
            upper.append(sign * (limits[side, step, output] - outputs[step, output]))
        if np.isfinite(self._rate).any():
            rate = np.tile(self._rate, self.horizon)
            rows.append(np.hstack([self._moves, np.zeros((size, slacks))]))
            lower.append(-rate - moves)
            upper.append(rate - moves)
        bounds = np.clip([np.concatenate(upper), np.concatenate(lower)], -1e30, 1e30)
        solution, _, flag, _ = daqp.solve(hessian, gradient, np.vstack(rows), *bounds)
        return np.asarray(solution)[:size].reshape(inputs.shape) if flag > 0 else None


def _excess(outputs: Array, limits: Array) -> Array:
    """The largest violation at each step."""
    outputs = outputs[: limits.shape[1]]
    return np.maximum(np.maximum(limits[0] - outputs, outputs - limits[1]).max(axis=1), 0.0)


def shifted(inputs: Array) -> Array:
    """A plan one sample later: the warm start."""
    return np.concatenate([inputs[1:], inputs[-1:]])


def previewed(spec: LoopSpec, now: Array, delay: int, horizon: int) -> Array:
    """The references that a plan can affect. Past the preview, the last is held."""
    references = now[spec.past_size :].reshape(spec.preview, -1)
    return references[np.minimum(np.arange(delay, delay + horizon), spec.preview - 1)]
