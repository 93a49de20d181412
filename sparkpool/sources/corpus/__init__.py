"""The one reader of corpus files: list them, plan splits on the driver, read each split inside a task."""

from sparkpool.sources.corpus.listing import CorpusFile, is_temporary, list_files
from sparkpool.sources.corpus.opening import FileCorpus, open_corpus
from sparkpool.sources.corpus.options import BadRow, ReadOptions
from sparkpool.sources.corpus.reader import SplitReader
from sparkpool.sources.corpus.splits import Split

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
