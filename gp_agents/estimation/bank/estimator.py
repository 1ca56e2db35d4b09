"""The bank as a controller's belief."""

from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from gp_agents.arrays import Records
from gp_agents.estimation.bank import filters, layout, outlook, responses
from gp_agents.estimation.bank.disturbances import SharedTerms
from gp_agents.estimation.bank.grid import first_delays, grid_for
from gp_agents.estimation.bank.judging import LEAST_NOISE
from gp_agents.estimation.bank.layout import COUNT, LEVEL, LOAD, NOISE, ODDS, RISE, WEIGHTS, place
from gp_agents.estimation.bank.responses import DDX, DX, OWN_TERMS, TERMS, X
from gp_agents.estimation.estimator import Estimator
from gp_agents.estimation.screening import EXPECTATION
from gp_agents.estimation.signals import Signals
from gp_agents.scale import scaled
from gp_envs.checks import Array, held, whole
from gp_envs.spec import MAX_DELAY, LoopSpec

# In half-ranges.
_FIRST_NOISE, _FIRST_COUNT = 0.007**2, 2.0  # a usual sensor's, which weighs as much as two samples
_UNKNOWN_STEP = 0.05**2  # from the input that the plant was running on; alarms see to larger ones
_UNSETTLED = 0.02**2  # the input that would bring the plant to rest
_WANDER = 0.003**2  # in a sample, as an input: a tenth of the range in some thousands
_COLD = -0.5  # a plant that starts below this is probably switched off

# A model's responses are right to this share of their span, and its gain and delay to these.
_ROUGHLY, GAIN_ERROR, _DELAY_ERROR = 0.03, 0.3, 0.25
_NOWHERE = np.zeros(0, EXPECTATION)


class ResponseBank(Estimator):
    """All is in the spec's scale. `inputs` are the planned ones, then the measured disturbances.

    Args:
        from_zero: Take an unknown plant to be under the input nearest to a physical zero.

    Attributes:
        delay: The samples that pass before a forecast begins.
        expected: The last prediction.
        informed: Whether it has learnt anything.
    """

    saved_state = (
        *("first_delays", "history", "clock", "bump", "last_input"),
        *("means", "covs", "ledgers", "misfits", "informed", "shared"),
    )

    def __init__(self, spec: LoopSpec, *, from_zero: bool = False) -> None:
        self._spec, self._from_zero, self.n_d = spec, from_zero, spec.n_d
        self._grid = grid = grid_for(spec.n_u)
        self._shared = SharedTerms(spec.n_d)
        self._prior = np.vstack([grid.prior, self._shared.prior(grid)])
        states, count = WEIGHTS + len(self._prior), len(grid.pair)
        self._count_from([spec.delay] * spec.n_u)
        self._clock, self._bump = np.zeros(1, np.int64), np.zeros(1)
        self._means = np.zeros((spec.n_y, states, count))
        self._covs = np.zeros((spec.n_y, place(states, 0), count))
        self._covs[:, [place(i, i) for i in range(WEIGHTS, states)]] = self._prior
        self._ledgers = np.zeros((spec.n_y, layout.LEDGER_ROWS, count))
        self._ledgers[:, ODDS] = grid.odds
        self._misfits = np.zeros(spec.n_y, layout.MISFIT)
        self._mean_delays = grid.delays.mean(axis=0) / spec.n_y
        self._forget_noise()
        self.expected = np.zeros(spec.n_y, EXPECTATION)
        self.last_input, self.informed = np.zeros(spec.n_u), False

    def _count_from(self, delays: Any) -> None:
        """Add one of these to each input's dead time in every hypothesis."""
        grid, firsts = self._grid, [whole("delay", delay, 0, MAX_DELAY) for delay in delays]
        self._first_delays = np.array(firsts, np.int64).reshape(self._spec.n_u)
        self.delay, self._mean_first_delay = min(firsts), sum(firsts) / len(firsts)
        ring = 2 ** int(max(firsts) + grid.delays.max() + 1).bit_length()
        inputs = self._spec.n_u + self._spec.n_d
        self._history = np.zeros((ring, len(grid.poles), inputs, responses.ROW))

    def _make_room(self, state: dict[str, Any]) -> None:
        self._count_from(state.get("first_delays", self._first_delays))

    def spanning(self, delays: tuple[int, ...]) -> "ResponseBank | None":
        """A bank whose hypotheses span these dead times: this one, a new one, or none."""
        firsts = first_delays(self._grid, self._spec.delay, delays)
        if firsts is None or np.array_equal(firsts, self._first_delays):
            return None if firsts is None else self
        bank = ResponseBank(self._spec, from_zero=self._from_zero)
        bank._count_from(firsts)
        return bank

    def _forget_noise(self) -> None:
        noise = np.full(self._spec.n_y, _FIRST_NOISE)
        if (given := self._spec.scaled_noise_std) is not None:
            noise = np.clip(given**2, LEAST_NOISE, 1.0)
        self._ledgers[:, NOISE], self._ledgers[:, COUNT] = noise[:, None], _FIRST_COUNT
        self._ledgers[:, layout.UNREST] = self._misfits[:] = 0.0

    @cached_property
    def _filters(self) -> layout.Filters:
        grid = self._grid
        steps = np.zeros((len(grid.poles), self.delay + outlook.LONGEST + 1, responses.ROW))
        responses.fill_steps(grid.poles, steps)
        pull, momentum = grid.poles[grid.pair].T.copy()
        return layout.Filters(
            poles=grid.poles,
            steps=steps,
            history=self._history,
            clock=self._clock,
            pair=grid.pair,
            delays=grid.delays + self._first_delays[:, None],
            pull=pull,
            momentum=momentum,
            prior=self._prior,
            means=self._means,
            covs=self._covs,
            ledgers=self._ledgers,
            misfits=self._misfits,
            bump=self._bump,
            coming=np.zeros((steps.shape[1] - 1, self._spec.n_d)),
            shared=np.tile(self._shared.now(), (steps.shape[1], 1)),
            leftover=np.zeros(1),
            terms=np.zeros_like(self._prior),
            crosses=np.zeros_like(self._means),
            spare=np.zeros_like(grid.odds),
        )

    @property
    def noise(self) -> Array:
        """Each output's variance."""
        return np.vecdot(self._ledgers[:, ODDS], self._ledgers[:, NOISE])

    @property
    def dead_time(self) -> float:
        """Its expectation in samples, averaged over inputs and outputs."""
        later = np.add.reduce(self._ledgers[:, ODDS].dot(self._mean_delays))
        return self._mean_first_delay + float(later)

    @property
    def misfit(self) -> Array:
        """The mean square of each output's recent errors."""
        return self._misfits["squares"] / np.maximum(self._misfits["count"], 1.0)

    # Taking up a plant

    def restart(self, signals: Signals) -> None:
        """What the observation does not show is taken to have been at rest."""
        (y, u), d = signals.history(), signals.disturbances[0]
        first = u[-1] if len(u) else self._holding_input(y[0], d)
        self.rest_under(np.append(first, d), known=len(u) > 0)
        for later in u[-2::-1]:
            self.follow(np.append(later, d))
        self.take_up(y[0])

    def _holding_input(self, y: Array, d: Array) -> Array:
        """A guess at the input under which the plant shows y."""
        if not self.informed:
            zero = scaled(0.0, self._spec.u_scale)
            off = self._from_zero | ((zero == -1) & (y.mean() < _COLD))
            return np.where(off, np.clip(zero, -1.0, 1.0), 0.0)
        means = np.vecdot(self._means, self._ledgers[:, [ODDS]])
        own = responses.at_rest(self.last_input)[:, :TERMS], responses.at_rest(d)[:, OWN_TERMS]
        terms = np.concatenate([*own, self._shared.at_rest(d)], axis=None)
        gap = y - means[:, LOAD] - means[:, WEIGHTS:] @ terms
        step = np.linalg.lstsq(means[:, WEIGHTS + X : WEIGHTS + own[0].size : TERMS], gap)[0]
        return np.clip(self.last_input + step, -1.0, 1.0)

    def rest_under(self, inputs: Array, known: bool) -> None:
        self._history[0] = responses.at_rest(inputs)
        self._history[1:] = self._history[0]
        self._clock[0], self._bump[0] = 0, 0.0 if known else _UNKNOWN_STEP
        self.last_input, d = np.split(inputs.copy(), [self._spec.n_u])
        self._shared.rest_under(d)
        self._filters.shared[0] = self._shared.now()

    def follow(self, inputs: Array) -> None:
        """Keep the responses up to date, at almost no cost, for a later `take_up`."""
        self._step_on(inputs, _NOWHERE)

    def _step_on(self, inputs: Array, expected: Records) -> None:
        self.last_input = inputs = inputs.copy()
        if self._shared.count:
            self.last_input, d = inputs[: self._spec.n_u], inputs[self._spec.n_u :]
            self._shared.follow(d)
            self._filters.shared[0] = self._shared.now()
            self._filters.leftover[0] = self._shared.leftover()
        filters.predict(self._filters, inputs, expected)

    def take_up(self, y: Array) -> None:
        """Start each filter from these outputs: level = y - weights . terms, and load = level."""
        filters.gather_terms(self._filters)
        grid, terms = self._grid, self._filters.terms
        weights = range(WEIGHTS, WEIGHTS + len(terms))
        of_weights = self._covs[:, [[place(a, b) for a in weights] for b in weights]]
        cross = -np.einsum("jabh,bh->jah", of_weights, terms)
        variance = self._ledgers[:, NOISE] - np.einsum("jah,ah->jh", cross, terms)
        level = y[:, None] - np.einsum("jah,ah->jh", self._means[:, WEIGHTS:], terms)
        self._means[:, [LOAD, LEVEL]] = level[:, None]
        self._means[:, RISE] = self._covs[:, : place(WEIGHTS, 0)] = 0.0
        self._covs[:, : place(RISE, 0)] = variance[:, None]
        self._covs[:, place(LOAD, LOAD)] += _UNSETTLED * grid.prior[X]
        for state, values in (LOAD, cross), (LEVEL, cross), (RISE, 0.0):
            self._covs[:, [place(w, state) for w in weights]] = values
        self._ledgers[:, [layout.HIGH, layout.LOW]] = 0.0

    # Learning and forecasting

    def foresee(self, disturbances: Array) -> None:
        coming = self._filters.coming
        coming[:] = held(disturbances, len(coming))
        self._filters.shared[:] = self._shared.ahead(coming)

    def predict(self, signals: Signals) -> None:
        self._step_on(signals.inputs, self.expected)
        signals.expect(self.expected)

    def correct(self, signals: Signals, learn: bool) -> None:
        self.informed |= learn
        filters.correct(self._filters, signals.measured, learn)

    def let_loads_wander(self) -> None:
        """For one sample. Under a still input, a drift would else be put down to the gain."""
        self._covs[:, place(LOAD, LOAD)] += _WANDER * self._grid.prior[X]

    def imitate(self, u: Array, y: Array) -> bool:
        """Learn a model's responses y to inputs u from rest, as a guide. True if it fits them."""
        rough = (_ROUGHLY * np.ptp(y, axis=0)) ** 2 + LEAST_NOISE
        self._ledgers[:, NOISE], self._ledgers[:, COUNT] = rough[:, None], np.finfo(float).max
        self.rest_under(u[0], known=True)
        self.take_up(y[0])
        for k in range(len(u)):
            if k == len(u) // 2:
                self._misfits[:] = 0.0
            self._step_on(u[k], self.expected)
            filters.correct(self._filters, y[k], True)
        follows, self.informed = np.all(self.misfit < rough), True
        self._forget_noise()
        for i, delays in enumerate(self._filters.delays):
            first = WEIGHTS + i * TERMS
            own, shift = self._means[:, first : first + TERMS], 1 + _DELAY_ERROR * delays
            self._doubt_gain(range(first, first + TERMS))
            for term, deviation in (DX, shift), (DDX, shift**2 / 2):
                self._covs[:, place(first + term, first + term)] += (own[:, X] * deviation) ** 2
        self._doubt_gain(range(WEIGHTS + len(self._grid.prior), self._means.shape[1]))
        return bool(follows)

    def _doubt_gain(self, weights: range) -> None:
        """They may all be out by one factor."""
        for a, b in combinations_with_replacement(weights, 2):
            self._covs[:, place(a, b)] += GAIN_ERROR**2 * self._means[:, a] * self._means[:, b]

    def forecast(
        self, room: outlook.Room, plan: Array, steps: int, derivatives: bool
    ) -> tuple[Array, Array, Array]:
        """A planner's forecast, from when `delay` has passed."""
        n_y, rows = self._spec.n_y, plan.size + 1
        y, slopes = np.empty((steps, n_y)), np.empty((steps, n_y, plan.size))
        doubt = np.zeros((n_y, rows, rows, steps))
        outlook.forecast(self._filters, room, plan, y, slopes, doubt)
        return y, slopes, doubt
