"""The tables and figures of the two papers, from this code: `python -m benchmarks.reproduce --help`."""
