"""Lists the files of an input, and tells their format and compression from their names."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from posixpath import splitext
from statistics import fmean
from urllib.parse import unquote

from sparkpool.errors import SparkpoolError
from sparkpool.progress import log
from sparkpool.sources.files.table_logs import (
    LOG_IN_PATH,
    WRITE_ID,
    committed_by_spark_stream,
    refuse_table,
    table_root,
    uncommitted_by_databricks,
)
from sparkpool.sources.read_options import FORMATS, BadRow, ReadOptions
from sparkpool.store.location import Location, StoredFile, storage_errors

CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd", ".xz": "xz", ".zip": "zip"}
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
_DOCUMENTATION = re.compile(r"(readme|licen[cs]e)(\.(md|rst|txt))?", re.IGNORECASE)
_HUGGING_FACE_SIDE_FILE = re.compile(r"(dataset_info|dataset_dict|state)\.json|cache-[0-9a-f]{16}.*\.arrow")
_SPLIT_NAME = re.compile(r"(?<![^-_./])(train|test|validation|valid|val|dev)(?![^-_./])", re.IGNORECASE)
_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz|zstd?))?|tgz|tbz2?|txz)$", re.IGNORECASE)


@dataclass(frozen=True)
class CorpusFile:
    stored: StoredFile
    name: str  # relative to the input; the base name for a single file
    is_whole_input: bool = False  # named by the user, not found in a folder
    may_grow: bool = False  # whether growth is allowed; bytes past `stored.size` are then left for later
    rows_taken: int = 0  # rows up to this number, good or bad, are skipped because an earlier run read them
    among_tables: bool = False  # whether the output already has rows from formats other than plain text
    resume_byte: int = 0  # reading starts at this row boundary; only for a file that can be entered midway
    resume_row: int = 0  # the number of rows above `resume_byte`
    earlier_format: str | None = None  # what its name told before it was rotated, as to `app.jsonl.1`

    @property
    def codec(self) -> str | None:
        return CODECS.get(splitext(self.name.lower())[1])

    @property
    def named_format(self) -> str | None:
        stem, suffix = splitext(self.name.lower())
        return _FORMATS.get(splitext(stem)[1] if self.codec else suffix, self.earlier_format)

    @property
    def partitions(self) -> dict[str, str | None]:
        return folder_columns(self.name)


def folder_columns(name: str) -> dict[str, str | None]:
    """The columns that Hive-style folders such as `day=2024-01-31` stand for."""
    folders = (folder.partition("=") for folder in name.split("/")[:-1])
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, equals, value in folders
        if key and equals
    }


def is_temporary(name: str) -> bool:
    """Whether any part of a path, relative to the input, is named as hidden or as still being written."""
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
    """A folder, and a glob pattern for the paths below it. An empty pattern matches them all."""

    folder: Location
    pattern: tuple[str, ...]  # split at its slashes
    skipped: frozenset[str] = frozenset()  # subfolders that are not listed

    @classmethod
    def of(cls, place: Location) -> "InputFolder":
        """Split a path into the folder before its first wildcard, and the rest."""
        folder = place
        if not place.exists():  # a name that exists is never a pattern, even with brackets in it
            while _WILDCARD.search(folder.path) and not folder.is_folder():
                folder = folder.parent
        return cls(folder, () if folder == place else tuple(place.relative_to(folder).split("/")))

    @classmethod
    def to_watch(cls, input: str) -> "InputFolder":
        """The input of a stream. The folder must exist, or a mistyped path would be watched for ever."""
        place = Location.of(input)
        with storage_errors(f"list {place}"):
            watched = cls.of(place)
            if not watched.folder.is_folder():
                raise SparkpoolError(f"There is no folder at {watched.folder} to watch. Check --input.")
            refuse_table(table_root(watched.folder))
        return watched

    def everything(self) -> list[CorpusFile]:
        """The committed files that match the pattern, including those with temporary names."""
        found = [CorpusFile(f, f.location.relative_to(self.folder)) for f in self._list(self.folder, [])]
        found = [file for file in found if _matches(file.name.split("/"), self.pattern)]
        # A log may be among the listed files, above the input, or beside files that the pattern chose.
        folders = {file.name[: match.start()] for file in found if (match := LOG_IN_PATH.search(file.name))}
        folders |= {"", *(file.name.rpartition("/")[0] for file in found if self.pattern)}
        for root in {table_root(self.folder / name if name else self.folder) for name in folders}:
            found = _committed_files(root, found)
        written = {file.stored.location.parent for file in found if WRITE_ID.search(file.name)}
        left_out = {folder / name for folder in written for name in uncommitted_by_databricks(folder)}
        return [file for file in found if file.stored.location not in left_out]

    def _list(self, place: Location, parts: list[str]) -> list[StoredFile]:
        """The files below `place`, whose relative path is `parts`. Skips folders that cannot match."""
        if not self._may_match(parts):
            return []
        pattern_prunes = len(parts) < len(self.pattern) and "**" not in self.pattern[: len(parts) + 1]
        prefix = "".join(f"{part}/" for part in parts)
        if (pattern_prunes or any(name.startswith(prefix) for name in self.skipped)) and place.is_folder():
            return [file for child in place.children() for file in self._list(child, [*parts, child.name])]
        return place.files()

    def _may_match(self, parts: list[str]) -> bool:
        fixed_levels = list(takewhile(lambda part: part != "**", self.pattern[: len(parts)]))
        return "/".join(parts) not in self.skipped and _matches(parts, fixed_levels)

    def files(self) -> list[CorpusFile]:
        with storage_errors(f"list {self.folder}"):
            return [file for file in self.everything() if not is_temporary(file.name)]

    def holds(self, name: str) -> bool:
        """Whether `files()` would list a file of this name, if there were one."""
        return _matches(name.split("/"), self.pattern) and not is_temporary(name)

    def refuse_broken_links(self) -> None:
        """pyarrow leaves a broken link out of a listing, so its rows would go missing silently."""
        if not self.folder.on_disk:
            return
        for parent, folders, files in os.walk(self.folder.on_disk, followlinks=True):
            above = Path(parent).relative_to(self.folder.path).parts
            folders[:] = [name for name in folders if self._may_match([*above, name])]
            for name in files:
                path = os.path.join(parent, name)
                if not os.path.exists(path) and os.path.islink(path) and self.holds("/".join([*above, name])):
                    raise SparkpoolError(f"{path} is a link to a missing file. Repair or remove it.")


def _committed_files(root: Location, files: list[CorpusFile]) -> list[CorpusFile]:
    """Drop the files below `root` that its log does not list. Raises if `root` is a lakehouse table."""
    refuse_table(root)
    if (committed := committed_by_spark_stream(root)) is None:
        return files
    return [
        file
        for file in files
        if file.stored.location.name in committed or not file.stored.location.path.startswith(f"{root.path}/")
    ]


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
    """Pair each data file with its format. Files whose format is in doubt are returned apart, as bad."""
    files = _data_files(files)
    named_formats = {file.named_format for file in files}
    if options.format in named_formats and len(named_formats) > 1:
        other = next(file.name for file in files if file.named_format != options.format)
        log.warning("Reading every file as %s, even those named otherwise, like %s.", options.format, other)
    is_plain_text = named_formats == {"text"} and not (options.format or options.delimiter)
    if is_plain_text and len(files) > 1 and fmean(file.stored.size for file in files) < 64 << 10:
        log.warning("Each line of these files is a row. If each file is one text, give --format documents.")
    has_tables = bool(named_formats - {"text", None})
    narrow = "narrow --input with a pattern such as 'folder/*.csv'"
    known, doubtful = [], []
    for file in files:
        format, reason = options.format or file.named_format, ""
        if _TAR.search(file.name):
            reason = "It is a tar archive. Unpack it, and give its folder as --input."
        elif format is None:
            reason = (
                f"Its name does not tell its format. Give --format {'|'.join(FORMATS[:-1])}, "
                f"or --format documents if each file is one text, or {narrow}."
            )
        elif format == "text" and options.delimiter:  # spreadsheets save tab-delimited tables as .txt
            format = "tsv" if options.delimiter == "\t" else "csv"
        elif format == "text" and not options.format and (file.among_tables or has_tables):
            reason = f"It is plain text among files of another format. Move it, or {narrow}."
        if reason:
            doubtful.append(BadRow(file.name, None, reason))
        else:
            known.append((file, str(format)))
    return known, doubtful


def _data_files(files: Sequence[CorpusFile]) -> list[CorpusFile]:
    """Drop empty files, documentation, and the files that Hugging Face keeps beside its Arrow data."""
    data = []
    has_arrow = any(file.named_format == "arrow" for file in files)
    for file in files:
        name = "" if file.is_whole_input else file.stored.location.name
        if _DOCUMENTATION.fullmatch(name) or (has_arrow and _HUGGING_FACE_SIDE_FILE.fullmatch(name)):
            log.warning("Skipping %s, which is documentation or a cache, going by its name.", file.name)
        elif file.stored.size:
            data.append(file)
    return data


def refuse_several_splits(input: str, files: Sequence[CorpusFile], options: ReadOptions) -> None:
    """Refuse a folder that holds a data set's training split and another. A glob is taken as a choice."""
    splits: dict[str, str] = {}
    for file in files:
        # A document's own name is a title, in which such a word means nothing.
        path = file.name.rpartition("/")[0] if options.format == "documents" else file.name
        is_data = file.stored.size and (options.format or file.named_format)
        if is_data and not _HUGGING_FACE_SIDE_FILE.fullmatch(file.stored.location.name):
            for split in _SPLIT_NAME.findall(path)[-1:]:
                splits.setdefault(split.lower(), file.name)
    if "train" in splits and len(splits) > 1 and (folder := Location.of(input)).is_folder():
        listed = ", ".join(f"{split} ({name})" for split, name in splits.items())
        raise SparkpoolError(
            f"{folder} holds several splits of a data set: {listed}. Mixing them would score a predictor on "
            "rows that it has learnt. Give --input one split's file or folder, or a pattern for its files. "
            f"To use them all, give '{folder}/*'."
        )
