"""The passes that score a predictor on labelled rows. Each task returns only a `ScoreTally`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa

from sparkpool.columns import FEATURES, N_KNOWN, N_TOKENS, UNFAMILIAR, loose_name
from sparkpool.engine.interface import merge_all
from sparkpool.learning.confidence import Calibration
from sparkpool.learning.data.label_survey import read_labels_as_trained
from sparkpool.learning.data.labelled_data import LabelledData, Scan
from sparkpool.learning.data.labelled_features import LabelledFeatures
from sparkpool.learning.data.labelled_texts import LabelledTexts
from sparkpool.learning.data.rows import KEY, TEXT, FeatureBatch
from sparkpool.learning.data.targets import Ranks, Target
from sparkpool.learning.evaluation.tally import Evaluation, ScoreTally, evaluation_of, tally_scores
from sparkpool.learning.overlap import TrainingTexts
from sparkpool.learning.predictor import Predictor
from sparkpool.learning.scoring import Predicting, SharedLearner
from sparkpool.progress import log

_STEP = "Evaluating"
# A ranking needs each group's rows together, so it is scored in passes that each take some of the groups.
RANKED_ROWS_PER_PASS, _MAX_PASSES = 1_000_000, 64


def evaluate_rows(predictor: Predictor, data: LabelledTexts | LabelledFeatures) -> Evaluation:
    """Texts go through the computation of `predict`, so they get exactly the answers that it would write."""
    read_labels_as_trained(data, predictor.target, predictor.input_options)
    if isinstance(data, LabelledTexts):
        roles = data.input_roles
        score = partial(_score_texts, predictor.computation(data.source.engine, data.join), roles)
    else:
        roles = [FEATURES, N_TOKENS, N_KNOWN]
        score = partial(_score_features, predictor.learner(data.engine), data.has_texts)
    target, calibration = predictor.target, predictor.calibration
    seen = predictor.training_texts() if isinstance(data, LabelledTexts) or data.has_texts else None
    task, roles = partial(_tally_rows, target, calibration, score, seen), [KEY, TEXT, *roles]
    scan = _scan_by_groups(data, roles, task) if isinstance(target, Ranks) else data.scan(roles, task, _STEP)
    evaluation = evaluation_of(target, calibration, scan.state, data.count_unlabelled(scan))
    found = scan.state.counts["trained_on"]
    # A row that is read from other columns than in training could be the same row with another text.
    is_certain = (
        seen and seen.complete and [*map(loose_name, data.texts)] == [*map(loose_name, predictor.text)]
    )
    evaluation.metrics["training_rows"] = found if found or is_certain else None
    evaluation.metrics["includes_training_rows"] = bool(found) if found or is_certain else None
    return evaluation


def _scan_by_groups(data: LabelledData, roles: list[str], task: Callable[[FeatureBatch], ScoreTally]) -> Scan:
    counted = data.scan()
    passes = ceil(counted.labelled_rows / RANKED_ROWS_PER_PASS)
    if passes > _MAX_PASSES:
        share = 100 * _MAX_PASSES / passes
        log.warning("The rows are too many to rank, so a random %.1f%% of the groups is scored.", share)
    tasks = (partial(_on_some_groups, number, passes, task) for number in range(min(passes, _MAX_PASSES)))
    states = (data.scan(roles, each, _STEP).state for each in tasks)
    return replace(counted, state=merge_all(state.with_groups_scored() for state in states if state))


def _on_some_groups(
    number: int, passes: int, task: Callable[[FeatureBatch], ScoreTally], rows: FeatureBatch
) -> Any:
    rows = rows.with_hashes()
    rows = rows.take(rows.hashes() % np.uint64(passes) == number)
    return task(rows) if len(rows) else None


def _score_features(
    shared: SharedLearner, has_texts: bool, rows: FeatureBatch
) -> tuple[FeatureBatch, np.ndarray]:
    fitted, familiarity = shared.open()
    if familiarity and has_texts:
        rows = rows.with_columns({UNFAMILIAR: pa.array(familiarity.unfamiliar(rows.columns[TEXT]))})
    return rows, fitted.scores(rows)


def _score_texts(task: Predicting, roles: list[str], rows: FeatureBatch) -> tuple[FeatureBatch, np.ndarray]:
    scores, columns = task.score([rows.columns[role] for role in roles])
    return rows.with_columns({name: pa.array(values) for name, values in columns.items()}), scores


def _tally_rows(
    target: Target,
    calibration: Calibration | None,
    score: Any,
    seen: TrainingTexts | None,
    rows: FeatureBatch,
) -> ScoreTally:
    tally = tally_scores(target, calibration, *score(rows))
    tally.counts["trained_on"] = seen.count_among(rows.columns[TEXT]) if seen else 0
    return tally
