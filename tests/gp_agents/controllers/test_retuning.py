"""GP-MPC's goal: assigning it while the loop runs, response times, weights and bands."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import lsq_linear

from gp_agents import GPMPC, load, rollout
from gp_agents.controllers.planner import Planner
from gp_envs import LoopSpec, Sine, Steps, TrackingEnv, from_function

SPEC = LoopSpec((-1, 1), (-1, 1), u_lags=1, noise_std=0.005)
DELAY = 3
CHANGES = {
    "y_limits": (-0.9, 0.9),
    "confidence": 0.8,
    "rate_limit": 0.05,
    "move_weight": 0.3,
    "q": 1e-4,
    "horizon": 45,
    "y_weights": 3.0,
    "response_time": 8.0,
}


@pytest.fixture
def lag(linear_plant):
    return lambda gain=1.0, delay=DELAY: linear_plant([1, -0.8], [[0.2 * gain]], (delay,))


@pytest.fixture(params=["bank", "model"])
def belief(request, lag):
    """The options that put each law in charge."""
    return {} if request.param == "bank" else {"model": lag().model(), "adapt": False}


@pytest.fixture
def running(lag, belief, drive):
    """An agent that has brought its plant to 0.4, and will be asked for -0.2 after 20 samples."""
    env = lag().env(SPEC, Steps([0.4, -0.2], [100, 300]))
    agent = GPMPC(env, **belief)
    return env, agent, drive(env, agent, env.reset(seed=0)[0], 80)[1]


def test_a_new_limit_holds_and_is_said_to(running, drive):
    env, agent, obs = running
    agent.y_limits = (0.1, None)
    obs = drive(env, agent, obs, 15)[1]
    assert agent.status == "controlling"
    obs = drive(env, agent, obs, 60)[1]
    assert 0.09 < obs[0] < 0.16 and agent.status == "at a limit"
    agent.y_limits = None
    assert drive(env, agent, obs, 40)[1][0] == pytest.approx(-0.2, abs=0.03)


def test_no_setting_gives_a_bump_and_each_survives_saving(running, drive, tmp_path):
    env, agent, obs = running
    held = agent.act(obs)
    for name, value in CHANGES.items():
        setattr(agent, name, value)
        assert agent.act(obs) == pytest.approx(held, abs=0.02)
    agent.save(tmp_path / "agent.npz")
    loaded = load(tmp_path / "agent.npz")
    assert loaded.response_time == 8 and len(loaded.decision.inputs) == 45
    inputs = drive(copy.deepcopy(env), agent, obs, 50)[0]
    assert np.array_equal(drive(env, loaded, obs, 50)[0], inputs)
    assert np.abs(np.diff(inputs[:, 0])).max() == pytest.approx(0.05)


@pytest.mark.parametrize("name", CHANGES)
def test_assigning_is_like_building(name, lag, belief):
    env = lag().env(SPEC, Steps([0.95, -0.2], 20))
    start = {"y_limits": (-0.8, 0.8), "q": 0.01} | belief
    assigned = GPMPC(env, **start)
    setattr(assigned, name, 5 if name == "horizon" else CHANGES[name])
    built = GPMPC(env, **start | {name: getattr(assigned, name)})
    first, second, before = (rollout(env, a, 0).u for a in (assigned, built, GPMPC(env, **start)))
    assert np.array_equal(first, second) and not np.array_equal(first, before)


def test_a_probe_goes_on(lag, drive):
    env = lag(delay=12).env(SPEC, Steps(0.3, 20))
    agent = GPMPC(env)
    obs = drive(env, agent, env.reset(seed=0)[0], 5)[1]
    level = agent.act(obs)
    agent.horizon, agent.move_weight = 3, 1.0
    assert agent.act(obs) == level and agent.phase == "probing"


def test_a_refused_setting_changes_nothing(running, drive):
    env, agent, obs = running
    twin, tuning = copy.deepcopy(agent), agent.tuning
    refused = {"horizon": 0, "y_limits": (1, 0), "q": -1, "rate_limit": 0, "confidence": 2}
    refused |= {"y_weights": 0, "response_time": [1, 2], "move_weight": "calm"}
    for name, value in refused.items():
        with pytest.raises(ValueError, match="nothing to control" if name == "y_weights" else name):
            setattr(agent, name, value)
    assert agent.tuning == tuning
    inputs = drive(copy.deepcopy(env), agent, obs, 30)[0]
    assert np.array_equal(drive(env, twin, obs, 30)[0], inputs)


def test_a_setting_cannot_be_edited_in_place():
    weights = np.ones(1)
    agent = copy.deepcopy(GPMPC(SPEC, y_limits=(-1, 1), y_weights=weights, response_time=[4]))
    with pytest.raises(ValueError, match="read-only"):
        agent.y_limits[1] = 0.5
    weights[0] = 7
    assert agent.y_weights == (1,) and agent.response_time == (4,)


@pytest.mark.parametrize("samples", [3, 12, 150])
def test_the_response_time_is_the_one_asked_for(running, drive, samples):
    env, agent, obs = running
    agent.response_time = samples
    obs, y = drive(env, agent, obs, 20 + DELAY)[1], []
    for _ in range(int(1.5 * samples)):
        y.append(env.true_outputs[0])
        obs = drive(env, agent, obs, 1)[1]
    reached = np.interp(0.6 * (1 - 1 / np.e), 0.4 - np.array(y), np.arange(len(y)))
    assert reached == pytest.approx(samples, rel=0.2)


def test_a_response_time_is_in_the_units_of_dt_and_leaves_no_offset(lag, belief):
    belief = belief and belief | {"model": lag().model(dt=None)}
    inputs = []
    for dt in 1.0, 0.25:
        env = lag().env(replace(SPEC, dt=dt), Steps(0.3, 220), load=Steps([0, 0.2], [60, 1]))
        run = rollout(env, GPMPC(env, response_time=20 * dt, **belief), 0)
        assert run.y[-30:].mean() == pytest.approx(0.3, abs=0.005)
        inputs.append(run.u)
    assert np.array_equal(*inputs)


def test_slower_is_calmer_and_bears_a_wrong_model(lag):
    env, model = lag(2.0, 6).env(SPEC, Steps(0.3, 250)), lag().model()
    runs = [
        rollout(env, GPMPC(env, model=model, adapt=False, response_time=t), 0) for t in (2, 15, 40)
    ]
    travels = [np.abs(np.diff(run.u[:, 0])).sum() for run in runs]
    assert travels[0] > 2 * travels[1] > 4 * travels[2]
    assert np.ptp(runs[0].y[-60:]) > 0.3 and np.abs(runs[2].true_y[-60:] - 0.3).max() < 0.01


def two_outputs(tracked, reference, **options):
    spec = LoopSpec((-1, 1), ((-1, -1), (1, 1)), u_lags=1, noise_std=0.003, tracked=tracked)
    step = lambda y, u: 0.7 * np.asarray(y) + 0.3 * np.array([1.0, 0.8]) * u  # noqa: E731
    return from_function(step, spec, reference=reference, **options)


@pytest.mark.parametrize("known", [False, True])
def test_weights_share_the_error_as_least_squares_does(known):
    env = two_outputs([0, 1], Steps([(0.5, -0.2)], 120))
    agent = GPMPC(env, y_weights=(1, 4), seed=0)
    if known:
        agent = GPMPC(env, y_weights=(1, 4), nominal=_two_lags, adapt=False)
    best = (0.5 - 4 * 0.8 * 0.2) / (1 + 4 * 0.8**2)
    assert rollout(env, agent, 0).u[-20:].mean() == pytest.approx(best, abs=0.02)


def _two_lags(y, u):
    return 0.7 * y + np.array([0.3, 0.24]) * u[0]


def test_an_output_of_no_weight_is_one_that_is_not_tracked():
    limits = (None, [None, 0.3])
    envs = two_outputs([0], Steps(0.6, 80)), two_outputs([0, 1], Steps([(0.6, -0.9)], 80))
    left_out = rollout(envs[0], GPMPC(envs[0], y_limits=limits), 0)
    unweighted = rollout(envs[1], GPMPC(envs[1], y_limits=limits, y_weights=(1, 0)), 0)
    assert np.array_equal(left_out.u, unweighted.u) and 0.26 < left_out.y[-20:, 1].mean() < 0.3


def test_a_surge_tank_is_held_from_cold_with_little_travel():
    env = TrackingEnv("GPSurgeTank-v0")
    run = rollout(env, GPMPC(env, y_limits=(30, 70), y_weights=0), 0)
    assert np.abs(run.u[:100] - 50).max() <= 10  # only the probe, until the inflow changes
    assert np.abs(run.true_y - 50).max() < 20
    assert np.abs(np.diff(run.u[:, 0])).sum() < 70  # half that of the standard averaging PI


def test_a_band_is_held_with_no_set_point(lag, belief):
    spec = replace(SPEC, tracked=[])
    env = lag().env(spec, np.zeros(300), load=Steps([0, 0.1, 0.5], [40, 60, 1]))
    run = rollout(env, GPMPC(env, y_limits=(-0.4, 0.3), **belief), 0)
    assert np.ptp(run.u[20:40]) < 1e-3 and 0.1 < run.true_y[-50:].mean() < 0.3


@pytest.mark.parametrize("seed", range(3))
def test_a_wandering_inflow_is_not_taken_for_the_valves_effect(seed):
    env = TrackingEnv("GPSurgeTank-v0", load=Sine(period=220, steps=800, amplitude=15))
    run = rollout(env, GPMPC(env, y_limits=(30, 70), y_weights=0), seed)
    assert np.abs(run.true_y - 50).max() < 24


def test_with_no_set_point_there_must_be_limits():
    for limits in None, (None, np.inf):
        with pytest.raises(ValueError, match="nothing to control"):
            GPMPC(replace(SPEC, tracked=[]), y_limits=limits)


def test_a_long_plan_in_blocks_begins_as_the_full_one_would(lag):
    plant, horizon = lag(delay=0), 60
    agent = GPMPC(SPEC, model=plant.model(), adapt=False, horizon=horizon, move_weight=2.0)
    first = agent.act([0.0, 0.0, 0.4])[0]
    effects = np.array([plant.outputs(u[:, None]) for u in np.eye(horizon)]).T
    calm = np.sqrt(2.0 * np.mean(effects.sum(axis=1) ** 2))
    rows = np.vstack([effects, calm * (np.eye(horizon) - np.eye(horizon, k=-1))])
    best = lsq_linear(rows, np.repeat([0.4, 0.0], horizon), (-1, 1)).x
    assert first == pytest.approx(best[0], rel=0.01)


def test_the_work_of_a_step_is_bounded(trained, monkeypatch):
    env, sizes, step = TrackingEnv("GPLag-v0", reference=Steps([3, -3], 10)), [], Planner._step
    model = trained("GPMPC").model.members[0]
    options = {"horizon": 60, "y_limits": (-2, 2), "rate_limit": 0.5, "adapt": False}
    agent = GPMPC(env, model=replace(model, rivals=(model, model)), **options)

    def counted(planner, plan, slopes):
        sizes[-1] += plan.inputs.size
        return step(planner, plan, slopes)

    monkeypatch.setattr(Planner, "_step", counted)
    obs = env.reset(seed=0)[0]
    for _ in range(20):
        sizes.append(0)
        action = agent.act(obs)
        next_obs = env.step(action)[0]
        agent.observe(obs, action, 0.0, next_obs)
        obs = next_obs
        assert abs(obs[0]) < 2
    assert 0 < max(sizes) <= 60
