"""The belief behind dual control: the next output as y = f(x) + g(x) u, for the observed past x."""

import numpy as np

from gp_agents.arrays import Records
from gp_agents.dynamics.nominal import Nominal, NominalFunction, checked_nominal
from gp_agents.estimation.estimator import Estimator, expect_no_change
from gp_agents.estimation.signals import Buffers, Signals
from gp_agents.gp import affine
from gp_envs.checks import Array
from gp_envs.jit import in_place
from gp_envs.spec import LoopSpec

_SECANT = 0.5  # a nominal model becomes the line through its values at these scaled inputs, + and -


@in_place
def _expect(buffers: Buffers, moments: Records, doubt: float, output: int) -> None:
    mean, variance = affine.prediction(moments[0], buffers.applied[0])
    buffers.expected[output].mean, buffers.expected[output].variance = mean, variance + doubt


class OneStepEstimator(Estimator):
    """A regressor of the tracked output. With `nominal`, it learns only what that misses."""

    saved_state = ("regressor",)

    def __init__(
        self, spec: LoopSpec, regressor: affine.AffineRegressor, nominal: NominalFunction | None
    ) -> None:
        if regressor.dims != spec.past_size:
            raise ValueError(f"the spec has {spec.past_size} regressors, not {regressor.dims}")
        self.regressor, self._output, self._past = regressor, spec.tracked[0], spec.past_size
        self._held, self._nominal = spec.y_lags * spec.n_y, None
        if checked_nominal(nominal):
            x_scale = np.insert(spec.obs_scale[:, : self._past], [self._held], spec.u_scale, axis=1)
            self._nominal = Nominal(nominal, x_scale, spec.y_scale, spec.y_lags)  # type: ignore[arg-type]
        self._known, self._has_others = (0.0, 0.0), spec.n_y > 1

    def moments(self, x: Array) -> Records:
        """The `affine.MOMENTS`, as an array of one, for the past in a scaled observation."""
        self.regressor.focus(x)
        if self._nominal is None:
            return self.regressor.focused
        ends = (np.insert(x, self._held, u) for u in (-_SECANT, _SECANT))
        low, high = (self._nominal.at(end)[self._output] for end in ends)
        replaced = 0.0 if self.regressor.persistent is None else x[self.regressor.persistent]
        self._known = f, g = (low + high) / 2 - replaced, (high - low) / (2 * _SECANT)
        moments = self.regressor.focused.copy()
        moments["f"] += f
        moments["g"] += g
        return moments

    def learn(self, u: float, y: float) -> None:
        """That u gave y after the past whose moments were last asked for."""
        f, g = self._known
        self.regressor.update(u, y - f - g * u)

    def predict(self, signals: Signals) -> None:
        if self._has_others:
            expect_no_change(signals)
        moments = self.moments(signals.past)
        _expect(signals.buffers, moments, self.regressor.overconfidence, self._output)

    def correct(self, signals: Signals, learn: bool) -> None:
        if learn and signals.trusted and not signals.patched:
            self.learn(signals.applied.item(), signals.measured.item(self._output))
