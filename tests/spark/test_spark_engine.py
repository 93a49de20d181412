import numpy as np
import pytest

from sparkpool.spark import engine as engine_module
from sparkpool.spark.engine import SparkEngine
from sparkpool.stats.moments import SecondMoment


@pytest.mark.parametrize("driver_states", [16, 2])
def test_fold_counts_every_part_once_in_one_level_or_two_and_in_bounded_queries(
    spark, monkeypatch, driver_states
):
    monkeypatch.setattr(engine_module, "MAX_DRIVER_STATES", driver_states)
    monkeypatch.setattr(SparkEngine, "_most_tasks", lambda self: 3)
    monkeypatch.setattr(engine_module, "MAX_QUERY_BYTES", 100_000 if driver_states == 2 else 1 << 20)
    received, collect = [], SparkEngine._collect_pieces
    monkeypatch.setattr(
        SparkEngine, "_collect_pieces", lambda *a: received.append(collect(*a)) or received[-1]
    )
    rows = np.random.default_rng(0).normal(size=(70, 150))

    moment = SparkEngine(spark).fold(np.split(rows, 7), SecondMoment.of)

    assert moment.count == 70
    np.testing.assert_allclose(moment.squares, rows.T @ rows, atol=1e-9, equal_nan=False)
    assert len(received[0]) <= driver_states
    sizes = [sum(len(row.piece) for pieces in query for row in pieces) for query in received]
    assert max(sizes) <= 1.1 * engine_module.MAX_QUERY_BYTES
