import pytest

from sparkpool import read_features

pytestmark = pytest.mark.slow


def test_a_view_that_is_defined_anew_is_not_up_to_date(cli, spark, toy, tmp_path):
    spark.sql("create table notes using parquet as select id, 'w1' as text from range(4)")
    spark.sql("create view some_notes as select * from notes where id < 3")
    encode = "encode", "--model", toy.model, "--table", "some_notes", "--output", tmp_path / "out"
    assert cli(*encode).summary["rows"] == 3
    spark.sql("alter view some_notes as select * from notes where id < 1")
    assert cli(*encode).refused("--overwrite")
    assert cli(*encode, "--overwrite").code == 0 and list(read_features(tmp_path / "out")[1].id) == [0]


def test_a_table_that_reads_the_same_files_in_another_way_is_not_up_to_date(cli, spark, toy, save, tmp_path):
    create = f"create table lines (text string) using csv location '{save('in/a.csv', 'w1').parent}'"
    encode = "encode", "--model", toy.model, "--table", "lines", "--output", tmp_path / "out"
    spark.sql(create)
    assert [cli(*encode).summary["status"] for _ in range(2)] == ["written", "up to date"]
    spark.sql("drop table lines")
    spark.sql(f"{create} options (header true)")
    assert cli(*encode).refused("--overwrite")


@pytest.mark.parametrize("table_format", ["delta", "iceberg"])
def test_a_missing_jar_is_reported_before_anything_is_encoded(cli, spark, toy, save, table_format):
    output = "--output-table", "features", "--output-format", table_format
    done = cli("encode", "--model", toy.model, "--input", save("a.csv", "text\nw1\n"), *output)
    assert done.refused(table_format, "--packages") and "Encoding" not in done.err
