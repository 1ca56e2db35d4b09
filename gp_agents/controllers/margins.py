"""The limits that a plan over fitted models must keep: tightened by each forecast's deviation.

A forecast's variance costs many times what its mean does. So it is followed only as far ahead as an
allowance of work reaches, and held from there. A later plan sees to what then comes near.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gp_agents.controllers import band
from gp_agents.controllers.goal import CLEARANCE, Goal
from gp_agents.estimation.loop_filter import LoopFilter
from gp_envs.checks import Array

_ALLOWANCE = 300  # as `Planner` counts work, in a loop with one input
_LEAST_SAMPLES = 3  # whatever they cost
# One sample's work: this much, and one more for so many products of a state and a covariance.
_WORK, _PRODUCTS = 3, 6000


class Margins:
    """For a goal that has limits. The members' outputs lie side by side.

    Args:
        checked: The samples at which the limits hold.
    """

    def __init__(self, goal: Goal, checked: Any, members: Sequence[LoopFilter]) -> None:
        assert goal.limits is not None
        self._goal, self._checked, self._members = goal, checked, members
        self._limits = np.tile(goal.limits, len(members))
        work = sum(_WORK + len(m.state) * m.model_cov.size / _PRODUCTS for m in members)
        affordable = int(_ALLOWANCE / work) - members[0].delay if goal.spec.n_u == 1 else np.inf
        steps = int(min(max(affordable, _LEAST_SAMPLES), checked[-1] + 1))
        self._steps = steps if goal.steered else 1

    def variance(self, inputs: Array) -> Array:
        """At each checked sample, under these inputs."""
        steps = self._steps
        variances = np.hstack([member.spread(inputs[:steps], steps) for member in self._members])
        return variances[np.minimum(self._checked, steps - 1)]

    def limits(self, variance: Array) -> Array:
        if self._goal.steered:
            return self._goal.within(self._limits, variance)
        y = np.concatenate([member.y for member in self._members])
        return band.funnel(
            self._goal.within(self._limits, variance[0], CLEARANCE), y, self._checked
        )
