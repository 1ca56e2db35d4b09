"""Whether a plant suits one-step control, which no spec can show.

On one that does, the gain over a sample is soon known, and the error is gone as soon as the input
allows. Behind dead time or a slow lag that gain is next to nothing, so the input is driven hard to
no effect, or the wrong way. Such samples are counted, until enough good ones end the trial.
"""

from math import inf, isnan

from gp_agents.storage import Storable

# In half-ranges.
LEAST_GAIN = 0.05  # below this, noise alone would drive the input across its range
_HARD, _JUMP = 0.8, 0.5  # an input that is this far out, or moves this much, is driven hard
_NEAR = 0.05  # a move of the set-point that does not count
_ARRIVED = 0.15  # an error that noise or a moving set-point may leave
_MEMORY, _TOO_MANY = 0.97, 10.0  # twelve bad samples in a row, or a third of all
_PROOF = 30  # good samples, less the bad ones between


class Trial(Storable):
    """Of a dual controller, on one plant.

    Attributes:
        failed: Whether the plant seems not to suit it. Good samples can still undo that.
        passed: Whether it does, for good.
    """

    saved_state = (
        *("failed", "passed", "bad", "good"),
        *("first_error", "least_error", "reference", "u"),
    )

    def __init__(self) -> None:
        self.failed = self.passed = False
        self._bad, self._good, self._reference, self._u = 0.0, 0, 0.0, 0.0
        self._first_error = self._least_error = inf  # since the set-point last moved

    def note(
        self,
        u: float,
        before: float,
        y: float,
        reference: float,
        gain: float,
        variance: float,
        own: bool,
    ) -> None:
        """Take in a transition, and the gain as believed. Only its `own` input can be good."""
        if isnan(y):
            return
        error, asked = abs(y - reference), abs(reference - self._reference)
        if asked > _NEAR or self._first_error == inf:
            self._first_error = abs(before - reference)
        self._least_error = min(self._least_error + asked, error)
        pinned, jumped = abs(u) > _HARD, abs(u - self._u) > _JUMP and asked < _NEAR
        doubt = 2 * variance**0.5
        useless = abs(gain) < max(doubt, LEAST_GAIN)
        in_vain = pinned and self._least_error > self._first_error / 2
        bad = (useless and (in_vain or jumped)) or abs(gain) + doubt < LEAST_GAIN
        bad |= pinned and error > self._least_error + _ARRIVED
        good = own and error < _ARRIVED and not (useless or pinned or jumped)
        self._bad, self._good = _MEMORY * self._bad + bad, max(self._good + good - bad, 0)
        self.passed = self._good >= _PROOF
        self.failed = (self.failed or self._bad > _TOO_MANY) and not self.passed
        self._reference, self._u = reference, u
