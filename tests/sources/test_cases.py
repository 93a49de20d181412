"""Kinds of input that other tools' users have reported, through `encode` and `stream` on both engines."""

import gzip
import io
import json
import lzma
import tarfile
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkpool.sources.compression import zstd


def parquet_of(columns, **options):
    pq.write_table(pa.table(columns), content := io.BytesIO(), **options)
    return content.getvalue()


def tar_of(text):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("a.txt")
        member.size = len(text)
        archive.addfile(member, io.BytesIO(text))
    return content.getvalue()


def with_long_window(content):
    packer = zstd.ZstdCompressor()
    frame = bytearray(packer.compress(content) + packer.flush())
    frame[5] = (31 - 10) << 3  # the window's size, as `zstd --long=31` notes it
    return bytes(frame)


@dataclass
class Case:
    content: str | bytes
    texts: list = field(default_factory=list)
    flags: tuple = ()
    refusal: str = ""  # without the flags
    columns: dict = field(default_factory=dict)


DEEP = "[" * 60 + "1" + "]" * 60
CASES = {
    "labels.txt": Case("__label__w9 w1\n__label__no w2\n", ["w1", "w2"], columns={"label": ["w9", "no"]}),
    "columns.json": Case('{"text": ["w1", "w2"], "y": [1, 0]}', ["w1", "w2"], columns={"y": [1, 0]}),
    "files.tar.gz": Case(tar_of(b"w1\n"), refusal="tar archive"),
    "stray-cr.txt": Case("w1\rw2\nw3\n", ["w1 w2", "w3"]),
    "no-header.csv": Case("body\nw1\nText\nw2\n", refusal="no column 'text'. The columns are: 'body'"),
    "key-case.jsonl": Case(
        '{"text": "w1", "more": {"Size": 1}}\n{"text": "w2", "more": {"size": 2}}\n',
        ["w1", "w2"],
        columns={"more": ['{"Size": 1}', '{"size": 2}']},
    ),
    "deep.jsonl": Case(f'{{"text": "w1", "a": {DEEP}}}', ["w1"]),
    "long-window.jsonl.zst": Case(with_long_window(b'{"text": "w1"}\n'), ["w1"]),
    "padded.txt.gz": Case(gzip.compress(b"w1\n") + bytes(100), ["w1"]),
    "lines.txt.xz": Case(lzma.compress(b"w1\nw2\n"), ["w1", "w2"]),
    "spark.csv": Case(
        'n,text\n"\\"","w1 \\" w2"\n', ["w1 w2"], ("--escape", "\\"), "--escape '\\'", {"n": ['"']}
    ),
    "single-quotes.csv": Case("n;text\n1;'w1 ; w2'\n", ["w1 w2"], ("--quote", "'"), '--quote "\'"'),
    "chat.jsonl": Case(
        '{"messages": [{"role": "w9", "content": "w1"}, {"role": "w8", "content": "w2"}]}',
        ["w1 w2"],
        ("--text", "messages.content"),
    ),
    "binary.parquet": Case(parquet_of({"text": [b"w1"]}), ["w1"]),
    "dictionary.parquet": Case(parquet_of({"text": ["w1" + " " * 200_000] * 200}), ["w1"] * 200),
}
ENGINES = [("--cores", 2), pytest.param(("--master", "local[2]"), marks=pytest.mark.slow)]


@pytest.mark.parametrize("engine", ENGINES, ids=["local", "spark"])
@pytest.mark.parametrize("command", [("encode",), ("stream", "--once")], ids=["encode", "stream"])
@pytest.mark.parametrize("name", CASES)
def test_a_reported_kind_of_input(cli, toy, save, tmp_path, name, command, engine):
    case, output = CASES[name], tmp_path / "out"
    folder = save(f"in/{name}", case.content).parent
    line = (
        *command,
        "--model",
        toy.model,
        "--input",
        folder,
        "--output",
        output,
        "--bad-rows",
        "fail",
        *engine,
    )
    if case.refusal:
        assert cli(*line).refused(case.refusal)
    if case.texts:
        assert cli(*line, *case.flags).summary["rows"] == len(case.texts)
        rows = pd.read_parquet(output).sort_values("source_row")
        assert rows.source_row.tolist() == list(range(1, len(case.texts) + 1))
        np.testing.assert_allclose(np.stack(rows.features), toy.means(case.texts), atol=1e-4)
        assert {column: rows[column].tolist() for column in case.columns} == case.columns


MOMENT = datetime(9999, 12, 31, 1, 2, 3, 4000, UTC)
# What goes in, and what every reader must give back.
KINDS = {
    "moment": (pa.array([MOMENT], pa.timestamp("ms", "+05:30")), MOMENT),
    "naive": (pa.array([datetime(2024, 1, 31)], pa.timestamp("s")), datetime(2024, 1, 31)),
    "day": (pa.array([date(2024, 1, 31)], pa.date64()), date(2024, 1, 31)),
    "time": (pa.array([time(1, 2, 3)]), "01:02:03.000000"),
    "duration": (pa.array([timedelta(days=1)]), "1 day, 0:00:00"),
    "long decimal": (pa.array([Decimal(10**40)]), str(10**40)),
    "decimal": (pa.array([Decimal("1.5")], pa.decimal256(5, 1)), Decimal("1.5")),
    "unsigned": (pa.array([2**64 - 1], pa.uint64()), 2**64 - 1),
    "half": (pa.array(np.array([1.5], np.float16)), 1.5),
    "nothing": (pa.array([None]), None),
    "category": (pa.array(["a"]).dictionary_encode(), "a"),
    "uuid": (pa.array([b"0123456789abcdef"], pa.uuid()), b"0123456789abcdef"),
    "pair": (pa.array([[1, 2]], pa.list_(pa.int8(), 2)), [1, 2]),
    "view": (pa.array([["a"]], pa.list_view(pa.string_view())), ["a"]),
    "odd keys": (pa.array([{"a b.c": 1}]), {"a b.c": 1}),
    "key case": (pa.array([[{"a": 1, "A": 2}]]), ['{"a": 1, "A": 2}']),
    "no key": (pa.array([{"": 1}]), '{"": 1}'),
    "deep": (pa.array([json.loads(DEEP)]), json.loads("[" * 24 + f'"{DEEP[24:-24]}"' + "]" * 24)),
}


def plain(value):
    return [plain(item) for item in value] if isinstance(value, np.ndarray | list) else value


def read_with_spark(request, folder):
    row = request.getfixturevalue("spark").read.parquet(str(folder)).first().asDict(recursive=True)
    return row | {"moment": row["moment"].astimezone(UTC)}


READERS = {
    "pandas": lambda _, folder: pd.read_parquet(folder).iloc[0],
    "polars": lambda _, folder: pl.read_parquet(folder / "*.parquet").row(0, named=True),
    "duckdb": lambda _, folder: duckdb.sql(f"FROM '{folder}/*.parquet'").to_arrow_table().to_pylist()[0],
    "spark": read_with_spark,
}


@pytest.mark.parametrize("reader", [*list(READERS)[:3], pytest.param("spark", marks=pytest.mark.slow)])
def test_every_reader_gets_the_same_values_back(cli, toy, tmp_path, request, reader):
    table = pa.table({"text": ["w1"], **{name: column for name, (column, _) in KINDS.items()}})
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema) as file:
        file.write_table(table)
    assert cli(
        "encode", "--model", toy.model, "--input", tmp_path / "a.arrow", "--output", tmp_path / "out"
    ).summary
    row = READERS[reader](request, tmp_path / "out")
    assert {name: plain(row[name]) for name in KINDS} == {name: value for name, (_, value) in KINDS.items()}


def test_a_table_of_thousands_of_columns_is_encoded(cli, toy, save, tmp_path, monkeypatch):
    """Time that grew with the square of the width came from a search of all the columns for each."""
    searches = []
    monkeypatch.setattr("sparkpool.sources.source.find_column", lambda *arguments: searches.append(arguments))
    names = ["text", *(f"c{place}" for place in range(1500))]
    path = save("a.csv", ",".join(names) + "\nw1" + ",1" * 1500)
    assert cli("encode", "--model", toy.model, "--input", path, "--output", tmp_path / "out").summary
    assert (pq.read_schema(next((tmp_path / "out").glob("*.parquet"))).names[:1500], searches) == (
        names[1:],
        [],
    )
