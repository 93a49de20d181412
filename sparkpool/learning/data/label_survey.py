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
    value: float = 0.0  # the weighted sum of numeric labels
    counts: Counter[str] = field(default_factory=Counter)  # of class labels; it stops growing past the limit
    multilabel: bool = False
    weights: Counter[str] = field(default_factory=Counter)  # as `counts`, but weighted

    def merge(self, other: "_LabelSums") -> "_LabelSums":
        if len(self.counts) > _MAX_SPELLINGS:
            return self
        sums = self.weight + other.weight, self.value + other.value, self.counts + other.counts
        return _LabelSums(*sums, self.multilabel or other.multilabel, self.weights + other.weights)


def _sum_values(values_of: Callable[[FeatureBatch], np.ndarray], rows: FeatureBatch) -> _LabelSums:
    weights = weights_of(rows)
    return _LabelSums(float(weights.sum()), float(weights @ values_of(rows)))


def _count_labels(rows: FeatureBatch) -> _LabelSums:
    row_numbers, labels = each_label(rows.columns[LABEL])
    weights, coded = weights_of(rows), labels.dictionary_encode()
    names, numbers = coded.dictionary.to_pylist(), coded.indices.to_numpy()
    counts, sums = (
        Counter(dict(zip(names, np.bincount(numbers, each).tolist(), strict=True)))
        for each in (None, weights[row_numbers])
    )
    multilabel = not np.array_equal(row_numbers, np.arange(len(rows)))
    return _LabelSums(float(weights.sum()), 0.0, counts, multilabel, sums)


def survey_labels(data: LabelledData, regression: bool, balanced: bool) -> tuple[Target, Scan]:
    """The target, and the pass that found it, which has counted the rows."""
    ranking = bool(data.input_options.group)
    if not (ranking or regression):
        label_types = {_label_type(kind, data.label) for kind in data.label_types}
        scan = data.scan([], _count_labels, "Reading the labels")
        return _classes(data, scan, label_types.pop() if len(label_types) == 1 else "string", balanced), scan
    scan = data.scan([], partial(_sum_values, relevance_of if ranking else numbers_of), "Reading the labels")
    rows = scan.labelled_rows
    mean, mean_weight = scan.state.value / scan.state.weight, scan.state.weight / rows
    if not ranking:
        return Numbers(rows, mean, mean_weight), scan
    if not 1e-12 < mean < 1 - 1e-12:
        raise SparkpoolError(
            f"{'Every' if mean > 0.5 else 'No'} row is relevant by {data.label!r}, "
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
    weighted = [sum(found.weights[each] for each in groups[name]) * rows / found.weight for name in ordered]
    return Classes(
        names=ordered,
        label_type=label_type,
        counts=[counts[name] for name in ordered],
        balanced=balanced,
        exact=exact,
        merged={name: groups[name][1:] for name in ordered if groups[name][1:]},
        several=rows if found.multilabel else 0,
        mean_weight=found.weight / rows,
        weighted_counts=weighted if data.input_options.weight else None,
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
