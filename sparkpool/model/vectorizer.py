"""A scikit-learn transformer that fits a model and encodes texts in this process."""

from inspect import Parameter, Signature
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sparkpool.engine.embedded import EmbeddedEngine
from sparkpool.engine.interface import InlineEngine, LocalBatches
from sparkpool.model.corpus import Corpus
from sparkpool.model.fitting import fit_encoder
from sparkpool.model.options import DENSE_OPTIONS, FitOptions
from sparkpool.store.location import PathLike
from sparkpool.tokens.texts import as_texts

_OPTIONS = [option for option in DENSE_OPTIONS if option.name != "teacher_column"]  # X has only texts.
_SIGNATURE = Signature(
    [
        Parameter("self", Parameter.POSITIONAL_OR_KEYWORD),
        Parameter("vectors", Parameter.POSITIONAL_OR_KEYWORD, default=None),
        Parameter("method", Parameter.POSITIONAL_OR_KEYWORD, default=FitOptions.method),
        Parameter("counts", Parameter.KEYWORD_ONLY, default=None),
        *(
            Parameter(o.name, Parameter.KEYWORD_ONLY, default=o.default)
            for o in _OPTIONS
            if o.name != "method"
        ),
    ]
)


class ThreadedEngine(InlineEngine):
    """Runs a teacher on all cores with threads. Starting processes would import the user's script again."""

    def __init__(self) -> None:
        self.parallelism = EmbeddedEngine().parallelism

    def map(self, items: Any, task: Any, label: str = "", size: int = 0) -> list[Any]:
        return EmbeddedEngine().map(items, task, label)


class PoolingVectorizer(TransformerMixin, BaseEstimator):
    """Turns texts into float32 features, without Spark. The parameters are the flags of `sparkpool fit`.

    After `fit`, `encoder_` is an `Encoder`, which can be saved for use on Spark.
    """

    vectors: PathLike | None
    counts: PathLike | None

    def __init__(self, *arguments: Any, **parameters: Any) -> None:
        given = _SIGNATURE.bind(self, *arguments, **parameters)
        given.apply_defaults()
        for name, value in list(given.arguments.items())[1:]:
            setattr(self, name, value)

    # scikit-learn reads the parameters' names from this signature.
    __init__.__signature__ = _SIGNATURE  # type: ignore[attr-defined]

    def fit(self, X: Any, y: Any = None) -> Self:
        """`X` is one column of texts, as `Encoder.encode` takes it."""
        # A parameter grid often holds NumPy numbers, which JSON cannot store.
        chosen = {option.name: np.asarray(getattr(self, option.name)).item() for option in _OPTIONS}
        corpus = Corpus(LocalBatches(pa.table({"text": as_texts(X)})))
        self.encoder_ = fit_encoder(self.vectors, FitOptions(**chosen), ThreadedEngine(), corpus, self.counts)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        texts = as_texts(X)  # X may be an iterator, which can be read only once.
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
