"""The ordinary loops, against references that share no code with them."""

import control
import gymnasium as gym
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from gp_envs import BATCH_PROCESSES, LOOP_IDS, LoopSpec, TrackingEnv, random_loop
from gp_envs.plants.transfer import lags

s = control.tf("s")


def true_outputs(env, inputs):
    env.reset(seed=0)
    rows = []
    for u in inputs:
        env.step(u)
        rows.append(env.true_outputs)
    return np.array(rows)


def response(system, delay, dt, inputs, substeps=1):
    """y[1], y[2]... by python-control, on a grid fine enough to hold the dead time exactly."""
    shift = delay / dt * substeps
    assert shift == pytest.approx(round(shift))
    fine = np.concatenate([np.zeros(round(shift)), np.repeat(inputs, substeps), [0]])
    y = control.forced_response(control.ss(system).sample(dt / substeps), inputs=fine).outputs
    return y[substeps::substeps][: len(inputs)]


@pytest.mark.parametrize(
    ("name", "system", "delay", "residence", "substeps"),
    [
        ("P1-0.5", 1 / (1 + 0.5 * s), 1, 1.5, 3),
        ("P1-1000", 1 / (1 + 1000 * s), 1, 1001, 1001),
        ("P2-4", 1 / (1 + 4 * s) ** 2, 1, 9, 9),
        ("P3-0.005", 1 / (1 + s) / (1 + 0.005 * s) ** 2, 0, 1.01, 1),
        ("P4-8", 1 / (1 + s) ** 8, 0, 8, 1),
        ("P5-0.1", 1 / (1 + s) / (1 + s / 10) / (1 + s / 100) / (1 + s / 1000), 0, 1.111, 1),
        ("P6-0.3", 0.25 / s / (1 + 0.7 * s), 0.3, 4, 2),
        ("P6-1", 0.25 / s, 1, 4, 1),
        ("P7-5-0.7", 1 / (1 + 5 * s) / (1 + 0.3 * s), 0.7, 6, 3),
        ("P8-1.1", (1 - 1.1 * s) / (1 + s) ** 3, 0, 4.1, 1),
        ("P9-0.5", 1 / (1 + s) / (0.25 * s**2 + 0.7 * s + 1), 0, 1.7, 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_batch_processes_match_python_control(name, system, delay, residence, substeps):
    u = np.random.default_rng(0).uniform(-1, 1, 40)
    sign = (-1) ** BATCH_PROCESSES.index(name)
    ours = true_outputs(TrackingEnv("GPBatch-v0", process=name, load=0), u)[:, 0]
    expected = sign * response(system, delay, residence / 20, u, substeps)
    np.testing.assert_allclose(ours, expected, atol=1e-9)


def test_every_process_shows_the_same_spec_and_half_are_reversed():
    tasks = [TrackingEnv("GPBatch-v0", process=index).task for index in range(133)]
    assert len(BATCH_PROCESSES) == 133
    assert {task.spec for task in tasks} == {LoopSpec((-1, 1), (-1, 1))}
    assert sum(task.plant.model.paths[0][0].numerator[-1] < 0 for task in tasks) == 66


def test_the_batch_task_steps_in_turn_to_levels_that_the_seed_draws():
    env = TrackingEnv("GPBatch-v0")
    signs = np.repeat([1, -1] * 3, 150)
    seen = []
    for seed in (0, 1):
        env.reset(seed=seed)
        reference, load = env.lanes.reference[0, :, 0], env.lanes.schedule[0, :, 0]
        assert np.flatnonzero(np.diff(reference)).tolist() == list(range(149, 899, 150))
        assert np.flatnonzero(np.diff(load)).tolist() == list(range(74, 899, 150))
        assert np.all(np.abs(reference * signs - 0.3) <= 0.15)
        assert load[0] == 0 and np.all(np.abs(load[75:] * signs[:-75] - 0.08) <= 0.04)
        seen.append(reference[0])
    assert seen[0] != seen[1]


@pytest.mark.parametrize(
    ("env_id", "options", "cause"),
    [
        ("GPBatch-v0", {"process": "P1-0.6"}, "unknown process 'P1-0.6'.*P1-"),
        ("GPBatch-v0", {"process": 133}, "process must be a whole number from 0 to 132"),
        ("GPOven-v0", {"process": 1}, "only GPBatch-v0"),
        ("GPOven-v0", {"resolution": -1}, "resolution"),
    ],
)
def test_bad_options_are_named(env_id, options, cause):
    with pytest.raises(ValueError, match=cause):
        gym.make(env_id, **options)


def test_the_vector_form_takes_a_process_and_shows_true_outputs():
    lanes = gym.make_vec("GPBatch-v0", 2, process="P3-2")
    lanes.reset(seed=0)
    lanes.step(np.ones((2, 1)))
    single = true_outputs(TrackingEnv("GPBatch-v0", process="P3-2"), [1.0])
    np.testing.assert_array_equal(lanes.true_outputs, np.repeat(single, 2, axis=0))


@pytest.mark.parametrize("env_id", LOOP_IDS)
def test_sensors_are_noisy_and_rounded_and_the_spec_does_not_say(env_id):
    env = TrackingEnv(env_id)
    spec, step = env.loop_spec, env.task.rounding
    env.reset(seed=0)
    rows = [(env.step(spec.u_scale[0] + 0.5)[0][: spec.n_y], env.true_outputs) for _ in range(400)]
    measured, true = np.swapaxes(rows, 0, 1)
    share = (measured - true).std(axis=0) / (2 * spec.y_scale[1])
    assert np.all((share > 0.001) & (share < 0.005))
    assert (spec.noise_std, spec.delay) == (None, 0)
    if env_id != "GPBatch-v0":
        np.testing.assert_allclose(measured / step, np.round(measured / step), atol=1e-6)


@pytest.mark.parametrize(
    ("env_id", "system", "delay", "u_rest", "y_rest"),
    [
        ("GPHeater-v0", 0.6 / (60 * s + 1) / (10 * s + 1), 18, 50, 50),
        ("GPOven-v0", 2 / (200 * s + 1) / (20 * s + 1), 10, 40, 100),
        ("GPSurgeTank-v0", -0.01 / s / (6 * s + 1), 4, 50, 50),
    ],
    ids=["heater", "oven", "tank"],
)
def test_single_loops_match_python_control(env_id, system, delay, u_rest, y_rest):
    env = TrackingEnv(env_id)
    u = np.random.default_rng(0).uniform(0, 100, 60)  # over before the first disturbance
    expected = y_rest + response(system, delay, env.loop_spec.dt, u - u_rest)
    np.testing.assert_allclose(true_outputs(env, u)[:, 0], expected, rtol=1e-10)


def test_the_heaters_feed_has_its_own_path():
    env = TrackingEnv("GPHeater-v0", parameters={"feed": 25})
    expected = 55 - 5 * np.exp(-np.maximum(3 * np.arange(1, 41) - 24, 0) / 40)
    np.testing.assert_allclose(true_outputs(env, [50.0] * 40)[:, 0], expected)


def test_wood_berry_matches_python_control():
    u = np.random.default_rng(0).uniform(-0.5, 0.5, (60, 2))
    rows = [[(12.8, 16.7, 1), (-18.9, 21, 3)], [(6.6, 10.9, 7), (-19.4, 14.4, 3)]]
    expected = [
        sum(response(k / (lag * s + 1), delay, 1, u[:, j]) for j, (k, lag, delay) in enumerate(row))
        for row in rows
    ]
    ours = true_outputs(TrackingEnv("GPWoodBerry-v0"), u)
    np.testing.assert_allclose(ours.T, expected, atol=1e-10)


def test_tclab_matches_its_simulator():
    from tclab import TCLabModel

    u = np.repeat(np.random.default_rng(0).uniform(0, 100, (6, 2)), 20, axis=0)
    lab, expected = TCLabModel(synced=False), []
    lab.tlast = 0.0
    for k, (first, second) in enumerate(u, 1):
        lab.Q1(first)
        lab.Q2(second)
        lab.update(5.0 * k)
        expected.append((lab._T1, lab._T2))
    # The simulator's own Euler steps are good to about a hundredth of a degree.
    np.testing.assert_allclose(true_outputs(TrackingEnv("GPTCLab-v0"), u), expected, atol=0.02)


def test_the_servo_matches_small_euler_steps_through_sticking_and_reversal():
    u = np.repeat([0.85, 3, -4, 0, 0.8, -1, 0.7], [5, 10, 20, 50, 5, 20, 20]).astype(float)
    angle, speed, h, expected = 0.0, 0.0, 0.005 / 1000, []
    for voltage in u.tolist():
        for _ in range(1000):
            if speed or abs(voltage) > 0.9:
                friction = 0.6 if (speed or voltage) > 0 else -0.6
                after = speed + h * (10 * (voltage - friction) - speed) / 0.1
                speed = 0.0 if after * speed < 0 else after
                angle += h * speed
        expected.append(angle)
    ours = true_outputs(TrackingEnv("GPServo-v0"), u)[:, 0]
    np.testing.assert_allclose(ours, expected, atol=5e-4)
    assert ours[4] == 0 and ours[-1] == ours[-5]


def test_the_unstable_reactor_matches_solve_ivp_and_ignites():
    def rates(_, x):
        reaction = 7.2e10 * np.exp(-8750 / x[0]) * x[1]
        heating = 5e4 * reaction / 239 + 5e4 * (300.5 - x[0]) / 23900
        return [350 - x[0] + heating, 1 - x[1] - reaction]

    times = 0.02 * np.arange(1, 76)
    expected = solve_ivp(rates, (0, 1.5), [350, 0.5], "Radau", times, rtol=1e-11, atol=1e-12).y[0]
    ours = true_outputs(TrackingEnv("GPUnstableCSTR-v0"), [300.5] * 75)[:, 0]
    np.testing.assert_allclose(ours, expected, rtol=1e-5)
    assert ours.max() > 400


def test_normalised_dead_time():
    assert lags(-2, 3, delay=1).normalised_dead_time() == pytest.approx(0.25, abs=1e-3)
    # For 1 / (1 + s)^2 the tangent leaves zero at 3 - e, and 63% is reached at 2.146.
    assert lags(1, 1, 1).normalised_dead_time() == pytest.approx((3 - np.e) / 2.146, abs=1e-3)


def test_random_loops_are_seeded_within_their_ranges_and_can_reach_their_set_points():
    starts = set()
    for seed in range(40):
        plant = random_loop(seed)
        spec, path = plant.spec, plant.model.paths[0][0]
        system = control.tf(path.numerator, path.denominator)
        lag = np.sum(1 / system.zeros()).real - np.sum(1 / system.poles()).real
        assert 8 <= (lag + path.delay) / spec.dt <= 50
        assert 0.5 <= abs(system.dcgain()) * spec.u_scale[1, 0] / spec.y_scale[1, 0] <= 3
        assert 0.0003 <= plant.noise_std / (2 * spec.y_scale[1, 0]) <= 0.01
        assert spec.noise_std is None

        env = TrackingEnv(plant, load=0)
        worst_load = 0.12 * spec.u_scale[1]
        ends = (spec.u_range[0] + worst_load, spec.u_range[1] - worst_load)
        low, high = sorted(true_outputs(env, [u] * 400)[-1, 0] for u in ends)
        assert low < env.lanes.reference.min() and env.lanes.reference.max() < high
        held = true_outputs(env, [plant.rest_input] * 20)
        centred = plant.start[0] == plant.model.y_rest[0]
        starts.add((centred, np.ptp(held) > 1e-6 * spec.y_scale[1, 0]))
    assert starts == {(True, False), (False, False), (False, True)}
    assert random_loop(3).spec == random_loop(3).spec != random_loop(4).spec
