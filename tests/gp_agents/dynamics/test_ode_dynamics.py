"""A grey box's step and its derivatives, against SciPy's integrator."""

import copy
import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from gp_agents.arrays import slopes_of
from gp_agents.dynamics.interface import Lags
from gp_agents.dynamics.ode import OdeDynamics
from gp_agents.dynamics.unknowns import unknowns_of
from gp_agents.dynamics.user_function import UserFunction
from gp_agents.gp.families import constant, squared_exponential
from gp_agents.gp.sparse import SparseGP
from gp_agents.scale import identity


def plain(function):
    """A form that Numba does not compile."""
    return lambda *arguments, **named: function(*arguments, **named)


def dynamics_of(rates, **guesses):
    """Two states, one input, and a sample of 1, all unscaled."""
    names, unknowns = unknowns_of(guesses, None, ())
    home = np.array([1.0, 1.0, 1.0, *guesses.values()])
    return OdeDynamics(
        rates=UserFunction("rates", rates, (2, 1), names, home, 2),
        output=None,
        unknowns=unknowns,
        dt=1.0,
        lags=Lags(1, 0, 0),
        u_scale=identity(1),
        y_scale=identity(1),
        x_scale=identity(2),
        state_map=np.zeros((3, 2)),
        doubt=np.ones(2),
        entry=np.eye(2, 1),
        gp=SparseGP([constant(3)], 0),
        amplitudes=np.zeros(2),
    )


def outflow(level, k):
    return k * math.sqrt(level)


def tanks(x, u, k):
    return outflow(x[1], k) - outflow(x[0], 0.4), u - outflow(x[1], k)


def pendulum(x, u, k):
    return [x[1], u - k * np.sin(x[0])]


def stiff(x, u, k):
    return np.array([x[1] - x[0] ** 3, k * (u - x[1] ** 2)])


@pytest.mark.parametrize(("rates", "k"), [(tanks, 0.3), (pendulum, 6.0), (stiff, 1e4)])
def test_a_step_and_its_slopes_match_scipy(rates, k):
    def exact(point):
        x, u, weight = point[:2], point[2], point[3]
        slope = lambda t, x: rates(x, u, k * np.exp(weight))  # noqa: E731
        return solve_ivp(slope, (0, 1), x, "LSODA", rtol=1e-11, atol=1e-12).y[:, -1]

    point = np.array([0.8, 0.5, 0.6, 0.0])
    simulator = dynamics_of(plain(rates), k=k).simulator(np.zeros(1))
    step = simulator.linearise(point[None, :2], point[None, 2:3], np.eye(1))
    found = np.hstack([step.by_state[0], step.by_input[0], simulator.system.out.by_weights])
    assert np.allclose(step.state[0], exact(point), atol=1e-4)
    assert np.allclose(found, slopes_of(exact, point, np.full(4, 100.0)), atol=0.02)


def test_compiled_and_plain_agree_also_below_an_empty_tank():
    quick, slow = dynamics_of(tanks, k=0.9), dynamics_of(plain(tanks), k=0.9)
    assert quick.rates.is_compiled and not slow.rates.is_compiled
    assert copy.deepcopy(quick).rates is quick.rates
    assert "_compiled" not in vars(pickle.loads(pickle.dumps(quick)).rates)
    inputs = np.repeat([0.0, 0.4], 10)[:, None]
    runs = [
        d.simulator(np.zeros(1)).outputs(np.ones(2), np.zeros(1), inputs, 20) for d in (quick, slow)
    ]
    assert np.allclose(*runs, atol=1e-6)
    assert abs(runs[0][9, 0]) < 2e-3 and runs[0][-1, 0] > 0.8


def test_a_state_sticks_to_a_jump_and_forgets_where_it_began():
    def brim(x, u, k):
        return [0.0, 0.0 if x[1] >= 1 else k * u]

    simulator = dynamics_of(plain(brim), k=0.2).simulator(np.zeros(1))
    step = simulator.linearise(np.array([[0.0, 0.9]]), np.ones((1, 1)))
    assert abs(step.state[0, 1] - 1) < 2e-3 and abs(step.by_state[0, 1, 1]) < 0.05


def test_a_run_that_blows_up_stays_finite():
    simulator = dynamics_of(plain(lambda x, u, k: k * x**2), k=3.0).simulator(np.zeros(1))
    y = simulator.outputs(np.ones(2), np.zeros(1), np.ones((1, 1)), 3)
    assert np.isfinite(y).all() and np.all(np.abs(y) > 1e5)


def test_the_slopes_of_a_run_with_a_gp_match_its_differences():
    rng = np.random.default_rng(0)
    gp = SparseGP.spanning([squared_exponential(np.ones(3))], rng.uniform(0, 1, (20, 3)), 4, 1e-6)
    dynamics = replace(dynamics_of(plain(tanks), k=0.3), gp=gp, amplitudes=np.ones(2))
    point, inputs = np.append(0.05 * rng.standard_normal(9), [0.8, 0.7]), np.full((4, 1), 0.3)

    def run(point):
        return dynamics.simulator(point[:9]).outputs(point[9:].copy(), np.zeros(1), inputs, 4)[:, 0]

    found = dynamics.simulator(point[:9]).by_weights(point[9:].copy(), inputs)[1][:, 0]
    assert np.allclose(found, slopes_of(run, point, np.full(11, 300.0)), rtol=0.02, atol=0.005)
