"""Which files an input names, and what their names say about them."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from posixpath import splitext
from urllib.parse import unquote

from sparkpool.errors import SparkpoolError
from sparkpool.progress import log
from sparkpool.sources.read_options import FORMATS, BadRow, ReadOptions
from sparkpool.store.location import Location, StoredFile, storage_errors

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd", ".xz": "xz", ".zip": "zip"}
_FORMATS = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".tsv", ".tab"), "tsv"),
    **dict.fromkeys((".txt", ".text"), "text"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".xlsx", ".xlsm"), "xlsx"),
    ".csv": "csv",
}
_WILDCARD = re.compile(r"[*?[]")
_LOG = re.compile(r"(?:^|/)(?:_delta_log/|_spark_metadata/|\.hoodie|metadata/[^/]*\.metadata\.json$)")
_NOTES = re.compile(r"(readme|licen[cs]e)(\.(md|rst|txt))?", re.IGNORECASE)
_BESIDE_ARROW = re.compile(r"(dataset_info|dataset_dict|state)\.json|cache-[0-9a-f]{16}.*\.arrow")
_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz|zstd?))?|tgz|tbz2?|txz)$", re.IGNORECASE)


@dataclass(frozen=True)
class CorpusFile:
    stored: StoredFile
    name: str  # relative to the input; the base name for a single file
    is_whole_input: bool = False  # named by the user, not found in a folder
    may_grow: bool = False  # then bytes beyond `stored.size` are left for later, and are no fault
    rows_taken: int = 0  # rows up to this number, good or bad, were read before it grew, and are passed over
    among_tables: bool = False  # whether earlier files of its output were of other formats than plain text

    @property
    def codec(self) -> str | None:
        return _CODECS.get(splitext(self.name.lower())[1])

    @property
    def named_format(self) -> str | None:
        stem, suffix = splitext(self.name.lower())
        return _FORMATS.get(splitext(stem)[1] if self.codec else suffix)

    @property
    def partitions(self) -> dict[str, str | None]:
        """The columns that Hive-style folders such as `day=2024-01-31` stand for."""
        folders = (folder.partition("=") for folder in self.name.split("/")[:-1])
        return {
            unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for key, equals, value in folders
            if key and equals
        }


def is_temporary(name: str) -> bool:
    """Whether a path, relative to the input, is hidden or still being written, or lies in such a folder."""
    return any(
        part.startswith((".", "_", "~$")) or part.lower().endswith((".tmp", ".part", "._copying_"))
        for part in name.split("/")
    )


def list_files(input: str) -> list[CorpusFile]:
    """The files of a file, a folder or a glob, sorted by name."""
    place = Location.of(input)
    with storage_errors(f"list {place}"):
        if place.info().is_file:
            return [CorpusFile(stored, place.name, is_whole_input=True) for stored in place.files()]
        folder = InputFolder.of(place)
        found = folder.everything()
        folder.refuse_broken_links()
    files = {file.name: file for file in found if not is_temporary(file.name)}
    if not files:
        detail = " Names that start with . or _, or end in .tmp or .part, are left alone." if found else ""
        raise SparkpoolError(f"There are no files at {place}.{detail} Check --input.")
    return [files[name] for name in sorted(files)]


@dataclass(frozen=True)
class InputFolder:
    """A folder, and the pattern that chooses among the paths below it."""

    folder: Location
    pattern: tuple[str, ...]
    skipped: frozenset[str] = frozenset()  # folders that are not looked into

    @classmethod
    def of(cls, place: Location) -> "InputFolder":
        folder = place
        if not place.exists():  # a name that exists is never a pattern, even with brackets in it
            while _WILDCARD.search(folder.path) and not folder.is_folder():
                folder = folder.parent
        return cls(folder, () if folder == place else tuple(place.relative_to(folder).split("/")))

    @classmethod
    def to_watch(cls, input: str) -> "InputFolder":
        """It may be empty, but must be there: a mistyped path would be watched for ever."""
        place = Location.of(input)
        with storage_errors(f"list {place}"):
            watched = cls.of(place)
            if not watched.folder.is_folder():
                raise SparkpoolError(f"There is no folder at {watched.folder} to watch. Check --input.")
            _live_files(_above_partitions(watched.folder), [])
        return watched

    def everything(self) -> list[CorpusFile]:
        """Temporary names too."""
        found = [CorpusFile(f, f.location.relative_to(self.folder)) for f in self._below(self.folder, [])]
        found = [file for file in found if _matches(file.name.split("/"), self.pattern)]
        # A table's log lies among the files, or in a folder that a pattern or a partition has passed by.
        folders = {file.name[: mark.start()] for file in found if (mark := _LOG.search(file.name))}
        folders |= {"", *(file.name.rpartition("/")[0] for file in found if self.pattern)}
        for root in {_above_partitions(self.folder / name if name else self.folder) for name in folders}:
            found = _live_files(root, found)
        return found

    def _below(self, place: Location, parts: list[str]) -> list[StoredFile]:
        """Lists only the folders that can match."""
        if not self._may_hold(parts):
            return []
        is_narrowed = len(parts) < len(self.pattern) and "**" not in self.pattern[: len(parts) + 1]
        start = "".join(f"{part}/" for part in parts)
        if (is_narrowed or any(name.startswith(start) for name in self.skipped)) and place.is_folder():
            return [file for child in place.children() for file in self._below(child, [*parts, child.name])]
        return place.files()

    def _may_hold(self, parts: list[str]) -> bool:
        start = [*takewhile("**".__ne__, self.pattern[: len(parts)])]
        return "/".join(parts) not in self.skipped and _matches(parts, start)

    def files(self) -> list[CorpusFile]:
        with storage_errors(f"list {self.folder}"):
            return [file for file in self.everything() if not is_temporary(file.name)]

    def holds(self, name: str) -> bool:
        """Whether `files` would have a file of this name."""
        return _matches(name.split("/"), self.pattern) and not is_temporary(name)

    def refuse_broken_links(self) -> None:
        """pyarrow leaves them out of a listing, and their rows would be missing without a word."""
        for parent, folders, files in os.walk(top, followlinks=True) if (top := self.folder.on_disk) else ():
            above = Path(parent).relative_to(self.folder.path).parts
            folders[:] = [name for name in folders if self._may_hold([*above, name])]
            for name in files:
                path = os.path.join(parent, name)
                if not os.path.exists(path) and os.path.islink(path) and self.holds("/".join([*above, name])):
                    raise SparkpoolError(f"{path} is a link to a file that is not there. Mend or remove it.")


def _above_partitions(folder: Location) -> Location:
    return _above_partitions(folder.parent) if "=" in folder.name else folder


def _live_files(root: Location, files: list[CorpusFile]) -> list[CorpusFile]:
    """Without those that a Spark stream has written below `root` but not committed. Refuses other tables."""
    iceberg = (root.parent if root.name == "data" else root) / "metadata"
    marks = [root / name for name in ("_delta_log", ".hoodie", ".hoodie_partition_metadata")]
    marks += [c for c in iceberg.children() if ".metadata.json" in c.name] if iceberg.is_folder() else []
    if any(map(Location.exists, marks)):
        raise SparkpoolError(
            f"{root} holds files of a Delta, Iceberg or Hudi table, which include deleted and replaced rows. "
            "Read the table with --table instead of --input, and choose partitions with --where."
        )
    if not (sink_log := root / "_spark_metadata").is_folder():
        return files
    pages = [page for page in sink_log.children() if re.fullmatch(r"\d+(\.compact)?", page.name)]
    first = max((int(page.name.split(".")[0]) for page in pages if "." in page.name), default=0)
    logged = b"".join(page.read_bytes() for page in pages if int(page.name.split(".")[0]) >= first)
    live, below = set(re.findall(r'"path":"[^"]*/([^"/]*)"', str(logged))), f"{root.path}/"
    return [f for f in files if (at := f.stored.location).name in live or not at.path.startswith(below)]


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether the pattern matches the path or one of its folders. `**` stands for any run of folders."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def with_formats(
    files: Sequence[CorpusFile], options: ReadOptions
) -> tuple[list[tuple[CorpusFile, str]], list[BadRow]]:
    """The files that hold data, each with its format, and the ones that may or may not."""
    data, known, doubtful = [], [], []
    has_arrow = any(file.named_format == "arrow" for file in files)
    for file in files:
        name = "" if file.is_whole_input else file.stored.location.name
        if _NOTES.fullmatch(name) or (has_arrow and _BESIDE_ARROW.fullmatch(name)):
            log.warning("Skipping %s, which is documentation or a cache, going by its name.", file.name)
        elif file.stored.size:
            data.append(file)
    named = {file.named_format for file in data}
    if options.format in named and len(named) > 1:
        odd = next(file.name for file in data if file.named_format != options.format)
        log.warning("Reading every file as %s, even those named otherwise, like %s.", options.format, odd)
    is_plain = named == {"text"} and not (options.format or options.delimiter)
    if is_plain and len(data) > 1 and sum(file.stored.size for file in data) < len(data) << 16:
        log.warning("Each line of these files is a row. If each file is one text, give --format documents.")
    narrow = "narrow --input with a pattern such as 'folder/*.csv'"
    for file in data:
        format, reason = options.format or file.named_format, ""
        if _TAR.search(file.name):
            reason = "It is a tar archive. Unpack it, and give its folder as --input."
        elif format is None:
            reason = (
                f"Its name does not tell its format. Give --format {'|'.join(FORMATS[:-1])}, "
                f"or --format documents if each file is one text, or {narrow}."
            )
        elif format == "text" and options.delimiter:  # as spreadsheets save tab-delimited tables
            format = "tsv" if options.delimiter == "\t" else "csv"
        elif format == "text" and not options.format and (file.among_tables or named - {"text", None}):
            reason = f"It is plain text among files of another format. Move it, or {narrow}."
        if reason:
            doubtful.append(BadRow(file.name, None, reason))
        else:
            known.append((file, str(format)))
    return known, doubtful
