import gc
import pickle

import control
import gymnasium as gym
import numpy as np
import pytest
from scipy.linalg import expm

import gp_agents
import gp_envs
from gp_envs import LoopSpec

SPEC = LoopSpec((-1, 1), (-2, 2), dt=0.5)
U = np.random.default_rng(0).uniform(-1, 1, 20)


def leak(y, u, pole=0.5):
    return pole * y + u


def test_a_function_takes_scheduled_parameters(open_loop):
    env = gp_envs.from_function(leak, SPEC, parameters={"pole": [0.5, 0.5, 0.0]})
    y = open_loop(pickle.loads(pickle.dumps(env)), np.ones(5))
    np.testing.assert_allclose(y[:, 0], [0, 1, 1.5, 1, 1])


def test_a_stiff_ode_matches_the_matrix_exponential(open_loop):
    a = np.array([[-1, 1, 0], [0, -1e6, 1e6], [0, 0, 0]])
    env = gp_envs.from_ode(lambda x, u: a[:2] @ [*x, u], SPEC, x0=[0, 0], output=lambda x: 2 * x[0])
    x, expected = np.zeros(2), []
    for u in U:
        expected.append(2 * x[0])
        x = expm(0.5 * a)[:2] @ [*x, u]
    np.testing.assert_allclose(open_loop(env, U)[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize("form", ["continuous", "discrete", "nonlinear"])
def test_python_control_systems(form, open_loop):
    system = control.tf([1], [1, 1, 1])
    sampled, ss = system.sample(0.5), control.ss(system)
    nonlinear = control.nlsys(
        lambda t, x, u, p: ss.A @ x + ss.B @ u,
        lambda t, x, u, p: ss.C @ x,
        states=2,
        inputs=1,
        outputs=1,
    )
    chosen = {"continuous": system, "discrete": sampled, "nonlinear": nonlinear}[form]
    expected = control.forced_response(sampled, U=U).outputs
    np.testing.assert_allclose(
        open_loop(gp_envs.from_control(chosen, SPEC), U)[:, 0], expected, atol=1e-6
    )


def test_feedthrough_and_a_wrong_sample_time_are_refused():
    with pytest.raises(ValueError, match="feedthrough"):
        gp_envs.from_control(control.tf([1, 2], [1, 1]), SPEC)
    with pytest.raises(ValueError, match="dt"):
        gp_envs.from_control(control.tf([1], [1, -0.5], 0.1), SPEC)


def test_a_foreign_environment_is_tracked_but_has_no_oracle():
    pendulum = gym.make("Pendulum-v1", g=0.5)
    env = gp_envs.from_gymnasium(pendulum, output=2, y_range=(-4, 4), dt=0.05)
    episode = gp_agents.rollout(env, gp_agents.BDRGP(env, seed=0), 0)
    assert np.median(episode.errors[50:]) < 1e-3
    with pytest.raises(gp_agents.UnsuitablePlant, match="GPMPC"):
        gp_agents.Oracle(env)
    with pytest.raises(ValueError, match="continuous actions"):
        gp_envs.from_gymnasium(gym.make("CartPole-v1"), output=0, y_range=(-1, 1))


@pytest.mark.parametrize("step", [lambda y, u: 100 * y + 1, lambda y, u: np.nan])
def test_divergence_terminates_within_the_declared_space(step):
    env = gp_envs.from_function(step, SPEC)
    env.reset(seed=0)
    for _ in range(10):
        obs, reward, terminated, truncated, _ = env.step([0])
        if terminated:
            break
    assert terminated and not truncated and obs in env.observation_space and np.isfinite(reward)


@pytest.mark.parametrize("x0", [None, [0], [0, 0, 0]])
@pytest.mark.parametrize("build", [gp_envs.from_ode, gp_envs.from_function])
def test_a_state_of_the_wrong_length_names_x0(build, x0, open_loop):
    with pytest.raises(ValueError, match="x0"):
        open_loop(build(lambda x, u: [x[1], u - x[0]], SPEC, x0=x0), U)


def nonlinear(rates, output=None, inputs=1, **options):
    return control.nlsys(rates, output, states=1, inputs=inputs, outputs=1, **options)


def test_feedthrough_that_cancels_or_hides_at_the_start_is_refused(open_loop):
    two = LoopSpec(([-1, -1], [1, 1]), (-2, 2))
    with pytest.raises(ValueError, match="feedthrough"):
        gp_envs.from_control(control.ss(-1, [[1, 1]], 1, [[1, -1]]), two)
    hidden = nonlinear(lambda t, x, u, p: u - x, lambda t, x, u, p: x + x * u)
    with pytest.raises(ValueError, match="feedthrough"):
        open_loop(gp_envs.from_control(hidden, SPEC), U)


def test_an_unstated_or_slightly_wrong_time_base_is_refused():
    with pytest.raises(ValueError, match="dt=None"):
        gp_envs.from_control(control.ss(0.5, 1, 1, 0, None), SPEC)
    with pytest.raises(ValueError, match="dt"):
        gp_envs.from_control(control.ss(0.5, 1, 1, 0, 2e-9), LoopSpec((0, 1), (0, 1), dt=1e-9))


@pytest.mark.parametrize("dt", [0, 0.5])
def test_time_runs_and_restarts_with_each_episode(dt):
    system = nonlinear(lambda t, x, u, p: np.cos(t), lambda t, x, u, p: x + t, dt=dt)
    env, t = gp_envs.from_control(system, SPEC), 0.5 * np.arange(1, 9)
    for _ in range(2):
        env.reset(seed=0)
        y = [env.step([0.0])[0][0] for _ in t]
        np.testing.assert_allclose(y, t + (np.cos(t - dt) if dt else np.sin(t)), atol=1e-6)


def test_parameters_reach_a_systems_dynamics_and_output(open_loop):
    system = nonlinear(
        lambda t, x, u, p: p["pole"] * x + p["gain"] * u,
        lambda t, x, u, p: p["sensor"] * x,
        params={"pole": 0.5, "gain": 1, "sensor": 1},
        dt=0.5,
    )
    env = gp_envs.from_control(system, SPEC, x0=1, parameters={"pole": [1, 0], "sensor": 3})
    np.testing.assert_allclose(open_loop(env, np.ones(3))[:, 0], [3, 6, 3])
    assert not gp_agents.rollout(env, gp_agents.Oracle(env), 0).failure
    for other in system, control.tf(1, [1, 1]):
        with pytest.raises(ValueError, match="unknown parameter 'pol'"):
            gp_envs.from_control(other, SPEC, parameters={"pol": 1})


@pytest.mark.parametrize("sign", [1, -1], ids=["stable", "unstable"])
def test_a_transfer_matrix_is_the_sum_of_its_entries(sign, open_loop):
    gains, lags = np.array([[2, -1, 0], [0.5, 3, 1]]), np.array([[9, 12, 1], [7, 9 * sign, 4]])
    system = control.tf(gains[..., None].tolist(), [[[lag, 1] for lag in row] for row in lags])
    env = gp_envs.from_control(system, LoopSpec(([-1] * 3, [1] * 3), ([-2] * 2, [2] * 2)))
    u = np.array([1, 0.5, -0.2])
    expected = [(gains * (1 - np.exp(-t / lags))) @ u for t in range(10)]
    np.testing.assert_allclose(open_loop(env, np.tile(u, (10, 1))), expected, atol=1e-10)


def test_an_unstable_pole_that_entries_share_can_be_stabilised():
    system = control.tf([[[1], [2]]], [[[1, -1], [1, -1]]])
    env = gp_envs.from_control(system, LoopSpec(([-9, -9], [9, 9]), (-2, 2), dt=0.5))
    y = env.reset(seed=0)[0][0]
    for _ in range(150):
        y = env.step([1 - 2 * y, 0.5])[0][0]
    assert y == pytest.approx(2)


class Tank(gym.Env, gym.utils.EzPickle):
    """Refuses to be stepped past its own end, and counts the copies that are open."""

    observation_space = action_space = gym.spaces.Box(-9, 9, (1,), np.float64)
    in_use = 0

    def __init__(self, length=1000):
        gym.utils.EzPickle.__init__(self, length)
        self.length, self.gain, self.clock = length, 1.0, None
        self.engine = (None for _ in ())  # cannot be copied

    def reset(self, *, seed=None, options=None):
        Tank.in_use += self.clock is None
        self.clock = 0
        return np.zeros(1), {}

    def step(self, action):
        self.clock += 1
        assert self.clock <= self.length
        return self.gain * action, 0.0, False, self.clock == self.length, {}

    def close(self):
        Tank.in_use -= 1


def tracked(env, **options):
    return gp_envs.from_gymnasium(env, output=0, y_range=(-9, 9), **options)


def test_attributes_set_after_construction_reach_every_copy():
    tank = Tank()
    tank.gain = 3.0
    env = tracked(gym.wrappers.OrderEnforcing(tank))
    env.reset(seed=0)
    for twin in env, pickle.loads(pickle.dumps(env)):
        assert twin.step([2.0])[0][0] == 6
    assert tank.clock is None


def test_a_foreign_truncation_ends_the_episode_but_a_time_limit_does_not():
    limited = gym.wrappers.TimeLimit(Tank(length=5), 3)
    env = tracked(limited)
    episode = gp_agents.rollout(env, gp_agents.STR(env, seed=0), 0)
    assert len(episode.y) == 5 and np.isfinite(episode.criterion())
    assert limited._max_episode_steps == 3

    lanes = gp_envs.TrackingVectorEnv(env.task, 2)
    lanes.reset(seed=0)
    ends = [lanes.step(np.ones((2, 1)))[3].all() for _ in range(12)]
    assert list(np.flatnonzero(ends)) == [4, 10]


def test_copies_are_closed_with_their_environment_or_when_it_is_dropped():
    gc.collect()
    before, env = Tank.in_use, tracked(Tank())
    lanes = gp_envs.TrackingVectorEnv(env.task, 3)
    env.reset(seed=0), lanes.reset(seed=0)
    assert Tank.in_use == before + 4
    lanes.close()
    assert Tank.in_use == before + 1 and env.step([1.0])[0][0] == 1
    env.close()
    assert Tank.in_use == before
    env.reset(seed=0)
    del env
    assert Tank.in_use == before
