"""The labelled rows of a corpus, which have texts but no features yet."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.errors import SparkpoolError
from sparkpool.learning.data.input_options import InputOptions
from sparkpool.learning.data.label_reading import LabelReading
from sparkpool.learning.data.labelled_data import LabelledData, RowReader
from sparkpool.learning.data.rows import KEY, LABEL, TEXT, FeatureBatch
from sparkpool.pipeline.job import as_list
from sparkpool.pipeline.plan import text_columns
from sparkpool.sources.source import TRACE_COLUMNS, Source, column_named
from sparkpool.tokens.grams import count_grams
from sparkpool.tokens.terms import TermCounts
from sparkpool.tokens.texts import TextJoin, plain_texts

_MAX_TUNING_ROWS = 25_000


class LabelledTexts(LabelledData):
    def __init__(
        self,
        open_source: Callable[[list[str]], Source],
        text: Sequence[str],
        label: str | Sequence[str],
        options: InputOptions,
        *,
        join: TextJoin | None = None,
        id: str | None = None,
        pair_text: str | None = None,
        teacher_column: str | None = None,
    ) -> None:
        """`open_source` gets the names of all columns that will be read, as the user spelled them."""
        named = [id, pair_text, *as_list(label), options.group, options.weight, teacher_column]
        source = open_source([*text, *options.given_columns, *filter(None, named)])
        self.source, self.join, self.texts = source, join or TextJoin(), text_columns(source, text)

        columns = {
            role: [column_named(name, source, flag) for name in names]
            for role, names, flag in options.named(label)
        }
        trace = [name for name in TRACE_COLUMNS.values() if name in source.schema.names]
        columns |= {TEXT: list(self.texts), KEY: [column_named(id, source, "--id")] if id else trace}
        if both := set(columns[LABEL]) & set(self.texts):
            raise SparkpoolError(f"{both.pop()!r} is the label, so it cannot be in --text too.")

        # Evaluation hands these columns to the predictor unchanged, just as `predict` does.
        inputs = [*self.texts, *(text_columns(source, pair_text) if pair_text else ())]
        inputs += [column_named(name, source, "--input") for name in options.given_columns]
        self.input_roles = [f"input {number}" for number in range(len(inputs))]
        columns |= {role: [name] for role, name in zip(self.input_roles, inputs, strict=True)}

        read_labels = LabelReading.of(source.schema, columns[LABEL], options)
        reader = RowReader(columns, read_labels, partial(_joined_text, self.join))
        super().__init__([(source, reader)], label, options, "the corpus")

    def survey(self) -> "TextSurvey":
        reader = self.readers[0][1].only([TEXT])
        return self.source.fold(reader.names, partial(_survey, reader), "Counting terms")

    def sample_texts(self, start: float, stop: float) -> FeatureBatch:
        """No key is read, so the hashes are those of the texts, and copies of a text stay together."""
        return self.sample([TEXT], start, stop, "Reading labelled texts")

    def tuning_sample(self) -> FeatureBatch:
        return self.sample_texts(0, _MAX_TUNING_ROWS / self.scan().rows)


def _joined_text(join: TextJoin, columns: Sequence[pa.Array]) -> pa.Array:
    return plain_texts(join(columns))


@dataclass(frozen=True)
class TextSurvey:
    """Statistics of all texts of a corpus, including those with no label."""

    grams: TermCounts
    labelled_bytes: int

    def merge(self, other: "TextSurvey") -> "TextSurvey":
        return TextSurvey(self.grams.merge(other.grams), self.labelled_bytes + other.labelled_bytes)


def _survey(reader: RowReader, batches: Iterator[pa.RecordBatch]) -> TextSurvey:
    labelled_size = 0

    def texts() -> Iterator[pa.Array]:
        nonlocal labelled_size
        for batch in batches:
            columns = reader.read(batch).columns
            lengths = pc.binary_length(columns[TEXT])
            labelled_size += lengths.filter(columns[LABEL].is_valid()).sum().as_py() or 0
            yield columns[TEXT]

    counts = count_grams(texts())
    return TextSurvey(counts, labelled_size)
