"""The columns that sparkpool adds, and how a user's column name finds its column."""

from collections.abc import Sequence

from sparkpool.errors import SparkpoolError, did_you_mean

FEATURES = "features"
N_TOKENS = "n_tokens"
N_KNOWN = "n_known"
TFIDF = "tfidf"
COSINE = "cosine"
SIMILARITIES = "similarities"
SOURCE_FILE = "source_file"
SOURCE_ROW = "source_row"

TRACE = (SOURCE_FILE, SOURCE_ROW)


def loose_name(name: str) -> str:
    """What two spellings of one column name have in common."""
    return name.strip().casefold()


def find_column(name: str, columns: Sequence[str], flag: str) -> str:
    """The column called `name`, or else the only one that differs from it just in case or padding."""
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
