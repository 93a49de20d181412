"""From the scores of labelled rows to a small state that merges, and from that state to an evaluation."""

import zlib
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.columns import N_KNOWN, N_TOKENS, UNFAMILIAR
from sparkpool.engine.interface import merge_all
from sparkpool.errors import SparkpoolError, count_of
from sparkpool.learning.confidence import Calibration
from sparkpool.learning.data.labels import JOINER, class_numbers, each_label
from sparkpool.learning.data.rows import KEY, LABEL, TEXT, FeatureBatch, hash_strings
from sparkpool.learning.data.targets import MAX_CLASSES, Classes, Ranks, Target
from sparkpool.learning.evaluation.metrics import (
    calibration_error,
    classification_metrics,
    multilabel_metrics,
)
from sparkpool.learning.evaluation.numeric import ColumnMeans, regression_means, regression_metrics
from sparkpool.progress import log

MISTAKES = 25
_TEXTS, _TEXT_LENGTH = 5000, 400
_MISTAKE_LENGTH = 100_000  # characters of a mistake's text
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
    wrong_label: str  # the prediction or, of several labels, the wrong one with the most confidence


@dataclass
class ScoreTally:
    """The mergeable state of an evaluation. Fields that do not apply to the target stay empty."""

    counts: Counter[str]  # "rows" and the counts of tokens are plain; the others are weighted
    texts: list[str]  # a sample
    mistakes: list[Mistake] = field(default_factory=list)
    # By label and prediction; in multilabel data, each missed label is paired with each wrongly given one.
    confusion: Any = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)
    means: list[ColumnMeans] = field(default_factory=list)  # one, of a regression or a ranking
    ranked: list[np.ndarray] = field(default_factory=list)  # (rows, 3): group, relevance and score
    # These two are arrays, or 0 until a batch has filled them.
    bins: Any = 0  # by confidence, as `calibration_error` takes them
    groups: Any = 0  # as `multilabel_metrics` takes them

    def merge(self, other: "ScoreTally") -> "ScoreTally":
        merged = ScoreTally(**{name: own + getattr(other, name) for name, own in vars(self).items()})
        merged.mistakes = sorted(merged.mistakes, key=lambda m: (-m.size, m.source))[:MISTAKES]
        merged.texts = sorted(merged.texts, key=lambda text: zlib.crc32(text.encode()))[:_TEXTS]
        merged.means = [merge_all(iter(merged.means))] if merged.means else []
        if len(merged.unseen) > MAX_CLASSES:
            raise SparkpoolError(_TOO_MANY_UNSEEN)
        return merged

    def with_groups_scored(self) -> "ScoreTally":
        """Call this once `ranked` holds whole groups. It replaces their rows by the groups' scores."""
        if not self.ranked:
            return self
        from sparkpool.learning.evaluation.ranking import ranking_means

        return replace(self, ranked=[], means=[ranking_means(*np.concatenate(self.ranked).T)])


def tally_scores(
    target: Target,
    calibration: Calibration | None,
    rows: FeatureBatch,
    scores: np.ndarray,
    weights: np.ndarray | None = None,
) -> ScoreTally:
    """`weights` add up to the number of independent rows that these are worth. A ranking ignores them."""
    truths, labels = target.examples(rows).targets, rows.columns[LABEL].to_pylist()
    weights = np.ones(len(rows)) if weights is None else weights
    tokens, known = (rows.columns[name].to_numpy() for name in (N_TOKENS, N_KNOWN))
    texts = pc.utf8_slice_codeunits(rows.columns[TEXT].fill_null(""), 0, _TEXT_LENGTH).to_pylist()
    counts: Any = Counter(rows=len(rows), tokens=int(tokens.sum()), known=int(known.sum()))
    counts.update(blank=int((known == 0).sum()), weight=weights.sum())
    if (unfamiliar := rows.flags(UNFAMILIAR)) is not None:
        counts.update(checked=weights.sum(), unfamiliar=weights @ unfamiliar)
    tally, wrong_labels = ScoreTally(counts, [text for text in texts if text]), None
    if isinstance(target, Classes) and calibration and calibration.thresholds:
        predictions, wrongly = _tally_multilabel(tally, target, calibration, rows, scores, weights)
        wrong_labels = [target.names[number] for number in wrongly.argmax(axis=1)]
        sizes, wrong = wrongly.max(axis=1), wrongly.any(axis=1)
    elif isinstance(target, Classes):
        best = scores.argmax(axis=1)
        predictions, wrong = [target.names[number] for number in best], best != truths
        labels = [target.names[n] if n >= 0 else label for n, label in zip(truths, labels, strict=True)]
        for label, prediction, weight in zip(labels, predictions, weights.tolist(), strict=True):
            tally.confusion[label, prediction] += weight
        tally.unseen.update(labels[row] for row in np.flatnonzero(truths < 0))
        if calibration:
            sizes = calibration.confidence(scores, unfamiliar)
            tally.bins, answered = _binned(sizes, ~wrong, weights), ~calibration.unsure(sizes, unfamiliar)
            counts.update(answered=weights @ answered, answered_right=weights @ (answered & ~wrong))
        else:  # An unseen label has no score, so the second best score is used instead.
            own = np.where(truths < 0, np.sort(scores)[:, -2], scores[np.arange(len(rows)), truths])
            sizes = scores.max(axis=1) - own
    elif isinstance(target, Ranks):
        predictions = [f"{score:.4g}" for score in scores[:, -1]]
        groups = rows.hashes() >> np.uint64(11)  # as many bits as a float64 holds
        tally.ranked.append(np.column_stack([groups, truths, scores[:, -1]]))
        sizes, wrong = scores[:, -1], truths == 0
    else:
        predictions = [f"{answer:.4g}" for answer in scores[:, 0]]
        tally.means.append(regression_means(truths, scores[:, 0].astype(np.float64), weights, target.mean))
        sizes = np.abs(scores[:, 0] - truths)
        wrong = sizes > 0
    keys = _keys_of(rows)
    for row in np.flatnonzero(wrong)[np.argsort(-sizes[wrong], kind="stable")[:MISTAKES]].tolist():
        text = rows.columns[TEXT][row].as_py() or ""
        text = text if len(text) <= _MISTAKE_LENGTH else text[:_MISTAKE_LENGTH] + "…"
        label, source = labels[row].replace(JOINER, ", "), keys[row].as_py() or ""
        wrong_label = (wrong_labels or predictions)[row]
        tally.mistakes.append(Mistake(float(sizes[row]), label, predictions[row], source, text, wrong_label))
    return tally


def _keys_of(rows: FeatureBatch) -> pa.Array:
    return rows.columns.get(KEY, pa.nulls(len(rows), pa.large_string()))


def _binned(confidence: np.ndarray, right: np.ndarray, weights: np.ndarray) -> np.ndarray:
    places = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    return np.array([np.bincount(places, weights * each, _BINS) for each in (1, right, confidence)])


def _tally_multilabel(
    tally: ScoreTally,
    target: Classes,
    calibration: Calibration,
    rows: FeatureBatch,
    scores: np.ndarray,
    weights: np.ndarray,
) -> tuple[list[str], np.ndarray]:
    """Add to `tally`. Returns the answers, and the confidence in each label that is wrongly given."""
    truths = target.examples(rows).targets
    confidences, names = calibration.confidence(scores), np.array(target.names, object)
    given, labels = confidences >= calibration.thresholds, each_label(rows.columns[LABEL])[1]
    tally.unseen.update(labels.filter(class_numbers(labels, target.names, target.exact) < 0).to_pylist())
    tally.groups = np.zeros((_GROUPS, 3, len(names)))
    buckets = hash_strings(pc.coalesce(_keys_of(rows), rows.columns[TEXT])) % np.uint64(_GROUPS)
    np.add.at(tally.groups, buckets, np.stack([truths & given, truths, given], 1) * weights[:, None, None])
    pairs = (truths & ~given).T.astype(np.float32) @ (given & ~truths) + np.diag((truths & given).sum(axis=0))
    tally.confusion.update({(names[a], names[b]): int(pairs[a, b]) for a, b in np.argwhere(pairs)})
    wrongly = calibration.confidence(scores, rows.flags(UNFAMILIAR)) * (given & ~truths)
    return [", ".join(names[own]) for own in given], wrongly


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, Any]  # JSON
    mistakes: list[Mistake]
    texts: list[str]
    confusion: np.ndarray | None = None  # in the order of metrics["classes"]
    bins: np.ndarray | None = None


def evaluation_of(
    target: Target, calibration: Calibration | None, tally: ScoreTally, unlabelled_rows: int = 0
) -> Evaluation:
    counts, confusion = tally.counts, None
    if isinstance(target, Classes):
        metrics, confusion = _class_metrics(target, tally)
    elif isinstance(target, Ranks):
        from sparkpool.learning.evaluation.ranking import ranking_metrics

        metrics = ranking_metrics(*tally.with_groups_scored().means)
    else:
        metrics = regression_metrics(*tally.means)
    if (bins := tally.bins if np.ndim(tally.bins) else None) is not None:
        metrics["calibration_error"] = calibration_error(bins)
    if calibration and calibration.precision:
        metrics["wanted_precision"] = calibration.precision
        metrics["answered_share"] = float(counts["answered"] / counts["weight"])
        metrics["answered_precision"] = (
            float(counts["answered_right"] / counts["answered"]) if counts["answered"] else None
        )
    metrics |= {
        "rows": counts["rows"],
        "unlabelled_rows": unlabelled_rows,
        "unfamiliar_share": float(counts["unfamiliar"] / counts["checked"]) if counts["checked"] else None,
        "known_share": counts["known"] / max(counts["tokens"], 1),
        "rows_with_no_known_word": counts["blank"],
    }
    return Evaluation(metrics, tally.mistakes, tally.texts, confusion, bins)


def _class_metrics(target: Classes, tally: ScoreTally) -> tuple[dict[str, Any], np.ndarray]:
    if len(tally.unseen) > MAX_CLASSES:
        raise SparkpoolError(_TOO_MANY_UNSEEN)
    unseen = dict(sorted(tally.unseen.items()))
    numbers = {name: number for number, name in enumerate([*target.names, *unseen])}
    confusion = np.zeros((len(numbers), len(numbers)))
    for (label, prediction), count in tally.confusion.items():
        confusion[numbers[label], numbers[prediction]] = count
    if unseen:
        named = ", ".join(repr(label[:60]) for label in list(unseen)[:20]) + ", ..." * (len(unseen) > 20)
        rows = count_of(tally.unseen.total(), "row counts as a miss", "rows count as misses")
        log.warning("%s, because training never saw the label: %s.", rows, named)
    if target.multilabel:
        groups = np.pad(tally.groups, ((0, 0), (0, 0), (0, len(unseen))))
        for place, count in enumerate(unseen.values(), len(target.names)):
            groups[:, 1, place] = np.bincount((place + np.arange(count)) % _GROUPS, minlength=_GROUPS)
        metrics = multilabel_metrics(groups, list(numbers), tally.counts["weight"])
    else:
        # If training had no labels, only these rows can tell which class is the commonest.
        sizes = target.sizes if target.rows else confusion.sum(axis=1)[: len(target.names)]
        metrics = classification_metrics(confusion, list(numbers), int(np.argmax(sizes)))
    return metrics | {"unseen_labels": unseen}, confusion.round().astype(np.int64)
