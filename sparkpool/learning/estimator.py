"""`sparkpool train --input` as a scikit-learn classifier, fitted in this process."""

from typing import Any, Self

import numpy as np
import pyarrow as pa
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sparkpool.columns import SOURCE_ROW
from sparkpool.errors import SparkpoolError
from sparkpool.learning.data.input_options import InputOptions
from sparkpool.learning.data.label_survey import read_labels_as_trained
from sparkpool.learning.data.labelled_texts import LabelledTexts
from sparkpool.learning.data.labels import class_numbers, each_label
from sparkpool.learning.data.named_classes import GivenClasses, NamedClasses
from sparkpool.learning.data.rows import LABEL, TEXT
from sparkpool.learning.data.targets import Classes, weights_of
from sparkpool.learning.review.correction_files import CorrectionReader
from sparkpool.learning.review.reviewing import Paths, Review
from sparkpool.learning.training.sequence import train_on_texts
from sparkpool.learning.training.steps import TrainingOptions
from sparkpool.learning.training.table_choice import TableOptions
from sparkpool.model.encoder import Encoder
from sparkpool.sources.feature_source import memory_source
from sparkpool.sources.source import TRACE_COLUMNS
from sparkpool.store.location import PathLike
from sparkpool.tokens.texts import as_texts

_MARGIN_OF_NO = -1.0  # what an SVM is trained to give a text that lacks a label


class TextClassifier(ClassifierMixin, BaseEstimator):
    """Texts to labels, with no JVM. The parameters are the flags of `sparkpool train`.

    Only `exact_labels` has another default, since scikit-learn expects `classes_` to be the values of `y`.
    `classes` is a file, a list of names, or a dict from each name to its description.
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
        exact_labels: bool = True,
        classes: GivenClasses | None = None,
        spread: bool = True,
    ) -> None:
        self.vectors, self.teacher, self.teacher_rows, self.model = vectors, teacher, teacher_rows, model
        self.teacher_prefix = teacher_prefix
        self.class_weights, self.precision = class_weights, precision
        self.label_separator, self.exact_labels = label_separator, exact_labels
        self.classes, self.spread = classes, spread

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        review: PathLike | None = None,
        review_rows: int | None = None,
        corrections: Paths = None,
    ) -> Self:
        """`y` has a label or a list of labels for each text, or is an indicator matrix of 0 and 1.

        A text whose label is None is still learnt from. With `classes`, `y` may be left out.
        The keywords are flags too. They belong to these very rows, so cross-validation must not copy them.
        """
        reader = CorrectionReader(None, ["text"], ["label"], self.exact_labels)
        reviewing = Review(review, review_rows, corrections, reader)
        data = self._labelled(X, y, sample_weight)
        classes = NamedClasses.of(self.classes)
        if y is None and not classes:
            raise SparkpoolError(
                "fit requires y to be passed, but the target y is None. Give it, or classes."
            )
        precision = None if self.precision is None else float(self.precision)
        options = TrainingOptions(
            class_weights=self.class_weights, precision=precision, classes=classes, spread=bool(self.spread)
        )
        teaching = {"teacher_rows": self.teacher_rows, "teacher_prefix": self.teacher_prefix}
        table = TableOptions.of(self.model, self.vectors, self.teacher, **teaching)
        self.predictor_ = train_on_texts(reviewing.correct(data, options), table, options)
        positions = self.predictor_.input_options.positions
        self.classes_ = np.arange(positions) if positions else np.array(self.predictor_.classes)
        reviewing.write(data, self.predictor_)
        return self

    def _labelled(self, X: Any, y: Any, sample_weight: Any) -> LabelledTexts:
        given = {} if y is None else {"label": _labels_of(y)}
        given |= {} if sample_weight is None else {"weight": sample_weight}
        try:
            own = {name: pa.array(values, from_pandas=True) for name, values in given.items()}
            texts = as_texts(X)
            positions = {TRACE_COLUMNS[SOURCE_ROW]: np.arange(len(texts))}  # the keys of a review
            source = memory_source(pa.table({"text": texts, **own, **positions}))
        except (pa.ArrowException, TypeError) as error:
            raise SparkpoolError(f"Each text needs one label, and all labels one type: {error}") from error
        options = InputOptions(
            exact_labels=self.exact_labels,
            label_separator=self.label_separator,
            weight=None if sample_weight is None else "weight",
        )
        return LabelledTexts(lambda _: source, ["text"], [] if y is None else "label", options)

    def _by_class(self, values: np.ndarray, absent: float) -> np.ndarray:
        """A column of a matrix `y` that was always 0 is no class of the predictor, and gets `absent`."""
        if not self.predictor_.input_options.positions:
            return values
        widened = np.full((len(values), len(self.classes_)), absent, values.dtype)
        widened[:, self.predictor_.classes] = values
        return widened

    def _answers(self, X: Any) -> np.ndarray:
        """bool (texts, the predictor's classes): the labels that each text is given."""
        scores, calibration = self.predictor_.scores(X), self.predictor_.calibration
        if calibration and calibration.thresholds:
            return calibration.confidence(scores) >= calibration.thresholds
        return scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the labelled texts that get just their own labels. `y` is read as in `fit`."""
        check_is_fitted(self)
        data, target = self._labelled(X, y, sample_weight), self.predictor_.target
        assert isinstance(target, Classes)
        read_labels_as_trained(data, target, self.predictor_.input_options)
        rows = data.sample_texts(0, 1)
        row_numbers, labels = each_label(rows.columns[LABEL])
        # A label that training never saw has the number -1, so it lands in a last column that no answer has.
        truths = np.zeros((len(rows), len(target.names) + 1), bool)
        truths[row_numbers, class_numbers(labels, target.names, target.exact)] = True
        answers = np.pad(self._answers(rows.columns[TEXT]), ((0, 0), (0, 1)))
        return float(np.average((truths == answers).all(axis=1), weights=weights_of(rows)))

    def predict(self, X: Any) -> np.ndarray:
        """Labels in the form that `fit` got them in: a matrix for a matrix."""
        check_is_fitted(self)
        if self.predictor_.input_options.positions:
            return self._by_class(self._answers(X).astype(np.int64), 0)
        return self.predictor_.predict(X)

    def decision_function(self, X: Any) -> np.ndarray:
        """A column for each class. For a binary classifier, just the second score minus the first."""
        check_is_fitted(self)
        scores = self.predictor_.scores(X)
        if self.predictor_.target.multilabel or self.predictor_.input_options.positions:
            return self._by_class(scores, _MARGIN_OF_NO)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict_proba(self, X: Any) -> np.ndarray:
        """The best label gets its calibrated confidence. The others share the rest by a softmax."""
        check_is_fitted(self)
        if not self.predictor_.calibration:
            raise SparkpoolError(
                "This classifier had no labels or very few to calibrate it, so it has no probabilities. "
                "Fit it with more labels, or use decision_function."
            )
        scores, unfamiliar = self.predictor_.scores(X), self.predictor_.unfamiliar(X)
        return self._by_class(self.predictor_.calibration.probabilities(scores, unfamiliar), 0)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.classifier_tags.multi_label = True
        return tags


def _labels_of(y: Any) -> Any:
    """The rows of a matrix become lists, which training recognises as a yes or a no to each label."""
    if getattr(y, "ndim", 1) < 2:
        return y
    matrix = y.toarray() if issparse(y) else np.asarray(y)
    if matrix.shape[1:] == (1,):
        return matrix[:, 0]
    if matrix.ndim > 2 or not np.isin(matrix, (0, 1)).all():
        raise SparkpoolError(
            "y is a matrix with other values than 0 and 1. Give a label or a list of labels for each text, "
            "or fit a classifier for each column."
        )
    return list(matrix.astype(np.int8))
