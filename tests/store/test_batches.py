import itertools

import pytest

from sparkpool.errors import SparkpoolError
from sparkpool.sources.taken.ledger import Ledger
from sparkpool.sources.taken.record import Taken
from sparkpool.store.formats import total_counts
from sparkpool.store.location import Location
from sparkpool.store.manifest import check_files, read_manifest
from sparkpool.store.publish import Publisher, keep_only, new_staging
from sparkpool.store.stream_folder import append_batch, first_manifest, read_history

MODEL = {"fingerprint": "", "location": None, "method": "mean", "width": 1}
HEADER = {"model": MODEL, "inputs": [], "settings": {}, "schema": [], "key_columns": [], "writer": "arrow"}


def run(path, names):
    """What a stream does, with a file of one row for each name that is new."""
    with Publisher(path, "features") as publisher:
        folder = publisher.folder
        number = (publisher.existing or publisher.publish(first_manifest(HEADER, "files"), []))["stream"][
            "batches"
        ]
        ledger = Ledger(folder, number)
        for name in [name for name in names if not ledger.record.named(name)]:
            (staging := new_staging(folder)).make_folder()
            (staging / f"{name}.parquet").write_bytes(b"row")
            files = keep_only(staging, [{"name": f"{name}.parquet", "rows": 1}])
            ledger.add_page([Taken(name, 1, 1)])
            record = {"batch": number, "files": files, "counts": total_counts(files)}
            append_batch(
                folder,
                staging,
                record,
                read_manifest(folder, with_batches=False),
                lambda: None,
                publisher.by_rename,
            )
            number += 1


def test_a_kill_at_any_step_loses_and_doubles_nothing(tmp_path, storage, killed_after):
    for changes in itertools.count():
        path = tmp_path / str(changes)
        with killed_after(changes) as fate:
            run(path, "ab")
        if (path / "_manifest.json").exists():
            check_files(Location.of(path), read_manifest(Location.of(path)))
        run(path, "cba")

        manifest = read_manifest(Location.of(path))
        assert sorted(file.stem for file in path.rglob("*.parquet")) == ["a", "b", "c"]
        assert manifest["counts"]["rows"] == sum(file.get("rows", 0) for file in manifest["files"]) == 3
        assert [record["batch"] for record in read_history(Location.of(path), manifest)] == [0, 1, 2]
        assert not list(path.rglob("*.tmp"))
        if not fate["killed"]:
            break
    assert changes > 10


def test_the_manifest_does_not_grow_and_the_ledger_is_merged(tmp_path):
    names, path = [f"f{number}" for number in range(60)], tmp_path / "out"
    run(path, names[:10])
    size = (path / "_manifest.json").stat().st_size
    run(path, names)
    assert (path / "_manifest.json").stat().st_size == size

    run(path, [*names, "new"])
    assert sorted(file.name for file in (path / "_checkpoint").iterdir()) == [
        "files-0-59.json",
        "files-60-60.json",
    ]
    assert [entry.name for entry in Ledger(Location.of(path), 61).record] == [*names, "new"]


def test_a_gap_in_the_checkpoint_or_the_batches_is_refused(tmp_path):
    run(path := tmp_path / "out", "abc")
    (path / "_checkpoint/files-1-1.json").unlink()
    with pytest.raises(SparkpoolError, match="checkpoint"):
        run(path, "abc")
    assert (path / "_checkpoint/files-2-2.json").exists()
    Location.of(path / "batch=1").delete()
    with pytest.raises(SparkpoolError, match=r"batch=1/_batch\.json is missing"):
        read_manifest(Location.of(path))
