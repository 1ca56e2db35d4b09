"""Which rows of a log each fit goes without, and how errors on those rows are summed up."""

from itertools import pairwise

import numpy as np

from gp_agents.dynamics.sensor import LEAST_NOISE
from gp_agents.identification.dataset import Dataset
from gp_envs.checks import Array

_FOLDS = 3
_BLOCKS = 9  # so that each fold holds out some of every part of the log
_STEP_TEST_BLOCKS = 45  # no fold can spare a whole transient
_LONG_LOG, _LONG_LOG_BLOCKS = 4000, 18  # rows times outputs from which one fold tells enough
_SPANS = 9  # what outlasts this part of a log is slow
_EDGE_SHARE = 0.25  # of a span: the rows beside it that tell the load
_COARSEST = (
    0.02  # of a half-range: levels that all lie further apart are the plant's, not a sensor's
)


def _resolution(values: Array) -> float:
    return float(np.diff(np.unique(values[~np.isnan(values)])).min(initial=_COARSEST))


def _cut(count: int, parts: int) -> list[slice]:
    edges = np.linspace(0, count, min(parts, count) + 1).astype(int)
    return [slice(*ends) for ends in pairwise(edges)]


class Folds:
    """Every third block of `count` rows is held out together.

    Attributes:
        used: For each fold, a mask of the rows that it fits.
        span: The samples beyond which a load or a mode counts as slow.
    """

    def __init__(self, data: Dataset, count: int) -> None:
        long = count * data.n_y >= _LONG_LOG
        parts = _STEP_TEST_BLOCKS if data.few_moves else _LONG_LOG_BLOCKS if long else _BLOCKS
        blocks, folds = _cut(count, parts), 1 if long else _FOLDS
        lengths = np.array([block.stop - block.start for block in blocks])
        fold_of = (np.arange(len(blocks)) + 1) % _FOLDS  # so that a lone fold has the last block
        self.used = [np.repeat(fold_of != fold, lengths) for fold in range(folds)]
        self.span = count / _SPANS
        self._held = [
            (fold, block) for fold, block in zip(fold_of, blocks, strict=True) if fold < folds
        ]
        self._lengths = lengths[fold_of < folds]
        # A model that errs by less than the sensor's rounding has only learnt that by heart.
        self._least = np.array([_resolution(y) for y in data.logged[1].T]) ** 2 / 12 + LEAST_NOISE

    def gathered(self, errors: list[Array]) -> Array:
        """From each fold's errors in all rows, those that were held out."""
        return np.concatenate([errors[fold][block] for fold, block in self._held])

    def means(self, held_out: Array) -> Array:
        """Of gathered values, as (blocks, outputs)."""
        firsts = np.cumsum(self._lengths) - self._lengths
        return np.add.reduceat(held_out, firsts) / self._lengths[:, None]

    def sizes(self, held_out: Array) -> Array:
        """Their root mean squares."""
        return np.sqrt(np.maximum(self.means(held_out**2), self._least))

    def without_loads(self, errors: Array) -> Array:
        """Less, in each span, the line through the errors on either side of it."""
        spans, time = _cut(len(errors), _SPANS), np.arange(len(errors))
        edge, left = max(int(_EDGE_SHARE * self.span), 1), errors.copy()
        heads = [slice(span.start, span.start + edge) for span in spans]
        tails = [slice(span.stop - edge, span.stop) for span in spans]
        # At the ends of the log, both points lie on one side.
        befores, afters = [tails[2], *tails[:-1]], [*heads[1:], heads[-3]]
        for span, before, after in zip(spans, befores, afters, strict=True):
            start, level = time[before].mean(), errors[before].mean(axis=0)
            slope = (errors[after].mean(axis=0) - level) / (time[after].mean() - start)
            left[span] -= level + np.outer(time[span] - start, slope)
        return left
