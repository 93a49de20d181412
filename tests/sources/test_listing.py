import os
from dataclasses import replace

import pytest

from sparkpool.errors import SparkpoolError
from sparkpool.sources.files import is_temporary, list_files
from sparkpool.sources.files.listing import InputFolder
from sparkpool.store.location import Location


def names(path):
    return [file.name for file in list_files(str(path))]


@pytest.fixture
def folder(save, tmp_path):
    for name in [
        "b.csv",
        "a [1].csv",
        "x/c.csv",
        "x/y/d.tsv",
        "_SUCCESS",
        "_tmp/e.csv",
        "f.csv.part",
        ".g.csv",
    ]:
        save(f"_in/{name}", "text\na\n")
    return tmp_path / "_in"


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("", ["a [1].csv", "b.csv", "x/c.csv", "x/y/d.tsv"]),
        ("*.csv", ["a [1].csv", "b.csv"]),
        ("**/*.csv", ["a [1].csv", "b.csv", "x/c.csv"]),
        ("*/y", ["x/y/d.tsv"]),
        ("x/[cd].?sv", ["c.csv"]),
        ("a [1].csv", ["a [1].csv"]),
        ("f.csv.part", ["f.csv.part"]),
    ],
)
def test_lists_files_folders_and_patterns(folder, pattern, expected):
    assert names(folder / pattern) == expected


@pytest.mark.parametrize("pattern", ["missing", "*.jsonl", "missing/*.csv", "*.part"])
def test_finding_nothing_is_an_error(folder, pattern):
    with pytest.raises(SparkpoolError, match=r"no files at .*--input"):
        names(folder / pattern)


def test_temporary_names():
    assert all(map(is_temporary, ["a.TMP", "a.csv.part", ".a", "_a", "x/_y/a.csv", "x.tmp/a.csv", "~$a.csv"]))
    assert not any(map(is_temporary, ["a_b.csv", "part-0.csv", "x/a.tmp.csv"]))


@pytest.mark.parametrize(
    ("marker", "data"),
    [("_delta_log/0.json", "day=1"), ("metadata/v1.metadata.json", "data/day=1"), (".hoodie/a", "day=1")],
)
@pytest.mark.parametrize("pattern", ["", "t", "**/*.parquet", "t/{}", "t/{}/*.parquet", "*/{}/*.parquet"])
def test_tables_and_their_partitions_are_refused(save, tmp_path, marker, data, pattern):
    save(f"t/{marker}", "{}")
    save(f"t/{data}/a.parquet", "x")
    with pytest.raises(SparkpoolError, match="--table"):
        names(tmp_path / pattern.format(data))


@pytest.mark.parametrize("pattern", ["", "sink", "sink/day=1", "*/*/*.csv"])
def test_a_spark_sink_gives_only_its_committed_files(save, tmp_path, pattern):
    for name in "abcd":
        save(f"sink/day=1/{name}.csv", "text\na\n")
    for page, listed in {"8": "a", "9.compact": "ab", "10": "c", ".11.tmp": "d"}.items():
        entries = (f'{{"path":"file:///old/day=1/{name}.csv","size":7,"action":"add"}}' for name in listed)
        save(f"sink/_spark_metadata/{page}", "\n".join(["v1", *entries]))
    assert [name[-5:] for name in names(tmp_path / pattern)] == ["a.csv", "b.csv", "c.csv"]


@pytest.mark.parametrize("pattern", ["", "**/*.?sv"])
def test_skipped_folders_are_not_looked_into(folder, pattern):
    (folder / "x/y/gone.csv").symlink_to(folder / "nowhere")
    narrowed = replace(InputFolder.of(Location.of(folder / pattern)), skipped=frozenset({"x/y"}))
    narrowed.refuse_broken_links()
    assert [file.name for file in narrowed.files()] == ["a [1].csv", "b.csv", "x/c.csv"]


@pytest.mark.parametrize("stray", ["notes.docx", "classes.txt"])
def test_a_stray_file_is_neither_read_nor_passed_over(read, save, tmp_path, stray):
    save("a.csv", "text\na\n")
    save(stray, "text\nb\n")
    with pytest.raises(SparkpoolError, match=rf"{stray}.*--input"):
        read(tmp_path)
    result = read(tmp_path, bad_rows="quarantine")
    assert (result["text"], [(bad.file, bad.row) for bad in result.bad]) == (["a"], [(stray, None)])


def test_a_readme_is_data_only_when_it_is_the_input(read, save, tmp_path, caplog):
    save("a.txt", "a\n")
    readme = save("README.txt", "b\n")
    assert read(tmp_path, format="text")["text"] == ["a"]
    assert "Skipping README.txt" in caplog.text
    assert read(readme)["text"] == ["b"]


def test_format_overrides_names(read, save, tmp_path, caplog):
    save("day=1/part-0", "text\na\n")
    save("day=2/b.csv", "text\nb\n")
    assert read(tmp_path, ["text", "day"], format="csv").values == [("a", "1"), ("b", "2")]
    assert "part-0" in caplog.text


def test_a_name_that_is_not_utf8_is_refused(save, tmp_path):
    save(os.fsdecode(b"caf\xe9.csv"), "text\na\n")
    with pytest.raises(SparkpoolError, match=r"caf\\xe9\.csv is not UTF-8\. Rename"):
        names(tmp_path)


def test_a_broken_link_is_refused_if_it_would_be_read(folder):
    for name in (".lock", "x/gone.csv"):
        (folder / name).symlink_to(folder / "nowhere")
    for pattern in ("", "*/*.csv", "**/*.csv"):
        with pytest.raises(SparkpoolError, match=r"x/gone\.csv is a link"):
            names(folder / pattern)
    assert names(folder / "*.csv") == ["a [1].csv", "b.csv"]
