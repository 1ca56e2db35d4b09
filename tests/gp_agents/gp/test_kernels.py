import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

from gp_agents import gp
from gp_agents.gp.profiles import decay

A, B = [0.7, 1.3], [2.0, 0.4]
X = np.random.default_rng(0).uniform(-2, 2, (30, 2))
Y = np.sin(X).sum(axis=1) + 0.1 * np.random.default_rng(1).standard_normal(30)


def rational(a, b, variance, alpha, length):
    return variance * (1 + cdist(a, b, "sqeuclidean") / (2 * alpha * length**2)) ** -alpha


def peer(variance, shape):
    return sk.ConstantKernel(variance) * shape


SMOOTH, PEER_SMOOTH = gp.squared_exponential(A, 1.7), peer(1.7, sk.RBF(A))
ROUGH, PEER_ROUGH = gp.matern(B, 0.6, nu=1.5), peer(0.6, sk.Matern(B, nu=1.5))
OWN = gp.from_covariance(rational, 2, variance=0.9, alpha=1.5, length=0.8)
PEER_OWN = peer(0.9, sk.RationalQuadratic(0.8, 1.5))
PAIRS = {
    "matern32": (ROUGH, PEER_ROUGH),
    "matern52": (gp.matern(A, 1.2), peer(1.2, sk.Matern(A, nu=2.5))),
    "sum": (SMOOTH + ROUGH + gp.constant(2, 0.3), PEER_SMOOTH + PEER_ROUGH + 0.3),
    "product": (SMOOTH * ROUGH, PEER_SMOOTH * PEER_ROUGH),
    "square": (ROUGH * ROUGH, PEER_ROUGH * PEER_ROUGH),
    "own": (OWN, PEER_OWN),
    "product of a sum": ((SMOOTH + OWN) * ROUGH, (PEER_SMOOTH + PEER_OWN) * PEER_ROUGH),
    "fixed lengths": (SMOOTH.fixed("lengths"), peer(1.7, sk.RBF(A, "fixed"))),
    "fixed factor": (
        SMOOTH.fixed() * OWN.fixed("alpha"),
        sk.ConstantKernel(1.7, "fixed")
        * sk.RBF(A, "fixed")
        * peer(0.9, sk.RationalQuadratic(0.8, 1.5, alpha_bounds="fixed")),
    ),
}


def test_decay_is_exp_to_rounding_error():
    t = np.concatenate([np.linspace(0, 150, 3001), np.logspace(-300, 0, 100)])
    np.testing.assert_allclose([decay(value) for value in t], np.exp(-t), rtol=1e-15)
    assert decay(0.0) == 1 and 0 <= decay(1e300) == decay(np.inf) < 1e-60


def test_compiled_decay_is_too():
    gaps = np.linspace(0, 17, 2001)[:, None]
    found = gp.squared_exponential([1.0])([[0.0]], gaps)
    np.testing.assert_allclose(found, np.exp(-(gaps.T**2) / 2), rtol=1e-15)


@pytest.mark.parametrize("name", PAIRS)
def test_values_likelihood_and_gradient_match_scikit_learn(name):
    ours, theirs = PAIRS[name]
    np.testing.assert_allclose(ours(X[:7], X), theirs(X[:7], X), rtol=1e-12)
    fitted = GaussianProcessRegressor(theirs + sk.WhiteKernel(0.05), alpha=0, optimizer=None)
    fitted.fit(X, Y)
    value, gradient = fitted.log_marginal_likelihood(fitted.kernel_.theta, eval_gradient=True)
    our_value, our_gradient = gp.log_marginal_likelihood(ours, 0.05, X, Y)
    assert our_value == pytest.approx(value, rel=1e-10)
    np.testing.assert_allclose(our_gradient, gradient, rtol=1e-6)


@pytest.mark.parametrize("name", PAIRS)
def test_a_change_of_units_keeps_the_function_and_the_hyperparameters(name):
    kernel, scale = PAIRS[name][0], np.array([[1.0, -3.0], [0.5, 20.0]])
    rescaled, points = kernel.rescaled(scale, 7.0), (X - scale[0]) / scale[1]
    np.testing.assert_allclose(49 * rescaled(points, points), kernel(X, X), rtol=1e-9)
    assert rescaled.hyperparameters == kernel.hyperparameters


def test_a_fit_moves_only_what_is_not_fixed():
    start = (SMOOTH + OWN).fixed("squared_exponential.lengths", "alpha")
    before, after = start.hyperparameters, gp.fit_kernel(start, 0.1, X, Y)[0].hyperparameters
    kept = {name for name in before if after[name] == before[name]}
    assert kept == {"squared_exponential.lengths", "rational.alpha"}


@pytest.mark.parametrize("name", ["matern52", "product", "own"])
@pytest.mark.parametrize("size", [1e-30, 1e-6, 1e9])
def test_a_fit_is_the_same_at_any_scale_of_y(name, size):
    def predicted(size):
        fitted = gp.fit_kernel(PAIRS[name][0], 0.1, X, size * Y, restarts=1)
        mean, variance = gp.ExactGP(*fitted).fit(X, size * Y).predict(X[:5] + 0.3)
        return mean / size, np.sqrt(variance) / size

    np.testing.assert_allclose(predicted(size), predicted(1.0), atol=1e-3)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: gp.matern(A, nu=0.5), "nu must be"),
        (lambda: gp.matern([1.0, -1.0]), "lengths must be"),
        (lambda: gp.matern([]), "dims must be"),
        (lambda: SMOOTH + gp.matern([1.0]), "2 and 1 dimensions"),
        (lambda: SMOOTH * 2.0, "only with a kernel"),
        (lambda: SMOOTH.fixed("length"), "no hyperparameter is called 'length'"),
        (lambda: gp.from_covariance(rational), "give dims"),
        (lambda: gp.from_covariance(rational, 2, lengths=1.0), "lengths must have 2 entries"),
        (lambda: gp.from_covariance(lambda a, b: a, 2)(X, X), "covariance function's result"),
        (lambda: gp.from_covariance(lambda a, b: np.nan * a @ b.T, 2)(X, X), "must be finite"),
        (lambda: type("Mine", (gp.Kernel,), {}), "from_covariance"),
    ],
)
def test_mistakes_are_named(make, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        make()
