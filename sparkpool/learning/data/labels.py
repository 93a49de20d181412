"""Labels as text, and which spellings are one label."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

_WHOLE_NUMBER = re.compile(r"([+-]?(?:0|[1-9][0-9]{0,99}))(?:\.0*)?")  # 007 is an id, not the number 7
_FRACTION = re.compile(r"\s*[+-]?[0-9]*\.[0-9]*[1-9][0-9]*\s*")  # A rating of 1.5 is no list of 1 and 5.
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")  # They come along when a name is pasted.
_BRACKETED = re.compile(r"\[[^\[\]]*\]|\{[^{}]*\}")
_SIGNS = regex.compile(r"[\p{P}\p{S}\s]+")
_USUAL_IN_NAMES = set(" -_+/&.:")
NOT_A_NUMBER = ["NaN", "nan"]  # as Spark and Python write a missing value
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


def label_texts(values: pa.Array, exact: bool) -> pa.Array:
    """Labels as strings, so that 7 in a Parquet file is the "7" of a CSV file; null where a row has none.

    The labels of a list are joined by JOINER. An empty list means that no label applies, and gives "".
    """
    if is_list(values.type):
        each = label_texts(values.flatten(), exact)
        rows = _row_numbers(values)[each.is_valid().to_numpy(zero_copy_only=False)]
        offsets = np.searchsorted(rows, np.arange(len(values) + 1))
        kept = pa.LargeListArray.from_arrays(offsets, each.drop_null(), mask=values.is_null())
        return pc.binary_join(kept, pa.scalar(JOINER, pa.large_string()))
    texts, blanks = as_text(values), pa.array(["", *([] if exact else NOT_A_NUMBER)], pa.large_string())
    missing = pc.or_(pc.is_in(pc.utf8_trim_whitespace(texts), blanks), values.is_null(nan_is_null=True))
    return pc.if_else(missing, None, texts)


def _row_numbers(lists: pa.Array) -> np.ndarray:
    return np.repeat(np.arange(len(lists)), pc.list_value_length(lists).fill_null(0).to_numpy())


def each_label(labels: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Split what `label_texts` gives into single labels. Returns each one's row number, and the labels."""
    lists = pc.split_pattern(labels, JOINER)
    present = pc.not_equal(lists.flatten(), "")
    return _row_numbers(lists)[present.to_numpy(zero_copy_only=False)], lists.flatten().filter(present)


def without_brackets(cell: str) -> str:
    """Spark prints a list as [a, b], and PostgreSQL as {a,b}."""
    match = _BRACKETED.fullmatch(cell.strip())
    return match[0][1:-1] if match else cell


def find_joined_list(counts: Counter[str]) -> tuple[str, str] | None:
    """Find a label that looks like a list of other labels, such as "4,27". Returns it and its separator.

    Any sign, or run of signs, may be the separator. Nearly all labels that hold it must be such lists, since
    a name may well hold a comma.
    """
    cells = {label: without_brackets(label).strip() for label in counts if not _FRACTION.fullmatch(label)}
    known = set(map(meaning_of, cells.values()))
    runs = (run for cell in cells.values() for run in _SIGNS.findall(cell))
    signs = Counter(sign for run in runs for sign in {run.strip() or run, *run})
    # The longest comes first, or the space of "a & b" could be taken for its separator.
    for separator in sorted(sorted(signs, key=lambda sign: (-signs[sign], sign))[:50], key=len, reverse=True):
        lists = {
            label: [*map(meaning_of, cell.split(separator))]
            for label, cell in cells.items()
            if separator in cell.strip(separator)
        }
        # "Hip hop" may stand beside "hip" and "hop", so a sign that is usual in names needs more evidence.
        is_usual = separator in _USUAL_IN_NAMES
        labels = known if is_usual else known | _recurring_items(list(lists.values()))
        plain = [label for label, parts in lists.items() if labels.issuperset(parts) and len(set(parts)) > 1]
        if len(plain) >= max(0.7 * len(lists), 3 if is_usual else 1):
            return min(plain, key=lambda label: (-counts[label], label)), separator
    return None


def _recurring_items(lists: list[list[str]]) -> set[str]:
    """Where texts have several labels each, a label may never stand alone, but it is in several lists.

    The parts of names such as "Smith, Ann" and "Jones, Ann" recur too, but they keep their places.
    """
    first, later = {items[0] for items in lists}, {item for items in lists for item in items[1:]}
    uses = Counter(item for items in lists for item in set(items))
    return {item for item, count in uses.items() if count > 1} if len(lists) > 2 and first & later else set()


def meaning_of(label: str) -> str:
    """The normalised form that all spellings of one label share."""
    label = " ".join(_INVISIBLE.sub("", label).split())
    whole = _WHOLE_NUMBER.fullmatch(label)
    return str(int(whole[1])) if whole else unicodedata.normalize("NFC", label.lower())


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
