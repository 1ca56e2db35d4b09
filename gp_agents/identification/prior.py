"""A model before there are any data: the user's nominal one, with a GP for what it may miss."""

import numpy as np

from gp_agents.dynamics.interface import Lags
from gp_agents.dynamics.nominal import NominalFunction
from gp_agents.dynamics.sensor import sensors_with
from gp_agents.gp.affine import LEAST_NOISE
from gp_agents.gp.families import KernelChoice, usual_length
from gp_agents.identification import lagged_models
from gp_agents.identification.model import ANCHORS, Model
from gp_envs.spec import LoopSpec

# In half-ranges squared. A model worth giving is right to a few percent of the range in one step.
_MODEL_ERROR = 0.05**2
_UNKNOWN_NOISE = 0.01**2
_LAG_SCATTER = 0.2  # of a half-range: how far the lags of one signal are taken to differ


def prior_model(
    spec: LoopSpec, lags: Lags, kernel: KernelChoice, nominal: NominalFunction
) -> Model:
    """Its trained region is the spec's ranges."""
    rng, dims = np.random.default_rng(0), lags.width(spec.n_y, spec.n_u)
    anchors = lags.of_channels(*(rng.uniform(-1, 1, (ANCHORS, n)) for n in (spec.n_y, spec.n_u)))
    anchors = np.clip(anchors + _LAG_SCATTER * rng.standard_normal(anchors.shape), -1, 1)
    anchors[0] = 0.0  # where a rehearsal starts
    linear = lagged_models.linear_model(lags, spec.u_scale, spec.y_scale, nominal)
    linear = linear.changed(linear_variance=_MODEL_ERROR)
    variances = np.full(spec.n_y, _MODEL_ERROR)
    kernels = lagged_models.kernels_for(linear, kernel, usual_length(dims) / 2, variances)
    noise = np.full(spec.n_y, _UNKNOWN_NOISE)
    if spec.noise_std is not None:
        noise = np.maximum((spec.noise_std / spec.y_scale[1]) ** 2, LEAST_NOISE)
    dynamics = lagged_models.with_curves(linear, kernels, anchors)
    return Model(
        dynamics=dynamics,
        weights=dynamics.prior_mean,
        cov=np.diag(dynamics.prior_variance),
        sensors=sensors_with(noise / 2, noise / 2),  # nothing says where the noise enters
        anchors=anchors,
        u_scale=spec.u_scale,
        y_scale=spec.y_scale,
        dt=spec.dt,
        u_names=spec.u_names,
        y_names=spec.y_names,
        method="nominal",
    )
