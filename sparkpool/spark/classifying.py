"""Training and evaluating on a DataFrame. The driver holds only one block of its rows at a time."""

import html
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pyspark.sql import DataFrame

from sparkpool.columns import loose_name
from sparkpool.errors import SparkpoolError
from sparkpool.learning.data.input_options import InputOptions
from sparkpool.learning.data.labelled_texts import LabelledTexts
from sparkpool.learning.data.named_classes import GivenClasses, NamedClasses
from sparkpool.learning.evaluation.evaluating import evaluate_rows
from sparkpool.learning.evaluation.tally import Evaluation
from sparkpool.learning.predictor import Predictor
from sparkpool.learning.review.correction_files import CorrectionReader
from sparkpool.learning.review.reviewing import Paths, Review
from sparkpool.learning.training.sequence import train_on_texts
from sparkpool.learning.training.steps import TrainingOptions
from sparkpool.learning.training.table_choice import TableOptions
from sparkpool.model.encoder import Encoder
from sparkpool.pipeline.job import as_list
from sparkpool.spark.api import as_predictor, text_for
from sparkpool.spark.engine import SparkEngine
from sparkpool.spark.frames import FrameSource
from sparkpool.store.location import PathLike


def train(
    df: DataFrame,
    text: str | Sequence[str] = "text",
    label: str | Sequence[str] | None = None,
    model: Encoder | PathLike | None = None,
    *,
    learner: str = "svm",
    vectors: PathLike | None = None,
    teacher: PathLike | None = None,
    teacher_prefix: str | None = None,
    teacher_column: str | None = None,
    teacher_rows: int | None = None,
    dev: DataFrame | None = None,
    weight: str | None = None,
    class_weights: str = "none",
    precision: float | None = None,
    label_separator: str | None = None,
    exact_labels: bool = False,
    classes: GivenClasses | None = None,
    spread: bool = True,
    id: str | None = None,
    review: PathLike | None = None,
    review_rows: int | None = None,
    corrections: Paths = None,
) -> Predictor:
    """Train as `sparkpool train --input` does; the keywords are its flags. Call `save` to keep the result.

    `classes` may also be a list of names, or a dict from each to its description. `label` is by default the
    column "label", which with `classes` need not be there.
    """
    if label is None:
        label = "label" if classes is None or "label" in map(loose_name, df.columns) else []
    options = TrainingOptions(
        learner, class_weights, precision, classes=NamedClasses.of(classes), spread=spread
    )
    reader = CorrectionReader(id, as_list(text), as_list(label), exact_labels)
    reviewing = Review(review, review_rows, corrections, reader)
    teaching = {
        "teacher_prefix": teacher_prefix,
        "teacher_column": teacher_column,
        "teacher_rows": teacher_rows,
    }
    table = TableOptions.of(model, vectors, teacher, **teaching)
    unweighted = InputOptions(exact_labels=exact_labels, label_separator=label_separator)
    weighted = replace(unweighted, weight=weight)
    data = LabelledTexts(_opener(df), as_list(text), label, weighted, id=id, teacher_column=teacher_column)
    dev_data = None if dev is None else LabelledTexts(_opener(dev), as_list(text), label, unweighted)
    predictor = train_on_texts(reviewing.correct(data, options), table, options, dev_data)
    reviewing.write(data, predictor)
    return predictor


class Figures(dict[str, Any]):
    """The figures of `sparkpool evaluate --json`. A notebook shows them as the report."""

    def __init__(self, predictor: Predictor, evaluation: Evaluation) -> None:
        super().__init__(evaluation.metrics)
        self._predictor, self._evaluation = predictor, evaluation

    def to_html(self, title: str | None = None) -> str:
        from sparkpool.learning.evaluation.report import render_report

        return render_report(self._predictor, self._evaluation, title=title)

    def _repr_html_(self) -> str:
        return as_iframe(self.to_html())


def as_iframe(page: str) -> str:
    """In an iframe, a report's styles leave the notebook's alone."""
    style = "width:100%;height:48em;border:0"
    return f'<iframe sandbox title="Report" srcdoc="{html.escape(page)}" style="{style}"></iframe>'


def evaluate(
    df: DataFrame,
    predictor: Predictor | PathLike,
    text: str | Sequence[str] | None = None,
    label: str | Sequence[str] | None = None,
    *,
    id: str | None = None,
    pair_text: str | None = None,
) -> Figures:
    """Score a predictor on labelled rows. `text` and `label` are by default the columns of training."""
    predictor = as_predictor(predictor)
    predictor.check_pairs(pair_text is not None, "pair_text")
    label, options = label or predictor.label, predictor.input_options
    data = LabelledTexts(
        _opener(df), text_for(predictor, df, text), label, options, id=id, pair_text=pair_text
    )
    return Figures(predictor, evaluate_rows(predictor, data))


def _opener(df: DataFrame) -> Callable[[list[str]], FrameSource]:
    if df.isStreaming:
        raise SparkpoolError("train and evaluate need a batch DataFrame. To score a stream, use predict.")
    return partial(FrameSource, df, SparkEngine(df.sparkSession))
