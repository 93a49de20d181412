"""Pinned columns, as in a stream or a folder of partitions."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkpool.errors import SparkpoolError

BAD = object()
POST = pa.struct({"n": pa.int64()})


def pinned(kind):
    return pa.schema({"text": pa.string(), "x": kind})


def check(result, expected):
    assert result["x"] == [value for value in expected if value is not BAD]
    assert [bad.row for bad in result.bad] == [n for n, value in enumerate(expected, 1) if value is BAD]


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        (pa.int64(), [1, 1.5, 2.0, None, "3", "007", 2**63, [1]], [1, BAD, 2, None, 3, BAD, BAD, BAD]),
        (pa.string(), [7, 1.5, True, {"a": [1]}], ["7", "1.5", "true", '{"a": [1]}']),
        (pa.float64(), [1, 2**53 + 1], [1.0, BAD]),
        (pa.float32(), [0.5, 0.1], [0.5, BAD]),
        (pa.int8(), [127, 128], [127, BAD]),
        (pa.bool_(), [True, 2, "no"], [True, BAD, BAD]),
        (pa.date32(), ["2024-01-31", "soon", 5], [date(2024, 1, 31), BAD, BAD]),
        (pa.list_(pa.int64()), [[1, 2.0], [1.5], 1], [[1, 2], BAD, BAD]),
        (POST, [{"n": 1}, {}, {"n": "a"}, "gone"], [{"n": 1}, {"n": None}, BAD, BAD]),
    ],
)
def test_only_json_rows_that_cannot_fit_are_set_aside(read, save, kind, values, expected):
    path = save("a.jsonl", "\n".join(json.dumps({"text": "a", "x": value}) for value in values))
    check(read(path, schema=pinned(kind), bad_rows="quarantine"), expected)
    assert len(read(path, schema=pinned(kind), select=["text"]).rows) == len(values)
    if BAD in expected:
        with pytest.raises(SparkpoolError, match=rf"row {expected.index(BAD) + 1} of a\.jsonl.*column 'x'"):
            read(path, schema=pinned(kind))


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        (pa.int32(), [1, 2**40], [1, BAD]),
        (pa.int64(), [1.0, 1.5, float("nan")], [1, BAD, None]),
        (pa.float64(), [1, 2**53 + 1], [1.0, BAD]),
        (pa.string(), [date(2024, 1, 31)], ["2024-01-31"]),
        (pa.string(), [b"a", b"\xff"], ["a", BAD]),
        (pa.decimal128(3, 1), [Decimal("1.50"), Decimal("1.55")], [Decimal("1.5"), BAD]),
        (pa.date32(), [datetime(2024, 1, 31), datetime(2024, 1, 31, 9)], [date(2024, 1, 31), BAD]),
        (
            pa.timestamp("ns"),
            [datetime(2024, 1, 31, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)],
            [datetime(2024, 1, 31), BAD],
        ),
        (POST, [{"n": 1.0}, {"n": 0.5}], [{"n": 1}, BAD]),
    ],
)
def test_only_parquet_rows_that_cannot_fit_are_set_aside(read, tmp_path, kind, values, expected):
    pq.write_table(pa.table({"text": ["a"] * len(values), "x": values}), tmp_path / "a.parquet")
    check(read(tmp_path, schema=pinned(kind), bad_rows="quarantine"), expected)


def test_csv_fields_fit_typed_columns(read, save):
    path = save("a.csv", "text,x\na,1\nb,\nc,1.5\nd,x\n")
    check(read(path, schema=pinned(pa.int64()), bad_rows="quarantine"), [1, None, BAD, BAD])


def test_new_columns_and_fields_are_left_out_with_a_warning(read, save, caplog):
    path = save("a.jsonl", '{"Text": "a", "x": {"n": 1, "m": 2}, "new": 2}')
    assert read(path, schema=pinned(POST)).values == [("a", {"n": 1})]
    assert "'new'" in caplog.text and "'x.m'" in caplog.text


SAMPLES = [
    *map(
        pa.array, ([1, 2**62], [0.5, float("inf")], [True], ["a", "", "[1]", '"\\ud83d"'], [b"\xff"], [None])
    ),
    *map(pa.array, ([[1], []], [["a"]], [{"n": 1}], [{"n": [0.5]}], [date.max], [Decimal("1.5")])),
    pa.array([2**62, 1], pa.timestamp("ms")),
    pa.array([1], pa.timestamp("ns", "UTC")),
    pa.array([1], pa.time64("ns")),
    pa.array([2**64 - 1], pa.uint64()),
    pa.array([b"ab"], pa.binary(2)),
    pa.array([[1.5, 2]], pa.list_(pa.float32(), 2)),
    pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int64())),
]


@settings(max_examples=120)
@given(st.sampled_from(SAMPLES), st.sampled_from([each.type for each in SAMPLES if each.type != pa.null()]))
def test_no_change_of_type_stops_the_reading(read, tmp_path, values, kind):
    pq.write_table(pa.table({"text": ["a"] * len(values), "x": values}), tmp_path / "a.parquet")
    result = read(tmp_path, schema=pinned(kind), bad_rows="quarantine")
    assert sum(map(len, result.batches[0])) + len(result.bad) == len(values)


def test_a_stream_goes_on_after_a_change_of_type(cli, toy, save, tmp_path):
    def stream(*flags):
        return cli("stream", "--model", toy.model, "--input", tmp_path / "in", "--once", *flags)

    all_kept = "--output", tmp_path / "all"
    one_kept = "--output", tmp_path / "one", "--keep", "late"
    save("in/a.jsonl", '{"text": "w1", "n": 1, "late": null}\n')
    assert [stream(*flags).summary["rows"] for flags in (all_kept, one_kept)] == [1, 1]
    save("in/b.jsonl", '{"text": "w2", "n": 1.5}\n{"text": "w3", "n": 2.0, "late": 7}\n')
    assert stream(*all_kept, "--bad-rows", "fail").refused("row 1 of b.jsonl", "'n'")
    assert [stream(*flags).summary["quarantined_rows"] for flags in (all_kept, one_kept)] == [1, 0]
    assert pq.read_table(tmp_path / "all", columns=["n", "late"]).to_pydict() == {
        "n": [1, 2],
        "late": [None, "7"],
    }
