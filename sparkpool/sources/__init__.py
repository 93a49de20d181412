"""Readers of word vectors and of corpus files."""
