"""A rerun after a kill."""

import os
from contextlib import suppress

import pytest

from sparkpool.pipeline.resume import ResumingWriter
from tests.feeds import check_folder, drop

IDS = range(600)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "outputs/out"


@pytest.fixture
def encode(cli, toy, tmp_path, out, monkeypatch):
    monkeypatch.setattr("sparkpool.sources.files.splits.MIN_SPLIT_BYTES", 1000)
    monkeypatch.setattr("sparkpool.sources.files.splits.MAX_SPLIT_BYTES", 3000)
    with drop(tmp_path / "in.csv", IDS, day=1).open("a") as file:
        file.write("600,too,many,cells\n")
    places = "--model", toy.model, "--input", tmp_path / "in.csv", "--output", out, "--id", "id"
    return lambda *flags: cli("encode", *places, "--bad-rows", "quarantine", *flags)


@pytest.fixture
def stopped(encode, out):
    """Runs until every part is written, is stopped, and gives the parts' files."""

    def run(*flags, by=SystemExit):
        def write(self, source, *arguments):
            whole = source.map

            def stopping(*arguments):
                whole(*arguments)
                raise by

            source.map = stopping
            return real(self, source, *arguments)

        real = ResumingWriter.write
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(ResumingWriter, "write", write)
            with suppress(SystemExit):
                encode(*flags)
        assert not out.exists()
        return sorted(file for file in out.parent.rglob("part-*.parquet") if "_quarantine" not in file.parts)

    return run


@pytest.mark.parametrize("layout", [(), ("--partition-by", "day")])
def test_whole_parts_are_kept_and_the_others_written_again(encode, stopped, toy, out, on_engine, layout):
    lost, cut, *kept = stopped(*on_engine, *layout)
    lost.unlink()
    cut.write_bytes(cut.read_bytes()[:-9])
    summary = encode(*on_engine, *layout).summary
    names = {file.name for file in out.rglob("*.parquet")}
    assert kept and {file.name for file in kept} <= names and cut.name not in names
    assert 0 < summary["resumed_rows"] < summary["rows"] == 600 and summary["quarantined_rows"] == 1
    assert os.listdir(out.parent) == ["out"]
    check_folder(toy, out, IDS)


@pytest.mark.parametrize("change", ["input", "settings", "cores", "writer"])
def test_nothing_is_kept_of_other_work(encode, stopped, toy, tmp_path, out, change):
    assert stopped("--cores", 2)
    ids = range(1000, 1600) if change == "input" else IDS
    if change == "input":
        drop(tmp_path / "in.csv", ids, day=1)
    flags = {"settings": ("--keep", "id"), "cores": ("--cores", 5), "writer": ("--writer", "spark")}
    summary = encode(*flags.get(change, ("--cores", 2))).summary
    assert change == "cores" or summary["resumed_rows"] == 0
    assert os.listdir(out.parent) == ["out"]
    check_folder(toy, out, ids)


def test_ctrl_c_gives_the_run_up(stopped, out):
    assert not stopped(by=KeyboardInterrupt) and not os.listdir(out.parent)
