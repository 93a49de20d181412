"""The one reader of corpus files: list them, plan splits on the driver, read each split inside a task."""

from sparkpool.sources.files.listing import CorpusFile, is_temporary, list_files
from sparkpool.sources.files.opening import FileCorpus, open_corpus
from sparkpool.sources.files.reader import SplitReader
from sparkpool.sources.files.splits import Split
from sparkpool.sources.read_options import BadRow, ReadOptions

__all__ = [
    "BadRow",
    "CorpusFile",
    "FileCorpus",
    "ReadOptions",
    "Split",
    "SplitReader",
    "is_temporary",
    "list_files",
    "open_corpus",
]
