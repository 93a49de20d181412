"""The first pass of training: read all labels, check them, and describe them as a target."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.errors import SparkpoolError, did_you_mean
from sparkpool.learning.data.input_options import InputOptions
from sparkpool.learning.data.label_reading import NO, YES
from sparkpool.learning.data.labelled_data import LabelledData, Scan
from sparkpool.learning.data.labels import (
    class_numbers,
    each_label,
    find_joined_list,
    group_spellings,
    is_list,
    meaning_of,
)
from sparkpool.learning.data.named_classes import NamedClasses
from sparkpool.learning.data.rows import LABEL, TEXT, FeatureBatch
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
from sparkpool.pipeline.job import as_list

_MAX_SPELLINGS = 20 * MAX_CLASSES


@dataclass(frozen=True)
class LabelSums:
    weight: float
    value: float = 0.0  # the weighted sum of numeric labels
    counts: Counter[str] = field(default_factory=Counter)  # of class labels; it stops growing past the limit
    weights: Counter[str] = field(default_factory=Counter)  # as `counts`, but weighted
    lengths: frozenset[int] = frozenset()  # how many labels the rows have

    def merge(self, other: "LabelSums") -> "LabelSums":
        if len(self.counts) > _MAX_SPELLINGS:
            return self
        sums = self.weight + other.weight, self.value + other.value, self.counts + other.counts
        return LabelSums(*sums, self.weights + other.weights, self.lengths | other.lengths)

    @property
    def multilabel(self) -> bool:
        return self.lengths != {1}


def _sum_values(values_of: Callable[[FeatureBatch], np.ndarray], rows: FeatureBatch) -> LabelSums:
    weights = weights_of(rows)
    return LabelSums(float(weights.sum()), float(weights @ values_of(rows)))


def count_labels(rows: FeatureBatch) -> LabelSums:
    row_numbers, labels = each_label(rows.columns[LABEL])
    weights, coded = weights_of(rows), labels.dictionary_encode()
    names, numbers = coded.dictionary.to_pylist(), coded.indices.to_numpy()
    counts, sums = (
        Counter(dict(zip(names, np.bincount(numbers, each).tolist(), strict=True)))
        for each in (None, weights[row_numbers])
    )
    lengths = np.unique(np.bincount(row_numbers, minlength=len(rows)))
    return LabelSums(float(weights.sum()), 0.0, counts, sums, frozenset(lengths.tolist()))


def survey_labels(
    data: LabelledData, regression: bool, balanced: bool, named: NamedClasses | None = None
) -> tuple[Target, Scan]:
    """The target, and the pass that found it, which has counted the rows.

    It also settles how `data` reads its labels from now on, and notes that in its `input_options`.
    With `named` classes, there need be no label.
    """
    ranking = bool(data.input_options.group)
    if not (ranking or regression):
        return _survey_classes(data, balanced, named)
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


def _survey_classes(data: LabelledData, balanced: bool, named: NamedClasses | None) -> tuple[Classes, Scan]:
    label_types = {_label_type(kind, data.label) for kind in data.label_types}
    label_type = label_types.pop() if len(label_types) == 1 and len(as_list(data.label)) == 1 else "string"
    if named and not data.label:  # Corrections can give labels to a corpus that has no column for them.
        label_type = named.label_type
    data.read_labels_by_name(data.class_names)
    # With no label column, the texts are read in its place, since a pass needs a column to count rows by.
    run_pass = data.scan_even_if_unlabelled if named else data.scan
    scan = run_pass([] if data.label else [TEXT], count_labels, "Reading the labels")
    if named and not scan.labelled_rows:
        names = list(named.descriptions)
        names = _in_order(names, pa.array(names).cast(LABEL_TYPES[named.label_type]))
        return Classes(
            names, named.label_type, [0] * len(names), balanced, data.input_options.exact_labels
        ), scan
    if positions := count_positions(scan.state, data):
        data.read_labels_by_position()
        data.input_options = replace(data.input_options, positions=positions)
        scan, label_type = data.scan([], count_labels, "Reading the labels"), "integer"
    else:
        data.input_options = replace(data.input_options, class_names=tuple(data.class_names))
    return _classes(data, scan, label_type, balanced, named), scan


def read_labels_as_trained(data: LabelledData, target: Target, trained: InputOptions) -> None:
    """Settle how dev or test rows read their labels, so that those mean what they did in training."""
    if not isinstance(target, Classes):
        return
    classes, own_names = set(map(meaning_of, target.names)), data.class_names
    by_name = classes & set(map(meaning_of, own_names))
    by_number = classes & set(map(str, range(len(own_names))))
    if trained.class_names or len(by_name) > len(by_number):
        data.read_labels_by_name(trained.class_names)
    elif trained.positions or (target.multilabel and all(map(str.isdigit, classes))):
        positions = count_positions(data.scan([], count_labels, "Reading the labels").state, data)
        if positions == trained.positions > 0 or (positions > 2 and not trained.positions):
            data.read_labels_by_position()
        elif positions > 2:
            raise SparkpoolError(
                f"The lists in {data.label!r} say yes or no to {positions} labels, and those of training to "
                f"{trained.positions}. Give them the same labels, in the same order."
            )


def count_positions(found: LabelSums, data: LabelledData) -> int:
    """The length of the rows' lists if each says yes or no to every label, as [0, 1, 0] does. Else 0."""
    values, lengths = set(map(meaning_of, found.counts)), sorted(found.lengths - {0})
    if not values <= YES | NO or not lengths or lengths[-1] < 2:
        return 0
    if len(lengths) > 1 and lengths[-1] > len(values):  # A list of labels would not repeat one.
        raise SparkpoolError(
            f"The lists in {data.label!r} say yes or no to each label, but some have {lengths[0]} values and "
            f"others {lengths[-1]}. Give every list a value for every label."
        )
    return lengths[0] if len(lengths) == 1 else 0


def _classes(
    data: LabelledData, scan: Scan, label_type: str, balanced: bool, named: NamedClasses | None
) -> Classes:
    found, rows, exact = scan.state, scan.labelled_rows, data.input_options.exact_labels
    class_names = data.input_options.class_names
    is_split = data.input_options.label_separator or found.multilabel or any(map(is_list, data.label_types))
    if not (exact or is_split or class_names or named) and (joined := find_joined_list(found.counts)):
        raise SparkpoolError(
            f"The label {joined[0][:80]!r} in {data.label!r} looks like a list of other labels. "
            f"If a text can have several labels, pass --label-separator {joined[1]!r}; "
            "to take each list as one class, pass --exact-labels."
        )
    if found.multilabel and balanced:
        raise SparkpoolError(
            "In multilabel training each label gets its own threshold instead. Leave out --class-weights."
        )
    groups = group_spellings(found.counts, exact or bool(class_names))
    if named:
        groups = _named_groups(named, found, data)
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
    # Classes that the files numbered are still answered by their numbers.
    numbers = {name: str(number) for number, name in enumerate(class_names) if label_type == "integer"}
    try:
        values = pa.array([numbers.get(name, name) for name in counts]).cast(LABEL_TYPES[label_type])
    except pa.ArrowInvalid as error:
        # A class from --classes or from a correction need not be of the column's type.
        if named or label_type == "boolean" or not all(map(_is_number, counts)):
            return _classes(data, scan, "string", balanced, named)
        raise SparkpoolError(
            f"The column {data.label!r} holds numbers that are not whole, so they are not classes. "
            "Use --learner ridge, or another --label."
        ) from error
    ordered = _in_order(list(counts), values)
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
        numbers=values.sort().to_pylist() if numbers else None,
    )


def _is_number(label: str) -> bool:
    try:
        float(label)
    except ValueError:
        return False
    return True


def _in_order(names: list[str], values: pa.Array) -> list[str]:
    return pa.array(names).take(pc.sort_indices(values)).to_pylist()


def _named_groups(named: NamedClasses, found: LabelSums, data: LabelledData) -> dict[str, list[str]]:
    """Each class's name, followed by the other spellings that the labels have for it."""
    if found.multilabel:
        raise SparkpoolError(
            f"--classes is for one label a text, and some rows have several or none in {data.label!r}. "
            "Leave it out."
        )
    names, labels = list(named.descriptions), sorted(found.counts)
    numbers = class_numbers(pa.array(labels), names, data.input_options.exact_labels)
    groups = {name: [name] for name in names}
    for label, number in zip(labels, numbers, strict=True):
        if number < 0:
            raise SparkpoolError(
                f"The label {label[:80]!r} in {data.label!r} is not among the names of --classes."
                f"{did_you_mean(label, names)} Correct it, or add it there. If labels are codes, give each "
                "code as the name, and its meaning as the description."
            )
        if label != names[number]:
            groups[names[number]].append(label)
    return groups


def _label_type(kind: pa.DataType, column: str | Sequence[str]) -> str:
    if pa.types.is_dictionary(kind) or (is_list(kind) and not pa.types.is_nested(kind.value_type)):
        return _label_type(kind.value_type, column)
    if pa.types.is_nested(kind) and not pa.types.is_struct(kind):  # A struct is read as a printed object.
        raise SparkpoolError(
            f"The column {column!r} holds {kind}. "
            "A label is a string, an integer, a boolean or a list of them; check --label."
        )
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):  # pandas stores integers with gaps as floats
        return "integer"
    return "boolean" if pa.types.is_boolean(kind) else "string"
