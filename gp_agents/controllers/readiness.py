"""Whether the bank knows the plant well enough to be left in charge of it."""

from functools import cached_property

import numpy as np

from gp_agents.derived import Derives
from gp_agents.estimation.bank import outlook
from gp_agents.estimation.bank.estimator import ResponseBank
from gp_envs.checks import Array
from gp_envs.spec import LoopSpec

# Of a step's effect, over its square: a model is ready when it knows the effect to a quarter, and
# stays so until it is unsure even of the sign.
READY, UNREADY = 0.25**2, 1.0
_TIMES = np.array([0, 1, 2, 4, 7, 11, 16, 24, 36, 52, 68])  # samples after the step


class BankDoubt(Derives):
    def __init__(self, spec: LoopSpec) -> None:
        self._spec = spec

    @cached_property
    def _rooms(self) -> dict[int, outlook.Room]:
        return {}

    def of(self, bank: ResponseBank, outputs: Array) -> float:
        """The variance of a step's effect over its square, for the input that is least known.

        Its effect on each output counts by the weight in `outputs`.
        """
        if bank.delay not in self._rooms:
            held = np.zeros(1, np.int64), _TIMES, np.ones(len(_TIMES))
            self._rooms[bank.delay] = outlook.room_for(self._spec, bank.delay, *held)
        room = self._rooms[bank.delay]
        room.weights[:] = outputs[:, None]
        bank.forecast(room, bank.last_input[None], len(_TIMES), False)
        known, doubted = room.effects.T
        return float(np.max(doubted / (known + 1e-300)))
