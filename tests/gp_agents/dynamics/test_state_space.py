import numpy as np
import pytest
from scipy.interpolate import BSpline
from scipy.signal import lfilter

from gp_agents.dynamics import curves
from gp_agents.dynamics.interface import Lags
from gp_agents.dynamics.predictor import Predictor
from gp_agents.dynamics.sensor import sensors_with
from gp_agents.dynamics.simulation import Simulator
from gp_agents.dynamics.state_space import StateSpaceGP
from gp_agents.identification import lagged_models
from gp_agents.scale import identity

SCALES = identity(2), identity(2)


def random_model(rng):
    model = StateSpaceGP(
        lags=Lags(1, 0, 0),
        u_scale=SCALES[0],
        y_scale=SCALES[1],
        linear=0.25 * rng.standard_normal((5, 6)),
        projections=0.7 * rng.standard_normal((2, 6)),
        paces=np.full(5, 0.1),
        amplitudes=np.full((2, curves.N_GROUPS), 0.01),
        reading=np.zeros((3, 5)),
        reading_variance=np.ones(3),
        kick=rng.standard_normal((3, 2)),
    )
    draw = np.sqrt(model.prior_variance) * rng.standard_normal(len(model.prior_mean))
    return model, model.prior_mean + draw


def test_a_step_matches_scipys_splines_and_is_straight_beyond_them():
    rng = np.random.default_rng(0)
    model, weights = random_model(rng)
    x, u = rng.standard_normal((200, 5)), rng.standard_normal((200, 2))
    r, parts = np.hstack([np.ones((200, 1)), x[:, 2:], u]), model.parts(weights)
    expected, cell = r @ parts.linear.T, np.diff(curves.KNOTS)[0]
    knots = curves.KNOTS[0] + cell * np.arange(-2, len(curves.KNOTS) + 2)
    for projection, effect, shape in zip(*parts[1:], strict=True):
        spline, z = BSpline(knots, curves.SHAPES @ shape, 3), r @ projection
        within = np.clip(z, -curves.REACH, curves.REACH)
        assert (within != z).any()
        expected += np.outer(spline(within) + spline(within, 1) * (z - within), effect)
    reached = Simulator(model, weights, *SCALES).linearise(x, u).state
    np.testing.assert_allclose(reached, expected, atol=1e-10)


@pytest.mark.parametrize("observed", [False, True])
def test_a_runs_derivatives_match_finite_differences(observed):
    rng = np.random.default_rng(1)
    model, weights = random_model(rng)
    if observed:
        gains = 0.1 * rng.standard_normal((7, 2))
        model = Predictor(model, SCALES, sensors_with(np.zeros(2)), gains, 0.1)
        weights = np.concatenate([weights, gains.ravel(), [0.2, -0.1]])
    simulator = Simulator(model, weights, identity(model.n_u), identity(2))
    start, u = rng.standard_normal(model.n_x), rng.standard_normal((12, model.n_u))
    slopes = simulator.by_weights(start.copy(), u)[1]
    direction, runs = 1e-6 * rng.standard_normal(slopes.shape[2]), []
    for change in direction, -direction:
        simulator.load(weights + change[: len(weights)])
        runs.append(simulator.outputs(start + change[len(weights) :], np.zeros(2), u, 12))
    np.testing.assert_allclose((runs[0] - runs[1]) / 2, slopes @ direction, rtol=1e-5, atol=1e-12)


def test_turning_the_hidden_coordinates_changes_no_output():
    rng = np.random.default_rng(2)
    model, weights = random_model(rng)
    slopes = Simulator(model, weights, *SCALES).by_weights(
        np.zeros(5), rng.standard_normal((60, 2))
    )[1]
    late = slopes[-1, :, : len(weights)]  # by when the first state is forgotten
    assert np.abs(late @ model.turns(weights)).max() < 1e-6 * np.abs(late).max()


def test_a_predictor_recovers_the_innovations_of_an_armax_plant():
    rng = np.random.default_rng(3)
    u, e = rng.standard_normal((2, 50))
    e[0] = 0.0
    y = lfilter([0, 0.5], [1, -1.1], u) + lfilter([1, -0.44], [1, -1.1], e)
    scales = identity(1), identity(1)
    plant = lagged_models.linear_model(Lags(1, 0, 0), *scales, None)
    predictor = Predictor(plant, scales, sensors_with(np.zeros(1)), np.zeros((2, 1)), 0.0)
    weights = np.array([0.0, 1.1, 0.5, 0.6, 0.0, 0.0])  # 1.1 * (1 - 0.6) = 0.44
    simulator = Simulator(predictor, weights, identity(3), identity(1))
    inputs = np.column_stack([u, y, np.zeros(50)])
    predicted = simulator.outputs(np.zeros(2), np.zeros(1), inputs, 49)
    np.testing.assert_allclose(y[1:] - predicted[:, 0], e[1:], atol=1e-9)
