"""Pooling as a scikit-learn transformer, fitted in this process."""

import os
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sparkpool.encoding.fitting import Corpus, fit_encoder
from sparkpool.encoding.method import FitOptions
from sparkpool.encoding.texts import as_texts
from sparkpool.runner import LocalBatches, LocalRunner
from sparkpool.store.location import PathLike


class PoolingVectorizer(TransformerMixin, BaseEstimator):
    """Texts to float32 features, with no JVM. The parameters are the flags of `sparkpool fit`.

    After `fit`, `encoder_` is an `Encoder`, which can be saved for the Spark jobs.
    """

    def __init__(
        self,
        vectors: PathLike,
        method: str = FitOptions.method,
        *,
        counts: PathLike | None = None,
        dimensions: int | None = FitOptions.dimensions,
        sif_a: float = FitOptions.sif_a,
        remove_components: int | None = FitOptions.remove_components,
        normalize: bool = FitOptions.normalize,
        keep_case: bool = FitOptions.keep_case,
        max_words: int | None = FitOptions.max_words,
        corpus_words: bool = FitOptions.corpus_words,
        ica_rounds: int = FitOptions.ica_rounds,
        seed: int = FitOptions.seed,
    ) -> None:
        self.vectors = vectors
        self.method = method
        self.counts = counts
        self.dimensions = dimensions
        self.sif_a = sif_a
        self.remove_components = remove_components
        self.normalize = normalize
        self.keep_case = keep_case
        self.max_words = max_words
        self.corpus_words = corpus_words
        self.ica_rounds = ica_rounds
        self.seed = seed

    def fit(self, X: Any, y: Any = None) -> Self:
        """`X` is one column of texts, as `Encoder.encode` takes it."""
        names = self.get_params().keys() - {"vectors", "counts"}
        # A grid is often made of NumPy numbers, which a manifest cannot hold.
        chosen = {name: np.asarray(getattr(self, name)).item() for name in names}
        corpus = Corpus(LocalBatches(pa.table({"text": as_texts(X)})))
        counts = None if self.counts is None else os.fspath(self.counts)
        self.encoder_ = fit_encoder(
            os.fspath(self.vectors), FitOptions(**chosen), LocalRunner(), corpus, counts
        )
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        texts = as_texts(X)  # an iterator can be read only once
        return self.fit(texts).encoder_.encode(texts)

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.encoder_.encode(X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array([f"pooled{place}" for place in range(self.encoder_.width)], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.transformer_tags.preserves_dtype = []
        return tags
