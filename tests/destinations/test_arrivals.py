"""What happens to real files in an inbox. `test_lifetimes` mixes these events at random."""

import gzip
import itertools
import json
import os
import shutil
import time
from types import SimpleNamespace

import pytest

from sparkpool import read_features
from sparkpool.sources.files.formats.records import TextLayout
from tests.feeds import check_folder, drop, text_of


@pytest.fixture
def run(cli, toy, tmp_path, monkeypatch):
    monkeypatch.setattr("sparkpool.sources.taken.settling.QUIET_SECONDS", 0)
    (tmp_path / "in").mkdir(exist_ok=True)
    places = "--model", toy.model, "--input", tmp_path / "in", "--output", tmp_path / "out"
    return lambda *flags: cli("stream", *places, "--once", *flags)


@pytest.fixture
def stream(run):
    return lambda *flags: run(*flags).summary


def waits(outcome, name):
    assert outcome.code == 3, outcome.err
    return f"--take={name}" in outcome.err and f"--skip={name}" in outcome.err


def jsonl_of(ids):
    return "".join(json.dumps({"id": id, "text": text_of(id)}) + "\n" for id in ids).encode()


def append(file, content):
    with file.open("ab") as opened:
        opened.write(content)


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


@pytest.mark.parametrize("stays_open", [True, False])
def test_a_pause_within_a_line_gives_the_same_rows_wherever_the_writer_runs(
    stream, toy, tmp_path, stays_open
):
    """A writer on another host looks like one that has closed the file."""
    whole = csv_of([1, 2, 3])
    with (tmp_path / "in/a.csv").open("wb", buffering=0) as writer:
        writer.write(whole[:-3])
        if not stays_open:
            writer.close()
        assert stream()["rows"] == 3
    append(tmp_path / "in/a.csv", whole[-3:])
    assert stream()["rows"] == 1
    check_folder(toy, tmp_path / "out", [1, 2, 3])


def test_of_a_file_that_is_still_changing_only_whole_lines_are_published(
    stream, save, toy, tmp_path, monkeypatch
):
    whole = csv_of([1, 2, 3])
    file = save("in/a.csv", whole[:-6])
    with monkeypatch.context() as patch:
        clock = SimpleNamespace(time=time.time, sleep=lambda _: append(file, whole[-6:-3]))
        patch.setattr("sparkpool.sources.taken.settling.time", clock)
        stream()
    check_folder(toy, tmp_path / "out", [1, 2])
    append(file, whole[-3:])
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


@pytest.mark.parametrize("pace", [(), ("--max-files", 1)])
@pytest.mark.parametrize("rotated", ["app.jsonl.1", "app.jsonl.1.gz", "app.jsonl-20240131", "app-1.jsonl"])
@pytest.mark.parametrize("copies", [True, False])
def test_a_rotated_log_gives_each_row_once(stream, save, toy, tmp_path, copies, rotated, pace):
    log, rotated = save("in/app.jsonl", jsonl_of([1, 2, 3])), tmp_path / "in" / rotated
    stream(*pace)
    append(log, jsonl_of([4, 5]))
    if copies or rotated.suffix == ".gz":
        rotated.write_bytes((gzip.compress if rotated.suffix == ".gz" else bytes)(log.read_bytes()))
    else:
        log.rename(rotated)
    if not copies:
        log.unlink(missing_ok=True)
    log.write_bytes(jsonl_of([6, 7]))
    os.utime(log, (1, 1))  # The order of the files' times must not matter.
    stream(*pace)
    append(log, jsonl_of([8, 9]))
    stream(*pace)
    check_folder(toy, tmp_path / "out", range(1, 10))


def test_a_log_that_was_rotated_twice_between_two_looks_gives_each_row_once(stream, save, toy, tmp_path):
    save("in/app.jsonl.1", jsonl_of([0]))
    save("in/app.jsonl", jsonl_of([1, 2]))
    stream()
    for name, ids in {".3": [0], ".2": [1, 2, 3], ".1": [4], "": [5]}.items():
        save(f"in/app.jsonl{name}", jsonl_of(ids))
    stream()
    check_folder(toy, tmp_path / "out", range(6))


@pytest.mark.parametrize("copied", [3, 20])
def test_a_rotation_that_is_seen_half_done_needs_no_decision(run, save, toy, tmp_path, copied):
    save("in/app.jsonl", jsonl_of(range(20)))
    assert run().code == 0
    save("in/app.jsonl.1", jsonl_of(range(7 + copied)))
    assert waits(run(), "app.jsonl.1")
    save("in/app.jsonl.1", jsonl_of(range(30)))
    save("in/app.jsonl", "")
    assert run().code == 0
    check_folder(toy, tmp_path / "out", range(30))


def test_a_rotated_log_may_repeat_a_line_of_the_one_before(stream, save, tmp_path):
    log = save("in/app.txt", "w1\nw2\nw3\nw4\n")
    stream()
    log.rename(tmp_path / "in/app.txt.1")
    save("in/app.txt", "w5\nw2\n")
    assert stream()["rows"] == 2


@pytest.mark.parametrize("key", [("--id", "id"), ()])
def test_a_name_may_be_used_again_for_other_rows(run, save, toy, tmp_path, key):
    for week in range(3):
        export = save("in/export.jsonl", jsonl_of(range(100 * week, 100 * week + 100)))
        assert run(*key).summary["rows"] == 100
        export.unlink()
        assert run(*key).summary["status"] == "up to date"
    save("in/export.jsonl", jsonl_of(range(100)[::-1]))
    assert waits(run(*key), "export.jsonl")
    check_folder(toy, tmp_path / "out", range(300))


def test_documents_never_continue_each_other(run, save, tmp_path):
    flags, long = ("--format", "documents"), "w1 w2 " * 100
    save("in/a.txt", long)
    assert run(*flags).summary["rows"] == 1
    save("in/b.txt", long + "w3")
    save("in/equal.txt", long)
    assert run(*flags).summary["rows"] == 2
    save("in/a.txt", "w4")
    assert waits(run(*flags), "a.txt")
    assert sorted(read_features(tmp_path / "out")[1].source_file) == ["a.txt", "b.txt", "equal.txt"]


def test_a_short_file_that_begins_like_a_deleted_one_is_new(stream, save, tmp_path):
    monday = save("in/mon.txt", "w1\n")
    stream()
    # A rename keeps the inode, as a file system does that hands a deleted file's to the next one.
    monday.rename(tmp_path / "in/tue.txt").write_text("w1\nw2\n")
    stream()
    assert len(read_features(tmp_path / "out")[1]) == 3


def test_a_short_file_is_new_though_a_damaged_one_has_the_name_of_its_look_alike(stream, save):
    save("in/mon.txt.gz", packed := gzip.compress(b"w1\n"))
    stream()
    save("in/mon.txt.gz", packed[:-9])
    stream()
    save("in/tue.txt", "w1\nw2\n")
    assert stream()["rows"] == 2


def test_a_long_header_is_no_sign_of_a_copy(stream, save):
    header = ",".join(["text", *(f"column number {n}" for n in range(30))])
    for name in "ab":
        save(f"in/{name}.csv", f"{header}\nw1{',' * 30}\n")
        assert stream()["rows"] == 1


CORRECTIONS = {
    "a text is mended": lambda lines: [lines[0], b"0,w199", *lines[2:]],
    "it is sorted anew": lambda lines: [lines[0], *lines[:0:-1]],
    "only its last row stays": lambda lines: [lines[0], lines[-1], b"900,w1"],
    "it is saved otherwise": lambda lines: [b'"%s";"%s"' % tuple(line.split(b",")[::-1]) for line in lines],
}


@pytest.mark.parametrize("key", [("--id", "id"), ()])
@pytest.mark.parametrize("correction", CORRECTIONS)
def test_a_corrected_file_waits_and_the_others_go_on(run, save, toy, tmp_path, correction, key):
    save("in/a.csv", whole := csv_of(range(200)))
    assert run(*key).code == 0
    save("in/a.csv", b"\n".join(CORRECTIONS[correction](whole.splitlines())) + b"\n")
    drop(tmp_path / "in/b.csv", [200])
    for _ in ("with another file", "alone"):
        assert waits(run(*key, "--summary", tmp_path / "summary.json"), "a.csv")
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["status"], summary["exit_code"], summary["changed_files"]) == ("waiting", 3, ["a.csv"])
    assert run(*key, "--skip", "a.csv").summary["rows"] == run(*key).summary["rows"] == 0
    check_folder(toy, tmp_path / "out", range(201))


def test_a_copy_of_a_corrected_file_waits_with_it(run, save, toy, tmp_path):
    save("in/a.csv", csv_of(range(40)))
    assert run().code == 0
    for name in "ab":
        save(f"in/{name}.csv", csv_of(range(40)[::-1]))
    assert waits(outcome := run(), "a.csv") and waits(outcome, "b.csv")
    assert waits(run("--skip", "a.csv"), "b.csv")
    check_folder(toy, tmp_path / "out", range(40))


def test_an_id_is_known_again_whatever_its_text_and_spelling(run, save):
    save("in/a.csv", "id,text\n7,w1\n")
    assert run("--id", "id").code == 0
    save("in/a.csv", "id,text\n7.0,w2\n")
    assert waits(run("--id", "id"), "a.csv")


def test_a_correction_waits_beside_a_backup_and_after_its_header_was_seen_alone(run, save, tmp_path):
    for name, first in ("a", 0), ("b", 100):
        save(f"in/{name}.csv", csv_of(range(first, first + 30)))
    assert run().code == 0
    (tmp_path / "in/a.csv").rename(tmp_path / "in/a.csv.bak")
    save("in/b.csv", csv_of([]))
    assert run().summary["rows"] == 0
    for name, first in ("a", 0), ("b", 100):
        save(f"in/{name}.csv", csv_of(range(first + 1, first + 30)))
    assert waits(outcome := run(), "a.csv") and waits(outcome, "b.csv")


@pytest.mark.parametrize("together", [True, False])
def test_a_decision_settles_just_the_files_that_it_names(run, save, toy, tmp_path, together):
    save("in/a.csv", whole := csv_of(range(30)))
    assert together or run().code == 0
    copies = [save(f"in/{name}.csv", whole) for name in ("b[1]", "b1", "c1", "c2")]
    assert waits(run(), "b1.csv")
    assert run("--take", "typo.csv").refused("typo.csv", "no such file")
    assert run("--take", "b1.csv", "--skip", "b*").refused("b1.csv", "Choose one")
    assert waits(run("--skip", "b[1].csv", "--skip", "c*"), "b1.csv")
    check_folder(toy, tmp_path / "out", range(30))
    assert [run("--take", "b1.csv").summary["rows"] for _ in range(2)] == [30, 0]
    append(copies[0], f"30,{text_of(30)}\n".encode())
    assert run().summary["rows"] == 1


@pytest.mark.parametrize("together", [True, False])
def test_of_exports_that_each_hold_the_one_before_a_decision_takes_the_rest(
    run, save, toy, tmp_path, together
):
    save("in/monday.csv", csv_of(range(30)))
    assert together or run().code == 0
    save("in/tuesday.csv", csv_of(range(40)))
    save("in/a wednesday.csv", csv_of(range(50)))
    assert waits(outcome := run(), "tuesday.csv") and "--take-rest=tuesday.csv" in outcome.err
    assert [run("--take-rest", "*").summary["rows"] for _ in range(2)] == [20, 0]
    save("in/sorted.csv", csv_of([*range(40), *range(60, 39, -1)]))
    assert waits(outcome := run("--take-rest", "*"), "sorted.csv") and "--take-rest" not in outcome.err
    check_folder(toy, tmp_path / "out", range(50))


def test_a_file_that_was_corrected_and_has_grown_is_settled_as_the_message_says(run, save, toy, tmp_path):
    save("in/a.csv", csv_of(range(30)))
    assert run().code == 0
    save("in/a.csv", csv_of(range(1, 33)))
    assert waits(outcome := run("--take-rest", "a.csv"), "a.csv")
    assert "no rest to take" in outcome.err and "save those in a new file, and skip" in outcome.err
    save("in/new rows.csv", csv_of(range(30, 33)))
    assert run("--skip", "a.csv").summary["rows"] == 3
    check_folder(toy, tmp_path / "out", range(33))


@pytest.mark.parametrize("rows", [2, 30])
def test_an_export_that_a_later_one_continued_may_be_archived(run, save, toy, tmp_path, rows):
    save("in/monday.csv", csv_of(range(rows)))
    assert run("--id", "id").code == 0
    save("in/tuesday.csv", csv_of(range(rows + 5)))
    assert run("--id", "id", "--take-rest", "tuesday.csv").summary["rows"] == 5
    for old, new in itertools.pairwise(["monday.csv", "done-1.csv", "done-2.csv"]):
        (tmp_path / "in" / old).rename(tmp_path / "in" / new)
        assert run("--id", "id").summary["status"] == "up to date"
    check_folder(toy, tmp_path / "out", range(rows + 5))


@pytest.mark.parametrize("together", [True, False])
def test_an_upload_cut_within_a_line_may_come_whole_under_another_name(stream, save, toy, tmp_path, together):
    whole = csv_of(range(100, 130))
    save("in/first try.csv", whole[:300])
    assert together or stream()
    save("in/again.csv", whole)
    assert [stream()["status"] for _ in range(2)] == ["written", "up to date"]
    check_folder(toy, tmp_path / "out", range(100, 130))


@pytest.mark.parametrize(("name", "content_of"), [("a.csv", csv_of), ("a.jsonl", jsonl_of)])
def test_of_a_large_log_only_the_end_is_parsed_again(
    stream, save, toy, tmp_path, monkeypatch, name, content_of
):
    monkeypatch.setattr("sparkpool.sources.taken.resume_points.OVERLAP_BYTES", 200)
    whole = content_of(range(600))
    sizes = [len(content_of(range(200))), len(content_of(range(300))) - 2, len(whole) - 400, len(whole)]
    save(f"in/{name}", whole[: sizes[0]])
    stream()
    starts, records = [], TextLayout.records

    def spy(layout, file, start, *more, **keywords):
        starts.append(start)
        return records(layout, file, start, *more, **keywords)

    monkeypatch.setattr(TextLayout, "records", spy)
    for before, size in itertools.pairwise(sizes):
        starts.clear()
        save(f"in/{name}", whole[:size])
        stream()
        assert min(starts) > before - 500
    check_folder(toy, tmp_path / "out", range(600))
    columns = read_features(tmp_path / "out")[1]
    assert list(columns.source_row) == list(columns.id.astype(int) + 1)


def test_a_long_quoted_text_that_was_cut_in_a_large_file_is_whole_in_the_end(
    stream, save, tmp_path, monkeypatch
):
    monkeypatch.setattr("sparkpool.sources.taken.resume_points.OVERLAP_BYTES", 20)
    whole = b"text\n" + b"w1\n" * 50 + b'"' + b"w2\n" * 50 + b'"\nw3\n'
    for size in (len(whole) - 20, len(whole)):
        save("in/a.csv", whole[:size])
        stream()
    assert sorted(read_features(tmp_path / "out")[1].source_row) == list(range(1, 53))


def test_a_damaged_file_under_a_known_name_does_not_make_the_stream_forget_it(run, save, toy, tmp_path):
    save("in/a.csv.gz", packed := gzip.compress(csv_of([1, 2])))
    assert run().code == 0
    save("in/a.csv.gz", packed[:-9])
    assert [run().summary["quarantined_files"] for _ in range(2)] == [1, 0]
    save("in/a.csv.gz", gzip.compress(csv_of([1, 2, 3])))
    assert run().code == 0
    check_folder(toy, tmp_path / "out", [1, 2, 3])


def test_notes_that_arrive_alone_are_set_aside(stream, save, tmp_path):
    save("in/a.csv", "text\nw1\n")
    stream()
    save("in/notes.txt", "remember w2\n")
    summary = stream()
    assert (summary["rows"], summary["quarantined_files"]) == (0, 1)
    assert "plain text" in json.loads(next((tmp_path / "out").rglob("*.jsonl")).read_text())["reason"]
