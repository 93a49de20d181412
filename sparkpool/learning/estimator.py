"""`sparkpool train --input` as a scikit-learn classifier, fitted in this process."""

from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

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


class TextClassifier(ClassifierMixin, BaseEstimator):
    """Texts to labels, with no JVM. The parameters are the flags of `sparkpool train`.

    After `fit`, `predictor_` is a `Predictor`, which can be saved for `sparkpool predict`.
    """

    def __init__(
        self,
        vectors: PathLike | None = None,
        *,
        teacher: PathLike | None = None,
        teacher_prefix: str | None = None,
        teacher_rows: int | None = None,
        model: PathLike | Encoder | None = None,
        class_weights: str = "none",
        precision: float | None = None,
        label_separator: str | None = None,
        exact_labels: bool = False,
    ) -> None:
        self.vectors, self.teacher, self.teacher_rows, self.model = vectors, teacher, teacher_rows, model
        self.teacher_prefix = teacher_prefix
        self.class_weights, self.precision = class_weights, precision
        self.label_separator, self.exact_labels = label_separator, exact_labels

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`y` has a label or a list of labels for each text.

        A text whose label is None is still used to fit the embedding table and the tf-idf weights.
        """
        if getattr(y, "ndim", 1) > 1:
            raise SparkpoolError("y is a matrix. Give one label, or one list of labels, for each text.")
        given = {"label": y} if sample_weight is None else {"label": y, "weight": sample_weight}
        try:
            own = {name: pa.array(values, from_pandas=True) for name, values in given.items()}
            source = memory_source(pa.table({"text": as_texts(X), **own}))
        except (pa.ArrowException, TypeError) as error:
            raise SparkpoolError(f"Each text needs one label, and all labels one type: {error}") from error
        input_options = InputOptions(
            exact_labels=self.exact_labels,
            label_separator=self.label_separator,
            weight=None if sample_weight is None else "weight",
        )
        data = LabelledTexts(lambda _: source, ["text"], "label", input_options)
        precision = None if self.precision is None else float(self.precision)
        options = TrainingOptions(class_weights=self.class_weights, precision=precision)
        teaching = {"teacher_rows": self.teacher_rows, "teacher_prefix": self.teacher_prefix}
        table = TableOptions.of(self.model, self.vectors, self.teacher, **teaching)
        self.predictor_ = train_on_texts(data, table, options)
        self.classes_ = np.array(self.predictor_.classes)
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.predictor_.predict(X)

    def decision_function(self, X: Any) -> np.ndarray:
        """A column for each class. For a binary classifier, just the second score minus the first."""
        check_is_fitted(self)
        scores = self.predictor_.scores(X)
        return (
            scores[:, 1] - scores[:, 0]
            if scores.shape[1] == 2 and not self.predictor_.target.multilabel
            else scores
        )

    def predict_proba(self, X: Any) -> np.ndarray:
        """The best label gets its calibrated confidence. The others share the rest by a softmax."""
        check_is_fitted(self)
        assert self.predictor_.calibration
        calibration, scores = self.predictor_.calibration, self.predictor_.scores(X)
        confidence = calibration.confidence(scores, self.predictor_.unfamiliar(X)).astype(np.float64)
        if self.predictor_.target.multilabel:
            return confidence
        is_best = scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1])
        others = np.where(is_best, -np.inf, scores)
        others = np.exp(
            np.abs(calibration.curves)[:, 0].mean() * (others - others.max(axis=1, keepdims=True))
        )
        others *= (1 - confidence[:, None]) / others.sum(axis=1, keepdims=True)
        probabilities = np.where(
            is_best, confidence[:, None], np.minimum(others, confidence[:, None] * (1 - 1e-9))
        )
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags
