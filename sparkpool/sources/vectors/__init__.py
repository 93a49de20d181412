"""Word vectors, from any source, as one matrix on the local disk."""

from sparkpool.sources.vectors.source import read_vectors, source_stamps
from sparkpool.sources.vectors.table import WordVectors

__all__ = ["WordVectors", "read_vectors", "source_stamps"]
