"""How every estimator notices that its plant has changed: a cumulative sum of surprising errors.

A score is a squared error over its predicted variance, so it averages 1 while the model holds.
"""

from gp_envs.jit import inner

ALARM = 16.0  # one sample, however bad, cannot pass it alone
_ALLOWANCE = 4.0  # errors within two deviations wear the sum down
_GREATEST_SCORE = ALARM + _ALLOWANCE
_GREATEST_NOISE_SCORE = 9.0  # an error beyond three deviations cannot inflate the noise further
_FAR_OUT = 2.0  # half-ranges; a surprise out there is a plant running away, and cannot wait


@inner
def surprise_after(surprise: float, score: float) -> float:
    return max(0.0, surprise + min(score, _GREATEST_SCORE) - _ALLOWANCE)


@inner
def runs_away(score: float, y: float) -> bool:
    """Whether one scaled output is reason enough for the alarm."""
    return score > _GREATEST_SCORE and abs(y) > _FAR_OUT


@inner
def noise_after(
    noise: float, count: float, variance: float, score: float, memory: float
) -> tuple[float, float]:
    """A noise variance and the count behind it, one sample on, by recursive maximum likelihood.

    A sample counts as far as noise explains its variance.
    """
    share = noise / variance
    count = 1 + memory * (count - 1) + share * share
    return noise * (1 + share * (min(score, _GREATEST_NOISE_SCORE) - 1) / (count + 1)), count
