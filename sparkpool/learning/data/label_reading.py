"""From the label columns of a source to each row's labels, in the forms that annotation tools export."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.columns import loose_name
from sparkpool.errors import SparkpoolError
from sparkpool.learning.data.input_options import InputOptions
from sparkpool.learning.data.labels import (
    JOINER,
    NOT_A_NUMBER,
    is_list,
    label_texts,
    meaning_of,
    without_brackets,
)
from sparkpool.learning.data.printed_lists import OPENING, printed_labels
from sparkpool.sources.class_names import class_names_in

YES = frozenset({"1", "true", "t", "yes", "y", "x"})
NO = frozenset({"0", "-1", "false", "f", "no", "n"})
_ESCAPES = {"\\n": "\n", "\\t": "\t"}  # These separators are hard to type in a shell.


@dataclass(frozen=True)
class LabelReading:
    """It gives labels as `label_texts` does: joined by JOINER, and null where a row is unlabelled."""

    columns: Sequence[str]  # Several columns each say yes or no to the label of their name.
    exact: bool = False
    separator: str | None = None
    class_names: Sequence[str] = ()  # If there are any, labels are their numbers, and -1 is no label.
    by_name: bool = False  # whether those numbers are replaced by the names
    by_position: bool = False  # whether a list says yes or no to the labels 0, 1, 2 and so on

    @classmethod
    def of(cls, schema: pa.Schema, columns: Sequence[str], options: InputOptions) -> "LabelReading":
        if len(set(columns)) < len(columns):
            raise SparkpoolError(f"--label names a column twice among {list(columns)}. Give each once.")
        separator = _ESCAPES.get(options.label_separator or "", options.label_separator)
        names = _class_names(schema, columns[0]) if len(columns) == 1 and not options.exact_labels else []
        return cls(columns, options.exact_labels, separator, names)

    def __call__(self, arrays: Sequence[pa.Array]) -> pa.Array:
        if len(arrays) > 1:
            return self._columns_saying_yes(arrays)
        labels = label_texts(arrays[0], self.exact)
        if not is_list(arrays[0].type) and (self.separator or self._may_hold_lists(labels)):
            labels = _changed(labels, self._split_cell)
        if self.by_position:
            return _changed(labels, _positions_saying_yes)
        return _changed(labels, self._named) if self.class_names else labels

    @property
    def _has_lines(self) -> bool:
        """A nested field that lies inside a list is read as a text with a line for each item."""
        return "." in self.columns[0] and not self.exact

    def _may_hold_lists(self, labels: pa.Array) -> bool:
        pattern = OPENING + r"|\n" * self._has_lines
        return not self.exact and bool(pc.match_substring_regex(labels, pattern).true_count)

    def _split_cell(self, cell: str) -> str:
        found = None if self.exact else printed_labels(cell)
        if found is None and self._has_lines and "\n" in cell:
            lines = (self._split_cell(line).split(JOINER) for line in cell.split("\n"))
            found = list(dict.fromkeys(label for line in lines for label in line))
        if found is None and self.separator:
            items = (cell if self.exact else without_brackets(cell)).split(self.separator)
            found = [item.strip() for item in items if self.exact or item.strip() not in NOT_A_NUMBER]
        return cell if found is None else JOINER.join(label for label in found if label.strip())

    def _named(self, cell: str) -> str | None:
        labels = [label for label in cell.split(JOINER) if meaning_of(label) != "-1"]
        return JOINER.join(map(self._name_of, labels) if self.by_name else labels) if labels else None

    def _name_of(self, label: str) -> str:
        is_number = re.fullmatch(r"[0-9]{1,9}", number := meaning_of(label))
        return self.class_names[int(number)] if is_number and int(number) < len(self.class_names) else label

    def _columns_saying_yes(self, arrays: Sequence[pa.Array]) -> pa.Array:
        """A blank cell says no, but a row with nothing but blanks is unlabelled."""
        cells = [label_texts(each, exact=False) for each in arrays]
        says_yes = np.column_stack([_says_yes(*each) for each in zip(self.columns, cells, strict=True)])
        is_blank = np.all([each.is_null().to_numpy(zero_copy_only=False) for each in cells], axis=0)
        offsets, names = np.append(0, says_yes.sum(axis=1).cumsum()), pa.array(self.columns)
        lists = pa.LargeListArray.from_arrays(
            offsets, names.take(np.nonzero(says_yes)[1]), mask=pa.array(is_blank)
        )
        return label_texts(lists, exact=True)


def _changed(labels: pa.Array, change: Callable[[str], str | None]) -> pa.Array:
    """`change` runs once for each distinct value."""
    coded = labels.dictionary_encode()
    return pa.array(map(change, coded.dictionary.to_pylist()), pa.large_string()).take(coded.indices)


def _positions_saying_yes(cell: str) -> str:
    return JOINER.join(str(at) for at, item in enumerate(cell.split(JOINER)) if meaning_of(item) in YES)


def _says_yes(column: str, cells: pa.Array) -> np.ndarray:
    meanings = {cell: meaning_of(cell) for cell in cells.drop_null().unique().to_pylist()}
    if other := [cell for cell, meaning in meanings.items() if meaning not in YES | NO]:
        raise SparkpoolError(
            f"With several --label columns each must say yes or no, as 1 and 0 do, but {column!r} holds "
            f"{other[0][:80]!r}. Correct it, or give one --label and train a predictor for each column."
        )
    yeses = pa.array([cell for cell, meaning in meanings.items() if meaning in YES], pa.large_string())
    return pc.is_in(cells, yeses).to_numpy(zero_copy_only=False)


def _class_names(schema: pa.Schema, column: str) -> list[str]:
    """The names of a column's class numbers. A blank or repeated name gets its number, to be told apart."""
    kind = schema.field(column).type
    found = {loose_name(name): lists for name, lists in class_names_in(schema).items()}
    # A program that replaces the numbers by their names may well copy the metadata unchanged.
    holds_names = (kind.value_type if is_list(kind) else kind) in (pa.string(), pa.large_string())
    if holds_names or loose_name(column) not in found:
        return []
    names, *others = found[loose_name(column)]
    if others:
        raise SparkpoolError(
            f"The files number the classes of {column!r} differently: one as {names[:30]}, and another as "
            f"{others[0][:30]}. Save them with one list of names, or use one kind at a time."
        )
    uses = Counter(names)
    return [name if name.strip() and uses[name] == 1 else f"{name} ({at})" for at, name in enumerate(names)]
