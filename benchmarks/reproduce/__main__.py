import argparse
import os
import sys
from pathlib import Path

from benchmarks.measure import folder_for_this_code
from benchmarks.reproduce import answers, similarity, supervised, teaching, topics
from benchmarks.reproduce.lab import Lab
from sparkpool.commands.common.context import Context
from sparkpool.errors import SparkpoolError

TABLES = {
    "similarity": similarity.table,
    "topics": topics.table,
    "answers": answers.table,
    "sts12": supervised.sts12_table,
    "supervised": supervised.table,
    "teaching": teaching.table,
    "shapes": answers.shapes_table,
}


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.reproduce", description="Reproduce the papers."
    )
    for flag, variable, meaning in (
        ("--data", "SPARKPOOL_DATA", "the folder of data sets that docs/results.md describes"),
        ("--vectors", "SPARKPOOL_LG", "word vectors, as for `sparkpool fit`"),
    ):
        default = os.environ.get(variable) or None
        parser.add_argument(flag, default=default, required=not default, help=f"{meaning} (${variable})")
    parser.add_argument("--subword-vectors", default=similarity.MINILM, help="a second table; '' for none")
    parser.add_argument("--work", default="build/reproduce", help="for the tables, and what a rerun reuses")
    parser.add_argument("--only", action="append", choices=TABLES, help="make just this table")
    parser.add_argument("--master", help="Spark's master")
    options = parser.parse_args(arguments)
    try:
        with Context(options.master) as context:
            work = folder_for_this_code(options.work)
            lab = Lab(Path(options.data), options.vectors, options.subword_vectors, work, context)
            for name in options.only or TABLES:
                table = TABLES[name](lab)
                (lab.work / f"{name}.md").write_text(table)
                print(f"## {name}\n\n{table}", flush=True)
            print(f"The tables and their figures are in {work}.", file=sys.stderr)
    except SparkpoolError as error:
        print(error, file=sys.stderr)
        return error.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main())
