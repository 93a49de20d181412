"""The names of the columns that sparkpool adds, and the matching of column names that users give."""

import unicodedata
from collections.abc import Sequence

from sparkpool.errors import SparkpoolError, did_you_mean

FEATURES = "features"
N_TOKENS = "n_tokens"
N_KNOWN = "n_known"
UNFAMILIAR = "unfamiliar"
TFIDF = "tfidf"
COSINE = "cosine"
SIMILARITIES = "similarities"
SOURCE_FILE = "source_file"
SOURCE_ROW = "source_row"
SOURCE_HASH = "source_hash"  # only in a table that follows its source

# These two trace an output row back to its input.
TRACE = (SOURCE_FILE, SOURCE_ROW)


def loose_name(name: str) -> str:
    """The form in which column names are compared: composed, without case or surrounding whitespace."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def find_column(name: str, columns: Sequence[str], flag: str) -> str:
    """The column called `name`, or else the only one that matches it apart from case and whitespace.

    `flag` is the option that the error message tells the user to change.
    """
    if name in columns:
        return name
    matches = [column for column in columns if loose_name(column) == loose_name(name)]
    if len(matches) == 1:
        return matches[0]
    listed = ", ".join(repr(column[:60]) for column in columns[:50])
    raise SparkpoolError(
        f"There is no column {name!r}. The columns are: {listed}. "
        f"Choose one with {flag}.{did_you_mean(name, columns)}"
    )
