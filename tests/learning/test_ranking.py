import numpy as np
import pytest
import pytrec_eval

from sparkpool.learning.evaluation.ranking import ranking_scores


@pytest.mark.parametrize("levels", [1, 3, 10**6])
def test_it_equals_trec_eval_with_ties_broken_against_the_relevant(levels):
    random = np.random.default_rng(levels)
    groups, relevant = random.integers(0, 40, 300), random.random(300) < 0.2
    scores = random.integers(0, levels, 300).astype(float)
    judged, run = {}, {}
    for row, (group, hit, score) in enumerate(zip(groups, relevant, scores, strict=True)):
        name = f"{int(not hit)}-{row}"  # trec_eval breaks ties by falling name
        judged.setdefault(f"{group:02}", {})[name] = int(hit)
        run.setdefault(f"{group:02}", {})[name] = score
    expected = pytrec_eval.RelevanceEvaluator(judged, {"map", "recip_rank"}).evaluate(run)
    expected = [[expected[group]["map"], expected[group]["recip_rank"]] for group in sorted(judged)]
    assert [0, 0] in expected
    np.testing.assert_allclose(ranking_scores(groups, relevant, scores), expected, equal_nan=False)


def test_listing_the_answers_first_gains_nothing():
    found = ranking_scores(np.array(["q"] * 4), np.array([1, 0, 0, 0]), np.zeros(4))
    assert found.to_dict("records") == [{"map": 0.25, "mrr": 0.25}]
