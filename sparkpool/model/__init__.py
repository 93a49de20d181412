"""Models: an embedding table with its tokenizer, the code that pools its rows, and the code that fits it.

In this package "table" always means the embedding table, which has one row for each word or subword.
"""
