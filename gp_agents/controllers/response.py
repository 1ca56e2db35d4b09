"""How a predictive law comes by a set response time.

At every sample, the law is given a path to follow in place of the set-point r:

    path[k + 1] = pole * path[k] + (1 - pole) * r[k + 1],    pole = exp(-1 / response time)

The path begins at the output that is forecast for the end of the dead time. So it is the loop that
has this time constant, and the error that a load leaves dies away at the same pace. A slow path
would still be followed with sharp moves, so moves cost as much as makes them take a set share of
the response time. Under a weight w they take about the time t at which w = (t * step response)^2.
"""

from typing import Any

import numpy as np

from gp_agents.controllers.goal import MOVE_WEIGHT, Goal
from gp_agents.controllers.paths import add_effects, lay_paths
from gp_agents.controllers.planner import Plan, Planner
from gp_agents.controllers.timing import Timing
from gp_envs.checks import Array

_MOVE_SHARE = 0.15  # of the response time: slower moves would lengthen it noticeably
_HORIZON_SHARE = 0.25  # the most of a plan that they may take, or its end would sway its start
_LAG_SHARE = 0.6  # of the moves' time, by which they delay a response: the path makes up for it


def _pole(time: Any) -> Any:
    """Zero for a time of zero."""
    return np.exp(-1 / np.maximum(time, np.finfo(float).eps))


class Response:
    """Steers a planner for a goal that has response times."""

    def __init__(self, goal: Goal, timing: Timing, planner: Planner, models: int = 1) -> None:
        self._planner, self._times = planner, timing.samples["time"].copy()
        # The quickest output sets the pace of the moves. One with no response time leaves it alone.
        quickest = goal.response_times.min()
        longest = _HORIZON_SHARE * (timing.starts[-1] + 1)
        self._move_time = float(min(_MOVE_SHARE * quickest, longest))
        self._poles = np.tile(_pole(goal.response_times - _LAG_SHARE * self._move_time), models)
        self._calm = self._move_time**2 * goal.move_weight / MOVE_WEIGHT
        # A slow path pulls weakly, so the pull of `q` must weaken too, or its offset would grow.
        planner.weigh_efforts(goal.q * (1 - _pole(quickest)) / (1 - _pole(self._move_time)))

    def impose(self, plan: Plan, before: Array, last: Array, reference: Array) -> None:
        """Aim and weigh, given a plan with its slopes and the outputs one sample `before` it."""
        planner, times, columns = self._planner, self._times, self._planner.tracked
        y, slopes = plan.outputs.take(columns, axis=1), plan.slopes.take(columns, axis=1)
        steps = slopes.reshape(*y.shape, -1, len(last)).sum(axis=2)
        path, effects = np.zeros((times[-1] + 1, len(columns))), np.zeros(len(last))
        lay_paths(times, y, steps, before[columns], self._poles, reference, path)
        planner.aim(last, path)
        add_effects(times, steps, planner.weights, self._move_time, effects)
        if self._move_time:
            planner.weigh_moves(self._calm * effects)
