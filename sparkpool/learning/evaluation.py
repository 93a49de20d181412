"""Scoring a predictor on labelled features. Only counts, and a few mistakes, come back from the rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sparkpool.columns import N_KNOWN, N_TOKENS
from sparkpool.errors import SparkpoolError
from sparkpool.features.folder import FeatureFolder
from sparkpool.learning.dataset import Budget, Chooser, Dataset, group_by_model
from sparkpool.learning.metrics import classification_metrics, regression_metrics
from sparkpool.learning.predictor import Predictor, SharedLearner
from sparkpool.learning.row_inputs import RowInputs
from sparkpool.learning.rows import KEY, LABEL, TEXT, Rows
from sparkpool.learning.targets import MAX_CLASSES, Classes, Ranks, Target
from sparkpool.progress import log

MISTAKES = 25
_TEXT_LENGTH = 400


@dataclass(frozen=True)
class Mistake:
    size: float  # how far the predicted class's score is above the true one's, or a regression's error
    label: str
    prediction: str
    source: str
    text: str


@dataclass(frozen=True)
class _Scored:
    coverage: Counter[str]
    mistakes: list[Mistake]
    confusion: Counter[tuple[str, str]]  # by label and prediction
    numbers: list[
        np.ndarray
    ]  # of a regression: (rows, 2), the truth and the answer; of a ranking, the group too

    def merge(self, other: "_Scored") -> "_Scored":
        mistakes = sorted(self.mistakes + other.mistakes, key=lambda m: (-m.size, m.source))[:MISTAKES]
        confusion = self.confusion + other.confusion
        _check_label_count(confusion)
        return _Scored(self.coverage + other.coverage, mistakes, confusion, self.numbers + other.numbers)


def _check_label_count(confusion: Counter[tuple[str, str]]) -> None:
    if len({label for label, _ in confusion}) > 2 * MAX_CLASSES:
        raise SparkpoolError(f"The rows have more than {2 * MAX_CLASSES:,} different labels. Check --label.")


def _tally(learner: SharedLearner, target: Target, rows: Rows) -> _Scored:
    scores, truths = learner.open().scores(rows), target.examples(rows).targets
    labels = rows.columns[LABEL].to_pylist()
    confusion: Counter[tuple[str, str]] = Counter()
    numbers = []
    if isinstance(target, Classes):
        best = scores.argmax(axis=1)
        predictions = [target.names[number] for number in best]
        labels = [target.names[n] if n >= 0 else label for n, label in zip(truths, labels, strict=True)]
        confusion.update(zip(labels, predictions, strict=True))
        # An unseen label has no score, so the runner-up's stands in.
        true_scores = np.where(truths < 0, np.sort(scores)[:, -2], scores[np.arange(len(rows)), truths])
        sizes, wrong = scores.max(axis=1) - true_scores, best != truths
    elif isinstance(target, Ranks):
        predictions = [f"{score:.4g}" for score in scores[:, -1]]
        groups = rows.draws() >> np.uint64(11)  # as many bits as a float64 holds
        numbers.append(np.column_stack([truths, scores[:, -1], groups]))
        sizes, wrong = scores[:, -1], truths == 0
    else:
        predictions = [f"{answer:.4g}" for answer in scores[:, 0]]
        numbers.append(np.column_stack([truths, scores[:, 0]]))
        sizes = np.abs(scores[:, 0] - truths)
        wrong = sizes > 0
    mistakes = []
    for row in np.flatnonzero(wrong)[np.argsort(-sizes[wrong], kind="stable")[:MISTAKES]].tolist():
        source, text = (rows.columns[role][row].as_py() or "" for role in (KEY, TEXT))
        shown = text if len(text) <= _TEXT_LENGTH else text[:_TEXT_LENGTH] + "…"
        mistakes.append(Mistake(float(sizes[row]), labels[row], predictions[row], source, shown))
    tokens, known = (rows.columns[name].to_numpy() for name in (N_TOKENS, N_KNOWN))
    coverage = Counter(
        rows=len(rows), tokens=int(tokens.sum()), known=int(known.sum()), blank=int((known == 0).sum())
    )
    return _Scored(coverage, mistakes, confusion, numbers)


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, Any]  # JSON
    mistakes: list[Mistake]
    confusion: np.ndarray | None = None  # in the order of metrics["classes"]


def data_for_models(
    models: Sequence[str],
    folders: Sequence[FeatureFolder],
    label: str,
    unit_length: bool,
    choose: Chooser | None = None,
    row_inputs: RowInputs = RowInputs(),  # noqa: B008  (it is frozen)
) -> Dataset:
    """`folders` as rows for a predictor of the `models` with these fingerprints."""
    groups = group_by_model(folders)
    wanted = ", ".join(model[:12] for model in models)
    for fingerprint, group in groups.items():
        if fingerprint not in models:
            raise SparkpoolError(
                f"{group[0].location} holds features of another model ({fingerprint[:12]}) than the "
                f"predictor's ({wanted}). Encode that corpus with the model that it is trained on."
            )
    if missing := [model[:12] for model in models if model not in groups]:
        raise SparkpoolError(
            f"The predictor stacks the models {wanted}, and no folder holds features of {missing[0]}. "
            "Give a folder for each model."
        )
    return Dataset([groups[model] for model in models], label, unit_length, choose, row_inputs)


def evaluate_predictor(predictor: Predictor, data: Dataset, budget: Budget) -> Evaluation:
    target = predictor.target
    engine = data.engine(budget, data.size(data.rows))
    task = partial(_tally, predictor.learner(engine), target)
    tally = data.fold(engine, [KEY, TEXT, N_TOKENS, N_KNOWN], task, "Evaluating")
    coverage = tally.coverage
    counts = {
        "rows": coverage["rows"],
        "unlabelled_rows": data.count_unlabelled(coverage["rows"]),
        "known_share": coverage["known"] / max(coverage["tokens"], 1),
        "rows_with_no_known_word": coverage["blank"],
    }
    if isinstance(target, Ranks):
        from sparkpool.learning.ranking import ranking_metrics

        relevant, scores, groups = np.concatenate(tally.numbers).T
        return Evaluation({**ranking_metrics(groups, relevant, scores), **counts}, tally.mistakes)
    if not isinstance(target, Classes):
        truths, answers = np.concatenate(tally.numbers).T
        return Evaluation({**regression_metrics(truths, answers, target.mean), **counts}, tally.mistakes)

    _check_label_count(tally.confusion)
    unseen = sorted({label for label, _ in tally.confusion} - set(target.names))
    numbers = {name: number for number, name in enumerate([*target.names, *unseen])}
    confusion = np.zeros((len(numbers), len(numbers)), np.int64)
    for (label, prediction), count in tally.confusion.items():
        confusion[numbers[label], numbers[prediction]] = count
    missed = {label: int(confusion[numbers[label]].sum()) for label in unseen}
    if missed:
        named = ", ".join(repr(label[:60]) for label in unseen[:20]) + (", ..." if len(unseen) > 20 else "")
        log.warning(
            "%d rows count as misses, as training never saw their label: %s.", sum(missed.values()), named
        )
    metrics = classification_metrics(confusion, list(numbers), int(np.argmax(target.counts)))
    return Evaluation({**metrics, "unseen_labels": missed, **counts}, tally.mistakes, confusion)
