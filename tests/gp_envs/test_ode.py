"""Differential equations that jump or blow up, against closed forms."""

import math

import numpy as np
import pytest

from gp_envs import LoopSpec, from_ode
from gp_envs.custom import ode

DT = 0.5
SPEC = LoopSpec((-3, 3), (-5, 5), dt=DT)
# Stuck from rest, sliding, stopping within a sample, barely stuck, barely free, and reversing.
U = np.array([0.5, 2, 2, 0.3, 0, 0, 0.999, -0.9, 1.001, 3, -3, -3, 0, 0, 0, 0])


def block(forces):
    """Position and speed of a unit mass under unit Coulomb friction, before each force."""
    position, speed, rows = 0.0, 0.0, []
    for u in forces:
        rows.append((position, speed))
        left = DT
        while left and (speed or abs(u) > 1):
            rate = u - np.sign(speed or u)
            time = min(left, -speed / rate) if rate * speed < 0 else left
            position += speed * time + rate * time**2 / 2
            speed, left = (speed + rate * time if time == left else 0.0), left - time
    return np.array(rows)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e4])
def test_coulomb_friction_slides_and_sticks_in_any_units(unit, open_loop):
    calls = []

    def rates(x, u):
        calls.append(None)
        return [x[1], unit * (u - np.sign(x[1]))]

    spec = LoopSpec((-3, 3), ([-5 * unit] * 2, [5 * unit] * 2), dt=DT)
    np.testing.assert_allclose(open_loop(from_ode(rates, spec), U) / unit, block(U), atol=1e-6)
    assert len(calls) < 4000 * len(U)


@pytest.mark.parametrize(
    ("rates", "x0", "output"),
    [
        (lambda v, u: u - np.sign(v), 0, None),
        (lambda v, u: u - (1 if v > 2 else -1), 2, lambda v: v - 2),
        (lambda x, u: [x[1] - np.sign(x[0]), 1e7 * (u - x[1])], [0, 0], None),
        (lambda v, u: [u, 0] + np.sign(v[0] - v[1]) * np.array([-0.5, 0.5]), [1, 1], np.diff),
    ],
    ids=["alone", "on a belt", "behind a stiff drive", "between two masses"],
)
def test_other_forms_of_friction(rates, x0, output, open_loop):
    speed = open_loop(from_ode(rates, SPEC, x0=x0, output=output), U)[:, 0]
    np.testing.assert_allclose(-speed if output is np.diff else speed, block(U)[:, 1], atol=3e-5)


def test_a_growing_force_breaks_away_on_time(open_loop):
    env = from_ode(lambda x, u: [x[1] - np.sign(x[0]), 0.3], SPEC, x0=[0, 0])
    since = np.maximum(DT * np.arange(12) - 1 / 0.3, 0)
    np.testing.assert_allclose(open_loop(env, np.zeros(12))[:, 0], 0.15 * since**2, atol=1e-6)


def test_a_spring_stops_where_friction_holds_it(open_loop):
    """Each half swing loses twice the friction: 3.5, -1.5, and then -0.5 for good."""
    env = from_ode(lambda x, u: [x[1], -x[0] - np.sign(x[1])], SPEC, x0=[3.5, 0])
    np.testing.assert_allclose(open_loop(env, np.zeros(18))[13:, 0], -0.5, atol=1e-6)


def test_equations_need_not_hold_beside_the_solution(open_loop):
    env = from_ode(lambda x, u: [u - 50 * x[0], math.sqrt(x[1])], SPEC, x0=[0, 0])
    assert open_loop(env, np.ones(3))[-1, 0] == pytest.approx(0.02)


@pytest.mark.parametrize(
    ("rates", "x0", "escape"),
    [
        (lambda x, u: x**2 + u, 0, math.pi / 2),
        (lambda x, u: math.exp(x), 0.1, math.exp(-0.1)),
        (lambda x, u: [-x[0], x[1] ** 2], [1, 0.8], 1.25),
        (lambda x, u: -1 / x, 1.2, 0.72),
        (lambda x, u: [x[1], -1 / x[0] ** 2], [1, 0], math.pi / 8**0.5),
    ],
)
def test_a_blow_up_terminates_in_the_sample_where_it_happens(rates, x0, escape):
    env = from_ode(rates, SPEC, x0=x0)
    env.reset(seed=0)
    ended = [env.step([1.0])[2] for _ in range(math.ceil(escape / DT))]
    assert ended[-1] and not any(ended[:-1])


def test_rates_that_cannot_be_integrated_raise(monkeypatch):
    monkeypatch.setattr(ode, "MAX_EVALUATIONS", 5000)
    rng = np.random.default_rng(0)
    env = from_ode(lambda x, u: rng.normal(), SPEC)
    env.reset(seed=0)
    with pytest.raises(RuntimeError, match="random"):
        env.step([0.0])
