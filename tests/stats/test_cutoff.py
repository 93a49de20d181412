import numpy as np
import pytest

from sparkpool.stats import cutoff
from sparkpool.stats.cutoff import ScoreSample, tie_order


@pytest.mark.parametrize("levels", [1, 7, 10**9])
def test_a_bounded_sample_finds_the_share_however_the_rows_are_split(monkeypatch, levels):
    monkeypatch.setattr(cutoff, "SAMPLE_ROWS", size := 20_000)
    random = np.random.default_rng(levels)
    scores = random.integers(levels, size=200_000).astype(float)
    hashes = random.integers(2**32, size=len(scores), dtype=np.uint32)

    def sample(rows, parts):
        return ScoreSample.of(ScoreSample(scores[each], hashes[each]) for each in np.array_split(rows, parts))

    order = random.permutation(len(scores))
    whole, merged = sample(np.sort(order), 1), sample(order[:500], 3).merge(sample(order[500:], 50))
    assert len(merged.scores) == size and whole.cutoff(0.3) == merged.cutoff(0.3)
    score, tie = whole.cutoff(0.3)
    kept = (scores > score) | ((scores == score) & (tie_order(hashes) >= tie))
    assert abs(kept.mean() - 0.3) < 4 * 0.5 / size**0.5
