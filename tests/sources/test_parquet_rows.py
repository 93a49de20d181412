import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkpool.errors import SparkpoolError


def test_pandas_files_lose_only_an_unnamed_index(read, tmp_path):
    moments = pd.to_datetime(["2024-01-31 10:00:00.123456789"] * 3, utc=True)
    frame = pd.DataFrame({"text": pd.Categorical(["a", None, "b"]), "at": moments}, index=[7, 3, 4])
    frame.to_parquet(tmp_path / "a.parquet.gz", compression="gzip")
    result = read(tmp_path)
    assert result.corpus.reader.schema == pa.schema({"text": pa.string(), "at": pa.timestamp("ns", "UTC")})
    assert result.values == list(zip(["a", None, "b"], moments, strict=True))
    frame.rename_axis("id").to_parquet(tmp_path / "b.parquet")
    assert read(tmp_path / "b.parquet")["id"] == [7, 3, 4]


def test_polars_files_have_plain_strings(read, tmp_path):
    frame = pl.DataFrame({"text": ["a"], "words": [["b"]], "post": [{"body": "c"}], "kind": ["d"]})
    frame.cast({"kind": pl.Categorical}).write_parquet(tmp_path / "a.parquet")
    result = read(tmp_path, ["text", "post.body"])
    assert result.values == [("a", ["b"], {"body": "c"}, "d", "c")]
    assert result.corpus.reader.schema.types[:2] == [pa.string(), pa.list_(pa.string())]


def test_hub_shards_are_read_beside_their_card(read, save, tmp_path, caplog):
    save("README.md", "# A data set")
    save(".gitattributes", "*.parquet filter=lfs")
    (tmp_path / "data").mkdir()
    for shard, kind in enumerate([pa.string_view(), pa.large_string()]):
        table = pa.table({"text": pa.array([f"t{shard}"], kind)}, metadata={"huggingface": "{}"})
        pq.write_table(table, tmp_path / f"data/train-0000{shard}-of-00002.parquet")
    result = read(tmp_path)
    assert (result["text"], result.corpus.reader.schema.metadata) == (["t0", "t1"], None)
    assert "README.md" in caplog.text


def test_partition_folders_become_columns(read, tmp_path):
    table = pa.table({"text": ["a", "b", "c"], "shop": ["007", "x/y é", None]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["shop"])
    assert sorted(read(tmp_path).values) == [("a", "007"), ("b", "x/y é"), ("c", None)]
    assert {*read(tmp_path, select=["shop"]).values} == {("007",), ("x/y é",), (None,)}


def test_types_widen_across_files_or_become_text(read, tmp_path):
    first = {"text": ["a"], "n": pa.array([1], pa.int32()), "s": [{"x": 1}]}
    pq.write_table(pa.table(first), tmp_path / "a.parquet")
    pq.write_table(pa.table({"s": [{"y": "z"}], "n": [2**40], "text": [None]}), tmp_path / "b.parquet")
    assert read(tmp_path).values == [("a", 1, {"x": 1, "y": None}), (None, 2**40, {"x": None, "y": "z"})]
    pq.write_table(pa.table({"text": ["c"], "n": ["three"]}), tmp_path / "c.parquet")
    assert read(tmp_path)["n"] == ["1", str(2**40), "three"]


@pytest.mark.parametrize("group", [1000, 30_000])
def test_one_file_is_shared_evenly_whatever_its_row_groups(read, tmp_path, group):
    texts = [f"text number {number:30}" for number in range(1, 30_001)]
    pq.write_table(pa.table({"text": texts}), tmp_path / "a.parquet", row_group_size=group)
    result = read(tmp_path, parallelism=2)
    assert result.rows == [(text, "a.parquet", number) for number, text in enumerate(texts, 1)]
    assert [sum(map(len, split)) for split in result.batches] == [15_000, 15_000]
    assert result.passes == 0


def test_a_cut_off_file_is_one_bad_row(read, save, tmp_path):
    pq.write_table(pa.table({"text": ["a"]}), tmp_path / "a.parquet")
    save("b.parquet", (tmp_path / "a.parquet").read_bytes()[:-9])
    with pytest.raises(SparkpoolError, match=r"b\.parquet.*cut off"):
        read(tmp_path)
    result = read(tmp_path, bad_rows="quarantine")
    assert (result["text"], [(bad.file, bad.row) for bad in result.bad]) == (["a"], [("b.parquet", None)])


def test_a_file_without_rows_keeps_its_schema(read, tmp_path):
    schema = pa.schema({"text": pa.string(), "n": pa.int8()})
    pq.write_table(schema.empty_table(), tmp_path / "a.parquet")
    result = read(tmp_path)
    assert (result.corpus.reader.schema, result.batches) == (schema, [[]])


def test_a_named_range_index_is_a_column(read, shrink, tmp_path):
    shrink()
    frame = pd.DataFrame({"text": list("abcd")}, index=pd.RangeIndex(10, 2, -2, name="id"))
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=1)
    result = read(tmp_path, ["text", "id"], parallelism=2)
    assert result.values == [("a", 10), ("b", 8), ("c", 6), ("d", 4)]
    assert read(tmp_path, select=["id"]).values == [(10,), (8,), (6,), (4,)]
    pq.write_table(pa.Table.from_pandas(frame).slice(2), tmp_path / "a.parquet")  # the note is stale
    assert read(tmp_path).values == [("c",), ("d",)]
    frame.rename_axis(None).to_parquet(tmp_path / "a.parquet")
    assert read(tmp_path).corpus.reader.schema.names == ["text"]


def test_no_damage_to_a_footer_ends_the_process(read, save, tmp_path):
    """A histogram of the wrong length makes pyarrow abort, if it is asked for that column's metadata."""
    pq.write_table(pa.table({"text": ["a", None]}), tmp_path / "a.parquet", store_schema=False)
    content = (tmp_path / "a.parquet").read_bytes()
    optional = b"\x25\x02\x18\x04text"
    assert content.count(optional) == 1
    path = save("a.parquet", content.replace(optional, b"\x25\x00\x18\x04text"))
    assert [bad.row for bad in read(path, bad_rows="quarantine").bad] == [None]
