"""The names behind class numbers, which Hugging Face's `ClassLabel` keeps in a file's metadata.

They travel in the metadata of a source's schema, and in the manifest of a feature folder.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

# For each column, the lists of names that its files have. There is one, unless the files disagree.
ClassNames = dict[str, list[list[str]]]
_KEY = b"sparkpool.class_names"


def class_names_in(schema: pa.Schema) -> ClassNames:
    return json.loads((schema.metadata or {}).get(_KEY, "{}"))


def with_class_names(schema: pa.Schema, names: ClassNames) -> pa.Schema:
    return schema.with_metadata({_KEY: json.dumps(names)}) if names else schema


def merge_class_names(parts: Iterable[ClassNames]) -> ClassNames:
    merged: ClassNames = {}
    for part in parts:
        for column, lists in part.items():
            known = merged.setdefault(column, [])
            known += [names for names in lists if names not in known]
    return merged


def hugging_face_class_names(stored: pa.Schema) -> ClassNames:
    """From the schema of a Parquet or Arrow file."""
    try:
        features = json.loads((stored.metadata or {})[b"huggingface"])["info"]["features"]
        return {".".join(path): [names] for path, names in _class_labels(features, ()) if names}
    except (KeyError, TypeError, ValueError, RecursionError):  # The metadata describes no features.
        return {}


def _class_labels(feature: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    if isinstance(feature, list):  # An older way to say that the column holds lists.
        for item in feature:
            yield from _class_labels(item, path)
    elif not isinstance(feature, dict):
        return
    elif feature.get("_type") == "ClassLabel":
        yield path, list(map(str, feature.get("names") or ()))
    elif isinstance(feature.get("_type"), str):
        yield from _class_labels(feature.get("feature"), path)
    else:
        for name, field in feature.items():
            yield from _class_labels(field, (*path, name))
