"""Publishing a folder, so that readers find the old result, the new one or, briefly, none."""

import json
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Generic, Self, cast

from sparkpool.errors import OutOfDateError, SparkpoolError
from sparkpool.store.formats import FileEntry, Kind, Manifest, Recipe, Stamp
from sparkpool.store.location import Location, PathLike, storage_errors
from sparkpool.store.lock import acquire_lock
from sparkpool.store.manifest import (
    MANIFEST,
    SUCCESS,
    M,
    check_files,
    new_manifest,
    read_manifest,
    write_json,
)
from sparkpool.store.stream_folder import CHECKPOINT, settle_batches

# On an object store: the files that a publish is adding or retiring, so that a crash can be tidied up.
_PENDING = "_pending.json"
# What Hadoop, macOS, NFS and our own drafts leave in a folder.
_LITTER = re.compile(r"\..+\.(crc|[0-9a-f]{32}\.tmp)|\.DS_Store|\._.*|\.nfs.*")


def new_staging(folder: Location) -> Location:
    """A sibling, because Polars and DuckDB would read a staging folder inside the output."""
    return folder.parent / f".{folder.name}.staging-{uuid.uuid4().hex}"


def discard(staging: Location) -> None:
    with suppress(OSError):  # a task that is being killed may still write there; the next start sweeps
        staging.delete()


@contextmanager
def sealed(staging: Location) -> Iterator[Location]:
    """`staging` under a name that no task knows. An attempt that lost a speculative race may still be
    running, and must not add a file to what is being published."""
    if not staging.storage.renames:  # there only the chosen files are moved
        yield staging
        return
    staging.move_to(hidden := staging.parent / f"{staging.name[:-32]}{uuid.uuid4().hex}")
    try:
        yield hidden
    finally:
        discard(hidden)


class Publisher(Generic[M]):
    """Holds the lock on a folder. Write files into `staging`, then call `publish`.

    `existing` is the manifest of what the folder holds now, or None. With a `resume` key, `staging` is what
    an unfinished job with the same key left, if there was one.
    """

    def __init__(self, folder: Location | PathLike, kind: Kind, resume: str | None = None) -> None:
        self.folder = Location.of(folder).resolved()
        self.kind: Kind = kind
        if not self.folder.name:
            raise SparkpoolError(f"Cannot write to the root {self.folder}. Name a folder inside it.")
        self.staging = new_staging(self.folder)
        self.retired = self.folder.parent / f".{self.folder.name}.retired"
        self.existing: M | None = None
        self.keeps_staging = False  # on leaving, for a later job to resume
        self._mark = resume and f"_resume-{resume}"

    def __enter__(self) -> Self:
        with storage_errors(f"write to {self.folder}"), ExitStack() as stack:
            self.folder.parent.make_folder()
            self.lock = acquire_lock(self.folder)
            stack.callback(lambda: self.lock.release(self.keeps_staging))
            self._recover()
            self.existing = self._read_existing()
            self.staging.make_folder()
            stack.callback(lambda: None if self.keeps_staging else discard(self.staging))
            if self._mark:
                (self.staging / self._mark).write_bytes(b"")
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def is_up_to_date(self, recipe: Recipe, overwrite: bool) -> bool:
        """Whether the folder was made from `recipe`. One made from another needs `overwrite`."""
        if self.existing is None:
            return False
        if overwrite:
            self._check_nothing_foreign()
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
        with storage_errors(f"write to {self.folder}"), sealed(self.staging) as staging:
            manifest = new_manifest(self.kind, manifest, [*kept, *keep_only(staging, files)])
            self._check_nothing_foreign()
            self.lock.check()
            staying = _names(manifest) - {file["name"] for file in files}
            storage = self.folder.storage
            if not storage.renames or (self.existing and staying and not storage.links):
                self._switch_manifest(staging, manifest, files)
            else:
                self._switch_folder(staging, manifest, staying)
        self.existing = manifest
        return manifest

    def _switch_folder(self, staging: Location, manifest: Manifest, staying: set[str]) -> None:
        if self.existing:
            staging.flush()  # the old result is about to go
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
        self._settle_pending()
        # Where listing the siblings means listing all below them, that takes a reason.
        if self.folder.storage.lists_folders or self.lock.follows_crash:
            self._sweep()
        if self.folder.is_folder() and (self.folder / MANIFEST).exists():
            settle_batches(self.folder)

    def _sweep(self) -> None:
        abandoned, mark = re.compile(re.escape(f".{self.folder.name}.staging-") + "[0-9a-f]{32}"), self._mark
        for sibling in (each for each in self.folder.parent.children() if abandoned.fullmatch(each.name)):
            if not (mark and (sibling / mark).exists()):
                discard(sibling)
            elif self.folder.storage.renames:  # out of the reach of tasks that have outlived their job
                sibling.move_to(self.staging)
                mark = None
            else:
                self.staging, mark = sibling, None

    def _settle_retired(self) -> None:
        if self.retired.exists() and not self.folder.exists():
            self.retired.move_to(self.folder)
        elif self.retired.exists():  # renamed first, so that half of it can never be put back
            self.retired.move_to(trash := new_staging(self.folder))
            discard(trash)

    def _settle_pending(self) -> None:
        if not (self.folder / _PENDING).exists():
            return
        manifest = read_manifest(self.folder) if (self.folder / MANIFEST).exists() else None
        for name in set(json.loads((self.folder / _PENDING).read_bytes())) - _names(manifest):
            (self.folder / name).delete()
        if manifest:
            (self.folder / SUCCESS).write_bytes(b"")
        (self.folder / _PENDING).delete()

    def _read_existing(self) -> M | None:
        if self.folder.is_folder() and (self.folder / MANIFEST).exists():
            return cast(M, read_manifest(self.folder, self.kind))
        if self.folder.files():
            raise SparkpoolError(
                f"{self.folder} exists and sparkpool did not write it, so it is left alone, "
                "even with --overwrite. Choose a new or empty folder."
            )
        return None

    def _check_nothing_foreign(self) -> None:
        own = _names(self.existing) | {MANIFEST, SUCCESS}
        for file in self.folder.files():
            name = file.location.relative_to(self.folder)
            if not own & {name, name.partition("/")[0]} and not _LITTER.fullmatch(file.location.name):
                raise SparkpoolError(
                    f"Replacing {self.folder} would delete {name}, which is not part of that result. "
                    "Move it out, or choose another folder."
                )


class ChosenInputs(list[Stamp]):
    """The stamps of an input, but for folders that have no say in the result. A manifest may list those."""

    def __init__(self, stamps: Sequence[Stamp], passed_over: Sequence[Location]) -> None:
        self._passed_over = tuple(f"{folder}/" for folder in passed_over)
        super().__init__(self.among(stamps))

    def among(self, stamps: Sequence[Stamp]) -> list[Stamp]:
        return [stamp for stamp in stamps if not stamp.get("path", "").startswith(self._passed_over)]


def changed_keys(manifest: Mapping[str, Any], recipe: Recipe) -> list[str]:
    """Where `manifest` differs from `recipe`, as in "inputs" or "settings (method)"."""
    changed = []
    for key, wanted in json.loads(json.dumps(recipe)).items():
        found = manifest.get(key)
        if isinstance(recipe[key], ChosenInputs) and isinstance(found, list):
            found = recipe[key].among(found)
        if isinstance(found, dict) and isinstance(wanted, dict):
            # A setting that is newer than the manifest was off when it was written.
            names = [name for name, value in wanted.items() if found.get(name, value and None) != value]
            changed += [f"{key} ({', '.join(names)})"] if names else []
        elif found != wanted:
            changed.append(key)
    return changed


def with_sizes(folder: Location, files: Sequence[FileEntry]) -> list[FileEntry]:
    sizes = {stored.location.relative_to(folder): stored.size for stored in folder.files()}
    wanted = {file["name"] for file in files}
    if lost := sorted(wanted - sizes.keys()):
        raise SparkpoolError(
            f"A task wrote {lost[0]}, but the driver cannot see it in {folder.parent}. "
            "Choose an output that the driver and all executors share."
        )
    return [{**file, "size": sizes[file["name"]]} for file in files]


def keep_only(folder: Location, files: Sequence[FileEntry]) -> list[FileEntry]:
    """Delete what failed or duplicate tasks left in `folder`, and return `files` with their sizes."""
    wanted = {file["name"] for file in files}
    for stored in folder.files():
        if stored.location.relative_to(folder) not in wanted:
            stored.location.delete()
    holding = {name.partition("/")[0] for name in wanted}
    for child in folder.children():
        if child.name not in holding:  # a folder that is empty by now
            child.delete()
    return with_sizes(folder, files)


def _names(manifest: Manifest | None) -> set[str]:
    """Its files, and a stream's checkpoint folder."""
    if not manifest:
        return set()
    return {file["name"] for file in manifest["files"]} | ({CHECKPOINT} if "stream" in manifest else set())
