"""Pages that sparkpool writes itself must give every reader the rows that went in."""

from decimal import Decimal
from io import BytesIO

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkpool.arrays import FLOAT_LIST, as_list_array
from sparkpool.destinations import thrift
from sparkpool.destinations.parquet_writer import ParquetWriter
from sparkpool.features.column import FEW_VALUES
from sparkpool.features.levels import levels_for, rounded

SCHEMA = pa.schema(
    [
        pa.field("id", pa.int64(), nullable=False),
        pa.field("features", FLOAT_LIST),
        pa.field("name", pa.string()),
        pa.field("compact", FLOAT_LIST, metadata=FEW_VALUES),
        pa.field("nested", pa.struct([("tags", pa.list_(pa.string())), ("price", pa.decimal128(9, 2))])),
        pa.field("a.b", pa.list_(pa.float32())),
        pa.field("required", FLOAT_LIST, nullable=False),
    ]
)


def random_group(random, first_id):
    """Its vectors may be too short, uneven, null or not rounded, all of which take another route."""
    rows, width = int(random.choice([1, 2, 9, 300])), int(random.choice([1, 31, 32, 33, 65, 1001]))
    matrix = random.normal(size=(rows + 1, width)).astype(np.float32)
    compact = matrix if random.random() < 0.2 else rounded(matrix, levels_for(4.0, 0.1))
    lists = matrix[1:, :40].tolist()
    lists[-1] = [lists[-1], None, lists[-1][1:], [None, *lists[-1][1:]]][random.integers(4)]
    columns = [
        np.arange(first_id, first_id + rows),
        as_list_array(matrix).slice(1),
        [f"é{n % 3}" if n % 4 else None for n in range(rows)],
        pa.chunked_array([as_list_array(compact[:1]), as_list_array(compact[2:])]),
        [{"tags": ["x"] * (n % 3), "price": Decimal("1.25")} for n in range(rows)],
        lists,
        as_list_array(np.ascontiguousarray(-matrix[1:, :34])),
    ]
    return pa.table(dict(zip(SCHEMA.names, columns, strict=True)), schema=SCHEMA)


def write(file, groups, schema=SCHEMA):
    with pa.OSFile(str(file), "wb") as stream:
        writer = ParquetWriter(stream, schema)
        for group in groups:
            writer.write(group)
        writer.close()
    return str(file)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    random, groups = np.random.default_rng(0), []
    for _ in range(40):
        groups.append(random_group(random, sum(map(len, groups))))
    file = tmp_path_factory.mktemp("pages") / "rows.parquet"
    return write(file, [*groups, SCHEMA.empty_table()]), pa.concat_tables(groups)


@pytest.mark.parametrize(
    "read",
    [
        pq.read_table,
        lambda file: pl.read_parquet(file).to_arrow(),
        lambda file: duckdb.read_parquet(file).to_arrow_table(),
    ],
    ids=["pyarrow", "Polars", "DuckDB"],
)
def test_a_reader_gets_the_rows_that_were_written(written, read):
    file, expected = written
    assert read(file).cast(SCHEMA).equals(expected)


@pytest.mark.parametrize("vectorised", [True, False])
def test_spark_gets_the_rows_that_were_written(written, spark, vectorised):
    (file, expected), setting = written, "spark.sql.parquet.enableVectorizedReader"
    spark.conf.set(setting, vectorised)
    try:
        found = spark.read.parquet(file).toArrow()
    finally:
        spark.conf.unset(setting)
    assert found.cast(SCHEMA).sort_by("id").equals(expected)


def test_the_footer_keeps_the_schema_and_the_statistics_of_flat_columns(written):
    file, expected = written
    assert pq.read_schema(file).field("compact").metadata == FEW_VALUES
    metadata = pq.read_metadata(file)
    assert (metadata.num_rows, metadata.num_row_groups) == (len(expected), 40)
    assert metadata.row_group(39).column(0).statistics.max == len(expected) - 1


def test_compact_features_take_a_byte_each(tmp_path):
    matrix = rounded(np.random.default_rng(0).normal(size=(2000, 300)).astype("f4"), levels_for(4.0, 0.1))
    table = pa.table([as_list_array(matrix)], schema=pa.schema([SCHEMA.field("compact")]))
    write(file := tmp_path / "compact.parquet", [table], table.schema)
    assert file.stat().st_size < 1.03 * matrix.size


def test_a_file_with_no_rows_has_its_columns(tmp_path):
    assert pq.read_table(write(tmp_path / "empty.parquet", [])).equals(SCHEMA.empty_table())


def test_a_footer_of_pyarrow_is_encoded_again_byte_for_byte(written, tmp_path):
    pq.write_table(written[1], file := tmp_path / "plain.parquet", row_group_size=100, write_page_index=True)
    content = file.read_bytes()
    footer = content[-8 - int.from_bytes(content[-8:-4], "little") : -8]
    assert thrift.encode(thrift.decode(BytesIO(footer))) == footer


def test_vectors_of_another_type_than_the_file_has_are_refused():
    writer = ParquetWriter(pa.BufferOutputStream(), pa.schema([("features", FLOAT_LIST)]))
    with pytest.raises(ValueError, match="double"):
        writer.write(pa.table({"features": as_list_array(np.ones((2, 40)))}))
