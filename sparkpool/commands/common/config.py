"""Reading settings from TOML files, and checking settings wherever they come from."""

import tomllib
from collections.abc import Iterable
from typing import Any, TypeVar

from pydantic import ValidationError

from sparkpool.commands.common.settings import Settings, extras, flag_of
from sparkpool.errors import SparkpoolError, did_you_mean
from sparkpool.store.location import Location, storage_errors

S = TypeVar("S", bound=Settings)
_ALTERNATIVES = ({"input", "table", "topic"}, {"output", "output_table"}, {"keep_share", "min_score"})


def read_toml(path: str) -> dict[str, Any]:
    """Keys are normalised to the settings' names, so `Bad-Rows` becomes `bad_rows`."""
    file = Location.of(path)
    path = str(file)  # For messages. This form has no secrets of a URI.
    with storage_errors(f"read the settings {path}"):
        content = file.read_bytes()
    try:
        return _normalised(tomllib.loads(content.decode("utf-8-sig")), path)
    except UnicodeDecodeError as error:
        raise SparkpoolError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise SparkpoolError(
            f"{path} is not valid TOML: {error}. "
            "Texts need straight quotes, and a backslash needs 'single' ones."
        ) from error


def _normalised(section: dict[str, Any], path: str) -> dict[str, Any]:
    normalised = {}
    for key, value in section.items():
        name = key.strip().lower().replace("-", "_")
        if name in normalised:
            raise SparkpoolError(f"{path} sets {name} twice, in two spellings. Remove one.")
        normalised[name] = _normalised(value, path) if isinstance(value, dict) else value
    return normalised


def check_keys(keys: Iterable[str], known: Iterable[str], place: str) -> None:
    names = set(known)
    for key in keys:
        if key not in names:
            advice = did_you_mean(key, names) or f" The keys are: {', '.join(sorted(names))}."
            raise SparkpoolError(f"{place} has an unknown key {key!r}.{advice}")


def layered(*layers: dict[str, Any]) -> dict[str, Any]:
    """Later layers win. One that names a corpus replaces an earlier one's --input, --table and --topic alike.

    So it is with --output and --output-table, and with --keep-share and --min-score.
    """
    merged: dict[str, Any] = {}
    for layer in layers:
        for alternatives in _ALTERNATIVES:
            if layer.keys() & alternatives:
                merged = {key: value for key, value in merged.items() if key not in alternatives}
        merged |= layer
    return merged


def checked(kind: type[S], values: dict[str, Any]) -> S:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise SparkpoolError(
            " ".join(dict.fromkeys(_explain(kind, fault) for fault in error.errors()))
        ) from error


def _explain(kind: type[Settings], fault: Any) -> str:
    if not fault["loc"]:
        return str(fault["msg"]).removeprefix("Value error, ")
    name = str(fault["loc"][0])
    if name not in kind.model_fields:
        return f"There is no setting {name!r}.{did_you_mean(name, kind.model_fields)}"
    field = kind.model_fields[name]
    flag = extras(field)["placeholder"] if extras(field).get("positional") else flag_of(name)
    if fault["type"] == "missing":
        return f"{flag} is missing: {field.description}."
    return f"{flag} is {fault['input']!r}. {fault['msg'].replace('Input', 'It', 1)}."
