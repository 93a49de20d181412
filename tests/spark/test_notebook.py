import pytest

from sparkpool import SparkpoolError
from sparkpool.spark import write_features
from tests.cluster.jobs import check_notebook, notebook_job
from tests.cluster.one_session import through_the_notebook
from tests.feeds import check_folder, text_of


@pytest.mark.slow
def test_the_example_goes_from_a_dataframe_to_a_table(spark, tmp_path):
    check_notebook(tmp_path, through_the_notebook(spark, *notebook_job(tmp_path)))


def test_write_features_replaces_only_the_partitions_it_is_told_to(spark, toy, tmp_path):
    def write(days, **options):
        frame = spark.createDataFrame(
            [(id, text_of(id), day) for id, day in days.items()], ["id", "text", "day"]
        )
        return write_features(
            frame.coalesce(1), toy.model, tmp_path / "out", id="id", partition_by="day", **options
        )

    assert write({1: "mon", 2: "tue"})["partitions"]["added"] == ["mon", "tue"]
    with pytest.raises(SparkpoolError, match="already holds day = 'tue'"):
        write({3: "tue"})
    assert write({3: "tue"}, overwrite=True)["rows"] == 1
    check_folder(toy, tmp_path / "out", [1, 3])
