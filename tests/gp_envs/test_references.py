import numpy as np
import pytest

from gp_envs import LoopSpec, ObservationBuilder, Ramp, RandomSteps, Sequence, Sine, Square, Steps


@pytest.mark.parametrize(
    ("signal", "expected"),
    [
        (Steps([1, 2], hold=[1, 3]), [1, 2, 2, 2]),
        (Square(period=4, steps=5, amplitude=2, offset=1), [3, 3, -1, -1, 3]),
        (Sine(period=4, steps=4), [0, 1, 0, -1]),
        (Ramp(0, 1, 3), [0, 0.5, 1]),
        (Sequence([5], Ramp(0, 1, 2)) + Steps(7, 2), [5, 0, 1, 7, 7]),
    ],
)
def test_signals(signal, expected):
    np.testing.assert_allclose(signal.sample(np.random.default_rng(0))[:, 0], expected, atol=1e-12)


def test_random_steps_keep_to_their_range_and_holds():
    signal = RandomSteps((0, 10), (1, 20), 500, hold=(3, 5))
    values = signal.sample(np.random.default_rng(0))
    assert values.shape == (500, 2) and np.all((values >= (0, 10)) & (values <= (1, 20)))
    assert set(np.diff(np.flatnonzero(np.diff(values[:, 0])))) == {3, 4, 5}
    np.testing.assert_array_equal(values, signal.sample(np.random.default_rng(0)))


def test_the_builder_keeps_history_newest_first():
    builder = ObservationBuilder(LoopSpec((0, 9), (0, 9), y_lags=2, u_lags=2, preview=3))
    np.testing.assert_array_equal(builder.reset(1, 5), [1, 1, 0, 0, 5, 5, 5])
    with pytest.raises(ValueError, match="measurement"):
        builder.step([1, 2], 5, 3)
    np.testing.assert_array_equal(builder.step(2, [6, 7], 3), [2, 1, 3, 0, 6, 7, 7])
    np.testing.assert_array_equal(builder.step(None, 5, 4), [np.nan, 2, 4, 3, 5, 5, 5])


@pytest.mark.parametrize(
    "bad",
    [
        {"u_range": (1, 1)},
        {"y_range": (0, np.inf)},
        {"y_range": 3},
        {"dt": 0},
        {"y_lags": 10**6},
        {"u_lags": 1.5},
        {"preview": 0},
        {"noise_std": -1},
        {"tracked": 1},
    ],
)
def test_a_bad_spec_names_its_field(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        LoopSpec(**{"u_range": (0, 1), "y_range": (0, 1), **bad})
