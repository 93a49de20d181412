"""The one reader of corpus files: list them, plan splits on the driver, read each split inside a task."""

from sparkpool.corpus.listing import CorpusFile, is_temporary, list_files
from sparkpool.corpus.opening import FileCorpus, open_corpus
from sparkpool.corpus.read_options import BadRow, ReadOptions
from sparkpool.corpus.reader import SplitReader
from sparkpool.corpus.splits import Split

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
