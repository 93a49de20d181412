"""What the stored JSON holds, key by key. docs/formats.md explains each."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NotRequired, Required, TypedDict

Kind = Literal["model", "features", "predictor", "predictions", "report", "filtered", "matches"]
# Raise a version only together with code that still reads the older ones.
FORMAT_VERSIONS: dict[str, int] = {"model": 3, "features": 2, "predictor": 3, "predictions": 2, "report": 1}
FORMAT_VERSIONS |= {"filtered": 2, "matches": 2}  # They share the two versions of features.

# What a result was made from: the keys of its manifest that a rerun compares.
Recipe = dict[str, Any]
Stamp = dict[str, Any]  # tells whether one input has changed


class FileEntry(TypedDict, total=False):
    name: Required[str]
    size: int
    rows: int  # this and the next three: of a Parquet file
    tokens: int
    known_tokens: int
    empty_rows: int
    unfamiliar_rows: int  # of predictions, if their predictor can tell
    quarantined_rows: int  # this and the next two: of a file of the quarantine
    quarantined_files: int
    withheld_rows: int
    partition: str | None
    run: str


class Counts(TypedDict):
    rows: int
    tokens: int
    known_tokens: int
    empty_rows: int
    quarantined_rows: int
    quarantined_files: int
    withheld_rows: NotRequired[int]  # quarantined without their content, which may be an erased person's
    blank_rows: NotRequired[int]
    erased_rows: NotRequired[int]
    dropped_rows: NotRequired[int]  # input rows that a filter left out
    extra_rows: NotRequired[int]  # output rows beyond the first of each input row
    rows_in: int
    known_share: float | None
    unfamiliar_rows: NotRequired[int]
    unfamiliar_share: NotRequired[float | None]


_FILE_COUNTS = ("rows", "tokens", "known_tokens", "empty_rows", "quarantined_rows", "quarantined_files")
_SKIPPED_COUNTS = ("blank_rows", "erased_rows")
_OPTIONAL_COUNTS = ("dropped_rows", "extra_rows")  # stored only by jobs that have such rows


def total_counts(parts: Iterable[Mapping[str, Any]], more_names: Iterable[str] = ()) -> Counts:
    """The sum of files' entries, or of earlier sums."""
    counts: Any = dict.fromkeys((*_FILE_COUNTS, *_SKIPPED_COUNTS, *more_names), 0)
    for part in parts:
        for name in part.keys() & {*counts, *_OPTIONAL_COUNTS, "unfamiliar_rows", "withheld_rows"}:
            counts[name] = counts.get(name, 0) + part[name]
    not_written = sum(counts.get(name, 0) for name in ("quarantined_rows", "dropped_rows", *_SKIPPED_COUNTS))
    counts["rows_in"] = counts["rows"] - counts.get("extra_rows", 0) + not_written
    counts["known_share"] = counts["known_tokens"] / counts["tokens"] if counts["tokens"] else None
    if "unfamiliar_rows" in counts:
        counts["unfamiliar_share"] = counts["unfamiliar_rows"] / counts["rows"] if counts["rows"] else None
    return counts


def left_out(counts: Mapping[str, Any]) -> dict[str, int]:
    """The counts that belong to no file."""
    return {name: counts[name] for name in (*_SKIPPED_COUNTS, *_OPTIONAL_COUNTS) if name in counts}


class Manifest(TypedDict, total=False):
    """Publishing adds these to what a command knows of its result."""

    kind: Kind
    format_version: int
    sparkpool: str
    created: str
    files: list[FileEntry]


class FitRecord(TypedDict):
    method: str  # and the other options of the fit


class ModelManifest(Manifest):
    fingerprint: str
    settings: FitRecord
    width: int
    table_rows: int
    tokenizer: dict[str, Any]
    fitted: dict[str, Any]


class ModelNote(TypedDict):
    fingerprint: str
    location: str | None
    method: str
    width: int


class ColumnNote(TypedDict):
    name: str
    type: str


class UnknownWord(TypedDict):
    word: str
    count: int


class RunRecord(TypedDict):
    id: str
    inputs: list[Stamp]
    where: str | None
    bad_rows: str
    partitions: int
    partly_replaced: bool
    blank_rows: NotRequired[int]
    erased_rows: NotRequired[int]


class InputNote(TypedDict):
    size: int
    modified_ns: int
    where: NotRequired[str | None]
    sha256: NotRequired[str]  # of its decompressed content
    lost: NotRequired[bool]  # an earlier release marked a missing file so
    values: list[str | None]  # the partitions that the file has rows of


class StreamState(TypedDict):
    source: Literal["files", "dataframe"]
    batches: int
    compacted: int
    history: str | None
    withdrawn: NotRequired[dict[str, int]]
    totals: NotRequired[Counts]  # of the batches of a Delta table, whose log counts only rows


class TableState(TypedDict, total=False):
    """Of a Delta or Iceberg table. It is read from the table's log, and never stored."""

    format: str
    version: int | None
    untouched: bool  # no other writer has changed a row since sparkpool's last run
    schema: str


class OutputManifest(Manifest):
    """Of features, predictions, filtered rows and matches."""

    model: ModelNote
    inputs: list[Stamp]
    settings: dict[str, Any]
    schema: list[ColumnNote]
    key_columns: list[str]
    writer: str
    counts: Counts
    unknown_words: NotRequired[list[UnknownWord]]
    pairs: NotRequired[dict[str, Any] | None]
    pair_text: NotRequired[str | None]
    bits: NotRequired[int | None]
    levels: NotRequired[list[float]]
    predictor: NotRequired[dict[str, Any]]
    findings: NotRequired[dict[str, Any]]
    input_schema: NotRequired[str]
    folder_columns: NotRequired[list[str]]
    class_names: NotRequired[dict[str, list[list[str]]]]
    partition_by: NotRequired[str]
    runs: NotRequired[list[RunRecord]]
    input_partitions: NotRequired[dict[str, InputNote]]
    stream: NotRequired[StreamState]
    erased: NotRequired[str]  # this and the next need version 2
    added_schema: NotRequired[str]
    source: NotRequired[str]  # this and the rest: only of a table
    follows: NotRequired[bool]
    has_bad_rows: NotRequired[bool]
    table: NotRequired[TableState]


class BatchRecord(TypedDict):
    batch: int
    written: str
    input_files: int
    first_inputs: list[str]
    counts: Counts
    files: NotRequired[list[FileEntry]]  # a history leaves them out


class CheckedFile(TypedDict):
    file: str
    fingerprint: str


class ModelCopy(CheckedFile):
    settings: FitRecord


class PredictorManifest(Manifest):
    fingerprint: str
    label: str | list[str]
    text: NotRequired[list[str]]
    training_texts: NotRequired[dict[str, Any] | None]
    unit_length: bool
    reading: NotRequired[dict[str, Any]]
    target: dict[str, Any]
    calibration: NotRequired[dict[str, Any] | None]
    familiarity: NotRequired[dict[str, Any] | None]
    models: list[ModelCopy]
    fitted: dict[str, Any]
    arrays: CheckedFile
    training: dict[str, Any]
    inputs: list[Stamp]
    settings: dict[str, Any]


class ReportManifest(Manifest, total=False):
    metrics: dict[str, Any]  # of `evaluate`
    model: dict[str, str]  # of `inspect`


MANIFESTS: dict[str, type] = {
    "model": ModelManifest,
    "features": OutputManifest,
    "predictions": OutputManifest,
    "filtered": OutputManifest,
    "matches": OutputManifest,
    "predictor": PredictorManifest,
    "report": ReportManifest,
}


def with_version(manifest: OutputManifest) -> OutputManifest:
    """The lowest that is right, so that earlier releases read what they can."""
    return {**manifest, "format_version": 2 if "erased" in manifest or "added_schema" in manifest else 1}
