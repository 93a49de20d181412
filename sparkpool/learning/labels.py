"""Labels as text, and which spellings are one label."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_WHOLE_NUMBER = re.compile(r"([+-]?(?:0|[1-9][0-9]{0,99}))(?:\.0*)?")  # 007 is an id
_NOT_A_NUMBER = ["NaN", "nan"]  # as Spark and Python write a gap


def as_text(values: pa.Array) -> pa.Array:
    try:
        return values.cast(pa.large_string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # bytes, lists of words, structs
        return pa.array([None if v is None else str(v) for v in values.to_pylist()], pa.large_string())


def label_texts(values: pa.Array, exact: bool) -> pa.Array:
    """Strings, so that 7 in a Parquet file is the "7" of a CSV file; null where a row has no label."""
    texts, gaps = as_text(values), pa.array(["", *([] if exact else _NOT_A_NUMBER)], pa.large_string())
    missing = pc.or_(pc.is_in(pc.utf8_trim_whitespace(texts), gaps), values.is_null(nan_is_null=True))
    return pc.if_else(missing, None, texts)


def meaning_of(label: str) -> str:
    """What all spellings of one label have in common."""
    whole = _WHOLE_NUMBER.fullmatch(label.strip())
    return str(int(whole[1])) if whole else label.strip().lower()


def group_spellings(counts: Counter[str], exact: bool) -> dict[str, list[str]]:
    """All spellings of each class, under the commonest one or, of those, the shortest."""
    groups: dict[str, list[str]] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], len(label), label)):
        groups.setdefault(label if exact else meaning_of(label), []).append(label)
    return {spellings[0]: spellings for spellings in groups.values()}


def class_numbers(labels: pa.Array, names: Sequence[str], exact: bool) -> np.ndarray:
    """Each label's place in `names`, or -1. Its own spelling comes first: `names` may hold several."""
    places = {name: number for number, name in enumerate(names)}
    meanings = {} if exact else {meaning_of(name): places[name] for name in reversed(names)}
    coded = labels.dictionary_encode()
    found = [places.get(label, meanings.get(meaning_of(label), -1)) for label in coded.dictionary.to_pylist()]
    return np.array(found, np.int32)[coded.indices.to_numpy()]
