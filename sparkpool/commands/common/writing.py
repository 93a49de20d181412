"""What `encode`, `predict` and `stream` share: their settings as a source and a destination."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from sparkpool.columns import loose_name
from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.input import Input
from sparkpool.commands.common.settings import OutputSettings, SinkSettings
from sparkpool.commands.common.wording import describe_counts
from sparkpool.destinations.destination import Destination, Whole
from sparkpool.destinations.folder.changes import find_changes
from sparkpool.destinations.folder.partitioned import Partitions
from sparkpool.destinations.folder.removal import reaching
from sparkpool.engine.interface import Engine, InlineEngine
from sparkpool.errors import SparkpoolError
from sparkpool.features.column import FeatureColumn
from sparkpool.model.coverage import warn_of_coverage
from sparkpool.model.encoder import Encoder
from sparkpool.pipeline.computation import Computation
from sparkpool.pipeline.pipeline import SAMPLE_ROWS, write_output
from sparkpool.pipeline.plan import ColumnChoice, plan_output
from sparkpool.pipeline.resume import ResumingWriter, resume_key
from sparkpool.progress import log
from sparkpool.sources.files import CorpusFile, open_corpus
from sparkpool.sources.files.file_source import FileSource
from sparkpool.sources.source import Source
from sparkpool.store.formats import Kind, OutputManifest, Recipe, Stamp
from sparkpool.store.location import Location
from sparkpool.store.publish import Publisher
from sparkpool.tokens.texts import TextJoin, small_slices

SAMPLE_BYTES = 1 << 18


@dataclass(frozen=True)
class Work:
    """What is made of each row. `compute` is called only if there are rows; `recipe` holds what decides the
    result, besides the model and the corpus."""

    kind: Kind
    label: str
    encoder: Encoder
    compute: Callable[[Engine, TextJoin], Computation]
    recipe: Recipe
    pair_text: str | None = None
    numbers: Sequence[str] = ()

    def columns(self, settings: SinkSettings) -> ColumnChoice:
        return ColumnChoice(settings.text, settings.id, settings.keep, self.pair_text, self.numbers)

    def recipe_with(self, settings: SinkSettings, inputs: list[Stamp], **more_settings: Any) -> Recipe:
        return {
            "model": {"fingerprint": self.encoder.fingerprint},
            "inputs": inputs,
            "settings": {**settings.corpus_recipe(), "keep": settings.keep, **more_settings},
            **self.recipe,
            "pair_text": self.pair_text,
        }


def knowing_formats(files: Sequence[CorpusFile], earlier_names: Iterable[str]) -> list[CorpusFile]:
    """Notes that arrive alone must not pass for rows, any more than beside the tables that came before."""
    if all(file.named_format != "text" for file in files):
        return list(files)
    earlier = {replace(files[0], name=name).named_format for name in earlier_names} - {None}
    return [replace(file, among_tables=bool(earlier) and "text" not in earlier) for file in files]


def open_for(destination: Destination, corpus: Input, wanted: Sequence[str]) -> Source:
    """With the columns that the folder has pinned, and those that may join them."""
    pinned = destination.pinned_columns()
    if pinned is not None and destination.adds_columns:
        known = set(map(loose_name, pinned.names))
        for field in (
            field
            for field in _columns_of(corpus, corpus.files, wanted)
            if loose_name(field.name) not in known
        ):
            pinned = pinned.append(field)
            known.add(loose_name(field.name))
    return corpus.open(wanted, pinned)


def _columns_of(corpus: Input, files: Sequence[CorpusFile], wanted: Sequence[str]) -> list[pa.Field]:
    """Files that disagree are looked at one by one. What is wrong with them comes out when they are read."""
    try:
        return list(_opened(corpus, InlineEngine(), wanted, files).file_schema)
    except SparkpoolError:
        return (
            [field for file in files for field in _columns_of(corpus, [file], wanted)]
            if len(files) > 1
            else []
        )


def _opened(
    corpus: Input,
    engine: Engine,
    wanted: Sequence[str],
    files: Sequence[CorpusFile],
    pinned: pa.Schema | None = None,
) -> FileSource:
    return FileSource(open_corpus(files, corpus.options, wanted, engine, pinned), engine)


def write_corpus(settings: OutputSettings, context: Context, work: Work) -> Summary:
    started, gates, by = time.monotonic(), settings.gates(), settings.partition_by
    columns, encoder = work.columns(settings), work.encoder
    if settings.changed_only and (settings.overwrite or settings.table or not by):
        raise SparkpoolError(
            "--changed-only needs --input and --partition-by, and takes the place of --overwrite."
        )
    corpus = Input(settings, context)
    corpus.check_apart_from(Location.of(settings.output).resolved())
    recipe = work.recipe_with(settings, corpus.stamps(), partition_by=by)
    publisher = Publisher[OutputManifest](settings.output, work.kind, resume_key(recipe))
    with publisher:
        place, wanted = (publisher, recipe, settings.overwrite), [*columns.needed, *([by] if by else [])]
        destination = Partitions(*place, context.engine, settings.add_columns) if by else Whole(*place)
        runs = earlier["runs"] if (earlier := destination.earlier()) else []
        corpus.files = knowing_formats(
            corpus.files, (s.get("path", "") for run in runs for s in run["inputs"])
        )
        if isinstance(destination, Partitions) and by and settings.changed_only:
            opening = partial(
                _opened,
                corpus,
                reaching(context.engine, corpus.files[0].stored.location),
                wanted,
                pinned=destination.pinned_columns(),
            )
            destination.take_only(
                changes := find_changes(
                    corpus.files, by, settings.where, earlier, destination.erased, opening
                )
            )
            corpus.files = changes.files
        is_idle = not corpus.files if settings.changed_only else destination.is_up_to_date()
        if is_idle and publisher.existing:
            return _summary(publisher, publisher.existing, "up to date", started)
        source = open_for(destination, corpus, wanted)
        writer = context.writer(settings.writer, publisher.staging)
        resuming = ResumingWriter(publisher)
        delivery = write_output(
            source,
            plan_output(source, columns, work.compute(context.engine, corpus.join), encoder, destination),
            destination,
            resuming if writer.name == resuming.name and isinstance(source, FileSource) else writer,
            gates,
            label=work.label,
            input_files=len(corpus.files),
            unknown_words=partial(_unknown_words, encoder, corpus.join),
        )
    counts = delivery.content["counts"]
    unknown = [each["word"] for each in delivery.content["unknown_words"]]
    warn_of_coverage(counts["known_tokens"], counts["tokens"], encoder.model.tokenizer, lambda: unknown)
    if not counts["rows"]:
        log.warning("The output has no rows. Check the input and --where.")
    fresh = max(counts["rows"] - resuming.resumed_rows, 0)
    rate = {"rows_per_second": round(fresh / delivery.seconds), "resumed_rows": resuming.resumed_rows}
    return _summary(publisher, delivery.content, "written", started) | delivery.facts | rate


def _unknown_words(encoder: Encoder, join: TextJoin, columns: list[pa.Array]) -> list[str]:
    sample = next(small_slices(join(columns), SAMPLE_ROWS, SAMPLE_BYTES), None)
    if sample is None or sample.nbytes >= 4 * SAMPLE_BYTES:  # one huge text
        return []
    return encoder.model.unknown_words(sample)


def _summary(publisher: Publisher, manifest: OutputManifest, status: str, started: float) -> Summary:
    return {
        "status": status,
        "output": str(publisher.folder),
        "width": FeatureColumn.of(manifest).width,
        "writer": manifest["writer"],
        **manifest["counts"],
        "unknown_words": manifest.get("unknown_words", []),
        "seconds": round(time.monotonic() - started, 2),
    }


def describe_written(summary: Summary, verb: str) -> list[str]:
    if summary["status"] == "up to date":
        return [f"Nothing to do: {summary['output']} is up to date ({summary['rows']:,} rows)."]
    engine = (
        f"on Spark, with the {summary['writer']} writer"
        if summary.get("ran_on") == "spark"
        else "on this machine"
    )
    lines = [
        f"{verb} {summary['rows']:,} rows to {summary['output']} in {summary['seconds']:.1f} s "
        f"({summary['rows_per_second']:,} rows a second {engine})."
    ]
    if summary["resumed_rows"]:
        lines.append(f"Resumed: {summary['resumed_rows']:,} rows were kept from a run that was stopped.")
    if partitions := summary.get("partitions"):
        lines.append(
            f"Partitions by {partitions['column']}: {len(partitions['added']):,} added, "
            f"{len(partitions['replaced']):,} replaced, {partitions['kept']:,} left as they were."
        )
    return lines + describe_counts(summary)
