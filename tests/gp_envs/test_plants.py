import gymnasium as gym
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import brentq

from gp_envs import TrackingEnv, random_plant


def lag(x, u):
    return ((0.5 + 1.5 / (1 + x**2 / 4)) * u - x) / (2 + np.tanh(x))


def cstr(x, u):
    ca, t = x
    r = 7.2e10 * np.exp(-8750 / t) * ca
    return [1 - ca - r, 350 - t + 5e4 * r / 239 + 5e4 * (u[0] - t) / 23900]


def tanks(h, u):
    s = np.array([0.233, 0.242, 0.127, 0.127]) * np.sqrt(2 * 981 * np.maximum(h, 0))
    inflow = np.array([s[2] + 0.4 * u[0], s[3] + 0.4 * u[1], 0.6 * u[1], 0.6 * u[0]])
    return (inflow - s) / [50.27, 50.27, 28.27, 28.27]


def mixing(x, u):
    q, feeds = np.array([16.6, 0.55, u[0]]), np.array([[0.003, -0.03, -0.00305], [0, 0.03, 5e-5]])
    level = (q.sum() - 4.586 * (x[2] + 11.5) ** 0.607) / 207
    return [*((feeds - x[:2, None]) @ q / (207 * x[2])), level]


def ph(x):
    def balance(p):
        buffer = (1 + 2 * 10 ** (p - 10.25)) / (1 + 10 ** (6.35 - p) + 10 ** (p - 10.25))
        return x[0] + 10 ** (p - 14) - 10**-p + x[1] * buffer

    return [brentq(balance, 0, 14)]


@pytest.mark.parametrize(
    ("env_id", "rates", "dt", "output"),
    [
        ("GPLag-v0", lag, 0.5, None),
        ("GPCSTR-v0", cstr, 26 / 60, None),
        ("GPFourTank-v0", tanks, 3, None),
        ("GPpH-v0", mixing, 15, ph),
    ],
)
def test_continuous_plants_match_solve_ivp(env_id, rates, dt, output):
    env, rng = TrackingEnv(env_id, noise_std=0), np.random.default_rng(0)
    env.reset(seed=0)
    x, n_y = np.array(env.task.plant.start[bool(output) :]), env.loop_spec.n_y
    for u in rng.uniform(*env.loop_spec.u_range, (25, env.loop_spec.n_u)):
        run = solve_ivp(lambda _, x, u=u: rates(x, u), (0, dt), x, "Radau", rtol=1e-10, atol=1e-13)
        x = run.y[:, -1]
        np.testing.assert_allclose(env.step(u)[0][:n_y], output(x) if output else x[:n_y], 1e-6)


@pytest.mark.parametrize(
    ("env_id", "equation", "variance"),
    [
        ("GPAffine-v0", lambda y, _, u: 1.5 * y / (1 + y**2) + (2 + np.cos(y)) * u, 0.0025),
        ("GPTanh-v0", lambda y, _, u: 0.95 * np.tanh(y) + np.sin(u), 0.01),
        ("GPCubic-v0", lambda y, _, u: y / (1 + y**2) + u**3, 0.0025),
        (
            "GPSecondOrder-v0",
            lambda y, z, u: 1.5 * y * z / (1 + y**2 + z**2) + 0.35 * np.sin(y + z) + 1.2 * u,
            0.0025,
        ),
    ],
)
def test_discrete_plants_leave_only_their_noise(env_id, equation, variance, open_loop):
    u = np.random.default_rng(0).uniform(-1.5, 1.5, 4000)
    y = open_loop(gym.make(env_id), u)[:, 0]
    noise = y[2:] - equation(y[1:-1], y[:-2], u[1:-1])
    assert y[0] == 0
    assert np.mean(noise**2) == pytest.approx(variance, rel=0.07)


@pytest.mark.parametrize(
    ("env_id", "u", "state", "expected"),
    [
        ("GPCSTR-v0", [300], [0, 1], [0.877, 324.5]),
        ("GPpH-v0", [15.6], [0, 3], [7.03, 14]),
        ("GPFourTank-v0", [20, 40], [0, 1], np.array([32 / 0.233, 28 / 0.242]) ** 2 / 1962),
    ],
)
def test_known_steady_states(env_id, u, state, expected):
    env = TrackingEnv(env_id, noise_std=0, reference=np.zeros(500))
    env.reset(seed=0)
    for _ in range(500):
        env.step(u)
    np.testing.assert_allclose(env.lanes.state[0, state], expected, rtol=1e-3)


def test_the_affine_reference_is_the_documented_one():
    expected = np.append(np.repeat([1, -1, 1], 10), np.sin(2 * np.pi * np.arange(30) / 30))
    np.testing.assert_allclose(
        TrackingEnv("GPAffine-v0").task.example[0][:, 0], expected, atol=1e-12
    )


def test_the_family_is_seeded_and_varied():
    specs = [random_plant(seed).spec for seed in range(30)]
    assert random_plant(4).spec == specs[4] != specs[5]
    assert {spec.y_lags for spec in specs} == {1, 2, 3}
