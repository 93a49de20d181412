import itertools
import os
import pickle
import sys

import pytest

from sparkpool import Encoder
from sparkpool.errors import SparkpoolError
from sparkpool.store import publish as module
from sparkpool.store.location import Location
from sparkpool.store.manifest import check_files, read_manifest
from sparkpool.store.publish import Publisher
from sparkpool.store.recipes import changed_keys
from sparkpool.store.storage import Disk
from tests.feeds import check_folder, contents, drop


def publish(folder, *names, keeping=()):
    with Publisher(folder, "report") as publisher:
        for name in (*names, "failed-attempt"):
            (publisher.staging / name).parent.make_folder()
            (publisher.staging / name).write_bytes(name.encode())
        kept = [file for file in (publisher.existing or {"files": []})["files"] if file["name"] in keeping]
        publisher.publish({}, [{"name": name} for name in names], kept)


def listed(folder):
    manifest = read_manifest(Location.of(folder))
    check_files(Location.of(folder), manifest)
    return {file["name"] for file in manifest["files"]}


def on_disk(folder):
    return contents(folder).keys() - {"_manifest.json", "_SUCCESS"}


def test_a_first_result_is_on_the_disk_before_it_appears(tmp_path, monkeypatch):
    folder, flushed = tmp_path / "out", set()
    monkeypatch.setattr(os, "fsync", lambda file: folder.exists() or flushed.add(os.fstat(file).st_ino))
    publish(folder, "a/one", "two")
    assert {(folder / name).stat().st_ino for name in ("a/one", "two", "_manifest.json")} <= flushed


@pytest.mark.parametrize("old", [set(), {"a/old", "b/stays"}], ids=["first", "replacing"])
def test_a_kill_at_any_step_leaves_the_old_or_the_new(tmp_path, storage, killed_after, old, monkeypatch):
    monkeypatch.setattr(Disk, "swap", lambda *_: False)  # as on NFS
    new, outcomes = {"a/new", "c/new"} | (old & {"b/stays"}), []
    for changes in itertools.count():
        folder = tmp_path / str(changes) / "out"
        if old:
            publish(folder, *old)
        with killed_after(changes) as fate:
            publish(folder, "a/new", "c/new", keeping=["b/stays"])
        if (folder / "_manifest.json").exists():
            assert listed(folder) in (old, new)
        if storage == "disk" and folder.exists():
            assert on_disk(folder) == listed(folder)

        with Publisher(folder, "report") as publisher:
            outcomes.append(listed(folder) if publisher.existing else set())
        assert on_disk(folder) == outcomes[-1]
        assert {file.name for file in folder.parent.iterdir()} <= {"out"}
        if not fate["killed"]:
            break
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == [old, new]
    assert (folder / "_SUCCESS").exists()


@pytest.mark.skipif(sys.platform not in ("linux", "darwin"), reason="needs an atomic exchange")
def test_a_folder_that_is_being_replaced_is_never_absent(tmp_path, killed_after):
    publish(tmp_path / "out", "old")
    for changes in itertools.count():
        with killed_after(changes) as fate:
            publish(tmp_path / "out", "new")
        assert listed(tmp_path / "out") in ({"old"}, {"new"})
        if not fate["killed"]:
            break


@pytest.mark.parametrize("key", ["same", "other", None])
def test_only_a_job_with_the_same_key_takes_up_what_was_staged(tmp_path, storage, key):
    with Publisher(tmp_path / "out", "report", resume="same") as publisher:
        (publisher.staging / "done").write_bytes(b"")
        publisher.keeps_staging = True
    with Publisher(tmp_path / "out", "report", resume=key) as publisher:
        assert (publisher.staging / "done").exists() == (key == "same")
    assert os.listdir(tmp_path) == []


def test_a_late_attempt_cannot_add_a_file(tmp_path, monkeypatch):
    with Publisher(tmp_path / "out", "report") as publisher:
        (publisher.staging / "won").write_bytes(b"")
        keep_only = module.keep_only

        def and_then_a_straggler(*arguments):
            kept = keep_only(*arguments)
            publisher.staging.make_folder()
            (publisher.staging / "lost").write_bytes(b"")
            return kept

        monkeypatch.setattr(module, "keep_only", and_then_a_straggler)
        publisher.publish({}, [{"name": "won"}])
    assert on_disk(tmp_path / "out") == {"won"}
    assert os.listdir(tmp_path) == ["out"]


def test_files_that_stay_are_not_copied(tmp_path, storage):
    publish(tmp_path / "out", "a/stays", "b/goes")
    before = (tmp_path / "out/a/stays").stat()
    publish(tmp_path / "out", "c/new", keeping=["a/stays"])
    assert os.path.samestat(before, (tmp_path / "out/a/stays").stat())
    assert sorted(os.listdir(tmp_path / "out")) == ["_SUCCESS", "_manifest.json", "a", "c"]


def test_a_replaced_folder_keeps_its_permissions(tmp_path):
    publish(tmp_path / "out", "old")
    (tmp_path / "out").chmod(0o750)
    publish(tmp_path / "out", "new")
    assert (tmp_path / "out").stat().st_mode & 0o7777 == 0o750


@pytest.mark.parametrize("place", ["team/model", "team"])
def test_a_model_saved_in_a_team_folder_gets_its_group(toy, tmp_path, place):
    others = set(os.getgroups() if os.getuid() else [4242]) - {os.getgid()}
    if not others:
        pytest.skip("needs a second group")
    (team := tmp_path / "team").mkdir()
    os.chown(team, -1, min(others))
    team.chmod(0o2775)
    pickle.loads(pickle.dumps(Encoder.load(toy.model))).save(tmp_path / place)  # as a new, unsaved model
    assert {file.stat().st_gid for file in [team, *team.rglob("*")]} == {min(others)}


def test_files_of_others_are_never_replaced(tmp_path, storage):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/notes").write_text("mine")
    with pytest.raises(SparkpoolError, match="did not write it"):
        publish(tmp_path / "theirs", "new")
    publish(tmp_path / "out", "old")
    (tmp_path / "out/notes").write_text("mine")
    with pytest.raises(SparkpoolError, match="would delete notes"):
        publish(tmp_path / "out", "new")
    assert (on_disk(tmp_path / "theirs"), on_disk(tmp_path / "out")) == ({"notes"}, {"old", "notes"})


def test_a_job_that_has_lost_its_lock_or_a_file_publishes_nothing(tmp_path):
    with Publisher(tmp_path / "out", "report") as publisher, pytest.raises(SparkpoolError, match="share"):
        publisher.publish({}, [{"name": "on-another-machine"}])
    with Publisher(tmp_path / "out", "report") as publisher:
        (tmp_path / ".out.lock").unlink()
        with pytest.raises(SparkpoolError, match="Another job"):
            publisher.publish({}, [])
    assert os.listdir(tmp_path) == []


def test_a_setting_newer_than_the_manifest_counts_as_off():
    manifest = {"settings": {"text": ["a"]}, "inputs": [1]}
    assert changed_keys(manifest, {"settings": {"text": ("a",), "new": False, "newer": None}}) == []
    assert changed_keys(manifest, {"settings": {"new": True}, "inputs": [2]}) == ["settings (new)", "inputs"]


@pytest.mark.parametrize("storage", ["no hard links", "no folder renames"], indirect=True)
@pytest.mark.parametrize(
    "command", [("encode", "--partition-by", "day", "--changed-only"), ("stream", "--once")]
)
def test_a_mounted_bucket_takes_nightly_runs_and_a_deletion(cli, toy, save, tmp_path, storage, command):
    out, inodes = tmp_path / "out", []
    for day in (1, 2, 3):
        drop(tmp_path / f"in/{day}.csv", [day], day=day)
        assert cli(*command, "--model", toy.model, "--input", tmp_path / "in", "--output", out).code == 0
        inodes.append(min(out.rglob("*.parquet")).stat().st_ino)
    assert cli("delete", out, "--column", "id", "--values", save("ids.txt", "2")).code == 0
    assert set(inodes) == {min(out.rglob("*.parquet")).stat().st_ino}
    check_folder(toy, out, [1, 3])
