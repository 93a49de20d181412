"""A Delta table of posts, and the table of their features, which Polars reads back."""

import numpy as np
import polars as pl
import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

POSTS = pa.schema({"post_id": pa.int64(), "text": pa.string(), "topic": pa.string()})


def check_mirrors(found, posts, toy, text="text"):
    """`found` and `posts` are lists of rows. The expected features come from the formula."""
    found, posts = (sorted(rows, key=lambda row: row["post_id"]) for rows in (found, posts))
    kept = [{name: value for name, value in row.items() if name != text} for row in posts]
    assert [{name: row[name] for name in kept[0]} for row in found] == kept if kept else not found
    if posts:
        expected = toy.means([row[text] for row in posts])
        np.testing.assert_allclose([row["features"] for row in found], expected, atol=1e-6, equal_nan=False)


class Lake:
    def __init__(self, folder, toy, cli):
        self.posts, self.features, self.toy, self.cli = folder / "posts", folder / "features", toy, cli
        self.flags = ["--model", toy.model, "--input", self.posts, "--id", "post_id"]
        self.flags += ["--output", self.features, "--output-format", "delta"]

    def write(self, ids, seed=0, mode="append", **options):
        ids = list(ids)
        topics = [None if number is None else "abc"[number % 3] for number in ids]
        rows = pa.table([ids, self.toy.texts(len(ids), seed), topics], schema=POSTS)
        write_deltalake(self.posts, rows, mode=mode, **options)

    @property
    def source(self):
        return DeltaTable(self.posts)

    @property
    def output(self):
        return DeltaTable(self.features)

    def encode(self, *flags):
        """`flags` take the place of the usual ones of the same names."""
        pairs = zip(self.flags[::2], self.flags[1::2], strict=True)
        return self.cli("encode", *(part for pair in pairs if pair[0] not in flags for part in pair), *flags)

    def follow(self, *flags):
        return self.encode("--changed-only", *flags)

    def rows(self):
        return pl.read_delta(str(self.features)).to_dicts()

    def check(self, condition=True):
        check_mirrors(self.rows(), pl.read_delta(str(self.posts)).filter(condition).to_dicts(), self.toy)


def vacuum(table):
    table.vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False, full=True)


def forget_history(folder):
    """As Delta does after a month: a checkpoint takes the place of all earlier commits."""
    table = DeltaTable(folder)
    table.alter.set_table_properties({"delta.logRetentionDuration": "interval 0 seconds"})
    table.create_checkpoint()
    table.cleanup_metadata()
    assert not (folder / "_delta_log" / f"{0:020}.json").exists()
