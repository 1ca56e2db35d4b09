"""How a controller comes by a model of its own: it logs samples, and fits them."""

from functools import cache
from typing import Any

import numpy as np

from gp_agents.dynamics.interface import Lags
from gp_agents.dynamics.nominal import NominalFunction, checked_nominal
from gp_agents.gp.families import DEFAULT_KERNEL, KernelChoice, checked_choice, scaled_kernel
from gp_agents.gp.kernels import Kernel
from gp_agents.identification.dataset import MAX_REGRESSORS, MIN_ROWS
from gp_agents.identification.identify import identify, identify_exact
from gp_agents.identification.model import Model
from gp_agents.identification.prior import prior_model
from gp_agents.identification.rows import columns_of, rows_with_history
from gp_agents.scale import scaled, unscaled
from gp_agents.storage import Storable
from gp_envs.checks import Array, whole
from gp_envs.spec import LoopSpec

_SPARE_ROWS = 5  # beyond the least that can be fitted, since lags use some up
_ROWS_PER_REGRESSOR = 3
_ROWS_TO_CHOOSE_LAGS = 100  # a shorter log cannot tell them apart


def least_samples(spec: LoopSpec) -> int:
    """How many a first fit needs."""
    width = spec.past_size + spec.n_u - spec.delay * spec.n_u
    return max(MIN_ROWS + _SPARE_ROWS, _ROWS_PER_REGRESSOR * width)


class Commissioning(Storable):
    """The samples that a controller has logged, and the options of its fits.

    Args:
        exact: Fit Gregorčič & Lightbody's model in place of the default.

    Attributes:
        log: Rows [u[k-1], y[k]] in the spec's scale, with a row of NaN before each run.
    """

    saved_state = ("log",)

    def __init__(
        self,
        spec: LoopSpec,
        kernel: KernelChoice,
        nominal: NominalFunction | None,
        *,
        exact: bool = False,
    ) -> None:
        self._spec, self._exact = spec, exact
        self.kernel, self.nominal = checked_choice(kernel), checked_nominal(nominal)
        self._lags = Lags(spec.y_lags, max(spec.u_lags - spec.delay, 0), spec.delay)
        self.least_samples = least_samples(spec)
        self.log = np.zeros((0, spec.n_u + spec.n_y))

    def check(self) -> None:
        """Refuse now what a fit would refuse in the running loop."""
        spec, lags = self._spec, Lags.checked(*self._lags)
        whole("the number of regressors", lags.width(spec.n_y, spec.n_u), 1, MAX_REGRESSORS)
        scaled_kernel(self.kernel, lags.of_channels(spec.y_scale, spec.u_scale), 1.0, 1.0)

    def prior(self) -> Model | None:
        """The model to use before there are any data, if the user knows one."""
        return self.nominal and prior_model(self._spec, self._lags, self.kernel, self.nominal)

    def stand_in(self) -> Model:
        """A model of the right sizes, to rehearse with: a lag driven by the mean of the inputs."""
        spec = self._spec

        def lag(y: Any, u: Any) -> Array:
            level = scaled(np.ravel(y), spec.y_scale) + scaled(np.ravel(u), spec.u_scale).mean()
            return unscaled(level / 2, spec.y_scale)

        return prior_model(spec, Lags(1, 0, spec.delay), DEFAULT_KERNEL, lag)

    def add(self, rows: list[Array]) -> None:
        self.log = np.vstack([self.log, *rows])

    def _columns(self) -> tuple[Array, Array]:
        u, y = columns_of(self.log, self._spec.n_u)
        return unscaled(u, self._spec.u_scale), unscaled(y, self._spec.y_scale)

    def usable_samples(self) -> int:
        return len(rows_with_history(*self._columns(), self._lags.history))

    def fit(self) -> Model:
        """Raises a ValueError if the log cannot be fitted."""
        spec, (u, y) = self._spec, self._columns()
        if np.all(np.nanmax(y, axis=0) == np.nanmin(y, axis=0)):
            raise ValueError("no output has moved, as if the sensor were frozen")
        options: dict[str, Any] = {"dt": spec.dt, "kernel": self.kernel, "nominal": self.nominal}
        if self._exact:
            return identify_exact(u, y, **options, **self._lags._asdict())
        # The spec's lags hold, unless they are only the default and nothing else depends on them.
        bound = spec.y_lags > 1 or self.nominal or isinstance(self.kernel, Kernel)
        given = bound or len(u) <= _ROWS_TO_CHOOSE_LAGS
        options |= self._lags._asdict() if given else {"delay": spec.delay or None}
        return identify(u, y, feedback=True, u_names=spec.u_names, y_names=spec.y_names, **options)

    def _make_room(self, state: dict[str, Any]) -> None:
        self.log = np.zeros((len(state["log"]), self.log.shape[1]))


@cache
def toy_model() -> Model:
    """Fitting it reaches all the compiled code of identification."""
    u = np.sin(np.arange(40.0) ** 2)
    return identify(u, np.roll(np.sin(3 * u), 1), y_lags=1, u_lags=0, delay=0)
