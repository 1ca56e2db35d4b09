"""What a reinforcement-learning policy sees of an observation."""

from functools import cache
from typing import Any

import numpy as np

from gp_envs.checks import Array
from gp_envs.spec import LoopSpec

CLIP = 10.0  # normalised features are kept within this many deviations


@cache
def _previewed(spec: LoopSpec) -> tuple[Any, Any]:
    """Columns of some coming references, ever further apart, and of their outputs."""
    ahead = np.unique(np.geomspace(1, spec.preview, 8).round().astype(int)) - 1
    columns = spec.past_size + spec.n_tracked * ahead[:, None] + np.arange(spec.n_tracked)
    return columns.ravel(), np.tile(spec.tracked, len(ahead))


def features(spec: LoopSpec, scaled: Array) -> Array:
    """The past, the next reference, and previewed references less the present output."""
    references, outputs = _previewed(spec)
    errors = scaled[..., references] - scaled[..., outputs]
    return np.concatenate([scaled[..., : spec.past_size + spec.n_tracked], errors], axis=-1)
