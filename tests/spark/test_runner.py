import numpy as np
import pytest

from sparkpool.errors import SparkpoolError
from sparkpool.spark import runner as runner_module
from sparkpool.spark.runner import SparkRunner
from sparkpool.stats.components import SecondMoment


def test_map_keeps_the_order_of_its_parts(spark):
    assert SparkRunner(spark).map([3, 1, 2], lambda number: [number] * number) == [[3, 3, 3], [1], [2, 2]]
    assert SparkRunner(spark).map([], str) == []


@pytest.mark.parametrize("driver_states", [16, 2])
def test_fold_counts_every_part_once_in_one_level_or_two(spark, monkeypatch, driver_states):
    monkeypatch.setattr(runner_module, "MAX_DRIVER_STATES", driver_states)
    monkeypatch.setattr(SparkRunner, "_most_tasks", lambda self: 3)
    received = []
    collect = SparkRunner._collect
    monkeypatch.setattr(SparkRunner, "_collect", lambda *given: received.extend(collect(*given)) or received)
    rows = np.random.default_rng(0).normal(size=(70, 3))

    moment = SparkRunner(spark).fold(np.split(rows, 7), SecondMoment.of)

    assert moment.count == 70
    assert abs(moment.top_components(1)[0] @ np.linalg.eigh(rows.T @ rows)[1][:, -1]) == pytest.approx(1)
    assert len(received) <= driver_states


def test_a_mistake_found_in_a_task_arrives_without_its_stack(spark):
    def refuse(name):
        raise SparkpoolError(f"Cannot read {name}. Mend it.")

    with pytest.raises(SparkpoolError) as raised:
        SparkRunner(spark).map(["é.csv"], refuse)
    assert str(raised.value) == "Cannot read é.csv. Mend it."
