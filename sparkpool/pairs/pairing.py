"""Encoding a pair of texts: combining their two vectors, and measuring their similarity."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkpool.arrays import as_list_array, as_number_array
from sparkpool.columns import COSINE, SIMILARITIES
from sparkpool.errors import SparkpoolError
from sparkpool.model.model import Model, Pooled


@dataclass(frozen=True)
class Pairing:
    """The settings for encoding pairs. Manifests store them, so names and values are part of the format."""

    features: str = "compared"  # "compared" gives [|u - v|, (u + v) / 2], and "both" gives [u, v].
    similarities: bool = False

    def __str__(self) -> str:
        return f"--pair-text --pair-features {self.features}" + " --similarities" * self.similarities

    def check(self, model: Model) -> None:
        if self.similarities and model.tfidf is None:
            raise SparkpoolError("--similarities weighs words by their idf. Fit the model with --tfidf.")

    def pool(self, model: Model, first: pa.Array, second: pa.Array) -> "PooledPairs":
        a, b = model.pool(first), model.pool(second)
        u, v = a.features, b.features
        similarities = None
        if self.similarities and model.tfidf:
            from sparkpool.pairs.similarities import lexical_similarities

            similarities = lexical_similarities(model, model.tfidf, *map(model.as_read, (first, second)))
        features = np.hstack([u, v] if self.features == "both" else [np.abs(u - v), (u + v) / 2])
        return PooledPairs(
            features, a.n_tokens + b.n_tokens, a.n_known + b.n_known, cosines(u, v), similarities
        )


@dataclass(frozen=True)
class PooledPairs(Pooled):
    cosine: np.ndarray  # float32 (pairs,)
    similarities: np.ndarray | None  # float32 (pairs, len(overlaps.NAMES))

    def measures(self) -> dict[str, pa.Array]:
        """The output columns that pairs have and single texts do not."""
        lexical = {} if self.similarities is None else {SIMILARITIES: as_list_array(self.similarities)}
        return {COSINE: as_number_array(self.cosine), **lexical}


def cosines(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """float32 (rows,): the cosine of each row of `u` with that of `v`, or 0 if either is all zeros."""
    uv, uu, vv = (np.einsum("ij,ij->i", x, y, dtype=np.float64) for x, y in ((u, v), (u, u), (v, v)))
    return (uv / np.sqrt(np.where(uu * vv > 0, uu * vv, 1))).astype(np.float32)
