import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkpool.commands.common.kafka_stream import _client_properties
from sparkpool.sources.messages import MessageFormat

POSTS = MessageFormat(("post.body", "id", "tags"), is_json=True, required=("id",), texts=("post.body",))


def rows_of(format, values):
    columns, reasons = format.decode(values)
    return list(zip(*(column.to_pylist() for column in columns), strict=True)), reasons


def test_fields_are_found_in_any_case_and_depth_and_become_strings():
    first = b'\xef\xbb\xbf{"Post": {"Body": "caf\\u00e9"}, "ID": 9007199254740993, "tags": ["a"]}'
    rows, reasons = rows_of(POSTS, [first, b'{"post.body": null, "id": "x"}'])
    assert (rows, reasons) == ([("café", "9007199254740993", '["a"]'), (None, "x", None)], {})


@pytest.mark.parametrize(
    ("value", "phrase"),
    [
        (b'{"id": 1}', "no field 'post.body'"),
        (b'{"post": {"body": "a"}}', "no field 'id'"),
        (b'{"post": {"body": {}}, "id": 1}', "not a text"),
        (b'{"post": {"body": "\\ud83d"}, "id": 1}', "UTF-8"),
        (b"[" * 100_000, "not valid JSON"),
        (b'"a"', "not a JSON object"),
    ],
    ids=range(6),
)
def test_a_bad_message_gets_its_reason(value, phrase):
    rows, reasons = rows_of(POSTS, [value])
    assert not rows and phrase in reasons[0]


@given(st.lists(st.binary() | st.text().map(lambda text: json.dumps({"post.body": text, "id": 1}).encode())))
def test_any_bytes_give_a_row_or_a_reason(values):
    for format in POSTS, MessageFormat(("text",)):
        rows, reasons = rows_of(format, values)
        assert len(rows) + len(reasons) == len(values)


def test_client_properties_are_read_as_java_reads_them(save):
    lines = [
        "# A comment does not go on \\",
        "sasl.mechanism = PLAIN",
        "",
        r'sasl.jaas.config=Login required password\="a\\b\:c\#\u00e9#!";',
        "ssl.enabled.protocols=TLSv1.2,\\",
        "    TLSv1.3",
        r"ssl.keystore.key=one\ntwo\\",
        "  ! Another comment",
        "group.id=ignored",
    ]
    assert _client_properties(str(save("client.properties", "\r\n".join(lines)))) == {
        "sasl.mechanism": "PLAIN",
        "sasl.jaas.config": 'Login required password="a\\b:c#é#!";',
        "ssl.enabled.protocols": "TLSv1.2,TLSv1.3",
        "ssl.keystore.key": "one\ntwo\\",
    }
