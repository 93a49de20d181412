"""The one sequence of training: read the labels, make features, hold out, tune and fit, calibrate, judge."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from sparkpool.errors import SparkpoolError
from sparkpool.learning.data.label_survey import read_labels_as_trained, survey_labels
from sparkpool.learning.data.labelled_data import LabelledData
from sparkpool.learning.data.labelled_features import LabelledFeatures
from sparkpool.learning.data.labelled_texts import LabelledTexts
from sparkpool.learning.data.rows import TEXT, FeatureBatch
from sparkpool.learning.data.targets import Classes, Target
from sparkpool.learning.evaluation.verdict import baseline_verdict
from sparkpool.learning.overlap import TrainingTexts
from sparkpool.learning.predictor import Predictor
from sparkpool.learning.training.evidence import Evidence, with_familiarity
from sparkpool.learning.training.holdout import Holdout
from sparkpool.learning.training.steps import TrainingOptions, TrainingSet
from sparkpool.learning.training.stored_features import StoredFeatures
from sparkpool.learning.training.table_choice import TableOptions
from sparkpool.learning.training.text_features import TextFeatures
from sparkpool.learning.training.text_fit import TEXT_LEARNERS
from sparkpool.model.encoder import Encoder

_ENOUGH_FOR_A_VERDICT = 200  # test rows
# Class names can make a good classifier from any number of labels, but fewer held-out ones cannot judge it.
_ENOUGH_TO_JUDGE_NAMES = 10


def train_on_texts(
    data: LabelledTexts, table: TableOptions, options: TrainingOptions, dev: LabelledTexts | None = None
) -> Predictor:
    if options.learner not in TEXT_LEARNERS:
        raise SparkpoolError(
            f"--learner {options.learner} is for --features. From text, choose one of "
            f"{', '.join(TEXT_LEARNERS)}; or `fit` and `encode` first."
        )
    return _train(data, partial(TextFeatures, data, table, options), options, dev)


def train_on_features(
    data: LabelledFeatures,
    encoders: Sequence[Encoder],
    options: TrainingOptions,
    dev: LabelledFeatures | None,
) -> Predictor:
    return _train(data, partial(StoredFeatures, data, encoders, options), options, dev)


def _train(
    data: LabelledData,
    make_features: Callable[[Target, FeatureBatch | None], TrainingSet],
    options: TrainingOptions,
    dev: LabelledData | None,
) -> Predictor:
    """A predictor that is not saved yet. `dev` replaces the held-out folds in tuning and calibration."""
    target, scan = survey_labels(data, options.regression, options.balanced, options.classes)
    options.check_suits(target)
    facts: dict[str, Any] = {"rows": target.rows, "unlabelled_rows": data.count_unlabelled(scan)}
    facts["weighted"] = bool(data.input_options.weight)

    if dev and not target.rows:
        raise SparkpoolError(
            "With class names alone there is nothing for --dev to tune. Put its rows into the corpus, or "
            "leave it out and `evaluate` on them."
        )
    if dev:
        read_labels_as_trained(dev, target, data.input_options)
    dev_rows = dev.tuning_sample() if dev else None
    training_set = make_features(target, dev_rows)
    examples = training_set.examples
    holdout = Holdout.of(examples.rows.hashes(), len(dev_rows or ()), training_set.keeps_test_rows)
    fit = training_set.fit(holdout)
    facts |= fit.facts

    rows = examples.rows.with_features(examples.rows.features[:, :0])  # The features are no longer needed.
    rows, familiarity = with_familiarity(rows, fit.spread_texts) if training_set.has_texts else (rows, None)
    held = Evidence.of(target, rows.copy_of(fit.held), fit.held_scores)
    test = Evidence.of(target, rows.copy_of(holdout.test), fit.test_scores)
    calibration = None
    can_judge = not options.classes or len(held.rows) >= _ENOUGH_TO_JUDGE_NAMES
    if isinstance(target, Classes) and (can_judge or options.precision):  # A threshold needs a confidence.
        calibration = held.calibration(target, options.precision)

    metrics = test.metrics(target, calibration)
    if can_judge:
        facts |= _verdict(metrics, partial(held.metrics, target, calibration))
    elif target.rows:
        facts["too_few_to_judge"], metrics = True, {}
    if training_set.keeps_test_rows:
        metrics.pop("classes", None)
        facts["held_out"] = metrics if len(test.rows) else None

    content = {
        "unit_length": training_set.unit_length,
        "reading": asdict(data.input_options),
        "target": {"kind": target.kind, **asdict(target)},
        "calibration": calibration and asdict(calibration),
    }
    about: dict[str, Any] = {"label": data.label or "label", "text": list(data.texts), "training": facts}
    about["settings"] = {"learner": options.learner}
    seen, own_rows = None, len(rows) - len(dev_rows or ())
    if training_set.has_texts:
        seen = TrainingTexts.of(rows.columns[TEXT][:own_rows], is_sample=own_rows < target.rows)
    parts = {"familiarity": familiarity, "training_texts": seen}
    return Predictor.of(fit.fitted, parts, training_set.encoders, content, about)


def _verdict(tested: dict[str, Any], on_tuning_rows: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Few test rows cannot show even a wide lead, so the rows of tuning may show it instead.

    Those would flatter a reported score, but hardly enough to pass a useless predictor.
    """
    metrics = tested
    if not tested or (not tested["beats_baseline"] and tested["rows"] < _ENOUGH_FOR_A_VERDICT):
        tuned = on_tuning_rows()
        metrics = tuned if tuned.get("beats_baseline") or not tested else tested
    return metrics and {"beats_baseline": metrics["beats_baseline"], "verdict": baseline_verdict(metrics)}
