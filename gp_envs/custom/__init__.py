"""Environments from a user's own equations, python-control system or Gymnasium environment.

Every function takes the loop's `LoopSpec`, or the ranges for one, and the options of `Task`.
Without `reference=`, the task is `default_reference`.
"""

from gp_envs.custom.equations import from_function, from_ode
from gp_envs.custom.foreign import from_gymnasium
from gp_envs.custom.systems import from_control
from gp_envs.references import default_reference

__all__ = ["default_reference", "from_control", "from_function", "from_gymnasium", "from_ode"]
