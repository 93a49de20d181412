"""The tasks of a fit's passes over a corpus: counting words, and the second moment of text vectors."""

import shutil
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sparkpool.engine.interface import BatchTask, SharedFile
from sparkpool.model.model import Model, mapped_model
from sparkpool.stats.components import SecondMoment
from sparkpool.stats.counts import WordCounts
from sparkpool.tokens.lexicon import UNKNOWN
from sparkpool.tokens.memo import Tokens
from sparkpool.tokens.texts import TextJoin, batches_of, small_slices

_POOLED_BYTES = 16 << 20
_EXAMPLE_TEXTS, _EXAMPLE_BYTES = 256, 1 << 16


@dataclass(frozen=True)
class TokenFolder:
    """A folder where tasks on the driver's machine save tokens, so that the second pass need not tokenize."""

    path: Path
    reserved_bytes: int  # Saving stops when less disk space than this would be left.

    @classmethod
    def made_at(cls, path: Path) -> "TokenFolder":
        path.mkdir()
        return cls(path, shutil.disk_usage(path).free // 2)

    def append(self, file: Path, tokens: Tokens) -> bool:
        """Append the tokens to `file` if there is enough disk space, and return whether there was."""
        if shutil.disk_usage(self.path).free - tokens.ids.nbytes < self.reserved_bytes:
            return False
        with file.open("ab") as stream:
            np.save(stream, tokens.ids)
            np.save(stream, tokens.offsets)
        return True


@dataclass(frozen=True, eq=False)
class Counted:
    """The state of the counting pass.

    `token_files` lists only the files of task attempts that the engine accepted. It is None unless the
    tokens of every text were saved.
    """

    counts: WordCounts
    token_files: list[Path] | None

    def merge(self, other: "Counted") -> "Counted":
        own, others = self.token_files, other.token_files
        files = None if own is None or others is None else own + others
        return Counted(self.counts.merge(other.counts), files)


@dataclass(frozen=True, eq=False)
class WithExamples:
    """The state of a pass, with a few of the texts that it read, from which warnings take their examples."""

    state: Any
    texts: list[Any]

    def merge(self, other: "WithExamples") -> "WithExamples":
        return WithExamples(self.state.merge(other.state), (self.texts + other.texts)[: 4 * _EXAMPLE_TEXTS])


def with_examples(task: BatchTask[Any], join: TextJoin, batches: Iterator[pa.RecordBatch]) -> WithExamples:
    """Run `task`, and keep some texts from the start of its first batch, within a small size limit."""
    first = list(islice(filter(len, batches), 1))
    heads = (join(batch.slice(0, _EXAMPLE_TEXTS).columns) for batch in first)
    few = (next(small_slices(head, _EXAMPLE_TEXTS, _EXAMPLE_BYTES)) for head in heads)
    texts = [text for each in few if each.nbytes < 4 * _EXAMPLE_BYTES for text in each.to_pylist() if text]
    return WithExamples(task(chain(first, batches)), texts)


def count_words(
    shared: SharedFile,
    join: TextJoin,
    with_texts: bool,
    folder: TokenFolder | None,
    batches: Iterator[pa.RecordBatch],
) -> Counted:
    """Count the tokens, and save them if there is a `folder`. `with_texts` adds document frequencies."""
    model = mapped_model(shared.path())
    counts, name = WordCounts.empty(len(model.table), with_texts), uuid.uuid4().hex
    for tokens in _tokenized(model, join, batches):
        counts.add(tokens.ids, tokens.offsets)
        if folder and not folder.append(folder.path / name, tokens):
            folder = None
    return Counted(counts, None if folder is None else list(folder.path.glob(name)))


def moment_of_texts(shared: SharedFile, join: TextJoin, batches: Iterator[pa.RecordBatch]) -> SecondMoment:
    """The sum of outer(v, v) over the vectors v of the texts that have a known word."""
    model = mapped_model(shared.path())
    return _second_moment(model, _tokenized(model, join, batches))


def moment_of_saved_tokens(shared: SharedFile, new_rows: Path, token_file: Path) -> SecondMoment:
    """`moment_of_texts` from saved tokens. The file `new_rows` maps their rows to those of the model."""
    rows = np.append(np.load(new_rows), np.int32(UNKNOWN))  # UNKNOWN is -1, and so indexes this last entry.

    def saved() -> Iterator[Tokens]:
        with token_file.open("rb") as stream:
            while stream.tell() < token_file.stat().st_size:
                yield Tokens(rows.take(np.load(stream)), np.load(stream))

    return _second_moment(mapped_model(shared.path()), saved())


def _tokenized(model: Model, join: TextJoin, batches: Iterator[pa.RecordBatch]) -> Iterator[Tokens]:
    return (model.tokenizer.tokenize(texts) for batch in batches for texts in batches_of(join(batch.columns)))


def _second_moment(model: Model, batches: Iterable[Tokens]) -> SecondMoment:
    moment = SecondMoment.empty(model.width)
    buffer = np.empty((_POOLED_BYTES // (4 * model.width), model.width), np.float32)
    for tokens in (part for batch in batches for part in batch.slices(len(buffer))):
        means = buffer[: len(tokens.offsets) - 1]
        # A text with no known word pools to zeros, so it adds nothing, and must not be counted.
        n_texts = int(np.count_nonzero(model.pool_tokens(tokens, means)))
        moment = moment.merge(SecondMoment(n_texts, SecondMoment.of(means).squares))
    return moment
