import copy
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import lsq_linear

from gp_agents import BDRGP, GPIMC, GPMPC, Law, ModelController, background, identify, load, rollout
from gp_agents.controllers.own_fit import OwnFit
from gp_agents.dynamics.curves import N_GROUPS
from gp_agents.dynamics.state_space import StateSpaceGP
from gp_envs import LoopSpec, Steps, TrackingEnv

SPEC = LoopSpec((-1, 1), (-1, 1), u_lags=1, noise_std=0.005)
TWO_INPUTS = replace(SPEC, u_range=((-1, -1), (1, 1)), u_names=None)


@pytest.fixture
def lag(linear_plant):
    return lambda gain, delay=0, pole=0.8: linear_plant([1, -pole], [[gain * (1 - pole)]], (delay,))


def together(first, *rivals):
    return replace(first, rivals=rivals)


def test_members_that_agree_on_the_log_and_differ_in_the_loop(linear_plant):
    """Both inputs were moved together, so the log shows only the sum of their gains."""
    wrong = linear_plant([1, -0.8], [[0.3], [-0.1]], (3, 3))
    true = linear_plant([1, -0.8], [[-0.1], [0.3]], (3, 3))
    logged = np.tile(np.random.default_rng(0).uniform(-1, 1, (50, 1)), 2)
    assert wrong.outputs(logged) == pytest.approx(true.outputs(logged))

    env = true.env(TWO_INPUTS, Steps([0.5, -0.5], 40))
    both = together(wrong.model(share=0.7), true.model(share=0.3))
    models = both.members[0], both, both.members[1]
    agents = [GPMPC(env, model=model, adapt=False) for model in models]
    alone, mixed, best = (rollout(env, agent, 0).criterion() for agent in agents)
    assert mixed < 1.3 * best < alone / 5
    assert agents[1].estimator.filter.odds[1] > 0.5
    assert GPMPC(env, model=both).estimator.model_leads  # the bank could imitate only one of them


def test_the_plan_has_the_least_expected_cost(lag):
    plants, odds, horizon = (lag(1.0, 1, 0.3), lag(2.0, 3, 0.5)), (0.75, 0.25), 6
    model = together(*(plant.model(share=p) for plant, p in zip(plants, odds, strict=True)))
    agent = GPMPC(SPEC, model=model, adapt=False, horizon=horizon, move_weight=0.0, q=0.1)
    agent.act([0.0, 0.0, 0.4])

    # The costed samples begin after the least delay, and last two more for the later member.
    pulses = np.vstack([np.eye(horizon), np.tile(np.eye(horizon)[-1], (3, 1))]).T
    effects = [np.array([plant.outputs(u[:, None])[1:] for u in pulses]).T for plant in plants]
    rows = [p**0.5 * effect for p, effect in zip(odds, effects, strict=True)]
    wanted = np.append(np.repeat(0.4 * np.sqrt(odds), horizon + 2), np.zeros(horizon))
    best = lsq_linear(np.vstack([*rows, 0.1**0.5 * np.eye(horizon)]), wanted, (-1, 1)).x
    first, second = (effect[:horizon] @ best for effect in effects)
    assert agent.decision.inputs[:, 0] == pytest.approx(best, abs=1e-4)
    assert agent.decision.prediction[:, 0] == pytest.approx(0.75 * first + 0.25 * second, abs=1e-4)
    disagreement = 0.75 * 0.25 * (first - second) ** 2
    assert agent.decision.variance[:, 0] == pytest.approx(disagreement, abs=2e-4)


def test_limits_hold_if_the_less_likely_member_is_right(lag):
    env = lag(2.0, 5).env(SPEC, Steps(0.5, 80))
    both = together(lag(1.0, 5).model(share=0.9), lag(2.0, 5).model(share=0.1))
    alone, mixed = (
        rollout(env, GPMPC(env, model=model, y_limits=(None, 0.55), adapt=False), 0).y
        for model in (both.members[0], both)
    )
    assert mixed.max() < 0.55 < 0.7 < alone.max() and mixed[-10:].mean() > 0.48


def test_a_refuted_member_is_not_planned_for_and_can_come_back(lag):
    model = together(lag(1.0).model(), lag(1.0, 4).model())
    agent = GPMPC(SPEC, model=model, adapt=False)
    belief = agent.estimator.filter
    for delay, member in zip((0, 4, 0), [*belief.members, belief.members[0]], strict=True):
        rollout(lag(1.0, delay).env(SPEC, Steps([0.3, -0.3], 20)), agent, 0)
        assert belief.in_play.members == [member]


def test_odds_stay_while_nothing_is_to_be_learnt(lag):
    agent = GPMPC(SPEC, model=together(lag(1.0).model(share=3.0), lag(2.0).model()), adapt=False)
    agent.learning = False
    rollout(lag(2.0).env(SPEC, Steps(0.3, 20)), agent, 0)
    assert agent.estimator.filter.odds == pytest.approx([0.75, 0.25])


def test_an_unstable_rival_does_not_spoil_the_plan(lag):
    slow = lag(1.0, pole=0.95)
    rival = slow.model()
    rival.weights[1] = 1.3
    env = slow.env(SPEC, Steps(0.4, 60))
    y = rollout(env, GPMPC(env, model=together(slow.model(), rival), adapt=False), 0).y
    assert y[-20:] == pytest.approx(0.4, abs=0.03)


def test_a_member_that_blows_up_drops_out(lag, drive):
    env = lag(1.0).env(SPEC, Steps(0.4, 40))
    agent = GPMPC(env, model=together(lag(1.1).model(), lag(1.0).model()), adapt=False)
    obs = drive(env, agent, env.reset(seed=0)[0], 1)[1]
    agent.estimator.filter.members[0].mean[:] = np.nan
    assert drive(env, agent, obs, 25)[1][0] == pytest.approx(0.4, abs=0.03)


def test_a_fit_in_the_running_loop_may_bring_rivals(lag, monkeypatch):
    fits = together(lag(1.0, 4).model(), lag(1.0, 1).model())
    monkeypatch.setattr(OwnFit, "_model", lambda self, data: fits)
    env = lag(1.0, 1).env(SPEC, Steps([0.4, -0.4] * 3, 30))
    agent = GPMPC(env)
    agent._commissioning._eager = True  # or the bank would see no need
    with background.here():
        assert rollout(env, agent, 0).y[-10:] == pytest.approx(-0.4, abs=0.03)
    assert agent.model is fits and agent.estimator.filter.leader.delays == (1,)


@pytest.fixture
def unlike(lag, linear_plant):
    """A GP, and linear models of other orders and delays."""
    u = np.repeat(np.random.default_rng(0).uniform(-1, 1, 30), 4)
    y = np.append(0, lag(1.0, 1).outputs(np.sin(2 * u[:, None]) / 2)[:-1])
    second_order = linear_plant([1, -1.0, 0.16], [[0.1, 0.06]], (0,))
    curved = identify(u, y, y_lags=1, u_lags=0, delay=1).members[0]
    return together(curved, lag(1.0, 2).model(), second_order.model())


@pytest.mark.parametrize("adapt", [False, True])
def test_copies_continue_bit_for_bit(unlike, lag, drive, tmp_path, adapt):
    env = lag(1.0, 1).env(SPEC, Steps([0.02, 0.3], [6, 30]))
    agent = GPMPC(env, model=unlike, y_limits=(-0.6, 0.6), adapt=adapt)
    obs = drive(env, agent, env.reset(seed=0)[0], 3)[1]
    assert len(agent.estimator.filter.in_play.members) > 1
    agent.save(tmp_path / "agent.npz")
    copies = load(tmp_path / "agent.npz"), copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))
    expected = drive(copy.deepcopy(env), agent, obs, 20)[0]
    for other in copies:
        assert np.array_equal(drive(copy.deepcopy(env), other, obs, 20)[0], expected)


def test_laws_for_one_model_get_the_first(lag):
    class OneStep(Law):
        def decide(self, estimator, signals, actuator):
            step = estimator.simulator.linearise(estimator.state[None], np.zeros((1, 1)))
            return (signals.references()[0] - step.y[0]) / 0.2

    env, first = lag(1.0).env(SPEC, Steps(0.1, 20)), lag(1.0).model()
    builders = (
        lambda model: GPIMC(env, model=model),
        lambda model: ModelController(env, OneStep(), model=model),
        lambda model: BDRGP(env, model=model, seed=0),
    )
    for build in builders:
        models = first, together(first, lag(2.0, 3).model())
        alone, mixed = (rollout(env, build(model), 0).y for model in models)
        assert np.array_equal(alone, mixed) and alone[-5:].mean() == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize(("y_lags", "u_lags"), [(2, 1), (3, 4), (4, 1)])
def test_examples_obey_the_plant_in_any_layout(linear_plant, y_lags, u_lags):
    model = linear_plant([1, -1.0, 0.16], [[0.1, 0.06]], (0,)).model(hold=3)
    spec = LoopSpec((-1, 1), (-1, 1), y_lags=y_lags, u_lags=u_lags)
    past, u, y = model.examples(spec, np.random.default_rng(0))
    expected = past[:, 0] - 0.16 * past[:, 1] + 0.1 * u[:, 0] + 0.06 * past[:, y_lags]
    assert past.shape[1] == spec.past_size
    assert np.std(y[:, 0] - expected) == pytest.approx(0.005, rel=0.2)


def test_a_dual_controller_starts_from_other_lags_but_not_from_dead_time(linear_plant, lag):
    env = TrackingEnv("GPLag-v0")
    model = linear_plant([1, -0.7, 0.06], [[0.5, 0.05]], (0,)).model(hold=3, dt=None)
    gains = BDRGP(env, model=model, seed=0).functions([0.0])["g"]
    assert np.ravel(gains)[0] == pytest.approx(0.5, abs=0.1)
    with pytest.raises(ValueError, match="only with no delay"):
        BDRGP(env, model=lag(1.0, 2).model(dt=None))


def test_a_fixed_model_that_is_unsure_of_its_gain_leaves_no_offset(lag):
    model, env = lag(1.0).model(cov=np.diag([0, 0, 0.2**2])), lag(0.7).env(SPEC, Steps(0.5, 250))
    y = rollout(env, GPMPC(env, model=model, adapt=False), 0).y
    assert y[-50:].mean() == pytest.approx(0.5, abs=0.003)


def test_nothing_compiles_in_the_loop_for_members_of_several_kinds(unlike, lag, tmp_path):
    lagged = lag(1.0).model()
    hidden = StateSpaceGP(
        lags=lagged.lags, u_scale=lagged.u_scale, y_scale=lagged.y_scale,
        linear=[[0, 0.8, 0.2]] * 2, projections=[[0, 1, 0]], paces=[0.1, 0.1],
        amplitudes=np.ones((1, N_GROUPS)), reading=[[0, 1, 0]], reading_variance=[0.01], kick=[[1]],
    )  # fmt: skip
    doubt = 1e-4 * np.diag(hidden.prior_variance)
    first = replace(lagged, dynamics=hidden, weights=hidden.prior_mean, cov=doubt)
    together(first, *unlike.members).save(tmp_path / "model.npz")
    code = """
import sys, numba.core.event, gp_agents as a
model = a.load(sys.argv[1])
for build in a.GPIMC, a.GPMPC:
    env = model.to_env(reference=[0.3] * 20 + [-0.3] * 20)
    env.reset(), env.step([0.0])
    agent = build(env, model=model)
    with numba.core.event.install_recorder("numba:compiler_lock") as recorder:
        assert not a.rollout(env, agent, 0).failure
    assert not recorder.buffer, build
"""
    subprocess.run([sys.executable, "-c", code, tmp_path / "model.npz"], check=True)
