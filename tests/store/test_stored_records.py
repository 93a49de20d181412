"""The record of work done, as each release stored it, goes on with no row doubled or brought back.

`records-1` was written by release 0.2.0, and `records-2` by the next one, both with the vectors red = (1, 2)
and blue = (3, 6). Never write them anew. Their input files are below, and all had the time `THEN`.
"""

import gzip
import os
import shutil
from pathlib import Path

import pytest

from sparkpool import read_features

STORED = Path(__file__).parents[1] / "stored"
THEN = 1_700_000_000 * 10**9
PACKED = gzip.compress(b"id,text\n4,red\n", mtime=0)
STREAMED = {
    "done/moved.csv": b"id,text\n1,red\n",  # It was taken as moved.csv.
    "cut.csv": b"id,text\n2,red\n3,bl",
    "damaged.csv.gz": b"\x1f\x8b",
    "app.jsonl": b'{"id": "5", "text": "red"}\n',
    "export.csv": b"id,text\n6,red\n7,red\n",  # The id 7 was erased afterwards.
}
DAYS = {
    "day=1/a.csv": b"id,text\n1,red\n",
    "day=1/b.csv": b"id,text\n2,red\n7,red\n",  # The id 7 was erased afterwards.
    "day=3/d.csv": b"id,text\n4,red\n",  # By then day=2/c.csv, with the id 3, had been removed.
}


@pytest.fixture
def restore(cli, save, tmp_path):
    """Puts a stored output and its input in place, and gives the command that goes on with it."""

    def restored(sample, files, *command, modified_ns=THEN):
        out = shutil.copytree(STORED / sample, tmp_path / "out")
        for name, content in files.items():
            os.utime(save(f"in/{name}", content), ns=(modified_ns, modified_ns))
        places = "--model", STORED / "features-1/model", "--input", tmp_path / "in", "--output", out
        return lambda *flags: cli(*command, *places, "--id", "id", *flags)

    return restored


def ids_in(folder):
    return sorted(read_features(folder)[1].id.astype(int))


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_stream_goes_on_through_housekeeping(restore, save, tmp_path, version):
    stream = restore(f"records-{version}/stream", STREAMED, "stream", "--once")
    assert stream().summary["status"] == "up to date"
    (tmp_path / "in/done/moved.csv").rename(tmp_path / "in/moved again.csv")
    save("in/cut.csv", STREAMED["cut.csv"] + b"ue\n")
    save("in/damaged.csv.gz", PACKED)
    save("in/app.jsonl.1", STREAMED["app.jsonl"] + b'{"id": "8", "text": "red"}\n')
    save("in/app.jsonl", '{"id": "9", "text": "red"}\n{"id": "7", "text": "red"}\n')
    assert stream().code == 0
    assert ids_in(tmp_path / "out") == [1, 2, 3, 4, 5, 6, 8, 9]
    matrix, columns = read_features(tmp_path / "out")
    assert matrix[columns.id == "3"].tolist() == [[3, 6]]

    save("in/export.csv", "id,text\n10,red\n")
    assert stream().code == {1: 3, 2: 0}[version]  # Version 1 kept no sample of a file's rows.
    assert stream("--take", "export.csv").code == 0
    assert ids_in(tmp_path / "out") == [1, 2, 3, 4, 5, 6, 8, 9, 10]


@pytest.mark.parametrize("version", [1, 2])
def test_a_correction_waits_under_the_name_that_its_file_was_moved_from(restore, save, version):
    stream = restore(f"records-{version}/stream", STREAMED, "stream", "--once")
    save("in/moved.csv", "id,text\n1,blue\n")
    assert (outcome := stream()).code == 3 and "--skip=moved.csv" in outcome.err


@pytest.mark.parametrize("modified_ns", [THEN, 1], ids=["moved", "copied"])
@pytest.mark.parametrize("version", [1, 2])
def test_stored_days_go_on_and_do_not_shrink(restore, save, tmp_path, version, modified_ns):
    command = "encode", "--partition-by", "day", "--changed-only"
    night = restore(f"records-{version}/days", DAYS, *command, modified_ns=modified_ns)
    is_known = version == 2 or modified_ns == THEN  # Version 1 kept no hash, so it reads a copy again.
    assert night().summary["status"] == ("up to date" if is_known else "written")
    (tmp_path / "in/day=1/a.csv").unlink()
    save("in/day=2/late.csv", "id,text\n5,red\n")
    save("in/day=3/late.csv", "id,text\n6,red\n7,red\n")
    assert (outcome := night()).code == 3 and "day = '2' would lose 1" in outcome.err
    assert ids_in(tmp_path / "out") == [1, 2, 3, 4, 6]


# The first release took the ids 1, 3 and 4. It recorded only each file's name, size and time.
FIRST_FILE, FIRST_TIME = b"id,day,text\n3,a/b,red blue\n", 1798226630020581095


@pytest.mark.parametrize("name", ["b.csv", "b.csv.1", "b-1.csv"])
def test_a_file_of_the_first_release_that_has_grown_waits_and_goes_on(restore, save, tmp_path, name):
    stream = restore("features-1/stream", {"b.csv": FIRST_FILE}, "stream", "--once", modified_ns=FIRST_TIME)
    assert stream().summary["status"] == "up to date"
    save("in/b.csv", "id,day,text\n6,009,red\n")
    save(f"in/{name}", FIRST_FILE + b"5,009,red\n")
    save("in/other.csv", "id,day,text\n9,009,red\n")
    assert (outcome := stream()).code == 3 and f"--take-rest={name}" in outcome.err
    assert ids_in(tmp_path / "out") == [1, 3, 4, 9]
    assert stream("--take-rest", name).code == 0
    assert ids_in(tmp_path / "out") == [1, 3, 4, 5, *[6] * (name != "b.csv"), 9]


def test_a_file_of_the_first_release_is_known_when_it_is_moved(restore, save, tmp_path):
    files = {"done/renamed.csv": FIRST_FILE}
    stream = restore("features-1/stream", files, "stream", "--once", modified_ns=FIRST_TIME)
    assert stream().summary["status"] == "up to date"
    save("in/done/renamed.csv", FIRST_FILE + b"5,009,red\n")
    assert stream().code == 0 and ids_in(tmp_path / "out") == [1, 3, 4, 5]


def test_days_of_the_first_release_go_on_and_do_not_shrink(restore, save, tmp_path):
    command = "encode", "--partition-by", "day", "--changed-only"
    night = restore("features-1/partitioned", {"b.csv": FIRST_FILE}, *command)
    assert night().code == 0
    save("in/late.csv", "id,day,text\n5,007,red\n6,a/b,red\n")
    assert night().code == 3 and ids_in(tmp_path / "out") == [1, 3, 6]
