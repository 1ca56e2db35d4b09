from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

from gp_agents.dynamics.interface import Lags
from gp_agents.dynamics.sensor import sensors_with
from gp_agents.identification.assembly import assembled
from gp_agents.identification.dataset import Dataset
from gp_agents.identification.lagged_models import fit_one_step, linear_model
from gp_envs import Plant, TrackingEnv

NOISE = 0.005


class LinearPlant:
    """y = sum of b_j(q) / a(q) u_j, each input after its own delay. It is run by scipy."""

    def __init__(self, a, b, delays):
        self.a, self.b, self.delays = a, b, delays

    def outputs(self, u):
        """After each row of u, from rest at zero."""
        paths = zip(self.b, self.delays, u.T, strict=True)
        return sum(lfilter([0] * delay + list(b), self.a, each) for b, delay, each in paths)

    def model(self, hold=20, **fields):
        """The right one, with a sensor's noise."""
        levels = np.random.default_rng(0).uniform(-1, 1, (40, len(self.b)))
        u = np.repeat(levels, hold, axis=0)
        data = Dataset(u, np.append(0, self.outputs(u)[:-1]), dt=1.0)
        lags = Lags.with_delays(len(self.a) - 1, len(self.b[0]) - 1, self.delays)
        rows, dynamics = data.rows(lags), linear_model(lags, *data.scales, None)
        fit = fit_one_step(dynamics, rows, rows.all, np.array([1e-10]))
        sensors = sensors_with(np.zeros(1), (NOISE / data.y_scale[1]) ** 2)
        return replace(assembled(data, rows, fit, sensors, "linear"), **fields)

    def env(self, spec, reference, **options):
        """Its state is the past outputs, then each input's past."""
        order, memory = len(self.a) - 1, max(self.delays) + len(self.b[0])
        taps = np.zeros((len(self.b), memory))
        for row, b, delay in zip(taps, self.b, self.delays, strict=True):
            row[delay : delay + len(b)] = b

        def advance(x, u, p):
            y, past = x[0, :order], x[0, order:].reshape(taps.shape)
            past[:] = np.column_stack([u[0], past[:, :-1]])
            y[:] = np.sum(taps * past) - y @ self.a[1:], *y[:-1]

        start = np.zeros(order + taps.size)
        plant = Plant(spec=spec, advance=advance, start=start, reference=reference)
        return TrackingEnv(plant, **options)


@pytest.fixture
def linear_plant():
    return LinearPlant
