"""What `encode` and `predict` share: their settings as a source and a destination, and their summary."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from sparkpool.features.column import FeatureColumn
from sparkpool.model.encoder import Encoder
from sparkpool.output.computation import Computation
from sparkpool.output.destination import Whole
from sparkpool.output.partitioned import Partitions
from sparkpool.output.pipeline import SAMPLE_ROWS, write_output
from sparkpool.output.plan import ColumnChoice, plan_output
from sparkpool.progress import log
from sparkpool.steps.context import Context, Summary
from sparkpool.steps.input import Input
from sparkpool.steps.settings import OutputSettings
from sparkpool.steps.wording import describe_counts, warn_of_coverage
from sparkpool.store.formats import Kind, OutputManifest
from sparkpool.store.publish import Publisher
from sparkpool.tokens.texts import TextJoin, small_slices

SAMPLE_BYTES = 1 << 18


def write_corpus(
    settings: OutputSettings,
    context: Context,
    *,
    kind: Kind,
    encoder: Encoder,
    compute: Callable[[TextJoin], Computation],
    label: str,
    recipe: dict[str, Any],
    pair_text: str | None = None,
    numbers: Sequence[str] = (),
) -> Summary:
    """`compute` is called only if there is work to do. `recipe` holds what else decides the result."""
    started, gates, by = time.monotonic(), settings.gates(), settings.partition_by
    columns = ColumnChoice(settings.text, settings.id, settings.keep, pair_text, numbers)
    corpus, publisher = Input(settings, context), Publisher[OutputManifest](settings.output, kind)
    corpus.check_apart_from(publisher.folder)
    recipe = {
        "model": {"fingerprint": encoder.fingerprint},
        "inputs": corpus.stamps(),
        "settings": {**settings.corpus_recipe(), "keep": settings.keep, "partition_by": by},
        **recipe,
        "pair_text": pair_text,
    }
    with publisher:
        place = publisher, recipe, settings.overwrite
        destination = Partitions(*place, context.engine) if by else Whole(*place)
        if destination.is_up_to_date() and publisher.existing:
            return _summary(publisher, publisher.existing, "up to date", started)
        source = corpus.open([*columns.needed, *([by] if by else [])], destination.pinned_columns())
        delivery = write_output(
            source,
            plan_output(source, columns, compute(corpus.join), encoder, destination),
            destination,
            context.writer(settings.writer, publisher.staging),
            gates,
            label=label,
            input_files=len(corpus.files),
            unknown_words=partial(_unknown_words, encoder, corpus.join),
        )
    counts = delivery.content["counts"]
    warn_of_coverage(counts["known_tokens"], counts["tokens"])
    if not counts["rows"]:
        log.warning("The output has no rows. Check the input and --where.")
    rate = {"rows_per_second": round(counts["rows"] / delivery.seconds)}
    return _summary(publisher, delivery.content, "written", started) | delivery.facts | rate


def _unknown_words(encoder: Encoder, join: TextJoin, columns: list[pa.Array]) -> list[str]:
    sample = next(small_slices(join(columns), SAMPLE_ROWS, SAMPLE_BYTES), None)
    if sample is None or sample.nbytes >= 4 * SAMPLE_BYTES:  # one huge text
        return []
    return encoder.model.tokenizer.unknown_words(sample)


def _summary(publisher: Publisher, manifest: OutputManifest, status: str, started: float) -> Summary:
    return {
        "status": status,
        "output": str(publisher.folder),
        "width": FeatureColumn.of(manifest).width,
        "writer": manifest["writer"],
        **manifest["counts"],
        "unknown_words": manifest["unknown_words"],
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
    if partitions := summary.get("partitions"):
        lines.append(
            f"Partitions by {partitions['column']}: {len(partitions['added']):,} added, "
            f"{len(partitions['replaced']):,} replaced, {partitions['kept']:,} left as they were."
        )
    return lines + describe_counts(summary)
