"""One pass that gives a corpus's checksum, size and a small sample, however its rows are ordered or split."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.hashing import sip_hashes
from sparkpool.model.corpus import Corpus
from sparkpool.tokens.texts import TextJoin, is_word_list, numbers_of, plain_texts

SAMPLE_TEXTS = 1000
_SAMPLE_CHARACTERS = 500  # of each text


@dataclass(frozen=True)
class CorpusProfile:
    checksum: int = 0  # the sum of the rows' 64-bit hashes
    texts: int = 0
    bytes: int = 0
    _lowest: dict[int, str] = field(default_factory=dict)  # the texts with the lowest hashes, by hash

    @classmethod
    def of(cls, corpus: Corpus) -> "CorpusProfile":
        """The checksum covers the texts and any column of a teacher's vectors, and no other column."""
        task = partial(_profile, corpus.join, corpus.with_vectors is not None)
        return (corpus.with_vectors or corpus.batches).fold(task, "Looking at the texts")

    @property
    def sample(self) -> list[str]:
        """The beginnings of up to `SAMPLE_TEXTS` different texts, drawn at random."""
        return list(self._lowest.values())

    def merge(self, other: "CorpusProfile") -> "CorpusProfile":
        lowest = sorted((self._lowest | other._lowest).items())[:SAMPLE_TEXTS]
        sizes = self.texts + other.texts, self.bytes + other.bytes
        return CorpusProfile((self.checksum + other.checksum) % 2**64, *sizes, dict(lowest))


def _profile(join: TextJoin, has_vectors: bool, batches: Iterator[pa.RecordBatch]) -> CorpusProfile:
    profile = CorpusProfile()
    for batch in batches:
        joined = join(batch.columns[:-1] if has_vectors else batch.columns)
        plain = plain_texts(joined)
        texts, size = plain.to_numpy(zero_copy_only=False), int(numbers_of(pc.binary_length(plain)).sum())
        hashes = sip_hashes(texts)
        lowest, places = (each[:SAMPLE_TEXTS] for each in np.unique(hashes, return_index=True))
        sample = {
            int(key): text[:_SAMPLE_CHARACTERS] for key, text in zip(lowest, texts[places], strict=True)
        }
        if is_word_list(joined.type):  # Where the words are split matters to the table.
            hashes = sip_hashes(np.array(list(map(repr, joined.to_pylist())), object))
        if has_vectors:
            hashes = sip_hashes(hashes ^ _vector_hashes(batch.columns[-1]))
        profile = profile.merge(CorpusProfile(int(hashes.sum()), len(texts), size, sample))
    return profile


def _vector_hashes(column: pa.Array) -> np.ndarray:
    """A column that holds no lists of numbers is refused later, when the table is taught."""
    hashes = np.zeros(len(column), np.uint64)
    for place, vector in enumerate(column):
        if isinstance(vector, pa.ListScalar) and vector.is_valid:
            numbers = vector.values.to_numpy(zero_copy_only=False).tobytes()
            hashes[place] = int.from_bytes(hashlib.blake2b(numbers, digest_size=8).digest())
    return hashes
