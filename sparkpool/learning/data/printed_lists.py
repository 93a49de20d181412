"""Lists of labels that a program has printed into one cell, as Python, JSON, NumPy and R do."""

import ast
import json
import re
import warnings
from typing import Any

from sparkpool.errors import SparkpoolError

# Only a cell that starts like this can be a printed list or object. Arrow applies it, to spare other cells.
OPENING = r"^\s*(array|c|set)?[\[({]"
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_PLAIN = r"(?:[-+]?[0-9]+\.?[0-9]*(?:e[-+]?[0-9]+)?|[Tt]rue|[Ff]alse|None|null|nan|NaN)"
# NumPy 2 prints a scalar with its type, as in np.str_('a'). It puts no commas between an array's items.
_ITEM = re.compile(rf"(?:np\.\w+\(|u)?({_QUOTED}|{_PLAIN})\)?(?:\s*,\s*|\s+|$)")
_SQUARE = re.compile(r"\[(.*)\]|array\(\[(.*)\](?:,\s*dtype=[^()]*)?\)", re.DOTALL)
_ROUND_OR_CURLY = re.compile(r"""(?:c|set)?\((['"].*)?\)|\{(['"].*)?\}""", re.DOTALL)


def printed_labels(cell: str) -> list[str] | None:
    """The labels in a cell that holds a list or an object, or None for any other cell.

    Names must be in quotes, so `[bug]` is one label. So is `(1, 5)`, which may well be a range.
    """
    cell = cell.strip()
    if match := _SQUARE.fullmatch(cell) or _ROUND_OR_CURLY.fullmatch(cell):
        if (items := _items("".join(filter(None, match.groups())).strip())) is not None:
            return items
        if isinstance(value := _literal(cell), dict | list):
            return _labels_of(value, cell)
    elif cell.startswith("{") and isinstance(value := _literal(cell), dict):
        return _labels_of(value, cell)
    return None


def _items(content: str) -> list[str] | None:
    items, at = [], 0
    while at < len(content):
        if not (match := _ITEM.match(content, at)):
            return None
        item, at = match[1], match.end()
        if item[0] in "'\"" and not isinstance(item := _literal(item), str):
            return None
        if match[1] not in ("None", "null", "nan", "NaN"):
            items.append(item)
    return items


def _literal(text: str) -> Any:
    """The value of JSON or of a Python literal, or None if the text is neither."""
    for parse in (json.loads, ast.literal_eval):
        try:
            with warnings.catch_warnings(action="ignore"):  # of a backslash that escapes nothing
                value = parse(text)
            json.dumps(value, ensure_ascii=False).encode()  # Raises if an escape left half a character.
            return value
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return None


def _labels_of(value: Any, cell: str) -> list[str]:
    """Label Studio writes `{"choices": ["a", "b"]}`, and spaCy and Prodigy `{"a": true, "b": false}`."""
    if isinstance(value, dict):
        if list(value) == ["choices"] and isinstance(value["choices"], list | None):
            value = value["choices"] or []
        elif len(value) > 1 and all(each in (0, 1, None) for each in value.values()):
            value = [name for name, applies in value.items() if applies]
    if isinstance(value, dict) or any(isinstance(each, dict | list | tuple) for each in value):
        raise SparkpoolError(
            f"The label {cell[:80]!r} is a nested value. A label is a string, an integer, a boolean or a "
            "list of them. Name the field that holds it, as in --label topic.name; "
            "to take each value as one class, pass --exact-labels."
        )
    return [str(each) for each in value if each is not None]
