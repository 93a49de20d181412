"""Learns what reading needs to know about each file: its layout, its columns, and where it can be cut."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from sparkpool.columns import loose_name
from sparkpool.engine.interface import Engine
from sparkpool.errors import SparkpoolError
from sparkpool.sources.files.column_types import TEXT, common_fields
from sparkpool.sources.files.content import HEAD_BYTES, can_seek, check_unchanged, open_text
from sparkpool.sources.files.formats.delimited import DocumentLayout
from sparkpool.sources.files.formats.header import find_layout, plain_layout
from sparkpool.sources.files.formats.json_rows import JsonLayout, KeyFinder, fault_of_keys
from sparkpool.sources.files.formats.parquet_rows import read_arrow_schema, read_footer
from sparkpool.sources.files.formats.records import segments
from sparkpool.sources.files.layout import Layout, Segment
from sparkpool.sources.files.listing import CorpusFile
from sparkpool.sources.files.schema import FieldPath, find_path
from sparkpool.sources.files.splits import Sizing, pack, text_size
from sparkpool.sources.read_options import BadFile, MissingColumn, ReadOptions

# Up to here the driver is done before a pass would have started.
DRIVER_BYTES = 16 << 20
DRIVER_FILES = 100
_BY_LINE = ("jsonl", "text", "fasttext")
_NO_HEADER = " If it has no header, name its columns with --columns; else check --delimiter and --quote."
_ADVICE = dict.fromkeys(("csv", "tsv", "xlsx"), _NO_HEADER) | {"text": " If it is a table, give --format."}
_ADVICE["jsonl"] = " If the rows are under a key, name it with --rows-at."


@dataclass(frozen=True)
class Survey:
    layout: Layout
    schema: pa.Schema
    segments: list[Segment]
    constants: dict[str, str | None] = field(default_factory=dict)  # the columns that its folders give
    paths: dict[str, FieldPath] = field(default_factory=dict)  # to the columns that the user named


Outcome = Survey | BadFile | None  # None for a file with nothing in it


@dataclass(frozen=True)
class _SurveyJob:
    """A file, or one of several equal parts of a file that has a record on each line."""

    file: CorpusFile
    format: str
    options: ReadOptions
    wanted: tuple[str, ...]
    step: int  # between the places at which to cut it; 0 for none
    part: int
    parts: int

    @property
    def scanned_bytes(self) -> int:
        return text_size(self.file) // self.parts if self.step or self.format == "jsonl" else 0

    def run(self) -> Outcome:
        try:
            if self.format in ("parquet", "arrow"):
                return Survey(*(read_footer if self.format == "parquet" else read_arrow_schema)(self.file))
            return self._survey_json() if self.format == "jsonl" else self._survey_lines()
        except BadFile as fault:
            check_unchanged(self.file)  # else it is not damaged, but still being written
            return type(fault)(*fault.args)  # without the frames, which hold buffers

    def _survey_lines(self) -> Survey | None:
        file, options = self.file, self.options
        if self.format == "documents":
            whole = Segment(0, None, 1, text_size(file))
            return Survey(DocumentLayout(0, options), pa.schema({"text": TEXT}), [whole])
        if self.format == "xlsx":
            options = replace(options, conversion="xlsx", delimiter=",", quote=None, escape=None)
        named = [name for name in self.wanted if loose_name(name) not in map(loose_name, file.partitions)]
        usual, is_plain = "\t" if self.format == "tsv" else ",", self.format in _BY_LINE
        layout = plain_layout(file, options) if is_plain else find_layout(file, usual, options, named)
        if layout is None:
            return None
        lines, found = self._own_lines(layout.start), [Segment(layout.start, None, 0, text_size(file))]
        if self.step:
            found = segments(layout.records(file, *lines, split=False), *lines, self.step)
        return Survey(layout, layout.schema_of(layout.records(file, *lines, split=False)), found)

    def _survey_json(self) -> Survey | None:
        layout = JsonLayout.of(self.file, self.options, self.wanted)
        by_line, finder = layout.by_line and not layout.options.conversion, KeyFinder(layout, self.wanted)
        if self.part and not by_line:  # only a scan from the top finds its records: the first part does all
            return None
        lines = self._own_lines(layout.start) if by_line else (layout.start, None)
        step = self.step if self.step and not layout.options.conversion else 1 << 62
        found = segments(map(finder.see, layout.records(self.file, *lines)), *lines, step)
        return Survey(layout, finder.schema, found) if any(each.rows for each in found) else None

    def _own_lines(self, first: int) -> tuple[int, int | None]:
        """The start and stop of the lines that belong to this job's part of the file."""
        start = self._start_of(self.part) if self.part else first
        return start, self._start_of(self.part + 1) if self.part + 1 < self.parts else None

    def _start_of(self, part: int) -> int:
        position = self.file.stored.size * part // self.parts
        with open_text(self.file, self.options, position) as stream:
            while (block := stream.read(1 << 16)) and b"\n" not in block:
                position += len(block)
        return position + block.find(b"\n") + 1

    def whole(self, parts: list[Outcome]) -> Outcome:
        """Joins the parts, adds the columns of the file's folders, and finds those that the user named."""
        surveys = [part for part in parts if isinstance(part, Survey)]
        if not surveys or any(isinstance(part, BadFile) for part in parts):
            return next((part for part in parts if isinstance(part, BadFile)), None)
        fields, folders = common_fields(f for part in surveys for f in part.schema), self.file.partitions
        if self.format == "jsonl" and (fault := fault_of_keys(pa.schema(fields), self.wanted)):
            return fault
        if self.format == "documents":
            folders["folder"] = self.file.name.rpartition("/")[0] or None
        stored = {loose_name(name) for name, _ in fields}  # these come before a folder of the same name
        constants = {name: value for name, value in folders.items() if loose_name(name) not in stored}
        schema = pa.schema([*fields, *((name, TEXT) for name in constants)])
        try:
            paths = {name: find_path(name, schema, through_lists=True) for name in self.wanted}
        except SparkpoolError as error:
            return MissingColumn(f"{error}{_ADVICE.get(self.format, '')}")
        found = [segment for part in surveys for segment in part.segments]
        return Survey(surveys[0].layout, schema, found, constants, paths)


def survey_files(
    files: Sequence[tuple[CorpusFile, str]], options: ReadOptions, wanted: Sequence[str], engine: Engine
) -> list[Outcome]:
    """One outcome for each file and its format, in at most one pass."""
    sizing, jobs = Sizing(sum(text_size(file) for file, _ in files), engine.parallelism), []
    for file, format in files:
        is_cut = format in ("csv", "tsv", *_BY_LINE) and can_seek(file, options)
        step = sizing.step if is_cut and sizing.is_large(file.stored.size) else 0
        parts = math.ceil(file.stored.size / sizing.target) if step and format in _BY_LINE else 1
        jobs += [_SurveyJob(file, format, options, (*wanted,), step, part, parts) for part in range(parts)]
    sizes = [job.scanned_bytes for job in jobs]
    if len(files) <= DRIVER_FILES and sum(sizes) <= DRIVER_BYTES:
        found = [_run_jobs(jobs)]
    else:
        groups = pack(jobs, [size + HEAD_BYTES for size in sizes], 2 * engine.parallelism)
        found = engine.map(groups, _run_jobs, "Scanning the input", sum(sizes))
    outcomes = (outcome for group in found for outcome in group)
    return [job.whole([next(outcomes) for _ in range(job.parts)]) for job in jobs if job.part == 0]


def _run_jobs(jobs: Sequence[_SurveyJob]) -> list[Outcome]:
    return [job.run() for job in jobs]
