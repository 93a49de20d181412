"""`sparkpool train --input` as a scikit-learn classifier, fitted in this process."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sparkpool.engine.interface import BatchTask, InlineEngine, LocalBatches, State
from sparkpool.errors import SparkpoolError
from sparkpool.learning.data.input_options import InputOptions
from sparkpool.learning.data.text_rows import LabelledTexts
from sparkpool.learning.training.text_training import TableOptions, train_from_text
from sparkpool.model.encoder import Encoder
from sparkpool.pipeline.plan import ColumnChoice
from sparkpool.sources.source import Source, Tally
from sparkpool.store.location import PathLike
from sparkpool.tokens.texts import TextJoin, as_texts


@dataclass(frozen=True)
class _TableSource:
    """As much of a `Source` as training needs."""

    table: pa.Table
    engine, tally = InlineEngine(), Tally()

    @property
    def schema(self) -> pa.Schema:
        return self.table.schema

    def fold(self, columns: Sequence[str], task: BatchTask[State], label: str = "") -> State:
        return LocalBatches(self.table.select(columns)).fold(task)


class TextClassifier(ClassifierMixin, BaseEstimator):
    """Texts to labels, with no JVM. The parameters are the flags of `sparkpool train`.

    After `fit`, `predictor_` is a `Predictor`, which can be saved for `sparkpool predict`.
    """

    def __init__(
        self,
        vectors: PathLike | None = None,
        *,
        teacher: PathLike | None = None,
        teacher_rows: int | None = None,
        model: PathLike | Encoder | None = None,
        class_weights: str = "none",
        precision: float | None = None,
        label_separator: str | None = None,
        exact_labels: bool = False,
    ) -> None:
        self.vectors, self.teacher, self.teacher_rows, self.model = vectors, teacher, teacher_rows, model
        self.class_weights, self.precision = class_weights, precision
        self.label_separator, self.exact_labels = label_separator, exact_labels

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`y` has a label or a list of labels for each text. One with None still serves the fit."""
        if self.class_weights not in ("none", "balanced"):
            raise SparkpoolError(f"class_weights is {self.class_weights!r}. Give 'none' or 'balanced'.")
        if getattr(y, "ndim", 1) > 1:
            raise SparkpoolError("y is a matrix. Give one label, or one list of labels, for each text.")
        given = {"label": y} if sample_weight is None else {"label": y, "weight": sample_weight}
        try:
            own = {name: pa.array(values, from_pandas=True) for name, values in given.items()}
            source = cast(Source, _TableSource(pa.table({"text": as_texts(X), **own})))
        except (pa.ArrowException, TypeError) as error:
            raise SparkpoolError(f"Each text needs one label, and all labels one type: {error}") from error
        input_options = InputOptions(
            exact_labels=self.exact_labels,
            label_separator=self.label_separator,
            weight=None if sample_weight is None else "weight",
        )
        model = self.model if isinstance(self.model, Encoder | None) else Encoder.load(self.model)
        vectors, teacher = (os.fspath(place) if place else None for place in (self.vectors, self.teacher))
        self.predictor_ = train_from_text(
            LabelledTexts(source, ColumnChoice(["text"]), TextJoin(), "label", input_options),
            TableOptions(model, vectors, teacher, teacher_rows=self.teacher_rows),
            balanced=self.class_weights == "balanced",
            precision=None if self.precision is None else float(self.precision),
        )
        self.classes_ = np.array(self.predictor_.classes)
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.predictor_.predict(X)

    def decision_function(self, X: Any) -> np.ndarray:
        """A column for each class; of two classes that exclude each other, the second's lead alone."""
        check_is_fitted(self)
        scores = self.predictor_.scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 and not self.predictor_.several else scores

    def predict_proba(self, X: Any) -> np.ndarray:
        """The best label has its confidence, and the others share the rest by their scores."""
        check_is_fitted(self)
        assert self.predictor_.calibration
        calibration, scores = self.predictor_.calibration, self.predictor_.scores(X)
        confidence = calibration.confidence(scores).astype(np.float64)
        if self.predictor_.several:
            return confidence
        is_best = scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1])
        others = np.where(is_best, -np.inf, scores)
        others = np.exp(abs(calibration.curves[0][0]) * (others - others.max(axis=1, keepdims=True)))
        others *= (1 - confidence[:, None]) / others.sum(axis=1, keepdims=True)
        chances = np.where(is_best, confidence[:, None], np.minimum(others, confidence[:, None] * (1 - 1e-9)))
        return chances / chances.sum(axis=1, keepdims=True)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags
