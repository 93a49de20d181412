import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sparkpool.model.sums import add_rows
from sparkpool.tokens.memo import Tokens


def summed(table, texts):
    out = np.full((len(texts), table.shape[1]), np.nan, np.float32)
    return add_rows(table, Tokens.of(texts), out), out


@pytest.mark.parametrize("width", [1, 31, 32, 33, 64, 300])
def test_sums_are_numpys_whatever_the_width_length_and_neighbours(width):
    random = np.random.default_rng(width)
    table = random.normal(size=(90, width)).astype(np.float32)
    texts = [random.integers(-1, 90, length).tolist() for length in (0, *range(9), 255, 256, 262, 3000, 0)]
    known = [[row for row in text if row >= 0] for text in texts]

    counts, sums = summed(table, texts)

    assert counts.tolist() == list(map(len, known))
    assert_allclose(sums, [table[rows].sum(axis=0, dtype=np.float64) for rows in known], atol=1e-4)
    assert_array_equal(sums, [summed(table, [text])[1][0] for text in texts])


def test_a_huge_text_loses_no_precision():
    table = np.full((1, 40), 0.1, np.float32)
    assert_allclose(summed(table, [[0] * 3_000_000])[1], 300_000, rtol=1e-6)


@pytest.mark.parametrize("mean", [False, True])
@pytest.mark.parametrize("width", [5, 32, 63, 64, 300])
def test_an_int8_table_gives_the_sums_of_its_scaled_rows(width, mean):
    random = np.random.default_rng(width)
    codes, scales = random.integers(-127, 128, (90, width), np.int8), random.random(90, np.float32)
    texts = [*(random.integers(-1, 90, length).tolist() for length in (0, 1, 7, 300, 5000)), [-1]]
    known = add_rows(codes, Tokens.of(texts), out := np.empty((6, width), np.float32), scales, mean)
    for text, count, found in zip(texts, known, out, strict=True):
        rows = [row for row in text if row >= 0]
        total = (codes[rows] * scales[rows, None].astype(float)).sum(axis=0)
        assert count == len(rows)
        assert_allclose(found * (max(count, 1) if mean else 1), total, rtol=1e-6, atol=1e-4 * count**0.5)
        add_rows(codes, Tokens.of([text]), alone := np.empty((1, width), np.float32), scales, mean)
        assert_array_equal(alone[0], found)


def test_a_table_may_be_stored_by_columns():
    table = np.asfortranarray(np.arange(120, dtype=np.float32).reshape(3, 40))
    assert_array_equal(summed(table, [[0, 2]])[1], [table[0] + table[2]])
