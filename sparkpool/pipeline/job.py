"""A job: what to compute, from which columns, and how to write it.

The commands, `write_features` and `write_stream` all build one, so they check and record the same things.
Messages name flags, which are also the functions' keywords.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from sparkpool.destinations.destination import Destination
from sparkpool.destinations.folder.batches import Checkpoint, StreamBatches
from sparkpool.destinations.folder.partitioned import PartitionedFolder
from sparkpool.destinations.folder.whole import WholeFolder
from sparkpool.destinations.tables.delta_commits import DeltaPublisher
from sparkpool.destinations.tables.delta_destinations import DeltaBatches, DeltaDestination
from sparkpool.destinations.tables.table_rules import TableRequest
from sparkpool.engine.interface import Engine
from sparkpool.errors import SparkpoolError
from sparkpool.model.encoder import Encoder
from sparkpool.pairs.pairing import Pairing
from sparkpool.pipeline.computation import Computation
from sparkpool.pipeline.gates import Gates
from sparkpool.pipeline.pipeline import Pipeline
from sparkpool.pipeline.plan import ColumnChoice, Plan, plan_output
from sparkpool.pipeline.resume import resume_key
from sparkpool.pipeline.writer import Writer
from sparkpool.sources.class_names import class_names_in
from sparkpool.sources.source import Source
from sparkpool.store.formats import Kind, ModelNote, OutputManifest, Recipe, Stamp, UnknownWord
from sparkpool.store.location import Location, PathLike
from sparkpool.store.publish import Publisher
from sparkpool.store.table_record import schema_as_text
from sparkpool.tokens.texts import TextJoin, small_slices

_SAMPLE_ROWS, _SAMPLE_BYTES = 2000, 1 << 18  # of the texts that are searched for unknown words
_UNKNOWN_WORDS_SHOWN = 10
_MOST_TABLE_STAMPS = 3
JSON_LINES_KINDS = ("filtered", "matches")
_PATH_FORMATS, _CATALOG_FORMATS = ("parquet", "jsonl", "delta"), ("delta", "iceberg")


@dataclass(frozen=True)
class OperationOptions:
    """The options of encoding and of predicting. Each operation refuses those that are not its own."""

    bits: int = 32
    pair_text: str | None = None
    pair_features: Literal["compared", "both"] = "compared"
    similarities: bool = False
    top: int | None = None
    explain: bool = False

    def __post_init__(self) -> None:
        if self.bits not in (8, 32):
            raise SparkpoolError(
                f"--bits is {self.bits!r}, but must be 32 for exact features or 8 for compact ones."
            )
        has_pair_options = Pairing(self.pair_features, self.similarities) != Pairing()
        if has_pair_options and not self.pair_text:
            raise SparkpoolError(
                "--pair-features and --similarities are for pairs. Name the second text with --pair-text."
            )

    @property
    def pairing(self) -> Pairing | None:
        return Pairing(self.pair_features, self.similarities) if self.pair_text else None


@dataclass(frozen=True)
class Operation:
    """What a job does with each row, such as encoding or predicting. It stays on the driver."""

    kind: Kind  # of the output
    label: str  # for progress reports
    # A function, if the job fits its own model. It is called only if there is work to do, so `recipe` must
    # then hold what that model is made from.
    model: Encoder | Callable[[], Encoder]
    # Builds the tasks' part. That ships files to them, so it is called only if there is work to do.
    computation: Callable[[Engine, TextJoin], Computation]
    recipe: Recipe  # what decides the result, besides the model and the corpus
    pair_text: str | None = None
    numeric_columns: Sequence[str] = ()
    finds_unfamiliar: bool = False  # whether it tells which texts are unlike the training texts
    reads_key: bool = False  # this and the next two: as in `ColumnChoice`
    whole_rows: bool = False
    traces_rows: bool = True
    # Raises if what was erased from a folder, which has this manifest, could come back with this recipe.
    check_erasures: Callable[[Location, OutputManifest, Recipe], None] | None = None

    @property
    def encoder(self) -> Encoder:
        return self.model if isinstance(self.model, Encoder) else self.model()

    def columns(
        self, text: str | Sequence[str], id: str | None = None, keep: str | Sequence[str] | None = None
    ) -> ColumnChoice:
        kept = None if keep is None else as_list(keep)
        layout = self.reads_key, self.whole_rows, self.traces_rows
        return ColumnChoice(as_list(text), id, kept, self.pair_text, self.numeric_columns, *layout)


def as_list(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


@dataclass
class OutputOptions:
    path: PathLike | None
    gates: Gates
    writer: str = "auto"
    add_columns: bool = False
    partition_by: str | None = None
    overwrite: bool = False
    output_format: str | None = None
    output_table: str | None = None
    changed_only: bool = False
    allow_shrink: bool = False

    def __post_init__(self) -> None:
        given, self.writer = self.writer, str(self.writer).strip().lower()
        if self.writer not in ("auto", "arrow", "spark"):
            raise SparkpoolError(f"--writer is {given!r}, but must be auto, arrow or spark.")
        if bool(self.path) == bool(self.output_table):
            raise SparkpoolError("Say where to write, with either --output DIR or --output-table NAME.")
        formats = _CATALOG_FORMATS if self.output_table else _PATH_FORMATS
        if self.output_format not in (None, *formats):
            raise SparkpoolError(
                f"--output-format is {self.output_format!r}. With --output it must be "
                f"{' or '.join(_PATH_FORMATS)}, and with --output-table {' or '.join(_CATALOG_FORMATS)}."
            )
        if self.is_table and self.partition_by:
            raise SparkpoolError(
                "--partition-by is for plain folders. Leave it out: a table is kept up to date row by row, "
                "with --changed-only and --id."
            )
        if self.output_format == "jsonl" and (self.partition_by or self.writer == "spark"):
            raise SparkpoolError(
                "--partition-by and --writer spark are for Parquet. Leave them out, or write Parquet."
            )
        if self.output_table and self.writer == "arrow":
            raise SparkpoolError("Only Spark writes a catalog table. Leave --writer out.")

    @property
    def is_table(self) -> bool:
        return bool(self.output_table) or self.output_format == "delta"

    @property
    def place(self) -> PathLike:
        """The path of an output that has one."""
        assert self.path is not None
        return self.path


@dataclass(frozen=True)
class Job:
    operation: Operation
    columns: ColumnChoice
    output: OutputOptions
    # How a command reads its corpus. A DataFrame has no such settings.
    read_settings: Recipe = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.output.gates.max_unfamiliar_share is not None and not self.operation.finds_unfamiliar:
            raise SparkpoolError(
                "--max-unfamiliar-share needs a predictor that knows the words of its training texts. "
                "Train one with --input, or on features whose text was kept; or leave the limit out."
            )
        if self.output.output_format == "jsonl" and self.operation.kind not in JSON_LINES_KINDS:
            raise SparkpoolError(
                f"--output-format jsonl is for `filter` and `match`. Write {self.operation.kind} as Parquet."
            )

    @property
    def join(self) -> TextJoin:
        return TextJoin(self.read_settings.get("escaped_newlines", False))

    @property
    def required_columns(self) -> list[str]:
        """The columns that every input file must have."""
        return [*self.columns.needed, *filter(None, [self.output.partition_by])]

    def _recipe(self, inputs: list[Stamp], settings: Recipe) -> Recipe:
        columns = {"text": self.columns.text, "id": self.columns.id, "keep": self.columns.keep}
        model = self.operation.model
        return {
            **({"model": {"fingerprint": model.fingerprint}} if isinstance(model, Encoder) else {}),
            "inputs": inputs,
            "settings": settings | columns,
            **self.operation.recipe,
            "pair_text": self.columns.pair_text,
        }

    def stream_recipe(self, inputs: list[Stamp]) -> Recipe:
        """--bad-rows may change during a stream: it decides whether a batch is written, not what it holds."""
        return self._recipe(inputs, {k: v for k, v in self.read_settings.items() if k != "bad_rows"})

    def table_request(self, source: str, inputs: list[Stamp]) -> TableRequest:
        """For a table that is not a stream's. `source` is the path or the name of what is read."""
        if len(inputs) > _MOST_TABLE_STAMPS:  # A table's properties and commits are no place for a long list.
            inputs = [{"path": source, "stamps": hashlib.sha256(json.dumps(inputs).encode()).hexdigest()}]
        settings, output = {"where": None, "bad_rows": "fail", **self.read_settings}, self.output
        recipe = self._recipe(list(inputs), settings) | {"source": source}
        return TableRequest(
            self.operation.kind, recipe, output.overwrite, output.changed_only, output.allow_shrink
        )

    @contextmanager
    def open_delta(self, request: TableRequest, engine: Engine) -> Iterator[DeltaDestination]:
        """Lock a Delta table by path, for a job that is not a stream, and give it as a destination."""
        with DeltaPublisher(self.output.place, request.kind) as publisher:
            yield DeltaDestination(publisher, request, engine)

    def stream_publisher(self) -> Publisher[OutputManifest]:
        return (DeltaPublisher if self.output.is_table else Publisher)(self.output.place, self.operation.kind)

    def stream_batches(
        self, publisher: Publisher[OutputManifest], inputs: list[Stamp], checkpoint: Checkpoint
    ) -> StreamBatches:
        """The destination of a stream. `inputs` names the watched folder, and is empty for a DataFrame."""
        kind = DeltaBatches if self.output.is_table else StreamBatches
        source: Any = "files" if inputs else "dataframe"
        return kind(publisher, self.stream_recipe(inputs), source, checkpoint, self.output.add_columns)

    @contextmanager
    def open_folder(self, inputs: list[Stamp], engine: Engine) -> Iterator[WholeFolder]:
        """Lock the output of a job that is not a stream, and give it as a destination."""
        output = self.output
        settings = {"where": None, "bad_rows": "fail", **self.read_settings}
        if self.operation.kind in JSON_LINES_KINDS:
            settings["output_format"] = output.output_format or "parquet"
        recipe = self._recipe(inputs, settings | {"partition_by": output.partition_by})
        with Publisher[OutputManifest](output.place, self.operation.kind, resume_key(recipe)) as publisher:
            if publisher.existing and self.operation.check_erasures:
                self.operation.check_erasures(publisher.folder, publisher.existing, recipe)
            if output.partition_by:
                yield PartitionedFolder(publisher, recipe, output.overwrite, engine, output.add_columns)
            else:
                yield WholeFolder(publisher, recipe, output.overwrite)

    def plan(self, source: Source, destination: Destination, engine: Engine) -> Plan:
        computation = self.operation.computation(engine, self.join)
        plan = plan_output(source, self.columns, computation, destination, engine)
        return replace(plan, json_lines=self.output.output_format == "jsonl")

    def pipeline(self, source: Source, destination: Destination, writer: Writer) -> Pipeline:
        """The job, ready to run on `source` or on any other with the same columns."""
        plan, encoder = self.plan(source, destination, source.engine), self.operation.encoder
        location = str(encoder.location) if encoder.location else None
        metadata: dict[str, Any] = {
            "model": ModelNote(
                fingerprint=encoder.fingerprint, location=location, method=encoder.method, width=encoder.width
            ),
            "key_columns": list(plan.key_columns),
            "writer": writer.name,
        }
        if source.file_schema is not None:
            metadata["input_schema"] = schema_as_text(source.file_schema)
        if source.folder_columns:
            metadata["folder_columns"] = source.folder_columns
        if class_names := class_names_in(source.schema):
            metadata["class_names"] = class_names
        if plan.findings:
            metadata["findings"] = plan.findings
        if plan.partition_by:
            metadata["partition_by"] = plan.partition_by
        return Pipeline(plan, destination, writer, self.output.gates, metadata, self.operation.label)

    def unknown_words(self, source: Source, pipeline: Pipeline) -> list[UnknownWord]:
        """The commonest words that the model lacks, in the source's first rows."""
        if pipeline.destination.has_erasures():  # The sample could quote an erased row.
            return []
        if not pipeline.plan.counters:  # This output says nothing of known and unknown words.
            return []
        counts = Counter[str]()
        for batch in source.head(pipeline.plan.texts, _SAMPLE_ROWS):
            sample = next(small_slices(self.join(batch.columns), _SAMPLE_ROWS, _SAMPLE_BYTES), None)
            if sample is not None and sample.nbytes < 4 * _SAMPLE_BYTES:  # One huge text is not worth it.
                counts.update(self.operation.encoder.model.unknown_words(sample))
        return [
            {"word": word[:60], "count": count} for word, count in counts.most_common(_UNKNOWN_WORDS_SHOWN)
        ]
