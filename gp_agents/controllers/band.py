"""How a predictive law holds bands when no output has a set-point.

The input stays where it is until an output is forecast to leave its band. It then moves, a little
at each sample, until the forecast just stays inside. Since a plan may use only part of the way to a
limit, the output nears it ever more slowly, and the input ends where it balances the load.
"""

from typing import Any

import numpy as np

from gp_envs.checks import Array

_RESERVE = 0.3  # of the distance to a limit, which a plan leaves since all hypotheses may err alike
_BUFFER = 0.02  # of a band's width: what a new load takes up before it is noticed
# A load's first estimates overshoot. Moves cost this many times more than with a set-point, which
# spreads each over enough samples for the estimate to settle.
CALM = 2e5
# Outside a band, that falls with the square of the distance in these half-ranges. Sharp moves then
# bring the output back, or show that the belief has the input's sign wrong.
_URGENT = 0.02
# Finding out how the input acts takes time, and is easiest before a load has come. So a probe
# begins at once, and is this large, in half-ranges: a smaller one is lost in the load.
PROBE = 0.1
FORESIGHT = 3.0  # horizons within which a band beside a set-point must be at risk, to be probed for


def calm(limits: Array, y: Array) -> float:
    """The factor on the price of moves."""
    outside = np.abs(y - np.clip(y, *limits)).max()
    return 1 + CALM / (1 + float(outside / _URGENT) ** 2)


def short_of(limits: Array, y: Array) -> Array:
    """The limits, brought part of the way to the present outputs."""
    return (1 - _RESERVE) * limits + _RESERVE * np.clip(y, *limits)


def funnel(limits: Array, y: Array, times: Any) -> Array:
    """The limits at each of these samples. They close in with time: haste would cost travel."""
    buffer = _BUFFER * np.minimum(limits[1] - limits[0], 2.0)  # a whole range, if one is infinite
    last = short_of(limits + np.array([buffer, -buffer]), y)
    shares = ((times + 1) / (times[-1] + 2))[:, None]  # never 0 or 1, which infinity would not bear
    return (1 - shares) * limits[:, None] + shares * last[:, None]
