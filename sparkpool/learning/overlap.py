"""Recognising test rows that were trained on, by hashes of their texts. The texts themselves are not kept."""

from dataclasses import dataclass
from hashlib import blake2b
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa

MAX_HASHES = 1 << 17  # They take a megabyte of the predictor.


@dataclass(frozen=True, eq=False)
class TrainingTexts:
    """It is stored as a fitted learner is, so the field names and the hash are part of the format."""

    kind: ClassVar[str] = "training-texts"

    hashes: np.ndarray  # int64, sorted
    complete: bool  # If not, they are those of a random sample.

    @classmethod
    def of(cls, texts: pa.Array, is_sample: bool) -> Self:
        hashes = np.setdiff1d(text_hashes(texts), [0])
        return cls(hashes[:MAX_HASHES], not is_sample and len(hashes) <= MAX_HASHES)

    def count_among(self, texts: pa.Array) -> int:
        hashes = text_hashes(texts)
        return int(np.sum(self.hashes.searchsorted(hashes, "right") - self.hashes.searchsorted(hashes)))


def text_hashes(texts: pa.Array) -> np.ndarray:
    """An int64 for each text, and 0 for a blank one. Copies often differ in case and white space alone."""
    plain = (" ".join(text.replace("\\n", " ").lower().split()) for text in texts.fill_null("").to_pylist())
    digests = (blake2b(each.encode(), digest_size=8).digest() if each else bytes(8) for each in plain)
    return np.frombuffer(b"".join(digests), "<i8")
