"""What `encode`, `predict` and `stream` share: from their settings to a job, its source and its summary."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

import pyarrow as pa

from sparkpool.columns import loose_name
from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.input import Input
from sparkpool.commands.common.settings import OutputSettings, Settings, SinkSettings
from sparkpool.commands.common.table_writing import write_table
from sparkpool.commands.common.wording import describe_counts
from sparkpool.destinations.destination import Destination
from sparkpool.destinations.folder.changes import PartitionedInput, find_changes
from sparkpool.destinations.folder.partitioned import PartitionedFolder
from sparkpool.destinations.folder.rewriting import reaching
from sparkpool.destinations.folder.shrinking import waiting_error
from sparkpool.destinations.folder.whole import WholeFolder
from sparkpool.engine.interface import Engine, InlineEngine
from sparkpool.errors import SparkpoolError, count_of
from sparkpool.features.column import FeatureColumn
from sparkpool.model.coverage import warn_of_coverage
from sparkpool.pipeline.gates import Gates
from sparkpool.pipeline.job import Job, Operation, OperationOptions, OutputOptions
from sparkpool.pipeline.resume import ResumingWriter
from sparkpool.progress import log
from sparkpool.sources.files import CorpusFile
from sparkpool.sources.files.file_source import FileSource
from sparkpool.sources.source import Source
from sparkpool.store.location import Location


def operation_options(settings: Settings) -> OperationOptions:
    return OperationOptions(**settings.model_dump(include=set(OperationOptions.__annotations__)))


def make_job(settings: SinkSettings, operation: Operation) -> Job:
    options = settings.model_dump(include=set(OutputOptions.__annotations__))
    gates = Gates(**settings.model_dump(include=set(Gates.__annotations__)))
    output = OutputOptions(settings.output, gates, **options)
    columns = operation.columns(settings.text, settings.id, settings.keep)
    return Job(operation, columns, output, settings.corpus_recipe())


def knowing_formats(files: Sequence[CorpusFile], earlier_names: Iterable[str]) -> list[CorpusFile]:
    """If the earlier input was tables, a text file is a note beside them, even when it arrives alone."""
    if all(file.named_format != "text" for file in files):
        return list(files)
    earlier = {replace(files[0], name=name).named_format for name in earlier_names} - {None}
    return [replace(file, among_tables=bool(earlier) and "text" not in earlier) for file in files]


def open_for(destination: Destination, corpus: Input, required: Sequence[str]) -> Source:
    return corpus.open(required, _columns_for(destination, corpus, corpus.files, required))


def _columns_for(
    destination: Destination, corpus: Input, files: Sequence[CorpusFile], required: Sequence[str]
) -> pa.Schema | None:
    """The columns that the destination has pinned, and those of `files` that may join them."""
    pinned = destination.pinned_columns()
    if pinned is not None and destination.adds_columns:
        for field in _columns_of(corpus, files, required):
            if loose_name(field.name) not in map(loose_name, pinned.names):
                pinned = pinned.append(field)
    return pinned


def _columns_of(corpus: Input, files: Sequence[CorpusFile], required: Sequence[str]) -> list[pa.Field]:
    """Files whose columns disagree are opened one by one. Their errors are reported when they are read."""
    try:
        return list(corpus.open_files(files, required, InlineEngine()).file_schema)
    except SparkpoolError:
        if len(files) <= 1:
            return []
        return [field for file in files for field in _columns_of(corpus, [file], required)]


def write_corpus(settings: OutputSettings, context: Context, operation: Operation) -> Summary:
    started, job = time.monotonic(), make_job(settings, operation)
    if settings.allow_shrink and not settings.changed_only:
        raise SparkpoolError("--allow-shrink is for --changed-only. Other runs replace with --overwrite.")
    if job.output.is_table:
        return write_table(Input(settings, context), context, job)
    if settings.changed_only and (settings.overwrite or settings.table or not settings.partition_by):
        raise SparkpoolError(
            "--changed-only needs --input and --partition-by, and takes the place of --overwrite. "
            "To follow a table row by row, give --id, and --output-format delta or --output-table."
        )
    corpus = Input(settings, context)
    if settings.changed_only and corpus.is_table and not corpus.files:
        raise SparkpoolError("--changed-only cannot judge this table by its files. Follow it into a table.")
    corpus.check_apart_from(Location.of(job.output.place).resolved())
    with job.open_folder(corpus.stamps(), context.engine) as destination:
        runs = retained["runs"] if (retained := destination.retained()) else []
        earlier_paths = (stamp.get("path", "") for run in runs for stamp in run["inputs"])
        corpus.files = knowing_formats(_without_erased(corpus.files, destination), earlier_paths)
        if settings.changed_only and isinstance(destination, PartitionedFolder):
            corpus.files = _changed_files(job, corpus, destination, context.engine, settings.allow_shrink)
        nothing_to_do = not corpus.files if settings.changed_only else destination.is_up_to_date()
        if nothing_to_do and destination.existing():
            return _summary(destination, "up to date", started)
        source = open_for(destination, corpus, job.required_columns)
        writer = context.writer(job.output.writer, destination.publisher.staging)
        if writer.name == ResumingWriter.name and isinstance(source, FileSource):
            writer = ResumingWriter(destination.publisher)
        pipeline = job.pipeline(source, destination, writer)
        result = pipeline.run(
            source,
            input_files=len(corpus.files),
            late_metadata=lambda: {"unknown_words": job.unknown_words(source, pipeline)},
        )
    counts, summary = result.counts, _summary(destination, "written", started)
    unknown = [each["word"] for each in summary["unknown_words"]]
    warn_of_coverage(
        counts["known_tokens"], counts["tokens"], operation.encoder.model.tokenizer, lambda: unknown
    )
    if not summary["rows"] and not counts["rows"]:
        cause = "the threshold" if counts.get("dropped_rows") else "--where"
        log.warning("The output has no rows. Check the input and %s.", cause)
    rate = round((counts["rows"] - result.resumed_rows) / result.seconds)
    summary |= {**counts, **result.facts, "rows_per_second": rate, "resumed_rows": result.resumed_rows}
    if isinstance(destination, PartitionedFolder) and destination.waiting:
        context.so_far = summary
        raise waiting_error(summary["partitions"]["column"], destination.waiting)
    return summary


def _without_erased(files: list[CorpusFile], destination: WholeFolder) -> list[CorpusFile]:
    kept = destination.without_erased(files)
    if files and not kept:
        raise SparkpoolError(f"Every file of the input was erased from {destination.folder}. Check --input.")
    if len(kept) < len(files):
        log.info(
            "Input files left unread, since their paths hold an erased value: %d.", len(files) - len(kept)
        )
    return kept


def _changed_files(
    job: Job, corpus: Input, destination: PartitionedFolder, engine: Engine, allow_shrink: bool
) -> list[CorpusFile]:
    """Restrict the destination to the partitions whose input has changed, and return the files to read."""
    engine, required = reaching(engine, corpus.files[0].stored.location), job.required_columns

    def open_files(files: Sequence[CorpusFile]) -> FileSource:
        return corpus.open_files(files, required, engine, _columns_for(destination, corpus, files, required))

    column, where = str(destination.partition_by), job.read_settings["where"]
    listed = PartitionedInput(corpus.files, column, where, engine, open_files)
    changes = find_changes(listed, destination.existing(), destination.erased)
    destination.restrict_to(changes, allow_shrink)
    return changes.files


def _summary(destination: WholeFolder, status: str, started: float) -> Summary:
    manifest = destination.existing()
    assert manifest is not None
    return {
        "status": status,
        "output": str(destination.folder),
        "width": FeatureColumn.of(manifest).width,
        "writer": manifest["writer"],
        **manifest["counts"],
        **manifest.get("findings", {}),
        "unknown_words": manifest.get("unknown_words", []),
        "seconds": round(time.monotonic() - started, 2),
    }


def describe_written(summary: Summary, verb: str) -> list[str]:
    if summary["status"] == "up to date":
        rows = summary["table_rows" if "table_rows" in summary else "rows"]
        return [f"Nothing to do: {summary['output']} is up to date ({count_of(rows, 'row')})."]
    engine = (
        f"on Spark, with the {summary['writer']} writer"
        if summary.get("ran_on") == "spark"
        else "on this machine"
    )
    lines = [
        f"{verb} {count_of(summary['rows'], 'row')} to {summary['output']} in {summary['seconds']:.1f} s "
        f"({count_of(summary['rows_per_second'], 'row')} a second {engine})."
    ]
    if summary["resumed_rows"]:
        lines.append(f"Resumed: {count_of(summary['resumed_rows'], 'row')} kept from a run that was stopped.")
    if "unchanged_rows" in summary:
        lines.append(
            f"The table has {count_of(summary['table_rows'], 'row')}: "
            f"{summary['unchanged_rows']:,} unchanged, and {summary['removed_rows']:,} removed."
        )
    if partitions := summary.get("partitions"):
        lines.append(
            f"Partitions by {partitions['column']}: {len(partitions['added']):,} added, "
            f"{len(partitions['replaced']):,} replaced, {partitions['kept']:,} left as they were."
        )
    return lines + describe_counts(summary)
