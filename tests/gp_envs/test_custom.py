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
