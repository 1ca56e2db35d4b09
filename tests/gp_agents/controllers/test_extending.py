"""A user's own kind of model, law and agent."""

import copy
from functools import partial

import numpy as np
import pytest
from scipy.signal import lfilter

import gp_agents
from gp_agents import GPIMC, GPMPC, ModelController, fit_dynamics, load, rollout
from gp_envs import LoopSpec, Steps, from_function

SPEC = LoopSpec((0, 3), (0, 10), noise_std=0.01)
TRUE_WEIGHTS = [0.3, 0.2]


class Tank(gp_agents.PlainDynamics):
    """The state is the volume, which is twice the level."""

    saved_state = ()

    def step(self, x, u, weights):
        return x + 2 * (weights[0] * u - weights[1] * np.sqrt(x / 2))

    def output(self, x):
        return x / 2

    def start(self, y, u):
        return 2 * y


class TwoLags(gp_agents.PlainDynamics):
    """The input reaches the output only through a hidden state, which is guessed badly."""

    def step(self, x, u, weights):
        return [0.8 * x[0] + 0.2 * x[1], 0.7 * x[1] + weights[0] * u[0]]

    def output(self, x):
        return x[:1]

    def start(self, y, u):
        return [y[0], 0.0]

    def state_variance(self, y_variance):
        return np.append(y_variance, 1.0)


class Integral(gp_agents.Law):
    saved_settings, saved_state = ("spec", "gain"), ("u",)

    def __init__(self, spec, gain):
        self.spec, self.gain, self.u = spec, gain, np.zeros(spec.n_u)

    def decide(self, estimator, signals, actuator):
        ahead = estimator.forecast(self.u[None], 5, False)[0][-1]
        return self.u + self.gain * (signals.references()[0] - ahead)

    def follow(self, estimator, signals):
        self.u = signals.applied.copy()


class Counter(gp_agents.Agent):
    saved_settings, saved_state = ("gain",), ("total",)

    def __init__(self, env, gain, **options):
        super().__init__(env, **options)
        self.gain, self._total = gain, 0

    def _decide(self):
        return self.gain * (self.signals.references()[0] + self._total) + self.rng.normal(size=1)

    def _digest(self):
        super()._digest()
        self._total = self._total + self.signals.references()[0] - self.signals.now[0]


def level_after(y, u):
    return max(y + 0.3 * u - 0.2 * np.sqrt(max(y, 0)), 0.0)


def tank(levels=(4, 2)):
    return from_function(level_after, SPEC, x0=2, reference=Steps(levels, 30))


def tank_log(delay=0):
    rng = np.random.default_rng(0)
    u, y = np.repeat(rng.uniform(0.5, 2, 10), 8), [2.0]
    for flow in np.append(np.full(delay, u[0]), u)[: len(u) - 1]:
        y.append(level_after(y[-1], flow))
    return u, y + 0.01 * rng.standard_normal(len(u))


@pytest.fixture(scope="module")
def model():
    return fit_dynamics(Tank([0.2, 0.1], 0.2), *tank_log())


def assert_saved_whole(agent, drive, path):
    env = tank()
    _, obs = drive(env, agent, env.reset(seed=0)[0], 5)
    agent.save(path)
    twin, twin_env = load(path), copy.deepcopy(env)
    np.testing.assert_array_equal(drive(twin_env, twin, obs, 8)[0], drive(env, agent, obs, 8)[0])


@pytest.mark.parametrize("delay", [0, 3])
def test_plain_dynamics_find_their_physical_weights(delay):
    model = fit_dynamics(Tank([0.2, 0.1], 0.2, delay=delay), *tank_log(delay))
    np.testing.assert_allclose(model.weights, TRUE_WEIGHTS, atol=0.003)
    assert model.noise_std == pytest.approx(0.01, rel=0.3)
    assert model.function([9.0, 3.0])[0].item() == pytest.approx(level_after(9, 3), abs=0.01)


@pytest.mark.parametrize("kind", [GPMPC, GPIMC])
def test_they_drive_a_controller_that_can_be_saved(kind, model, drive, tmp_path):
    agent = kind(SPEC, model=model, seed=0)
    np.testing.assert_allclose(rollout(tank(), agent, 0).y[[26, -1], 0], [4, 2], atol=0.06)
    agent.reset()
    assert_saved_whole(agent, drive, tmp_path / "agent")


@pytest.mark.parametrize("kind", [partial(GPMPC, horizon=2), GPIMC], ids=["GPMPC", "GPIMC"])
def test_the_loop_outlives_a_state_where_they_have_no_value(kind, model):
    # The tank runs dry, and noise takes the estimate below zero.
    env = from_function(level_after, SPEC, x0=0.3, reference=Steps([-1, 2], [12, 20]))
    episode = rollout(env, kind(SPEC, model=model, seed=0), 0)
    assert episode.y[8:12].max() < 0.1 and episode.y[-1, 0] == pytest.approx(2, abs=0.1)


def test_mistakes_in_plain_dynamics_are_named():
    class TooWide(Tank):
        def step(self, x, u, weights):
            return [1.0, 2.0]

    class Growing(Tank):
        def step(self, x, u, weights):
            return weights[0] * x + u

    u, y = tank_log()
    for dynamics, cause in [
        (TooWide([0.2, 0.1], 0.2), "step must give 1 values"),
        (Tank([0.2, 0.1], 0.2, u=[1, 1]), "2 inputs and 1 outputs"),
        (Growing([2.0], 1.0), "give a closer guess"),
        (Tank([0.2, 0.1], 0.2, y=-1.0), "step has no value at typical points"),
        (Tank, "must be a gp_agents.Dynamics"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            fit_dynamics(dynamics, u, y)


def test_a_law_runs_on_a_given_or_a_learnt_model_and_is_saved(model, drive, tmp_path):
    given = ModelController(SPEC, Integral(SPEC, 1.0), model=model, seed=0)
    learnt = ModelController(SPEC, Integral(SPEC, 1.0), seed=0)
    learnt.learn(tank(), 60)
    for agent in given, learnt:
        np.testing.assert_allclose(rollout(tank(), agent, 0).y[[29, -1], 0], [4, 2], atol=0.15)
        agent.reset()
        assert_saved_whole(agent, drive, tmp_path / "agent")


def test_an_agent_is_saved_with_its_state_generator_and_rate_limit(drive, tmp_path):
    assert_saved_whole(Counter(SPEC, 0.5, rate_limit=0.4, seed=0), drive, tmp_path / "agent")


def test_what_would_not_open_as_it_was_is_refused_with_advice(tmp_path):
    class Silent(gp_agents.Agent):
        def __init__(self, env, gain=1.0, seed=None):
            super().__init__(env, seed=seed)

        def _decide(self):
            return np.zeros(1)

    class Forgetful(Silent):
        saved_settings, saved_state = ("gain",), ()

    class Preset(GPMPC):
        saved_state = ()

        def __init__(self, env):
            super().__init__(env, horizon=5)

    class Specless(Integral):
        saved_settings, saved_state = ("gain",), ()

    for agent, advice in [
        (Silent(SPEC), r"to save a Silent.*saved_settings = \('gain',\), and saved_state"),
        (Forgetful(SPEC), "declares 'gain', but has no such attribute"),
        (Preset(SPEC), r"to save a Preset.*saved_settings = \(\)"),
        (ModelController(SPEC, Specless(SPEC, 1.0)), r"saved_settings = \('spec', 'gain'\)"),
    ]:
        with pytest.raises(TypeError, match=advice):
            agent.save(tmp_path / "agent")
    assert not list(tmp_path.iterdir())


def test_a_plant_at_rest_is_taken_up_calmly_from_a_rough_state():
    u = np.repeat(np.random.default_rng(0).uniform(0, 3, 8), 10)
    model = fit_dynamics(TwoLags([0.5], 0.2), u, lfilter([0, 0, 0.12], [1, -1.5, 0.56], u))
    for options in {}, {"rate_limit": 0.01}:
        agent = GPMPC(SPEC, model=model, adapt=False, **options)
        assert agent.act([4.0, 4.0]) == pytest.approx(2.0, abs=0.1)  # the gain is two
