"""What a predictor answers: one of some classes, a number, or a score to rank by."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.engine.interface import Engine
from sparkpool.errors import SparkpoolError
from sparkpool.learning.data.dataset import Dataset
from sparkpool.learning.data.labels import class_numbers, each_label, group_spellings, is_list, joined_lists
from sparkpool.learning.data.rows import LABEL, WEIGHT, Examples, FeatureBatch

if TYPE_CHECKING:
    from sparkpool.learning.data.text_rows import LabelledTexts

MAX_CLASSES = 1000
MAX_NUMBER = 1e15  # learners add up squares of these in float32
_MAX_SPELLINGS = 20 * MAX_CLASSES

_LABEL_TYPES = {"string": pa.string(), "integer": pa.int64(), "boolean": pa.bool_()}


@dataclass(frozen=True)
class Classes:
    kind: ClassVar[str] = "classes"

    names: list[str]  # the labels as text, in the order of the scores
    label_type: str
    counts: list[int]  # in the training rows
    balanced: bool = False
    exact: bool = False  # whether another spelling of a name is another label
    merged: dict[str, list[str]] = field(default_factory=dict)  # names' other spellings in training
    several: int = 0  # if a row may have any number of labels, the number of training rows
    mean_weight: float = 1.0  # weights are relative to it, so that one range of C serves all

    @property
    def rows(self) -> int:
        return self.several or sum(self.counts)

    @property
    def labels(self) -> pa.Array:
        return pa.array(self.names, pa.string()).cast(_LABEL_TYPES[self.label_type])

    @property
    def measure(self) -> str:
        return "macro F1" if self.several else "balanced accuracy" if self.balanced else "accuracy"

    def examples(self, rows: FeatureBatch) -> Examples:
        weights, outputs = _weights_of(rows, self.mean_weight), len(self.names)
        if self.several:
            owners, labels = each_label(rows.columns[LABEL])
            truths = np.zeros(
                (len(rows), outputs + 1), bool
            )  # the last column takes labels that are no class
            truths[owners, class_numbers(labels, self.names, self.exact)] = True
            return Examples(rows, truths[:, :-1], weights, outputs)
        numbers = class_numbers(rows.columns[LABEL], self.names, self.exact)
        if self.balanced:
            weights = weights * np.append(self.rows / outputs / np.array(self.counts), 1.0)[numbers]
        return Examples(rows, numbers, weights, outputs)

    def merit(self, held: Examples, scores: np.ndarray) -> float:
        """The `measure` that tuning raises."""
        if self.several:  # each label is given to as many rows as have it
            given = (-scores).argsort(axis=0).argsort(axis=0) < held.targets.sum(axis=0)
            return float(np.mean((given & held.targets).sum(axis=0) / np.maximum(given.sum(axis=0), 1)))
        return float(
            np.average(scores.argmax(axis=1) == held.targets, weights=np.maximum(held.weights, 1e-12))
        )


@dataclass(frozen=True)
class Numbers:
    kind: ClassVar[str] = "numbers"
    measure: ClassVar[str] = "R²"
    labels: ClassVar[None] = None

    rows: int
    mean: float  # of the training rows
    mean_weight: float = 1.0

    def merge(self, other: "Numbers") -> "Numbers":
        rows = self.rows + other.rows
        pairs = (self.mean, other.mean), (self.mean_weight, other.mean_weight)
        return Numbers(rows, *(own + (others - own) * other.rows / rows for own, others in pairs))

    def examples(self, rows: FeatureBatch) -> Examples:
        return Examples(rows, _numbers_of(rows), _weights_of(rows, self.mean_weight), 1)

    def merit(self, held: Examples, scores: np.ndarray) -> float:
        return float(1 - np.mean((scores[:, 0] - held.targets) ** 2) / (held.targets.var() or 1.0))


@dataclass(frozen=True)
class Ranks:
    """The learner tells relevant rows from the others, and its last score orders each group."""

    kind: ClassVar[str] = "ranks"
    measure: ClassVar[str] = "MAP"
    labels: ClassVar[None] = None

    rows: int
    mean: float  # the share of the training rows that are relevant
    outputs: int  # 2 for a classifier, 1 for a regression
    balanced: bool = False
    mean_weight: float = 1.0

    def examples(self, rows: FeatureBatch) -> Examples:
        relevant, weights = _relevance_of(rows), _weights_of(rows, self.mean_weight)
        if self.balanced:
            weights = weights * 0.5 / np.where(relevant, self.mean, 1 - self.mean)
        return Examples(
            rows, relevant.astype(np.int64 if self.outputs > 1 else np.float64), weights, self.outputs
        )

    def merit(self, held: Examples, scores: np.ndarray) -> float:
        from sparkpool.learning.evaluation.ranking import ranking_scores

        return float(ranking_scores(held.rows.draws(), held.targets, scores[:, -1])["map"].mean())


Target = Classes | Numbers | Ranks
TARGETS: dict[str, Any] = {target.kind: target for target in (Classes, Numbers, Ranks)}


def _weights_of(rows: FeatureBatch, mean: float = 1.0) -> np.ndarray:
    if WEIGHT not in rows.columns:
        return np.ones(len(rows))
    weights = rows.columns[WEIGHT].to_numpy()
    if len(odd := weights[~((weights >= 0) & (weights <= MAX_NUMBER))]):
        raise SparkpoolError(
            f"--weight needs a number from 0 to {MAX_NUMBER:g} in each labelled row, and one is "
            f"{'missing' if np.isnan(odd[0]) else odd[0]}. Mend it, or leave the row out with --where."
        )
    if not mean:
        raise SparkpoolError("Every labelled row has the weight 0. Check --weight.")
    return weights / mean


def _numbers_of(rows: FeatureBatch) -> np.ndarray:
    try:
        values = pc.utf8_trim_whitespace(rows.columns[LABEL]).cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid as error:
        raise SparkpoolError(
            f"Regression needs numbers as labels. {error}. Check --label, or choose another --learner."
        ) from error
    if len(odd := values[~(np.abs(values) <= MAX_NUMBER)]):
        raise SparkpoolError(
            f"Regression needs finite labels of at most {MAX_NUMBER:g} in size, and one is {odd[0]}. "
            "Leave it out with --where, or give the labels in a larger unit."
        )
    return values


def _relevance_of(rows: FeatureBatch) -> np.ndarray:
    labels = pc.replace_substring_regex(pc.ascii_lower(rows.columns[LABEL]), "^true$", "1")
    try:
        labels = pc.replace_substring_regex(labels, "^false$", "0")
        return pc.utf8_trim_whitespace(labels).cast(pa.float64()).to_numpy() > 0
    except pa.ArrowInvalid as error:
        raise SparkpoolError(
            f"Ranking needs labels that are numbers or booleans; true or above 0 is relevant. {error}. "
            "Check --label."
        ) from error


def _relevant_share(rows: FeatureBatch) -> Numbers:
    return Numbers(len(rows), float(_relevance_of(rows).mean()), float(_weights_of(rows).mean()))


def survey_ranks(data: Dataset, engine: Engine, outputs: int, balanced: bool) -> Ranks:
    found = data.fold(engine, [], _relevant_share, "Reading the labels", features=False)
    if not 0 < found.mean < 1:
        raise SparkpoolError(
            f"{'Every' if found.mean else 'No'} row is relevant by {data.label!r}, "
            "and ranking needs both kinds. Check --label and --where."
        )
    return Ranks(found.rows, found.mean, outputs, balanced, found.mean_weight)


def _mean_of(rows: FeatureBatch) -> Numbers:
    return Numbers(len(rows), float(_numbers_of(rows).mean()), float(_weights_of(rows).mean()))


def survey_numbers(data: Dataset, engine: Engine) -> Numbers:
    return data.fold(engine, [], _mean_of, "Reading the labels", features=False)


@dataclass(frozen=True)
class _LabelCounts:
    counts: Counter[str]  # no more are added once they are too many
    rows: int
    weight: float
    several: bool

    def merge(self, other: "_LabelCounts") -> "_LabelCounts":
        counts = self.counts if len(self.counts) > _MAX_SPELLINGS else self.counts + other.counts
        return _LabelCounts(
            counts, self.rows + other.rows, self.weight + other.weight, self.several | other.several
        )


def _count_labels(rows: FeatureBatch) -> _LabelCounts:
    owners, labels = each_label(rows.columns[LABEL])
    counts = Counter({each["values"]: each["counts"] for each in pc.value_counts(labels).to_pylist()})
    several = not np.array_equal(owners, np.arange(len(rows)))
    return _LabelCounts(counts, len(rows), float(_weights_of(rows).sum()), several)


def survey_classes(data: "Dataset | LabelledTexts", engine: Engine, balanced: bool) -> Classes:
    kinds = {_label_type(kind, data.label) for kind in data.label_types}
    label_type, exact = kinds.pop() if len(kinds) == 1 else "string", data.input_options.exact_labels
    found = data.fold(engine, [], _count_labels, "Reading the labels", False)
    is_split = data.input_options.label_separator or any(map(is_list, data.label_types))
    if not (exact or is_split) and (joined := joined_lists(found.counts)):
        raise SparkpoolError(
            f"The label {joined[0][:80]!r} in {data.label!r} looks like a list of other labels. "
            f"For several labels a text, pass --label-separator {joined[1]!r}; "
            "to take each list as one class, --exact-labels."
        )
    if found.several and balanced:
        raise SparkpoolError(
            "With several labels a text, each gets its own threshold. Leave out --class-weights."
        )
    groups = group_spellings(found.counts, exact)
    counts = {name: sum(found.counts[each] for each in spellings) for name, spellings in groups.items()}
    if len(counts) > MAX_CLASSES or len(found.counts) > _MAX_SPELLINGS:
        raise SparkpoolError(
            f"The column {data.label!r} has more labels than the limit of {MAX_CLASSES:,}. Check --label; "
            "for several labels a text, pass --label-separator, and for numbers, use --learner ridge."
        )
    if len(counts) < 2:
        raise SparkpoolError(
            f"Every labelled row has the class {next(iter(counts), '')!r} in {data.label!r}, "
            "and a classifier needs two or more. Check --label and --where."
        )
    names = pa.array(list(counts), pa.string())
    try:
        ordered = names.take(pc.sort_indices(names.cast(_LABEL_TYPES[label_type]))).to_pylist()
    except pa.ArrowInvalid as error:
        raise SparkpoolError(
            f"The column {data.label!r} holds numbers that are not whole, so they are not classes. "
            "Use --learner ridge, or another --label."
        ) from error
    merged = {name: groups[name][1:] for name in ordered if groups[name][1:]}
    sizes, several = [counts[name] for name in ordered], found.rows * found.several
    return Classes(ordered, label_type, sizes, balanced, exact, merged, several, found.weight / found.rows)


def check_precision(precision: float | None, target: Target) -> None:
    if precision is not None and not 0 < precision < 1:
        raise SparkpoolError(f"--precision is a share between 0 and 1, such as 0.97, not {precision:g}.")
    if precision is not None and (not isinstance(target, Classes) or target.several):
        raise SparkpoolError("--precision is for a classifier with one label a text. Leave it out.")


def _label_type(kind: pa.DataType, column: str) -> str:
    if pa.types.is_dictionary(kind) or (is_list(kind) and not pa.types.is_nested(kind.value_type)):
        return _label_type(kind.value_type, column)
    if pa.types.is_nested(kind):
        raise SparkpoolError(
            f"The column {column!r} holds {kind}. "
            "A label is a string, an integer, a boolean or a list of them; check --label."
        )
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):  # pandas stores integers with gaps as floats
        return "integer"
    return "boolean" if pa.types.is_boolean(kind) else "string"
