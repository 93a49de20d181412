"""The record of work done: what was taken of which input file, and how a file is recognised again."""
