"""How a controller comes by a model of its own: it logs samples, and fits them."""

from functools import cache
from typing import Any

import numpy as np

from gp_agents.dynamics.interface import Lags
from gp_agents.dynamics.nominal import NominalFunction, checked_nominal
from gp_agents.estimation.contest import Contest
from gp_agents.estimation.mixture import FittedBelief
from gp_agents.gp.families import (
    DEFAULT_KERNEL,
    KernelChoice,
    checked_choice,
    scaled_kernel,
    with_parts,
)
from gp_agents.gp.kernels import Kernel
from gp_agents.identification import methods
from gp_agents.identification.arx import GivenLags
from gp_agents.identification.dataset import MAX_REGRESSORS, MIN_ROWS, Dataset
from gp_agents.identification.model import Model
from gp_agents.identification.prior import blank_model, prior_model
from gp_agents.identification.rows import columns_of, rows_with_history
from gp_agents.scale import scaled, unscaled
from gp_agents.storage import Storable
from gp_envs.checks import Array, whole
from gp_envs.spec import LoopSpec

_FIRST_FIT = 48  # samples; an earlier fit is surer of itself than it should be
_GROWTH = 1.6  # of the wait from one fit to the next
_LAST_WAIT = 200  # a model that leads when the wait is this long is left to its filter
_KEPT_ROWS = 600  # bounds the time of a fit
_PATIENCE = 10  # samples between looks at whether a fit is needed
# A fit is needed if the bank's errors, in half-ranges, exceed the noise by this factor and are not
# negligible; or, where the noise is not given, if they exceed any usual sensor's.
_OVER_NOISE, _NEGLIGIBLE, _POOREST_SENSOR = 1.5, 0.005, 0.04
_FROZEN_ROWS = 12  # of one reading: a healthy sensor seldom gives so many, and only at rest
_SPARE_ROWS = 5  # beyond the least that can be fitted, since lags use some up
_ROWS_PER_REGRESSOR = 3
_ROWS_TO_CHOOSE_LAGS = 100  # a shorter log cannot tell them apart


def least_samples(spec: LoopSpec) -> int:
    """How many a first fit needs."""
    width = spec.past_size + spec.n_u - spec.delay * spec.n_u
    return max(MIN_ROWS + _SPARE_ROWS, _ROWS_PER_REGRESSOR * width)


def _without_frozen_runs(y: Array, rows: int) -> Array:
    """A copy with NaN for each reading that is repeated this many times running."""
    kept = y.copy()
    for values in kept.T:
        run = np.cumsum(np.diff(values, prepend=np.nan) != 0)
        values[np.bincount(run)[run] >= rows] = np.nan
    return kept


class Commissioning(Storable):
    """The samples that a controller has logged, and the options of its fits.

    Args:
        exact: Fit Gregorčič & Lightbody's model in place of the default.
        eager: Make the first few fits even if the bank predicts well.

    Attributes:
        log: Rows [u[k-1], y[k]] in the spec's scale, with a row of NaN before each run.
        running: Whether the loop still logs and fits by itself.
    """

    saved_state = ("log", "running", "until_fit", "wait")

    def __init__(
        self,
        spec: LoopSpec,
        kernel: KernelChoice,
        nominal: NominalFunction | None,
        *,
        exact: bool = False,
        eager: bool = False,
    ) -> None:
        self._spec, self._exact = spec, exact
        self.kernel, self.nominal = checked_choice(kernel), checked_nominal(nominal)
        self._lags = Lags(spec.y_lags, max(spec.u_lags - spec.delay, 0), spec.delay)
        self.least_samples = least_samples(spec)
        self._rows, self._fresh_rows = np.zeros((0, spec.n_u + spec.n_y)), list[Array]()
        self._eager, self.running = eager, True
        self._explained = np.full(spec.n_y, _POOREST_SENSOR**2)  # a variance that needs no model
        if (noise := spec.scaled_noise_std) is not None:
            self._explained = np.maximum(_OVER_NOISE * noise, _NEGLIGIBLE) ** 2
        self._until_fit = max(self.least_samples, _FIRST_FIT)
        self._wait = self._until_fit // 2

    def check(self) -> None:
        """Refuse now what a fit would refuse in the running loop."""
        spec, lags = self._spec, Lags.checked(*self._lags)
        whole("the number of regressors", lags.width(spec.n_y, spec.n_u), 1, MAX_REGRESSORS)
        scaled_kernel(self.kernel, lags.of_channels(spec.y_scale, spec.u_scale), 1.0, 1.0)

    def prior(self) -> Model | None:
        """The model to use before there are any data, if the user knows one."""
        return self.nominal and prior_model(self._spec, self._lags, self.kernel, self.nominal)

    def blank(self) -> Model:
        """A GP that learns from the first sample, for the plants that the bank cannot describe."""
        return blank_model(self._spec, self._lags, self._in_parts(self._lags))

    def _in_parts(self, lags: Lags) -> KernelChoice:
        outputs = lags.of_channels(np.ones(self._spec.n_y), np.zeros(self._spec.n_u))
        return with_parts(self.kernel, outputs > 0)

    def stand_in(self) -> Model:
        """A model of the right sizes, to rehearse with: a lag driven by the mean of the inputs."""
        spec = self._spec

        def lag(y: Any, u: Any) -> Array:
            level = scaled(np.ravel(y), spec.y_scale) + scaled(np.ravel(u), spec.u_scale).mean()
            return unscaled(level / 2, spec.y_scale)

        return prior_model(spec, Lags(1, 0, spec.delay), DEFAULT_KERNEL, lag)

    @property
    def log(self) -> Array:
        self._rows, self._fresh_rows = np.vstack([self._rows, *self._fresh_rows]), []
        return self._rows

    @log.setter
    def log(self, rows: Array) -> None:
        self._rows, self._fresh_rows = rows, []

    def add(self, rows: list[Array]) -> None:
        self._fresh_rows += rows

    def resume(self) -> None:
        """Fit again, once a model of this log has lost the loop."""
        if not self.running and len(self.log):
            self.add([np.full(self.log.shape[1], np.nan)])
            self.running, self._until_fit = True, _FIRST_FIT

    def last_run(self) -> Array:
        log = self.log
        return log[np.flatnonzero(np.isnan(log[:, 0])).max(initial=-1) + 1 :]

    def is_due(self, contest: Contest) -> bool:
        """Count a sample, and say whether to fit now."""
        self._until_fit -= 1
        if self._until_fit > 0:
            return False
        self.log = self.log[-_KEPT_ROWS - self._spec.delay :]
        poor = contest.bank is not None and np.any(contest.bank.misfit > self._explained)
        eager = self._eager and _GROWTH * self._wait < _LAST_WAIT
        if not (eager or contest.model_leads or poor):
            self._until_fit = _PATIENCE
            return False
        self._until_fit = self._wait = int(_GROWTH * self._wait)
        self.running = not (contest.model_leads and self._wait > _LAST_WAIT)
        return True

    def _columns(self) -> tuple[Array, Array]:
        u, y = columns_of(self.log, self._spec.n_u)
        y = _without_frozen_runs(y, _FROZEN_ROWS + self._spec.delay)
        return unscaled(u, self._spec.u_scale), unscaled(y, self._spec.y_scale)

    def can_fit(self) -> bool:
        return len(rows_with_history(*self._columns(), self._lags.history)) >= self.least_samples

    def fit(self, contest: Contest) -> Model:
        """Raises a ValueError if the log cannot be fitted."""
        spec, (u, y) = self._spec, self._columns()
        names = {"u_names": spec.u_names, "y_names": spec.y_names}
        data = Dataset(u, y, dt=spec.dt, nominal=self.nominal, trusted=True, **names)
        if self._exact:
            return methods.exact_model(data, self._lags, self.kernel)
        short, leader = len(u) <= _ROWS_TO_CHOOSE_LAGS, contest.model_leads and contest.filter
        if leader and leader.noise_driven.all() and (short or self._leaves_only_noise(leader)):
            lags = leader.dynamics.lags
            return methods.one_step_model(data, lags, self._in_parts(lags))
        # The spec's lags hold, unless they are only the default and nothing else depends on them.
        bound = spec.y_lags > 1 or self.nominal or isinstance(self.kernel, Kernel)
        given = (
            GivenLags(*self._lags[:3]) if bound or short else GivenLags(delay=spec.delay or None)
        )
        return methods.lagged_model(data, given, self.kernel)

    def _leaves_only_noise(self, leader: FittedBelief) -> bool:
        """If not, what looks like noise in the process may be lags that the model lacks."""
        return self._spec.noise_std is not None and bool(np.all(leader.noise < self._explained))

    def _make_room(self, state: dict[str, Any]) -> None:
        self.log = np.zeros((len(state["log"]), self.log.shape[1]))


@cache
def toy_model() -> Model:
    """Fitting it reaches all the compiled code of identification."""
    u = np.sin(np.arange(40.0) ** 2)
    data = Dataset(u, np.roll(np.sin(3 * u), 1), trusted=True)
    return methods.lagged_model(data, GivenLags(1, 0, 0), DEFAULT_KERNEL)
