"""`--output-table`, and the tables by path that only Spark reads rightly."""

import numpy as np
import polars as pl
import pytest

from sparkpool import read_features
from sparkpool.errors import SparkpoolError
from sparkpool.spark import write_features, write_stream
from sparkpool.spark.catalog_output import CatalogDestination
from tests.cluster.tables.catalog import posts_of
from tests.tables.lake import check_mirrors

pytestmark = pytest.mark.cluster
LONG = pytest.mark.long
FORMATS = pytest.mark.parametrize("table_format", ["delta", "iceberg"])


def follow(cli, toy, source, output, *flags):
    tables = "--table", source.name, "--output-table", output.name
    return cli("encode", "--model", toy.model, *tables, "--id", "post_id", "--changed-only", *flags)


def test_a_named_delta_table_follows_and_its_features_are_used(spark, in_catalog, cli, toy, tmp_path):
    source, output, posts = (
        in_catalog("delta", "posts"),
        in_catalog("delta", "features"),
        posts_of(toy, range(40)),
    )
    source.name, output.name = (f"default.{table.short_name}" for table in (source, output))
    source.replace(posts)
    assert follow(cli, toy, source, output).summary["rows"] == 40
    source.delete("0, 1")
    assert follow(cli, toy, source, output).summary["removed_rows"] == 2
    assert follow(cli, toy, source, output).summary["status"] == "up to date"
    check_mirrors(output.rows(), posts[2:], toy)
    train = "train", "--label", "topic", "--predictor", tmp_path / "predictor", "--c", 1
    assert cli(*train, "--features", f"table:{output.name}").summary["rows"] == 38


@LONG
@FORMATS
def test_what_would_do_harm_is_refused(in_catalog, cli, toy, table_format):
    source, output = in_catalog(table_format, "posts"), in_catalog(table_format, "features")
    source.replace(posts := posts_of(toy, range(10)))
    assert follow(cli, toy, source, source, "--overwrite").refused("did not create")
    follow(cli, toy, source, output)
    assert follow(cli, toy, source, output, "--bits", 8).refused("bits")
    assert follow(cli, toy, source, output, "--where", "post_id > 0").refused("another --where")
    source.insert(posts[3:4])
    assert follow(cli, toy, source, output).refused("Several rows have the 'post_id' 3")
    source.sql(f"update {source.name} set post_id = null where post_id = 3")
    assert follow(cli, toy, source, output).refused("is null")
    source.replace(posts[:4])
    assert "lose 6 of its 10 rows" in follow(cli, toy, source, output).err
    check_mirrors(output.rows(), posts, toy)
    assert follow(cli, toy, source, output, "--allow-shrink").summary["table_rows"] == 4
    output.delete("1")  # by another writer, with the source unchanged
    assert follow(cli, toy, source, output).summary["rows"] == 1

    matrix, columns = read_features(f"table:{output.name}")
    expected = toy.means([post["text"] for post in posts[:4]])
    np.testing.assert_allclose(matrix[columns.post_id.argsort()], expected, atol=1e-6)
    found = cli("inspect", f"table:{output.name}").summary
    assert (found["counts"]["rows"], found["table"]["format"]) == (4, table_format)
    assert cli("delete", f"table:{output.name}", "--where", "true").refused("Delete them there")


@LONG
@FORMATS
def test_files_and_dataframes_replace_a_table_only_when_asked(
    spark, in_catalog, cli, toy, save, table_format
):
    output, posts = in_catalog(table_format, "features"), posts_of(toy, range(5))
    encode = "encode", "--model", toy.model, "--input", save("a.csv", "post_id,text\n1,w1\n")
    assert (
        cli(*encode, "--output-table", output.name, "--min-rows", 2).code == 3 and not output.folder.exists()
    )
    statuses = [cli(*encode, "--output-table", output.name).summary["status"] for _ in range(2)]
    assert statuses == ["written", "up to date"]
    with pytest.raises(SparkpoolError, match="--overwrite"):
        write_features(spark.createDataFrame(posts), toy.model, output_table=output.name)
    write_features(spark.createDataFrame(posts), toy.model, output_table=output.name, overwrite=True)
    check_mirrors(output.rows(), posts, toy)


@LONG
def test_a_delta_table_that_spark_created_with_its_rows_is_whole_at_version_0(in_catalog, cli, toy, save):
    output = in_catalog("delta", "features")
    encode = "encode", "--model", toy.model, "--input", save("a.csv", "post_id,text\n1,w1\n")
    assert cli(*encode, "--output-table", output.name).summary["version"] == 0
    for name in (f"table:{output.name}", output.folder):
        np.testing.assert_allclose(read_features(name)[0], toy.means(["w1"]), atol=1e-6)
    by_path = cli(*encode, "--output", output.folder, "--output-format", "delta", "--overwrite")
    assert by_path.summary["table_rows"] == len(output.rows()) == 1


@LONG
@FORMATS
def test_rows_that_are_brought_back_never_pass_for_those_of_later_settings(
    in_catalog, cli, toy, table_format
):
    source, output = in_catalog(table_format, "posts"), in_catalog(table_format, "features")
    source.replace(posts := posts_of(toy, range(4)))
    exact = follow(cli, toy, source, output).summary["version"]
    follow(cli, toy, source, output, "--bits", 8, "--overwrite")
    source.delete("0")
    assert follow(cli, toy, source, output, "--bits", 8).summary["removed_rows"] == 1
    output.restore(exact)
    assert follow(cli, toy, source, output, "--bits", 8).refused("--overwrite")
    if table_format == "iceberg":
        with pytest.raises(SparkpoolError, match="was set back"):
            read_features(f"table:{output.name}")
    assert follow(cli, toy, source, output, *["--overwrite"] * (table_format == "iceberg")).code == 0
    check_mirrors(output.rows(), posts[1:], toy)


@LONG
@FORMATS
def test_a_commit_of_another_writer_during_a_run_is_not_overlooked(
    in_catalog, cli, toy, monkeypatch, table_format
):
    source, output = in_catalog(table_format, "posts"), in_catalog(table_format, "features")
    posts, commit = posts_of(toy, range(6)), CatalogDestination.commit

    def follow_despite(rival):
        def after_the_rival(*arguments):
            monkeypatch.setattr(CatalogDestination, "commit", commit)
            rival()
            return commit(*arguments)

        monkeypatch.setattr(CatalogDestination, "commit", after_the_rival)
        return follow(cli, toy, source, output)

    source.replace(posts[:4])
    follow(cli, toy, source, output)
    source.insert(posts[4:5])
    assert follow_despite(lambda: output.delete("1")).code == 0
    assert follow(cli, toy, source, output).summary["rows"] == 1
    check_mirrors(output.rows(), posts[:5], toy)

    source.insert(posts[5:])
    rows = source.spark.table(source.name)
    other = {"output_table": output.name, "bits": 8, "overwrite": True}
    failed = follow_despite(lambda: write_features(rows.limit(2), toy.model, **other))
    assert failed.code == 1 and "Another writer" in failed.err and len(output.rows()) == 2


@LONG
def test_a_folder_with_other_files_does_not_become_a_table(cli, toy, save, spark):
    encode = "encode", "--model", toy.model, "--input", save("a.csv", "text\nw1\n"), "--overwrite"
    folder = save("notes/precious.txt", "x").parent
    assert cli(*encode, "--output-table", f"delta.`{folder}`").refused()
    assert [file.name for file in folder.rglob("*") if file.is_file()] == ["precious.txt"]


@LONG
def test_a_table_by_path_and_one_in_a_catalog_follow_each_other(in_catalog, cli, toy, tmp_path):
    delta, iceberg = in_catalog("delta", "posts"), in_catalog("iceberg", "posts")
    output, by_path = in_catalog("iceberg", "features"), tmp_path / "features"
    encode, posts = (
        ("encode", "--model", toy.model, "--id", "post_id", "--changed-only"),
        posts_of(toy, range(9)),
    )
    for source, flags in (
        (delta, ("--input", delta.folder, "--output-table", output.name)),
        (iceberg, ("--table", iceberg.name, "--output", by_path, "--output-format", "delta")),
    ):
        source.replace(posts[:6])
        assert cli(*encode, *flags).summary["rows"] == 6
        source.replace(posts[1:])
        assert cli(*encode, *flags).summary["rows"] == 3
    check_mirrors(output.rows(), posts[1:], toy)
    check_mirrors(pl.read_delta(str(by_path)).to_dicts(), posts[1:], toy)


@pytest.mark.parametrize(
    ("feature", "reason"),
    [
        ("'delta.enableDeletionVectors' = 'true'", "deletion vectors"),
        pytest.param("'delta.columnMapping.mode' = 'name'", "column mapping", marks=LONG),
    ],
    ids=["vectors", "mapping"],
)
def test_a_table_that_only_spark_reads_rightly_goes_to_spark(in_catalog, cli, toy, tmp_path, feature, reason):
    source, posts = in_catalog("delta", "posts"), posts_of(toy, range(10))
    source.replace(posts)
    source.sql(f"alter table {source.name} set tblproperties ({feature})")
    source.delete("3, 4")
    encode = "encode", "--model", toy.model, "--input", source.folder, "--id", "post_id", "--changed-only"
    encode += "--output", tmp_path / "features", "--output-format", "delta"
    assert cli(*encode).refused(reason, "spark-submit")
    assert cli(*encode, "--master", "local[2]").summary["rows"] == 8
    check_mirrors(pl.read_delta(str(tmp_path / "features")).to_dicts(), posts[:3] + posts[5:], toy)


@pytest.mark.parametrize("table_format", [pytest.param("delta", marks=LONG), "iceberg"])
def test_a_stream_gives_each_row_once_though_a_batch_is_replayed(
    spark, in_catalog, toy, tmp_path, table_format
):
    output, posts = in_catalog(table_format, "features"), posts_of(toy, range(6))
    (inbox := tmp_path / "inbox").mkdir()

    def stream(checkpoint="checkpoint", **options):
        arriving = spark.readStream.schema("post_id long, text string, topic string").parquet(str(inbox))
        place = {"output_table": output.name, "checkpoint": tmp_path / checkpoint}
        write_stream(arriving, toy.model, **place, once=True, **options).awaitTermination()

    pl.DataFrame(posts[:4]).write_parquet(inbox / "a.parquet")
    stream()
    for file in (
        tmp_path / "checkpoint/commits"
    ).iterdir():  # as if it had died just after the table's commit
        file.unlink()
    pl.DataFrame(posts[4:]).write_parquet(inbox / "b.parquet")
    stream()
    check_mirrors(output.rows(), posts, toy)
    with pytest.raises(SparkpoolError, match="does not match"):
        stream("another")
    with pytest.raises(SparkpoolError, match="other bits"):
        stream(bits=8)


@LONG
def test_a_delta_table_on_hdfs_is_followed_into_another(spark, hdfs, cli, toy, tmp_path):
    path, posts = hdfs.new_folder(), posts_of(toy, range(20))
    source, output = (f"hdfs://{hdfs.address}{path}/{name}" for name in ("posts", "features"))
    spark.createDataFrame(posts).write.format("delta").save(source)
    encode = "encode", "--model", toy.model, "--input", source, "--id", "post_id", "--changed-only"
    encode += "--output-table", f"delta.`{output}`"
    assert cli(*encode).summary["rows"] == 20
    spark.sql(f"delete from delta.`{source}` where post_id < 2")
    assert cli(*encode).summary["removed_rows"] == 2
    copy = hdfs.download(f"{path}/features", tmp_path / "features")
    check_mirrors(pl.read_delta(str(copy)).to_dicts(), posts[2:], toy)
