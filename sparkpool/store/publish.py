"""Publishing a folder, so that readers find the old result, the new one or, briefly, none."""

import json
import os
import re
import stat
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Generic, Self

from sparkpool.errors import OutOfDateError, SparkpoolError
from sparkpool.store.delta_log import check_outside_tables, is_delta
from sparkpool.store.formats import FileEntry, Kind, Manifest, Recipe
from sparkpool.store.location import Location, PathLike, storage_errors
from sparkpool.store.lock import acquire_lock
from sparkpool.store.manifest import (
    DRAFT_NAME,
    MANIFEST,
    SUCCESS,
    M,
    check_files,
    delete_drafts,
    new_manifest,
    read_manifest,
    write_json,
)
from sparkpool.store.recipes import changed_keys
from sparkpool.store.stream_folder import CHECKPOINT, settle_batches

# On an object store: the files that a publish is adding or retiring, so that the next job can clean
# up after a crash.
_PENDING = "_pending.json"
# Files that Hadoop, macOS, NFS and `write_json` leave in a folder, and that may be deleted with it.
_DISPOSABLE = re.compile(rf"\..+\.crc|\.DS_Store|\._.*|\.nfs.*|{DRAFT_NAME.pattern}")


def new_staging(folder: Location) -> Location:
    """A new staging folder's location. It is beside the output, since Polars and DuckDB read all inside."""
    return folder.parent / f".{folder.name}.staging-{uuid.uuid4().hex}"


def make_staging(staging: Location, folder: Location) -> None:
    """The staging folder will replace `folder` or join it, so it gets that folder's group and permissions."""
    staging.make_folder()
    if staging.on_disk:
        with suppress(OSError):  # There is no such folder yet, or the storage or this user cannot set them.
            status = os.stat(folder.path)
            with suppress(PermissionError):  # Only a member of a group may give it a folder.
                os.chown(staging.path, -1, status.st_gid)
            os.chmod(staging.path, stat.S_IMODE(status.st_mode) | stat.S_IRWXU)


def discard(staging: Location) -> None:
    # A task that is being killed may still write there. If so, the next job deletes the folder.
    with suppress(OSError):
        staging.delete()


@contextmanager
def sealed(staging: Location, by_rename: bool) -> Iterator[Location]:
    """Rename `staging` to a name that no task knows, and delete what is left of it afterwards.

    With speculative execution, a duplicate task may still be running. It must not add a file to what is
    being published.
    """
    if not by_rename:  # then only the listed files are moved, so a late one is harmless
        yield staging
        return
    prefix, _, _old_id = staging.name.rpartition("-")
    hidden = staging.parent / f"{prefix}-{uuid.uuid4().hex}"
    staging.move_to(hidden)
    try:
        yield hidden
    finally:
        discard(hidden)


class Publisher(Generic[M]):
    """Holds the lock on a folder. Write files into `staging`, then call `publish`.

    `existing` is the manifest of what the folder holds now, or None. With a `resume` key, `staging` starts
    with the files that an unfinished job with the same key left behind, if there was one.
    """

    def __init__(self, folder: Location | PathLike, kind: Kind, resume: str | None = None) -> None:
        self.folder = Location.of(folder).resolved()
        self.kind: Kind = kind
        if not self.folder.name:
            raise SparkpoolError(f"Cannot write to the root {self.folder}. Name a folder inside it.")
        self.staging = new_staging(self.folder)
        self.retired = self.folder.parent / f".{self.folder.name}.retired"
        self.existing: M | None = None
        self.by_rename = False  # whether whole folders are renamed here, or files moved as on an object store
        self.keeps_staging = False  # whether to keep `staging` on exit, so that a later job can resume
        self._resume_marker = resume and f"_resume-{resume}"

    def __enter__(self) -> Self:
        with storage_errors(f"write to {self.folder}"), ExitStack() as stack:
            check_outside_tables(self.folder)
            self.folder.parent.make_folder()
            self.lock = acquire_lock(self.folder)
            stack.callback(lambda: self.lock.release(self.keeps_staging))
            # The trial has the name of a staging folder, so that the next job clears it away after a kill.
            storage, trial = self.folder.storage, new_staging(self.folder)
            self.by_rename = storage.with_retries(storage.renames_folders, trial.path)
            self._recover()
            self.existing = self._read_existing()
            make_staging(self.staging, self.folder)
            stack.callback(lambda: None if self.keeps_staging else discard(self.staging))
            if self._resume_marker:
                (self.staging / self._resume_marker).write_bytes(b"")
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def is_up_to_date(self, recipe: Recipe, overwrite: bool) -> bool:
        """Whether the folder was made from `recipe`. Raises if it was made otherwise, unless `overwrite`."""
        if self.existing is None:
            return False
        if overwrite:
            self._check_no_foreign_files()
            return False
        changed = changed_keys(self.existing, recipe)
        if changed:
            raise OutOfDateError(
                f"{self.folder} already holds a result made with other {' and '.join(changed)}. "
                "Pass --overwrite to replace it, or choose another folder."
            )
        check_files(self.folder, self.existing)
        return True

    def publish(self, manifest: M, files: Sequence[FileEntry], kept: Sequence[FileEntry] = ()) -> M:
        """Make the staged `files` the folder's content. Drops the other staged files.

        `kept` are entries of the existing manifest whose files stay as they are.
        """
        with storage_errors(f"write to {self.folder}"), sealed(self.staging, self.by_rename) as staging:
            manifest = new_manifest(self.kind, manifest, [*kept, *keep_only(staging, files)])
            staging.flush()  # Or a power cut could leave a manifest beside files that were never stored.
            self._check_no_foreign_files()
            self.lock.check()
            staying = _names(manifest) - {file["name"] for file in files}
            if not self.by_rename or (self.existing and staying and not self.folder.storage.links):
                self._switch_manifest(staging, manifest, files)
            else:
                self._switch_folder(staging, manifest, staying)
        self.existing = manifest
        return manifest

    def _switch_folder(self, staging: Location, manifest: Manifest, staying: set[str]) -> None:
        """Publish by completing the staging folder and renaming it to the output."""
        for file in (file.location for name in staying for file in (self.folder / name).files()):
            (target := staging / file.relative_to(self.folder)).parent.make_folder()
            file.link_to(target)
        write_json(staging / MANIFEST, manifest)
        (staging / SUCCESS).write_bytes(b"")
        if self.folder.exists():
            if staging.swap_with(self.folder):
                return
            self.folder.move_to(self.retired)
        try:
            staging.move_to(self.folder)
        finally:
            self._settle_retired()

    def _switch_manifest(self, staging: Location, manifest: Manifest, staged: Sequence[FileEntry]) -> None:
        """Publish by moving the new files in beside the old ones, and then replacing the manifest."""
        self.folder.make_folder()
        write_json(self.folder / _PENDING, sorted(_names(manifest) | _names(self.existing)))
        for name in sorted(file["name"] for file in staged):
            (self.folder / name).parent.make_folder()
            (staging / name).move_to(self.folder / name)
        self.lock.check()
        write_json(self.folder / MANIFEST, manifest)
        self._settle_pending()

    def _recover(self) -> None:
        """Finish or undo what a killed job left behind."""
        if self.folder.storage.renames:
            self._settle_retired()
            if self.folder.is_folder():
                delete_drafts(self.folder)
        self._settle_pending()
        # On GCS, listing the siblings lists every file below them, so it is done only after a crash.
        if self.folder.storage.lists_folders or self.lock.follows_crash:
            self._clear_abandoned_staging()
        if self.folder.is_folder() and (self.folder / MANIFEST).exists():
            settle_batches(self.folder)

    def _clear_abandoned_staging(self) -> None:
        """Delete the staging folders of earlier jobs, except for one that this job can resume."""
        abandoned = re.compile(re.escape(f".{self.folder.name}.staging-") + "[0-9a-f]{32}")
        mark = self._resume_marker
        for sibling in (each for each in self.folder.parent.children() if abandoned.fullmatch(each.name)):
            if not (mark and (sibling / mark).exists()):
                discard(sibling)
            elif self.by_rename:
                # Tasks of the earlier job may still be running, and do not know the new name.
                sibling.move_to(self.staging)
                mark = None
            else:
                self.staging, mark = sibling, None

    def _settle_retired(self) -> None:
        """Put the old result back if the new one never arrived, and otherwise delete it."""
        if self.retired.exists() and not self.folder.exists():
            self.retired.move_to(self.folder)
        elif self.retired.exists():  # rename first, so that a half-deleted result is never put back
            self.retired.move_to(trash := new_staging(self.folder))
            discard(trash)

    def _settle_pending(self) -> None:
        """Of the files that a publish was adding or retiring, delete those that the manifest omits."""
        if not (self.folder / _PENDING).exists():
            return
        manifest = read_manifest(self.folder) if (self.folder / MANIFEST).exists() else None
        unlisted = set(json.loads((self.folder / _PENDING).read_bytes())) - _names(manifest)
        for name in unlisted:
            (self.folder / name).delete()
        # An emptied partition's folder goes too, since its name may be that of an erased person.
        for name in _top_names(unlisted) - _top_names(_names(manifest)) - unlisted:
            if all(_DISPOSABLE.fullmatch(file.location.name) for file in (self.folder / name).files()):
                (self.folder / name).delete()
        if manifest:
            (self.folder / SUCCESS).write_bytes(b"")
        (self.folder / _PENDING).delete()

    def _read_existing(self) -> M | None:
        if self.folder.is_folder() and (self.folder / MANIFEST).exists():
            return read_manifest(self.folder, self.kind)
        if is_delta(self.folder):
            raise SparkpoolError(
                f"{self.folder} is a Delta table, and is never turned into a plain folder. If sparkpool "
                "created it, pass --output-format delta. Otherwise choose a new folder."
            )
        if self.folder.files():
            raise SparkpoolError(
                f"{self.folder} exists and sparkpool did not write it, so it is left alone, "
                "even with --overwrite. Choose a new or empty folder."
            )
        return None

    def _check_no_foreign_files(self) -> None:
        own = _names(self.existing) | {MANIFEST, SUCCESS}
        for name in self.folder.sizes():
            parts = name.split("/")
            if not own & {name, parts[0]} and not _DISPOSABLE.fullmatch(parts[-1]):
                raise SparkpoolError(
                    f"Replacing {self.folder} would delete {name}, which is not part of that result. "
                    "Move it out, or choose another folder."
                )


def with_sizes(folder: Location, files: Sequence[FileEntry]) -> list[FileEntry]:
    """`files` with their sizes in `folder`. Raises if one of them is not there."""
    sizes = folder.sizes()
    if lost := sorted({file["name"] for file in files} - sizes.keys()):
        raise SparkpoolError(
            f"A task wrote {lost[0]}, but the driver cannot see it in {folder.parent}. "
            "Choose an output that the driver and all executors share."
        )
    return [{**file, "size": sizes[file["name"]]} for file in files]


def keep_only(folder: Location, files: Sequence[FileEntry]) -> list[FileEntry]:
    """Delete what failed or duplicate tasks left in `folder`, and return `files` with their sizes."""
    wanted = {file["name"] for file in files}
    for name in folder.sizes().keys() - wanted:
        (folder / name).delete()
    needed = _top_names(wanted)
    for child in folder.children():
        if child.name not in needed:  # a folder that is empty by now
            child.delete()
    return with_sizes(folder, files)


def _top_names(paths: set[str]) -> set[str]:
    """The first part of each path, such as `day=1` of `day=1/part-0.parquet`."""
    return {path.partition("/")[0] for path in paths}


def _names(manifest: Manifest | None) -> set[str]:
    """The names of the manifest's files and, for a stream, of its checkpoint folder."""
    if not manifest:
        return set()
    return {file["name"] for file in manifest["files"]} | ({CHECKPOINT} if "stream" in manifest else set())
