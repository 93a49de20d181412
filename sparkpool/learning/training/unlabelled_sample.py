"""The unlabelled texts that labels are spread to, and the vectors that tell which texts are alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.learning.data.labelled_data import RowReader
from sparkpool.learning.data.labelled_texts import LabelledTexts
from sparkpool.learning.data.rows import TEXT, WEIGHT, unit_rows
from sparkpool.learning.overlap import text_hashes
from sparkpool.model.encoder import Encoder
from sparkpool.model.lesson import Lesson
from sparkpool.model.sample import Sampler
from sparkpool.sources.source import Selection

MAX_TEXTS, _MAX_CHARACTERS = 15_000, 10_000_000  # The graph's cost grows with the square of the texts.
_TEXT_CHARACTERS = 2048  # of each text, if no teacher sets the limit


@dataclass(eq=False)
class UnlabelledSample:
    """The teacher's sample, less the texts that have a label or a weight of 0, and their copies.

    With no `lesson`, a sample is drawn alike, and the vectors are the table's in place of the teacher's.
    They are centred and of unit length.
    """

    data: LabelledTexts
    labelled_texts: pa.Array
    encoder: Encoder
    lesson: Lesson | None

    def __post_init__(self) -> None:
        if self.lesson:
            self._text_characters, (drawn, _) = self.lesson.max_characters, self.lesson.sample
        else:
            self._text_characters = _TEXT_CHARACTERS
            sampler = Sampler(self.data.join, MAX_TEXTS, 0, _TEXT_CHARACTERS)
            drawn = sampler.draw_texts(Selection(self.data.source, self.data.texts))
        self._drawn = pa.array(drawn, pa.large_string())
        self._hashes = text_hashes(self._drawn)
        left_out = np.append(self.hashes_of(self.labelled_texts), self._hashes_of_weight_zero())
        unlabelled = np.flatnonzero(~np.isin(self._hashes, left_out))[:MAX_TEXTS]
        self._chosen = unlabelled[np.cumsum([len(drawn[at]) for at in unlabelled]) <= _MAX_CHARACTERS]
        self.texts = self._drawn.take(self._chosen)

    def hashes_of(self, texts: pa.Array) -> np.ndarray:
        return _hashes_of(texts, self._text_characters)

    def _hashes_of_weight_zero(self) -> np.ndarray:
        """Among the drawn texts. Whoever gave a row that weight wants nothing learnt from it."""
        if not self.data.input_options.weight:
            return self._hashes[:0]
        reader = self.data.readers[0][1].only([TEXT])
        task = partial(_find_weight_zero, reader, self._hashes, self._text_characters)
        return self.data.source.fold(reader.names, task, "Finding the rows of weight 0").hashes

    @property
    def vectors(self) -> np.ndarray:
        return self._centred(self._drawn_vectors[self._chosen])

    def vectors_of(self, texts: pa.Array) -> np.ndarray:
        """The teacher reads only those of the texts that were not in its sample."""
        known = dict(zip(self._hashes.tolist(), range(len(self._hashes)), strict=True))
        places = np.array([known.get(each, -1) for each in self.hashes_of(texts).tolist()], int)
        vectors = self._centred(self._drawn_vectors[places])
        if len(new := np.flatnonzero(places < 0)):
            vectors[new] = self._embed(
                pc.utf8_slice_codeunits(texts.take(new), 0, self._text_characters).to_pylist()
            )
        return vectors

    def _embed(self, texts: Sequence[str]) -> np.ndarray:
        if not self.lesson:
            return self._centred(unit_rows(self.encoder.encode(texts)))
        if self.lesson.teacher:
            return self._centred(unit_rows(self.lesson.teacher.embed(texts)))
        return self.encoder.encode(texts)  # The table was taught to give the column's vectors, centred.

    @cached_property
    def _drawn_vectors(self) -> np.ndarray:
        if not self.lesson:
            return unit_rows(self.encoder.encode(self._drawn))
        return unit_rows(self.lesson.text_vectors().astype(np.float64)).astype(np.float32)

    @cached_property
    def _mean(self) -> np.ndarray:
        return self._drawn_vectors.mean(axis=0, dtype=np.float64).astype(np.float32)

    def _centred(self, vectors: np.ndarray) -> np.ndarray:
        """A text with no known word has a vector of zeros, and keeps it."""
        return unit_rows(vectors - self._mean) * vectors.any(axis=1, keepdims=True)


def _hashes_of(texts: pa.Array, characters: int) -> np.ndarray:
    """Copies have one hash, and so have texts that differ only beyond the part that a sample keeps."""
    return text_hashes(pc.utf8_slice_codeunits(texts, 0, characters))


@dataclass(frozen=True)
class _FoundHashes:
    hashes: np.ndarray

    def merge(self, other: "_FoundHashes") -> "_FoundHashes":
        return _FoundHashes(np.union1d(self.hashes, other.hashes))


def _find_weight_zero(
    reader: RowReader, wanted: np.ndarray, characters: int, batches: Iterator[pa.RecordBatch]
) -> _FoundHashes:
    found = _FoundHashes(wanted[:0])
    for rows in map(reader.read, filter(len, batches)):
        texts = rows.columns[TEXT].filter(pc.equal(rows.columns[WEIGHT], 0))
        found = found.merge(_FoundHashes(np.intersect1d(_hashes_of(texts, characters), wanted)))
    return found
