"""One sample of a user's differential equations, which may be stiff, jump or blow up.

LSODA takes smooth equations, stiff or not, and steps over a jump that the state passes through.
Where the state stays on a jump, as a mass does under Coulomb friction, it would chatter for ever.
From there on the rates are averaged over a very short segment through the state. That turns each
jump into a steep ramp, on which a stiff method finds the mixture of both sides that keeps the state
there (Filippov's solution), and leaves smooth rates as they were.
"""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from gp_envs.checks import Array

MAX_EVALUATIONS = 1_000_000  # of the rates in one sample: some seconds
_RELATIVE, _ABSOLUTE = 1e-8, 1e-11
_REACH = 300  # half the segment, in tolerances: the solver's own errors must stay on the ramp
_HALVINGS = 26  # 2**-26 is about _RELATIVE, so the averages are as smooth as the solver needs
_NUDGE = 1 / 1024  # of the reach, for derivatives: below the tolerance, far above that grain
_SMOOTH = 1e-4  # a smaller bend, relative to the rate, is curvature or rounding
_FAR = 1000  # reaches to where a pole's rates have faded, while a jump's have not
_POLE = 30  # times the rates out there; 1/x gives about 250
_STANDSTILL = 1e-14  # a smaller relative advance in time is at the limit of floating point
_STEPS_BETWEEN_CHECKS = 20  # a check costs as much as two steps
_CHECKS_BETWEEN_TURNS = 15  # most samples are done by then, unless the segment lies along a jump
_GOLDEN = (5**0.5 - 1) / 2


def advance(
    rates: Callable[[float, Array], Array], start: float, x: Array, dt: float, size: float
) -> Array:
    """The state `dt` after the time `start`. Raises OverflowError if it blows up before then.

    `size` is the typical size of the smallest output.
    """
    return _Sample(rates, start, dt, _ABSOLUTE * min(1.0, size)).solve(x)


class _Sample:
    """The integration of one sample. Times count from the solver's latest start."""

    def __init__(
        self, rates: Callable[[float, Array], Array], start: float, dt: float, absolute: float
    ) -> None:
        self._given, self._start, self._dt, self._absolute = rates, start, dt, absolute
        self._elapsed, self._evaluations, self._turns = 0.0, 0, 0

    def solve(self, x: Array) -> Array:
        from scipy.integrate import LSODA

        options: dict[str, Any] = {"rtol": _RELATIVE, "atol": self._absolute}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "lsoda:")  # it failed at a jump, and starts again
            solver = LSODA(self._rates, 0.0, x, self._dt, **options)
            while self._take_steps(solver) and not self._is_on_jump(solver.t, solver.y):
                pass
            while solver.status != "finished":
                # Time restarts, because entering a ramp takes steps too short to add to it.
                self._elapsed += solver.t
                self._turns += 1
                x, left = solver.y, solver.t_bound - solver.t
                options.update(jac=self._jacobian, first_step=min(self._safe_step(x), left))
                solver = LSODA(self._averaged, 0.0, x, left, **options)
                for _ in range(_CHECKS_BETWEEN_TURNS):
                    self._check_bounded(solver.t, solver.y)
                    if not self._take_steps(solver):
                        break
        return solver.y

    def _rates(self, t: float, x: Array) -> Array:
        self._evaluations += 1
        if self._evaluations > MAX_EVALUATIONS:
            raise RuntimeError(
                f"one sample took over {MAX_EVALUATIONS:,} evaluations of the rates: they must not "
                "be random, and dt must not span thousands of oscillations"
            )
        return self._given(self._start + self._elapsed + t, x)

    def _take_steps(self, solver: Any) -> bool:
        """A few steps. False once the solver has finished or failed."""
        t, x = solver.t, solver.y
        for _ in range(_STEPS_BETWEEN_CHECKS):
            solver.step()
            if not np.isfinite(solver.y).all():
                raise OverflowError("the state is not finite")
            if solver.status != "running":
                return False
        # Crossing a ramp may take no time either, but moves the state by two reaches at most.
        standing = solver.t - t <= _STANDSTILL * (self._elapsed + t)
        if standing and np.any(np.abs(solver.y - x) > 4 * self._reach(x)):
            raise OverflowError("the state escapes in finite time")
        return True

    def _check_bounded(self, t: float, x: Array) -> None:
        reach = self._reach(x)
        far = max(self._speed(t, x + side * _FAR * reach, reach) for side in (-1, 1))
        if self._speed(t, x, reach) > _POLE * far:
            raise OverflowError("the rates are unbounded")

    def _safe_step(self, x: Array) -> float:
        """A first step so short that no rate on the segment could take the state off it."""
        reach = self._reach(x)
        return 1 / max(self._speed(0.0, x + side * reach, reach) for side in (-1, 0, 1))

    def _speed(self, t: float, x: Array, reach: Array) -> float:
        """The greatest rate, in reaches a unit of time, and at least one reach a sample."""
        return float(np.fmax(np.abs(self._probe(t, x)) / reach, 1 / self._dt).max())

    def _is_on_jump(self, t: float, x: Array) -> bool:
        """Across a jump the rates bend about as much as they change; along a curve, far less."""
        reach = self._reach(x)
        x = x + reach / 4  # off centre, since sign(0) lies on the line between its two sides
        before, middle, after = (self._probe(t, x + side * reach) for side in (-1, 0, 1))
        least = np.maximum(reach / self._dt, np.abs(after - before) / 4)
        return _bends(before, middle, after, least)

    def _averaged(self, t: float, x: Array) -> Array:
        """The mean of the rates over the segment, which is halved wherever they bend."""
        reach = self._reach(x)
        least = reach / self._dt  # a smaller jump could not move the state off the segment

        def mean(low: float, at_low: Array, high: float, at_high: Array, halvings: int) -> Array:
            if not halvings or (np.abs(at_high - at_low) <= least).all():
                return (at_low + at_high) / 2
            middle = (low + high) / 2
            at_middle = self._probe(t, x + middle * reach)
            if not _bends(at_low, at_middle, at_high, least):
                return (at_low + 2 * at_middle + at_high) / 4
            lower = mean(low, at_low, middle, at_middle, halvings - 1)
            return (lower + mean(middle, at_middle, high, at_high, halvings - 1)) / 2

        value = mean(-1, self._probe(t, x - reach), 1, self._probe(t, x + reach), _HALVINGS)
        return value if np.isfinite(value).all() else self._rates(t, x)

    def _jacobian(self, t: float, x: Array) -> Array:
        """Differences on the steeper side, since at a ramp's edge the other side misses it."""
        here, nudges = self._averaged(t, x), _NUDGE * self._reach(x)
        columns = []
        for nudge in np.diag(nudges):
            sides = self._averaged(t, x + nudge) - here, here - self._averaged(t, x - nudge)
            columns.append(max(sides, key=lambda change: np.abs(change).sum()))
        return np.transpose(columns) / nudges

    def _reach(self, x: Array) -> Array:
        """Half the segment. Its slant is uneven and changes, so that no jump stays parallel."""
        return _slant(len(x), self._turns) * (self._absolute + _RELATIVE * np.abs(x))

    def _probe(self, t: float, x: Array) -> Array:
        """The rates beside the solution. NaN where there are none, as below an empty tank."""
        with suppress(ArithmeticError, ValueError), np.errstate(all="ignore"):
            return self._rates(t, x)
        return np.full_like(x, np.nan)


@lru_cache
def _slant(states: int, turns: int) -> Array:
    """One to three times `_REACH` for each state, in a pattern that never repeats."""
    return _REACH * (1 + 2 * (_GOLDEN * (turns + 1) * np.arange(states) % 1))


def _bends(before: Array, middle: Array, after: Array, least: Array) -> bool:
    """Whether some rate leaves the straight line through three points by more than `least`."""
    return bool((np.abs(before - 2 * middle + after) > least + _SMOOTH * np.abs(middle)).any())
