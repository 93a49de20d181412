import numpy as np
import pytest

from sparkpool.spark import engine as engine_module
from sparkpool.spark.engine import SparkEngine
from sparkpool.stats.components import SecondMoment


@pytest.mark.parametrize("driver_states", [16, 2])
def test_fold_counts_every_part_once_in_one_level_or_two(spark, monkeypatch, driver_states):
    monkeypatch.setattr(engine_module, "MAX_DRIVER_STATES", driver_states)
    monkeypatch.setattr(SparkEngine, "_most_tasks", lambda self: 3)
    received = []
    collect = SparkEngine._collect
    monkeypatch.setattr(SparkEngine, "_collect", lambda *given: received.extend(collect(*given)) or received)
    rows = np.random.default_rng(0).normal(size=(70, 3))

    moment = SparkEngine(spark).fold(np.split(rows, 7), SecondMoment.of)

    assert moment.count == 70
    assert abs(moment.top_components(1)[0] @ np.linalg.eigh(rows.T @ rows)[1][:, -1]) == pytest.approx(1)
    assert len(received) <= driver_states
