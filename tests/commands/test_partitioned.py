import datetime as dt
import json

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkpool import read_features
from sparkpool.features.folder import FeatureFolder
from sparkpool.spark.conditions import choose_rows
from sparkpool.spark.engine import SparkEngine
from tests.feeds import check_folder, check_rows, contents, drop, text_of
from tests.flags import overridden

WRITERS = ["arrow", pytest.param("spark", marks=pytest.mark.slow)]


@pytest.fixture
def encode(cli, toy, tmp_path):
    def run(name, *flags):
        places = "--model", toy.model, "--input", tmp_path / name, "--output", tmp_path / "out"
        return cli("encode", *overridden((*places, "--id", "id", "--partition-by", "day"), *flags))

    return run


def save(file, days, kind=None):
    ids = list(range(len(days)))
    pq.write_table(pa.table({"id": ids, "day": pa.array(days, kind), "text": list(map(text_of, ids))}), file)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_run_adds_days_or_replaces_only_its_own(encode, cli, spark, toy, tmp_path, writer):
    out, flags = tmp_path / "out", ("--writer", writer, "--bad-rows", "quarantine")
    drop(tmp_path / "first/a.csv", [1, 2], day="2024-01-01")
    with drop(tmp_path / "first/b.csv", [3, 4], day="2024-01-02").open("a") as file:
        file.write("5,w1,2024-01-02,too many\n")
    assert encode("first", *flags).summary["partitions"]["added"] == ["2024-01-01", "2024-01-02"]
    first_day = contents(out / "day=2024-01-01")

    (tmp_path / "third.csv").write_text(f"text,day,id\n{text_of(6)},2024-01-03,6\n")
    assert encode("third.csv", *flags).summary["rows"] == 1
    assert encode("first", *flags).summary["status"] == "up to date"
    third_day, before = contents(out / "day=2024-01-03"), contents(out)

    drop(tmp_path / "again.csv", [7], day="2024-01-02")
    assert encode("again.csv", *flags).refused("'2024-01-02'", "--overwrite")
    assert contents(out) == before
    partitions = encode("again.csv", *flags, "--overwrite").summary["partitions"]

    assert partitions == {"column": "day", "added": [], "replaced": ["2024-01-02"], "kept": 2}
    assert (contents(out / "day=2024-01-01"), contents(out / "day=2024-01-03")) == (first_day, third_day)
    check_folder(toy, out, [1, 2, 6, 7])
    for frame in (
        spark.read.parquet(str(out)).toPandas(),
        duckdb.execute("select * from read_parquet(?)", [f"{out}/**/*.parquet"]).df(),
        pd.read_parquet(out),
    ):
        assert dict(zip(frame.id, (str(day)[9] for day in frame.day), strict=True)) == dict(
            zip("1267", "1132", strict=True)
        )
    counts = cli("inspect", out).summary["counts"]
    assert (counts["rows"], counts["quarantined_rows"]) == (4, 1)
    assert encode("first", *flags).refused("--overwrite")  # a part of it has been replaced since


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize(
    "days",
    [
        ["007", "7", None, "", "a/b=c %41", "..", "é ü", "__HIVE_DEFAULT_PARTITION__", "007"],
        [dt.date(2024, 1, 31), dt.date(1, 1, 1)],
        [-3, 2**60 + 1],
        [True, False],
    ],
    ids=["text", "date", "integer", "boolean"],
)
def test_values_come_back_unchanged(encode, toy, tmp_path, days, writer):
    save(tmp_path / "in.parquet", days)
    outcome = encode("in.parquet", "--writer", writer)
    assert (outcome.code, "have no day" in outcome.err) == (0, None in days)

    matrix, columns = read_features(tmp_path / "out")
    assert list(columns) == ["id", "day", "n_tokens", "n_known"]
    assert list(columns.sort_values("id").day) == days
    check_rows(toy, range(len(days)), columns.id, matrix)
    assert (
        list(read_features(tmp_path / "out", columns=["day"], filters=[("day", "==", days[1])])[1].day)
        == days[1:2]
    )
    files = FeatureFolder.open(tmp_path / "out").files
    assert sum(batch.num_rows for file in files for batch in file.batches(["day"])) == len(days)
    assert len(pd.read_parquet(tmp_path / "out", columns=["id"])) == len(days)


def test_where_sees_the_partition_column_with_its_type(encode, spark, tmp_path):
    save(tmp_path / "in.parquet", ["007", "7", "08"])
    assert encode("in.parquet").code == 0
    folder = FeatureFolder.open(tmp_path / "out")
    masks = choose_rows(SparkEngine(spark), "day = '007'", folder)
    assert [file.partition[2] for file, mask in zip(folder.files, masks, strict=True) if any(mask)] == ["007"]


def test_what_cannot_be_a_partition_or_would_mix_is_refused(encode, tmp_path):
    save(tmp_path / "floats.parquet", [0.5])
    assert encode("floats.parquet").refused("double")
    assert encode("floats.parquet", "--partition-by", "text").refused("text column")
    save(tmp_path / "many.parquet", list(range(2001)))
    assert encode("many.parquet").refused("2,000 values")
    save(tmp_path / "long.parquet", ["x" * 300])
    assert encode("long.parquet").refused("too long")

    save(tmp_path / "none.parquet", [], pa.int64())
    assert encode("none.parquet").summary["rows"] == 0
    assert list(read_features(tmp_path / "out")[1]) == ["id", "day", "n_tokens", "n_known"]
    save(tmp_path / "a.parquet", [1])
    assert encode("a.parquet").code == 0
    assert list(pd.read_parquet(tmp_path / "out").day) == [1]
    before = contents(tmp_path / "out")
    save(tmp_path / "b.parquet", ["two"])
    assert encode("b.parquet", "--overwrite").refused("'day'", "int64")
    assert encode("a.parquet", "--overwrite", "--keep", "id").refused("settings (keep)", "new folder")
    assert contents(tmp_path / "out") == before


def test_a_gate_keeps_the_old_output_and_the_summary_says_why(cli, toy, tmp_path):
    source, out, stored = drop(tmp_path / "in.csv", [1, 2, 3]), tmp_path / "out", tmp_path / "logs/run.json"
    command = "encode", "--model", toy.model, "--input", source, "--output", out, "--summary", stored
    printed = cli(*command, "--min-rows", 3).summary
    assert json.loads(stored.read_text()).items() >= {**printed, "exit_code": 0}.items()
    before = contents(out)

    source.write_text(source.read_text() + "4,w1,too many\n")
    gated = cli(*command, "--overwrite", "--bad-rows", "quarantine", "--max-bad-share", 0.2)

    assert (gated.code, gated.out) == (3, "")
    assert "1 of 4 rows are bad" in gated.err and "row 4 of in.csv" in gated.err
    summary = json.loads(stored.read_text())
    assert (summary["status"], summary["exit_code"], summary["gates"]) == ("refused", 3, ["max_bad_share"])
    assert [summary[name] for name in ("rows_in", "rows", "quarantined_rows")] == [4, 3, 1]
    assert cli(*command, "--min-known-share", 80).refused("from 0 to 1")
    assert json.loads(stored.read_text()).items() >= {"status": "failed", "exit_code": 2}.items()
    assert cli(*overridden(command, "--summary", out / "run.json")).refused("elsewhere")
    assert contents(out) == before
