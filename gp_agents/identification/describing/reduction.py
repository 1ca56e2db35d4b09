"""The simplest transfer function that has a given step response:

    G(s) = (b[0] + b[1] s + ...) exp(-dead time s) / (a[0] + a[1] s + ... + s^n).

A fitted model spends poles on noise and on parts of a sample of dead time. Those of G are the ones
that show. The b enter linearly and are solved for; the a and the dead time are found by
Levenberg-Marquardt, for a stack of responses at once, since there are hundreds. Time is in samples.
"""

from typing import Any, NamedTuple

import numpy as np

from gp_envs.checks import Array

# Poles and zeros, from a lag to two resonances.
_ORDERS = (1, 0), (2, 0), (2, 1), (3, 1), (3, 2), (4, 3)
_GOOD = 0.015  # the largest error, as a share of the response, that needs no higher order
_WORTH = 2.0  # failing that, an order is passed over only for one with this many times less error
BENDS = 0.3  # time constants in a response: with fewer, a mode's growth or decay hardly shows
_ITERATIONS = 30
_STALLED = 1e-3  # a fit whose squared error falls by a smaller share than this is done
_EXACT = 1e-12  # as is one with this mean squared error
_NUDGE = 1e-5
_FASTEST = 10.0  # per sample: a quicker decay leaves no trace in the next sample
_LARGEST_EXPONENT = 50.0


class Responses(NamedTuple):
    """Step responses, a row each, with their times and the weights of their errors."""

    times: Array
    values: Array
    weights: Array

    def rows(self, index: Any) -> "Responses":
        return Responses(*(part[index] for part in self))


class Reduced(NamedTuple):
    """Transfer functions of one order, a row each."""

    parameters: Array  # the dead time, then the a
    zeros: int
    numerators: Array
    misfit: Array  # the largest weighted error

    @property
    def dead_times(self) -> Array:
        return self.parameters[:, 0]

    @property
    def poles(self) -> Array:
        """In each row, from the nearest to the origin."""
        poles = _poles(self.parameters)
        return np.take_along_axis(poles, np.argsort(np.abs(poles), axis=1), axis=1)


def _poles(parameters: Array) -> Array:
    order = parameters.shape[1] - 1
    companion = np.tile(np.eye(order, k=1), (len(parameters), 1, 1))
    companion[:, -1] = -parameters[:, 1:]
    # Partial fractions need poles that differ from zero and from each other.
    return np.linalg.eigvals(companion) * (1 + 1e-7 * np.arange(order)) - 1e-13


def _errors(parameters: Array, zeros: int, target: Responses) -> tuple[Array, Array]:
    """The weighted errors under the best numerators, and those."""
    poles = _poles(parameters)
    gaps = poles[:, :, None] - poles[:, None, :] + np.eye(poles.shape[1])
    residues = poles[:, :, None] ** np.arange(-1, zeros) / gaps.prod(axis=2)[:, :, None]
    exponents = np.maximum(target.times - parameters[:, :1], 0)[:, :, None] * poles[:, None, :]
    exponents -= np.maximum(exponents.real - _LARGEST_EXPONENT, 0)
    terms = np.nan_to_num((np.expm1(exponents) @ residues).real) * target.weights[:, :, None]
    wanted = target.values * target.weights
    numerators = _least_squares(terms, wanted, np.full(len(terms), _EXACT))
    return (terms @ numerators[:, :, None])[:, :, 0] - wanted, numerators


def _least_squares(design: Array, wanted: Array, damping: Array) -> Array:
    sizes = np.linalg.norm(design, axis=1, keepdims=True)
    sizes[sizes == 0] = 1.0
    unit = design / sizes
    normal = unit.mT @ unit + damping[:, None, None] * np.eye(design.shape[2])
    return np.linalg.solve(normal, unit.mT @ wanted[:, :, None])[:, :, 0] / sizes[:, 0]


@np.errstate(all="ignore")
def refitted(starts: Array, zeros: int, target: Responses) -> Reduced:
    """For each response, the best transfer function near its row of `starts`."""
    parameters, order = starts.copy(), starts.shape[1] - 1
    errors, numerators = _errors(parameters, zeros, target)
    damping, busy = np.full(len(starts), 1e-4), np.arange(len(starts))
    least_size = np.append(1.0, target.times.max() ** -np.arange(order, 0, -1.0))
    for _ in range(_ITERATIONS):
        now, part, before = parameters[busy], target.rows(busy), errors[busy]
        nudges = _NUDGE * np.maximum(np.abs(now), least_size)
        moved = [_errors(now + nudges * one, zeros, part)[0] - before for one in np.eye(order + 1)]
        slopes = np.stack(moved, axis=2)
        # A dead time that presses on its bound stays there, and the rest move without it.
        slopes[(now[:, 0] == 0) & (np.sum(slopes[:, :, 0] * before, axis=1) > 0), :, 0] = 0
        trial = np.nan_to_num(now - nudges * _least_squares(slopes, before, damping[busy]))
        trial[:, 0] = np.clip(trial[:, 0], 0, part.times[:, -1])
        after, tops = _errors(trial, zeros, part)
        old, new = np.mean(before**2, axis=1), np.mean(after**2, axis=1)
        better = new < old
        taken = busy[better]
        parameters[taken] = trial[better]
        errors[taken], numerators[taken] = after[better], tops[better]
        damping[busy] *= np.where(better, 0.1, 30.0)
        busy = busy[(np.abs(old - new) > _STALLED * old) & (new > _EXACT)]
        if not len(busy):
            break
    return Reduced(parameters, zeros, numerators, np.abs(errors).max(axis=1))


def _starts(order: int, response: Responses, own_poles: Array) -> Array:
    """Lags spread over the response's length, alone or with the model's slowest oscillations."""
    times, sizes = response.times[0], np.abs(response.values[0] * response.weights[0])
    length = times[-1] - times[0]
    swings = sorted(own_poles[own_poles.imag > 0], key=lambda pole: -pole.real)[:3]
    lags = [-rate / length * spread ** np.arange(order) for rate in (1, 5) for spread in (1.5, 6)]
    pairs = [[pole, pole.conjugate()] for pole in swings]
    choices = [*lags, *([*pair, *lags[-1]] for pair in pairs)]
    choices += [[*pairs[0], *pair, *lags[-1]] for pair in pairs[1:] if order > 3]
    denominators = [np.poly(poles[:order]).real[:0:-1] for poles in choices]
    last_still = times[max(np.argmax(sizes > _GOOD) - 1, 0)]
    return np.array([[dead, *a] for dead in sorted({times[0], last_still}) for a in denominators])


def simplest(response: Responses, a: Array) -> Reduced:
    """For one response, of a discrete system with the state matrix `a`."""
    eigenvalues = np.linalg.eigvals(a).astype(complex)
    own_poles = np.log(eigenvalues[np.abs(eigenvalues) > np.exp(-_FASTEST)])
    # A pole that grows faster than any of the system's own is an artefact of the fit.
    fastest_growth = own_poles.real.max(initial=0.0) + BENDS / response.times.max()
    found = []
    for order, zeros in _ORDERS:
        starts = _starts(order, response, own_poles)
        fits = refitted(starts, zeros, response.rows(np.zeros(len(starts), int)))
        fits.misfit[fits.poles.real.max(axis=1) > fastest_growth] = np.inf
        best = [np.argmin(fits.misfit)]
        found.append(
            Reduced(fits.parameters[best], zeros, fits.numerators[best], fits.misfit[best])
        )
        if fits.misfit[best] < _GOOD:
            return found[-1]
    least = min(fit.misfit[0] for fit in found)
    return next(fit for fit in found if fit.misfit[0] <= _WORTH * least)
