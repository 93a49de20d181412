"""`sparkpool inspect`: what a folder holds, and whether it is whole."""

import json
from collections import deque
from statistics import median

from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.settings import Settings, setting
from sparkpool.commands.common.wording import describe_counts, describe_teaching
from sparkpool.errors import SparkpoolError, count_of
from sparkpool.features.counters import TOKEN_COUNTERS, UNFAMILIAR_COUNTER
from sparkpool.features.folder import FeatureFolder
from sparkpool.store.formats import BatchRecord, Counts, ModelManifest, ReportManifest, total_counts
from sparkpool.store.location import storage_errors
from sparkpool.store.manifest import open_result
from sparkpool.store.publish import Publisher
from sparkpool.store.stream_folder import read_history

SHAPES = "shapes.png"
_INPUTS_SHOWN, _CLASSES_SHOWN = 3, 10
# A batch is flagged if its share of known tokens is this far below the median of the batches before it.
_MAX_FALL = 0.1
_BATCHES_BEFORE = 20
_FEWEST_TOKENS = 30  # With fewer, the share is mostly noise.
_BATCHES_SHOWN = 10


class InspectSettings(Settings):
    path: str = setting(..., "PATH", "a folder or a table that sparkpool wrote", positional=True)
    report: str | None = setting(None, "DIR", f"a folder to draw {SHAPES} into, for a ggd-fv model")


def inspect(settings: InspectSettings, context: Context) -> Summary:
    folder, manifest = open_result(settings.path)
    if manifest["kind"] == "model":
        from sparkpool.model.encoder import Encoder

        Encoder.load(folder)  # checks the table against its checksum
    if _is_in_a_table(manifest):
        manifest["counts"] = _count_table(FeatureFolder(folder, manifest))
    elif "stream" in manifest:
        manifest["history"] = with_falls(read_history(folder, manifest))
    drawn = {"report": _draw_shapes(manifest, settings.report)} if settings.report else {}
    return {"path": str(folder), **manifest, **drawn}


def _is_in_a_table(manifest: Summary) -> bool:
    """Whether it is a Delta or Iceberg table. In a predictor's manifest, "table" is the embedding table."""
    return "table" in manifest and manifest["kind"] != "predictor"


def _count_table(table: FeatureFolder) -> Counts:
    """Any engine may change a table, so its totals are taken from its files and not from a record."""
    counters = [
        counter for counter in (*TOKEN_COUNTERS, UNFAMILIAR_COUNTER) if counter.column in table.schema.names
    ]
    columns, parts = list({counter.column for counter in counters}), [{"rows": table.rows}]
    with storage_errors(f"read {table.location}"):
        for batch in (batch for file in table.files for batch in file.batches(columns, 1 << 18)):
            parts.append({counter.name: counter.count(batch) for counter in counters})
        for file in (file for file in table.manifest["files"] if "rows" not in file):
            for bad in map(json.loads, (table.location / file["name"]).read_bytes().splitlines()):
                parts.append({"quarantined_files" if bad["row"] is None else "quarantined_rows": 1})
    return total_counts(parts)


def _draw_shapes(manifest: ModelManifest, folder: str) -> str:
    from sparkpool.model.shapes_figure import draw_shapes

    if manifest["kind"] != "model" or "shapes" not in manifest["fitted"]:
        raise SparkpoolError(
            "--report draws the shapes that the ggd-fv pooling fits. Give a model of such a method, "
            "like ica+ggd-fv, or leave --report out."
        )
    figure = draw_shapes({manifest["settings"]["method"]: manifest["fitted"]["shapes"]})
    with Publisher[ReportManifest](folder, "report") as publisher:
        with storage_errors(f"write to {publisher.folder}"):
            (publisher.staging / SHAPES).write_bytes(figure)
        publisher.publish({"model": {"fingerprint": manifest["fingerprint"]}}, [{"name": SHAPES}])
    return str(publisher.folder / SHAPES)


def describe(summary: Summary) -> list[str]:
    size = sum(file["size"] for file in summary["files"])
    lines = [
        f"{summary['path']}: {summary['kind']}, format {summary['format_version']}, {size / 1e6:,.1f} MB, "
        f"written {summary['created']} by sparkpool {summary['sparkpool']}."
    ]
    if summary["kind"] == "model":
        lines += _describe_model(summary)
    elif summary["kind"] == "predictor":
        lines += _describe_predictor(summary)
    elif "schema" in summary:
        lines += _describe_output(summary)
    if _is_in_a_table(summary):
        table = summary["table"]
        follows = f", and follows {summary['source']}" if summary.get("follows") else ""
        lines.append(f"Table: {table['format'].capitalize()}, at version {table['version']}{follows}.")
    if "history" in summary:
        lines += describe_history(summary["history"])
    if column := summary.get("partition_by"):
        values = {file["partition"] for file in summary["files"] if "partition" in file}
        lines.append(
            f"Partitions by {column}: {len(values):,}, from {count_of(len(summary['runs']), 'run')}."
        )
    if chosen := {name: value for name, value in summary.get("settings", {}).items() if value}:
        lines.append(
            "Settings: " + ", ".join(f"{name} = {json.dumps(value)}" for name, value in chosen.items())
        )
    lines += _describe_files("Input", summary.get("inputs"))
    lines += _describe_files("Searched", (summary.get("against") or {}).get("inputs"))
    if (threshold := summary.get("findings", {}).get("min_score")) is not None:
        lines.append(f"Threshold: {threshold}")
    return lines + ([f"Report: {summary['report']}"] if "report" in summary else [])


def _describe_model(manifest: Summary) -> list[str]:
    fitted = manifest["fitted"]
    lines = [
        f"Method: {manifest['settings']['method']}; {manifest['table_rows']:,} words, "
        f"{manifest['width']:,} features, token rule {manifest['tokenizer']['rule']}.",
        f"Fingerprint: {manifest['fingerprint']}",
        *_describe_files("Source", manifest.get("vectors")),
    ]
    for part in ("vectors", "transform", "corpus", "skipped", "tfidf"):
        facts = [
            f"{name.replace('_', ' ')} {value}"
            for name, value in fitted.get(part, {}).items()
            if not isinstance(value, list)
        ]
        lines += [f"{part.capitalize()}: {', '.join(facts)}."] if facts else []
    if shapes := fitted.get("shapes"):
        lines.append(f"Shapes: {min(shapes):.2f} to {max(shapes):.2f}, median {median(shapes):.2f}.")
    lines += [f"Revision of {name}: {commit}" for name, commit in fitted.get("revisions", {}).items()]
    return lines + describe_teaching(fitted)


def _describe_predictor(manifest: Summary) -> list[str]:
    if not (names := manifest["target"].get("names")):
        return []
    more = f" and {len(names) - _CLASSES_SHOWN:,} more" if len(names) > _CLASSES_SHOWN else ""
    lines = [f"Classes: {', '.join(map(repr, names[:_CLASSES_SHOWN]))}{more}."]
    if "calibration" in manifest and not manifest["calibration"]:
        lines.append("It had no labels or very few, so its accuracy is unknown and its confidence is null.")
    return lines


def _describe_output(manifest: Summary) -> list[str]:
    model, key = manifest["model"], " and ".join(manifest["key_columns"]) or "no key"
    return [
        f"Rows: {manifest['counts']['rows']:,}, traced by {key}.",
        *describe_counts({**manifest["counts"], "unknown_words": manifest.get("unknown_words")}),
        f"Model: {model['method']}, {model['width']:,} features, {model['fingerprint'][:12]}, "
        f"from {model['location'] or 'memory'}.",
        "Columns: " + ", ".join(f"{column['name']} ({column['type']})" for column in manifest["schema"]),
    ]


def _describe_files(title: str, stamps: list[Summary] | None) -> list[str]:
    names = [str(stamp.get("path") or next(iter(stamp.values()))) for stamp in stamps or []]
    more = f" and {len(names) - _INPUTS_SHOWN:,} more" if len(names) > _INPUTS_SHOWN else ""
    return [f"{title}: {', '.join(names[:_INPUTS_SHOWN])}{more}"] if names else []


def with_falls(history: list[BatchRecord]) -> list[Summary]:
    """Flag the batches whose coverage fell. The median omits them, so a lasting fall stays flagged."""
    usual: deque[float] = deque(maxlen=_BATCHES_BEFORE)
    marked = []
    for record in history:
        share = record["counts"]["known_share"] or 0.0
        has_enough_tokens = record["counts"]["tokens"] >= _FEWEST_TOKENS
        fell = bool(has_enough_tokens and usual and share < median(usual) - _MAX_FALL)
        marked.append(
            {**record, "coverage_fell": fell, "usual_known_share": median(usual) if usual else None}
        )
        if has_enough_tokens and not fell:
            usual.append(share)
    return marked


def describe_history(history: list[Summary]) -> list[str]:
    last = f"; the last {_BATCHES_SHOWN}:" if len(history) > _BATCHES_SHOWN else ""
    lines = [f"Batches: {len(history):,}{last}"]
    for record in history[-_BATCHES_SHOWN:]:
        counts, files = record["counts"], record["input_files"]
        known = "" if counts["known_share"] is None else f", {counts['known_share']:.1%} known"
        unfamiliar = counts.get("unfamiliar_share")
        bad = counts["quarantined_rows"] + counts["quarantined_files"]
        lines.append(
            f"  {record['batch']:>5}  {record['written']}  {count_of(counts['rows'], 'row')}{known}"
            + ("" if unfamiliar is None else f", {unfamiliar:.1%} unfamiliar")
            + (f", {bad:,} quarantined" if bad else "")
            + (f", from {record['first_inputs'][0]}" if files else "")
            + (f" and {files - 1:,} more" if files > 1 else "")
            + ("  <- coverage fell" if record["coverage_fell"] else "")
        )
    if fallen := [record for record in history if record["coverage_fell"]]:
        first = fallen[0]
        lines.append(
            f"Coverage fell in {len(fallen):,} of the batches, first in batch {first['batch']}: "
            f"{first['counts']['known_share']:.1%} of its tokens are known, against "
            f"{first['usual_known_share']:.1%} before. Check the input's language, encoding and text column."
        )
    return lines
