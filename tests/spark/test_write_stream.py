import json
import shutil

import pandas as pd
import pytest

from sparkpool.errors import GateError, SparkpoolError
from sparkpool.spark import write_stream
from tests.feeds import check_folder, contents, drop


@pytest.fixture
def start(spark, toy, tmp_path):
    def run(schema="id int, text string", change=lambda frame: frame, **options):
        frame = spark.readStream.csv(str(tmp_path / "in"), schema, header=True)
        return write_stream(
            change(frame), toy.model, tmp_path / "out", **{"id": "id", "once": True, **options}
        )

    return run


@pytest.mark.parametrize("writer", ["arrow", pytest.param("spark", marks=pytest.mark.slow)])
def test_a_replayed_batch_is_written_once(start, cli, toy, tmp_path, writer):
    out = tmp_path / "out"
    drop(tmp_path / "in/a.csv", [1, 2])
    start(writer=writer).awaitTermination()
    for commit in (out / "_checkpoint/spark/commits").iterdir():  # as if killed just after publishing
        commit.unlink()
    drop(tmp_path / "in/b.csv", [3])
    start(writer=writer).awaitTermination()
    check_folder(toy, out, [1, 2, 3])

    assert cli("compact", out).summary["files_after"] == 1
    drop(tmp_path / "in/c.csv", [4])
    start(writer=writer).awaitTermination()
    check_folder(toy, out, [1, 2, 3, 4])
    assert json.loads((out / "_manifest.json").read_text())["counts"]["rows"] == 4


@pytest.mark.slow
def test_a_query_with_state_survives_a_replay(start, toy, tmp_path):
    drop(tmp_path / "in/a.csv", [1, 2, 2])
    start(change=lambda frame: frame.dropDuplicates(["id"])).awaitTermination()
    for commit in (tmp_path / "out/_checkpoint/spark/commits").iterdir():
        commit.unlink()
    drop(tmp_path / "in/b.csv", [1, 3])
    start(change=lambda frame: frame.dropDuplicates(["id"])).awaitTermination()
    check_folder(toy, tmp_path / "out", [1, 2, 3])


def test_a_second_query_other_columns_and_a_lost_checkpoint_are_refused(start, spark, toy, tmp_path):
    out = tmp_path / "out"
    drop(tmp_path / "in/a.csv", [1])
    with pytest.raises(GateError, match="1 row, fewer"):
        start(min_rows=2).awaitTermination()
    assert pd.read_parquet(out).empty
    offsets = out / "_checkpoint/spark/offsets"
    (offsets / "0").rename(offsets / ".0.draft.tmp")  # as if the disk had filled while Spark wrote it

    query = start(once=False, every=0.2)
    query.processAllAvailable()
    with pytest.raises(SparkpoolError, match="Another job"):
        start()
    (out / "_checkpoint/owner").unlink()  # as the next job does, when this query's client has died
    drop(tmp_path / "in/b.csv", [2])
    with pytest.raises(SparkpoolError, match="taken over"):
        query.awaitTermination()
    before = contents(out)

    with pytest.raises(SparkpoolError, match=r"pinned.*'id' \(int32\).*'id' \(string\)"):
        start("id string, text string")
    with pytest.raises(SparkpoolError, match="readStream"):
        write_stream(spark.range(1), toy.model, out)
    assert contents(out) == before
    shutil.rmtree(out / "_checkpoint")
    with pytest.raises(SparkpoolError, match=r"checkpoint.*new folder"):
        start()
    check_folder(toy, out, [1])
