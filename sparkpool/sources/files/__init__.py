"""Reads corpus files.

The driver lists the files (`listing`), surveys each for its format and columns (`survey`), and divides them
into splits (`splits`); `opening` runs these steps. A task then reads each split (`reader`).
"""

from sparkpool.sources.files.listing import CorpusFile, is_temporary, list_files
from sparkpool.sources.files.opening import open_corpus
from sparkpool.sources.read_options import BadRow, ReadOptions

__all__ = ["BadRow", "CorpusFile", "ReadOptions", "is_temporary", "list_files", "open_corpus"]
