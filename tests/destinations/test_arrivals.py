"""What happens to real files in an inbox. `test_lifetimes` mixes these events at random."""

import gzip
import json
import os
import shutil

import pytest

from sparkpool import read_features
from tests.feeds import check_folder, drop, text_of


@pytest.fixture
def stream(cli, toy, tmp_path, monkeypatch):
    monkeypatch.setattr("sparkpool.sources.taken.arrivals.QUIET_SECONDS", 0)
    (tmp_path / "in").mkdir()
    places = "--model", toy.model, "--input", tmp_path / "in", "--output", tmp_path / "out"
    return lambda *flags: cli("stream", *places, "--once", *flags).summary


def csv_of(ids):
    return ("id,text\n" + "".join(f"{id},{text_of(id)}\n" for id in ids)).encode()


@pytest.fixture
def cut_upload(save, monkeypatch):
    """Its first blocks can be read, by more than one task. They are of real size, as on executors."""
    monkeypatch.setattr("sparkpool.sources.files.splits.MIN_SPLIT_BYTES", 20_000)
    whole = gzip.compress(csv_of(range(20_000)).replace(b" ", b" " * 300), 1)
    save("in/a.csv.gz", whole[: len(whole) * 9 // 10])
    return whole


def test_a_cut_off_upload_that_is_sent_again_is_there_once(stream, cut_upload, save, toy, tmp_path):
    first = stream()
    assert (first["rows"], first["quarantined_files"]) == (0, 1)
    save("in/b.csv.gz", cut_upload)
    assert stream()["rows"] == 20_000
    check_folder(toy, tmp_path / "out", range(20_000))


def test_a_damaged_file_gives_none_of_its_rows_to_encode_or_fit(cli, cut_upload, toy, tmp_path, on_engine):
    drop(tmp_path / "in/b.csv", [50_000, 50_001])
    corpus = "--input", tmp_path / "in", "--bad-rows", "quarantine", *on_engine
    summary = cli("encode", "--model", toy.model, "--output", tmp_path / "out", *corpus).summary
    assert (summary["rows_in"], summary["quarantined_files"]) == (2, 1)
    check_folder(toy, tmp_path / "out", [50_000, 50_001])
    fitted = cli(
        "fit", "--vectors", toy.vectors, "--method", "idf", "--model", tmp_path / "m", *corpus
    ).summary
    assert fitted["fitted"]["corpus"]["texts"] == 2


@pytest.mark.parametrize("key", [("--id", "id"), ()])
def test_a_row_that_was_cut_within_a_word_is_withdrawn(stream, cli, save, toy, tmp_path, key):
    whole = csv_of(range(100, 110))
    for size in (len(whole) // 3 - 3, len(whole) // 2 - 2, len(whole) - 2, len(whole)):
        save("in/a.csv", whole[:size])
        assert stream(*key)["changed_files"] == []
        assert cli("compact", tmp_path / "out").code == 0
    check_folder(toy, tmp_path / "out", range(100, 110))
    counts = cli("inspect", tmp_path / "out").summary["counts"]
    assert (counts["rows_in"], counts["rows"]) == (10, 10)


def test_a_quoted_text_of_several_lines_is_whole_in_the_end(stream, save, toy, tmp_path):
    whole = b'text\nw1\n"w2\nw3\nw4"\nw5\n'
    for size in (whole.index(b"w4"), len(whole)):
        save("in/a.csv", whole[:size])
        stream()
    matrix, columns = read_features(tmp_path / "out")
    assert sorted(columns.source_row) == [1, 2, 3]
    assert matrix[columns.source_row.argsort()] == pytest.approx(
        toy.means(["w1", "w2 w3 w4", "w5"]), abs=1e-5
    )


@pytest.mark.skipif(not os.path.exists("/proc/self/fd"), reason="only Linux tells who has a file open")
def test_of_a_file_that_is_being_copied_only_whole_lines_are_published(stream, toy, tmp_path):
    whole = csv_of([1, 2, 3]).rstrip()
    with (tmp_path / "in/a.csv").open("wb", buffering=0) as copying:
        copying.write(whole[:-3])
        stream()
        check_folder(toy, tmp_path / "out", [1, 2])
        copying.write(whole[-3:])
    assert stream()["rows"] == 1
    check_folder(toy, tmp_path / "out", [1, 2, 3])


def test_a_moved_or_compressed_file_is_known_and_a_new_delivery_is_not(stream, toy, tmp_path):
    files = [drop(tmp_path / f"in/{name}.csv", [id]) for id, name in enumerate("abcd")]
    stream()
    (tmp_path / "in/done").mkdir()
    files[0].rename(tmp_path / "in/done/other.csv")
    (packed := tmp_path / "in/b.csv.gz").write_bytes(gzip.compress(files[1].read_bytes()))
    shutil.copystat(files[1], packed)
    files[1].unlink()
    os.utime(files[2], (1, 1))
    again = stream()
    assert (again["rows"], again["changed_files"]) == (0, [])
    check_folder(toy, tmp_path / "out", range(4))
    os.utime(files[2].rename(tmp_path / "in/another time.csv"), (2, 2))
    (tmp_path / "in/day=2").mkdir()
    files[3].rename(tmp_path / "in/day=2/d.csv")
    shutil.copy2(tmp_path / "in/done/other.csv", tmp_path / "in/copy.csv")
    assert stream()["rows"] == 3


def test_a_known_name_with_other_content_is_reported_in_every_run(stream, toy, tmp_path):
    drop(tmp_path / "in/a.csv", [1, 2])
    stream()
    drop(tmp_path / "in/a.csv", [3, 4, 5])
    assert [stream()["changed_files"] for _ in range(2)] == [["a.csv"]] * 2
    check_folder(toy, tmp_path / "out", [1, 2])


def test_notes_that_arrive_alone_are_set_aside(stream, save, tmp_path):
    save("in/a.csv", "text\nw1\n")
    stream()
    save("in/notes.txt", "remember w2\n")
    summary = stream()
    assert (summary["rows"], summary["quarantined_files"]) == (0, 1)
    assert "plain text" in json.loads(next((tmp_path / "out").rglob("*.jsonl")).read_text())["reason"]
