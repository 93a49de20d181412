"""Scoring a predictor on labelled rows. Tasks return only counts, the worst mistakes and some texts."""

import zlib
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.columns import FEATURES, N_KNOWN, N_TOKENS
from sparkpool.errors import SparkpoolError
from sparkpool.learning.confidence import Calibration
from sparkpool.learning.data.labelled_features import LabelledFeatures
from sparkpool.learning.data.labelled_texts import LabelledTexts
from sparkpool.learning.data.labels import JOINER, class_numbers, each_label
from sparkpool.learning.data.rows import KEY, LABEL, TEXT, FeatureBatch, hash_strings
from sparkpool.learning.data.targets import MAX_CLASSES, Classes, Ranks, Target
from sparkpool.learning.evaluation.metrics import (
    calibration_error,
    classification_metrics,
    multilabel_metrics,
    regression_metrics,
)
from sparkpool.learning.predictor import Predictor
from sparkpool.learning.scoring import Predicting, SharedLearner
from sparkpool.progress import log

MISTAKES = 25
_TEXTS, _TEXT_LENGTH = 5000, 400
_BINS, _GROUPS = 1000, 200
_TOO_MANY_UNSEEN = f"The rows have more than {MAX_CLASSES:,} labels that training never saw. Check --label."


@dataclass(frozen=True)
class Mistake:
    # A classifier's confidence (if uncalibrated, its lead over the true class), or a regression's error.
    size: float
    label: str
    prediction: str
    source: str
    text: str


@dataclass
class _Scored:
    """The mergeable state of an evaluation. Fields that do not apply to the target stay empty."""

    counts: Counter[str]
    texts: list[str]  # a sample
    mistakes: list[Mistake] = field(default_factory=list)
    # By label and prediction; in multilabel data, each missed label is paired with each wrongly given one.
    confusion: Counter[tuple[str, str]] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)
    numbers: list[np.ndarray] = field(default_factory=list)  # (rows, 2 or 3): truth, answer and group
    bins: Any = 0  # by confidence, as `calibration_error` takes them
    groups: Any = 0  # as `multilabel_metrics` takes them

    def merge(self, other: "_Scored") -> "_Scored":
        merged = _Scored(
            *(own + others for own, others in zip(vars(self).values(), vars(other).values(), strict=True))
        )
        merged.mistakes = sorted(merged.mistakes, key=lambda m: (-m.size, m.source))[:MISTAKES]
        merged.texts = sorted(merged.texts, key=lambda text: zlib.crc32(text.encode()))[:_TEXTS]
        if len(merged.unseen) > MAX_CLASSES:
            raise SparkpoolError(_TOO_MANY_UNSEEN)
        return merged


def tally_scores(
    target: Target, calibration: Calibration | None, rows: FeatureBatch, scores: np.ndarray
) -> _Scored:
    truths, labels = target.examples(rows).targets, rows.columns[LABEL].to_pylist()
    tokens, known = (rows.columns[name].to_numpy() for name in (N_TOKENS, N_KNOWN))
    texts = pc.utf8_slice_codeunits(rows.columns[TEXT].fill_null(""), 0, _TEXT_LENGTH + 1).to_pylist()
    counts = Counter(
        rows=len(rows), tokens=int(tokens.sum()), known=int(known.sum()), blank=int((known == 0).sum())
    )
    tally = _Scored(counts, [text for text in texts if text])
    if isinstance(target, Classes) and calibration and calibration.thresholds:
        predictions, sizes, wrong = _tally_multilabel(tally, target, calibration, rows, truths, scores)
    elif isinstance(target, Classes):
        best = scores.argmax(axis=1)
        predictions, wrong = [target.names[number] for number in best], best != truths
        labels = [target.names[n] if n >= 0 else label for n, label in zip(truths, labels, strict=True)]
        tally.confusion.update(zip(labels, predictions, strict=True))
        tally.unseen.update(labels[row] for row in np.flatnonzero(truths < 0))
        if calibration:
            sizes = calibration.confidence(scores)
            tally.bins, answered = _binned(sizes, ~wrong), sizes >= (calibration.unsure_below or 0)
            counts.update(answered=int(answered.sum()), answered_right=int((answered & ~wrong).sum()))
        else:  # An unseen label has no score, so the second best score is used instead.
            own = np.where(truths < 0, np.sort(scores)[:, -2], scores[np.arange(len(rows)), truths])
            sizes = scores.max(axis=1) - own
    elif isinstance(target, Ranks):
        predictions = [f"{score:.4g}" for score in scores[:, -1]]
        groups = rows.hashes() >> np.uint64(11)  # as many bits as a float64 holds
        tally.numbers.append(np.column_stack([truths, scores[:, -1], groups]))
        sizes, wrong = scores[:, -1], truths == 0
    else:
        predictions = [f"{answer:.4g}" for answer in scores[:, 0]]
        tally.numbers.append(np.column_stack([truths, scores[:, 0]]))
        sizes = np.abs(scores[:, 0] - truths)
        wrong = sizes > 0
    keys = _keys_of(rows)
    for row in np.flatnonzero(wrong)[np.argsort(-sizes[wrong], kind="stable")[:MISTAKES]].tolist():
        shown = texts[row] if len(texts[row]) <= _TEXT_LENGTH else texts[row][:_TEXT_LENGTH] + "…"
        label, source = labels[row].replace(JOINER, ", "), keys[row].as_py() or ""
        tally.mistakes.append(Mistake(float(sizes[row]), label, predictions[row], source, shown))
    return tally


def _keys_of(rows: FeatureBatch) -> pa.Array:
    return rows.columns.get(KEY, pa.nulls(len(rows), pa.large_string()))


def _binned(confidence: np.ndarray, right: np.ndarray) -> np.ndarray:
    places = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    return np.array([np.bincount(places, each, _BINS) for each in (None, right, confidence)])


def _tally_multilabel(
    tally: _Scored,
    target: Classes,
    calibration: Calibration,
    rows: FeatureBatch,
    truths: np.ndarray,
    scores: np.ndarray,
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Add to `tally`. Returns the answers, their top confidence in a wrong label, and which have one."""
    confidences, names = calibration.confidence(scores), np.array(target.names, object)
    given, labels = confidences >= calibration.thresholds, each_label(rows.columns[LABEL])[1]
    tally.unseen.update(labels.filter(class_numbers(labels, target.names, target.exact) < 0).to_pylist())
    tally.groups = np.zeros((_GROUPS, 3, len(names)), np.int64)
    buckets = hash_strings(pc.coalesce(_keys_of(rows), rows.columns[TEXT])) % np.uint64(_GROUPS)
    np.add.at(tally.groups, buckets, np.stack([truths & given, truths, given], axis=1))
    pairs = (truths & ~given).T.astype(np.float32) @ (given & ~truths) + np.diag((truths & given).sum(axis=0))
    tally.confusion.update({(names[a], names[b]): int(pairs[a, b]) for a, b in np.argwhere(pairs)})
    sizes = (confidences * (given & ~truths)).max(axis=1)
    return [", ".join(names[own]) for own in given], sizes, sizes > 0


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, Any]  # JSON
    mistakes: list[Mistake]
    texts: list[str]
    confusion: np.ndarray | None = None  # in the order of metrics["classes"]
    bins: np.ndarray | None = None


def evaluate_rows(predictor: Predictor, data: LabelledTexts | LabelledFeatures) -> Evaluation:
    """Texts go through the computation of `predict`, so they get exactly the answers that it would write."""
    if isinstance(data, LabelledTexts):
        roles = data.input_roles
        score = partial(_score_texts, predictor.computation(data.source.engine, data.join), roles)
    else:
        roles, score = [FEATURES, N_TOKENS, N_KNOWN], partial(_score_features, predictor.learner(data.engine))
    target, calibration = predictor.target, predictor.calibration
    scan = data.scan([KEY, TEXT, *roles], partial(_tally_rows, target, calibration, score), "Evaluating")
    return evaluation_of(target, calibration, scan.state, scan.count_unlabelled())


def _score_features(learner: SharedLearner, rows: FeatureBatch) -> tuple[FeatureBatch, np.ndarray]:
    return rows, learner.open().scores(rows)


def _score_texts(task: Predicting, roles: list[str], rows: FeatureBatch) -> tuple[FeatureBatch, np.ndarray]:
    scores, n_tokens, n_known = task.score([rows.columns[role] for role in roles])
    return rows.with_columns({N_TOKENS: pa.array(n_tokens), N_KNOWN: pa.array(n_known)}), scores


def _tally_rows(target: Target, calibration: Calibration | None, score: Any, rows: FeatureBatch) -> _Scored:
    return tally_scores(target, calibration, *score(rows))


def evaluation_of(
    target: Target, calibration: Calibration | None, tally: _Scored, unlabelled_rows: int = 0
) -> Evaluation:
    counts, confusion = tally.counts, None
    if isinstance(target, Classes):
        metrics, confusion = _class_metrics(target, tally)
    elif isinstance(target, Ranks):
        from sparkpool.learning.evaluation.ranking import ranking_metrics

        relevant, scores, groups = np.concatenate(tally.numbers).T
        metrics = ranking_metrics(groups, relevant, scores)
    else:
        truths, answers = np.concatenate(tally.numbers).T
        metrics = regression_metrics(truths, answers, target.mean)
    if (bins := tally.bins if np.ndim(tally.bins) else None) is not None:
        metrics["calibration_error"] = calibration_error(bins)
    if calibration and calibration.precision:
        metrics["wanted_precision"] = calibration.precision
        metrics["answered_share"] = counts["answered"] / counts["rows"]
        metrics["answered_precision"] = (
            counts["answered_right"] / counts["answered"] if counts["answered"] else None
        )
    metrics |= {
        "rows": counts["rows"],
        "unlabelled_rows": unlabelled_rows,
        "known_share": counts["known"] / max(counts["tokens"], 1),
        "rows_with_no_known_word": counts["blank"],
    }
    return Evaluation(metrics, tally.mistakes, tally.texts, confusion, bins)


def _class_metrics(target: Classes, tally: _Scored) -> tuple[dict[str, Any], np.ndarray]:
    if len(tally.unseen) > MAX_CLASSES:
        raise SparkpoolError(_TOO_MANY_UNSEEN)
    unseen = dict(sorted(tally.unseen.items()))
    numbers = {name: number for number, name in enumerate([*target.names, *unseen])}
    confusion = np.zeros((len(numbers), len(numbers)), np.int64)
    for (label, prediction), count in tally.confusion.items():
        confusion[numbers[label], numbers[prediction]] = count
    if unseen:
        named = ", ".join(repr(label[:60]) for label in list(unseen)[:20]) + ", ..." * (len(unseen) > 20)
        rows = tally.unseen.total()
        log.warning("%d rows count as misses, because training never saw their label: %s.", rows, named)
    if target.multilabel:
        groups = np.pad(tally.groups, ((0, 0), (0, 0), (0, len(unseen))))
        for place, count in enumerate(unseen.values(), len(target.names)):
            groups[:, 1, place] = np.bincount((place + np.arange(count)) % _GROUPS, minlength=_GROUPS)
        metrics = multilabel_metrics(groups, list(numbers), tally.counts["rows"])
    else:
        metrics = classification_metrics(confusion, list(numbers), int(np.argmax(target.counts)))
    return metrics | {"unseen_labels": unseen}, confusion
