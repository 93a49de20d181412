"""What an output has taken of its input files. A stream and `--changed-only` both keep this record."""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from sparkpool.sources.files import CorpusFile
from sparkpool.sources.taken.log_names import unrotated
from sparkpool.store.location import StoredFile

ERASED_NAME = "(erased)"  # stands for the name of a file whose path held an erased value


@dataclass(frozen=True)
class Taken:
    """One file's entry, which follows its content from name to name. The field names are stored.

    An entry of release 0.1.0, or of storage that only Hadoop reaches, has only a name, a size and a time.
    """

    name: str
    size: int
    modified_ns: int
    key: str = field(default_factory=lambda: uuid.uuid4().hex[:16])

    # The decompressed content that was taken. See `fingerprints`.
    sha256: str = ""
    length: int = 0
    start_hash: str = ""
    is_cut: bool = False  # It ends within a line.

    # What only a stream keeps.
    row_sample: str | None = None  # See `row_samples`. Empty if it gave no rows, and None if unknown.
    resume_byte: int = 0  # A place where a row starts, near the end, and the number of rows above it.
    resume_row: int = 0
    batch: int = 0  # The batch that holds its last rows, and its name at that time.
    read_as: str = ""
    former_names: tuple[str, ...] = ()
    displaced: bool = False  # Another file has its name now.
    ignored: bool = False  # The entry only says that the file with this name, size and time needs no work.

    # What only `--changed-only` keeps.
    partitions: tuple[str | None, ...] = ()
    where: str | None = None

    @classmethod
    def ignoring(cls, name: str, file: "StoredFile | Taken", sha256: str = "") -> "Taken":
        """For a damaged file, or for what is left behind when the rows go on under another name.

        Only the latter has a `sha256`, by which it is still known after it has been archived.
        """
        return cls(name, file.size, file.modified_ns, key=f"/{name}", sha256=sha256, ignored=True)

    def found_as(self, name: str, file: StoredFile) -> "Taken":
        """This entry, after its file was moved, touched or appended to."""
        left = [] if unrotated(name) == unrotated(self.name) else [unrotated(self.name)]
        return replace(
            self,
            name=name,
            size=file.size,
            modified_ns=file.modified_ns,
            read_as=self.read_as or self.name,
            former_names=tuple(dict.fromkeys([*self.former_names, *left])),
            displaced=False,
        )

    def without_names(self, names: set[str]) -> "Taken":
        """This entry with no trace of `names`. An earlier release used a file's name as its key."""
        entry = replace(
            self,
            key=uuid.uuid4().hex[:16] if self.key in names else self.key,
            read_as="" if self.read_as in names else self.read_as,
            former_names=tuple(name for name in self.former_names if name not in names),
        )
        return (
            replace(entry, name=ERASED_NAME, former_names=(), displaced=True) if self.name in names else entry
        )


def stamp(file: StoredFile | Taken) -> tuple[int, int]:
    """A file whose size and time are unchanged is not opened again."""
    return file.size, file.modified_ns


def is_same_time(before: int, now: int) -> bool:
    """Tools that move files keep their time to the nanosecond, microsecond, millisecond or second."""
    return abs(before - now) <= 1000 or now in (before - before % 10**6, before - before % 10**9)


class WorkRecord:
    """The entries, indexed so that no question about one file walks through all of them."""

    def __init__(self, entries: Iterable[Taken] = ()) -> None:
        self._entries: dict[str, Taken] = {}
        self._index = defaultdict[tuple[str, object], dict[str, Taken]](dict)
        self.update(entries)

    def __iter__(self) -> Iterator[Taken]:
        return iter(self._entries.values())

    def __contains__(self, entry: Taken) -> bool:
        return self._entries.get(entry.key) == entry

    def update(self, entries: Iterable[Taken]) -> None:
        """Each replaces the entry with the same key."""
        for entry in entries:
            if before := self._entries.pop(entry.key, None):
                for term in _index_terms(before):
                    del self._index[term][before.key]
                    if not self._index[term]:
                        del self._index[term]
            self._entries[entry.key] = entry
            for term in _index_terms(entry):
                self._index[term][entry.key] = entry

    def with_displaced(self, changed: list[Taken]) -> list[Taken]:
        """`changed`, and the entries that lose their names to them, so that a name has one entry."""
        keys = {entry.key for entry in changed}
        holders = (self.named(entry.name) for entry in changed if not entry.ignored)
        return [*(replace(old, displaced=True) for old in holders if old and old.key not in keys), *changed]

    def is_unchanged(self, name: str, file: StoredFile) -> bool:
        entries = self.named(name), self._entries.get(f"/{name}")
        return any(entry and stamp(entry) == stamp(file) for entry in entries)

    def named(self, name: str) -> Taken | None:
        return next(iter(self._find("name", name)), None)

    def once_named(self, name: str) -> list[Taken]:
        """The entries that have or had this name, compression and rotation aside. The newest comes last."""
        return self._find("unrotated name", unrotated(name))

    def with_content(self, file: CorpusFile, sha256: str) -> list[Taken]:
        return _with_folder_columns(file, self._find("content", sha256))

    def left_behind_with_content(self, file: CorpusFile, sha256: str) -> list[Taken]:
        return _with_folder_columns(file, self._find("left behind", sha256))

    def with_start(self, file: CorpusFile, start_hash: str) -> list[Taken]:
        return _with_folder_columns(file, self._find("start", start_hash))

    def with_size_and_time(self, file: CorpusFile, size: int) -> list[Taken]:
        """Of the entries that have no hash, those that may be `file`."""
        entries = _with_folder_columns(file, self._find("size", size))
        return [entry for entry in entries if is_same_time(entry.modified_ns, file.stored.modified_ns)]

    def _find(self, kind: str, value: object) -> list[Taken]:
        return list(self._index.get((kind, value), {}).values())


def _with_folder_columns(file: CorpusFile, entries: list[Taken]) -> list[Taken]:
    """The same bytes under `day=1/` and under `day=2/` are different rows."""
    return [entry for entry in entries if replace(file, name=entry.name).partitions == file.partitions]


def _index_terms(entry: Taken) -> set[tuple[str, object]]:
    if entry.ignored:
        return {("left behind", entry.sha256)} if entry.sha256 else set()
    terms: set[tuple[str, object]] = {("content", entry.sha256) if entry.sha256 else ("size", entry.size)}
    terms.update(("unrotated name", name) for name in (unrotated(entry.name), *entry.former_names))
    if entry.start_hash:
        terms.add(("start", entry.start_hash))
    if not entry.displaced:
        terms.add(("name", entry.name))
    return terms
