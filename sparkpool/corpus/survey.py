"""Learns what reading needs to know about each file: its layout, its columns, and where it can be cut."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa

from sparkpool.columns import loose_name
from sparkpool.corpus.column_types import TEXT, common_fields
from sparkpool.corpus.content import HEAD_BYTES, can_seek, check_unchanged, open_text
from sparkpool.corpus.delimited import DelimitedLayout
from sparkpool.corpus.header import HEADER_ADVICE, find_layout, plain_layout
from sparkpool.corpus.json_rows import JsonLayout, KeyFinder
from sparkpool.corpus.layout import Layout, Segment
from sparkpool.corpus.listing import CorpusFile
from sparkpool.corpus.parquet_rows import read_footer
from sparkpool.corpus.read_options import BadFile, MissingColumn, ReadOptions
from sparkpool.corpus.records import segments
from sparkpool.corpus.schema import FieldPath, find_path, paths_in
from sparkpool.corpus.splits import Sizing, pack, text_size
from sparkpool.engine.interface import Engine
from sparkpool.errors import SparkpoolError

# Up to here the driver is done before a pass would have started.
DRIVER_BYTES = 16 << 20
DRIVER_FILES = 100
_ADVICE = {"csv": HEADER_ADVICE, "tsv": HEADER_ADVICE, "text": " If it is a table, give --format."}


@dataclass(frozen=True)
class Survey:
    layout: Layout
    schema: pa.Schema
    segments: list[Segment]
    constants: dict[str, str | None] = field(default_factory=dict)  # the columns that its folders give
    paths: dict[str, FieldPath] = field(default_factory=dict)  # to the columns that the user named

    @property
    def is_plain_text(self) -> bool:
        return type(self.layout) is DelimitedLayout and not self.layout.delimiter


@dataclass(frozen=True)
class _SurveyJob:
    """A file, or one of several equal parts of a file that has a record on each line."""

    file: CorpusFile
    format: str
    must_cut: bool
    part: int = 0
    parts: int = 1

    @property
    def scanned_bytes(self) -> int:
        return text_size(self.file) // self.parts if self.must_cut or self.format == "jsonl" else 0


Outcome = Survey | BadFile | None  # None for a file with nothing in it


def survey_files(
    files: Sequence[tuple[CorpusFile, str]], options: ReadOptions, wanted: Sequence[str], engine: Engine
) -> list[Outcome]:
    """One outcome for each file and its format, in at most one pass."""
    sizing = Sizing(sum(text_size(file) for file, _ in files), engine.parallelism)
    jobs = []
    for file, format in files:
        must_cut = (
            format != "parquet" and can_seek(file, options.encoding) and sizing.is_large(file.stored.size)
        )
        parts = math.ceil(file.stored.size / sizing.target) if must_cut and format in ("jsonl", "text") else 1
        jobs += [_SurveyJob(file, format, must_cut, part, parts) for part in range(parts)]

    task = partial(_run_jobs, options=options, wanted=tuple(wanted), step=sizing.step)
    if len(files) <= DRIVER_FILES and sum(job.scanned_bytes for job in jobs) <= DRIVER_BYTES:
        outcomes = task(jobs)
    else:
        groups = pack(jobs, [job.scanned_bytes + HEAD_BYTES for job in jobs], 2 * engine.parallelism)
        found = engine.map(groups, task, "Scanning the input", sum(job.scanned_bytes for job in jobs))
        outcomes = [outcome for group in found for outcome in group]
    remaining, firsts = iter(outcomes), (job for job in jobs if job.part == 0)
    return [_whole(job, [next(remaining) for _ in range(job.parts)], options, wanted) for job in firsts]


def _whole(job: _SurveyJob, parts: list[Outcome], options: ReadOptions, wanted: Sequence[str]) -> Outcome:
    """Joins the parts of a file, adds the columns of its folders, and finds those that the user named."""
    surveys = [part for part in parts if isinstance(part, Survey)]
    if not surveys or any(isinstance(part, BadFile) for part in parts):
        return next((part for part in parts if isinstance(part, BadFile)), None)
    layout, fields = surveys[0].layout, common_fields(field for part in surveys for field in part.schema)
    stored = {loose_name(name) for name, _ in fields}  # these come before a folder of the same name
    constants = {name: value for name, value in job.file.partitions.items() if loose_name(name) not in stored}
    schema = pa.schema([*fields, *((name, TEXT) for name in constants)])
    if job.format == "jsonl" and (fault := _fault_of_keys(pa.schema(fields), wanted)):
        return fault
    try:
        paths = {name: find_path(name, schema, through_lists=True) for name in wanted}
    except SparkpoolError as error:
        return MissingColumn(f"{error}{'' if options.columns else _ADVICE.get(job.format, '')}")
    return Survey(layout, schema, [each for part in surveys for each in part.segments], constants, paths)


def _fault_of_keys(schema: pa.Schema, wanted: Sequence[str]) -> BadFile | None:
    if not schema:
        return BadFile(
            f"None of its rows is a JSON object that holds {', '.join(map(repr, wanted)) or 'a key'}. "
            "Check --text, --format and --encoding."
        )
    keys = [".".join(path) for path in paths_in(schema)]
    for name in wanted:  # the rows with the other spelling would come out as nulls
        if len(same := [key for key in keys if loose_name(key) == loose_name(name)]) > 1:
            flat = " (one nested, one not)" * (same[0] == same[1])
            return BadFile(f"It has both {same[0]!r} and {same[1]!r}{flat}. Use one key in all rows.")
    return None


def _run_jobs(
    jobs: Sequence[_SurveyJob], options: ReadOptions, wanted: Sequence[str], step: int
) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for job in jobs:
        try:
            outcomes.append(_run_job(job, options, wanted, step))
        except BadFile as fault:
            check_unchanged(job.file)  # else it is not damaged, but still being written
            outcomes.append(type(fault)(*fault.args))  # without the frames, which hold buffers
    return outcomes


def _run_job(job: _SurveyJob, options: ReadOptions, wanted: Sequence[str], step: int) -> Survey | None:
    file = job.file
    if job.format == "parquet":
        return Survey(*read_footer(file))
    if job.format == "jsonl":
        return _survey_json(job, options.encoding, wanted, step)
    layout: DelimitedLayout | None
    if job.format == "text":
        layout = plain_layout(file, options)
    else:
        partitions = set(map(loose_name, file.partitions))
        in_header = [name for name in wanted if loose_name(name) not in partitions]
        layout = find_layout(file, "," if job.format == "csv" else "\t", options, in_header)
    if layout is None:
        return None
    if not job.must_cut:
        return Survey(layout, layout.schema, [Segment(layout.start, None, 0, text_size(file))])
    start, stop = _own_lines(job, layout.start)
    batches = layout.records(file, start, stop, with_fields=False)
    return Survey(layout, layout.schema, segments(batches, start, stop, step))


def _survey_json(job: _SurveyJob, encoding: str, wanted: Sequence[str], step: int) -> Survey | None:
    layout = JsonLayout.of(job.file, encoding)
    if (
        job.part and not layout.by_line
    ):  # only a scan from the top finds the records, so the first part does all
        return None
    start, stop = _own_lines(job, layout.start) if layout.by_line else (layout.start, None)
    finder = KeyFinder(layout, wanted)
    found = segments(map(finder.see, layout.records(job.file, start, stop)), start, stop, step)
    if not job.must_cut:
        found = [Segment(start, None, sum(s.rows for s in found), sum(s.size for s in found))]
    return Survey(layout, finder.schema, found) if any(s.rows for s in found) else None


def _own_lines(job: _SurveyJob, first: int) -> tuple[int, int | None]:
    """The start and stop of the lines that belong to this job's part of the file."""
    start = _part_start(job, job.part) if job.part else first
    return start, _part_start(job, job.part + 1) if job.part + 1 < job.parts else None


def _part_start(job: _SurveyJob, part: int) -> int:
    position = job.file.stored.size * part // job.parts
    with open_text(job.file, "utf-8", position) as stream:
        while block := stream.read(1 << 16):
            if b"\n" in block:
                return position + block.index(b"\n") + 1
            position += len(block)
    return position
