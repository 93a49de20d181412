"""A job: what to compute, from which columns, and how to write it.

The commands, `write_features` and `write_stream` all build one, so they check and record the same things.
Messages name flags, which are also the functions' keywords.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from sparkpool.destinations.destination import Destination
from sparkpool.destinations.folder.partitioned import PartitionedFolder
from sparkpool.destinations.folder.whole import WholeFolder
from sparkpool.engine.interface import Engine
from sparkpool.errors import SparkpoolError
from sparkpool.features.folder import schema_as_text
from sparkpool.model.encoder import Encoder
from sparkpool.pairs.pairing import Pairing
from sparkpool.pipeline.computation import Computation
from sparkpool.pipeline.gates import Gates
from sparkpool.pipeline.pipeline import Pipeline
from sparkpool.pipeline.plan import ColumnChoice, Plan, plan_output
from sparkpool.pipeline.resume import resume_key
from sparkpool.pipeline.writer import Writer
from sparkpool.sources.source import Source
from sparkpool.store.formats import Kind, ModelNote, OutputManifest, Recipe, Stamp, UnknownWord
from sparkpool.store.location import PathLike
from sparkpool.store.publish import Publisher
from sparkpool.tokens.texts import TextJoin, small_slices

_SAMPLE_ROWS, _SAMPLE_BYTES = 2000, 1 << 18  # of the texts that are searched for unknown words
_UNKNOWN_WORDS_SHOWN = 10


@dataclass(frozen=True)
class OperationOptions:
    """The options of encoding and of predicting. Each operation refuses those that are not its own."""

    bits: int = 32
    pair_text: str | None = None
    pair_features: Literal["compared", "both"] = "compared"
    similarities: bool = False
    top: int | None = None

    def __post_init__(self) -> None:
        if self.bits not in (8, 32):
            raise SparkpoolError(
                f"--bits is {self.bits!r}, but must be 32 for exact features or 8 for compact ones."
            )
        if not self.pair_text and Pairing(self.pair_features, self.similarities) != Pairing():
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
    encoder: Encoder
    # Builds the tasks' part. That ships files to them, so it is called only if there is work to do.
    computation: Callable[[Engine, TextJoin], Computation]
    recipe: Recipe  # what decides the result, besides the model and the corpus
    pair_text: str | None = None
    numeric_columns: Sequence[str] = ()
    finds_unfamiliar: bool = False  # whether it tells which texts are unlike the training texts

    def columns(
        self, text: str | Sequence[str], id: str | None = None, keep: str | Sequence[str] | None = None
    ) -> ColumnChoice:
        kept = None if keep is None else as_list(keep)
        return ColumnChoice(as_list(text), id, kept, self.pair_text, self.numeric_columns)


def as_list(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


@dataclass
class OutputOptions:
    path: PathLike
    gates: Gates
    writer: str = "auto"
    add_columns: bool = False
    partition_by: str | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        given, self.writer = self.writer, str(self.writer).strip().lower()
        if self.writer not in ("auto", "arrow", "spark"):
            raise SparkpoolError(f"--writer is {given!r}, but must be auto, arrow or spark.")


@dataclass(frozen=True)
class Job:
    operation: Operation
    columns: ColumnChoice
    output: OutputOptions
    read_settings: Recipe = field(
        default_factory=dict
    )  # how a command reads its corpus; none for a DataFrame

    def __post_init__(self) -> None:
        if self.output.gates.max_unfamiliar_share is not None and not self.operation.finds_unfamiliar:
            raise SparkpoolError(
                "--max-unfamiliar-share needs a predictor that knows the words of its training texts. "
                "Train one with --input, or on features whose text was kept; or leave the limit out."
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
        return {
            "model": {"fingerprint": self.operation.encoder.fingerprint},
            "inputs": inputs,
            "settings": settings | columns,
            **self.operation.recipe,
            "pair_text": self.columns.pair_text,
        }

    def stream_recipe(self, inputs: list[Stamp]) -> Recipe:
        """--bad-rows may change during a stream: it decides whether a batch is written, not what it holds."""
        return self._recipe(inputs, {k: v for k, v in self.read_settings.items() if k != "bad_rows"})

    @contextmanager
    def open_folder(self, inputs: list[Stamp], engine: Engine) -> Iterator[WholeFolder]:
        """Lock the output of a job that is not a stream, and give it as a destination."""
        output = self.output
        settings = {"where": None, "bad_rows": "fail", **self.read_settings}
        recipe = self._recipe(inputs, settings | {"partition_by": output.partition_by})
        with Publisher[OutputManifest](output.path, self.operation.kind, resume_key(recipe)) as publisher:
            if output.partition_by:
                yield PartitionedFolder(publisher, recipe, output.overwrite, engine, output.add_columns)
            else:
                yield WholeFolder(publisher, recipe, output.overwrite)

    def plan(self, source: Source, destination: Destination, engine: Engine) -> Plan:
        computation = self.operation.computation(engine, self.join)
        return plan_output(source, self.columns, computation, destination, engine)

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
        if plan.partition_by:
            metadata["partition_by"] = plan.partition_by
        return Pipeline(plan, destination, writer, self.output.gates, metadata, self.operation.label)

    def unknown_words(self, source: Source, pipeline: Pipeline) -> list[UnknownWord]:
        """The commonest words that the model lacks, in the source's first rows."""
        if pipeline.destination.has_erasures():  # The sample could quote an erased row.
            return []
        counts = Counter[str]()
        for batch in source.head(pipeline.plan.texts, _SAMPLE_ROWS):
            sample = next(small_slices(self.join(batch.columns), _SAMPLE_ROWS, _SAMPLE_BYTES), None)
            if sample is not None and sample.nbytes < 4 * _SAMPLE_BYTES:  # One huge text is not worth it.
                counts.update(self.operation.encoder.model.unknown_words(sample))
        return [
            {"word": word[:60], "count": count} for word, count in counts.most_common(_UNKNOWN_WORDS_SHOWN)
        ]
