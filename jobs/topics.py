"""`sparkpool topics` for spark-submit, with the same flags."""

import sys

from sparkpool.cli.main import main

if code := main(["topics", *sys.argv[1:]], on_spark=True):
    sys.exit(code)  # not with 0, which Databricks takes for a failure too
