"""`sparkpool delete` for spark-submit, with the same flags."""

import sys

from sparkpool.cli.main import main

sys.exit(main(["delete", *sys.argv[1:]], on_spark=True))
