"""The two passes that a fit makes over a corpus. They run in tasks."""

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
_GLIMPSE_TEXTS, _GLIMPSE_BYTES = 256, 1 << 16


@dataclass(frozen=True)
class TokenFolder:
    """Where tasks on the driver's machine leave their tokens, so that the second pass reads no text."""

    path: Path
    spared_bytes: int  # of the disk; a corpus that would need them is read twice

    @classmethod
    def made_at(cls, path: Path) -> "TokenFolder":
        path.mkdir()
        return cls(path, shutil.disk_usage(path).free // 2)

    def append(self, file: Path, tokens: Tokens) -> bool:
        """Whether there was room."""
        if shutil.disk_usage(self.path).free - tokens.ids.nbytes < self.spared_bytes:
            return False
        with file.open("ab") as stream:
            np.save(stream, tokens.ids)
            np.save(stream, tokens.offsets)
        return True


@dataclass(frozen=True, eq=False)
class Counted:
    counts: WordCounts
    token_files: (
        list[Path] | None
    )  # of the attempts that the engine accepted; None unless they hold every text

    def merge(self, other: "Counted") -> "Counted":
        own, others = self.token_files, other.token_files
        return Counted(
            self.counts.merge(other.counts), None if own is None or others is None else own + others
        )


@dataclass(frozen=True, eq=False)
class Glimpsed:
    """A pass's state, with a few of its texts to base advice on."""

    state: Any
    texts: list[Any]

    def merge(self, other: "Glimpsed") -> "Glimpsed":
        return Glimpsed(self.state.merge(other.state), (self.texts + other.texts)[: 4 * _GLIMPSE_TEXTS])


def glimpsing(task: BatchTask[Any], join: TextJoin, batches: Iterator[pa.RecordBatch]) -> Glimpsed:
    first = list(islice(filter(len, batches), 1))
    heads = (join(batch.slice(0, _GLIMPSE_TEXTS).columns) for batch in first)
    few = (next(small_slices(head, _GLIMPSE_TEXTS, _GLIMPSE_BYTES)) for head in heads)
    texts = [text for each in few if each.nbytes < 4 * _GLIMPSE_BYTES for text in each.to_pylist() if text]
    return Glimpsed(task(chain(first, batches)), texts)


def count_words(
    shared: SharedFile,
    join: TextJoin,
    with_texts: bool,
    folder: TokenFolder | None,
    batches: Iterator[pa.RecordBatch],
) -> Counted:
    model = mapped_model(shared.path())
    counts, name = WordCounts.empty(len(model.table), with_texts), uuid.uuid4().hex
    for tokens in _tokenized(model, join, batches):
        counts.add(tokens.ids, tokens.offsets)
        if folder and not folder.append(folder.path / name, tokens):
            folder = None
    return Counted(counts, None if folder is None else list(folder.path.glob(name)))


def sum_text_squares(shared: SharedFile, join: TextJoin, batches: Iterator[pa.RecordBatch]) -> SecondMoment:
    """The sum of v v' over the vectors v of the texts that have a known word."""
    model = mapped_model(shared.path())
    return _sum_squares(model, _tokenized(model, join, batches))


def sum_kept_squares(shared: SharedFile, new_rows: Path, token_file: Path) -> SecondMoment:
    """The same from kept tokens, whose row r is row `new_rows[r]` of the model."""
    rows = np.append(np.load(new_rows), np.int32(UNKNOWN))  # an unknown token takes the last one

    def kept() -> Iterator[Tokens]:
        with token_file.open("rb") as stream:
            while stream.tell() < token_file.stat().st_size:
                yield Tokens(rows.take(np.load(stream)), np.load(stream))

    return _sum_squares(mapped_model(shared.path()), kept())


def _tokenized(model: Model, join: TextJoin, batches: Iterator[pa.RecordBatch]) -> Iterator[Tokens]:
    return (model.tokenizer.tokenize(texts) for batch in batches for texts in batches_of(join(batch.columns)))


def _sum_squares(model: Model, batches: Iterable[Tokens]) -> SecondMoment:
    moment = SecondMoment.empty(model.width)
    room = np.empty((_POOLED_BYTES // (4 * model.width), model.width), np.float32)
    for tokens in (part for batch in batches for part in batch.slices(len(room))):
        means = room[: len(tokens.offsets) - 1]
        filled = int(np.count_nonzero(model.pool_tokens(tokens, means)))  # the others are zeros
        moment = moment.merge(SecondMoment(filled, SecondMoment.of(means).squares))
    return moment
