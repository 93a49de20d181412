"""Learns what reading needs to know about each file: its layout, its columns, and where it can be cut."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from sparkpool.columns import loose_name
from sparkpool.corpus.column_types import common_fields
from sparkpool.corpus.content import HEAD_BYTES, can_seek, open_text
from sparkpool.corpus.delimited import DelimitedLayout
from sparkpool.corpus.header import find_layout, plain_layout
from sparkpool.corpus.json_rows import JsonLayout, SchemaFinder
from sparkpool.corpus.layout import Layout, Segment
from sparkpool.corpus.listing import CorpusFile
from sparkpool.corpus.parquet_rows import read_footer
from sparkpool.corpus.read_options import BadFile, ReadOptions
from sparkpool.corpus.records import segments
from sparkpool.corpus.splits import Sizing, pack, text_size
from sparkpool.engine.interface import Engine

# Up to here the driver is done before a pass would have started.
DRIVER_BYTES = 16 << 20
DRIVER_FILES = 100


@dataclass(frozen=True)
class Survey:
    layout: Layout
    schema: pa.Schema
    segments: list[Segment]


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
    remaining = iter(outcomes)
    return [_joined([next(remaining) for _ in range(job.parts)]) for job in jobs if job.part == 0]


def _joined(parts: list[Outcome]) -> Outcome:
    surveys = [part for part in parts if isinstance(part, Survey)]
    if len(parts) == 1 or any(isinstance(part, BadFile) for part in parts) or not surveys:
        return next((part for part in parts if isinstance(part, BadFile)), parts[0])
    schema = pa.schema(common_fields((field for part in surveys for field in part.schema), or_text=True))
    return replace(surveys[0], schema=schema, segments=[s for part in surveys for s in part.segments])


def _run_jobs(
    jobs: Sequence[_SurveyJob], options: ReadOptions, wanted: Sequence[str], step: int
) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for job in jobs:
        try:
            outcomes.append(_run_job(job, options, wanted, step))
        except BadFile as fault:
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
    layout = JsonLayout.of(job.file, encoding, wanted)
    if (
        job.part and not layout.by_line
    ):  # only a scan from the top finds the records, so the first part does all
        return None
    start, stop = _own_lines(job, layout.start) if layout.by_line else (layout.start, None)
    finder = SchemaFinder(layout.parents)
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
