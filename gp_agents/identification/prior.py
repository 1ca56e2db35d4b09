"""Models before there are any data: a GP about the user's nominal model, or about no change."""

from typing import Any

import numpy as np

from gp_agents.arrays import Records
from gp_agents.dynamics.interface import Lags
from gp_agents.dynamics.lagged import LaggedGP
from gp_agents.dynamics.nominal import NominalFunction
from gp_agents.dynamics.sensor import sensors_with
from gp_agents.gp.affine import (
    GAIN_VARIANCE,
    LEAST_NOISE,
    OFFSET_VARIANCE,
    SLOPE_VARIANCE,
    UNKNOWN_NOISE,
)
from gp_agents.gp.families import KernelChoice, usual_length
from gp_agents.identification import lagged_models
from gp_agents.identification.model import ANCHORS, Model
from gp_envs.checks import Array
from gp_envs.spec import LoopSpec

# In half-ranges squared. A model worth giving is right to a few percent of the range in one step.
_MODEL_ERROR = 0.05**2
_UNKNOWN_NOISE = 0.01**2
_CURVE_VARIANCE, _LENGTH = 0.2, 0.5  # about the middle of BD-RGP's members
_LAG_SCATTER = 0.2  # of a half-range: how far the lags of one signal are taken to differ


def prior_model(
    spec: LoopSpec, lags: Lags, kernel: KernelChoice, nominal: NominalFunction
) -> Model:
    """Its trained region is the spec's ranges."""
    dynamics, anchors = _over_the_ranges(spec, lags, kernel, nominal, _MODEL_ERROR)
    dynamics = dynamics.changed(linear_variance=_MODEL_ERROR)
    noise = _noise(spec, _UNKNOWN_NOISE)
    posterior = dynamics.prior_mean, dynamics.prior_variance
    # Nothing says where the noise enters.
    return _model(spec, dynamics, posterior, sensors_with(noise / 2, noise / 2), anchors, "nominal")


def blank_model(spec: LoopSpec, lags: Lags, kernel: KernelChoice) -> Model:
    """BD-RGP's prior, for a quick plant that noise drives. It need not be affine in u."""
    dynamics, anchors = _over_the_ranges(spec, lags, kernel, None, _CURVE_VARIANCE)
    mean, variance = np.zeros((2, spec.n_y, dynamics.gp.terms))
    mean[:, 1 : 1 + spec.n_y] = np.eye(spec.n_y)
    slopes = lags.of_channels(
        np.full(spec.n_y, SLOPE_VARIANCE), np.full(dynamics.n_u, GAIN_VARIANCE)
    )
    variance[:] = dynamics.prior_variance.reshape(mean.shape)
    variance[:, : 1 + len(slopes)] = OFFSET_VARIANCE, *slopes
    sensors = sensors_with(_noise(spec, UNKNOWN_NOISE))
    return _model(spec, dynamics, (mean.ravel(), variance.ravel()), sensors, anchors, "prior")


def _noise(spec: LoopSpec, if_unknown: float) -> Array:
    noise = spec.scaled_noise_std
    return np.full(spec.n_y, if_unknown) if noise is None else np.clip(noise**2, LEAST_NOISE, 1.0)


def _over_the_ranges(
    spec: LoopSpec, lags: Lags, kernel: KernelChoice, nominal: Any, variance: float
) -> tuple[LaggedGP, Array]:
    """A GP with curves of this variance, and regressors that fill the spec's ranges."""
    n_u = spec.n_u + spec.n_d
    rng, dims = np.random.default_rng(0), lags.width(spec.n_y, n_u)
    anchors = lags.of_channels(*(rng.uniform(-1, 1, (ANCHORS, n)) for n in (spec.n_y, n_u)))
    anchors = np.clip(anchors + _LAG_SCATTER * rng.standard_normal(anchors.shape), -1, 1)
    anchors[0] = 0.0  # where a rehearsal starts
    linear = lagged_models.linear_model(lags, spec.input_scale, spec.y_scale, nominal)
    length = _LENGTH * usual_length(dims)
    kernels = lagged_models.kernels_for(linear, kernel, length, np.full(spec.n_y, variance))
    return lagged_models.with_curves(linear, kernels, anchors), anchors


def _model(
    spec: LoopSpec, dynamics: LaggedGP, weights: Any, sensors: Records, anchors: Array, method: str
) -> Model:
    """`weights` holds their means and variances."""
    return Model(
        dynamics=dynamics,
        weights=weights[0],
        cov=np.diag(weights[1]),
        sensors=sensors,
        anchors=anchors,
        u_scale=spec.input_scale,
        y_scale=spec.y_scale,
        dt=spec.dt,
        n_d=spec.n_d,
        u_names=spec.u_names + spec.d_names,
        y_names=spec.y_names,
        method=method,
    )
