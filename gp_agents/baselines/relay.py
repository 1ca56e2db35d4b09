"""What an engineer would switch on: a relay auto-tuner, and the PID that it tunes."""

from typing import Any

import numpy as np

from gp_agents.baselines.amigo import FirstOrder, fit_first_order, tuned_gains
from gp_agents.baselines.filtered_pid import FilteredPID
from gp_agents.baselines.relay_experiment import RelayExperiment
from gp_agents.controllers.agent import Agent
from gp_agents.controllers.status import UNSURE
from gp_agents.threads import one_thread
from gp_envs.checks import Array

_LEAST_GAIN = 1e-3  # in half-ranges: below it the output did not answer, so the test is repeated


class RelayTuner(FilteredPID):
    """Runs a relay experiment, fits a gain, a lag and a dead time, and tunes by the AMIGO rules.

    It needs only the spec. It ignores the set-point until it has tuned, and then keeps its gains.
    """

    saved_state = ("experiment", "model")

    def __init__(self, env: Any, *, seed: int | None = None) -> None:
        super().__init__(env, seed=seed)
        self._experiment = RelayExperiment()
        self._model = np.zeros(len(FirstOrder._fields))
        self._signs = UNSURE
        self._compile()

    @property
    def model(self) -> FirstOrder | None:
        """In samples and half-ranges; None until the experiment has ended."""
        return FirstOrder(*self._model.tolist()) if self._experiment.done else None

    def reset(self, applied: Any = None) -> None:
        """An unfinished experiment starts again."""
        super().reset(applied)
        if not self._experiment.done:
            self._experiment = RelayExperiment()

    @property
    def _experimenting(self) -> bool:
        return super()._experimenting or not self._experiment.done

    def _own_signs(self) -> int:
        return 0 if self._experiment.done else UNSURE

    def _decide(self) -> Array:
        if self._experiment.done:
            return super()._decide()
        return np.array([self._experiment.next_input(self._shown_input())])

    def _digest(self) -> None:
        if self._experiment.done:
            super()._digest()
            return
        Agent._digest(self)  # the PID is not running yet
        if self.learning and not self._handover.undisturbed:
            y = self._output()
            next_y = self.signals.measured.item(self.spec.tracked[0])
            self._experiment.record(self.signals.applied.item(), y, next_y)
            if self._experiment.done:
                self._tune()

    @one_thread
    def _tune(self) -> None:
        experiment = self._experiment
        model = fit_first_order(experiment.u, experiment.y)
        if not abs(model.gain) > _LEAST_GAIN:
            self._experiment = RelayExperiment()
            return
        self._model[:] = model
        self._gains[:] = tuned_gains(model, experiment.noise)
        # Over a cycle the output stays about level, so the mean input nearly holds it.
        self._take_over(experiment.y.item(-1), float(experiment.u.mean()))

    def _rehearse(self) -> None:
        step = np.repeat([0.0, 1.0], 5)
        fit_first_order(step, np.cumsum(step))
