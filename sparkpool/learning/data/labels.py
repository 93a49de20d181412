"""Labels as text, and which spellings are one label."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_WHOLE_NUMBER = re.compile(r"([+-]?(?:0|[1-9][0-9]{0,99}))(?:\.0*)?")  # 007 is an id, not the number 7
_NOT_A_NUMBER = ["NaN", "nan"]  # as Spark and Python write a missing value
JOINER = "\x1f"  # separates the labels of one row in multilabel data


def as_text(values: pa.Array) -> pa.Array:
    try:
        return values.cast(pa.large_string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # bytes, lists of words, structs
        return pa.array([None if v is None else str(v) for v in values.to_pylist()], pa.large_string())


def join_as_text(columns: Sequence[pa.Array], separator: str = " ", keep_nulls: bool = False) -> pa.Array:
    """One string for each row. A null counts as an empty string or, with `keep_nulls`, makes the row null."""
    texts = [as_text(column) if keep_nulls else as_text(column).fill_null("") for column in columns]
    return pc.binary_join_element_wise(*texts, pa.scalar(separator, pa.large_string()))


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def label_texts(values: pa.Array, exact: bool, separator: str | None = None) -> pa.Array:
    """Labels as strings, so that 7 in a Parquet file is the "7" of a CSV file; null where a row has none.

    The labels of a multilabel row are joined by JOINER. An empty list, or separators alone, means that
    no label applies, and gives "".
    """
    if is_list(values.type) or separator:
        lists = values if is_list(values.type) else pc.split_pattern(label_texts(values, exact), separator)
        each = label_texts(lists.flatten(), exact)
        each = each if is_list(values.type) else pc.utf8_trim_whitespace(each)
        rows = _row_numbers(lists)[each.is_valid().to_numpy(zero_copy_only=False)]
        offsets = np.searchsorted(rows, np.arange(len(lists) + 1))
        kept = pa.LargeListArray.from_arrays(offsets, each.drop_null(), mask=lists.is_null())
        return pc.binary_join(kept, pa.scalar(JOINER, pa.large_string()))
    texts, blanks = as_text(values), pa.array(["", *([] if exact else _NOT_A_NUMBER)], pa.large_string())
    missing = pc.or_(pc.is_in(pc.utf8_trim_whitespace(texts), blanks), values.is_null(nan_is_null=True))
    return pc.if_else(missing, None, texts)


def _row_numbers(lists: pa.Array) -> np.ndarray:
    return np.repeat(np.arange(len(lists)), pc.list_value_length(lists).fill_null(0).to_numpy())


def each_label(labels: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Split what `label_texts` gives into single labels. Returns each one's row number, and the labels."""
    lists = pc.split_pattern(labels, JOINER)
    present = pc.not_equal(lists.flatten(), "")
    return _row_numbers(lists)[present.to_numpy(zero_copy_only=False)], lists.flatten().filter(present)


def find_joined_list(counts: Counter[str]) -> tuple[str, str] | None:
    """Find a label that looks like a list of other labels, such as "4,27". Returns it and its separator.

    Nearly all labels with that separator must be such lists, since a name may well hold a comma.
    """
    known = set(map(meaning_of, counts))
    for separator in ",;|+/ ":
        lists = {label: [*map(meaning_of, label.strip().split(separator))] for label in counts}
        lists = {label: parts for label, parts in lists.items() if len(parts) > 1}
        plain = [label for label, parts in lists.items() if known.issuperset(parts) and len(set(parts)) > 1]
        # "Hip hop" may stand beside "hip" and "hop", so the looser separators need several cases.
        if len(plain) >= max(0.7 * len(lists), 1 if separator in ",;|" else 3):
            return min(plain, key=lambda label: (-counts[label], label)), separator
    return None


def meaning_of(label: str) -> str:
    """The normalised form that all spellings of one label share."""
    whole = _WHOLE_NUMBER.fullmatch(label.strip())
    return str(int(whole[1])) if whole else label.strip().lower()


def group_spellings(counts: Counter[str], exact: bool) -> dict[str, list[str]]:
    """All spellings of each class, keyed by the commonest one. In a tie, the shortest wins."""
    groups: dict[str, list[str]] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], len(label), label)):
        groups.setdefault(label if exact else meaning_of(label), []).append(label)
    return {spellings[0]: spellings for spellings in groups.values()}


def class_numbers(labels: pa.Array, names: Sequence[str], exact: bool) -> np.ndarray:
    """Each label's index in `names`, or -1. An exact match wins over another spelling of the same label."""
    places = {name: number for number, name in enumerate(names)}
    meanings = {} if exact else {meaning_of(name): places[name] for name in reversed(names)}
    coded = labels.dictionary_encode()
    found = [places.get(label, meanings.get(meaning_of(label), -1)) for label in coded.dictionary.to_pylist()]
    return np.array(found, np.int32)[coded.indices.to_numpy()]
