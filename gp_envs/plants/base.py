"""A plant: one equation, which serves the environment, its vector form and the oracle."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from gp_envs.checks import Array
from gp_envs.plants.linear import TransferModel
from gp_envs.spec import LoopSpec

_TRANSFER_LOOKAHEAD = 60  # samples: past the dead time and most of the lag of a well-sampled loop


class Simulator(Protocol):
    """Dynamics with a hidden state for each lane. Its methods write the outputs into `state`."""

    def restart(self, lane: int, state: Array, rng: np.random.Generator) -> None: ...

    def advance(self, lane: int, state: Array, u: Array) -> bool:
        """Move one sample on. True if the episode cannot go further."""

    def close(self) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Plant:
    """Dynamics, and the task that goes with them unless the user sets another.

    Attributes:
        advance: `advance(x, u, p)` moves the states `x` one sample on, in place, under inputs `u`
            and parameters `p`. Each has a row a lane. A state starts with the outputs.
        simulator: Makes a `Simulator` for each environment, which moves before `advance` does.
        start: The first state.
        restart: `restart(x, rng)` sets one lane's first state instead, if that is random.
        first_outputs: `first_outputs(x, p)` corrects one lane's first outputs for its parameters.
        rest_input: The input before the first step; zero, clipped to the range, if None.
        parameters: Names of the columns of `p`, each with its nominal value or signal.
            Those that the spec has among its `d_names` are measured.
        load: The signal that is added to the input.
        noise_std: The deviation of the noise, if the spec is not to show it.
        resolution: The step to which each measurement is rounded; 0 for none.
        model: The transfer functions behind `advance`, if any, for baselines that know the plant.
        process_noise: Whether `spec.noise_std` enters the state, or only the measurement.
        lookahead: The horizon that exact-model control needs: 1 if inversion is enough, and 0 if
            the state is hidden, so that there is no oracle.
    """

    spec: LoopSpec
    advance: Callable[[Array, Array, Array], None]
    simulator: Callable[[], Simulator] | None = None
    start: Any
    reference: Any
    restart: Callable[[Array, np.random.Generator], None] | None = None
    first_outputs: Callable[[Array, Array], None] | None = None
    rest_input: Any = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    load: Any = 0.0
    noise_std: Any = None
    resolution: Any = 0.0
    model: TransferModel | None = None
    process_noise: bool = False
    lookahead: int = 1


def transfer_plant(
    model: TransferModel,
    spec: LoopSpec,
    *,
    disturbances: Mapping[str, Any] | None = None,
    **fields: Any,
) -> Plant:
    """A plant that starts at rest. `disturbances` feed the model's columns after the inputs."""
    advance, start = model.equation(spec.dt)
    return Plant(
        spec=spec,
        advance=advance,
        start=start,
        rest_input=model.u_rest[: spec.n_u],
        parameters={"gain": 1.0, **(disturbances or {})},
        model=model,
        lookahead=_TRANSFER_LOOKAHEAD,
        **fields,
    )
