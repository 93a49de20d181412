"""Tokenizers, which turn texts into rows of an embedding table, and the hashed tf-idfs."""
