"""Feedback is recognised, and a log that cannot identify its plant is refused."""

import numpy as np
import pytest
from scipy.signal import chirp, lfilter, max_len_seq

from gp_agents import PoorExperiment, identify
from gp_agents.identification.checks.experiment import check_experiment
from gp_agents.identification.dataset import Dataset

ROWS = 600
TIME = np.arange(ROWS)
LAWS = {"P": (2.0, 0.0, 0.0), "PI": (1.5, 0.2, 0.0), "PID": (1.5, 0.2, 1.0)}


def noise(seed, size=0.02):
    return size * np.random.default_rng(seed).standard_normal(ROWS)


def steps(seed, hold=60):
    return np.repeat(np.random.default_rng(seed).uniform(-1, 1, ROWS // hold), hold)


def plant(u):
    return lfilter([0, 0.2, 0.1], [1, -1.2, 0.5], u)


def loop(law, setpoint=0.0, dither=0.0, load=0.0, pole=0.9, actuator=float):
    """y[k+1] = pole y[k] + 0.1 (u[k] + load[k]), read with noise."""
    (kp, ki, kd), u, y = LAWS[law], np.zeros(ROWS), noise(0)
    setpoint, dither, load = np.broadcast_arrays(setpoint, dither, load, TIME)[:3]
    state = integral = 0.0
    for k in TIME:
        y[k] += state
        integral += ki * (setpoint[k] - y[k])
        slope = y[k] - y[max(k - 1, 0)]
        u[k] = actuator(kp * (setpoint[k] - y[k]) + integral - kd * slope + dither[k])
        state = pole * state + 0.1 * (u[k] + load[k])
    return u, y


def notes_on(u, y, **names):
    data = Dataset(u, y, **names)
    check_experiment(data)
    return data.notes


ACTUATORS = {
    "ideal": float,
    "quantised": lambda u: round(u / 0.05) * 0.05,
    "clipped": lambda u: min(max(u, -0.45), 0.45),
}


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("actuator", ACTUATORS)
@pytest.mark.parametrize("late", [0, 1])
def test_feedback_is_refused_only_with_nothing_to_excite_it(law, actuator, late):
    def logged(**excitation):
        u, y = loop(law, load=0.4 * steps(1, 100), actuator=ACTUATORS[actuator], **excitation)
        return u[: ROWS - late], y[late:]

    with pytest.raises(PoorExperiment, match=r"'valve' only answers.*step the set-point"):
        notes_on(*logged(), u_names=["valve"])
    for excitation in ({"setpoint": 0.3 * steps(2)}, {"dither": 0.1 * np.sign(noise(3))}):
        assert notes_on(*logged(**excitation)) == []
        assert Dataset(*logged(**excitation)).closed_loop


def test_an_unstable_plant_shows_feedback_however_loud_the_dither():
    assert Dataset(*loop("P", dither=noise(1, 5.0), pole=1.03)).closed_loop


def multisine(period, tones):
    phases = np.random.default_rng(4).uniform(0, 2 * np.pi, (tones, 1))
    return np.sin(2 * np.pi * np.arange(1, tones + 1)[:, None] * TIME / period + phases).sum(axis=0)


OPEN_LOOP = {
    "steps": steps(5, 20),
    "one step": 1.0 * (TIME > 10),
    "prbs": np.resize(max_len_seq(6)[0], ROWS) - 0.5,
    "chirp": chirp(TIME, 0.002, ROWS, 0.2),
    "periodic multisine": multisine(100, 30),
    "fine multisine": multisine(ROWS, 8),
    "white": noise(6, 1.0),
}


@pytest.mark.parametrize("name", OPEN_LOOP)
@pytest.mark.parametrize("feedthrough", [0, 0.3])
@pytest.mark.parametrize("noisy", [0, 1])
def test_open_loop_experiments_pass(name, feedthrough, noisy):
    u = OPEN_LOOP[name]
    y = plant(u) + feedthrough * u + noisy * noise(7)
    assert not Dataset(u, y).closed_loop
    assert not [note for note in notes_on(u, y) if "invented" not in note]


@pytest.mark.parametrize("rows", [17, 25, 40])
def test_short_random_logs_pass(rows):
    for seed in range(10):
        u = noise(seed, 1.0)[:rows]
        assert notes_on(u, plant(u) + noise(seed + 10, 0.2)[:rows]) == []


@pytest.mark.parametrize("reading_noise", [0, 0.01])
def test_inputs_that_move_together_are_named(reading_noise):
    a, b, names = steps(0, 20), steps(1, 30), {"u_names": ["fuel", "speed", "air"]}
    u = np.column_stack([a, b, 3 - 2 * a + noise(2, reading_noise)])
    with pytest.raises(PoorExperiment, match=r"^input 'fuel' and input 'air' move together"):
        notes_on(u, plant(a) + b + noise(3), **names)


def test_inputs_may_step_at_the_same_times_by_different_amounts():
    a, b = steps(0, 30), steps(1, 30)
    assert notes_on(np.column_stack([a, b]), plant(a - 0.5 * b) + noise(3)) == []


@pytest.mark.parametrize(("u", "kind"), [(np.sin(0.3 * TIME), "single sine"), (TIME / 100, "ramp")])
def test_one_wave_is_refused_unless_its_start_up_is_logged(u, kind):
    y = plant(u + 1) + noise(0, 0.005)
    with pytest.raises(PoorExperiment, match=kind):
        notes_on(u[100:], y[100:])
    (note,) = notes_on(u, y)
    assert f"{kind}, which is not rich enough" in note


def test_a_constant_output_is_noted_and_refused_if_it_is_the_only_one():
    u, dead = steps(0, 20), np.full(ROWS, 21.5)
    with pytest.raises(PoorExperiment, match=r"output 'T2' is 21\.5 in every row"):
        identify(u, dead, y_names=["T2"])
    (note,) = notes_on(u, np.column_stack([plant(u), dead]), y_names=["T1", "T2"])
    assert note.startswith("output 'T2' is 21.5 in every row")


def test_a_trusted_log_is_never_refused():
    data = Dataset(*loop("PI"), trusted=True)
    check_experiment(data)
    assert data.closed_loop and data.notes == []
