"""The one sequence of training: read the labels, make features, hold out, tune and fit, calibrate."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from sparkpool.errors import SparkpoolError
from sparkpool.learning.confidence import calibrate
from sparkpool.learning.data.label_survey import survey_labels
from sparkpool.learning.data.labelled_data import LabelledData
from sparkpool.learning.data.labelled_features import LabelledFeatures
from sparkpool.learning.data.labelled_texts import LabelledTexts
from sparkpool.learning.data.rows import FeatureBatch
from sparkpool.learning.data.targets import Classes, Target
from sparkpool.learning.evaluation.evaluating import evaluation_of, tally_scores
from sparkpool.learning.predictor import Predictor
from sparkpool.learning.training.holdout import Holdout
from sparkpool.learning.training.steps import TrainingOptions, TrainingSet
from sparkpool.learning.training.stored_features import StoredFeatures
from sparkpool.learning.training.text_features import TableOptions, TextFeatures
from sparkpool.learning.training.text_fit import TEXT_LEARNERS
from sparkpool.model.encoder import Encoder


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
    target, scan = survey_labels(data, options.regression, options.balanced)
    options.check_suits(target)
    facts: dict[str, Any] = {"rows": target.rows, "unlabelled_rows": scan.count_unlabelled()}

    dev_rows = dev.tuning_sample() if dev else None
    training_set = make_features(target, dev_rows)
    examples = training_set.examples
    holdout = Holdout.of(examples.rows.hashes(), len(dev_rows or ()), training_set.keeps_test_rows)
    fit = training_set.fit(holdout)
    facts |= fit.facts

    calibration = None
    if isinstance(target, Classes):
        calibration = calibrate(fit.held_scores, examples.targets[fit.held], options.precision)
    if training_set.keeps_test_rows:
        facts["held_out"] = None
    if len(holdout.test):
        tally = tally_scores(target, calibration, examples.rows.take(holdout.test), fit.test_scores)
        metrics = evaluation_of(target, calibration, tally).metrics
        facts["held_out"] = {name: value for name, value in metrics.items() if name != "classes"}

    content = {
        "unit_length": training_set.unit_length,
        "reading": asdict(data.input_options),
        "target": {"kind": target.kind, **asdict(target)},
        "calibration": calibration and asdict(calibration),
    }
    about = {"label": data.label, "training": facts, "settings": {"learner": options.learner}}
    return Predictor.of(fit.fitted, training_set.encoders, content, about)
