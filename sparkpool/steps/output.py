"""A corpus through a computation into a published Parquet folder: what `encode` and `predict` share."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from sparkpool.encoding.encoder import Encoder
from sparkpool.encoding.texts import TextJoin, small_slices
from sparkpool.progress import log
from sparkpool.spark.computation import Computation
from sparkpool.spark.planning import describe_output, plan_output, text_columns
from sparkpool.spark.rows import Rows, column_named
from sparkpool.spark.sink import check_gates, choose_writer, write_rows
from sparkpool.steps.context import Context, Summary
from sparkpool.steps.corpus import Input, pinned_columns
from sparkpool.steps.partitioned import PartitionedFolder, describe_partitions, partition_plan
from sparkpool.steps.settings import OutputSettings
from sparkpool.steps.summaries import describe_counts, warn_of_coverage
from sparkpool.store.features import width_of
from sparkpool.store.manifest import Manifest
from sparkpool.store.publish import Publisher

SAMPLE_ROWS = 2000
SAMPLE_BYTES = 1 << 18
UNKNOWN_WORDS_SHOWN = 10


def write_output(
    settings: OutputSettings,
    context: Context,
    *,
    kind: str,
    encoder: Encoder,
    compute: Callable[[TextJoin], Computation],
    label: str,
    recipe: dict[str, Any] | None = None,
    more_text: Sequence[str] = (),
    more_columns: Sequence[str] = (),
) -> Summary:
    """`compute` is called only if there is work to do. Its computation gets the --text columns and
    then those of `more_text` and `more_columns`. `recipe` holds what else decides the result.
    """
    started, gates, by = time.monotonic(), settings.gates(), settings.partition_by
    source = Input(settings, context)
    publisher = Publisher(settings.output, kind)
    source.check_apart_from(publisher.folder)
    recipe = {
        "model": {"fingerprint": encoder.fingerprint},
        "inputs": source.stamps(),
        "settings": {**settings.corpus_recipe(), "keep": settings.keep, "partition_by": by},
        **(recipe or {}),
    }
    with publisher:
        parts = PartitionedFolder(publisher, recipe, settings.overwrite) if by else None
        if parts.is_up_to_date() if parts else publisher.is_up_to_date(recipe, settings.overwrite):
            return _summary(publisher, publisher.existing or {}, "up to date", started)
        opened = source.open(
            [*settings.wanted_columns, *more_text, *more_columns, *([by] if by else [])],
            pinned_columns(parts.earlier) if parts else None,
        )
        texts = text_columns(opened.rows, settings.text)
        inputs = [*texts, *(text_columns(opened.rows, more_text) if more_text else ())]
        keep = [*settings.keep, by] if by and settings.keep is not None else settings.keep
        plan = plan_output(opened.rows, inputs, compute(source.join), keep, settings.id)
        others = [column_named(name, opened.rows, "--input") for name in more_columns]
        plan = replace(plan, inputs=(*plan.inputs, *others))  # unlike texts, they stay among the kept columns
        if parts and by:
            plan = partition_plan(plan, column_named(by, opened.rows, "--partition-by"))
            parts.check(describe_output(plan, encoder))
        writer = choose_writer(settings.writer, publisher.staging, context.runner)

        writing = time.monotonic()
        written = write_rows(opened.rows, plan, publisher.staging, writer, label, opened.files)
        rate = written.counts["rows"] / (time.monotonic() - writing)
        check_gates(gates, written, publisher.staging, len(source.files))
        more: Summary = {}
        content: Manifest = {
            **recipe,
            **describe_output(plan, encoder),
            "writer": writer,
            "counts": written.counts,
            "unknown_words": sample_unknown_words(opened.files or opened.rows, texts, source.join, encoder),
        }
        if parts:
            content |= {**opened.pin(), "partition_by": plan.partition_by}
            more = {"partitions": parts.publish(content, written.files)}
        else:
            publisher.publish(content, written.files)
    warn_of_coverage(written.counts["known_tokens"], written.counts["tokens"])
    if not written.counts["rows"]:
        log.warning("The output has no rows. Check the input and --where.")
    return _summary(publisher, content, "written", started) | more | {"rows_per_second": round(rate)}


def sample_unknown_words(rows: Rows, texts: Sequence[str], join: TextJoin, encoder: Encoder) -> list[dict]:
    """The commonest among the first rows."""
    counts: Counter[str] = Counter()
    for batch in rows.head(texts, SAMPLE_ROWS):
        sample = next(small_slices(join(batch.columns), SAMPLE_ROWS, SAMPLE_BYTES), None)
        if sample is not None and sample.nbytes < 4 * SAMPLE_BYTES:  # else it is one huge text
            counts.update(encoder.model.tokenizer.unknown_words(sample))
    return [{"word": word[:60], "count": count} for word, count in counts.most_common(UNKNOWN_WORDS_SHOWN)]


def _summary(publisher: Publisher, manifest: Manifest, status: str, started: float) -> Summary:
    return {
        "status": status,
        "output": str(publisher.folder),
        "width": width_of(manifest),
        "writer": manifest["writer"],
        **manifest["counts"],
        "unknown_words": manifest["unknown_words"],
        "seconds": round(time.monotonic() - started, 2),
    }


def describe_written(summary: Summary, verb: str) -> list[str]:
    if summary["status"] == "up to date":
        return [f"Nothing to do: {summary['output']} is up to date ({summary['rows']:,} rows)."]
    return [
        f"{verb} {summary['rows']:,} rows to {summary['output']} in {summary['seconds']:.1f} s "
        f"({summary['rows_per_second']:,} rows a second with the {summary['writer']} writer).",
        *([describe_partitions(summary["partitions"])] if "partitions" in summary else []),
        *describe_counts(summary),
    ]
