"""What a predictor answers: one of some classes, a number, or a score to rank by."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.engine.interface import Engine
from sparkpool.errors import SparkpoolError
from sparkpool.learning.dataset import Dataset
from sparkpool.learning.labels import class_numbers, group_spellings
from sparkpool.learning.rows import LABEL, Examples, Rows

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

    @property
    def rows(self) -> int:
        return sum(self.counts)

    @property
    def labels(self) -> pa.Array:
        return pa.array(self.names, pa.string()).cast(_LABEL_TYPES[self.label_type])

    @property
    def measure(self) -> str:
        return "balanced accuracy" if self.balanced else "accuracy"

    def examples(self, rows: Rows) -> Examples:
        numbers = class_numbers(rows.columns[LABEL], self.names, self.exact)
        weights = (
            self.rows / len(self.names) / np.array(self.counts) if self.balanced else np.ones(len(self.names))
        )
        return Examples(rows, numbers, np.append(weights, 1.0)[numbers], len(self.names))

    def merit(self, held: Examples, scores: np.ndarray) -> float:
        """The `measure` that tuning raises."""
        return float(np.average(scores.argmax(axis=1) == held.targets, weights=held.weights))


@dataclass(frozen=True)
class Numbers:
    kind: ClassVar[str] = "numbers"
    measure: ClassVar[str] = "R²"
    labels: ClassVar[None] = None

    rows: int
    mean: float  # of the training rows

    def merge(self, other: "Numbers") -> "Numbers":
        rows = self.rows + other.rows
        return Numbers(rows, self.mean + (other.mean - self.mean) * other.rows / rows)

    def examples(self, rows: Rows) -> Examples:
        return Examples(rows, _numbers_of(rows), np.ones(len(rows)), 1)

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

    def examples(self, rows: Rows) -> Examples:
        relevant = _relevance_of(rows)
        weights = 0.5 / np.where(relevant, self.mean, 1 - self.mean) if self.balanced else np.ones(len(rows))
        return Examples(
            rows, relevant.astype(np.int64 if self.outputs > 1 else np.float64), weights, self.outputs
        )

    def merit(self, held: Examples, scores: np.ndarray) -> float:
        from sparkpool.learning.ranking import ranking_scores

        return float(ranking_scores(held.rows.draws(), held.targets, scores[:, -1])["map"].mean())


Target = Classes | Numbers | Ranks
TARGETS: dict[str, Any] = {target.kind: target for target in (Classes, Numbers, Ranks)}


def _numbers_of(rows: Rows) -> np.ndarray:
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


def _relevance_of(rows: Rows) -> np.ndarray:
    labels = pc.replace_substring_regex(pc.ascii_lower(rows.columns[LABEL]), "^true$", "1")
    try:
        labels = pc.replace_substring_regex(labels, "^false$", "0")
        return pc.utf8_trim_whitespace(labels).cast(pa.float64()).to_numpy() > 0
    except pa.ArrowInvalid as error:
        raise SparkpoolError(
            f"Ranking needs labels that are numbers or booleans; true or above 0 is relevant. {error}. "
            "Check --label."
        ) from error


def _relevant_share(rows: Rows) -> Numbers:
    return Numbers(len(rows), float(_relevance_of(rows).mean()))


def survey_ranks(data: Dataset, engine: Engine, outputs: int, balanced: bool) -> Ranks:
    found = data.fold(engine, [], _relevant_share, "Reading the labels", features=False)
    if not 0 < found.mean < 1:
        raise SparkpoolError(
            f"{'Every' if found.mean else 'No'} row is relevant by {data.label!r}, "
            "and ranking needs both kinds. Check --label and --where."
        )
    return Ranks(found.rows, found.mean, outputs, balanced)


def _mean_of(rows: Rows) -> Numbers:
    return Numbers(len(rows), float(_numbers_of(rows).mean()))


def survey_numbers(data: Dataset, engine: Engine) -> Numbers:
    return data.fold(engine, [], _mean_of, "Reading the labels", features=False)


@dataclass(frozen=True)
class _LabelCounts:
    column: str
    counts: Counter[str]

    def __post_init__(self) -> None:
        _check_count(self.column, len(self.counts), _MAX_SPELLINGS)

    def merge(self, other: "_LabelCounts") -> "_LabelCounts":
        return _LabelCounts(self.column, self.counts + other.counts)


def _check_count(column: str, count: int, limit: int) -> None:
    if count > limit:
        raise SparkpoolError(
            f"The column {column!r} has more labels than the limit of {MAX_CLASSES:,}. "
            "Check --label; for numbers, use --learner ridge."
        )


def _count_labels(column: str, rows: Rows) -> _LabelCounts:
    found = pc.value_counts(rows.columns[LABEL]).to_pylist()
    return _LabelCounts(column, Counter({each["values"]: each["counts"] for each in found}))


def survey_classes(data: Dataset, engine: Engine, balanced: bool) -> Classes:
    kinds = {_label_type(kind, data.label) for kind in data.label_types}
    label_type = kinds.pop() if len(kinds) == 1 else "string"
    counts = data.fold(engine, [], partial(_count_labels, data.label), "Reading the labels", False).counts
    groups = group_spellings(counts, exact := data.row_inputs.exact_labels)
    counts = Counter({name: sum(counts[each] for each in spellings) for name, spellings in groups.items()})
    _check_count(data.label, len(counts), MAX_CLASSES)
    if len(counts) < 2:
        raise SparkpoolError(
            f"Every labelled row has the class {next(iter(counts))!r} in {data.label!r}, "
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
    return Classes(ordered, label_type, [counts[name] for name in ordered], balanced, exact, merged)


def _label_type(kind: pa.DataType, column: str) -> str:
    if pa.types.is_dictionary(kind):
        return _label_type(kind.value_type, column)
    if pa.types.is_nested(kind):
        raise SparkpoolError(
            f"The column {column!r} holds {kind}. A label is one string, integer or boolean; check --label."
        )
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):  # pandas stores integers with gaps as floats
        return "integer"
    return "boolean" if pa.types.is_boolean(kind) else "string"
