"""Gymnasium plants with reference-tracking rewards. Importing this package registers them."""

import gymnasium

from gp_envs.custom import from_control, from_function, from_gymnasium, from_ode
from gp_envs.env import TrackingEnv
from gp_envs.observations import ObservationBuilder
from gp_envs.plants import BUILT_IN, CORE, LOOPS
from gp_envs.plants.base import Plant
from gp_envs.plants.batch import BATCH_PROCESSES
from gp_envs.plants.family import random_plant
from gp_envs.plants.loop_family import random_loop
from gp_envs.references import Ramp, RandomSteps, Reference, Sequence, Sine, Square, Steps
from gp_envs.spec import LoopSpec
from gp_envs.task import Task
from gp_envs.vector import TrackingVectorEnv

ENV_IDS = tuple(BUILT_IN)
CORE_IDS = tuple(CORE)
LOOP_IDS = tuple(LOOPS)

for _id in ENV_IDS:
    gymnasium.register(
        _id,
        entry_point="gp_envs.env:TrackingEnv",
        vector_entry_point="gp_envs.vector:TrackingVectorEnv",
        kwargs={"plant": _id},
        # The passive checker breaks for good if the first step is refused; the tests run it.
        disable_env_checker=True,
    )

__all__ = [
    "BATCH_PROCESSES",
    "CORE_IDS",
    "ENV_IDS",
    "LOOP_IDS",
    "LoopSpec",
    "ObservationBuilder",
    "Plant",
    "Ramp",
    "RandomSteps",
    "Reference",
    "Sequence",
    "Sine",
    "Square",
    "Steps",
    "Task",
    "TrackingEnv",
    "TrackingVectorEnv",
    "from_control",
    "from_function",
    "from_gymnasium",
    "from_ode",
    "random_loop",
    "random_plant",
]
