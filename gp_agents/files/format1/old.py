"""What the parts of the migration share."""

from typing import Any

import numpy as np

from gp_agents.arrays import Records
from gp_envs.checks import Array

Parts = tuple[dict[str, Any], dict[str, Any]]  # settings and state


class Old(dict[str, Any]):
    """An object of format 1: its attributes, and the name of its class."""

    def __init__(self, kind: str, attributes: dict[str, Any]) -> None:
        super().__init__(attributes)
        self.kind = kind


def records(record_type: np.dtype[Any], *fields: Any) -> Records:
    """A structured array from a column for each field."""
    return np.rec.fromarrays(fields, dtype=record_type).view(record_type, np.ndarray)


def basis(centres: Array, whiteners: Array) -> dict[str, Array]:
    """A `SparseGP`'s state. Both arrays had a row a centre or feature where it has a column."""
    return {"centres": centres.swapaxes(1, 2), "whiteners": whiteners.swapaxes(1, 2)}


def moved(cov: Array, places: Any, size: int) -> Array:
    """A covariance in which entry i has gone to `places[i]`, and the others are certain."""
    out = np.zeros((*cov.shape[:-2], size, size))
    out[..., places[:, None], places] = cov
    return out
