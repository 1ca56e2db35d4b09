"""A model's doubt, less what its own log rules out. A design or a rehearsal must bear all of it.

A fit can leave a covariance whose draws would miss the log by far more than the model does, or a
rival with a runaway mode that cancels in the log and that no controller could hold.
"""

from dataclasses import replace

import numpy as np

from gp_agents.baselines.coprime import observer_gain
from gp_agents.identification.describing.operating import Plants, Rest, drawn, rest_near
from gp_agents.identification.model import Model
from gp_envs.checks import Array

_PAIRS = 10  # of draws, which give their spread well enough
_LINEAR = 0.25  # half-ranges: a draw that moves a steady prediction further is past first order
_MISSES = 5.0  # nor does the log allow a move of this many times the model's own error
_RUNAWAY = 0.025  # growth in a sample beyond the model's: ten times in a hundred samples


def credible(model: Model, rest: Rest) -> tuple[Model, list[str]]:
    """The model to draw from near `rest`, and a note on each thing that was changed in it."""
    noise = model.noise_std / model.y_scale[1]
    miss = float(np.max(noise if model.miss is None else np.maximum(model.miss, noise)))
    kept, notes = [], []
    for number, member in enumerate(model.members):
        name = f"rival {number}" if number else "the model"
        own = rest_near(member.simulator(), rest.point, False)
        if number and _radius(own) > max(_radius(rest), 1.0) + _RUNAWAY:
            notes.append(f"Only {name} runs away at the operating point, so it was left out.")
            continue
        spread = _spread(member, own)
        if spread > max(_LINEAR, _MISSES * miss):
            member = replace(member, cov=member.cov * (miss / spread) ** 2)
            notes.append(
                f"The uncertainty of {name} is far larger than its errors on the log, so it was "
                "scaled down to them. A richer log would give a better measure of it."
            )
        kept.append(member)
    return replace(kept[0], rivals=tuple(kept[1:])), notes


def _radius(rest: Rest) -> float:
    return float(np.abs(np.linalg.eigvals(rest.a)).max())


def _spread(member: Model, rest: Rest) -> float:
    """The deviation, over draws, of an observer's steady answer to an input or a reading."""
    gain = rest.a @ observer_gain(rest.a, rest.b, rest.c)

    def answer(at: Rest) -> Array:
        settling = np.eye(len(at.a)) - at.a + gain @ at.c
        return at.c @ np.linalg.solve(settling, np.hstack([at.b, gain]))

    def answers(plants: Plants) -> list[Array]:
        return [np.array([answer(at) for _, at in plants])]

    return float(drawn(member, rest, False, 0, answers, _PAIRS)[0].std(axis=0).max())
