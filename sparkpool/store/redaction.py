"""Keeping the secrets that a URI may hold out of what is printed or stored."""

import re

# Matches `SCHEME://KEY:SECRET@`. For most schemes, digits after the colon are a port and are left alone.
# A bucket has no port, so for S3 and GCS they are a secret too.
_KEYS = re.compile(
    r"\b(?:((?i:s3[an]?|gs):?/+)[^\s/:]*:|([A-Za-z][\w+.-]+:/+)[^\s/:\[]*:(?!\d+(?:[/?;\s]|$)))(?:\S*|\S.*?)@"
)
_OPTIONS = re.compile(r"""(\b[A-Za-z][\w+.-]+:/\S*?)[?;][\w.&-]+=[^\s'"]*""")


def scrubbed(text: str) -> str:
    """Remove `KEY:SECRET@` and the options from each URI in `text`, even from a malformed one."""
    return _OPTIONS.sub(r"\1", _KEYS.sub(r"\1\2", text))
