"""Random tables, saved by other tools with their default settings, come back as they were."""

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkpool.errors import SparkpoolError

SCHEMA = pa.schema({"id": pa.int64(), "text": pa.string(), "note": pa.string()})
ADVICE = {
    "--columns": {"columns": tuple(SCHEMA.names)},
    "Choose with --delimiter": {"delimiter": ","},
    "--escape '\\'": {"escape": "\\"},
    "--quote '\"'": {"quote": '"'},
}


def with_pandas(method, **options):
    return lambda table, path: getattr(table.to_pandas(), method)(path, **options)


def with_polars(method, **options):
    return lambda table, path: getattr(pl.from_arrow(table), method)(path, **options)


def with_duckdb(table, path):
    connection = duckdb.default_connection()
    connection.register("given", table)
    connection.execute(f"COPY given TO '{path}'")


WRITERS = {
    "pandas.csv": with_pandas("to_csv"),
    "pandas.csv.zip": with_pandas("to_csv"),
    "pandas.tsv": with_pandas("to_csv", sep="\t"),
    "pandas.json": with_pandas("to_json"),
    "pandas.jsonl": with_pandas("to_json", orient="records", lines=True),
    "pandas.parquet": with_pandas("to_parquet"),
    "pandas.feather": with_pandas("to_feather"),
    "pandas.xlsx": with_pandas("to_excel"),
    "polars.csv": with_polars("write_csv"),
    "polars.tsv": with_polars("write_csv", separator="\t"),
    "polars.json": with_polars("write_json"),
    "polars.ndjson": with_polars("write_ndjson"),
    "polars.parquet": with_polars("write_parquet"),
    "polars.ipc": with_polars("write_ipc"),
    "polars.arrows": with_polars("write_ipc_stream"),
    **{f"duckdb.{end}": with_duckdb for end in ("csv", "tsv", "csv.zst", "json", "parquet")},
}
pieces = st.sampled_from([*"a ,;|\t\"'\\\né😀#", "\r\n", "text", "id", "NA", "007", '\\"', "[1]"])
cells = st.none() | st.lists(pieces, max_size=5).map("".join)
tables = st.lists(st.tuples(cells, cells), min_size=1, max_size=6).map(
    lambda rows: [(2**53 - 9 + number, *row) for number, row in enumerate(rows)]
)


def as_table(rows):
    return pa.table(list(zip(*rows, strict=True)), schema=SCHEMA)


def readings(read, path, options):
    """The rows, or else those that each piece of advice in the refusal leads to."""
    try:
        result = read(path, **options)
    except SparkpoolError as error:
        advised = (options | more for flag, more in ADVICE.items() if flag in str(error))
        return [rows for each in advised if each != options for rows in readings(read, path, each)]
    found = [dict(zip(result.corpus.reader.schema.names, row, strict=True)) for row in result.values]
    return [[tuple(map(row.get, SCHEMA.names)) for row in found]]


def as_fields(rows):
    """CSV and sheets have only strings, and no nulls."""
    return [tuple("" if value is None else str(value) for value in row) for row in rows]


def check(read, path, rows):
    is_typed = not any(end in path.name for end in (".csv", ".tsv", ".xlsx"))
    assert (rows if is_typed else as_fields(rows)) in readings(read, path, {})


@pytest.mark.parametrize(
    "examples", [pytest.param(3, id="few"), pytest.param(30, id="many", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("name", WRITERS)
def test_tables_from_pandas_polars_and_duckdb(read, tmp_path, name, examples):
    @settings(max_examples=examples)
    @given(tables)
    def test(rows):
        WRITERS[name](as_table(rows), path := tmp_path / name)
        if "xlsx" in name:  # XML has one kind of line break
            rows = [(row[0], *(cell and cell.replace("\r\n", "\n") for cell in row[1:])) for row in rows]
        check(read, path, rows)

    test()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [("csv", {}), ("csv", {"header": True}), ("csv", {"sep": "\t"}), ("json", {}), ("parquet", {})],
)
def test_tables_from_spark(read, spark, tmp_path, name, options):
    """One job writes all the tables, each into a folder of its own."""
    drawn = []
    settings(max_examples=60)(given(tables)(lambda rows: drawn.append(rows)))()
    everything = [(*row, number) for number, rows in enumerate(drawn) for row in rows]
    frame = spark.createDataFrame(everything, "id long, text string, note string, n int").coalesce(1)
    frame.write.partitionBy("n").options(**options).format(name).save(str(tmp_path / "out"))
    for number, rows in enumerate(drawn):
        (path,) = (tmp_path / f"out/n={number}").glob("part-*")
        if name == "csv":  # it trims what it writes
            rows = [(row[0], *(cell and cell.strip() for cell in row[1:])) for row in rows]
        if name == "json" and not any(row[1] is not None for row in rows):  # it writes no nulls
            continue
        check(read, path, rows)
