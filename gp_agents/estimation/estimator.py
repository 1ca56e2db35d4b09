"""What the controller's loop asks of a belief."""

import numpy as np

from gp_agents.estimation.screening import UNMODELLED
from gp_agents.estimation.signals import Signals
from gp_agents.storage import Storable
from gp_envs.checks import Array

NO_DOUBT = np.zeros((0, 0, 0, 0))  # that of a forecast which a planner is to take as certain


class Estimator(Storable):
    """A belief about the plant, in the spec's scale. This one expects no change."""

    def restart(self, signals: Signals) -> None:
        """Take up the plant at `signals.now`, which follows no transition that was observed."""

    def foresee(self, disturbances: Array) -> None:
        """Take the measured ones for its forecasts: rows from the present on, the last held."""

    def predict(self, signals: Signals) -> None:
        """Step on under `signals.applied`, and write `signals.expected`."""
        expect_no_change(signals)

    def correct(self, signals: Signals, learn: bool) -> None:
        """Take in `signals.measured`. Unless `learn` is true, the model stays as it is."""


def expect_no_change(signals: Signals) -> None:
    signals.expected["mean"] = signals.now[: len(signals.expected)]
    signals.expected["variance"] = UNMODELLED
