import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkpool.errors import SparkpoolError


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


ROWS = [{"id": 1, "text": "a ] } , \\"}, {"text": 'é "b"', "day": "2024-01-31"}]


@pytest.mark.parametrize(
    "content",
    [
        lines(*ROWS),
        "\ufeff\r\n" + lines(*ROWS).replace("\n", " \r\n\r\n"),
        json.dumps(ROWS),
        "\ufeff " + json.dumps(ROWS, indent=2) + "\n",
        "\n".join(json.dumps(row, indent=2) for row in ROWS),
        "\n".join(json.dumps(row, separators=(",\n ", ": ")) for row in ROWS),
    ],
)
def test_lines_arrays_and_indented_objects_agree(read, save, content):
    assert read(save("a.json", content)).rows == [
        (1, "a ] } , \\", None, "a.json", 1),
        (None, 'é "b"', "2024-01-31", "a.json", 2),
    ]


def test_a_dotted_name_reaches_a_nested_field(read, save, tmp_path):
    save("a.jsonl", lines({"post": {"Body": "one", "n": 1}}, {"post": None}, {"post": {}}))
    save("b.jsonl", lines({"post": {"extra": True, "Body": "two"}}))
    result = read(tmp_path, ["post.body"])
    assert (result.corpus.reader.schema.names, result.corpus.own_columns) == (
        ["post", "post.body"],
        ["post"],
    )
    assert result["post.body"] == ["one", None, None, "two"]
    assert read(tmp_path, ["post.body"], schema=result.corpus.reader.schema).rows == result.rows
    assert read(tmp_path, ["post.body"], select=["post.body"]).values == [
        ("one",),
        (None,),
        (None,),
        ("two",),
    ]
    with pytest.raises(SparkpoolError, match=r"no column 'post\.text'.*'post\.Body'"):
        read(tmp_path, ["post.text"])


def test_a_dotted_name_may_be_flat_in_some_files(read, save, tmp_path):
    save("a.csv", "post.body\none\n")
    save("b.jsonl", lines({"post": {"body": "two"}}))
    assert read(tmp_path, ["post.body"])["post.body"] == ["one", "two"]


def test_one_row_of_another_shape_does_not_hide_a_nested_field(read, save):
    path = save("a.jsonl", lines({"post": {"body": "one"}}, {"post": "deleted"}, {"post": {"body": "two"}}))
    result = read(path, ["post.body"], bad_rows="quarantine")
    assert (result["post.body"], [bad.row for bad in result.bad]) == (["one", "two"], [2])


def test_a_flat_dotted_key_may_stand_beside_its_prefix(read, save):
    assert read(save("a.jsonl", lines({"post": 1, "post.body": "a"})), ["post.body"]).values == [(1, "a")]


def test_a_key_first_seen_late_is_kept(read, save, shrink):
    shrink(64, 256)
    result = read(save("a.jsonl", lines(*[{"text": "a"}] * 200, {"text": "b", "late": [1]})), parallelism=2)
    assert (result["late"], result.passes) == ([None] * 200 + [[1]], 1)


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([1, 2.5], pa.float64(), [1.0, 2.5]),
        ([1, "a", True, {"b": []}], pa.string(), ["1", "a", "true", '{"b": []}']),
        ([2**64 + 1, 3], pa.string(), ["18446744073709551617", "3"]),
        ([2**62 + 1, None], pa.int64(), [2**62 + 1, None]),
        (["a", float("nan"), "NaN"], pa.string(), ["a", None, "NaN"]),
        ([None, None], pa.string(), [None, None]),
        ([{}, {}], pa.string(), ["{}", "{}"]),
        ([[], [None, "a"]], pa.list_(pa.string()), [[], [None, "a"]]),
        ([["2024-01-31 10:00:00"]], pa.list_(pa.string()), [["2024-01-31 10:00:00"]]),
    ],
)
def test_a_columns_type_holds_all_its_values(read, save, values, kind, expected):
    result = read(save("a.jsonl", lines(*({"text": "a", "x": value} for value in values))))
    assert (result.corpus.reader.schema.field("x").type, result["x"]) == (kind, expected)


BROKEN = [
    b'{"text": "cut',
    b'{"text": "a"} {"text": "b"}',
    b"{'text': 'a'}",
    b'{"text": "a",}',
    b"null",
    b'["a"]',
    b'{"text": "\\ud83d"}',
    b'{"text": "\\ude00"}',
    b'{"text": "caf\xe9"}',
    b'{"text": ' + b"[" * 100_000 + b"]" * 100_000 + b"}",
]


@pytest.mark.parametrize("line", BROKEN, ids=range(len(BROKEN)))
def test_a_bad_line_fails_or_is_set_aside_alone(read, save, line):
    path = save("a.jsonl", b'{"text": "a"}\n' + line + b'\n{"text": "c"}\n')
    with pytest.raises(SparkpoolError, match=r"row 2 of a\.jsonl.*--bad-rows quarantine"):
        read(path)
    result = read(path, bad_rows="quarantine")
    assert (result["text"], result.numbers, [bad.row for bad in result.bad]) == (["a", "c"], [1, 3], [2])
    assert len(result.bad[0].content) <= 2000


@pytest.mark.parametrize("missing", [1, 2, 5, 14, 15])
def test_a_cut_off_array_is_refused(read, save, missing):
    with pytest.raises(SparkpoolError, match="cut off"):
        read(save("a.json", json.dumps([{"text": "a"}, {"text": "b"}])[:-missing]))


def test_keys_that_are_data_are_refused(read, save):
    with pytest.raises(SparkpoolError, match="different keys"):
        read(save("a.jsonl", json.dumps({"text": {str(row): "a" for row in range(10_000)}})))


texts = st.text('ab "\\{}[],:\n\u2028é😀', max_size=45)
rows = st.fixed_dictionaries(
    {"text": texts},
    optional={
        "n": st.none() | st.integers(-(2**63), 2**63 - 1),
        "tags": st.lists(st.none() | texts, max_size=3),
        "post": st.fixed_dictionaries({"body": texts}),
    },
)


@settings(max_examples=60)
@given(
    st.lists(rows, max_size=12),
    st.sampled_from(["lines", "array", "indented"]),
    st.booleans(),
    st.tuples(st.integers(1, 200), st.integers(30, 400)),
    st.integers(1, 4),
)
def test_reads_what_the_json_module_writes(read, save, shrink, rows, shape, escaped, size, cores):
    shrink(*size)
    if shape == "lines":
        content = "\n".join(json.dumps(row, ensure_ascii=escaped) for row in rows)
    else:
        content = json.dumps(rows, ensure_ascii=escaped, indent=1 if shape == "indented" else None)
    result = read(save("a.json", content), parallelism=cores)
    names = result.corpus.reader.schema.names
    assert set(names) == {"text"}.union(*rows)
    assert result.rows == [(*map(row.get, names), "a.json", number) for number, row in enumerate(rows, 1)]


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["a", "2024-01-31"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=5,
)


@settings(max_examples=60)
@given(st.lists(anything, min_size=1, max_size=5))
def test_values_of_any_shape_come_out_the_same_whatever_the_splitting(read, save, shrink, values):
    path = save("a.jsonl", lines(*({"text": "a", "x": value} for value in values)))
    shrink(1 << 20, 1 << 20)
    whole = read(path)
    shrink(8, 32)
    cut = read(path, parallelism=2)
    assert cut.numbers == list(range(1, len(values) + 1))
    assert json.dumps(cut.rows, sort_keys=True) == json.dumps(whole.rows, sort_keys=True)


@pytest.mark.parametrize(
    ("name", "rows", "message"),
    [
        ("text", [{"text": "a"}, {"Text": "b"}], "both 'text' and 'Text'"),
        ("p.body", [{"p": {"body": "a"}}, {"P": {"Body": "b"}}], "both 'p.body' and 'P.Body'"),
        ("p.body", [{"p": {"body": "a"}}, {"p.body": "b"}], "one nested, one not"),
    ],
)
def test_two_spellings_of_a_named_key_in_one_file_are_refused(read, save, name, rows, message):
    with pytest.raises(SparkpoolError, match=message):
        read(save("a.jsonl", lines(*rows)), [name])


def test_a_nested_field_may_be_spelt_otherwise_in_another_file(read, save, tmp_path):
    save("a.jsonl", lines({"post": {"body": "a"}}))
    save("b.jsonl", lines({"Post": {"body": "b"}}))
    pinned = pa.schema([read(tmp_path, ["post.body"]).corpus.reader.schema.field("post")])
    save("c.jsonl", lines({"Post": {"Body": "c"}}))
    save("d.csv", "post.body\nd\n")
    for schema in None, pinned:
        assert read(tmp_path, ["post.body"], schema=schema)["post.body"] == ["a", "b", "c", "d"]


@pytest.mark.parametrize("beside", [float("nan"), 0.5])
@pytest.mark.parametrize("apart", [False, True])
def test_a_large_id_is_never_rounded(read, save, tmp_path, beside, apart):
    rows = [lines({"text": "a", "id": value}) for value in (2**53 + 1, beside)]
    for number, content in enumerate(rows if apart else ["".join(rows)]):
        save(f"{number}.jsonl", content)
    assert read(tmp_path)["id"] == ["9007199254740993", "0.5" if beside == 0.5 else None]


def test_keys_that_differ_in_each_row_are_refused_without_a_column_for_each(read, save, memory_peak):
    content = lines(*[{"text": "a"}] * 600, *({"text": "a", f"key{row}": 1} for row in range(10_000)))
    with pytest.raises(SparkpoolError, match="more than 10,000 different keys"):
        read(save("a.jsonl", content))
    assert memory_peak() < 50 << 20


def test_an_object_over_two_lines_among_json_lines_is_explained(read, save):
    with pytest.raises(SparkpoolError, match=r"row 2 .*one object a line"):
        read(save("a.jsonl", '{"text": "a"}\n{"id": 1,\n "text": "b"}\n'))
