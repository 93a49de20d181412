"""Readers of word vectors. Every format is converted to one float32 matrix on the local disk."""

from sparkpool.vectors.finding import read_vectors, source_stamps
from sparkpool.vectors.table import WordVectors

__all__ = ["WordVectors", "read_vectors", "source_stamps"]
