"""The first pass of training: read all labels, check them, and describe them as a target."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.errors import SparkpoolError
from sparkpool.learning.data.labelled_data import LabelledData, Scan
from sparkpool.learning.data.labels import each_label, find_joined_list, group_spellings, is_list
from sparkpool.learning.data.rows import LABEL, FeatureBatch
from sparkpool.learning.data.targets import (
    LABEL_TYPES,
    MAX_CLASSES,
    Classes,
    Numbers,
    Ranks,
    Target,
    numbers_of,
    relevance_of,
    weights_of,
)

_MAX_SPELLINGS = 20 * MAX_CLASSES


@dataclass(frozen=True)
class _LabelSums:
    weight: float
    value: float = 0.0  # the sum of numeric labels
    counts: Counter[str] = field(default_factory=Counter)  # of class labels; it stops growing past the limit
    multilabel: bool = False

    def merge(self, other: "_LabelSums") -> "_LabelSums":
        counts = self.counts if len(self.counts) > _MAX_SPELLINGS else self.counts + other.counts
        multilabel = self.multilabel or other.multilabel
        return _LabelSums(self.weight + other.weight, self.value + other.value, counts, multilabel)


def _sum_values(values_of: Callable[[FeatureBatch], np.ndarray], rows: FeatureBatch) -> _LabelSums:
    return _LabelSums(float(weights_of(rows).sum()), float(values_of(rows).sum()))


def _count_labels(rows: FeatureBatch) -> _LabelSums:
    row_numbers, labels = each_label(rows.columns[LABEL])
    counts = Counter({each["values"]: each["counts"] for each in pc.value_counts(labels).to_pylist()})
    multilabel = not np.array_equal(row_numbers, np.arange(len(rows)))
    return _LabelSums(float(weights_of(rows).sum()), counts=counts, multilabel=multilabel)


def survey_labels(data: LabelledData, regression: bool, balanced: bool) -> tuple[Target, Scan]:
    """The target, and the pass that found it, which has counted the rows."""
    ranking = bool(data.input_options.group)
    if not (ranking or regression):
        label_types = {_label_type(kind, data.label) for kind in data.label_types}
        scan = data.scan([], _count_labels, "Reading the labels")
        return _classes(data, scan, label_types.pop() if len(label_types) == 1 else "string", balanced), scan
    scan = data.scan([], partial(_sum_values, relevance_of if ranking else numbers_of), "Reading the labels")
    rows = scan.labelled_rows
    mean, mean_weight = scan.state.value / rows, scan.state.weight / rows
    if not ranking:
        return Numbers(rows, mean, mean_weight), scan
    if not 0 < mean < 1:
        raise SparkpoolError(
            f"{'Every' if mean else 'No'} row is relevant by {data.label!r}, "
            "and ranking needs both kinds. Check --label and --where."
        )
    return Ranks(rows, mean, 1 if regression else 2, balanced, mean_weight), scan


def _classes(data: LabelledData, scan: Scan, label_type: str, balanced: bool) -> Classes:
    found, rows, exact = scan.state, scan.labelled_rows, data.input_options.exact_labels
    is_split = data.input_options.label_separator or any(map(is_list, data.label_types))
    if not (exact or is_split) and (joined := find_joined_list(found.counts)):
        raise SparkpoolError(
            f"The label {joined[0][:80]!r} in {data.label!r} looks like a list of other labels. "
            f"If a text can have several labels, pass --label-separator {joined[1]!r}; "
            "to take each list as one class, pass --exact-labels."
        )
    if found.multilabel and balanced:
        raise SparkpoolError(
            "In multilabel training each label gets its own threshold instead. Leave out --class-weights."
        )
    groups = group_spellings(found.counts, exact)
    counts = {name: sum(found.counts[each] for each in spellings) for name, spellings in groups.items()}
    if len(counts) > MAX_CLASSES or len(found.counts) > _MAX_SPELLINGS:
        raise SparkpoolError(
            f"The column {data.label!r} has more labels than the limit of {MAX_CLASSES:,}. Check --label; "
            "for several labels per text, pass --label-separator, and for numbers, use --learner ridge."
        )
    if len(counts) < 2:
        raise SparkpoolError(
            f"Every labelled row has the class {next(iter(counts), '')!r} in {data.label!r}, "
            "and a classifier needs two or more. Check --label and --where."
        )
    names = pa.array(list(counts), pa.string())
    try:
        ordered = names.take(pc.sort_indices(names.cast(LABEL_TYPES[label_type]))).to_pylist()
    except pa.ArrowInvalid as error:
        raise SparkpoolError(
            f"The column {data.label!r} holds numbers that are not whole, so they are not classes. "
            "Use --learner ridge, or another --label."
        ) from error
    return Classes(
        names=ordered,
        label_type=label_type,
        counts=[counts[name] for name in ordered],
        balanced=balanced,
        exact=exact,
        merged={name: groups[name][1:] for name in ordered if groups[name][1:]},
        several=rows if found.multilabel else 0,
        mean_weight=found.weight / rows,
    )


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
