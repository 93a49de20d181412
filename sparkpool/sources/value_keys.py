"""When two values count as the same, for erasing: if they have the same key.

A whole number's key is its digits, whatever its type and spelling: `7`, `7.0`, `7.00`, and `7.0E0` as Java
writes a double. Any other value's key is its text without padding, so `007` is not `7`, nor `1.10` `1.1`.
"""

from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

# The other spellings of whole numbers. An exponent needs a point or a sign, since `1e5` may be a hex id.
_OTHER_SPELLING = r"^-?((0|[1-9]\d*)\.0+|\d(\.\d+[eE][+-]?|[eE][+-])\d\d?)$|^-0$"
WHOLE_NUMBER = r"^(0|-?[1-9]\d*)$"


def as_spelt(column: pa.Array) -> pa.Array:
    """Each value as it is spelt, without padding."""
    if pa.types.is_nested(column.type) or "binary" in str(column.type):
        return pa.array([None if v is None else repr(v) for v in column.to_pylist()], pa.large_string())
    return pc.utf8_trim_whitespace(column.cast(pa.large_string()))


def as_keys(column: pa.Array) -> pa.Array:
    texts = as_spelt(column)
    is_respelt = pc.match_substring_regex(texts, _OTHER_SPELLING)
    if not is_respelt.true_count:
        return texts
    # A large float's text is rounded, and would spell a neighbouring number. Decimal takes it exactly.
    values = (column if pa.types.is_floating(column.type) else texts).filter(is_respelt)
    keys = map(_key, map(Decimal, values.to_pylist()), texts.filter(is_respelt).to_pylist())
    return pc.replace_with_mask(texts, is_respelt, pa.array(keys, texts.type))


def _key(number: Decimal, text: str) -> str:
    if number != (whole := number.to_integral_value()):
        return text
    return format(whole, "f") if whole else "0"
