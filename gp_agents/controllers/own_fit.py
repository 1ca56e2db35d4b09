"""A fit to a controller's own log. It holds all that it needs, so another process can make it."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from gp_agents.dynamics.interface import Lags
from gp_agents.dynamics.nominal import NominalFunction
from gp_agents.estimation.mixture import FittedBelief
from gp_agents.gp.families import DEFAULT_KERNEL, KernelChoice, with_parts
from gp_agents.gp.kernels import Kernel
from gp_agents.identification import methods
from gp_agents.identification.arx import GivenLags
from gp_agents.identification.dataset import MIN_ROWS, Dataset
from gp_agents.identification.model import Model
from gp_agents.identification.rows import apart, columns_of, rows_with_history
from gp_agents.scale import unscaled
from gp_envs.checks import Array
from gp_envs.spec import LoopSpec

_FROZEN_ROWS = 12  # of one reading: a healthy sensor seldom gives so many, and only at rest
_SPARE_ROWS = 5  # beyond the least that can be fitted, since lags use some up
_ROWS_PER_REGRESSOR = 3
ROWS_TO_CHOOSE_LAGS = 100  # a shorter log cannot tell them apart


def least_samples(spec: LoopSpec) -> int:
    """How many a first fit needs."""
    width = spec.past_size + spec.n_u - spec.delay * spec.n_u
    return max(MIN_ROWS + _SPARE_ROWS, _ROWS_PER_REGRESSOR * width)


def lags_of(spec: LoopSpec) -> Lags:
    return Lags(spec.y_lags, max(spec.u_lags - spec.delay, 0), spec.delay)


def in_parts(kernel: KernelChoice, spec: LoopSpec, lags: Lags) -> KernelChoice:
    """With a term for the outputs alone, and one for the inputs alone."""
    is_output = lags.of_channels(np.ones(spec.n_y), np.zeros(spec.n_u + spec.n_d)) > 0
    return with_parts(kernel, is_output)


def _without_frozen_runs(y: Array, rows: int) -> Array:
    """A copy with NaN for each reading that is repeated this many times running."""
    kept = y.copy()
    for values in kept.T:
        run = np.cumsum(np.diff(values, prepend=np.nan) != 0)
        values[np.bincount(run)[run] >= rows] = np.nan
    return kept


class Fitted:
    """A model, and a belief over it that is ready to run."""

    def __init__(self, model: Model, belief: FittedBelief) -> None:
        self.model, self.belief = model, belief
        belief.lay_out()

    def __reduce__(self) -> Any:
        """It is laid out again by the thread that receives it, and so not by the loop."""
        return Fitted, (self.model, self.belief)


@dataclass(frozen=True)
class Use:
    """How a controller holds a model: whether it goes on learning, and whether with rivals."""

    spec: LoopSpec
    learns: bool
    weighs_rivals: bool

    def of(self, model: Model) -> Fitted:
        if model.delay < self.spec.delay:
            raise ValueError(
                f"the spec has a delay of {self.spec.delay}, the model {model.delay}: "
                f"identify it with delay={self.spec.delay}"
            )
        belief_for = model.belief_for if self.weighs_rivals else model.filter_for
        return Fitted(model, belief_for(self.spec, learns=self.learns))


@dataclass(frozen=True)
class OwnFit:
    """Call it for the result: None if the log is too short, or a ValueError if it will not fit.

    Attributes:
        log: As `Commissioning` keeps it.
        one_step_lags: If given, the noise is in the process, and a quick fit at these will do.
    """

    use: Use
    log: Array
    kernel: KernelChoice
    nominal: NominalFunction | None
    exact: bool
    one_step_lags: Lags | None

    def __call__(self) -> Fitted | None:
        spec = self.use.spec
        u, y = columns_of(self.log, spec.n_u + spec.n_d)
        y = _without_frozen_runs(y, _FROZEN_ROWS + spec.delay)
        u, y = unscaled(u, spec.input_scale), unscaled(y, spec.y_scale)
        if len(rows_with_history(u, y, lags_of(spec).history)) < least_samples(spec):
            return None
        names = {"u_names": spec.u_names, "y_names": spec.y_names, "d_names": spec.d_names}
        planned, d = apart(u, spec.n_d)
        data = Dataset(planned, y, d=d, dt=spec.dt, nominal=self.nominal, trusted=True, **names)
        return self.use.of(self._model(data))

    def _model(self, data: Dataset) -> Model:
        spec = self.use.spec
        if self.exact:
            return methods.exact_model(data, lags_of(spec), self.kernel)
        if lags := self.one_step_lags:
            return methods.one_step_model(data, lags, in_parts(self.kernel, spec, lags))
        # The spec's lags hold, unless they are only the default and nothing else depends on them.
        bound = spec.y_lags > 1 or self.nominal or isinstance(self.kernel, Kernel)
        if bound or len(self.log) <= ROWS_TO_CHOOSE_LAGS:
            return methods.lagged_model(data, GivenLags(*lags_of(spec)[:3]), self.kernel)
        return methods.lagged_model(data, GivenLags(delay=spec.delay or None), self.kernel)


@cache
def toy_model() -> Model:
    """Fitting it reaches all the compiled code of identification."""
    u = np.sin(np.arange(40.0) ** 2)
    data = Dataset(u, np.roll(np.sin(3 * u), 1), trusted=True)
    return methods.lagged_model(data, GivenLags(1, 0, 0), DEFAULT_KERNEL)
