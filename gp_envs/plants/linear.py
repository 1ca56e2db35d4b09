"""Linear dynamics behind a valve that may be curved, as the state equation of a plant."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import expm1

import numpy as np
from scipy.linalg import block_diag

from gp_envs.checks import Array
from gp_envs.jit import compiled, inner
from gp_envs.plants.transfer import Sampled, Transfer


@inner
def flow(opening: float, bend: float) -> float:
    """An equal-percentage valve: zero at zero, with the slope exp(bend * opening)."""
    return expm1(bend * opening) / bend if bend else opening


@compiled
def _advance(
    a: Array, b: Array, u_rest: Array, y_rest: Array, bend: float, x: Array, u: Array, p: Array
) -> None:
    n_y = len(y_rest)
    n_u = u.shape[1]
    inputs = np.empty(b.shape[1])
    moved = np.empty(len(a))
    for lane in range(len(x)):
        for j in range(n_u):
            inputs[j] = p[lane, 0] * flow(u[lane, j] - u_rest[j], bend)
        for j in range(n_u, len(inputs)):
            inputs[j] = p[lane, 1 + j - n_u] - u_rest[j]
        for i in range(len(a)):
            total = y_rest[i] if i < n_y else 0.0
            for j in range(a.shape[1]):
                total += a[i, j] * x[lane, n_y + j]
            for j in range(len(inputs)):
                total += b[i, j] * inputs[j]
            moved[i] = total
        for i in range(len(a)):
            x[lane, i] = moved[i]


def _with_delay_line(path: Sampled) -> tuple[Array, Array, Array]:
    """The matrices a, b and c of a path whose state ends with u[k-1] to u[k-delay-1]."""
    order = len(path.a)
    size = order + path.delay + 1
    # Columns: the path's own state, then u[k], then the older inputs.
    step = np.zeros((size, size + 1))
    step[:order, :order] = path.a
    step[:order, -2] = path.b
    step[:order, -1] = path.b_older
    step[order:, order:-1] = np.eye(path.delay + 1)
    return np.delete(step, order, axis=1), step[:, order], np.pad(path.c, (0, size - order))


@dataclass(frozen=True)
class TransferModel:
    """y = y_rest + paths * (gain * flow(u - u_rest, bend)), where `gain` is the first parameter.

    Attributes:
        paths: A row an output. A column an input, then one for each parameter after `gain`:
            those are disturbances, which pass no valve.
        u_rest: The inputs and disturbances under which the outputs rest at `y_rest`.
        bend: The valve's curvature, per unit of input.
    """

    paths: tuple[tuple[Transfer, ...], ...]
    u_rest: tuple[float, ...]
    y_rest: tuple[float, ...]
    bend: float = 0.0

    def equation(self, dt: float) -> tuple[Callable[[Array, Array, Array], None], Array]:
        """A plant's `advance`, and its state at rest."""
        outputs = np.eye(len(self.y_rest))
        inputs = np.eye(len(self.u_rest))
        blocks, pushes, readouts = [], [], []
        for i, row in enumerate(self.paths):
            for j, transfer in enumerate(row):
                block, push, readout = _with_delay_line(transfer.sampled(dt))
                blocks.append(block)
                pushes.append(np.outer(push, inputs[j]))
                readouts.append(np.outer(outputs[i], readout))
        a = block_diag(*blocks)
        b = np.vstack(pushes)
        c = np.hstack(readouts)
        advance = partial(
            _advance,
            np.vstack([c @ a, a]),  # a plant's state starts with its outputs
            np.vstack([c @ b, b]),
            np.array(self.u_rest, dtype=np.float64),
            np.array(self.y_rest, dtype=np.float64),
            float(self.bend),
        )
        return advance, np.append(self.y_rest, np.zeros(len(a)))
