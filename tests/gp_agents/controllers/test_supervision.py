"""The status of a loop, and who has it when something is wrong."""

import logging

import numpy as np
import pytest
from rig import SPEC, Heater, model, pi, run, square

from gp_agents import BDRGP, GPIMC, GPMPC, PID, load, rollout
from gp_envs import LOOP_IDS, LoopSpec, ObservationBuilder, Steps, TrackingEnv

FAULTS = {"sensor fault", "oscillating", "lost"}


def dead(k, y):
    return None if 200 <= k < 260 else y


def frozen(k, y):
    return 54.9 if 200 <= k < 280 else y


@pytest.mark.parametrize("env_id", LOOP_IDS)
def test_a_healthy_loop_learns_then_controls_and_raises_no_alarm(env_id, caplog):
    env = TrackingEnv(env_id)
    agent = GPMPC(env)
    assert agent.status == "learning" and not agent.ready
    with caplog.at_level(logging.INFO, "gp_agents"):
        rollout(env, agent, seed=7)
    assert agent.ready and "good enough to take over" in caplog.text
    assert all(record.levelno == logging.INFO for record in caplog.records)


def test_regular_loads_are_no_oscillation():
    load = Steps([10, -10] * 8, hold=100)
    env = TrackingEnv("GPHeater-v0", reference=Steps(50, 1600), load=load)
    agent, seen = PID(env, gains=(2, 0.1, 0, 2)), set()
    observe = agent.observe
    agent.observe = lambda *transition: (observe(*transition), seen.add(agent.status))
    rollout(env, agent, seed=0)
    assert seen == {"controlling"}


def test_an_unreachable_set_point_is_a_limit():
    assert run(GPMPC(SPEC, model=model()), Heater(), 200, lambda k: 75).status[-1] == "at a limit"


def test_a_pid_knows_that_it_oscillates():
    result = run(PID(SPEC, gains=(9, 0.6, 0, 9)), Heater(), 300, lambda k: 52)
    assert result.status[-1] == "oscillating" and np.ptp(result.y[-60:]) > 2


@pytest.mark.parametrize("heater", [Heater(), Heater(lags=(1, 0.1), delay=8), Heater(delay=0)])
def test_a_dual_controller_names_gpmpc_within_fifty_samples(heater, caplog):
    agent = BDRGP(SPEC, seed=0)
    assert run(agent, heater, 50, lambda k: 56).status[-1] in FAULTS
    assert "use GPMPC" in caplog.text and "use GPMPC" in agent.status_reason


def test_a_dual_controller_takes_over_only_a_plant_that_it_suits():
    gentle = lambda: PID(SPEC, gains=(0.3, 0.05, 0, 0.3))  # noqa: E731
    quick = run(BDRGP(SPEC, fallback=gentle(), seed=0), Heater(lags=(1, 0.1), delay=0), 300, square)
    slow = run(BDRGP(SPEC, fallback=gentle(), seed=0), Heater(), 500, square)
    assert quick.in_charge[100:].all() and not FAULTS & set(quick.status)
    assert not slow.in_charge[250:].any() and slow.status[-1] == "lost"


def test_it_learns_by_watching_and_says_when_it_is_ready():
    agent, pid, heater, history = GPMPC(SPEC), pi(), Heater(), ObservationBuilder(SPEC)
    obs, ready, outputs = history.reset(heater.read(), 50), [], []
    agent.reset(applied=70)
    pid.reset(applied=70)
    for k in range(450):
        action = (agent if k >= 250 else pid).act(obs)
        heater.write(action[0])
        next_obs = history.step(heater.read(), square(k), action)
        agent.observe(obs, action, 0.0, next_obs)
        pid.observe(obs, action, 0.0, next_obs)
        obs = next_obs
        ready.append(agent.ready)
        outputs.append(obs[0])
    assert not any(ready[:150]) and all(ready[220:])
    assert outputs[250:300] == pytest.approx([55] * 50, abs=0.6)
    assert outputs[330:] == pytest.approx([50] * 120, abs=0.6)


@pytest.mark.parametrize("kind", [GPMPC, GPIMC])
def test_a_fallback_runs_a_calm_plant_until_the_dither_has_taught_enough(kind):
    result = run(kind(SPEC, fallback=pi(), seed=0), Heater(), 200)
    assert not result.in_charge[:30].any() and result.in_charge[150:].all()
    assert np.abs(result.u[:30] - 70).max() < 3 and np.abs(result.y - 50).max() < 2


def test_a_fallback_that_is_running_already_is_left_as_it_is():
    pid = pi()
    pid.reset(applied=70)
    assert GPMPC(SPEC, fallback=pid).act([50, 50]) == pytest.approx(70)


def test_with_no_dither_the_input_is_the_fallbacks_own():
    agent = GPMPC(SPEC, fallback=pi())
    agent.dither = 0
    assert run(agent, Heater(), 120).u == pytest.approx(run(pi(), Heater(), 120).u, abs=0.01)


def test_an_unstable_reactor_is_commissioned_from_a_rough_pid():
    env = TrackingEnv("GPUnstableCSTR-v0")
    agent = GPMPC(env, fallback=PID(env, gains=(3, 0.1, 5, 3)), seed=1)
    ours, rough = (rollout(env, each, 1) for each in (agent, PID(env, gains=(3, 0.1, 5, 3))))
    assert agent.in_charge and ours.y.max() < rough.y.max() < 356
    assert np.abs(ours.y - ours.r).sum() < 0.5 * np.abs(rough.y - rough.r).sum()


def users_pi():
    integral = [0.0]

    def law(obs):
        assert np.isfinite(obs).all()
        integral[0] += 0.07 * (obs[-1] - obs[0])
        return 1.5 * (obs[-1] - obs[0]) + integral[0]

    return law


@pytest.mark.parametrize("sensor", [dead, frozen])
@pytest.mark.parametrize("fallback", [pi, users_pi])
def test_a_sensor_fault_passes_the_loop_without_a_bump_and_back(fallback, sensor, caplog):
    agent = GPMPC(SPEC, model=model(), move_weight=0.1, fallback=fallback())
    result = run(agent, Heater(), 400, lambda k: 55, sensor)
    assert set(result.status[215:260]) == {"sensor fault"} and not result.in_charge[215:260].any()
    assert np.abs(np.diff(result.u[200:260])).max() < 2 and np.abs(result.y[200:] - 55).max() < 1.5
    assert result.in_charge[300:].all() and "hands the loop to its fallback" in caplog.text


@pytest.mark.parametrize("fallback", [pi, users_pi])
def test_a_sensor_that_dies_at_full_power_does_not_leave_it_on(fallback):
    agent = GPMPC(SPEC, model=model(), fallback=fallback())
    result = run(agent, Heater(), 260, lambda k: 50 if k < 197 else 62, dead)
    assert result.u[202] == 100 and result.u[-1] < 77 and np.abs(np.diff(result.u[202:])).max() < 2


def test_a_safe_input_is_reached_within_the_rate_limit():
    agent = GPMPC(SPEC, model=model(), fallback=30, rate_limit=5)
    result = run(agent, Heater(), 400, sensor=dead)
    assert result.in_charge[:200].all() and np.all(result.u[215:260] == 30)
    assert np.abs(np.diff(result.u)).max() <= 5 + 1e-9 and abs(result.y[-1] - 50) < 0.5


def test_a_quiet_sensor_that_ignores_the_input_is_frozen():
    result = run(pi(), Heater(noise=0), 280, lambda k: 50 if k < 200 else 45, frozen)
    assert result.status[-1] == "sensor fault" and not FAULTS & set(result.status[:240])


def test_a_cycle_hands_the_loop_over_for_longer_each_time():
    agent = GPMPC(SPEC, model=model(), adapt=False, fallback=pi())
    result = run(agent, Heater(delay=14), 1200, square)
    changes = np.flatnonzero(np.diff(result.in_charge))
    assert np.diff(changes)[:3:2].tolist() == [100, 200]
    assert set(result.status[changes[0] + 1 : changes[1]]) == {"oscillating"}
    assert np.abs(np.diff(result.u[changes[0] + 1 : changes[0] + 30])).max() < 5


def test_a_plant_that_answers_the_wrong_way_is_lost():
    heater, agent = Heater(), GPIMC(SPEC, model=model(), fallback=70)
    result = run(
        agent, heater, 200, lambda k: 53, event=lambda k: k == 80 and vars(heater).update(gain=-0.6)
    )
    assert not FAULTS & set(result.status[:80]) and "lost" in result.status
    assert result.u[-1] == pytest.approx(70)


@pytest.mark.parametrize("at", [10, 45, 215])
def test_saved_under_its_fallback_it_continues_identically(at, tmp_path, drive):
    env = TrackingEnv("GPHeater-v0")
    agent = GPMPC(env, fallback=pi(env), seed=0)
    obs = env.reset(seed=0)[0]
    agent.reset(applied=50)
    obs = drive(env, agent, obs, at)[1]
    agent.save(tmp_path / "agent")
    twin = load(tmp_path / "agent")
    for k in range(80):
        action = agent.act(obs)
        assert twin.act(obs) == action and twin.status == agent.status
        next_obs = env.step(action)[0]
        next_obs[0] = np.nan if 40 < k < 50 else next_obs[0]
        for each in (agent, twin):
            each.observe(obs, action, 0.0, next_obs)
        obs = next_obs


@pytest.mark.parametrize(
    ("fallback", "message"),
    [
        (120, "within u_range"),
        ("pid", "fallback"),
        (PID, "not its class"),
        (PID(LoopSpec((0, 1), (0, 1), y_lags=2)), "same spec"),
    ],
)
def test_a_bad_fallback_is_refused(fallback, message):
    agent = GPMPC(SPEC, fallback=40)
    with pytest.raises((ValueError, TypeError), match=message):
        agent.fallback = fallback
    assert agent.fallback == (40,)
