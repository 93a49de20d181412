"""Speed, memory and the papers' tables. Run each module with `python -m benchmarks.NAME --help`."""
