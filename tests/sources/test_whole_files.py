"""A reader gives all of a file's rows or calls it bad, and only the file's content can make it bad."""

import bz2
import errno
import gzip
import io
import json
import lzma
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkpool.errors import SparkpoolError
from sparkpool.sources.compression import zstd
from sparkpool.sources.files.formats import scanners

PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1}),
}
TEXTS = ["one", "two", "three"]


def texts_unless_bad(read, path):
    result = read(path, bad_rows="quarantine")
    return None if any(bad.row is None for bad in result.bad) else result["text"]


@pytest.mark.parametrize("suffix", PACKERS)
def test_joined_streams_give_all_rows_or_a_bad_file(read, save, suffix):
    first, second, third = (PACKERS[suffix](f"{text}\n".encode()) for text in TEXTS)
    assert texts_unless_bad(read, save(f"a.txt.{suffix}", first + second + third)) == TEXTS
    for at in range(len(second)):
        damaged = second[:at] + bytes([second[at] ^ 0x55]) + second[at + 1 :]
        assert texts_unless_bad(read, save(f"a.txt.{suffix}", first + damaged + third)) in (TEXTS, None), at
        assert texts_unless_bad(read, save(f"a.txt.{suffix}", first + second[: at or 1])) is None, at
    assert texts_unless_bad(read, save(f"a.txt.{suffix}", first + bytes(8) + second + third)) in (TEXTS, None)


@pytest.mark.parametrize("padding", [4, 1 << 19])
def test_xz_streams_may_be_padded(read, save, padding):
    content = b"".join(lzma.compress(f"{text}\n".encode()) + bytes(padding) for text in TEXTS)
    assert read(save("a.txt.xz", content))["text"] == TEXTS


def test_joined_zip_archives_are_a_bad_file(read, save):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("a.txt", "one\n")
    assert texts_unless_bad(read, save("a.txt.zip", 2 * content.getvalue())) is None


@pytest.mark.parametrize("is_legacy", [False, True])
def test_an_arrow_stream_must_end_with_its_marker(read, save, is_legacy):
    # Each batch ends in the bytes of the marker, so the file's last bytes alone cannot tell.
    table = pa.table({"text": ["a", "b"] * 3, "label": pa.array([-1, 0] * 3, pa.int32())})
    options = pa.ipc.IpcWriteOptions(use_legacy_format=is_legacy)
    with pa.ipc.new_stream(sink := io.BytesIO(), table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=2)
    whole = sink.getvalue()
    assert texts_unless_bad(read, save("a.arrow", whole)) == ["a", "b"] * 3
    for content in [2 * whole, *(whole[:size] for size in range(4, len(whole), 4))]:
        assert texts_unless_bad(read, save("a.arrow", content)) is None, len(content)


def test_damage_to_parquet_pages_with_checksums_changes_no_row(read, save):
    options = {"compression": None, "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table({"text": TEXTS}), sink := io.BytesIO(), write_page_checksum=True, **options)
    whole = sink.getvalue()
    for at in range(4, whole.index(b"three") + 5):
        damaged = whole[:at] + bytes([whole[at] ^ 2]) + whole[at + 1 :]
        assert texts_unless_bad(read, save("a.parquet", damaged)) in (TEXTS, None), at


@pytest.mark.parametrize("error", [EOFError("Ran out of input"), OSError(errno.ENOSPC, "No space")])
@pytest.mark.parametrize(("name", "content"), [("a.txt", "one\n"), ("a.jsonl", '{"text": "one"}')])
def test_a_failure_to_load_compiled_code_is_not_blamed_on_the_file(
    read, save, monkeypatch, name, content, error
):
    def fail(*_):
        raise error

    monkeypatch.setattr(scanners, "scan_delimited", fail)
    monkeypatch.setattr(scanners, "scan_json", fail)
    with pytest.raises(type(error)):
        read(save(name, content), bad_rows="quarantine")


def test_a_failure_of_the_system_inside_a_decoder_is_not_blamed_on_the_file(read, save, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.EMFILE, "Too many open files")

    pq.write_table(pa.table({"text": TEXTS}), path := save("a.parquet", ""))
    monkeypatch.setattr(pq, "ParquetFile", fail)
    with pytest.raises(OSError, match="Too many"):
        read(path, bad_rows="quarantine")


@pytest.mark.parametrize("pattern", ["", "*/*.txt"])
def test_only_files_that_databricks_committed_are_read(read, save, tmp_path, pattern):
    def part(write, text, attempt=1):
        return save(f"day=1/part-00000-tid-{write}-5f0e-{attempt}-c000.txt", text).name

    part(1, "of a job that failed")
    part(3, "of a task that failed", attempt=2)
    replaced = part(2, "replaced")
    part(4, "its markers were cleaned up")
    for write in 1, 2, 3:
        save(f"day=1/_started_{write}", "")
    save("day=1/_committed_2", json.dumps({"added": [replaced], "removed": []}))
    save("day=1/_committed_3", json.dumps({"added": [part(3, "committed")], "removed": [replaced]}))
    assert read(tmp_path / pattern)["text"] == ["committed", "its markers were cleaned up"]
    save("day=1/_committed_3", '{"added": [')
    with pytest.raises(SparkpoolError, match="_committed_3 is damaged"):
        read(tmp_path / pattern)


LAYOUTS = {
    "cache": ("tickets-train-00000-of-00001.arrow", "tickets-test.arrow"),
    "saved to disk": ("train/data-00000-of-00001.arrow", "test/data-00000-of-00001.arrow"),
    "by hand": ("Train.arrow", "test.arrow"),
}


@pytest.mark.parametrize("names", LAYOUTS.values(), ids=LAYOUTS)
def test_splits_of_a_data_set_are_not_mixed_unasked(cli, toy, save, tmp_path, names):
    table = pa.table({"text": toy.texts(30), "label": ["x", "y"] * 15})
    with pa.ipc.new_stream(sink := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    folder, predictor = save("data/dataset_info.json", "{}").parent, ("--predictor", tmp_path / "p")
    for name in names:
        save(f"data/{name}", sink.getvalue())
    train = ("train", "--model", toy.model, "--label", "label", *predictor, "--input")
    assert cli(*train, folder).refused(f"train ({names[0]})", f"test ({names[1]})", f"'{folder}/*'")
    assert cli(*train, folder / "*").code == 0
    assert cli("evaluate", *predictor, "--input", folder).refused("several splits")
    assert (
        cli("encode", "--model", toy.model, "--input", folder, "--output", tmp_path / "f").summary["rows"]
        == 60
    )


@pytest.mark.parametrize("separator", ",\t")
def test_the_further_headers_of_qualtrics_are_no_rows(read, save, separator):
    ids = '"{""ImportId"":""QID1_TEXT""}"|"{""ImportId"":""QID2""}"'
    content = f'Q1|Q2\n"What went\nwrong?"|Pick a topic\n{ids}\none|x\n'.replace("|", separator)
    assert read(save("a.csv", content), ["Q1", "Q2"]).rows == [("one", "x", "a.csv", 1)]


def test_a_line_that_is_no_json_is_not_called_cut_off(read, save):
    with pytest.raises(SparkpoolError, match="not one whole JSON object"):
        read(save("a.jsonl", '```jsonl\n{"text": "one"}\n```\n'))
