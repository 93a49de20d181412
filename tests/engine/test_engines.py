"""What every engine must do. The tasks are the library's own, so that any worker can import them."""

import operator
from functools import partial

import numpy as np
import pytest

from sparkpool.engine.embedded import PROCESS_BYTES, EmbeddedEngine
from sparkpool.engine.interface import InlineEngine
from sparkpool.errors import SparkpoolError
from sparkpool.model.method import Method
from sparkpool.stats.moments import SecondMoment


@pytest.fixture(scope="module", params=["inline", "threads", "processes", "spark"])
def engine(request):
    """With `size` bound, which decides between threads and processes."""
    if request.param == "spark":
        from sparkpool.spark.engine import SparkEngine

        made = SparkEngine(request.getfixturevalue("spark"))
    else:
        made = InlineEngine() if request.param == "inline" else EmbeddedEngine(2)
        request.addfinalizer(getattr(made, "close", list))
    size = PROCESS_BYTES * (request.param == "processes")
    made.map, made.fold = partial(made.map, size=size), partial(made.fold, size=size)
    return made


def test_map_keeps_the_order_of_its_items(engine):
    assert engine.map([3, 1, 100_000], partial(operator.mul, "a")) == ["aaa", "a", "a" * 100_000]
    assert engine.map([], str) == []


@pytest.mark.parametrize("items", [1, 7])
def test_fold_counts_every_item_once(engine, items):
    rows = np.random.default_rng(0).normal(size=(70, 3))
    moment = engine.fold(np.split(rows, items), SecondMoment.of)
    assert moment.count == 70
    np.testing.assert_allclose(moment.squares, sum(np.outer(row, row) for row in rows), equal_nan=False)


def test_tasks_read_a_shared_file(engine, tmp_path):
    (tmp_path / "file").write_text("abc")
    paths = engine.map([engine.share(tmp_path / "file")] * 2, operator.methodcaller("path"))
    assert engine.map(paths, operator.methodcaller("read_text")) == ["abc", "abc"]


def test_a_mistake_in_a_task_arrives_as_it_was_raised_and_the_engine_goes_on(engine):
    with pytest.raises(SparkpoolError, match=r"^The method has an unknown part 'é'\. .* left out\.$"):
        engine.map(["sif", "é", "mean"], Method.parse)
    assert engine.map([-1], abs) == [1]
