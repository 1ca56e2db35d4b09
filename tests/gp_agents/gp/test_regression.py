from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from gp_agents import gp
from gp_agents.gp import sparse

LENGTHS = [0.7, 1.3, 2.0]
KERNEL = gp.squared_exponential(LENGTHS, 1.7)
AFFINE = gp.control_affine([0.7, 1.1], [1.5, 0.9], 0.8, 1.9)


def sample(count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (count, 3))
    return x, np.sin(x).sum(axis=1) + 0.1 * rng.standard_normal(count)


def fed(regressor, x, y):
    for point, value in zip(x, y, strict=True):
        regressor.update(point, value)
    return regressor


@pytest.mark.parametrize(
    "fit",
    [
        lambda x, y: gp.ExactGP(KERNEL, 0.01).fit(x, y),
        lambda x, y: fed(gp.ExactGP(KERNEL, 0.01), x, y),
        lambda x, y: fed(gp.ExactGP(KERNEL, 0.01).fit(x[:9], y[:9]), x[9:], y[9:]),
    ],
)
def test_the_exact_gp_matches_scikit_learn(fit):
    (x, y), (test, _) = sample(70), sample(20, 1)
    peer = GaussianProcessRegressor(ConstantKernel(1.7) * RBF(LENGTHS), alpha=0.01, optimizer=None)
    mean, std = peer.fit(x, y).predict(test, return_std=True)
    np.testing.assert_allclose(fit(x, y).predict(test), [mean, std**2], atol=1e-8, rtol=0)


@pytest.mark.parametrize("kernel", [KERNEL, AFFINE])
def test_the_recursive_gp_is_exact_when_its_basis_holds_the_data(kernel):
    (x, y), (test, _) = sample(20), sample(10, 1)
    recursive = fed(gp.RecursiveGP(kernel, 0.01, x), x, y)
    exact = gp.ExactGP(kernel, 0.01).fit(x, y)
    np.testing.assert_allclose(recursive.predict(test), exact.predict(test), atol=1e-5)


def test_the_control_affine_kernel_is_equation_10():
    x, _ = sample(6)
    f, g = RBF([0.7, 1.1])(x[:, :2]), RBF([1.5, 0.9])(x[:, :2])
    np.testing.assert_allclose(AFFINE(x, x), 0.8 * f + 1.9 * g * np.outer(x[:, 2], x[:, 2]))


@pytest.mark.parametrize("kernel", [KERNEL, AFFINE, KERNEL + gp.constant(3, 0.4, times=1)])
def test_likelihood_and_gradient(kernel):
    x, y = sample(25)

    def dense(theta):
        cov = kernel.with_theta(theta[:-1])(x, x) + np.exp(theta[-1]) * np.eye(len(x))
        return multivariate_normal(cov=cov).logpdf(y)

    theta = np.append(kernel.theta, np.log(0.05))
    value, gradient = gp.log_marginal_likelihood(kernel, 0.05, x, y)
    assert value == pytest.approx(dense(theta))
    np.testing.assert_allclose(gradient, approx_fprime(theta, dense, 1e-6), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("count", [60, 320])
def test_fitting_reaches_scikit_learns_likelihood(count):
    x, y = sample(count)
    peer = GaussianProcessRegressor(ConstantKernel() * RBF(np.ones(3)) + WhiteKernel(0.1)).fit(x, y)
    fitted = gp.fit_kernel(gp.squared_exponential(np.ones(3)), 0.1, x, y, restarts=1)
    assert gp.log_marginal_likelihood(*fitted, x, y)[0] > peer.log_marginal_likelihood_value_ - 1e-3


def test_equation_24_raises_the_likelihood_of_the_estimates():
    x, y = sample(30)
    recursive = fed(gp.RecursiveGP(KERNEL, 0.01, x[:15], basis_noise=0.01), x, y)
    before = gp.log_marginal_likelihood(KERNEL, 0.01, x[:15], recursive.mean)[0]
    recursive.learn_kernel(5)
    assert gp.log_marginal_likelihood(recursive.kernel, 0.01, x[:15], recursive.mean)[0] > before


@pytest.mark.parametrize(
    "regressor", [gp.ExactGP(KERNEL, 0.0), gp.RecursiveGP(KERNEL, 0.0, np.eye(3) - 0.5)]
)
def test_thousands_of_noise_free_duplicates(regressor):
    point = np.array([0.5, -0.5, -0.5])
    mean, variance = fed(regressor, [point] * 2000, [3.0] * 2000).predict([point, 3 * point])
    assert mean[0] == pytest.approx(3, abs=1e-4) and 0 <= variance[0] < 1e-6 < variance[1]


def test_bad_points_are_refused():
    exact = gp.ExactGP(KERNEL, 0.01)
    for x, y in ([0, 0], 1), ([0, 0, np.nan], 1), ([0, 0, 0], np.inf):
        with pytest.raises(ValueError, match=r"shape|finite"):
            exact.update(x, y)
    assert exact.size == 0


def test_eviction_keeps_the_posterior_at_the_other_centres():
    rng, functions = np.random.default_rng(0), sparse.SparseGP([gp.squared_exponential([1] * 3)], 5)
    # Uncompiled, only record arrays give their fields as attributes.
    arrays = SimpleNamespace(**{k: v.view(np.recarray) for k, v in vars(functions.basis()).items()})
    mean, cov = np.zeros(5), np.eye(5)

    def offer(x):
        phi = np.zeros(5)
        sparse.visit(arrays, 0, x)
        sparse.features(arrays, 0, x, phi)
        return sparse.offer(arrays, 0, x, phi, 1e-9, (mean, cov, np.ones(5)), np.array([0]))

    def posterior_at(points):
        features = functions.features(0, points)
        return np.column_stack([features @ mean, features @ cov @ features.T])

    centres, newcomer = rng.normal(size=(5, 3)), np.array([2.0, -1.0, 1.0])
    assert all(map(offer, centres))
    mean[:], cov[:] = rng.normal(size=5), np.cov(rng.normal(size=(5, 20)))
    others = np.delete(centres, 2, axis=0)
    expected = posterior_at(others)
    functions.recency[0, 2] = 0.0
    assert offer(newcomer)
    centres[2], whitener = newcomer, functions.whiteners[0]
    np.testing.assert_array_equal(functions.centres[0].T, centres)
    np.testing.assert_allclose(whitener.T @ RBF()(centres) @ whitener, np.eye(5), atol=1e-9)
    np.testing.assert_allclose(posterior_at(others), expected, atol=1e-9)


@pytest.mark.parametrize("kind", [gp.KernelBank, gp.FullGP])
@pytest.mark.parametrize("noise", [0.005, 0.08])
def test_online_regressors_learn_f_g_and_the_noise(kind, noise):
    rng, regressor = np.random.default_rng(0), kind(1)
    for x, u in rng.uniform(-1, 1, (400, 2)):
        regressor.focus(np.array([x]))
        regressor.update(u, np.sin(2 * x) / 2 + (1 + x * x / 2) * u + noise * rng.standard_normal())
    regressor.focus(np.array([0.5]))
    f, g, *_, variance = regressor.moments
    np.testing.assert_allclose([f, g], [np.sin(1) / 2, 1.125], atol=noise)
    assert variance**0.5 == pytest.approx(noise, rel=0.3)
