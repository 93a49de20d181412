"""Texts to table rows: the word rule, WordPiece, the lexicon, and tf-idf terms."""
