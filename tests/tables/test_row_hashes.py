import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkpool.pipeline.row_hashes import RowHashing


def hashes(*columns):
    return RowHashing()(columns).columns[0].to_pylist()


def maybe(values):
    return st.none() | values


TEXTS = maybe(st.text("ab", max_size=2))
KINDS = {
    pa.string(): TEXTS,
    pa.bool_(): maybe(st.booleans()),
    pa.timestamp("us"): maybe(st.integers(0, 2)),
    pa.list_(pa.string()): maybe(st.lists(TEXTS, max_size=2)),
    pa.map_(pa.string(), pa.string()): maybe(st.lists(st.tuples(st.just("k"), TEXTS), max_size=1)),
    pa.struct({"a": pa.string(), "b": pa.string()}): maybe(st.fixed_dictionaries({"a": TEXTS, "b": TEXTS})),
}


@pytest.mark.parametrize("kind", KINDS, ids=str)
@given(data=st.data())
def test_rows_have_the_same_hash_just_if_they_are_the_same(kind, data):
    rows = data.draw(st.lists(st.tuples(KINDS[kind], KINDS[kind]), min_size=1, max_size=8))
    columns = [pa.array(values, kind) for values in zip(*rows, strict=True)]
    found = hashes(*columns)
    assert [[a == b for a in found] for b in found] == [[a == b for a in rows] for b in rows]
    assert hashes(*(column[1:] for column in columns)) == found[1:]


def test_the_hash_does_not_depend_on_the_width_of_a_type():
    narrow = hashes(pa.array([7], pa.int8()), pa.array(["é"]))
    assert narrow == hashes(pa.array([7]), pa.array(["é"], pa.large_string()))
