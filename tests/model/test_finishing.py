import numpy as np
from numpy.testing import assert_allclose

from sparkpool.model import finishing


def test_powers_match_numpy_over_the_whole_range():
    random = np.random.default_rng(0)
    numbers = (random.normal(size=(500, 37)) * 10 ** random.uniform(-18, 18, (500, 37))).astype(np.float32)
    numbers[::7, ::3] = 0
    exponents = np.linspace(1 / 8, 1 / 0.6, 37, dtype=np.float32)
    expected = np.sign(numbers) * np.abs(numbers, dtype=np.float64) ** exponents
    finishing.raise_to_power(numbers, exponents)
    assert_allclose(numbers, expected, rtol=2e-5, equal_nan=False)
