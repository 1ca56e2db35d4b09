"""The one tracking environment."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from gp_envs.checks import Array, copy_into
from gp_envs.lanes import CLOCK, RUNNING, STATUS, TERMINATED, TRUNCATED, Lanes
from gp_envs.plants import BUILT_IN
from gp_envs.plants.base import Plant
from gp_envs.plants.batch import batch_plant
from gp_envs.spec import LoopSpec
from gp_envs.task import Task
from gp_envs.wrappers import check_wrappers

if TYPE_CHECKING:
    from gp_envs.rendering import Renderer

_ONLY_LANE = np.array([0])


def as_task(plant: Task | Plant | str, options: dict[str, Any]) -> Task:
    if "process" in options:
        if not isinstance(plant, str) or BUILT_IN.get(plant) is not batch_plant:
            raise ValueError("only GPBatch-v0 has the option process")
        options = dict(options)
        plant = batch_plant(options.pop("process"))
    if isinstance(plant, Task):
        return replace(plant, **options) if options else plant
    return Task(BUILT_IN[plant]() if isinstance(plant, str) else plant, **options)


class TrackingEnv(gym.Env[Array, Array]):
    """Make a plant's output follow a reference. `options` are the fields of `Task`.

    Observation: as `LoopSpec` describes, in physical units.
    Action: the input, clipped to `u_range`; `info["applied_action"]` is the clipped value.
    Reward: -(y[k+1] - r[k+1])^2 - q u[k]^2, summed over channels, with y as measured.
    Episode end: truncated after the last reference; terminated only if the output diverges.
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(
        self, plant: Task | Plant | str, *, render_mode: str | None = None, **options: Any
    ) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise ValueError(f"render_mode must be 'human' or 'rgb_array', got {render_mode!r}")
        self.task = as_task(plant, options)
        self.loop_spec: LoopSpec = self.task.spec
        self.action_space = self.loop_spec.action_space
        self.observation_space = self.loop_spec.observation_space
        self.render_mode = render_mode
        self.lanes = Lanes(self.task, 1)
        self._renderer: Renderer | None = None
        if render_mode:
            from gp_envs import rendering  # Matplotlib loads only for those who draw

            self._renderer = rendering.Renderer(self.loop_spec, self.task.steps)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.lanes.reset(_ONLY_LANE, [self.np_random], reseeded=True)
        if self._renderer:
            self._record()
        return self.lanes.obs[0].copy(), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        lanes = self.lanes
        if lanes.counters.item(STATUS) != RUNNING:
            raise gym.error.ResetNeeded("no episode is running: call reset() before step()")
        applied = lanes.action[0]
        copy_into(applied, "action", action)
        lanes.step()
        if self._renderer:
            self._record()
        status = lanes.counters.item(STATUS)
        info = {"applied_action": applied.copy()}
        return (
            lanes.obs[0].copy(),
            lanes.reward.item(),
            status == TERMINATED,
            status == TRUNCATED,
            info,
        )

    @property
    def diverged(self) -> bool:
        """Whether the episode has ended because an output diverged."""
        return self.lanes.counters.item(STATUS) == TERMINATED

    @property
    def true_outputs(self) -> Array:
        """The outputs without the sensor's noise and rounding: for scoring, never for an agent."""
        return self.lanes.true_outputs[0]

    def _record(self) -> None:
        assert self._renderer is not None
        lanes = self.lanes
        self._renderer.record(lanes.counters.item(CLOCK), lanes.obs[0], lanes.action[0])
        if self.render_mode == "human":
            self._renderer.show(1 / self.metadata["render_fps"])

    def render(self) -> Any:
        if self._renderer and self.render_mode == "rgb_array":
            return self._renderer.picture()
        return None

    def close(self) -> None:
        self.lanes.close()
        if self._renderer:
            self._renderer.close()


def spec_of(source: Any) -> LoopSpec:
    """The `LoopSpec` of an environment, or the spec itself. Wrappers must leave it true."""
    spec = getattr(getattr(source, "unwrapped", source), "loop_spec", source)
    if not isinstance(spec, LoopSpec):
        raise TypeError(
            f"expected a LoopSpec or a gp_envs environment, got {type(source).__name__}; "
            "gp_envs.from_gymnasium wraps other environments"
        )
    check_wrappers(source, spec)
    return spec
