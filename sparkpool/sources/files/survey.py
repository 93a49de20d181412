"""Surveys files before they are read, to find each one's layout, its columns, and where it can be cut."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from sparkpool.columns import loose_name
from sparkpool.engine.interface import Engine
from sparkpool.errors import SparkpoolError
from sparkpool.sources.files.column_types import TEXT, common_fields
from sparkpool.sources.files.content import HEAD_BYTES, can_seek, check_unchanged, open_text
from sparkpool.sources.files.formats.documents import DocumentLayout
from sparkpool.sources.files.formats.header import detect_table_layout, detect_text_layout
from sparkpool.sources.files.formats.json_rows import JsonLayout, SchemaInference, check_keys
from sparkpool.sources.files.formats.parquet_rows import survey_arrow, survey_parquet
from sparkpool.sources.files.formats.records import cut_into_segments
from sparkpool.sources.files.layout import Layout, Segment
from sparkpool.sources.files.listing import CorpusFile
from sparkpool.sources.files.schema import FieldPath, find_path
from sparkpool.sources.files.splits import Sizing, pack, text_size
from sparkpool.sources.read_options import BadFile, MissingColumn, ReadOptions

# The driver surveys an input up to this size itself, which is quicker than starting tasks.
DRIVER_BYTES = 16 << 20
DRIVER_FILES = 100
_LINE_FORMATS = ("jsonl", "text", "fasttext")
_NO_HEADER = " If it has no header, name its columns with --columns; else check --delimiter and --quote."
_MISSING_COLUMN_ADVICE = {
    **dict.fromkeys(("csv", "tsv", "xlsx"), _NO_HEADER),
    "text": " If it is a table, give --format.",
    "jsonl": " If the rows are under a key, name it with --rows-at.",
}


@dataclass(frozen=True)
class Survey:
    layout: Layout
    schema: pa.Schema
    segments: list[Segment]
    constants: dict[str, str | None] = field(default_factory=dict)  # the columns that come from folder names
    paths: dict[str, FieldPath] = field(default_factory=dict)  # where the columns that the user named are


Outcome = Survey | BadFile | None  # None for a file with no rows


@dataclass(frozen=True)
class _SurveyJob:
    """The survey of a file, or of one of several equal parts of a large file with a record on each line."""

    file: CorpusFile
    format: str
    options: ReadOptions
    wanted: tuple[str, ...]
    segment_bytes: int  # 0 if the file is not to be cut
    part: int
    part_count: int

    @property
    def scanned_bytes(self) -> int:
        """A file is scanned in full only to cut it, or to collect its JSON keys."""
        return text_size(self.file) // self.part_count if self.segment_bytes or self.format == "jsonl" else 0

    def run(self) -> Outcome:
        try:
            if self.format == "parquet":
                return Survey(*survey_parquet(self.file))
            if self.format == "arrow":
                return Survey(*survey_arrow(self.file))
            if self.format == "documents":
                whole_file = Segment(0, None, 1, text_size(self.file))
                return Survey(DocumentLayout(0, self.options), pa.schema({"text": TEXT}), [whole_file])
            return self._survey_json() if self.format == "jsonl" else self._survey_delimited()
        except BadFile as fault:
            check_unchanged(self.file)  # a file that is still being written only looks damaged
            return type(fault)(*fault.args)  # a copy drops the traceback, whose frames hold large buffers

    def _survey_delimited(self) -> Survey | None:
        file, options = self.file, self.options
        if self.format == "xlsx":
            options = replace(options, conversion="xlsx", delimiter=",", quote=None, escape=None)
        from_folders = set(map(loose_name, file.partitions))
        in_header = [name for name in self.wanted if loose_name(name) not in from_folders]
        layout = (
            detect_text_layout(file, options)
            if self.format in _LINE_FORMATS
            else detect_table_layout(file, "\t" if self.format == "tsv" else ",", options, in_header)
        )
        if layout is None:
            return None
        start, stop = self._byte_range(layout.start)
        segments = [Segment(start, None, 0, text_size(file))]
        if self.segment_bytes:
            batches = layout.records(file, start, stop, with_fields=False)
            segments = cut_into_segments(batches, start, stop, self.segment_bytes)
        return Survey(
            layout, layout.schema_of(layout.records(file, start, stop, with_fields=False)), segments
        )

    def _survey_json(self) -> Survey | None:
        layout = JsonLayout.detect(self.file, self.options, self.wanted)
        by_line = layout.by_line and not layout.options.conversion
        if self.part and not by_line:  # the records can only be found from the top, so part 0 scans them all
            return None
        start, stop = self._byte_range(layout.start)
        stop = stop if by_line else None
        can_cut = self.segment_bytes and not layout.options.conversion
        inference = SchemaInference(layout, self.wanted)
        batches = map(inference.observe, layout.records(self.file, start, stop))
        segments = cut_into_segments(batches, start, stop, self.segment_bytes if can_cut else 1 << 62)
        return Survey(layout, inference.schema, segments) if any(each.rows for each in segments) else None

    def _byte_range(self, first_record: int) -> tuple[int, int | None]:
        """Where this job's part of the file starts and stops. Both are the start of a line."""
        start = self._start_of(self.part) if self.part else max(first_record, self.file.resume_byte)
        return start, self._start_of(self.part + 1) if self.part + 1 < self.part_count else None

    def _start_of(self, part: int) -> int:
        position = self.file.resume_byte + text_size(self.file) * part // self.part_count
        with open_text(self.file, self.options, position) as stream:
            while (block := stream.read(1 << 16)) and b"\n" not in block:
                position += len(block)
        return position + block.find(b"\n") + 1

    def combine(self, parts: list[Outcome]) -> Outcome:
        """Join the surveys of the file's parts, add its folders' columns, and locate the wanted columns."""
        faults = [part for part in parts if isinstance(part, BadFile)]
        surveys = [part for part in parts if isinstance(part, Survey)]
        if faults or not surveys:
            return faults[0] if faults else None
        fields = common_fields(field for survey in surveys for field in survey.schema)
        if self.format == "jsonl" and (fault := check_keys(pa.schema(fields), self.wanted)):
            return fault
        folders = self.file.partitions
        if self.format == "documents":
            folders["folder"] = self.file.name.rpartition("/")[0] or None
        stored = {loose_name(name) for name, _ in fields}  # a stored column wins over a folder of its name
        constants = {name: value for name, value in folders.items() if loose_name(name) not in stored}
        schema = pa.schema([*fields, *((name, TEXT) for name in constants)], surveys[0].schema.metadata)
        try:
            paths = {
                name: find_path(name, schema, self.options.flag_of(name), through_lists=True)
                for name in self.wanted
            }
        except SparkpoolError as error:
            return MissingColumn(f"{error}{_MISSING_COLUMN_ADVICE.get(self.format, '')}")
        segments = [segment for survey in surveys for segment in survey.segments]
        return Survey(surveys[0].layout, schema, segments, constants, paths)


def survey_files(
    files: Sequence[tuple[CorpusFile, str]], options: ReadOptions, wanted: Sequence[str], engine: Engine
) -> list[Outcome]:
    """Survey each (file, format) pair, in at most one pass of the engine. Returns an outcome for each."""
    sizing, jobs = Sizing(sum(text_size(file) for file, _ in files), engine.parallelism), []
    for file, format in files:
        can_cut = format in ("csv", "tsv", *_LINE_FORMATS) and can_seek(file, options)
        step = sizing.segment_bytes if can_cut and sizing.is_worth_cutting(text_size(file)) else 0
        # A CSV field may hold line breaks, so only a scan from the top can tell where its records start.
        parts = math.ceil(text_size(file) / sizing.split_bytes) if step and format in _LINE_FORMATS else 1
        jobs += [_SurveyJob(file, format, options, (*wanted,), step, part, parts) for part in range(parts)]
    sizes = [job.scanned_bytes for job in jobs]
    if len(files) <= DRIVER_FILES and sum(sizes) <= DRIVER_BYTES:
        results = [_run_jobs(jobs)]
    else:
        groups = pack(jobs, [size + HEAD_BYTES for size in sizes], 2 * engine.parallelism)
        results = engine.map(groups, _run_jobs, "Scanning the input", sum(sizes))
    outcomes = (outcome for group in results for outcome in group)
    return [job.combine([next(outcomes) for _ in range(job.part_count)]) for job in jobs if job.part == 0]


def _run_jobs(jobs: Sequence[_SurveyJob]) -> list[Outcome]:
    return [job.run() for job in jobs]
