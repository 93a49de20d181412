import bz2
import gzip
import os
import pickle
import random
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkpool.engine.interface import InlineEngine
from sparkpool.errors import SparkpoolError
from sparkpool.sources.files import ReadOptions, list_files, open_corpus

TEXTS = [random.Random(seed).randbytes(20).hex() for seed in range(2000)]
CONTENT = "\n".join(["text", *TEXTS, ""]).encode()
HALF = len(CONTENT) // 2
COMPRESSED = {
    "": CONTENT,
    ".gz": gzip.compress(CONTENT[:HALF]) + gzip.compress(CONTENT[HALF:]),
    ".bz2": bz2.compress(CONTENT[:HALF]) + bz2.compress(CONTENT[HALF:]),
    ".zst": pa.compress(CONTENT, "zstd", asbytes=True),
}


@pytest.mark.parametrize("suffix", COMPRESSED)
@pytest.mark.parametrize("cores", [2, 3, 7])
def test_one_large_file_keeps_all_cores_equally_busy(read, save, shrink, suffix, cores):
    shrink(1000, 8000)
    result = read(save(f"a.csv{suffix}", COMPRESSED[suffix]), parallelism=cores)
    assert (result["text"], result.numbers) == (TEXTS, list(range(1, 2001)))
    counts = [sum(map(len, split)) for split in result.batches]
    assert len(counts) % cores == 0
    assert max(counts) < 1.2 * min(counts)
    assert result.passes == (suffix == "")


def test_small_files_share_a_split_and_need_no_scan(read, save, tmp_path):
    for number in range(50):
        save(f"{number:02}.csv", f"text\n{number}\n")
    result = read(tmp_path, parallelism=2)
    assert (result["text"], len(result.batches), result.passes) == (list(map(str, range(50))), 2, 0)
    assert len(pickle.dumps(result.corpus.reader)) < 1000


def test_many_files_are_looked_at_in_one_pass(read, save, tmp_path):
    for number in range(150):
        save(f"{number:03}.csv", f"text\n{number}\n")
    result = read(tmp_path, parallelism=2)
    assert (result["text"], result.passes) == (list(map(str, range(150))), 1)


def test_batches_are_bounded_in_rows(read, save):
    assert list(map(len, read(save("a.txt", "a\n" * 25_000)).batches[0])) == [10_000, 10_000, 5_000]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.txt", "a.parquet", "a.csv.gz"])
def test_no_rows_is_still_one_split(read, save, name):
    result = read(save(name, ""))
    assert (result.corpus.reader.schema.names, result.batches) == (["text"], [[]])


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".zst"])
def test_a_cut_off_archive_is_reported_once(read, save, shrink, tmp_path, suffix):
    shrink(10_000, 80_000)
    content = pa.compress(CONTENT * 3, "gzip" if suffix == ".gz" else "zstd", asbytes=True)
    save(f"a.txt{suffix}", (bz2.compress(CONTENT * 15, 1) if suffix == ".bz2" else content)[:-20])
    with pytest.raises(SparkpoolError, match="cut off"):
        read(tmp_path)
    result = read(tmp_path, bad_rows="quarantine", parallelism=3)
    assert [bad.row for bad in result.bad] == [None]
    assert result.numbers == list(range(1, len(result.rows) + 1))


def test_a_file_without_the_column_is_set_aside_but_a_wrong_name_is_an_error(read, save, tmp_path):
    save("a.csv", "text\na\n")
    lacking = save("b.csv", "body\nb\n")
    with pytest.raises(SparkpoolError, match=r"b\.csv.*no column 'text'.*'body'"):
        read(tmp_path)
    result = read(tmp_path, bad_rows="quarantine")
    assert (result.values, [(bad.file, bad.row) for bad in result.bad]) == ([("a",)], [("b.csv", None)])
    assert len(read(lacking, bad_rows="quarantine", schema=result.corpus.reader.schema).bad) == 1
    with pytest.raises(SparkpoolError, match="Did you mean 'text'"):
        read(tmp_path, ["txet"], bad_rows="quarantine")


@pytest.mark.parametrize("change", [lambda path: path.unlink(), lambda path: path.write_text("text\nbb\n")])
def test_a_file_that_changes_after_planning_is_not_read(save, change):
    path = save("a.csv", "text\na\n")
    corpus = open_corpus(list_files(str(path)), ReadOptions(bad_rows="quarantine"), ["text"], InlineEngine())
    change(path)
    with pytest.raises(SparkpoolError, match=r"Cannot read a\.csv"):
        list(corpus.reader.read(corpus.splits[0], ["text"]))


def test_losing_part_of_a_file_to_the_storage_fails_even_in_quarantine(read, save, shrink):
    shrink(1000, 8000)
    path = save("a.csv", CONTENT)
    corpus = read(path, bad_rows="quarantine").corpus
    path.unlink()
    with pytest.raises(SparkpoolError, match=r"a\.csv.*Check the path"):
        list(corpus.reader.read(corpus.splits[1], ["text"]))


def test_reading_imports_neither_pandas_nor_spark(save, tmp_path):
    save("day=1/a.csv", "text\na\n")
    save("b.jsonl", '{"text": "b", "post": {"score": 0.5}}')
    pq.write_table(pa.table({"text": pa.array(["c"], pa.large_string())}), tmp_path / "c.parquet")
    script = """if True:
        import sys
        from sparkpool.engine.interface import InlineEngine
        from sparkpool.sources.files import ReadOptions, list_files, open_corpus
        corpus = open_corpus(list_files(sys.argv[1]), ReadOptions(), ["text"], InlineEngine())
        rows = sum(map(len, corpus.reader.read(corpus.splits[0], corpus.reader.schema.names)))
        print(rows, "pandas" in sys.modules, "pyspark" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "3 False False\n"


@pytest.mark.parametrize(
    ("name", "row"), [("a.csv", '1,"{}"\n'), ("a.txt", "{}\n"), ("a.jsonl", '{{"text": "{}"}}\n')]
)
def test_a_huge_text_takes_a_few_times_its_size(read, save, name, row):
    read(save(name, "id,text\n" * (name == "a.csv") + row.format("a")))  # compiling takes memory too
    huge = "word " * 10_000_000
    path = save(name, "id,text\n" * (name == "a.csv") + "".join(map(row.format, ["a", huge, "b"])))
    tracemalloc.start()
    try:
        result = read(path, parallelism=2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * len(huge)
    assert result["text"] == ["a", huge, "b"]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet", "a.txt.gz"])
def test_a_storage_fault_while_surveying_is_no_bad_file(save, name):
    files = list_files(str(path := save(name, "text")))
    path.unlink()
    with pytest.raises(SparkpoolError, match=f"Cannot read {name}: .*Check the path"):
        open_corpus(files, ReadOptions(bad_rows="quarantine"), ["text"], InlineEngine())


@pytest.mark.parametrize("may_grow", [False, True])
@pytest.mark.parametrize("size", [len(CONTENT) + 5, HALF])
def test_a_file_that_changes_size_midway_fails_the_run_unless_it_may_grow(save, shrink, may_grow, size):
    shrink(1000, 1 << 20)
    path = save("a.csv", CONTENT)
    files = [replace(file, may_grow=may_grow) for file in list_files(str(path))]
    corpus = open_corpus(files, ReadOptions(bad_rows="quarantine"), ["text"], InlineEngine())
    batches = corpus.reader.read(corpus.splits[0], ["text"])
    first = next(batches)
    os.truncate(path, size)
    if may_grow and size > len(CONTENT):
        assert pa.Table.from_batches([first, *batches])["text"].to_pylist() == TEXTS
    else:
        with pytest.raises(SparkpoolError, match="changed while it was being read"):
            list(batches)
