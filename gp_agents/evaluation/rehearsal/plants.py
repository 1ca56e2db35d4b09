"""Plants that a model leaves possible: with wrong gain and dead time, its rivals, and draws.

All are at rest at the model's operating point, and differ in how they answer a move from there.

A draw from the weights' covariance holds only to first order, so, as in `describing`, it is shrunk
and its effect stretched back. The model and a nudged copy run side by side, and the plant's output
is the first's plus their stretched difference. Each follows that output as an observer would, so
that the two stay close even if the model integrates or is unstable.
"""

from collections import deque
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from gp_agents.baselines.coprime import observer_gain
from gp_agents.dynamics.simulation import Simulator
from gp_agents.identification.describing.operating import (
    SHRINK,
    Fitted,
    Rest,
    rest_near,
    weight_moves,
)
from gp_agents.identification.model import Model
from gp_agents.scale import scaled, unscaled
from gp_envs.checks import Array


@dataclass(frozen=True, eq=False)
class Case:
    """One plant to meet.

    Attributes:
        gain: Multiplies each move of an input from the operating point.
        delay: Samples added to each input's dead time, which stops at zero.
        move: Added to the member's weights.
    """

    name: str
    member: Fitted
    gain: float = 1.0
    delay: Array | float = 0.0
    move: Array = field(default_factory=lambda: np.zeros(0))


def cases(model: Model, gain_error: float, delay_error: Array, draws: int, seed: int) -> list[Case]:
    """The model itself comes first."""
    found = [Case("the model", model)]
    gains = {"more gain": 1 + gain_error, "less gain": 1 / (1 + gain_error)}
    delays = {"more delay": delay_error, "less delay": -delay_error}
    for (size, gain), (timing, delay) in product(
        gains.items() if gain_error else [("", 1.0)],
        delays.items() if delay_error.any() else [("", delay_error)],
    ):
        if name := ", ".join(filter(None, (size, timing))):
            found.append(Case(name, model, gain, delay))
    found += [Case(f"rival {number}", rival) for number, rival in enumerate(model.rivals, 1)]
    moves = [(member, row) for member, rows in weight_moves(model, draws, seed) for row in rows]
    return found + [Case(f"draw {k}", member, move=row) for k, (member, row) in enumerate(moves, 1)]


class _Copy:
    """A member with given weights, as changes from its own rest near the operating point."""

    def __init__(self, model: Model, member: Fitted, weights: Array, near: Rest) -> None:
        self._simulator = Simulator(member.dynamics, weights, model.u_scale, model.y_scale)
        self.rest = rest_near(self._simulator, near.point, False)
        self.x = self.rest.x.copy()

    def step(self, move: Array) -> Array:
        simulator, rest = self._simulator, self.rest
        return simulator.outputs(self.x, simulator.no_load, (rest.u + move)[None], 1)[0] - rest.y


class StandIn:
    """A case as a running plant, in physical units. Measured disturbances are its last inputs."""

    def __init__(self, model: Model, case: Case, rest: Rest) -> None:
        self._model, self._rest, member = model, rest, case.member
        self._copies = [_Copy(model, member, member.weights, rest)]
        own = self._copies[0].rest
        if case.move.size:
            self._copies.append(_Copy(model, member, member.weights + SHRINK * case.move, rest))
            self._observer = observer_gain(own.a, own.b, own.c)
        commanded = np.arange(model.n_u) < model.planned
        self._gains = np.where(commanded, case.gain, 1.0)
        delays = np.maximum(own.delays + commanded * case.delay, 0)
        self._shares, whole = np.modf(delays)
        self._waits = whole.astype(int).tolist()
        length = max(self._waits) + 2
        self._moves = deque([np.zeros(model.n_u)] * length, length)  # newest first

    @property
    def rests(self) -> bool:
        """Whether the case has a steady state near the operating point, as it needs to."""
        return all(copy.rest.steady for copy in self._copies)

    def step(self, u: Array) -> Array:
        """The outputs a sample after `u` is applied, free of noise."""
        self._moves.appendleft(self._gains * (scaled(u, self._model.u_scale) - self._rest.u))
        newer, older = np.array(
            [(self._moves[k][i], self._moves[k + 1][i]) for i, k in enumerate(self._waits)]
        ).T
        outputs = [copy.step(newer + self._shares * (older - newer)) for copy in self._copies]
        change = outputs[0] + (outputs[-1] - outputs[0]) / SHRINK
        if len(self._copies) > 1:
            for copy, own in zip(self._copies, outputs, strict=True):
                copy.x += self._observer @ (change - own)
        return unscaled(self._rest.y + change, self._model.y_scale)
