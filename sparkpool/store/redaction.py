"""Keeping the secrets that a URI may hold out of what is printed or stored."""

import re

# What looks like a port is none after a key: a bucket has no ports.
_KEYS = re.compile(
    r"\b(?:((?i:s3[an]?|gs):?/+)[^\s/:]*:|([A-Za-z][\w+.-]+:/+)[^\s/:\[]*:(?!\d+(?:[/?;\s]|$)))(?:\S*|\S.*?)@"
)
_OPTIONS = re.compile(r"""(\b[A-Za-z][\w+.-]+:/\S*?)[?;][\w.&-]+=[^\s'"]*""")


def scrubbed(text: str) -> str:
    """`text`, with each URI in it stripped of `KEY:SECRET@` and of its options, even a malformed one."""
    return _OPTIONS.sub(r"\1", _KEYS.sub(r"\1\2", text))
