"""How a controller comes by a model of its own: it logs samples, and has them fitted.

A fit is made in another process. A simulation waits for it, so that a seed repeats exactly. A loop
in real time goes on, and takes the model when it comes.
"""

from concurrent.futures import Future
from functools import cached_property
from typing import Any

import numpy as np

from gp_agents import background
from gp_agents.controllers.own_fit import (
    ROWS_TO_CHOOSE_LAGS,
    Fitted,
    OwnFit,
    Use,
    in_parts,
    lags_of,
    least_samples,
)
from gp_agents.controllers.pace import Pace
from gp_agents.dynamics.interface import Lags
from gp_agents.dynamics.nominal import NominalFunction, checked_nominal
from gp_agents.estimation.contest import Contest
from gp_agents.estimation.mixture import FittedBelief
from gp_agents.gp.families import DEFAULT_KERNEL, KernelChoice, checked_choice, scaled_kernel
from gp_agents.identification.dataset import MAX_REGRESSORS
from gp_agents.identification.model import Model
from gp_agents.identification.prior import blank_model, prior_model
from gp_agents.scale import scaled, unscaled
from gp_agents.storage import Storable
from gp_envs.checks import Array, whole

_FIRST_FIT = 48  # samples; an earlier fit is surer of itself than it should be
_GROWTH = 1.6  # of the wait from one fit to the next
_LAST_WAIT = 200  # a model that leads when the wait is this long is left to its filter
_KEPT_ROWS = 600  # bounds the time of a fit
_PATIENCE = 10  # samples between looks at whether a fit is needed
# A fit is needed if the bank's errors, in half-ranges, exceed the noise by this factor and are not
# negligible; or, where the noise is not given, if they exceed any usual sensor's.
_OVER_NOISE, _NEGLIGIBLE, _POOREST_SENSOR = 1.5, 0.005, 0.04


class Commissioning(Storable):
    """The samples that a controller has logged, and the options of its fits.

    Args:
        exact: Fit Gregorčič & Lightbody's model in place of the default.
        eager: Make the first few fits even if the bank predicts well.

    Attributes:
        log: Rows [u[k-1], d[k-1], y[k]] in the spec's scale, with a row of NaN before each run.
        running: Whether the loop still logs and fits by itself.
        awaited: Whether a fit is due, and has not come yet.
    """

    saved_state = ("log", "running", "until_fit", "wait", "awaited")

    def __init__(
        self,
        use: Use,
        kernel: KernelChoice,
        nominal: NominalFunction | None,
        *,
        exact: bool = False,
        eager: bool = False,
    ) -> None:
        spec = self._spec = use.spec
        self._use, self._exact, self.awaited = use, exact, False
        self.kernel, self.nominal = checked_choice(kernel), checked_nominal(nominal)
        self._lags = lags_of(spec)
        self.least_samples = least_samples(spec)
        self._rows, self._fresh_rows = np.zeros((0, spec.n_u + spec.n_d + spec.n_y)), list[Array]()
        self._eager, self.running = eager, True
        self._explained = np.full(spec.n_y, _POOREST_SENSOR**2)  # a variance that needs no model
        if (noise := spec.scaled_noise_std) is not None:
            self._explained = np.maximum(_OVER_NOISE * noise, _NEGLIGIBLE) ** 2
        self._until_fit = max(self.least_samples, _FIRST_FIT)
        self._wait = self._until_fit // 2

    def check(self) -> None:
        """Refuse now what a fit would refuse in the running loop."""
        spec, lags = self._spec, Lags.checked(*self._lags)
        width = lags.width(spec.n_y, spec.n_u + spec.n_d)
        whole("the number of regressors", width, 1, MAX_REGRESSORS)
        scaled_kernel(self.kernel, lags.of_channels(spec.y_scale, spec.input_scale), 1.0, 1.0)

    def prior(self) -> Model | None:
        """The model to use before there are any data, if the user knows one."""
        return self.nominal and prior_model(self._spec, self._lags, self.kernel, self.nominal)

    def blank(self) -> Model:
        """A GP that learns from the first sample, for the plants that the bank cannot describe."""
        return blank_model(self._spec, self._lags, in_parts(self.kernel, self._spec, self._lags))

    def stand_in(self) -> Model:
        """A model of the right sizes, to rehearse with: a lag driven by the mean of the inputs."""
        spec = self._spec

        def lag(y: Any, u: Any) -> Array:
            level = scaled(np.ravel(y), spec.y_scale) + scaled(np.ravel(u), spec.input_scale).mean()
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

    def end_run(self) -> None:
        """What is logged next does not follow from what was."""
        if len(self.log):
            self.add([np.full(self.log.shape[1], np.nan)])

    def resume(self) -> None:
        """Fit again, once a model of this log has lost the loop."""
        if not self.running and len(self.log):
            self.end_run()
            self.running, self._until_fit = True, _FIRST_FIT

    def last_run(self) -> Array:
        log = self.log
        return log[np.flatnonzero(np.isnan(log[:, 0])).max(initial=-1) + 1 :]

    def stop(self) -> None:
        self.running = self.awaited = False
        vars(self).pop("_coming", None)

    def record(self, rows: list[Array], contest: Contest) -> None:
        """Log a sample of the running loop. That may make a fit due."""
        self.add(rows)
        self._pace.tick()
        self.awaited = self.awaited or self._is_due(contest)

    @cached_property
    def _pace(self) -> Pace:
        return Pace(self._spec.dt)

    @cached_property
    def _coming(self) -> list[Future[Fitted | None]]:
        """The awaited fit. A copy of the agent, or a loaded one, orders it again."""
        return []

    def arrived(self, contest: Contest, real_time: bool | None) -> Future[Fitted | None] | None:
        """The awaited fit, if the loop is to take it now."""
        if not self._coming:
            self._coming.append(background.submit(self.fit(contest)))
        if not self._coming[0].done() and (self._pace.is_real if real_time is None else real_time):
            return None
        self.awaited = False
        return self._coming.pop()

    def _is_due(self, contest: Contest) -> bool:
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

    def fit(self, contest: Contest) -> OwnFit:
        """The work of fitting the log as it stands."""
        leader, lags = contest.model_leads and contest.filter, None
        if leader and leader.noise_driven.all():
            short = len(self.log) <= ROWS_TO_CHOOSE_LAGS
            lags = leader.dynamics.lags if short or self._leaves_only_noise(leader) else None
        return OwnFit(self._use, self.log, self.kernel, self.nominal, self._exact, lags)

    def _leaves_only_noise(self, leader: FittedBelief) -> bool:
        """If not, what looks like noise in the process may be lags that the model lacks."""
        return self._spec.noise_std is not None and bool(np.all(leader.noise < self._explained))

    def _make_room(self, state: dict[str, Any]) -> None:
        self.log = np.zeros((len(state["log"]), self.log.shape[1]))
