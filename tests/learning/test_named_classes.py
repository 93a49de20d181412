"""Reading the classes of --classes, from files as people save them and from Python."""

import pytest

from sparkpool import SparkpoolError
from sparkpool.learning.data.named_classes import NamedClasses

CLEAN = 'billing\tinvoices, refunds\n#1, .net\ncafé\tthe "menu"\n'
EXPECTED = {"billing": "invoices, refunds", "#1, .net": "", "café": 'the "menu"'}


def read(tmp_path, content, name="classes.txt"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return NamedClasses.of(tmp_path / name)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").strip(),
        "\n\n" + CLEAN.replace("\n", " \t\t\n\t\n").replace("billing\t", " billing \t\t"),
        "Our classes\n\nName\tDescription\n" + CLEAN,
        "class\n" + CLEAN,
        "name\tdescription\tremarks\n" + CLEAN,
        "```text\n# Exported today\n" + CLEAN + "```\n",
        'billing\t"invoices,\nrefunds"\n"#1, .net"\t\ncafé\t"the ""menu"""\n',
    ],
)
def test_saved_forms_give_the_same_classes(tmp_path, content):
    classes = read(tmp_path, content)
    assert classes.descriptions == EXPECTED
    assert classes.checksum == NamedClasses.of(dict(reversed(EXPECTED.items()))).checksum


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\n\tonly a description\nb\n", "line 2 of .* has a blank name"),
        ("Café\nb\n\ncafe\u0301 \tagain\n", "on line 4 of .* repeats that on line 1"),
        ("a, b, c\n", "has 1 name. Give a name on each line"),
        ("", "has 0 names"),
        ("".join(f"c{number}\n" for number in range(1001)), "from 2 to 1,000 classes"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (b"a\0\n\0b\0", "not UTF-8"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        ('a\n"b\nc\n', "quotation mark"),
        ('a\n"b\nc"\n', "holds a line break"),
        ("billing    invoices\nlogin    passwords\n", "Line 1 of .* no tab"),
        ("billing,invoices\nlogin,passwords\n", "no tab"),
        ("description\tname\nx\ta\ny\tb\n", "descriptions first"),
        ("name;description\na;b\nc;d\n", "no tab"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(SparkpoolError, match=message):
        read(tmp_path, content)


def test_a_class_is_not_taken_for_a_heading_in_silence(tmp_path, caplog):
    assert list(read(tmp_path, "ABBR\tabbreviation\nDESC\tdescription\n").descriptions) == ["ABBR", "DESC"]
    assert list(read(tmp_path, "name\naddress\nphone\n").descriptions) == ["address", "phone"]
    assert "'name'" in caplog.text and "taken for a heading" in caplog.text


def test_a_csv_file_may_have_one_column_only(tmp_path):
    assert list(read(tmp_path, '"a, b"\nc\n', "classes.csv").descriptions) == ["a, b", "c"]
    with pytest.raises(SparkpoolError, match="no tab"):
        read(tmp_path, "a,first\nb,second\n", "classes.csv")


def test_python_values_and_missing_files(tmp_path):
    assert NamedClasses.of({"card_lost": "stolen", "pin": None}).as_text("card_lost") == "card lost: stolen"
    assert NamedClasses.of({"card": "stolen", "pin": float("nan")}).as_text("pin") == "pin"
    for given, message in (
        (["a", " "], "item 2 of classes has a blank name"),
        (["a", "A"], "repeats"),
        (["a", None], "all strings or all integers"),
        (tmp_path / "none.txt", "There is no file"),
    ):
        with pytest.raises(SparkpoolError, match=message):
            NamedClasses.of(given)
