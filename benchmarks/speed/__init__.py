"""The table and chart of docs/speed.md: sparkpool beside its peers, on the same corpora and cores."""
