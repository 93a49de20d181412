import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from sparkpool.engine.interface import merge_all
from sparkpool.learning.evaluation.metrics import classification_metrics
from sparkpool.learning.evaluation.numeric import SAMPLE_ROWS, regression_means, regression_metrics


def test_classification_matches_scikit_learn():
    random = np.random.default_rng(0)
    truths = random.choice(4, 2000, p=[0.5, 0.3, 0.19, 0.01])
    answers = np.where(random.random(2000) < 0.7, truths, random.integers(3, size=2000)) % 3  # never 3
    confusion = metrics.confusion_matrix(truths, answers, labels=range(5))  # 4 is in neither
    found = classification_metrics(confusion, list("abcde"), majority=1)

    accuracy = metrics.accuracy_score(truths, answers)
    assert found["accuracy"] == pytest.approx(accuracy)
    assert found["macro_f1"] == pytest.approx(metrics.f1_score(truths, answers, average="macro"))
    assert (found["majority_class"], found["majority_accuracy"]) == ("b", np.mean(truths == 1))
    expected = metrics.precision_recall_fscore_support(truths, answers, labels=range(5), zero_division=0)
    for name, values in zip(("precision", "recall", "f1", "rows"), expected, strict=True):
        assert [each[name] for each in found["classes"]] == pytest.approx(values)
    exact = stats.binomtest(int(np.sum(truths == answers)), 2000).proportion_ci()
    assert found["accuracy_interval"] == pytest.approx([exact.low, exact.high])


@pytest.mark.parametrize("rows", [500, 300_000])
def test_regression_matches_scipy(rows):
    random = np.random.default_rng(0)
    truths = 1e9 + random.normal(size=rows)
    answers = truths + random.normal(size=rows)
    blocks = np.array_split(np.arange(rows), 7)
    state = merge_all(regression_means(truths[b], answers[b], np.ones(len(b)), 1e9 + 0.5) for b in blocks)
    assert len(state.sample) == min(rows, SAMPLE_ROWS)
    found = regression_metrics(state)

    pearson = stats.pearsonr(truths, answers)
    assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(truths, answers))
    assert found["baseline_rmse"] == pytest.approx(
        metrics.root_mean_squared_error(truths, [1e9 + 0.5] * rows)
    )
    assert found["r2"] == pytest.approx(metrics.r2_score(truths, answers))
    assert found["pearson"] == pytest.approx(pearson.statistic)
    assert found["spearman"] == pytest.approx(
        stats.spearmanr(truths, answers).statistic, abs=0.003 if rows > SAMPLE_ROWS else 1e-9
    )
    low, high = pearson.confidence_interval()
    assert found["pearson_interval"] == pytest.approx([low, high], abs=0.12 * (high - low))


def test_a_weight_counts_as_so_many_rows():
    truths, answers, weights = np.random.default_rng(0).integers(1, 5, (3, 40))
    weighted = regression_metrics(regression_means(truths, answers, weights, 2))
    truths, answers = truths.repeat(weights), answers.repeat(weights)
    assert weighted["spearman"] == pytest.approx(stats.spearmanr(truths, answers).statistic)
    assert weighted["r2"] == pytest.approx(metrics.r2_score(truths, answers))


def test_constant_labels_give_no_nan():
    found = regression_metrics(regression_means(np.ones(5), np.arange(5.0), np.ones(5), 0.7))
    assert (found["r2"], found["pearson"], found["pearson_interval"]) == (None, 0, [0, 0])
