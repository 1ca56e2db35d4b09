"""What a reinforcement-learning policy sees of an observation."""

from functools import cache
from typing import Any

import numpy as np

from gp_envs.checks import Array
from gp_envs.spec import LoopSpec

CLIP = 10.0  # normalised features are kept within this many deviations


def _samples_ahead(preview: int) -> Any:
    return np.unique(np.geomspace(1, preview, 8).round().astype(int)) - 1


@cache
def _previewed(spec: LoopSpec) -> tuple[Any, Any]:
    """Columns of some coming references, ever further apart, and of their outputs."""
    ahead = _samples_ahead(spec.preview)
    columns = spec.past_size + spec.n_tracked * ahead[:, None] + np.arange(spec.n_tracked)
    return columns.ravel(), np.tile(spec.tracked, len(ahead)).astype(int)


@cache
def _measured(spec: LoopSpec) -> Any:
    """Likewise for the disturbances."""
    ahead = _samples_ahead(spec.d_preview)
    return (spec.d_start + spec.n_d * ahead[:, None] + np.arange(spec.n_d)).ravel()


def features(spec: LoopSpec, scaled: Array) -> Array:
    """The past, the next reference, previewed references less the output, and disturbances."""
    references, outputs = _previewed(spec)
    errors = scaled[..., references] - scaled[..., outputs]
    parts = scaled[..., : spec.past_size + spec.n_tracked], errors, scaled[..., _measured(spec)]
    return np.concatenate(parts, axis=-1)
