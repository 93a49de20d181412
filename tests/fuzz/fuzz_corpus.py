"""Fuzzes the corpus readers; `make fuzz` runs it for ten minutes.

With pinned columns and a quarantine no bytes may raise an error. Without them, only a SparkpoolError. Every
row is good or bad exactly once, however the file is cut, and the good ones can be written as Parquet.
"""

import bz2
import gzip
import io
import logging
import lzma
import os
import sys
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import atheris
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

# The scanners check their indices, and so must not share a cache with those that do not.
os.environ |= {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(Path(sys.argv[1]).absolute() / "numba")}

with atheris.instrument_imports(
    include=["sparkpool.sources.files"], exclude=["sparkpool.sources.files.formats.scanners"]
):
    from sparkpool.engine.interface import InlineEngine
    from sparkpool.errors import SparkpoolError
    from sparkpool.features.portable import as_batch, portable_type
    from sparkpool.sources.compression import zstd
    from sparkpool.sources.files import BadRow, ReadOptions, list_files, open_corpus, splits
    from sparkpool.sources.files.formats import records

CSV = b'Title,\r\n\r\nn,text\r\n1,"a ""b""\nc"\r\n,\r\n2,\\"d\xc3\xa9\r\nn,text\r\n'
LINES = b'{"text": "a", "n": 1, "p": {"b": [1.5]}}\n{"text": null, "n": 9007199254740993, "p": "x"}\n'
TABLE = pa.table({"text": ["a", None], "n": [1, 2], "p": [{"b": [1.5]}, None]})
PINNED = pa.schema({"text": pa.string(), "n": pa.int64(), "p": pa.struct({"b": pa.list_(pa.float64())})})


def written(write):
    write(content := io.BytesIO())
    return content.getvalue()


def write_arrow(file):
    with pa.ipc.new_stream(file, TABLE.schema) as stream:
        stream.write_table(TABLE)


def write_sheet(file):
    book = openpyxl.Workbook()
    for row in ["n", "text"], [1, "a"]:
        book.active.append(row)
    book.save(file)


def write_zip(file):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", CSV)


# An input's first byte chooses among these: a name, options, the named column and a seed.
KINDS = [
    ("a.csv", {}, "text", CSV),
    ("a.csv", {"escape": "\\", "quote": "'"}, "text", b"n; text\n1; 'a\\'b'\n"),
    ("a.csv", {"columns": ("n", "text")}, "text", b"1|a\r2|b\r"),
    ("a.csv", {"encoding": "utf-16"}, "text", CSV.decode().encode("utf-16")),
    ("a.tsv", {}, "text", CSV.replace(b",", b"\t")),
    ("a.txt", {}, "text", b"\xef\xbb\xbfa\r\n\nb\rc"),
    ("a.txt", {}, "text", b"__label__a b\n__label__a __label__c d\n"),
    ("a", {"format": "documents"}, "text", b"a\nb"),
    ("a.jsonl", {}, "text", LINES),
    ("a.json", {}, "text", b'[{"text": "\\ud83d\\ude00", "n": NaN},\n {"text": 1, "p": {"B": 1}}]'),
    ("a.json", {}, "text", b'{"text": {"0": "a", "1": "b"}, "n": {"0": 1, "1": "2"}}'),
    ("a.json", {"rows_at": "k", "columns": ("text", "n")}, "text", b'{"k": [["a", 1], ["b", 2.0]]}'),
    ("a.jsonl", {}, "p.b", b'{"p": [{"b": "a"}, {"b": null}]}\n{"p": [], "n": {}}\n{"p": 1}'),
    ("a.parquet", {}, "text", written(lambda file: pq.write_table(TABLE, file, compression="none"))),
    ("a.arrow", {}, "text", written(write_arrow)),
    ("a.xlsx", {}, "text", written(write_sheet)),
    ("a.csv.zip", {}, "text", written(write_zip)),
    ("a.csv.gz", {}, "text", gzip.compress(CSV)),
    ("a.csv.bz2", {}, "text", bz2.compress(CSV)),
    ("a.csv.xz", {}, "text", lzma.compress(CSV)),
    ("a.jsonl.zst", {}, "text", zstd.compress(LINES)),
]


def read(path, options, wanted, pinned, size):
    """The good rows by number, or None for a bad file."""
    records.BLOCK_BYTES, splits.MIN_SPLIT_BYTES, splits.MAX_SPLIT_BYTES = size, size, 4 * size
    options = ReadOptions(**options, bad_rows="quarantine", texts=(wanted,))
    corpus = open_corpus(list_files(str(path)), options, [wanted], InlineEngine(), pinned)
    items = [
        item for split in corpus.splits for item in corpus.reader.read(split, corpus.reader.schema.names)
    ]
    bad, rows = [item.row for item in items if isinstance(item, BadRow)], {}
    if None in bad:
        return None
    for batch in (item for item in items if not isinstance(item, BadRow)):
        batch.validate(full=True)
        schema = pa.schema(
            (f"c{place}", portable_type(kind)) for place, kind in enumerate(batch.schema.types)
        )
        pq.write_table(pa.table(as_batch(batch.columns, schema)), io.BytesIO())
        bad += (numbers := batch[-1].to_pylist())
        rows |= dict(zip(numbers, map(repr, batch[0]), strict=True))
    assert sorted(bad) == list(range(1, len(bad) + 1))
    return rows


def check(data, work):
    name, options, wanted, _ = KINDS[data[0] % len(KINDS) if data else 0]
    (path := work / name).unlink(missing_ok=True)  # writing over a file would wait for the disk
    path.write_bytes(data[1:])
    assert read(path, options, wanted, PINNED, 1 << 20) == read(
        path, options, wanted, PINNED, len(data) // 9 + 1
    )
    with suppress(SparkpoolError):
        read(path, options, wanted, None, 1 << 20)


def main():
    logging.disable()
    folder = Path(sys.argv[1])
    (folder / "inputs").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work:
        for number, (*_, seed) in enumerate(KINDS):
            (folder / f"inputs/seed-{number}").write_bytes(data := bytes([number]) + seed)
            check(data, Path(work))  # compiling would pass for a hang
        flags = [f"-artifact_prefix={folder}/", "-timeout=30", *sys.argv[2:], str(folder / "inputs")]
        atheris.Setup([sys.argv[0], *flags], lambda data: check(data, Path(work)))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
