import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.stats import gennorm

from sparkpool.stats.distributions import (
    GeneralizedGaussians,
    fit_gaussian,
    fit_generalized_gaussian,
    location_information,
)
from sparkpool.stats.transforms import fit_transform

SAMPLES = {
    **{
        f"shape {p}": lambda random, n, p=p: gennorm.rvs(p, 3, 2, size=n, random_state=random)
        for p in (0.7, 0.9, 1, 1.3, 2, 4)
    },
    "skewed": lambda random, n: random.gamma(2, size=n),
    "far from zero": lambda random, n: random.laplace(1e4, size=n),
    "tiny": lambda random, n: random.laplace(0, 1e-3, size=n),
    "an outlier": lambda random, n: np.append(random.normal(size=n - 1), 100),
}


def scipy_form(m, s, p):
    return gennorm(p, m, s * p ** (1 / p))


def fit(shared, columns, fitter=fit_generalized_gaussian):
    matrix = shared(np.column_stack(columns), 2)
    return fitter(matrix, fit_transform(None, matrix))


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("size", [400, 10_000])
def test_the_fit_is_as_likely_as_scipys(shared, name, size):
    x = SAMPLES[name](np.random.default_rng(1), size).astype(np.float32).astype(np.float64)
    fitted = fit(shared, [x])
    ours = scipy_form(fitted.location[0], fitted.scale[0], fitted.shape[0]).logpdf(x).mean()
    assert ours >= gennorm.logpdf(x, *gennorm.fit(x)).mean() - 1e-6


def test_shapes_are_held_to_their_bounds(shared):
    random = np.random.default_rng(0)
    sparse = random.normal(size=3000) * (random.random(3000) < 0.2)
    fitted = fit(shared, [random.standard_cauchy(3000), sparse, random.uniform(size=3000)])
    assert_allclose(fitted.shape, [0.6, 0.6, 8], atol=1e-5)
    assert abs(fitted.location[1]) < 1e-6


@pytest.mark.parametrize("p", [0.6, 0.8, 1, 1.5, 2, 8])
def test_the_information_equals_its_integral(p):
    def integrand(z):
        return z ** (2 * p - 2) * scipy_form(0, 1, p).pdf(z)

    integral = 2 * (quad(integrand, 0, 1)[0] + quad(integrand, 1, np.inf)[0])
    assert location_information(np.array([p])) == pytest.approx(integral, rel=1e-6)


@pytest.mark.parametrize("p", [0.7, 1, 2, 3.5])
def test_fisher_rows_are_the_scaled_gradients_of_the_log_likelihood(p):
    x, m, s, step = np.linspace(-4, 4, 9), 0.3, 1.7, 1e-6
    by_m = (scipy_form(m + step, s, p).logpdf(x) - scipy_form(m - step, s, p).logpdf(x)) / (2 * step)
    by_s = (scipy_form(m, s + step, p).logpdf(x) - scipy_form(m, s - step, p).logpdf(x)) / (2 * step)
    expected = s * np.column_stack([by_m / np.sqrt(location_information(np.array([p]))), by_s / np.sqrt(p)])
    assert_allclose(
        GeneralizedGaussians(*np.array([[m], [s], [p]])).fisher_rows(x[:, None]), expected, atol=1e-6
    )


def test_the_pole_is_floored_in_the_location_term_only():
    fitted, z = GeneralizedGaussians(*np.array([[0], [1], [0.7]])), np.array([-1e-9, 0, 1e-5])
    rows = fitted.fisher_rows(z[:, None])
    assert_allclose(rows[:, 0], np.sign(z) * 0.001**-0.3 / np.sqrt(location_information(fitted.shape)))
    assert_allclose(rows[:, 1], (np.abs(z) ** 0.7 - 1) / np.sqrt(0.7))


@pytest.mark.parametrize("fitter", [fit_gaussian, fit_generalized_gaussian])
def test_a_constant_coordinate_gives_zeros(shared, fitter):
    columns = [np.linspace(1, 2, 50), np.full(50, 0.1), np.zeros(50)]
    rows = fit(shared, columns, fitter).fisher_rows(np.column_stack(columns))
    assert np.isfinite(rows).all()
    assert rows.any(axis=0).tolist() == [True, False, False] * 2
