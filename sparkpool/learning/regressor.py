"""`sparkpool train --input --learner ridge` as a scikit-learn regressor, fitted in this process."""

from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, column_or_1d

from sparkpool.errors import SparkpoolError
from sparkpool.learning.data.input_options import InputOptions
from sparkpool.learning.data.labelled_texts import LabelledTexts
from sparkpool.learning.training.sequence import train_on_texts
from sparkpool.learning.training.steps import TrainingOptions
from sparkpool.learning.training.table_choice import TableOptions
from sparkpool.model.encoder import Encoder
from sparkpool.sources.feature_source import memory_source
from sparkpool.store.location import PathLike
from sparkpool.tokens.texts import as_texts


class TextRegressor(RegressorMixin, BaseEstimator):
    """Texts to numbers, with no JVM. The parameters are the flags of `sparkpool train`.

    After `fit`, `predictor_` is a `Predictor`, which can be saved for `sparkpool filter` and `predict`.
    """

    def __init__(
        self,
        vectors: PathLike | None = None,
        *,
        teacher: PathLike | None = None,
        teacher_prefix: str | None = None,
        teacher_rows: int | None = None,
        model: PathLike | Encoder | None = None,
    ) -> None:
        self.vectors, self.teacher, self.model = vectors, teacher, model
        self.teacher_prefix, self.teacher_rows = teacher_prefix, teacher_rows

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """A text whose `y` is None or NaN is still used to fit the embedding table and the tf-idf weights."""
        given = {"label": y} if sample_weight is None else {"label": y, "weight": sample_weight}
        texts = as_texts(X)
        try:
            numbers = {name: column_or_1d(values, dtype=np.float64) for name, values in given.items()}
            own = {name: pa.array(values, from_pandas=True) for name, values in numbers.items()}
            source = memory_source(pa.table({"text": texts, **own}))
        except (ValueError, TypeError) as error:
            raise SparkpoolError(f"Each text needs one number: {error}") from error
        options = InputOptions(weight=None if sample_weight is None else "weight")
        data = LabelledTexts(lambda _: source, ["text"], "label", options)
        teaching = {"teacher_rows": self.teacher_rows, "teacher_prefix": self.teacher_prefix}
        table = TableOptions.of(self.model, self.vectors, self.teacher, **teaching)
        self.predictor_ = train_on_texts(data, table, TrainingOptions("ridge"))
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.predictor_.predict(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags
