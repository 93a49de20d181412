"""Word vectors, from any source, as one matrix on the local disk."""

from sparkpool.vectors.finding import read_vectors, source_stamps
from sparkpool.vectors.table import WordVectors

__all__ = ["WordVectors", "read_vectors", "source_stamps"]
