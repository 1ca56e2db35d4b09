"""The robust PID, the relay tuner and the SIMC loops."""

import copy
from dataclasses import replace

import control
import numpy as np
import pytest

import gp_agents
from gp_agents import Oracle, RelayTuner, RobustPID, UnsuitablePlant, rollout
from gp_agents.baselines.amigo import FirstOrder, amigo, fit_first_order, tuned_gains
from gp_agents.baselines.filtered_pid import Gains, pid_step
from gp_agents.baselines.robust_design import simulated_iae
from gp_agents.baselines.simc import simc_pi
from gp_envs import LOOP_IDS, LoopSpec, Steps, TrackingEnv, random_loop

s = control.tf("s")
z = control.tf([1, 0], [1], dt=1)
FREQUENCIES = np.concatenate([np.geomspace(1e-5, 0.01, 500), np.linspace(0.01, np.pi, 5000)[1:-1]])
CURVED = next(plant for plant in map(random_loop, range(99)) if plant.model.bend)


def iae(episode):
    return np.abs(episode.true_y - episode.r).sum()


def feedback_law(gains):
    kp, ki, kd, lag, _ = gains
    return (kp * (z - 1) * z + ki * z**2 + kd * (z - 1) ** 2) / (z - 1) / ((1 + lag) * z - lag)


def margins(gains, plant, delay):
    """Ms, Mt and the noise gain by python-control, or infinity if the loop is unstable."""
    law = feedback_law(gains)
    path = control.ss(plant) * control.ss(z**-delay)
    closed = control.feedback(control.ss(law), path)
    if np.abs(closed.poles()).max() >= 1:
        return np.full(3, np.inf)
    at = np.exp(1j * FREQUENCIES)
    loop = law(at) * plant(at) / at**delay
    noise = control.impulse_response(closed, 3000).outputs
    return np.array([max(abs(1 / (1 + loop))), max(abs(loop / (1 + loop))), np.linalg.norm(noise)])


def designed(env):
    agent = RobustPID(env)
    return agent, rollout(env, agent, 0)


@pytest.mark.parametrize(
    ("name", "plant", "delay"),
    [
        ("P1-1", -1 / (10 * s + 1), 10),
        ("P3-0.5", -1 / (10 * s + 1) / (5 * s + 1) ** 2, 0),
        ("P6-1", -0.05 / s, 5),
    ],
    ids=["delay", "lags", "integrator"],
)
def test_the_robust_pid_meets_its_limits_and_no_neighbour_within_them_is_better(name, plant, delay):
    env = TrackingEnv("GPBatch-v0", process=name)
    agent, _ = designed(env)
    sign = -np.sign(env.task.plant.model.paths[0][0].numerator[-1])
    sampled, limits = (sign * plant).sample(1), np.array([1.6, 1.6, 5])
    assert max(margins(agent.gains, sampled, delay) / limits) < 1.005

    trial = agent._trial()
    least = simulated_iae(agent.gains, trial)
    for factors in np.random.default_rng(0).lognormal(0, 0.1, (40, 5)):
        rival = Gains(*agent.gains * factors)
        rival = rival._replace(weight=min(rival.weight, 1.0))
        if simulated_iae(rival, trial) < 0.995 * least:
            assert max(margins(rival, sampled, delay) / limits) > 1


def test_behind_a_curved_valve_the_limits_hold_at_the_worst_set_point():
    env = TrackingEnv(CURVED)
    agent, _ = designed(env)
    spec, model = env.loop_spec, CURVED.model
    path = model.paths[0][0]
    system = control.tf(path.numerator, path.denominator)
    openings = np.linspace(-2, 2, 10001) * spec.u_scale[1]
    settled = model.y_rest + system.dcgain() * (np.exp(model.bend * openings) - 1) / model.bend
    order = np.argsort(settled)
    slopes = np.interp(env.lanes.reference, settled[order], np.gradient(settled, openings)[order])
    worst = np.abs(slopes).max() / abs(system.dcgain()) * spec.u_scale[1] / spec.y_scale[1]
    at = np.exp(1j * FREQUENCIES)
    loop = feedback_law(agent.gains)(at) * path.sampled(spec.dt).frequency_response(FREQUENCIES)
    assert max(abs(1 / (1 + worst * loop))) == pytest.approx(1.6, abs=0.01)


@pytest.mark.parametrize(
    ("plant", "options"),
    [
        ("GPBatch-v0", {"process": "P2-2", "delay": 3, "parameters": {"gain": Steps([1, 2], 400)}}),
        ("GPHeater-v0", {"resolution": 0}),
        *[(random_loop(seed), {}) for seed in range(4)],
    ],
)
def test_the_design_simulates_the_environments_own_episode(plant, options):
    env = TrackingEnv(plant, noise_std=0, **options)
    agent, episode = designed(env)
    expected = iae(episode) / env.loop_spec.y_scale[1, 0]
    assert simulated_iae(agent.gains, agent._trial()) == pytest.approx(expected, rel=1e-6)


def test_the_law_does_not_wind_up():
    gains, filtered, integral = Gains(1.0, 0.1, 0.0, 0.0, 1.0), 0.0, 0.0
    for _ in range(100):
        u, filtered, integral = pid_step(gains, filtered, integral, 0.0, 0.5)
    assert u == 1
    assert pid_step(gains, filtered, integral, 0.0, -0.1)[0] == pytest.approx(0.39)


def test_amigo_gives_the_rules_values_and_their_robustness():
    assert amigo(FirstOrder(2, 10, 5)) == pytest.approx((0.55, 25 / 3, 50 / 23))
    for lag in (2, 10, 100):
        gains = tuned_gains(FirstOrder(2, lag, 10), noise=0)
        assert 1.2 < margins(gains, (2 / (lag * s + 1)).sample(1), 10)[0] < 1.6


def test_a_noisy_sensor_lengthens_the_filter_until_the_input_is_calm():
    gains = tuned_gains(FirstOrder(1, 50, 1), noise=0.01)
    response = control.impulse_response(control.minreal(feedback_law(gains._replace(ki=0))), 500)
    assert 0.01 * np.linalg.norm(response.outputs) == pytest.approx(0.025, rel=1e-3)


@pytest.mark.parametrize("load", [0, 0.1])
def test_the_fit_finds_a_first_order_plant_from_a_moving_start_and_under_a_load(load):
    u = np.repeat([0.1, 0.3, -0.1, 0.3, -0.1], [10, 20, 25, 20, 15])
    acting = np.append([0.1] * 6, u[:-6]) + load * (np.arange(90) >= 60)
    y = control.forced_response(control.ss(-2 / (12 * s + 1)).sample(1), None, acting, 1).outputs
    assert fit_first_order(u, y) == pytest.approx((-2, 12, 6), rel=0.05)


@pytest.mark.parametrize(("name", "model"), [("P1-1", (-1, 10, 10)), ("P1-4", (-1, 16, 4))])
def test_the_relay_tuner_finds_sign_gain_lag_and_dead_time(name, model):
    env = TrackingEnv("GPBatch-v0", process=name)
    agent = RelayTuner(env.loop_spec)
    assert agent.model is None
    rollout(env, agent, 0)
    assert agent.model == pytest.approx(model, rel=0.15)


@pytest.mark.parametrize(
    ("plant", "options"),
    [
        *[("GPBatch-v0", {"process": name}) for name in ("P1-0.02", "P6-0.5", "P8-1.1")],
        ("GPOven-v0", {}),
        (CURVED, {}),
    ],
)
def test_the_relay_tuner_settles_near_the_best_pid(plant, options):
    env = TrackingEnv(plant, **options)
    tuned, best = rollout(env, RelayTuner(env.loop_spec), 0), designed(env)[1]
    errors = [np.abs(episode.true_y - episode.r)[300:].sum() for episode in (tuned, best)]
    assert 1 < errors[0] / errors[1] < 2.2


def test_the_relay_tuner_recovers_when_a_load_gives_it_the_wrong_sign():
    env = TrackingEnv("GPBatch-v0", process="P1-1", load=-0.3)
    agent = RelayTuner(env)
    episode = rollout(env, agent, 0)
    assert agent.model.gain < 0
    assert np.abs(episode.true_y - episode.r)[-1] < 0.05


def test_the_relay_tuner_tunes_from_an_input_at_its_limit():
    plant = TrackingEnv("GPOven-v0").task.plant
    plant = replace(plant, spec=replace(plant.spec, u_range=(40, 100)))
    env = TrackingEnv(plant, reference=[120.0] * 300, load=0)
    assert rollout(env, RelayTuner(env), 0).true_y[-1] == pytest.approx(120, abs=0.3)


@pytest.mark.parametrize("samples", [25, 150], ids=["mid-experiment", "tuned"])
def test_a_saved_relay_tuner_continues_identically(samples, drive, tmp_path):
    env = TrackingEnv("GPHeater-v0")
    agent = RelayTuner(env)
    _, obs = drive(env, agent, env.reset(seed=0)[0], samples)
    agent.act(obs)  # which must change nothing
    agent.save(tmp_path / "relay.npz")
    loaded = drive(copy.deepcopy(env), gp_agents.load(tmp_path / "relay.npz"), obs, 150)[0]
    np.testing.assert_array_equal(loaded, drive(env, agent, obs, 150)[0])


@pytest.mark.parametrize("reading", [0.0, np.nan])
def test_a_dead_sensor_leaves_the_relay_tuner_untuned(reading):
    spec = LoopSpec((-1, 1), (-1, 1))
    agent, obs = RelayTuner(spec), np.array([reading, 0.5])
    for _ in range(420):
        action = agent.act(obs)
        assert action in spec.action_space
        agent.observe(obs, action, 0.0, obs)
    assert agent.model is None


def test_simc_gives_the_detuned_textbook_gains_and_holds_the_column():
    env = TrackingEnv("GPWoodBerry-v0", reference=[(0.5, -0.5)] * 300, load=0)
    agent = simc_pi(env)
    kp = np.array([16.7 / 12.8 / 2, -14.4 / 19.4 / 6]) / 2
    np.testing.assert_allclose(agent.gains[:2], [np.diag(kp), np.diag(kp / [8, 14.4])])
    np.testing.assert_allclose(rollout(env, agent, 0).true_y[-1], [0.5, -0.5], atol=0.02)


@pytest.mark.parametrize(
    ("build", "env_id"),
    [
        (RobustPID, "GPLag-v0"),
        (RobustPID, "GPTCLab-v0"),
        (RelayTuner, "GPWoodBerry-v0"),
        (simc_pi, "GPOven-v0"),
        (Oracle, "GPServo-v0"),
    ],
)
def test_an_unsuitable_plant_is_refused(build, env_id):
    with pytest.raises(UnsuitablePlant, match="GPMPC"):
        build(TrackingEnv(env_id))


@pytest.mark.parametrize("env_id", [id_ for id_ in LOOP_IDS if id_ != "GPServo-v0"])
def test_the_oracle_reaches_the_first_set_point(env_id):
    env = TrackingEnv(env_id, reference=TrackingEnv(env_id).task.example[0][:40])
    episode = rollout(env, Oracle(env), 0)
    assert np.all(np.abs(episode.true_y - episode.r)[-1] < 0.005 * env.loop_spec.y_scale[1])


def test_both_are_known_to_compare():
    results = gp_agents.evaluate(["relay", "robust-pid"], "GPOven-v0", runs=1, curves=False)
    relay, best = results.summary().j1
    assert best < relay < np.inf
